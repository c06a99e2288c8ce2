//! Stand-ins for `sh` and `bash`: links to mcpbox, which acts on the name that it is started by.

mod route;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mcpbox_runtimes::{SYSTEM_PATH, is_executable, is_stand_in};

pub use route::{Launch, Router};

const SHELLS: [&str; 2] = ["sh", "bash"];

/// Changes nothing if either name is taken by anything but a stand-in.
pub fn install(dir: &Path) -> Result<Vec<PathBuf>> {
    let mcpbox = own_path()?;
    let dir = std::path::absolute(dir).context("name a folder for the stand-ins")?;
    let paths = SHELLS.map(|shell| dir.join(shell));
    for path in &paths {
        ensure!(
            path.symlink_metadata().is_err() || is_stand_in(path),
            "{} exists and is no stand-in, so nothing was written: name another folder",
            path.display()
        );
    }
    fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
    for path in &paths {
        // A rename, so that a shell which starts meanwhile never finds the name missing.
        let link = tempfile::Builder::new().make_in(&dir, |draft| symlink(&mcpbox, draft));
        link.and_then(|link| Ok(link.persist(path)?))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(paths.into())
}

/// The shell that this process stands in for, if it was started through a stand-in.
pub fn stands_in_for() -> Option<&'static str> {
    // Not `argv[0]`, which the caller chooses: a login shell's is `-bash`.
    let started = Path::new(rustix::param::linux_execfn().to_str().ok()?).file_name()?;
    SHELLS.into_iter().find(|shell| started == *shell)
}

/// The first shell of this name on `PATH`, or in the system's folders, that is no stand-in.
pub fn real_shell(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
    let mut shells = folders.chain(SYSTEM_PATH.map(PathBuf::from)).map(|folder| folder.join(name));
    shells.find(|shell| is_executable(shell) && !is_stand_in(shell))
}

fn own_path() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find mcpbox's own path")
}
