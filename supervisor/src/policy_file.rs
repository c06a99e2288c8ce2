//! Finds and reads a server's policy, and adds the command line's grants to it.

mod frozen;

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::{env, fmt, fs};

use anyhow::{Context, Result, anyhow, bail};
use mcpbox_base::dirs::Dirs;
use mcpbox_base::file::{is_absent, read_trusted};
use mcpbox_base::text::printable;
use mcpbox_decide::Mode;
use mcpbox_policy::{
    Anchors, Credential, Diagnostic, Grant, Loader, MAX_FILE_BYTES, Origin, PassKeys, PathSpec,
    Policy, Problem, Section, Source, Sourced, builtin, names_a_file, nearest, parse_env_name,
    read_policy,
};
use sha2::{Digest, Sha256};

pub use frozen::Frozen;

/// What the command line adds to a policy.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub exec: Vec<String>,
    pub connect: Vec<String>,
    pub env: Vec<String>,
    pub credential: Vec<String>,
    pub pass_keys: bool,
    pub mode: Option<Mode>,
    /// Where relative paths start, if not at the working directory.
    pub folder: Option<PathBuf>,
}

#[derive(Clone, Debug, Default)]
pub struct Loaded {
    pub policy: Policy,
    /// The file's path, or the built-in policy's name.
    pub name: String,
    /// Every file that was read: absolute, with symbolic links not resolved.
    pub files: Vec<PathBuf>,
    /// SHA-256 over the text of all sources and the flags, in hex.
    pub hash: String,
    /// Safe to print.
    pub hints: Vec<String>,
}

/// The error for a policy that could be read but has mistakes. It displays all of them.
#[derive(Debug, thiserror::Error)]
pub struct Invalid(pub Vec<Diagnostic>);

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.0.len() == 1 { "" } else { "s" };
        write!(f, "the policy has {} error{plural}", self.0.len())?;
        for error in &self.0 {
            let shown = |text: &str| printable(&text.replace('\t', "    ")).into_owned();
            let (before, after) = (shown(&error.excerpt.0), shown(&error.excerpt.1));
            write!(f, "\n\n{}", printable(&error.to_string()))?;
            write!(f, "\n  | {before}{after}")?;
            write!(f, "\n  | {}^", " ".repeat(before.chars().count()))?;
            write!(f, "\n  help: {}", printable(&error.problem.help))?;
        }
        Ok(())
    }
}

/// Loads the policy that `--policy` chose, or else the one for this server.
pub fn load(
    dirs: &Dirs,
    choice: Option<&str>,
    id: &str,
    package: Option<&str>,
    flags: &Flags,
) -> Result<Loaded> {
    load_from(Disk::default(), dirs, choice, id, package, flags)
}

fn load_from(
    mut disk: Disk,
    dirs: &Dirs,
    choice: Option<&str>,
    id: &str,
    package: Option<&str>,
    flags: &Flags,
) -> Result<Loaded> {
    let source = match choice {
        Some(choice) => disk.chosen(dirs, choice)?,
        None => disk.for_server(dirs, id, package)?,
    };
    let name = source.name().to_owned();
    let (mut policy, sources) = read_policy(source, &dirs.home, &mut disk).map_err(Invalid)?;
    flags.add_to(&mut policy, &dirs.home)?;
    let hints = policy.hints(|path| matches!(path.try_exists(), Ok(false)));
    let hints = hints.iter().map(|hint| printable(hint).into_owned()).collect();
    Ok(Loaded { policy, name, files: disk.files, hash: hash(&sources, flags), hints })
}

/// The source that `--policy CHOICE` stands for.
pub fn find(dirs: &Dirs, choice: &str) -> Result<Source> {
    Disk::default().chosen(dirs, choice)
}

/// Every name that `--policy` accepts.
pub fn names(dirs: &Dirs) -> BTreeSet<String> {
    let entries = dirs.policy_folders().into_iter().flat_map(fs::read_dir).flatten().flatten();
    entries
        .filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(".toml")?.to_owned()))
        .chain(builtin::names().map(str::to_owned))
        .collect()
}

/// Reads policy files, and remembers which.
#[derive(Default)]
struct Disk<'a> {
    files: Vec<PathBuf>,
    /// In a job, it answers in place of the folders and of every file that it holds.
    frozen: Option<&'a Frozen>,
}

impl Disk<'_> {
    fn chosen(&mut self, dirs: &Dirs, choice: &str) -> Result<Source> {
        if names_a_file(choice) {
            // Clients start mcpbox without a shell, so nothing has expanded `~`.
            let path = match Path::new(choice).strip_prefix("~") {
                Ok(rest) => dirs.home.join(rest),
                Err(_) => path::absolute(choice).context("cannot find the working directory")?,
            };
            return self.source(&path);
        }
        self.installed(dirs, choice)?.or_else(|| builtin::get(choice)).ok_or_else(|| {
            let names = names(dirs);
            let help = match nearest(choice, names.iter().map(String::as_str)) {
                _ if Path::new(choice).is_file() => format!("for the file, write `./{choice}`"),
                Some(near) => format!("did you mean `{near}`?"),
                None => "`mcpbox policy show` lists the names".to_owned(),
            };
            anyhow!("no policy is named `{}`: {}", printable(choice), printable(&help))
        })
    }

    fn for_server(&mut self, dirs: &Dirs, id: &str, package: Option<&str>) -> Result<Source> {
        if let Some(source) = self.installed(dirs, id)? {
            return Ok(source);
        }
        let name = package.and_then(builtin::for_package).unwrap_or(builtin::DEFAULT);
        builtin::get(name).with_context(|| format!("the built-in policy `{name}` is missing"))
    }

    fn installed(&mut self, dirs: &Dirs, name: &str) -> Result<Option<Source>> {
        if name.contains('/') {
            bail!("`{}` cannot name a policy, since it has a `/`", printable(name));
        }
        if let Some(frozen) = self.frozen {
            return frozen.named.get(name).map(|path| self.source(path)).transpose();
        }
        let paths = dirs.policy_folders().map(|folder| folder.join(format!("{name}.toml")));
        paths.iter().find(|path| !is_absent(path)).map(|path| self.source(path)).transpose()
    }

    fn source(&mut self, path: &Path) -> Result<Source> {
        self.text(path).map(|text| Source::new(path, text))
    }

    fn text(&mut self, path: &Path) -> Result<String> {
        let held = self.frozen.and_then(|frozen| frozen.texts.get(path));
        let text = held.cloned().map_or_else(|| read_trusted(path, MAX_FILE_BYTES), Ok)?;
        self.files.push(path.to_owned());
        Ok(text)
    }
}

impl Loader for Disk<'_> {
    fn read(&mut self, path: &Path) -> Result<String, String> {
        self.text(path).map_err(|error| error.root_cause().to_string())
    }

    fn is_same_file(&self, first: &Path, second: &Path) -> bool {
        if self.frozen.is_some_and(|frozen| frozen.texts.contains_key(first)) {
            return first == second;
        }
        let identity = |path| fs::metadata(path).map(|file| (file.dev(), file.ino()));
        matches!((identity(first), identity(second)), (Ok(first), Ok(second)) if first == second)
    }
}

impl Flags {
    fn lists(&self) -> [(&str, &[String]); 6] {
        [
            ("--read", &self.read),
            ("--write", &self.write),
            ("--exec", &self.exec),
            ("--connect", &self.connect),
            ("--env", &self.env),
            ("--credential", &self.credential),
        ]
    }

    fn add_to(&self, policy: &mut Policy, home: &Path) -> Result<()> {
        if let Some(mode) = self.mode {
            policy.mode = Some(from_flag("--mode", mode));
        }
        if self.pass_keys {
            policy.pass_keys = Some(from_flag("--pass-keys", PassKeys::Always));
        }
        if self.lists().iter().all(|(_, values)| values.is_empty()) {
            return Ok(());
        }
        let folder = self
            .folder
            .clone()
            .map_or_else(env::current_dir, Ok)
            .context("cannot find the working directory")?;
        let anchors = Anchors { home, folder: &folder };
        let path = |text: &str| PathSpec::parse(text, anchors).map(Grant::Plain);
        let program = |text: &str| PathSpec::parse_program(text, anchors).map(Grant::Plain);
        let endpoint = |text: &str| mcpbox_policy::parse_connect(text, anchors).map(Grant::Plain);
        let [read, write, exec, connect, env, credential] = self.lists();
        let mut errors = Vec::new();
        policy.sections.push(Section {
            read: parse_flag(read, path, &mut errors),
            write: parse_flag(write, path, &mut errors),
            exec: parse_flag(exec, program, &mut errors),
            connect: parse_flag(connect, endpoint, &mut errors),
            env: parse_flag(env, parse_env_name, &mut errors),
            ..Section::default()
        });
        for Sourced { value, origin } in parse_flag(credential, Credential::parse_flag, &mut errors)
        {
            // A second flag for one key adds its hosts.
            let earlier = policy
                .credentials
                .iter_mut()
                .find(|it| it.origin == origin && it.value.name == value.name);
            match earlier {
                Some(earlier) => earlier.value.hosts.extend(value.hosts),
                None => policy.add_credential(value, origin),
            }
        }
        if errors.is_empty() { Ok(()) } else { Err(anyhow!(errors.join("\n"))) }
    }
}

fn parse_flag<T>(
    (flag, values): (&str, &[String]),
    parse: impl Fn(&str) -> Result<T, Problem>,
    errors: &mut Vec<String>,
) -> Vec<Sourced<T>> {
    let mut parsed = Vec::new();
    for value in values {
        match parse(value) {
            Ok(value) => parsed.push(from_flag(flag, value)),
            Err(problem) => errors.push(format!("{flag}: {}", printable(&problem.to_string()))),
        }
    }
    parsed
}

fn from_flag<T>(flag: &str, value: T) -> Sourced<T> {
    Sourced { value, origin: Origin { source: flag.into(), line: None, built_in: false } }
}

fn hash(sources: &[Source], flags: &Flags) -> String {
    let mut hasher = Sha256::new();
    // With its length, no part can pass for two.
    let mut add = |kind: &str, text: &str| {
        hasher.update(format!("{kind} {}\n", text.len()));
        hasher.update(text);
    };
    for source in sources {
        add("policy", source.text());
    }
    for (flag, values) in flags.lists() {
        values.iter().for_each(|value| add(flag, value));
    }
    if flags.pass_keys {
        add("--pass-keys", "");
    }
    match flags.mode {
        Some(Mode::Enforce) => add("--mode", "enforce"),
        Some(Mode::Audit) => add("--mode", "audit"),
        None => {}
    }
    hex::encode(hasher.finalize())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn home() -> (tempfile::TempDir, Dirs) {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().to_owned();
        let dirs = Dirs { config: home.join("config"), state: home.join("state"), home };
        fs::create_dir(&dirs.config).unwrap();
        (folder, dirs)
    }

    fn install(dirs: &Dirs, name: &str, text: &str) -> PathBuf {
        let path = dirs.config.join("policies").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    #[test]
    fn the_users_file_beats_the_packages_policy_which_beats_the_default() {
        let (_folder, dirs) = home();
        let name =
            |choice, package| load(&dirs, choice, "t", package, &Flags::default()).unwrap().name;
        assert_eq!(name(None, Some("other")), "default");
        assert_eq!(name(None, Some("mcp_server_fetch")), "mcp-server-fetch");
        let file = install(&dirs, "t.toml", "version = 1");
        assert_eq!(Path::new(&name(None, Some("mcp_server_fetch"))), file);
        assert_eq!(name(Some("strict"), None), "strict");
    }

    #[test]
    fn an_id_does_not_choose_a_preset() {
        let (_folder, dirs) = home();
        let loaded = load(&dirs, None, "permissive", None, &Flags::default()).unwrap();
        assert_eq!(loaded.name, "default");
    }

    #[test]
    fn a_broken_link_does_not_fall_through_to_the_default() {
        let (_folder, dirs) = home();
        let result = || load(&dirs, None, "t", None, &Flags::default());
        symlink("real", dirs.config.join("policies")).unwrap();
        assert!(format!("{:#}", result().unwrap_err()).contains("leads nowhere"));
        fs::create_dir(dirs.config.join("real")).unwrap();
        assert_eq!(result().unwrap().name, "default");
        symlink("gone", dirs.config.join("real/t.toml")).unwrap();
        assert!(format!("{:#}", result().unwrap_err()).contains("leads nowhere"));
    }

    #[test]
    fn flags_add_a_last_section_and_set_the_mode() {
        let (_folder, dirs) = home();
        let flags = Flags {
            read: vec!["a".into()],
            exec: vec!["git".into()],
            mode: Some(Mode::Audit),
            ..Flags::default()
        };
        let policy = load(&dirs, Some("strict"), "t", None, &flags).unwrap().policy;
        let [_, added] = &policy.sections[..] else { panic!("{policy:?}") };
        let path = PathSpec::Path(env::current_dir().unwrap().join("a"));
        assert_eq!(added.read, [from_flag("--read", Grant::Plain(path))]);
        assert_eq!(added.exec[0].value, Grant::Plain(PathSpec::Program("git".into())));
        assert_eq!(policy.mode, Some(from_flag("--mode", Mode::Audit)));
    }

    #[test]
    fn bad_flags_are_all_named_and_no_value_is_repeated() {
        let (_folder, dirs) = home();
        let flags =
            Flags { connect: vec!["a".into()], env: vec!["K=hush".into()], ..Flags::default() };
        let error = load(&dirs, None, "t", None, &flags).unwrap_err().to_string();
        assert!(error.contains("--connect: `a` has no port") && error.contains("--env: `K`"));
        assert!(!error.contains("hush"));
    }

    #[test]
    fn the_hash_covers_bases_and_flags() {
        let (_folder, dirs) = home();
        let top = install(&dirs, "t.toml", "version = 1\nextends = 'base.toml'");
        let base = install(&dirs, "base.toml", "version = 1");
        let loaded = |flags| load(&dirs, None, "t", None, &flags).unwrap();
        let first = loaded(Flags::default());
        assert_eq!(first.files, [top, base]);
        assert_eq!(first.hash, loaded(Flags::default()).hash);
        let read = loaded(Flags { read: vec!["/a".into()], ..Flags::default() }).hash;
        let write = loaded(Flags { write: vec!["/a".into()], ..Flags::default() }).hash;
        let audit = loaded(Flags { mode: Some(Mode::Audit), ..Flags::default() }).hash;
        install(&dirs, "base.toml", "version = 1\nmode = 'audit'");
        let edited = loaded(Flags::default()).hash;
        assert_eq!(BTreeSet::from([first.hash, read, write, audit, edited]).len(), 5);
    }
}
