//! Which of a job's servers are running, so that the summary can wait for their logs.
//!
//! Each has a file, named by its process. It holds the server's name until its log exists.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mcpbox_base::text::plural;
use mcpbox_records::jobs::Folder;
use mcpbox_sandbox::procfs::Stat;
use nix::unistd::Pid;

/// Longer than `exec` gives a server whose client has gone.
const WAIT_LIMIT: Duration = Duration::from_secs(10);
const RUNNING: &str = "running";

pub struct Registration(PathBuf);

impl Registration {
    pub(super) fn begin(folder: &Folder, server: &str) -> Result<Self> {
        expect(folder, std::process::id().cast_signed(), server).map(Self)
    }

    pub fn has_log(&self) {
        let _ = fs::write(&self.0, "");
    }
}

impl Drop for Registration {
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
        if !running.is_empty() && start.elapsed() < WAIT_LIMIT {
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
    let pid = entry.file_name().to_str().and_then(|name| name.parse().ok()).map(Pid::from_raw);
    pid.and_then(Stat::read).is_some_and(|process| process.is_running)
}
