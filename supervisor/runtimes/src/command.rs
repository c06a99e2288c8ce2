//! A command with `env` and simple `sh -c` wrappers taken off.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Environment, Invocation, files};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const MAX_WRAPPERS: usize = 8;

#[derive(Clone, Debug)]
pub struct Command {
    pub words: Vec<OsString>,
    pub cwd: PathBuf,
    pub home: PathBuf,
    /// The caller's environment as the wrappers left it.
    pub env: Environment,
    /// Variables that the command itself sets, which the server therefore gets.
    pub assigned: Environment,
    /// Variables that a script or a `.env` sets. No installer gets them, and they steer nothing.
    pub loaded: Environment,
    /// The scripts and manifests that these words were read from.
    pub steering: Vec<PathBuf>,
    /// The caller's variables that those files expand.
    pub expanded: Vec<String>,
    /// What runs a package's program in place of Node.js, as `deno run` does.
    pub host: Vec<OsString>,
    pub notes: Vec<String>,
}

impl Command {
    /// With its wrappers still on.
    pub fn as_given(inv: &Invocation) -> Self {
        Self {
            words: inv.command.clone(),
            cwd: inv.cwd.clone(),
            home: inv.home.clone(),
            env: inv.env.clone(),
            assigned: Environment::new(),
            loaded: Environment::new(),
            steering: Vec::new(),
            expanded: Vec::new(),
            host: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub fn unwrapped(inv: &Invocation) -> Self {
        let mut command = Self::as_given(inv);
        for folder in [&mut command.cwd, &mut command.home] {
            *folder = files::real(folder).unwrap_or_else(|| folder.clone());
        }
        for _ in 0..MAX_WRAPPERS {
            let inner = match command.name() {
                "env" => command.without_env(),
                "sh" | "bash" | "dash" | "zsh" => command.without_shell(),
                _ => None,
            };
            let Some(inner) = inner else { break };
            command = inner;
        }
        command
    }

    /// Sets a variable for the server alone, or changes where programs are looked for.
    pub fn load(&mut self, name: &OsStr, value: &OsStr) {
        let steers = ["PATH", "PYTHONPATH", "NODE_PATH"].iter().any(|it| name == *it);
        if steers { &mut self.env } else { &mut self.loaded }.insert(name.into(), value.into());
    }

    pub fn running(&self, words: Vec<OsString>) -> Self {
        Self { words, ..self.clone() }
    }

    /// The program's name, without its folder.
    pub fn name(&self) -> &str {
        self.words.first().map_or("", files::name)
    }

    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.env.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    pub fn text_variable(&self, name: &str) -> Option<&str> {
        self.variable(name)?.to_str()
    }

    pub fn path_variable(&self, name: &str) -> Option<PathBuf> {
        self.variable(name).map(|value| self.absolute(value))
    }

    /// The folders in a variable such as `PYTHONPATH`.
    pub fn path_list(&self, name: &str) -> Vec<PathBuf> {
        let list = self.variable(name).into_iter().flat_map(std::env::split_paths);
        list.map(|folder| self.absolute(folder)).collect()
    }

    pub fn search_path(&self) -> Vec<PathBuf> {
        let path = self.variable("PATH").unwrap_or(DEFAULT_PATH.as_ref());
        std::env::split_paths(path).map(|folder| self.cwd.join(folder)).collect()
    }

    pub fn set_search_path(&mut self, folders: impl IntoIterator<Item = PathBuf>) {
        self.env.insert("PATH".into(), join_paths(folders));
    }

    pub fn search_first(&mut self, folder: PathBuf) {
        self.set_search_path([folder].into_iter().chain(self.search_path()));
    }

    pub fn config_home(&self) -> PathBuf {
        self.path_variable("XDG_CONFIG_HOME").unwrap_or_else(|| self.home.join(".config"))
    }

    /// A path as the user means it: from the working directory, or from home after `~`.
    pub fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        let joined = match path.strip_prefix("~") {
            Ok(rest) => self.home.join(rest),
            Err(_) => self.cwd.join(path),
        };
        joined.components().collect()
    }

    pub fn change_folder(&mut self, folder: impl AsRef<Path>) -> Option<()> {
        self.cwd = files::real(&self.absolute(folder)).filter(|folder| folder.is_dir())?;
        Some(())
    }

    /// Whether a real folder holds things of many kinds, and so is nobody's project or prefix.
    pub fn is_shared(&self, folder: &Path) -> bool {
        const IN_HOME: [&str; 7] =
            [".local", ".local/share", ".config", ".cache", "Desktop", "Documents", "Downloads"];
        const ELSEWHERE: [&str; 10] = [
            "/tmp",
            "/var",
            "/var/tmp",
            "/opt",
            "/srv",
            "/mnt",
            "/etc",
            "/home",
            "/usr",
            "/usr/local",
        ];
        let among = |names: &[&str], path: &Path| names.iter().any(|name| path == Path::new(name));
        self.home.starts_with(folder)
            || among(&ELSEWHERE, folder)
            || folder.strip_prefix(&self.home).is_ok_and(|rest| among(&IN_HOME, rest))
    }

    /// The real form of a path that the user named, unless a link inside a project redirects it.
    pub fn unredirected(&self, path: &Path) -> Option<PathBuf> {
        let is_users_own =
            |link: &Path| link.parent().and_then(files::real).is_some_and(|up| self.is_shared(&up));
        let mut links = path.ancestors().filter(|part| part.is_symlink());
        files::real(path).filter(|_| links.all(is_users_own))
    }

    pub fn assign(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        let (name, value) = (name.into(), value.into());
        self.env.insert(name.clone(), value.clone());
        self.assigned.insert(name, value);
    }

    /// What `env` would run. `None` if it has an option that is not understood here.
    pub fn without_env(&self) -> Option<Self> {
        let mut inner = self.clone();
        let mut rest: Vec<OsString> = self.words.iter().skip(1).rev().cloned().collect();
        while let Some(option) = rest.pop_if(|word| word.as_bytes().starts_with(b"-")) {
            let option = option.into_string().ok()?;
            let (flag, attached) = match option.split_once('=') {
                Some((flag, value)) if option.starts_with("--") => (flag, value),
                _ if option.starts_with("--") => (option.as_str(), ""),
                _ => option.split_at_checked(2).unwrap_or((&option, "")),
            };
            let mut value = || if attached.is_empty() { rest.pop() } else { Some(attached.into()) };
            match flag {
                "--" => break,
                "-" | "-i" | "--ignore-environment" if attached.is_empty() => {
                    inner.env.clear();
                    inner.assigned.clear();
                }
                "-u" | "--unset" => {
                    let name = value()?;
                    inner.env.remove(&name);
                    inner.assigned.remove(&name);
                }
                "-C" | "--chdir" => inner.change_folder(value()?)?,
                "-S" | "--split-string" => {
                    let words = shlex::split(value()?.to_str()?)?;
                    rest.extend(words.into_iter().rev().map(OsString::from));
                }
                _ => return None,
            }
        }
        inner.words = rest.into_iter().rev().collect();
        inner.take_assignments()?;
        Some(inner)
    }

    /// What `sh -c` would run, if its line is one command, perhaps after a `cd`.
    fn without_shell(&self) -> Option<Self> {
        let [_, flag, line] = self.words.as_slice() else { return None };
        let mut line = line.to_str().filter(|_| flag == "-c")?;
        let mut inner = self.clone();
        if let Some((first, second)) = line.split_once("&&") {
            let words = self.simple_words(first)?;
            let [cd, folder] = words.as_slice() else { return None };
            inner.change_folder(Some(folder).filter(|_| cd == "cd")?)?;
            line = second;
        }
        inner.words = self.simple_words(line)?;
        inner.take_assignments()?;
        if inner.words.first()? == "exec" {
            inner.words.remove(0);
        }
        // A built-in such as `exit` is no program, and needs its shell.
        super::lookup::find(inner.words.first()?, &inner).ok()?;
        Some(inner)
    }

    /// Splits a line that a shell would only split, apart from `~` and `$HOME`.
    fn simple_words(&self, line: &str) -> Option<Vec<OsString>> {
        let mut line = line.trim().to_owned();
        let home = self.home.to_str().unwrap_or("$");
        let is_plain = |c: char| c.is_alphanumeric() || "/._-".contains(c);
        if !line.contains(['\'', '\\']) && home.chars().all(is_plain) {
            line = line.replace("${HOME}", home).replace("$HOME/", &format!("{home}/"));
        }
        let mut quote = None;
        for character in line.chars() {
            match (quote, character) {
                (Some(open), _) if open == character => quote = None,
                (Some('\''), _) => {}
                (_, '$' | '`' | '\\') => return None,
                (None, '\'' | '"') => quote = Some(character),
                (None, _) if "|&;<>()*?[{#!\n".contains(character) => return None,
                _ => {}
            }
        }
        let expand = |word: String| match word.as_str() {
            tilde if tilde == "~" || tilde.starts_with("~/") => self.absolute(word).into(),
            _ => OsString::from(word),
        };
        Some(shlex::split(&line)?.into_iter().map(expand).collect())
    }

    /// Moves leading `NAME=value` words into the environment. `None` if no program follows.
    fn take_assignments(&mut self) -> Option<()> {
        loop {
            let word = self.words.first()?.clone();
            let mut halves = word.as_bytes().splitn(2, |&byte| byte == b'=');
            let (Some(name), Some(value)) = (halves.next(), halves.next()) else { return Some(()) };
            if name.is_empty() || name.contains(&b'/') {
                return Some(());
            }
            self.assign(OsStr::from_bytes(name), OsStr::from_bytes(value));
            self.words.remove(0);
        }
    }
}

/// Joins folders as `PATH` does, without repeats or names that it cannot hold.
pub fn join_paths(folders: impl IntoIterator<Item = PathBuf>) -> OsString {
    let mut kept: Vec<PathBuf> = Vec::new();
    for folder in folders {
        if !kept.contains(&folder) && !folder.as_os_str().as_bytes().contains(&b':') {
            kept.push(folder);
        }
    }
    std::env::join_paths(kept).unwrap_or_default()
}
