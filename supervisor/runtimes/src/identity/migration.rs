//! Hands what mcpbox 0.1 stored to the server that it belongs to.
//!
//! Its keys did not hold the ecosystem, and did hold arguments and resolved links. Nothing is
//! renamed, since virtualenvs and running servers hold absolute paths into a home. A server takes
//! over its former key instead, and a file notes that, so that no other server does.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use mcpbox_base::dirs::SHARED_STATE;
use mcpbox_base::store::{Contents, Owner, StoreFile, VERSION};
use mcpbox_base::text::printable;
use mcpbox_records::reader::{Line, Position, Reader};
use mcpbox_records::record::Given;
use mcpbox_records::store::Store;
use serde::{Deserialize, Serialize};

use super::super::command::Command;
use super::super::{Invocation, files, shown};
use super::source::{Source, npm_project};
use super::{Identity, is_hash_id};

/// What mcpbox 0.1 called a server.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Former {
    pub id: String,
    pub key: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// The key held only a package's name, which both registries and every project's copy share.
    Name,
    /// The ID was a hash of the whole command, so one script may have had several.
    Script,
    Other,
}

/// By former key.
#[derive(Serialize, Deserialize)]
struct Heirs {
    v: u64,
    /// `None` where several servers shared the key.
    keys: BTreeMap<String, Option<Heir>>,
}

#[derive(Serialize, Deserialize)]
struct Heir {
    /// For whoever reads the file.
    source: String,
    fingerprint: String,
}

impl Contents for Heirs {
    const FOLDER: &str = "identities";
    const MAX_BYTES: usize = 16 << 20;

    fn new(_: &str, _: &str) -> Self {
        Self { v: VERSION, keys: BTreeMap::new() }
    }

    fn remedy(_: &str) -> String {
        "by deleting it".into()
    }

    fn is_sound(&self) -> bool {
        self.keys.keys().all(|key| files::is_plain_name(key) && key.contains('-'))
    }
}

impl Identity {
    /// Takes over this server's former ID and key, if anything is stored under them. Returns what
    /// the user should hear of stored data that it cannot be given.
    pub fn inherit(
        &mut self,
        inv: &Invocation,
        state: &Path,
        has_policy: impl Fn(&str) -> bool,
    ) -> Result<Option<String>> {
        let Some(former) = self.former.clone() else { return Ok(None) };
        let file = StoreFile::<Heirs>::of(Owner { state, key: "inherited", id: "", source: "" });
        let (mut heirs, stored) = (file.read()?, stored_keys(state));
        let (source, fingerprint) = (self.source.to_string(), self.source.fingerprint());
        let heir = || Heir { source: source.clone(), fingerprint: fingerprint.clone() };
        let is_own =
            |heir: &Option<Heir>| heir.as_ref().is_some_and(|heir| heir.fingerprint == fingerprint);
        let decide = |key: &str, heir| -> Result<Heirs> {
            let lock = file.lock()?;
            let mut heirs = file.read()?;
            heirs.keys.entry(key.to_owned()).or_insert(heir);
            lock.write(&heirs).map(|()| heirs)
        };

        let is_new = !stored.contains(&self.key);
        let is_in_use =
            stored.contains(&former.key) || former.id != self.id && has_policy(&former.id);
        if is_in_use && !heirs.keys.contains_key(&former.key) {
            if former.kind != Kind::Name {
                heirs = decide(&former.key, Some(heir()))?;
            } else if is_new {
                match self.share_in(&former.key, inv, state) {
                    Share::All => heirs = decide(&former.key, Some(heir()))?,
                    Share::Unknown => heirs = decide(&former.key, None)?,
                    Share::Nothing { is_registrys } => self.follows_registry = is_registrys,
                }
            }
        }
        match heirs.keys.get(&former.key) {
            Some(heir) if is_own(heir) => return Ok(self.take_over(&former.key)),
            Some(Some(_)) if former.kind == Kind::Name => {}
            Some(_) => return Ok(self.shared_note(&former.key, state)),
            None => {}
        }

        // The command has changed since: its arguments, or where a link leads.
        let is_namesake = |key: &&String| match is_hash_id(&self.id) {
            true => is_hash_id(split(key).0),
            false => split(key).0 == self.id,
        };
        let claimed = heirs.keys.iter().filter(|(_, heir)| is_own(heir)).map(|(key, _)| key);
        let unclaimed = stored.iter().filter(|key| {
            former.kind == Kind::Script
                && split(key).1 == split(&former.key).1
                && !heirs.keys.contains_key(*key)
        });
        let keys: Vec<&String> = claimed.chain(unclaimed).filter(is_namesake).collect();
        Ok(match keys[..] {
            [] => None,
            [key] if is_new => {
                let is_claimed = heirs.keys.contains_key(key);
                let is_ours = is_claimed || is_own(&decide(key, Some(heir()))?.keys[key]);
                is_ours.then(|| self.take_over(key)).flatten()
            }
            _ if !is_hash_id(&self.id) => self.shared_note(keys[0], state),
            _ => Some(format!(
                "with other arguments, an earlier mcpbox knew {} as {}. Their data and policies are \
                 kept, and this command has neither: `--name ID` chooses one",
                printable(&source),
                Vec::from_iter(keys.iter().map(|key| split(key).0)).join(" and "),
            )),
        })
    }

    /// Who used this policy file under mcpbox 0.1, if its logs show others and never this server.
    pub fn former_user(&self, policy: &str, state: &Path) -> Option<String> {
        let store = Store::new(state);
        let starts =
            store.runs().ok()?.into_iter().filter_map(|run| first_record(&store.log(&run)));
        let users = starts.filter(|start| start.policy == policy && start.given.source.is_none());
        let users: Vec<Given> = users.map(|start| start.given).collect();
        let keys = [Some(&self.key), self.former.as_ref().map(|former| &former.key)];
        let is_own = users.iter().any(|user| keys.contains(&Some(&user.server_key)));
        let last = users.into_iter().next_back().filter(|_| !is_own)?;
        Some(last.package.unwrap_or(last.server_key))
    }

    fn take_over(&mut self, key: &str) -> Option<String> {
        (self.id, self.key) = (split(key).0.to_owned(), key.to_owned());
        None
    }

    fn shared_note(&self, key: &str, state: &Path) -> Option<String> {
        let home = homes_of(key, state).into_iter().next()?;
        Some(format!(
            "an earlier mcpbox gave {} to more than one server, so {} starts with a home and pins \
             of its own. The old folder is kept: move what is this server's to {}, then delete it",
            shown(&home),
            printable(&self.source.to_string()),
            shown(&home.with_file_name(files::name(&home).replacen(key, &self.key, 1))),
        ))
    }

    /// Whether what is stored under a package's bare name is this server's, by who has used it.
    fn share_in(&self, key: &str, inv: &Invocation, state: &Path) -> Share {
        let mut users = BTreeSet::new();
        for home in homes_of(key, state) {
            for (tree, _) in files::entries(&home.join("launcher")) {
                users.extend(tree.join("node_modules").is_dir().then_some(User::Npm));
                users.extend(tree.join("tools").is_dir().then_some(User::Pypi));
            }
        }
        let (store, mut command) = (Store::new(state), Command::unwrapped(inv));
        for run in store.runs().unwrap_or_default() {
            let Some(Start { cwd, given, .. }) = first_record(&store.log(&run)) else { continue };
            let folder = given.package_dir.filter(|_| given.server_key == key).map(PathBuf::from);
            let is_in_cache =
                |it: &PathBuf| it.iter().any(|part| key_of(&part.to_string_lossy()) == key);
            if let Some(folder) = folder.filter(|folder| !is_in_cache(folder)) {
                command.cwd = cwd;
                let project = npm_project(&folder, &command);
                users.insert(project.map_or(User::Npm, |project| User::Project(project.into())));
            }
        }
        let own = User::of(&self.source);
        match (users.contains(&own), users.len()) {
            (true, 1) => Share::All,
            (true, _) => Share::Unknown,
            // It ran in place, and its logs are gone.
            (false, 0) if matches!(own, User::Project(_)) => Share::Unknown,
            (false, 0) => Share::All,
            (false, _) => Share::Nothing { is_registrys: users.contains(&User::Npm) },
        }
    }
}

enum Share {
    All,
    Unknown,
    Nothing { is_registrys: bool },
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum User {
    Npm,
    Pypi,
    Project(PathBuf),
}

impl User {
    fn of(source: &Source) -> Self {
        match &source.copy {
            Some(copy) => Self::Project(files::real(copy).unwrap_or_else(|| copy.clone())),
            None if source.name.starts_with("pypi:") => Self::Pypi,
            None => Self::Npm,
        }
    }
}

#[derive(Deserialize)]
struct Start {
    cwd: PathBuf,
    #[serde(default)]
    policy: String,
    #[serde(flatten)]
    given: Given,
}

fn first_record(log: &Path) -> Option<Start> {
    match Reader::open(log, Position::default()).ok()?.next_line().ok()?? {
        Line::Record(_, bytes) => serde_json::from_slice(bytes).ok(),
        _ => None,
    }
}

/// A key's ID and its hash.
fn split(key: &str) -> (&str, &str) {
    key.rsplit_once('-').unwrap_or((key, ""))
}

/// Under `--user`, a home's name ends in `@UID`.
fn key_of(name: &str) -> &str {
    name.strip_suffix(".json").unwrap_or(name).split('@').next().unwrap_or_default()
}

fn entries_of(folders: impl IntoIterator<Item = PathBuf>) -> impl Iterator<Item = PathBuf> {
    folders.into_iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path())
}

fn homes(state: &Path) -> [PathBuf; 2] {
    [state, Path::new(SHARED_STATE)].map(|base| base.join("homes"))
}

fn homes_of(key: &str, state: &Path) -> Vec<PathBuf> {
    entries_of(homes(state)).filter(|home| key_of(files::name(home)) == key).collect()
}

fn stored_keys(state: &Path) -> BTreeSet<String> {
    let folders = ["pins", "trust", "rates"].map(|name| state.join(name));
    let entries = entries_of(folders.into_iter().chain(homes(state)));
    entries.map(|path| key_of(files::name(&path)).to_owned()).collect()
}
