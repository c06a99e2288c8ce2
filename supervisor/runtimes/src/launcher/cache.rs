//! Keeps one server's installations, so that a failed or killed one never spoils the one in use.
//!
//! Each attempt installs into a folder of its own, `REQUEST-ATTEMPT`, and `REQUEST.json` is then
//! replaced to name it. Install scripts can write all of this, so no link in it is followed.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::super::identity::digest;
use super::super::{Error, Private, files, shown};
use super::data::folder::{Entry, Folder};

pub const REFRESH_SECONDS: u64 = 24 * 3600;
/// Long enough for a client that starts its server twice.
pub const LOCAL_REFRESH_SECONDS: u64 = 10;
const RETRY_SECONDS: u64 = 6 * 3600;
/// A server that an earlier mcpbox started holds no lock on the copy that it runs from.
const KEEP_REPLACED: usize = 3;
const VERSION: u64 = 1;
const UNPROVEN: &str = "unproven";
/// A file in each finished installation, which is as old as its last file.
pub const MARK: &str = ".mcpbox-installed";

#[derive(Debug, PartialEq)]
pub enum Need {
    Nothing,
    Install,
    Refresh,
}

#[derive(Clone, Deserialize, Serialize)]
struct State {
    v: u64,
    current: String,
    /// When `current` was installed, and when it was last found to be up to date.
    installed: SystemTime,
    checked: u64,
    /// Earlier installations, the newest first.
    replaced: Vec<String>,
    #[serde(flatten)]
    updates: Updates,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Updates {
    pub waiting: Option<Waiting>,
    /// The user has rolled back, so nothing is updated unasked.
    pub is_held: bool,
    /// The update that failed to start. It is not taken again unasked.
    pub failed: Option<Failed>,
    /// The installations that were rolled back from.
    abandoned: Vec<String>,
}

/// An update that is not taken until the user agrees.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Waiting {
    /// Empty if only a build would tell.
    pub version: String,
    pub published: Option<SystemTime>,
    /// Absent if it was only downloaded.
    pub tree: Option<String>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Failed {
    pub version: String,
    /// A hash of its versions and those of its dependencies.
    pub contents: String,
}

/// The installations of one request.
pub struct Slot {
    cache: PathBuf,
    request: String,
    attempt: String,
    state: Option<State>,
}

impl Slot {
    pub fn open(private: &Private, request: &[OsString]) -> Result<Self, Error> {
        let cache = fs::canonicalize(&private.launcher).map_err(failed(&private.launcher))?;
        let request = digest(request, 12);
        let file = cache.join(format!("{request}.json"));
        let stored = files::json(&file).filter(|_| !file.is_symlink());
        if stored.as_ref().and_then(|state| state["v"].as_u64()).is_some_and(|v| v > VERSION) {
            return Err(Error::Launcher(format!("{} is from a newer mcpbox", shown(&file))));
        }
        let state: Option<State> = stored.and_then(|state| serde_json::from_value(state).ok());
        let current = state.as_ref().map_or("", |state| &state.current);
        let run =
            [private.tmp.clone().into(), std::process::id().to_string().into(), current.into()];
        let attempt = format!("{request}-{}", digest(&run as &[OsString], 8));
        Ok(Self { cache, request, attempt, state })
    }

    pub fn cache(&self) -> &Path {
        &self.cache
    }

    pub fn current(&self) -> Option<PathBuf> {
        self.tree(&self.state.as_ref()?.current)
    }

    /// Where this run installs.
    pub fn attempt(&self) -> PathBuf {
        self.cache.join(&self.attempt)
    }

    pub fn finished_attempt(&self) -> Result<PathBuf, Error> {
        self.tree(&self.attempt)
            .ok_or_else(|| Error::Launcher("the launcher succeeded but installed nothing".into()))
    }

    pub fn need(&self, refresh_after: Option<u64>) -> Need {
        let Some(state) = &self.state else { return Need::Install };
        let is_due = refresh_after.is_some_and(|after| now().abs_diff(state.checked) >= after);
        let failed_lately = || {
            let failure = files::text(&self.file("failed")).and_then(|time| time.parse().ok());
            failure.is_some_and(|time| now().abs_diff(time) < RETRY_SECONDS)
        };
        if is_due && !state.updates.is_held && !failed_lately() {
            Need::Refresh
        } else {
            Need::Nothing
        }
    }

    /// Notes a failed refresh, so that not every start without a network tries another.
    pub fn postpone_refresh(&self) {
        // Neither failure matters: the refresh is tried again, and the next one clears up.
        let _ = self.write("failed", now().to_string().as_bytes());
        let _ = fs::remove_dir_all(self.attempt());
    }

    pub fn updates(&self) -> Updates {
        self.state.as_ref().map(|state| state.updates.clone()).unwrap_or_default()
    }

    pub fn waiting_tree(&self) -> Option<PathBuf> {
        self.tree(&self.updates().waiting?.tree?)
    }

    /// The installations that a rollback can go to, the newest first.
    pub fn earlier(&self) -> impl Iterator<Item = PathBuf> {
        self.state.iter().flat_map(|state| &state.replaced).filter_map(|name| self.tree(name))
    }

    /// All of this server's, of any request, but for this run's attempt and the download caches.
    pub fn others(&self) -> Vec<PathBuf> {
        let mut all = Vec::from_iter(trees(&self.cache).into_iter().map(|(tree, _)| tree));
        all.extend(["json", UNPROVEN].map(|extension| self.file(extension)));
        all
    }

    pub fn keep_current(&self, waiting: Option<Waiting>) -> Result<(), Error> {
        self.change(|state| (state.checked, state.updates.waiting) = (now(), waiting))
    }

    /// Goes back to `tree`, which is one of [`Self::earlier`]. Without `failed`, it stays there.
    pub fn roll_back(&self, tree: &Path, failed: Option<Failed>) -> Result<(), Error> {
        self.prove();
        self.change(|state| {
            let (name, Updates { abandoned, .. }) = (files::name(tree), &mut state.updates);
            let newer = state.replaced.iter().position(|it| it == name).unwrap_or(0);
            abandoned.extend(state.replaced.drain(..=newer).take(newer));
            abandoned.push(std::mem::replace(&mut state.current, name.into()));
            state.installed = marked(tree).unwrap_or(state.installed);
            (state.updates.is_held, state.updates.waiting) = (failed.is_none(), None);
            state.updates.failed = failed;
        })
    }

    /// The update that failed to start may be taken again.
    pub fn forgive(&self) -> Result<(), Error> {
        self.change(|state| state.updates.failed = None)
    }

    /// Whether the current installation is an update that has never started.
    pub fn is_unproven(&self) -> bool {
        let current = self.state.as_ref().map(|state| &state.current);
        current.is_some() && files::text(&self.file(UNPROVEN)).as_ref() == current
    }

    /// A file apart from the state, so that a run need not wait for an installation's lock.
    pub fn prove(&self) {
        if self.is_unproven() {
            let _ = fs::remove_file(self.file(UNPROVEN));
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) -> Result<(), Error> {
        let Some(mut state) = self.state.clone() else { return Ok(()) };
        change(&mut state);
        self.save(state)
    }

    /// Puts a finished installation in the current one's place.
    pub fn adopt(&self, new: &Path) -> Result<(), Error> {
        if let Some((old, tree)) = self.state.as_ref().zip(self.current())
            && marked(&tree).is_none()
        {
            mark(&tree, old.installed).map_err(failed(&tree))?;
        }
        let installed = self.end_of_tick().map_err(failed(&self.cache))?;
        mark(new, installed).map_err(failed(new))?;
        if self.current().is_some() {
            self.write(UNPROVEN, files::name(new).as_bytes()).map_err(failed(&self.cache))?;
        }
        let mut abandoned = self.updates().abandoned;
        abandoned.retain(|name| self.tree(name).is_some());
        let earlier =
            self.state.iter().flat_map(|old| [&old.current].into_iter().chain(&old.replaced));
        self.save(State {
            v: VERSION,
            current: files::name(new).into(),
            installed,
            checked: now(),
            replaced: earlier.filter(|name| self.tree(name).is_some()).cloned().collect(),
            updates: Updates { abandoned, ..Updates::default() },
        })
    }

    /// A time of the file system's coarse clock: no file is later yet, and every new one will be.
    fn end_of_tick(&self) -> io::Result<SystemTime> {
        let time = || tempfile::tempfile_in(&self.cache)?.metadata()?.modified();
        let end = time()?;
        for _ in 0..2000 {
            if time()? != end {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(end)
    }

    /// The replaced installations that are no longer needed for their code.
    pub fn retired(&self) -> Vec<PathBuf> {
        let names = self.state.iter().flat_map(|state| &state.replaced).skip(KEEP_REPLACED);
        names.chain(&self.updates().abandoned).filter_map(|name| self.tree(name)).collect()
    }

    /// Starts this run's installation with a file of the current one.
    pub fn seed(&self, name: &str) -> Result<(), Error> {
        let Some(current) = self.current() else { return Ok(()) };
        let copy = || {
            let folder = |path| Folder::new(&self.cache, path, &self.cache);
            let (from, to) = (folder(current)?, folder(self.attempt())?);
            Entry(&to, name.as_ref()).copy(Entry(&from, name.as_ref()))
        };
        match copy() {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(failed(&self.cache)(error))
            }
            _ => Ok(()),
        }
    }

    fn tree(&self, name: &str) -> Option<PathBuf> {
        let is_own = files::is_plain_name(name) && name.starts_with(&self.request);
        files::unlinked(&self.cache, name).filter(|tree| is_own && tree.is_dir())
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.cache.join(format!("{}.{extension}", self.request))
    }

    /// Stores the state, and removes the attempts that were never put to use.
    fn save(&self, state: State) -> Result<(), Error> {
        let json = serde_json::to_vec(&state).map_err(io::Error::from);
        json.and_then(|json| self.write("json", &json)).map_err(failed(&self.file("json")))?;
        for (path, kind) in files::entries(&self.cache) {
            let name = files::name(&path).to_owned();
            let is_waiting =
                state.updates.waiting.as_ref().is_some_and(|it| it.tree.as_ref() == Some(&name));
            let is_named = name == state.current || state.replaced.contains(&name) || is_waiting;
            let is_kept = is_named || marked(&path).is_some();
            if kind.is_dir() && name.starts_with(&self.request) && !is_kept {
                // What cannot be removed now costs only space.
                let _ = fs::remove_dir_all(path);
            }
        }
        Ok(())
    }

    fn write(&self, extension: &str, bytes: &[u8]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.cache)?;
        file.write_all(bytes)?;
        file.persist(self.file(extension))?;
        Ok(())
    }
}

/// Those of the request that was checked last.
pub fn latest_updates(cache: &Path) -> Updates {
    let states = files::entries(cache).into_iter().filter_map(|(file, _)| state_in(&file));
    states.max_by_key(|state| state.checked).map(|state| state.updates).unwrap_or_default()
}

fn state_in(file: &Path) -> Option<State> {
    serde_json::from_value(files::json(file)?).ok()
}

/// The finished installations of every request, each with when it ended if that is known.
pub fn trees(cache: &Path) -> Vec<(PathBuf, Option<SystemTime>)> {
    let entries = files::entries(cache);
    let states: Vec<_> = entries.iter().filter_map(|(file, _)| state_in(file)).collect();
    let dated = |tree: PathBuf| {
        let name = files::name(&tree).to_owned();
        let current = states.iter().find(|state| state.current == name);
        let installed = marked(&tree).or(current.map(|state| state.installed));
        let is_replaced = states.iter().any(|state| state.replaced.contains(&name));
        (installed.is_some() || is_replaced).then_some((tree, installed))
    };
    entries.into_iter().filter(|(_, kind)| kind.is_dir()).filter_map(|(it, _)| dated(it)).collect()
}

/// Renamed first, so that half of an installation is never taken for one whose data was deleted.
pub fn remove(tree: &Path) {
    let doomed = tree.with_extension("pruned");
    // What cannot be removed now costs only space.
    if fs::rename(tree, &doomed).is_ok() {
        let _ = fs::remove_file(doomed.join(MARK));
        let _ = fs::remove_dir_all(doomed);
    }
}

fn marked(tree: &Path) -> Option<SystemTime> {
    tree.join(MARK).symlink_metadata().ok()?.modified().ok()
}

fn mark(tree: &Path, installed: SystemTime) -> io::Result<()> {
    let file = tempfile::NamedTempFile::new_in(tree)?;
    file.as_file().set_modified(installed)?;
    file.persist(tree.join(MARK))?;
    Ok(())
}

pub fn failed(path: &Path) -> impl FnOnce(io::Error) -> Error + use<> {
    let path = path.to_owned();
    |cause| Error::Cache { path, cause }
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs())
}
