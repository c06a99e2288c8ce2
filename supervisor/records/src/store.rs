//! Where logs, heads and the key lie in the state folder.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub(super) const LOG_SUFFIX: &str = ".jsonl";
pub(super) const UNPUBLISHED_SUFFIX: &str = ".new";

#[derive(Clone)]
pub struct Store {
    pub logs: PathBuf,
    pub(super) heads: PathBuf,
    pub keys: PathBuf,
    pub(super) evicted: PathBuf,
}

impl Store {
    pub fn new(state: &Path) -> Self {
        let [logs, heads, keys, evicted] =
            ["logs", "heads", "keys", "evicted"].map(|it| state.join(it));
        Self { logs, heads, keys, evicted }
    }

    pub fn log(&self, run: &str) -> PathBuf {
        self.logs.join(format!("{run}{LOG_SUFFIX}"))
    }

    /// A log's name until it has a head, so that no crash leaves a log without one.
    pub(super) fn unpublished_log(&self, run: &str) -> PathBuf {
        self.logs.join(format!("{run}{UNPUBLISHED_SUFFIX}"))
    }

    pub fn head(&self, run: &str) -> PathBuf {
        self.heads.join(run)
    }

    /// The one that a log lies in, if it does.
    pub fn around(log: &Path) -> Option<Self> {
        let store = Self::new(log.parent()?.parent()?);
        (store.log(run_named(log, LOG_SUFFIX)?) == log && store.keys.exists()).then_some(store)
    }

    pub fn folder(&self) -> &Path {
        self.logs.parent().unwrap_or(&self.logs)
    }

    /// Whether it has the run's log or its head.
    pub fn knows(&self, run: &str) -> bool {
        [self.log(run), self.head(run)].iter().any(|path| path.symlink_metadata().is_ok())
    }

    /// A head goes with its log.
    pub(super) fn remove(&self, run: &str) -> io::Result<()> {
        fs::remove_file(self.log(run))?;
        let _ = fs::remove_file(self.head(run));
        Ok(())
    }

    /// The runs that have a log, oldest first.
    pub fn runs(&self) -> Result<BTreeSet<String>> {
        runs_in(&self.logs, LOG_SUFFIX)
    }

    /// The runs that have a log or a head, oldest first.
    pub fn known_runs(&self) -> Result<BTreeSet<String>> {
        Ok(&self.runs()? | &runs_in(&self.heads, "")?)
    }
}

pub(super) fn runs_in(folder: &Path, suffix: &str) -> Result<BTreeSet<String>> {
    let list = || -> io::Result<_> {
        let mut runs = BTreeSet::new();
        for entry in fs::read_dir(folder)? {
            runs.extend(run_named(Path::new(&entry?.file_name()), suffix).map(str::to_owned));
        }
        Ok(runs)
    };
    match list() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeSet::new()),
        runs => runs.with_context(|| format!("cannot list {}", folder.display())),
    }
}

pub(super) fn run_named<'a>(path: &'a Path, suffix: &str) -> Option<&'a str> {
    path.file_name()?.to_str()?.strip_suffix(suffix).filter(|run| is_run_id(run))
}

pub fn is_run_id(text: &str) -> bool {
    ulid::Ulid::from_string(text).is_ok()
}

/// A writer holds its log's lock, and the kernel drops that however the writer ends.
pub(super) fn is_live(log: &File) -> bool {
    let locked = matches!(log.try_lock_shared(), Err(TryLockError::WouldBlock));
    let _ = log.unlock();
    locked
}

pub(super) fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// Whether `path` still leads to this file.
pub(super) fn is_at(file: &File, path: &Path) -> bool {
    let identity = |found: fs::Metadata| (found.dev(), found.ino());
    match (file.metadata(), fs::symlink_metadata(path)) {
        (Ok(own), Ok(found)) => identity(own) == identity(found),
        (_, Err(error)) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        (Err(_), _) => true,
    }
}

pub fn make_private_folder(path: &Path) -> Result<()> {
    let make = || {
        match DirBuilder::new().mode(0o700).create(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            other => other?,
        }
        let found = fs::symlink_metadata(path)?;
        ensure!(!found.is_symlink(), "it is a symbolic link; set MCPBOX_STATE_DIR to move state");
        ensure!(found.is_dir(), "it is not a folder");
        if found.permissions().mode() & 0o777 != 0o700 {
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
        }
        Ok(())
    };
    make().with_context(|| format!("cannot use {}", path.display()))
}

pub(super) fn create_private_file(path: &Path) -> Result<File> {
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot create {}", path.display()))
}

/// Opens one of the store's files to read, and never what a link or a pipe in its place leads to.
pub(super) fn open(path: &Path) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = OpenOptions::new().read(true).custom_flags(flags).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}
