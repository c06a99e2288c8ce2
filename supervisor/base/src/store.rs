//! A server's file of pins, trust, recent calls or tokens: versioned JSON, replaced whole under a lock.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::text::printable;

pub const VERSION: u64 = 1;
const SUFFIX: &str = ".json";
const LOCK_LIMIT: Duration = Duration::from_secs(20);

/// The server whose file it is.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub state: &'a Path,
    /// A safe file name: the ID, a hyphen, and a hash of the package or script.
    pub key: &'a str,
    pub id: &'a str,
    /// The package or script, to tell two servers of one ID apart.
    pub source: &'a str,
}

pub trait Contents: Serialize + DeserializeOwned {
    const FOLDER: &str;
    const MAX_BYTES: usize;

    fn new(id: &str, source: &str) -> Self;

    /// How to start the file afresh, such as "with `mcpbox tools forget KEY`".
    fn remedy(key: &str) -> String;

    /// Whether the values make sense, once they have the right types.
    fn is_sound(&self) -> bool;
}

enum Found<T> {
    Nothing,
    Sound(T),
    Damaged(String),
}

pub struct StoreFile<T> {
    folder: PathBuf,
    key: String,
    id: String,
    source: String,
    contents: PhantomData<T>,
}

impl<T: Contents> StoreFile<T> {
    pub fn of(Owner { state, key, id, source }: Owner) -> Self {
        let (key, id, source) = (key.into(), id.into(), source.into());
        Self { folder: state.join(T::FOLDER), key, id, source, contents: PhantomData }
    }

    pub fn keys(state: &Path) -> Result<Vec<String>> {
        let folder = state.join(T::FOLDER);
        let list = || -> io::Result<_> {
            let mut keys = Vec::new();
            for entry in fs::read_dir(&folder)? {
                let name = entry?.file_name();
                keys.extend(name.to_str().and_then(|it| it.strip_suffix(SUFFIX)).map(Into::into));
            }
            Ok(keys)
        };
        match list() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            keys => keys.with_context(|| format!("cannot list {}", folder.display())),
        }
    }

    pub fn path(&self) -> PathBuf {
        self.beside(SUFFIX)
    }

    /// Never removed, so all who lock it lock the same file.
    pub fn lock_path(&self) -> PathBuf {
        self.beside(".lock")
    }

    fn beside(&self, suffix: &str) -> PathBuf {
        self.folder.join(format!("{}{suffix}", self.key))
    }

    pub fn fresh(&self) -> T {
        T::new(&self.id, &self.source)
    }

    /// Needs no lock, since a file is only ever replaced whole.
    pub fn read(&self) -> Result<T> {
        match self.find()? {
            Found::Nothing => Ok(self.fresh()),
            Found::Sound(contents) => Ok(contents),
            Found::Damaged(why) => bail!(
                "{} is damaged ({}). Restore it, or start afresh {}",
                self.path().display(),
                printable(&why),
                T::remedy(&self.key),
            ),
        }
    }

    /// A file of a newer version is an error, so that nothing replaces it.
    fn find(&self) -> Result<Found<T>> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u64,
        }
        let path = self.path();
        let bytes = match read_at_most(&path, T::MAX_BYTES + 1) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Found::Nothing),
            bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
        };
        if bytes.len() > T::MAX_BYTES {
            return Ok(Found::Damaged(format!("it is over {} bytes", T::MAX_BYTES)));
        }
        let json = match crate::file::decode("", &bytes) {
            Ok(json) => json,
            Err(_) => return Ok(Found::Damaged("it is not UTF-8 text".into())),
        };
        let parsed = match serde_json::from_str(&json) {
            Ok(Versioned { v: VERSION }) => serde_json::from_str::<T>(&json),
            Ok(Versioned { v: 0 }) => return Ok(Found::Damaged("there is no version 0".into())),
            Ok(Versioned { v }) => bail!(
                "{} has version {v}, and this mcpbox reads version {VERSION}. Upgrade mcpbox, or \
                 move the file away",
                path.display(),
            ),
            Err(error) => Err(error),
        };
        Ok(match parsed {
            Ok(contents) if contents.is_sound() => Found::Sound(contents),
            Ok(_) => Found::Damaged("a value is out of range".into()),
            Err(error) => Found::Damaged(error.to_string()),
        })
    }

    pub fn lock(&self) -> Result<Locked<'_, T>> {
        let path = self.lock_path();
        let lock = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            let file = private().create(true).open(&path)?;
            let start = Instant::now();
            // A stopped process may hold it, and must not hang every other run.
            loop {
                match file.try_lock() {
                    Ok(()) => return Ok(file),
                    Err(TryLockError::Error(error)) => return Err(anyhow!(error)),
                    Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(2)),
                }
                ensure!(start.elapsed() < LOCK_LIMIT, "another mcpbox is holding it");
            }
        };
        let lock = lock().with_context(|| format!("cannot lock {}", path.display()))?;
        Ok(Locked { file: self, lock })
    }
}

pub struct Locked<'a, T> {
    file: &'a StoreFile<T>,
    lock: File,
}

impl<T: Contents> Locked<'_, T> {
    pub fn write(&self, contents: &T) -> Result<()> {
        let mut json = serde_json::to_vec_pretty(contents)?;
        json.push(b'\n');
        let StoreFile { key, .. } = self.file;
        let (path, draft) = (self.file.path(), self.file.beside(".new"));
        ensure!(
            json.len() <= T::MAX_BYTES,
            "{} would pass its limit of {} bytes. Start afresh {}",
            path.display(),
            T::MAX_BYTES,
            T::remedy(key),
        );
        let replace = || {
            remove_if_there(&draft)?;
            let mut file = private().create_new(true).open(&draft)?;
            file.write_all(&json)?;
            // Else a power failure could leave the new name on an empty file.
            file.sync_data()?;
            fs::rename(&draft, &path)
        };
        replace()
            .inspect_err(|_| drop(fs::remove_file(&draft)))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Removes a sound or a damaged file. Returns whether there was one.
    pub fn remove(&self) -> Result<bool> {
        let existed = !matches!(self.file.find()?, Found::Nothing);
        let path = self.file.path();
        remove_if_there(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        Ok(existed)
    }
}

impl<T> Drop for Locked<'_, T> {
    /// Closing would not do: a child forked meanwhile shares the lock.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

fn read_at_most(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let file = private().write(false).read(true).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let mut bytes = Vec::new();
    file.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// For tests of what no command shows all of.
#[doc(hidden)]
pub fn assert_samples_are_rewritten_alike<T: Contents>() {
    let state = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/release/samples/1/state"));
    let key = &StoreFile::<T>::keys(state).unwrap()[0];
    let file = StoreFile::<T>::of(Owner { state, key, id: "", source: "" });
    let rewritten = serde_json::to_string_pretty(&file.read().unwrap()).unwrap() + "\n";
    assert_eq!(rewritten, fs::read_to_string(file.path()).unwrap());
}
