//! What is remembered of a job, in `jobs/ID` under the state folder.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u64 = 1;
const RECORD: &str = "job.json";
const NOTES: &str = "notes.jsonl";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: String,
    /// Masked.
    pub command: Vec<String>,
    pub cwd: String,
    #[serde(with = "timestamp")]
    pub started: Timestamp,
    /// Absent until it ends.
    pub status: Option<i32>,
    #[serde(default)]
    pub pinning: Pinning,
    #[serde(skip)]
    pub warnings: Vec<String>,
    /// What has no log of its own to say so.
    #[serde(skip)]
    pub unconfined: Vec<Unconfined>,
    #[serde(skip)]
    pub joined: Vec<Joined>,
    /// The `--server` patterns that a program matched.
    #[serde(skip)]
    pub matched: BTreeSet<String>,
    /// The servers that were expected, and did not run.
    #[serde(skip)]
    pub missing: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pinning {
    /// The pins are in a file of the job's, which `mcpbox tools` does not reach.
    pub has_file: bool,
    /// A tool that has no pin counts as changed.
    pub is_required: bool,
    /// The command that runs the job again, and pins what it sees.
    pub update: Vec<String>,
}

/// A server that took its policy from the job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Joined {
    pub id: String,
    pub names: Vec<String>,
    /// Its policy's file, and those that it extends.
    pub policies: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unconfined {
    pub server: String,
    pub command: Vec<String>,
    pub reason: String,
}

/// Notes are appended to a file of their own, since several processes make them.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    Warning(String),
    Unconfined(Unconfined),
    Joined(Joined),
    Matched(String),
    Missing(String),
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    v: u64,
    #[serde(flatten)]
    contents: T,
}

/// `None` for an ID that `guard` did not make.
pub fn read(state: &Path, id: &str) -> Result<Option<Job>> {
    let Some(folder) = Folder::of(state, id) else { return Ok(None) };
    let Some(mut job) = folder.read::<Job>(RECORD)? else { return Ok(None) };
    let path = folder.0.join(NOTES);
    let notes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    for line in notes.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
        match serde_json::from_slice(line) {
            Ok(Note::Warning(warning)) if job.warnings.contains(&warning) => {}
            Ok(Note::Warning(warning)) => job.warnings.push(warning),
            Ok(Note::Unconfined(server)) => job.unconfined.push(server),
            Ok(Note::Joined(server)) => job.joined.push(server),
            Ok(Note::Matched(pattern)) => job.matched.extend([pattern]),
            Ok(Note::Missing(server)) => job.missing.push(server),
            Err(_) => job.warnings.push(format!("{} has a damaged line", path.display())),
        }
    }
    Ok(Some(job))
}

pub fn latest(state: &Path) -> Result<Option<Job>> {
    ids(state).iter().rev().find_map(|id| read(state, id).transpose()).transpose()
}

/// Oldest first.
fn ids(state: &Path) -> Vec<String> {
    let entries = fs::read_dir(state.join("jobs")).into_iter().flatten().flatten();
    let mut ids: Vec<_> = entries.filter_map(|it| it.file_name().into_string().ok()).collect();
    ids.sort_unstable();
    ids
}

/// Tidying up is no reason to stop a job, so what cannot be removed stays.
pub fn remove_older(state: &Path, age: Duration) {
    for Folder(path) in ids(state).iter().filter_map(|id| Folder::of(state, id)) {
        let changed = fs::metadata(&path).and_then(|folder| folder.modified());
        if changed.is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed > age)) {
            let _ = fs::remove_dir_all(path);
        }
    }
}

#[derive(Clone)]
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn of(state: &Path, id: &str) -> Option<Self> {
        ulid::Ulid::from_string(id).ok().map(|_| Self(state.join("jobs").join(id)))
    }

    pub fn create(state: &Path, id: &str) -> Result<Self> {
        let path = state.join("jobs").join(id);
        let make = || {
            // Others may pass through `jobs`, to learn that an ID is nobody's.
            DirBuilder::new().recursive(true).mode(0o711).create(state.join("jobs"))?;
            DirBuilder::new().mode(0o700).create(&path)?;
            fs::write(path.join(NOTES), "")
        };
        make().with_context(|| format!("cannot make {}", path.display()))?;
        Ok(Self(path))
    }

    pub fn remember(&self, job: &Job) -> Result<()> {
        self.write(RECORD, job)
    }

    pub fn note(&self, note: &Note) -> Result<()> {
        let path = self.0.join(NOTES);
        let line = serde_json::to_string(note)? + "\n";
        let file = OpenOptions::new().append(true).open(&path);
        file.and_then(|mut file| file.write_all(line.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn write(&self, name: &str, contents: &impl Serialize) -> Result<()> {
        let (path, draft) = (self.0.join(name), self.0.join("draft"));
        let json = serde_json::to_vec(&Versioned { v: VERSION, contents })?;
        (fs::write(&draft, json).and_then(|()| fs::rename(&draft, &path)))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.0.join(name);
        let parse = |json: &[u8]| {
            let Versioned { v, contents: serde::de::IgnoredAny } = serde_json::from_slice(json)?;
            ensure!(v == VERSION, "version {v} needs a newer mcpbox");
            Ok(serde_json::from_slice(json)?)
        };
        let contents = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            json => json.map_err(Into::into).and_then(|json| parse(&json)),
        };
        contents.map(Some).with_context(|| format!("cannot read {}", path.display()))
    }
}

mod timestamp {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(time: &jiff::Timestamp, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(time)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<jiff::Timestamp, D::Error> {
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}
