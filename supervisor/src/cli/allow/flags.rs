//! The grants on the command line of `allow` and `revoke`, and which of them only a person may give.

use std::path::Path;

use anyhow::{Context, Result, bail};
use mcpbox_base::dirs::Dirs;
use mcpbox_base::text::printable;
use mcpbox_decide::files::Access;
use mcpbox_decide::net::{Endpoint, HostPattern, is_link_local};
use mcpbox_decide::{Decision, Denial};
use mcpbox_mask::secrets::is_secret_name;
use mcpbox_policy::builtin::provider_hosts;
use mcpbox_policy::{
    Anchors, HttpRule, PathSpec, Problem, parse_connect, parse_env_name, parse_listen,
};
use mcpbox_sandbox::paths;

use crate::approvals::offer::caution_about;
use crate::approvals::{Approval, Key};
use crate::cli::servers::Server;
use crate::grants::passed::is_own_env_file;
use crate::grants::{Grants, Role, places};

#[derive(clap::Args)]
pub struct Flags {
    /// Only while this tool is called
    #[arg(long, value_name = "NAME", requires = "server", conflicts_with = "env")]
    tool: Option<String>,
    /// Reading this file or folder
    #[arg(long, value_name = "PATH", requires = "server")]
    read: Vec<String>,
    /// Reading, writing, creating and deleting here
    #[arg(long, value_name = "PATH", requires = "server")]
    write: Vec<String>,
    /// Running this program, or those in this folder
    #[arg(long, value_name = "PATH", requires = "server")]
    exec: Vec<String>,
    /// Connecting here
    #[arg(long, value_name = "HOST:PORT", requires = "server")]
    connect: Vec<String>,
    /// Listening on this port or address
    #[arg(long, value_name = "PORT", requires = "server")]
    listen: Vec<String>,
    /// Making this request, such as 'GET api.example.com/items/*'
    #[arg(long, value_name = "RULE", requires = "server")]
    http: Vec<String>,
    /// Having this environment variable
    #[arg(long, value_name = "NAME", requires = "server")]
    env: Vec<String>,
}

impl Flags {
    /// Each is spelled as a denial's offer would be, so that `revoke` finds either.
    pub fn approvals(&self, dirs: &Dirs) -> Result<Vec<Approval>> {
        let folder = std::env::current_dir().context("cannot find the working directory")?;
        let anchors = Anchors { home: &dirs.home, folder: &folder };
        let lists = [
            &self.read,
            &self.write,
            &self.exec,
            &self.connect,
            &self.listen,
            &self.http,
            &self.env,
        ];
        let mut approvals = Vec::new();
        for (key, text) in Key::ALL
            .into_iter()
            .zip(lists)
            .flat_map(|(key, list)| list.iter().map(move |it| (key, it)))
        {
            match spelled(key, text, anchors) {
                Ok(values) => approvals.extend(values.into_iter().map(|value| Approval {
                    key,
                    value,
                    tool: self.tool.clone(),
                })),
                Err(problem) => bail!("--{}: {}", key.name(), printable(&problem.to_string())),
            }
        }
        Ok(approvals)
    }
}

fn spelled(key: Key, text: &str, anchors: Anchors<'_>) -> Result<Vec<String>, Problem> {
    let literal = |text: String| text.replace('$', "$$");
    let path = |spec| match spec {
        PathSpec::Path(path) => {
            literal(paths::resolve(&path).unwrap_or(path).to_string_lossy().into_owned())
        }
        _ => text.into(),
    };
    Ok(match key {
        Key::Read | Key::Write => vec![path(PathSpec::parse(text, anchors)?)],
        Key::Exec => vec![path(PathSpec::parse_program(text, anchors)?)],
        Key::Connect => vec![literal(parse_connect(text, anchors)?.to_string())],
        Key::Listen => {
            parse_listen(text, anchors)?.iter().map(|it| literal(it.to_string())).collect()
        }
        Key::Http => vec![HttpRule::parse(text)?.text],
        Key::Env => vec![parse_env_name(text)?],
    })
}

/// Why only a person may give these, if so. It is an error if no approval can give one of them.
pub fn caution(approvals: &[Approval], server: &Server) -> Result<Option<String>> {
    let (mut setup, _) = server.setup()?;
    // What it was allowed before must not make a secret look ordinary.
    setup.policy.policy.sections.retain(|section| !section.is_approval);
    let (private, runtime) = setup.as_if_launched()?;
    let runtime = runtime.unwrap_or_else(|_| setup.system_runtime());
    let context = setup.context(&runtime, &private, Role::Server);
    let (rules, anchors) = (
        Grants::new(context, true).rules,
        Anchors { home: &setup.dirs.home, folder: Path::new("/") },
    );
    let mut caution = None;
    for approval @ Approval { key, value, .. } in approvals {
        let why = match key {
            Key::Read | Key::Write | Key::Exec => {
                let parsed = PathSpec::parse_program(value, anchors).ok();
                let access = if *key == Key::Write { Access::Metadata } else { Access::Read };
                match parsed
                    .map(|spec| if let PathSpec::Path(path) = spec { Ok(path) } else { Err(spec) })
                {
                    Some(Ok(path)) => match rules.files.decide(&path, access, []) {
                        _ if places::is_too_wide(&path, context) => {
                            Some("it is the home folder, or holds it")
                        }
                        Decision::Denied(denial)
                            if denial.lift().is_some() && is_own_env_file(&path, context) =>
                        {
                            Some(
                                "it holds secrets, and the server may then reach the services that it names",
                            )
                        }
                        Decision::Denied(denial)
                            if denial.lift().is_some() || denial == Denial::SecretProbe =>
                        {
                            Some(denial.reason())
                        }
                        Decision::Denied(
                            denial @ (Denial::Rule(_) | Denial::Baseline(_) | Denial::Mcpbox),
                        ) => {
                            bail!("nothing can let it {approval}, because {}", denial.reason())
                        }
                        _ => None,
                    },
                    Some(Err(PathSpec::Program(_))) => None,
                    _ => Some("what a placeholder stands for can change"),
                }
            }
            Key::Connect | Key::Listen => {
                let endpoint = parse_listen(value, anchors).ok().and_then(|mut all| all.pop());
                if let Some(Endpoint::Inet { host, .. }) =
                    endpoint.as_ref().filter(|_| *key == Key::Connect)
                {
                    let name =
                        if let HostPattern::Name(name) = host { Some(&**name) } else { None };
                    let address = if let HostPattern::Addresses(range) = host {
                        Some(range.addr())
                    } else {
                        None
                    };
                    if context.policy.baseline.host_denial(name, address).is_some() {
                        bail!(
                            "nothing can let it {approval}, because this host's baseline denies it"
                        );
                    }
                }
                match endpoint {
                    Some(Endpoint::Inet { host: HostPattern::Name(_), .. }) => None,
                    Some(Endpoint::Inet { host: HostPattern::Addresses(range), .. })
                        if range.prefix_len() == range.max_prefix_len() =>
                    {
                        is_link_local(range.addr())
                            .then_some("clouds keep a machine's credentials there")
                    }
                    Some(Endpoint::Inet { .. }) => Some("it stands for hosts that anyone may own"),
                    _ => Some(caution_about(value)),
                }
            }
            Key::Http => None,
            Key::Env => {
                let is_key = is_secret_name(value) || provider_hosts(value).next().is_some();
                (is_key || value.ends_with('*') || value.ends_with("_URL"))
                    .then_some("it may hold a secret")
            }
        };
        caution = caution.or(why);
    }
    Ok(caution.map(Into::into))
}
