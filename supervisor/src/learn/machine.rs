//! The machine as the server found it: what may be granted there, and how it is spelled.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use mcpbox_base::dirs::{self, Dirs};
use mcpbox_decide::files::{Access, Rights};
use mcpbox_decide::{Decision, Denial};
use mcpbox_mask::secrets::MASK;
use mcpbox_policy::{Anchors, NoFiles, PathSpec, Policy, Source, read_policy};
use mcpbox_runtimes::{Identity, Invocation, Private, Runtime};
use mcpbox_sandbox::paths;

use super::history::{History, Run};
use super::judge::Judge;
use super::need::{Key, Need};
use crate::grants::{Context, Grants, Role};
use crate::policy_file::Invalid;

/// Many programs keep files in these, so using a few of them says nothing of the rest.
const SHARED: &str = "/tmp /var/tmp /var/lib /var/log /var/cache /dev /dev/shm /sys /usr /usr/local
    /opt /mnt /media .cache";

pub struct Machine {
    pub dirs: Dirs,
    pub invocation: Invocation,
    homes: Vec<PathBuf>,
    identity: Identity,
    runtime: Runtime,
    private: Private,
    /// The working directories that `spell` writes as `${project}`.
    projects: Vec<PathBuf>,
    /// What an empty policy means.
    bare: Option<Judge>,
}

impl Machine {
    pub fn new(mut dirs: Dirs, server: &str, history: &History) -> Result<Self> {
        dirs.state = paths::resolve(&dirs.state).context("cannot find the state folder")?;
        dirs.home = paths::resolve(&dirs.home).context("cannot find the home folder")?;
        let mut homes = vec![dirs.home.clone()];
        homes.extend(dirs::account_home().and_then(|home| paths::resolve(&home)));
        let latest = &history.latest;
        let invocation = Invocation {
            command: latest.command.iter().map(Into::into).collect(),
            cwd: latest.cwd.clone().into(),
            env: std::env::vars_os().collect(),
            home: dirs.home.clone(),
        };
        let mut path_args: Vec<_> =
            history.runs.iter().flat_map(|run| run.path_args.clone()).collect();
        path_args.sort();
        path_args.dedup();
        let (key, package) = (latest.given.server_key.clone(), latest.given.package.clone());
        let own = dirs.state.join("homes").join(&key);
        let tmp = dirs.state.join("tmp");
        let private = Private {
            home: own.join("home"),
            launcher: own.join("launcher"),
            tmp,
            is_trial: false,
        };
        let installed = || mcpbox_runtimes::discover(&invocation, &private).ok()?.package_dir;
        let recorded = history.runs.last().and_then(|run| run.package_dir.clone());
        let package_dir = recorded.or_else(installed).filter(|folder| is_installed(folder));
        let runtime = Runtime { package_dir, ..mcpbox_runtimes::system::runtime() };
        let identity = Identity::recorded(server, key, package, path_args);
        let (projects, bare) = Default::default();
        let mut machine =
            Self { dirs, invocation, homes, identity, runtime, private, projects, bare };
        machine.bare = Some(machine.judge("version = 1")?);
        Ok(machine)
    }

    pub fn parse(&self, text: &str) -> Result<Policy> {
        let source = Source::new(Path::new("/learned.toml"), text.into());
        let policy = read_policy(source, &self.dirs.home, &mut NoFiles).map(|(policy, _)| policy);
        policy.map_err(Invalid).context("these runs make no valid policy: try fewer, with --since")
    }

    pub fn judge(&self, text: &str) -> Result<Judge> {
        let context = Context {
            policy: &self.parse(text)?,
            policy_files: &[],
            dirs: &self.dirs,
            homes: &self.homes,
            invocation: &self.invocation,
            identity: &self.identity,
            runtime: &self.runtime,
            private: &self.private,
            role: Role::Server,
            mounts: None,
            registries: &[],
            closed: &[],
        };
        Ok(Judge::new(Grants::new(context, true)))
    }

    /// Why an empty policy denies this, if it does.
    pub fn bare_denial(&self, need: &Need) -> Option<Denial> {
        self.bare.as_ref()?.denial(need, &[])
    }

    /// A package's folder changes with its version, and `${package}` follows it.
    pub fn move_to_latest_package(&self, name: &mut String, run: &Run) {
        if let (Some(then), Some(now)) = (&run.package_dir, &self.runtime.package_dir)
            && let Ok(rest) = Path::new(name).strip_prefix(then)
        {
            *name = now.iter().chain(rest).collect::<PathBuf>().to_string_lossy().into_owned();
        }
    }

    pub fn anchors(&self) -> Anchors<'_> {
        Anchors { home: &self.dirs.home, folder: Path::new("/") }
    }

    /// Only for the final text: the judge has one working directory, and the runs may have several.
    pub fn write_projects_as_placeholder(&mut self, history: &History) {
        let folders = history.runs.iter().map(|run| run.cwd.clone());
        self.projects =
            folders.filter(|it| !self.holds_a_home(it) && !self.is_shared(it)).collect();
        self.projects.sort_by(|a, b| b.cmp(a));
        self.projects.dedup();
    }

    /// How a policy names exactly this path, if it can.
    pub fn spell(&self, path: &Path) -> Option<String> {
        let in_project = self.projects.iter().find_map(|folder| path.strip_prefix(folder).ok());
        let (start, rest) =
            match (self.in_package(path), in_project, path.strip_prefix(&self.dirs.home)) {
                (Some(rest), ..) => ("${package}/", rest),
                (_, Some(rest), _) if rest.as_os_str().is_empty() => ("${project}", rest),
                (_, Some(rest), _) => ("${project}/", rest),
                (.., Ok(rest)) => ("~/", rest),
                (.., Err(_)) => ("/", path.strip_prefix("/").ok()?),
            };
        let rest = rest.to_str().filter(|rest| !is_garbled(rest))?;
        let text = format!("{start}{}", rest.replace('$', "$$"));
        PathSpec::parse(&text, self.anchors()).is_ok().then_some(text)
    }

    /// Whether this is `/`, anyone's home folder, or a folder above one.
    pub fn holds_a_home(&self, path: &Path) -> bool {
        let usual = Path::new("/home");
        self.homes.iter().any(|home| home.starts_with(path))
            || [usual, Path::new("/root")].contains(&path)
            || path.parent() == Some(usual)
    }

    /// Why no learned policy names this path under `key`.
    pub fn objection(&self, path: &Path, key: Key) -> Option<&'static str> {
        let access = if key == Key::Write { Access::Metadata } else { Access::Read };
        match self.bare.as_ref()?.grants.rules.files.decide(path, access, []) {
            _ if self.holds_a_home(path) => Some("it is a home folder, or holds one"),
            Decision::Denied(denial) if denial.holds_in_audit() => Some(denial.reason()),
            _ if self.spell(path).is_none() => Some("a policy cannot spell its name"),
            _ if paths::resolve(path).as_deref() != Some(path) => {
                Some("a symbolic link now leads elsewhere from there")
            }
            _ => None,
        }
    }

    /// Whether a folder may stand for something that was used in it.
    pub fn may_stand_in(&self, folder: &Path, key: Key) -> bool {
        let holds_secrets = |bare: &Judge| {
            let denials = bare.grants.rules.files.denials_beneath(folder, Rights::READ);
            denials.iter().any(|(_, denial)| **denial == Denial::Secrets)
        };
        !self.is_shared(folder)
            && self.in_package(folder).is_none()
            && self.objection(folder, key).is_none()
            && !self.bare.as_ref().is_some_and(holds_secrets)
    }

    /// The folder that holds `path` if that may stand for it, or else the path itself.
    pub fn widen<'a>(&self, path: &'a Path, key: Key) -> &'a Path {
        path.parent().filter(|folder| self.may_stand_in(folder, key)).unwrap_or(path)
    }

    /// Folding stops at what the server's command line pointed it at.
    pub fn may_fold_into(&self, folder: &Path, key: Key) -> bool {
        let is_above = |served: &PathBuf| served != folder && served.starts_with(folder);
        !self.identity.path_args.iter().any(is_above) && self.may_stand_in(folder, key)
    }

    fn is_shared(&self, folder: &Path) -> bool {
        SHARED.split_whitespace().any(|shared| self.dirs.home.join(shared) == folder)
    }

    fn in_package<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.strip_prefix(self.runtime.package_dir.as_ref()?).ok()
    }
}

/// Whether the log has changed this text: masked it, cut it, or replaced bytes that are not UTF-8.
pub fn is_garbled(text: &str) -> bool {
    text.contains(MASK) || text.contains(CUT) || text.contains(char::REPLACEMENT_CHARACTER)
}

pub const CUT: &str = "…[cut from ";

/// A project's own folder keeps its name, so a policy is clearer without the placeholder.
fn is_installed(folder: &Path) -> bool {
    folder.iter().any(|name| name == "node_modules" || name == "site-packages")
}
