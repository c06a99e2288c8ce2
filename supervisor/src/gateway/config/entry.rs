//! One server of `servers.json`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mcpbox_base::variables::expand;
use mcpbox_mcp::excerpt;
use mcpbox_policy::names_a_file;

use crate::clients::config::tree::Node;
use crate::clients::config::wrapper::starts_mcpbox;
use crate::remote::{Remote, Transport};

const KEYS: [&str; 12] = [
    "command", "args", "env", "cwd", "url", "headers", "type", "disabled", "policy", "engine",
    "mode", "timeout",
];
const ENGINES: [&str; 5] = ["auto", "ebpf", "broker", "landlock", "none"];
const MAX_TIMEOUT: f64 = 1e7;

#[derive(Clone, PartialEq)]
pub struct Entry {
    pub start: Start,
    /// For `mcpbox exec`.
    pub flags: Vec<String>,
    /// For each request.
    pub timeout: Option<Duration>,
}

#[derive(Clone, PartialEq)]
pub enum Start {
    Local { command: Vec<String>, env: Vec<(String, String)>, cwd: Option<PathBuf> },
    Remote(Remote),
}

struct Reader<'a> {
    node: &'a Node,
    /// Where relative paths start.
    folder: &'a Path,
    home: &'a Path,
}

impl Entry {
    /// `None` if it is disabled.
    pub(super) fn read(node: &Node, folder: &Path, home: &Path) -> Result<Option<Self>> {
        ensure!(node.is_map(), "it must be an object");
        let reader = Reader { node, folder, home };
        if reader.choice("disabled", &["true", "false"])?.as_deref() == Some("true") {
            return Ok(None);
        }
        // Clients' own keys may stay, but a mistyped `policy` must not mean the default policy.
        for key in node.members().iter().map(|member| &*member.key) {
            let is_near = |known: &&str| {
                strsim::osa_distance(&key.to_lowercase(), known) <= known.len().div_ceil(5)
            };
            if let Some(meant) = KEYS.into_iter().find(is_near).filter(|_| !KEYS.contains(&key)) {
                bail!("there is no key `{}`: did you mean {meant}?", excerpt(key));
            }
        }
        let start = match (reader.text("command")?, reader.text("url")?) {
            (Some(command), None) => reader.local(command)?,
            (None, Some(url)) => reader.remote(&url)?,
            (Some(_), Some(_)) => bail!("give `command` or `url`, not both"),
            (None, None) => bail!("it needs `command` or `url`"),
        };
        let policy = reader.text("policy")?.map(|policy| match names_a_file(&policy) {
            true => reader.path(&policy).to_string_lossy().into_owned(),
            false => policy,
        });
        let engine = reader.choice("engine", &ENGINES)?;
        ensure!(
            engine.is_none() || matches!(start, Start::Local { .. }),
            "a `url` has no `engine`"
        );
        let mode = reader.choice("mode", &["enforce", "audit"])?;
        let flags = [("policy", policy), ("engine", engine), ("mode", mode)].into_iter();
        let flags = flags.filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
        Ok(Some(Self { start, flags: flags.collect(), timeout: reader.timeout()? }))
    }
}

impl Reader<'_> {
    fn local(&self, program: String) -> Result<Start> {
        self.choice("type", &["stdio"])?;
        let mut command = vec![program];
        if let Some(args) = self.get("args") {
            ensure!(args.is_list(), "`args` must be a list");
            for arg in args.items() {
                command.push(text("each of `args`", arg)?);
            }
        }
        for word in command.iter_mut().filter(|word| *word == "~" || word.starts_with("~/")) {
            *word = format!("{}{}", self.home.display(), &word[1..]);
        }
        ensure!(!command[0].is_empty(), "`command` is empty");
        ensure!(
            !starts_mcpbox(&command),
            "give the server's own command: mcpbox confines it, under the `policy` that you name"
        );
        let env = self.pairs("env")?;
        for (name, _) in &env {
            mcpbox_policy::parse_env_name(name)
                .ok()
                .filter(|_| !name.ends_with('*'))
                .with_context(|| {
                    format!("`env` has \"{}\", which is no variable's name", excerpt(name))
                })?;
            ensure!(
                name != "HOME" && !name.starts_with("MCPBOX_"),
                "`env` cannot set {name}, which mcpbox itself reads"
            );
        }
        Ok(Start::Local { command, env, cwd: self.text("cwd")?.map(|cwd| self.path(&cwd)) })
    }

    fn remote(&self, url: &str) -> Result<Start> {
        let kinds = ["http", "streamable-http", "streamableHttp", "sse"];
        let transport = match self.choice("type", &kinds)?.as_deref() {
            None => Transport::Auto,
            Some("sse") => Transport::Sse,
            Some(_) => Transport::Http,
        };
        Ok(Start::Remote(Remote::new(url, transport, self.pairs("headers")?)?))
    }

    fn timeout(&self) -> Result<Option<Duration>> {
        let Some(given) = self.text("timeout")? else { return Ok(None) };
        let seconds = given.parse().ok().filter(|it| *it > 0.0 && *it <= MAX_TIMEOUT);
        Ok(Some(Duration::from_secs_f64(seconds.context("`timeout` must be a number of seconds")?)))
    }

    fn get(&self, key: &str) -> Option<&Node> {
        self.node.get(key).filter(|node| !node.is_null())
    }

    fn text(&self, key: &str) -> Result<Option<String>> {
        self.get(key).map(|node| text(&format!("`{key}`"), node)).transpose()
    }

    fn choice(&self, key: &str, choices: &[&str]) -> Result<Option<String>> {
        let given = self.text(key)?;
        let is_known = given.as_deref().is_none_or(|given| choices.contains(&given));
        ensure!(is_known, "for this server, `{key}` must be one of: {}", choices.join(", "));
        Ok(given)
    }

    fn pairs(&self, key: &str) -> Result<Vec<(String, String)>> {
        let Some(node) = self.get(key) else { return Ok(Vec::new()) };
        ensure!(node.is_map(), "`{key}` must be an object");
        let pairs = node.members().iter().map(|member| {
            let what = format!("`{key}.{}`", excerpt(&member.key));
            Ok((member.key.clone(), text(&what, &member.node)?))
        });
        pairs.collect()
    }

    fn path(&self, path: &str) -> PathBuf {
        let in_home = Path::new(path).strip_prefix("~").map(|rest| self.home.join(rest));
        in_home.unwrap_or_else(|_| self.folder.join(path))
    }
}

fn text(what: &str, node: &Node) -> Result<String> {
    let text = node.text().with_context(|| format!("{what} must be a string"))?;
    ensure!(!text.contains('\0'), "{what} holds a NUL character");
    expand(text).with_context(|| format!("in {what}"))
}
