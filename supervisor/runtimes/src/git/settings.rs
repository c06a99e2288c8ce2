//! The user's git settings, without their logins.
//!
//! The files are copied one for one, conditions and all, so that git itself decides what applies
//! to each repository and branch.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::super::command::Command;
use super::super::{Environment, Runtime, files, lookup, shown};
use super::config::{self, Entry};
use super::logins::is_login;

const MAX_FILES: usize = 64;
const SYSTEM_FILES: [&str; 2] = ["/etc/gitconfig", "/usr/local/etc/gitconfig"];

/// They name data that git reads.
const DATA_KEYS: [&str; 9] = [
    "core.excludesfile",
    "core.attributesfile",
    "commit.template",
    "init.templatedir",
    "mailmap.file",
    "blame.ignorerevsfile",
    "diff.orderfile",
    "gpg.ssh.allowedsignersfile",
    "gpg.ssh.revocationfile",
];
const OTHER_PATH_KEYS: [&str; 3] = ["core.hookspath", "user.signingkey", "safe.directory"];
const FILTER_KEYS: [&str; 3] = ["clean", "smudge", "process"];

/// They change what git stages or commits, and hold no secret.
const VARIABLES: &str = "
    EMAIL GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_AUTHOR_DATE GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL
    GIT_COMMITTER_DATE GIT_CONFIG_NOSYSTEM GIT_ATTR_NOSYSTEM GIT_ATTR_SOURCE GIT_DIR GIT_WORK_TREE
    GIT_INDEX_FILE GIT_COMMON_DIR GIT_OBJECT_DIRECTORY GIT_NAMESPACE GIT_CEILING_DIRECTORIES
    GIT_DEFAULT_HASH GIT_TEMPLATE_DIR GIT_NO_REPLACE_OBJECTS GIT_LITERAL_PATHSPECS
    GIT_GLOB_PATHSPECS GIT_NOGLOB_PATHSPECS GIT_ICASE_PATHSPECS GIT_LFS_SKIP_SMUDGE GNUPGHOME";

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// By their paths in the private home.
    pub copies: Vec<(PathBuf, Vec<u8>)>,
    /// The files that were read.
    pub sources: Vec<PathBuf>,
    /// Folders of hooks that serve every repository.
    pub hooks: Vec<PathBuf>,
    /// `core.hooksPath`, where it starts from each work tree.
    pub relative_hooks: Vec<PathBuf>,
    /// The programs that filters, drivers and signing start, as the settings spell them.
    pub programs: Vec<OsString>,
    data: Vec<PathBuf>,
    filters: Vec<Entry>,
    /// What the caller's variables set.
    parameters: Vec<Entry>,
    /// Variables that name a file, and its copy.
    moved: Vec<(&'static str, PathBuf)>,
    /// The system's file, if it holds a login.
    withheld: Option<PathBuf>,
    notes: Vec<String>,
}

impl Settings {
    pub fn of(command: &Command) -> Self {
        let mut reader = Reader { command, settings: Self::default() };
        let defaults = reader.read_system();
        let folder = command.config_home().join("git");
        reader.copy(&folder.join("config"), ".config/git/config".into(), &defaults);
        reader.copy(&command.home.join(".gitconfig"), ".gitconfig".into(), &[]);
        if let Some(file) = command.env.get(OsStr::new("GIT_CONFIG_GLOBAL")) {
            let name = copy_name(Path::new(file)).with_extension("global");
            reader.copy(&command.cwd.join(file), name.clone(), &defaults);
            reader.settings.moved.push(("GIT_CONFIG_GLOBAL", name));
        }
        let parameters = parameters(command).into_iter();
        reader.settings.parameters =
            parameters.filter_map(|entry| reader.carry(entry, &command.cwd)).collect();
        reader.settings
    }

    pub(in super::super) fn apply(mut self, command: &Command, home: &Path, runtime: &mut Runtime) {
        let passed = VARIABLES.split_whitespace().filter_map(|name| {
            command.env.get(OsStr::new(name)).map(|value| (name.into(), value.clone()))
        });
        runtime.env.extend(passed);
        runtime.env.extend(self.moved.iter().map(|(name, it)| (name.into(), home.join(it).into())));
        runtime.read.retain(|path| Some(path) != self.withheld.as_ref());
        runtime.quiet.extend(self.withheld.take());
        let is_narrow = |path: &PathBuf| !command.is_shared(path);
        runtime
            .read
            .extend(self.data.iter().filter_map(|path| files::real(path)).filter(is_narrow));
        self.hooks.retain(|folder| files::real(folder).is_none_or(|folder| is_narrow(&folder)));
        runtime.notes.append(&mut self.notes);
        runtime.git = self;
    }

    /// Adds the caller's settings, and makes each filter required: git would otherwise store a file
    /// raw when its filter cannot run. `local` are the entries of the repositories in reach.
    pub fn add_parameters(&self, local: &[Entry], env: &mut Environment) {
        let mut filters: BTreeMap<&[u8], BTreeSet<&str>> = BTreeMap::new();
        for entry in self.filters.iter().chain(local).filter(|entry| entry.section == "filter") {
            let Some(name) = &entry.subsection else { continue };
            let keys = filters.entry(name).or_default();
            let is_set =
                if entry.key == "required" { entry.is_true() } else { !entry.text().is_empty() };
            if is_set {
                keys.insert(&entry.key);
            } else {
                keys.remove(&*entry.key);
            }
        }
        let mut entries = self.parameters.clone();
        for (name, keys) in filters {
            if keys.contains("required") || !FILTER_KEYS.iter().any(|key| keys.contains(key)) {
                continue;
            }
            // A required filter must have both directions.
            let added = [("required", "true"), ("clean", "cat"), ("smudge", "cat")];
            for (key, value) in added.into_iter().filter(|(key, _)| !keys.contains(key)) {
                let name = [b"filter.", name, b".", key.as_bytes()].concat();
                entries.extend(Entry::named(&name, Some(value.as_bytes())));
            }
        }
        if !entries.is_empty() {
            let given = env.entry("GIT_CONFIG_PARAMETERS".into()).or_default();
            let mut words: Vec<_> = entries.iter().map(Entry::parameter).collect();
            words.extend((!given.is_empty()).then(|| given.as_bytes().into()));
            *given = OsString::from_vec(words.join(&b' '));
        }
    }
}

struct Reader<'a> {
    command: &'a Command,
    settings: Settings,
}

impl Reader<'_> {
    /// Returns settings for the files that git would look for in the real home.
    fn read_system(&mut self) -> Vec<Entry> {
        let mut entries = Vec::new();
        let is_off = self
            .command
            .text_variable("GIT_CONFIG_NOSYSTEM")
            .is_some_and(|value| Entry { value: Some(value.into()), ..Entry::default() }.is_true());
        let moved = self.command.path_variable("GIT_CONFIG_SYSTEM");
        let known = moved.clone().or_else(|| self.system_file());
        let usual = SYSTEM_FILES.map(PathBuf::from);
        let system = known.as_ref().map_or(&usual[..], std::slice::from_ref);
        for file in system.iter().filter(|_| !is_off) {
            let own = config::read(file).unwrap_or_default();
            let has_login = own.iter().any(is_login);
            let serves_in_place = moved.is_none()
                && usual.contains(file)
                && !has_login
                && !own.iter().any(Entry::is_include);
            if known.is_some() && !serves_in_place {
                let name = copy_name(file);
                self.copy(file, name.clone(), &[]);
                self.settings.moved.push(("GIT_CONFIG_SYSTEM", name));
                self.settings.withheld = has_login.then(|| file.clone());
            } else {
                own.iter().for_each(|entry| self.note_needs(entry));
            }
            entries.extend(own);
        }
        let folder = self.command.config_home().join("git");
        let defaults = [("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")];
        let unset = defaults.iter().filter(|(key, _)| !entries.iter().any(|entry| entry.is(key)));
        let entry = |(key, name): &(&str, &str)| {
            Entry::named(key.as_bytes(), Some(folder.join(name).as_os_str().as_bytes()))
        };
        unset.filter_map(entry).collect()
    }

    /// The file in the prefix of the git on `PATH`. Without one, only its build says where git looks.
    fn system_file(&self) -> Option<PathBuf> {
        let git = files::real(&lookup::find("git".as_ref(), self.command).ok()?)?;
        let prefix = git.parent()?.parent()?;
        let file = if prefix == "/usr" { Path::new("/") } else { prefix }.join("etc/gitconfig");
        file.is_file().then_some(file)
    }

    fn copy(&mut self, file: &Path, name: PathBuf, defaults: &[Entry]) {
        if self.settings.copies.iter().any(|(copied, _)| *copied == name) {
            return;
        }
        let index = self.settings.copies.len();
        // git stops at this line, and so does not go on without the settings.
        self.settings.copies.push((name, b"mcpbox could not copy these settings\n".into()));
        self.settings.sources.extend((file.is_file() || !file.exists()).then(|| file.to_owned()));
        let Some(entries) = config::read(file).filter(|_| index < MAX_FILES) else {
            let note = format!("git will not run: cannot read the settings in {}", shown(file));
            return self.settings.notes.push(note);
        };
        let entries = defaults.iter().cloned().chain(entries);
        let kept: Vec<_> = entries.filter_map(|entry| self.carry(entry, file)).collect();
        self.settings.copies[index].1 = config::render(&kept);
    }

    /// An entry of `file` as the confined git gets it, if it does.
    fn carry(&mut self, mut entry: Entry, file: &Path) -> Option<Entry> {
        if is_login(&entry) {
            let is_step = matches!(&*entry.section, "filter" | "hook" | "merge")
                && (FILTER_KEYS.contains(&&*entry.key)
                    || matches!(&*entry.key, "command" | "driver"));
            entry.value = is_step.then(|| FAILS.into());
            // Leaving out a step would change the commit.
            if !is_step || is_login(&entry) {
                return None;
            }
        }
        if entry.is_include() {
            let included = file.with_file_name("").join(self.in_real_home(entry.text()));
            let name = copy_name(&included);
            self.copy(&included, name.clone(), &[]);
            entry.value = Some(Path::new("~").join(name).into_os_string().into_vec());
            entry.subsection = entry.subsection.map(|condition| self.condition(condition, file));
        } else if DATA_KEYS.iter().chain(&OTHER_PATH_KEYS).any(|key| entry.is(key)) {
            let path = self.in_real_home(entry.text());
            let key = entry.is("user.signingkey").then(|| public_key(&path)).flatten();
            entry.value = Some(key.unwrap_or(path.into_os_string().into_vec()));
        }
        self.note_needs(&entry);
        Some(entry)
    }

    fn note_needs(&mut self, entry: &Entry) {
        let path = self.in_real_home(entry.text());
        let settings = &mut self.settings;
        if entry.is("core.hookspath") && !entry.text().is_empty() && !path.starts_with("/dev") {
            if path.is_absolute() { &mut settings.hooks } else { &mut settings.relative_hooks }
                .push(path);
        } else if path.is_absolute() && DATA_KEYS.iter().any(|key| entry.is(key)) {
            settings.data.push(path);
        } else if entry.section == "filter" {
            settings.filters.push(entry.clone());
        }
        settings.programs.extend(program(entry));
    }

    fn in_real_home(&self, path: &OsStr) -> PathBuf {
        let rest = path.as_bytes().strip_prefix(b"~/");
        rest.map_or(path.into(), |rest| self.command.home.join(OsStr::from_bytes(rest)))
    }

    /// In a copy, `~/` and `./` would mean the private home.
    fn condition(&self, condition: Vec<u8>, file: &Path) -> Vec<u8> {
        let file = files::real(file).unwrap_or(file.into());
        for kind in ["gitdir:", "gitdir/i:"] {
            for (start, folder) in [("~/", &*self.command.home), ("./", &file.with_file_name(""))] {
                if let Some(rest) = condition.strip_prefix(format!("{kind}{start}").as_bytes()) {
                    return [kind.as_bytes(), folder.join("").as_os_str().as_bytes(), rest]
                        .concat();
                }
            }
        }
        condition
    }
}

const FAILS: &str = "echo mcpbox withheld this command, which holds a login >&2 && false";

/// The program that an entry has git start.
pub(super) fn program(entry: &Entry) -> Option<OsString> {
    let is_command = match &*entry.section {
        "filter" => FILTER_KEYS.contains(&&*entry.key),
        "diff" => matches!(&*entry.key, "textconv" | "command" | "external"),
        "merge" => entry.key == "driver",
        "hook" => entry.key == "command",
        "gpg" => entry.key == "program",
        _ => false,
    };
    let words = shlex::bytes::split(entry.value.as_ref().filter(|_| is_command)?)?;
    words.into_iter().next().map(OsString::from_vec)
}

/// Runs of one server share a home, so a copy is named after its source.
fn copy_name(file: &Path) -> PathBuf {
    let file: PathBuf = file.components().collect();
    let digest = Sha256::digest(file.as_os_str().as_bytes());
    Path::new(".config/git/mcpbox").join(hex::encode(&digest[..8]))
}

/// An SSH key's public half, written out, so that signing needs the agent and nothing of `~/.ssh`.
fn public_key(file: &Path) -> Option<Vec<u8>> {
    let text = files::text(Some(file).filter(|file| files::extension(file) == "pub")?)?;
    let mut words = text.split_whitespace();
    let (kind, key) = (words.next()?, words.next()?);
    key.starts_with("AAAA").then(|| format!("key::{kind} {key}").into_bytes())
}

/// The settings in the caller's variables, in the order in which git reads them.
fn parameters(command: &Command) -> Vec<Entry> {
    let count = command.text_variable("GIT_CONFIG_COUNT").and_then(|count| count.parse().ok());
    let numbered = (0..count.unwrap_or(0usize)).map_while(|n| {
        let value = command.variable(&format!("GIT_CONFIG_VALUE_{n}")).unwrap_or_default();
        let name = command.variable(&format!("GIT_CONFIG_KEY_{n}"))?;
        Entry::named(name.as_bytes(), Some(value.as_bytes()))
    });
    let listed = command.variable("GIT_CONFIG_PARAMETERS").unwrap_or_default();
    let listed = shlex::bytes::split(listed.as_bytes()).unwrap_or_default();
    let listed = listed.iter().filter_map(|word| {
        let mut halves = word.splitn(2, |&byte| byte == b'=');
        // `git -c NAME` leaves nothing after the sign.
        Entry::named(halves.next()?, halves.next().filter(|value| !value.is_empty()))
    });
    numbered.chain(listed).collect()
}
