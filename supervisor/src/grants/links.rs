//! Finds where a protected path really is, since dotfile managers and projects keep links.

use std::fs;
use std::path::{Path, PathBuf};

use mcpbox_sandbox::paths::Snapshot;

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;
/// A launch must not wait for a walk through a browser's profile or a toolchain.
const MAX_FOLDERS: usize = 16;
pub const MAX_ENTRIES: usize = 512;

/// Each symlink on the way from `path` to its object, and then that object unless it is a
/// device: `~/.bash_history` often leads to `/dev/null`.
pub fn chain(disk: &mut Snapshot, path: &Path) -> Vec<PathBuf> {
    if path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir()) && path.is_symlink() {
        return Vec::from_iter(disk.resolve_folder_of(path));
    }
    let first = disk.resolve_folder_of(path);
    let next = |link: &PathBuf| {
        let target = link.parent()?.join(fs::read_link(link).ok()?);
        disk.resolve_folder_of(&target)
    };
    std::iter::successors(first, next).take(MAX_LINKS).collect()
}

/// Where the links in a protected folder lead. A link to a folder counts only at the top: further
/// down, a sandboxed application keeps one to `~/Documents`, and an editor one to a project.
pub fn leaving(disk: &mut Snapshot, folder: &Path) -> Vec<PathBuf> {
    let (mut found, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    for index in 0..MAX_FOLDERS {
        let Some(next) = folders.get(index) else { break };
        for entry in fs::read_dir(next).into_iter().flatten().flatten().take(MAX_ENTRIES) {
            let Ok(kind) = entry.file_type() else { continue };
            let path = entry.path();
            if kind.is_dir() {
                folders.push(path);
            } else if kind.is_symlink() && (index == 0 || path.is_file()) {
                found.extend(chain(disk, &path));
            }
        }
    }
    found.retain(|path| !path.starts_with(folder) && !folder.starts_with(path));
    found
}
