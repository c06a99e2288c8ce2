//! `servers.json`: the user's servers over the system's, by name.

mod entry;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use mcpbox_base::dirs::Dirs;
use mcpbox_base::file::read_trusted;
use mcpbox_mcp::excerpt;
use mcpbox_runtimes::id_named;

use super::{SEPARATOR, suggestion};
use crate::clients::config::tree::{Member, Syntax};
use crate::clients::config::{parse, shown};
pub use entry::{Entry, Start};

const VERSION: &str = "1";
const MAX_BYTES: usize = 64 << 20;
const MAX_SERVERS: usize = 256;
const MAX_NAME: usize = 64;

/// The files that exist and their texts, the one that wins last.
#[derive(Default, PartialEq)]
pub struct Sources(Vec<(PathBuf, String)>);

#[derive(Default)]
pub struct Config {
    pub servers: BTreeMap<String, Entry>,
    /// Why entries were left out, by ID or, if it has none, by name.
    pub problems: BTreeMap<String, String>,
    disabled: BTreeSet<String>,
}

pub fn files(dirs: &Dirs) -> [PathBuf; 2] {
    dirs.config_dirs().map(|folder| folder.join("servers.json"))
}

impl Sources {
    pub fn read(dirs: &Dirs) -> Result<Self> {
        let [own, system] = files(dirs);
        let found = [&system, &own].into_iter().filter(|file| file.symlink_metadata().is_ok());
        let texts = found.map(|file| Ok((file.clone(), read(file)?)));
        let texts = texts.collect::<Result<Vec<_>>>()?;
        ensure!(!texts.is_empty(), "there is no {}: list your servers there", shown(&own));
        Ok(Self(texts))
    }
}

/// It names programs to run, so it is held to what a policy is.
fn read(file: &Path) -> Result<String> {
    read_trusted(file, MAX_BYTES)
}

impl Config {
    pub fn load(dirs: &Dirs) -> Result<Self> {
        Self::parse(&Sources::read(dirs)?, &dirs.home)
    }

    pub fn parse(sources: &Sources, home: &Path) -> Result<Self> {
        let mut config = Self::default();
        for (file, text) in &sources.0 {
            config.add_file(file, text, home)?;
        }
        Ok(config)
    }

    fn add_file(&mut self, file: &Path, text: &str, home: &Path) -> Result<()> {
        let (document, name) = (parse(file, text.into())?, shown(file));
        let servers = document.root.get("mcpServers").filter(|_| document.syntax == Syntax::Json);
        let servers = servers.filter(|servers| servers.is_map()).with_context(|| {
            format!(r#"{name} must be JSON of the form {{"mcpServers": {{"NAME": {{…}}}}}}"#)
        })?;
        let version = document.root.get("version").map_or(Some(VERSION), |node| node.text());
        ensure!(version == Some(VERSION), "{name} is not of version {VERSION}: upgrade mcpbox");
        let count = servers.members().len();
        ensure!(count <= MAX_SERVERS, "{name} has more than the limit of {MAX_SERVERS} servers");

        let mut seen = BTreeSet::new();
        for Member { key, key_span, node } in servers.members() {
            let id = id_of(key);
            let label = id.as_ref().unwrap_or(key).clone();
            self.servers.remove(&label);
            self.problems.remove(&label);
            self.disabled.remove(&label);
            let entry = id.and_then(|id| {
                ensure!(seen.insert(id.clone()), "another server has the ID {id} too");
                Entry::read(node, file.parent().unwrap_or(file), home)
            });
            match entry {
                Ok(Some(entry)) => drop(self.servers.insert(label, entry)),
                Ok(None) => drop(self.disabled.insert(label)),
                Err(error) => {
                    let line = text.bytes().take(key_span.start).filter(|it| *it == b'\n').count();
                    let key = excerpt(key);
                    let problem = format!("{name}:{}: server \"{key}\": {error:#}", line + 1);
                    self.problems.insert(label, problem);
                }
            }
        }
        Ok(())
    }

    /// The ID and entry of a server that the user named.
    pub fn find(&self, name: &str) -> Result<(String, &Entry)> {
        let id =
            id_of(name).with_context(|| format!("\"{}\" is no server's name", excerpt(name)))?;
        if let Some(problem) = self.problems.get(&id) {
            bail!("{problem}");
        }
        ensure!(!self.disabled.contains(&id), "the server {id} is disabled in servers.json");
        let entry = self.servers.get(&id).ok_or_else(|| {
            let suggestion = suggestion(&id, self.servers.keys().map(String::as_str));
            anyhow!("servers.json has no server {id}{suggestion}")
        })?;
        Ok((id, entry))
    }
}

/// Real names hold spaces and slashes, which become hyphens. What could deceive is refused.
fn id_of(name: &str) -> Result<String> {
    ensure!(name.len() <= MAX_NAME, "a name is at most {MAX_NAME} characters");
    ensure!(!name.contains(SEPARATOR), "a name cannot hold `__`, which ends it in a tool's name");
    ensure!(!name.contains(".."), "a name cannot hold `..`");
    ensure!(
        name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" _-./@:()+".contains(&byte)),
        "a name is made of ASCII letters, digits, spaces and _-./@:()+"
    );
    id_named(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(texts: &[&str]) -> Result<Config> {
        let sources = texts.iter().map(|text| ("/c/servers.json".into(), text.to_string()));
        Config::parse(&Sources(sources.collect()), Path::new("/home/a"))
    }

    #[test]
    fn the_users_entry_replaces_or_disables_the_systems() {
        let system = r#"{"mcpServers": {"a": {"command": "x"}, "b": {"command": "x"}, "c": {}}}"#;
        let own = r#"{"mcpServers": {"b": {"disabled": true}, "c": {"command": "~/y"}}}"#;
        let config = config(&[system, own]).unwrap();
        assert!(config.servers.keys().eq(["a", "c"]) && config.problems.is_empty());
        let Start::Local { command, .. } = &config.servers["c"].start else { panic!() };
        assert_eq!(command, &["/home/a/y"]);
        assert!(config.find("b").is_err_and(|error| error.to_string().contains("disabled")));
    }

    #[test]
    fn a_bad_entry_is_left_out_with_its_line_and_cause() {
        for (member, cause) in [
            (r#""a__b": {"command": "x"}"#, "cannot hold `__`"),
            (r#""../a": {"command": "x"}"#, "cannot hold `..`"),
            (r#""a;b": {"command": "x"}"#, "ASCII letters"),
            (r#""--": {"command": "x"}"#, "at least one letter"),
            (r#""a b": {"command": "x"}, "a-b": {"command": "x"}"#, "has the ID a-b too"),
            (r#""a": {"comand": "x"}"#, "did you mean command?"),
            (r#""a": {"command": "x", "polcy": "strict"}"#, "did you mean policy?"),
            (r#""a": {"command": "x", "args": "y"}"#, "`args` must be a list"),
            (r#""a": {"command": "x", "url": "http://localhost"}"#, "not both"),
            (r#""a": {"command": "x", "env": {"MCPBOX_STATE_DIR": "/"}}"#, "mcpbox itself"),
            (r#""a": {"command": "mcpbox", "args": ["serve"]}"#, "own command"),
            (r#""a": {"url": "ftp://localhost"}"#, "http"),
            (r#""a": {"command": "x", "timeout": -1}"#, "seconds"),
        ] {
            let text = format!("{{\"mcpServers\": {{\"ok\": {{\"command\": \"x\"}},\n{member}}}}}");
            let config = config(&[&text]).unwrap();
            let problem = config.problems.values().next().expect(member);
            assert!(problem.contains("servers.json:2: ") && problem.contains(cause), "{problem}");
            assert!(config.servers.keys().eq(["ok"]), "{member}");
        }
        assert!(config(&[r#"{"version": 2, "mcpServers": {}}"#]).is_err());
    }
}
