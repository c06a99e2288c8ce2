//! Copies of each run's signed hashes, in files that its user can add to and never change.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mcpbox_base::dirs::state_folder;
use mcpbox_base::store::private;
use mcpbox_daemon::messages::{Checkpoint, Witnessed};
use mcpbox_records::store::is_run_id;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const VERSION: u64 = 1;
/// For each user. New checkpoints are refused past it, since evicting would let old ones be erased.
const QUOTA: u64 = 256 << 20;
/// What a file counts for beside its length.
const BLOCK: u64 = 4096;
const MAX_FILE: u64 = 4 << 20;
const SWEEP_EVERY: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
struct Line {
    v: u64,
    seq: u64,
    hash: String,
    /// Only in a file's first line.
    #[serde(flatten, skip_serializing_if = "Option::is_none")]
    origin: Option<Origin>,
}

/// Whose run it is, and where its log should be.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    pub server: String,
    pub state: String,
}

pub struct Checkpoints {
    pub folder: PathBuf,
    max_age: Duration,
    /// By user: the bytes in use, and when they were last counted.
    usage: Mutex<HashMap<u32, (u64, Instant)>>,
}

impl Checkpoints {
    pub fn open(state: &Path, max_age: Duration) -> Result<Self> {
        let folder = state_folder(state)?.join("checkpoints");
        mcpbox_records::store::make_private_folder(&folder)?;
        Ok(Self { folder, max_age, usage: Mutex::default() })
    }

    fn path(&self, user: u32, run: &str) -> Result<PathBuf> {
        ensure!(is_run_id(run), "that is no run's ID");
        Ok(self.folder.join(user.to_string()).join(format!("{run}.jsonl")))
    }

    pub fn add(
        &self,
        user: u32,
        run: &str,
        origin: &Origin,
        Checkpoint { seq, hash }: Checkpoint,
    ) -> Result<()> {
        let path = self.path(user, run)?;
        let length = fs::metadata(&path).map(|file| file.len()).ok();
        let origin = length.is_none().then(|| origin.clone());
        let line = serde_json::to_string(&Line { v: VERSION, seq, hash, origin })? + "\n";
        ensure!(
            length.is_none_or(|length| length < MAX_FILE),
            "the run has its limit of checkpoints"
        );
        self.charge(user, line.len() as u64 + length.map_or(BLOCK, |_| 0))?;
        Ok(private().append(true).create(true).open(path)?.write_all(line.as_bytes())?)
    }

    fn charge(&self, user: u32, bytes: u64) -> Result<()> {
        let is_counted =
            self.usage.lock().get(&user).is_some_and(|(_, at)| at.elapsed() < SWEEP_EVERY);
        let counted = (!is_counted).then(|| self.sweep(user)).transpose()?;
        let mut usage = self.usage.lock();
        usage.extend(counted.map(|used| (user, (used, Instant::now()))));
        let (used, _) = usage.get_mut(&user).context("the user is not counted")?;
        ensure!(*used + bytes <= QUOTA, "the user has their limit of checkpoints");
        *used += bytes;
        Ok(())
    }

    /// Removes what is too old, and gives the size of the rest.
    fn sweep(&self, user: u32) -> Result<u64> {
        let folder = self.folder.join(user.to_string());
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let mut used = 0;
        for entry in fs::read_dir(folder)?.flatten() {
            let Ok(file) = entry.metadata() else { continue };
            let is_old = file.modified()?.elapsed().is_ok_and(|age| age > self.max_age);
            if !is_old || fs::remove_file(entry.path()).is_err() {
                used += file.len() + BLOCK;
            }
        }
        Ok(used)
    }

    /// Those that `caller` may know of. A file that does not say where its log is, is left out.
    pub fn witnessed(&self, caller: u32) -> Vec<Witnessed> {
        let inside = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let users = inside(&self.folder)
            .filter_map(|it| Some((it.file_name().to_str()?.parse().ok()?, it.path())));
        let of_file = |uid, path: PathBuf| {
            let first = BufReader::new(File::open(&path).ok()?).lines().next()?.ok()?;
            let Origin { server, state } = serde_json::from_str::<Line>(&first).ok()?.origin?;
            let age =
                path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default().as_secs();
            Some(Witnessed { run: path.file_stem()?.to_str()?.into(), uid, server, state, age })
        };
        let users = users.filter(|(uid, _)| caller == 0 || caller == *uid);
        users
            .flat_map(|(uid, folder)| inside(&folder).filter_map(move |it| of_file(uid, it.path())))
            .collect()
    }

    pub fn read(&self, user: u32, run: &str) -> Result<Vec<Checkpoint>> {
        let text = match fs::read_to_string(self.path(user, run)?) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            text => text?,
        };
        // A power failure can leave a line torn.
        let lines = text.lines().filter_map(|line| serde_json::from_str(line).ok());
        let checkpoint = |Line { v, seq, hash, .. }| {
            ensure!(v == VERSION, "checkpoints of version {v} need a newer mcpbox");
            Ok(Checkpoint { seq, hash })
        };
        lines.map(checkpoint).collect()
    }
}
