//! Keeps one server's installations, so that a failed or killed one never spoils the one in use.
//!
//! Each attempt installs into a folder of its own, `REQUEST-ATTEMPT`, and `REQUEST.json` is then
//! replaced to name it. Install scripts can write all of this, so no link in it is followed.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::linkat;
use serde::{Deserialize, Serialize};

use super::super::identity::digest;
use super::super::{Error, Private, files, shown};

pub const REFRESH_SECONDS: u64 = 24 * 3600;
/// Long enough for a client that starts its server twice.
pub const LOCAL_REFRESH_SECONDS: u64 = 10;
const RETRY_SECONDS: u64 = 6 * 3600;
/// A server that was started from a replaced copy may still be running from it.
const KEEP_REPLACED: usize = 3;
const VERSION: u64 = 1;
const MAX_DATA_DEPTH: usize = 16;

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
        if is_due && !failed_lately() { Need::Refresh } else { Need::Nothing }
    }

    /// Notes a failed refresh, so that the next starts without a network do not wait for another.
    pub fn postpone_refresh(&self) {
        // Neither failure matters: the refresh is tried again, and the next one clears up.
        let _ = self.write("failed", now().to_string().as_bytes());
        let _ = fs::remove_dir_all(self.attempt());
    }

    pub fn keep_current(&self) -> Result<(), Error> {
        self.state.clone().map_or(Ok(()), |state| self.save(State { checked: now(), ..state }))
    }

    pub fn adopt_attempt(&self) -> Result<(), Error> {
        let earlier =
            self.state.iter().flat_map(|old| [&old.current].into_iter().chain(&old.replaced));
        // The file system's clock, which is coarser than the system's, also dates the server's data.
        let stamp = tempfile::tempfile_in(&self.cache).and_then(|file| file.metadata()?.modified());
        self.save(State {
            v: VERSION,
            current: self.attempt.clone(),
            installed: stamp.map_err(failed(&self.cache))?,
            checked: now(),
            replaced: earlier.take(KEEP_REPLACED).cloned().collect(),
        })
    }

    /// Links the files that the server added to its package folder into the new one.
    pub fn carry_data(&self, from: &Path, to: &Path) -> Result<(), Error> {
        let Some(state) = &self.state else { return Ok(()) };
        let mut added = Vec::new();
        find_added(from, state.installed, MAX_DATA_DEPTH, &mut added);
        added.iter().try_for_each(|file| self.link(file, from, to))
    }

    /// Starts this run's installation with a file of the current one.
    pub fn seed(&self, name: &str) -> Result<(), Error> {
        let Some(current) = self.current() else { return Ok(()) };
        let file = files::unlinked(&current, name);
        file.map_or(Ok(()), |file| self.link(&file, &current, &self.attempt()))
    }

    /// Links a file below `from` into the same place below `to`, unless that place is taken.
    fn link(&self, file: &Path, from: &Path, to: &Path) -> Result<(), Error> {
        let (Some(folder), Some(name)) = (file.parent(), file.file_name()) else { return Ok(()) };
        let target = to.join(folder.strip_prefix(from).unwrap_or(folder));
        let linked = self.folder(folder, false).and_then(|source| {
            linkat(&source, name, &self.folder(&target, true)?, name, AtFlags::empty())
        });
        match linked {
            Ok(()) | Err(Errno::EEXIST | Errno::ENOENT | Errno::ENOTDIR) => Ok(()),
            Err(errno) => Err(failed(file)(errno.into())),
        }
    }

    /// Opens a folder in the cache step by step, since a running server could swap in a link.
    fn folder(&self, path: &Path, create: bool) -> nix::Result<OwnedFd> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let mut folder = open(&self.cache, flags, Mode::empty())?;
        for name in path.strip_prefix(&self.cache).map_err(|_| Errno::EXDEV)? {
            if create {
                // If this fails for another reason than that it exists, so does the open.
                let _ = mkdirat(&folder, name, Mode::S_IRWXU);
            }
            folder = openat(&folder, name, flags, Mode::empty())?;
        }
        Ok(folder)
    }

    fn tree(&self, name: &str) -> Option<PathBuf> {
        let is_own = files::is_plain_name(name) && name.starts_with(&self.request);
        files::unlinked(&self.cache, name).filter(|tree| is_own && tree.is_dir())
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.cache.join(format!("{}.{extension}", self.request))
    }

    /// Stores the state, and removes the installations that it does not name.
    fn save(&self, state: State) -> Result<(), Error> {
        let json = serde_json::to_vec(&state).map_err(io::Error::from);
        json.and_then(|json| self.write("json", &json)).map_err(failed(&self.file("json")))?;
        for (path, kind) in files::entries(&self.cache) {
            let name = files::name(&path).to_owned();
            let is_kept = name == state.current || state.replaced.contains(&name);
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

fn find_added(folder: &Path, since: SystemTime, depth: usize, added: &mut Vec<PathBuf>) {
    for (path, kind) in files::entries(folder) {
        let modified = || path.symlink_metadata().and_then(|metadata| metadata.modified());
        if kind.is_file() && modified().is_ok_and(|time| time >= since) {
            added.push(path);
        } else if kind.is_dir()
            && depth > 0
            && !matches!(files::name(&path), "node_modules" | "__pycache__")
        {
            find_added(&path, since, depth - 1, added);
        }
    }
}

fn failed(path: &Path) -> impl FnOnce(io::Error) -> Error + use<> {
    let path = path.to_owned();
    |cause| Error::Cache { path, cause }
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_secs())
}
