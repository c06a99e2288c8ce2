//! Which of a job's servers are running, so that the summary can wait for their logs.
//!
//! Each has a file, named by its process. It holds the server's name until its log exists.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::audit::jobs::Folder;
use crate::text::plural;

/// Longer than `exec` gives a server whose client has gone.
const PATIENCE: Duration = Duration::from_secs(10);
const RUNNING: &str = "running";

pub struct Attendance(PathBuf);

impl Attendance {
    pub(super) fn begin(folder: &Folder, server: &str) -> Result<Self> {
        expect(folder, std::process::id().cast_signed(), server).map(Self)
    }

    pub fn has_log(&self) {
        let _ = fs::write(&self.0, "");
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        if self.0.metadata().is_ok_and(|file| file.len() == 0) {
            let _ = fs::remove_file(&self.0);
        }
    }
}

/// The tracer calls this too, since the job may end before `exec` has got that far.
pub(super) fn expect(folder: &Folder, pid: i32, server: &str) -> Result<PathBuf> {
    let path = folder.0.join(RUNNING).join(pid.to_string());
    (fs::create_dir_all(folder.0.join(RUNNING)).and_then(|()| fs::write(&path, server)))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

/// Waits for the servers to end. Returns a warning for those that no finished log accounts for.
pub(super) fn wait(folder: &Folder) -> Vec<String> {
    let start = Instant::now();
    loop {
        let entries = fs::read_dir(folder.0.join(RUNNING)).into_iter().flatten().flatten();
        let (running, ended): (Vec<_>, Vec<_>) = entries.partition(is_running);
        if !running.is_empty() && start.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(5));
            continue;
        }
        let names = ended.iter().filter_map(|entry| fs::read_to_string(entry.path()).ok());
        let failed = names.filter(|name| !name.is_empty()).map(|name| {
            format!(
                "{name} was not started, because mcpbox could not confine it: its stderr says why"
            )
        });
        let count = plural(running.len() as u64, "server");
        let left =
            format!("{count} outlived the job, still confined: later events are not counted");
        return failed.chain((!running.is_empty()).then_some(left)).collect();
    }
}

fn is_running(entry: &fs::DirEntry) -> bool {
    let stat = fs::read(PathBuf::from("/proc").join(entry.file_name()).join("stat"));
    // The state follows the name, which is in brackets.
    let state = |stat: &[u8]| stat.get(memchr::memrchr(b')', stat)? + 2).copied();
    stat.is_ok_and(|stat| !matches!(state(&stat), Some(b'Z' | b'X')))
}
