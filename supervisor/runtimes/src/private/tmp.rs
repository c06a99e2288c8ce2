//! A run's temporary folder.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use nix::unistd::geteuid;

use super::{OWNER_ONLY, Owner, PASSAGE, make_folder, open_folder};

/// A result may name a file in the folder, so it stays for this long after its run.
const KEPT: Duration = Duration::from_secs(24 * 60 * 60);

const LINK: &str = "t";

/// Once this is dropped, the folder goes if it is empty, and otherwise a day later.
pub struct TemporaryFolder {
    pub path: PathBuf,
    /// The path that the server is given. A Unix socket's whole path must fit in 107 bytes, which
    /// the folder's own may leave no room for.
    pub short_path: PathBuf,
    folder: File,
    /// The system's cleaner of `/tmp` leaves a locked folder alone.
    _shortcut: Option<File>,
}

impl TemporaryFolder {
    pub fn create(parent: &Path, owner: Owner) -> Result<Self> {
        sweep(parent);
        let path = parent.join(format!("{:08x}", getrandom::u32()?));
        let folder = make_folder(&path, OWNER_ONLY, owner)?;
        folder.try_lock_shared().context("cannot lock the temporary folder")?;
        // A host may have no `/tmp` that can be written.
        let shortcut = make_shortcut(&path).ok();
        let short_path =
            if shortcut.is_some() { shortcut_of(&path).join(LINK) } else { path.clone() };
        Ok(Self { path, short_path, folder, _shortcut: shortcut })
    }

    pub fn clear(&self) {
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            remove(&entry.path());
        }
    }
}

impl Drop for TemporaryFolder {
    fn drop(&mut self) {
        match fs::remove_dir(&self.path) {
            Ok(()) => remove_shortcut(&self.path),
            Err(_) => _ = self.folder.set_modified(SystemTime::now()),
        }
    }
}

fn shortcut_of(folder: &Path) -> PathBuf {
    format!("/tmp/mcpbox-{}", folder.file_name().unwrap_or_default().display()).into()
}

fn make_shortcut(folder: &Path) -> Result<File> {
    let shortcut = shortcut_of(folder);
    // Anyone may have taken the name, so only a new folder will do.
    DirBuilder::new().mode(PASSAGE).create(&shortcut)?;
    let lock = make_folder(&shortcut, PASSAGE, None)?;
    lock.try_lock_shared()?;
    symlink(folder, shortcut.join(LINK))?;
    Ok(lock)
}

fn remove_shortcut(folder: &Path) {
    let shortcut = shortcut_of(folder);
    let is_own = shortcut.symlink_metadata().is_ok_and(|it| it.uid() == geteuid().as_raw());
    if is_own && shortcut.join(LINK).read_link().is_ok_and(|to| to == folder) {
        let _ = fs::remove_file(shortcut.join(LINK)).and_then(|()| fs::remove_dir(shortcut));
    }
}

/// Removes the folders of runs that ended over a day ago.
fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let path = entry.path();
        let unlocked = || open_folder(&path).is_ok_and(|folder| folder.try_lock().is_ok());
        if is_old(&path) && unlocked() && is_old_throughout(&path) {
            remove(&path);
            remove_shortcut(&path);
        }
    }
}

fn is_old(path: &Path) -> bool {
    let modified = path.symlink_metadata().and_then(|found| found.modified());
    // A time in the future would otherwise keep the folder for good.
    modified.is_ok_and(|at| at.elapsed().unwrap_or_else(|ahead| ahead.duration()) > KEPT)
}

/// A run that was killed could not note when it ended.
fn is_old_throughout(folder: &Path) -> bool {
    let mut is_all_old = true;
    each_folder(folder, |folder| {
        let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
        is_all_old &= entries.all(|entry| is_old(&entry.path()));
    });
    is_all_old
}

/// Removes what it can. Tools such as Go's leave folders that their owner may not write.
fn remove(path: &Path) {
    if fs::remove_file(path).is_ok() || fs::remove_dir_all(path).is_ok() {
        return;
    }
    each_folder(path, |folder| _ = fs::set_permissions(folder, Permissions::from_mode(OWNER_ONLY)));
    let _ = fs::remove_dir_all(path);
}

/// Visits a folder before those in it.
fn each_folder(top: &Path, mut visit: impl FnMut(&Path)) {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        visit(&folder);
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        let subfolders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(subfolders.map(|entry| entry.path()));
    }
}
