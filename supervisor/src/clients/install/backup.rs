//! What `install` remembers of a config: copies of it, and how its entries were written.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use mcpbox_base::dirs::state_folder;
use mcpbox_base::file::encode_like;
use mcpbox_records::store::make_private_folder;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::clients::config::entry::{Entry, Launch};
use crate::clients::config::tree::Document;
use crate::clients::config::{self, shown};

const VERSION: u64 = 1;
const FOLDER: &str = "backups";
const RECORD: &str = "record.json";
const COPY_SUFFIX: &str = ".bak";
/// The first copy is kept too.
const LATEST_COPIES: usize = 9;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub file: String,
    pub client: String,
    pub wrapped: Vec<Former>,
    /// The entries that were wrapped before `install` came.
    pub by_hand: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remote: Vec<super::remote::Replaced>,
}

/// An entry as it was before it was wrapped, and what `install` decided for it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Former {
    pub entry: String,
    /// The value of its `command`, that value's bytes, and the words that it became.
    pub command: String,
    pub spelling: String,
    pub words: Vec<String>,
    pub args: Args,
    /// Those that were passed on, so that an `--env` that the user removes stays removed.
    pub variables: Vec<String>,
    pub only_inspected: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Args {
    Listed,
    Absent,
    /// With the bytes after the key.
    Null(String),
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    v: u64,
    #[serde(flatten)]
    rest: T,
}

impl Former {
    /// `words` is the whole command once it is split.
    pub fn of(document: &Document, entry: &Entry, launch: &Launch, words: &[String]) -> Self {
        let bytes = |range| document.text.get(range).map(str::to_owned).unwrap_or_default();
        let command = &launch.command.node;
        Self {
            entry: entry.key.clone(),
            command: launch.words[0].clone(),
            spelling: if command.is_list() { String::new() } else { bytes(command.span.clone()) },
            words: words[..=words.len() - launch.words.len()].into(),
            args: match launch.args {
                None => Args::Absent,
                Some(args) if args.node.is_null() => Args::Null(bytes(args.after_key())),
                Some(_) => Args::Listed,
            },
            variables: Vec::new(),
            only_inspected: false,
        }
    }
}

/// One config's folder under `backups` in the state folder.
pub struct Backup {
    state: PathBuf,
    folder: PathBuf,
}

impl Backup {
    /// `real` has no links, so that every name of a file finds the same backup.
    pub fn of(state: &Path, real: &Path) -> Self {
        let hash = hex::encode(Sha256::digest(real.as_os_str().as_bytes()));
        Self { state: state.into(), folder: state.join(FOLDER).join(&hash[..16]) }
    }

    /// The records that can be read.
    pub fn records(state: &Path) -> Vec<Record> {
        let folders = fs::read_dir(state.join(FOLDER)).into_iter().flatten().flatten();
        let backups = folders.map(|folder| Self { state: state.into(), folder: folder.path() });
        let mut records: Vec<_> = backups.filter_map(|backup| backup.record().ok()).collect();
        records.sort_by(|a, b| a.file.cmp(&b.file));
        records
    }

    pub fn record(&self) -> Result<Record> {
        let path = self.folder.join(RECORD);
        if !path.exists() {
            return Ok(Record::default());
        }
        let (json, name) = (config::read(&path)?, shown(&path));
        let damaged = || format!("{name} is damaged. Delete it to go on without a backup");
        let Versioned { v, rest } =
            serde_json::from_str::<Versioned<serde_json::Value>>(&json).with_context(damaged)?;
        ensure!(
            v <= VERSION,
            "{name} has version {v}, and this mcpbox reads version {VERSION}. Upgrade mcpbox"
        );
        serde_json::from_value(rest).with_context(damaged)
    }

    /// Makes the folder, and keeps another mcpbox from it until the result is dropped.
    pub fn lock(&self) -> Result<File> {
        make_private_folder(&state_folder(&self.state)?.join(FOLDER))?;
        make_private_folder(&self.folder)?;
        let folder = File::open(&self.folder).and_then(|folder| folder.lock().map(|()| folder));
        folder.with_context(|| format!("cannot lock {}", shown(&self.folder)))
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        let json = serde_json::to_string_pretty(&Versioned { v: VERSION, rest: record })?;
        self.write(RECORD, (json + "\n").as_bytes()).map(drop)
    }

    /// Returns where the copy is.
    pub fn copy(&self, real: &Path, text: &str) -> Result<PathBuf> {
        let time = Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ");
        let copy =
            self.write(&format!("{time}{COPY_SUFFIX}"), &encode_like(&fs::read(real)?, text))?;
        let paths = fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path());
        let mut copies: Vec<_> =
            paths.filter(|path| path.to_string_lossy().ends_with(COPY_SUFFIX)).collect();
        copies.sort();
        let between = copies.iter().skip(1).rev().skip(LATEST_COPIES);
        between.filter(|old| **old != copy).for_each(|old| drop(fs::remove_file(old)));
        Ok(copy)
    }

    /// A temporary file is its owner's alone.
    fn write(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        let path = self.folder.join(name);
        let write = || {
            let mut draft = NamedTempFile::new_in(&self.folder)?;
            draft.write_all(bytes)?;
            draft.as_file().sync_data()?;
            draft.persist(&path).map_err(|failure| failure.error)
        };
        write().with_context(|| format!("cannot write the backup {}", shown(&path)))?;
        Ok(path)
    }
}
