//! Finds every user's state folder, for root.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use mcpbox_base::stderr::say;
use mcpbox_daemon::Daemon;
use mcpbox_records::store::Store;
use mcpbox_sandbox::procfs;

const USUAL: &str = ".local/state/mcpbox";
const HOLDING_HOMES: [&str; 2] = ["/home", "/var/lib/mcpbox-server"];

/// The caller's own, those in the usual places, those of live runs, and those that the daemon knows.
pub fn of_all_users(own: &Path) -> Result<Vec<Store>> {
    ensure!(nix::unistd::geteuid().is_root(), "only root can read other users' logs");
    let accounts = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let homes = accounts.lines().filter_map(|line| Some(PathBuf::from(line.split(':').nth(5)?)));
    let homes = homes.chain(HOLDING_HOMES.iter().flat_map(|folder| inside(folder.as_ref())));
    let mut folders: BTreeSet<_> = homes.map(|home| home.join(USUAL)).chain([own.into()]).collect();
    folders.extend(of_live_runs());
    match Daemon::find().and_then(|it| it.map_or(Ok(Vec::new()), |daemon| daemon.witnessed())) {
        Ok(runs) => {
            let claims: BTreeSet<_> =
                runs.into_iter().map(|it| (PathBuf::from(it.state), it.uid)).collect();
            let is_own =
                |(folder, uid): &(PathBuf, u32)| folder.metadata().is_ok_and(|it| it.uid() == *uid);
            folders.extend(claims.into_iter().filter(is_own).map(|(folder, _)| folder));
        }
        Err(error) => say(format!("the folders that only the daemon knows are missing: {error:#}")),
    }
    let real: BTreeSet<_> = folders.iter().filter_map(|it| it.canonicalize().ok()).collect();
    Ok(real.iter().map(|folder| Store::new(folder)).filter(|store| store.logs.is_dir()).collect())
}

/// By the logs that mcpbox's processes have open.
pub fn of_live_runs() -> BTreeSet<PathBuf> {
    let is_run = |pid: &_| {
        let words = procfs::words(*pid, "cmdline").unwrap_or_default();
        words.get(1).is_some_and(|verb| verb == "exec")
    };
    let links = procfs::processes()
        .filter(is_run)
        .flat_map(|pid| inside(format!("/proc/{pid}/fd").as_ref()));
    let stores = links.filter_map(|link| Store::around(&link.read_link().ok()?));
    stores.map(|store| store.folder().to_owned()).collect()
}

fn inside(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
