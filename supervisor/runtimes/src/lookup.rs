//! Finds a program on `PATH`, and sees through version managers by reading their files.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::command::{Command, join_paths};
use super::managers::Manager;
use super::{Error, files, target};

pub const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

/// The absolute path that a shell would run, or what the shim at that path would run.
pub fn find(program: &OsStr, command: &Command) -> Result<PathBuf, Error> {
    let mut candidates = Vec::new();
    let mut search = !program.is_empty();
    if program.as_bytes().contains(&b'/') {
        let path = command.absolute(program);
        // A shim that selects no version of its own goes on along `PATH`.
        search =
            path.exists() && path.parent().and_then(Manager::at).is_some() || is_stand_in(&path);
        candidates.push(path);
    }
    if search {
        let name = Path::new(program).file_name().unwrap_or(program);
        candidates.extend(command.search_path().iter().map(|folder| folder.join(name)));
    }
    let mut refused = None;
    for path in candidates.into_iter().filter(|path| path.exists() && !is_stand_in(path)) {
        if let Some(manager) = path.parent().and_then(Manager::at) {
            let name = files::name(&path);
            let mut targets = manager.folders(command).into_iter().map(|bin| bin.join(name));
            if let Some(target) = targets.find(|target| is_executable(target)) {
                return Ok(target);
            }
        } else if is_executable(&path) {
            return Ok(path);
        } else {
            refused.get_or_insert(path);
        }
    }
    Err(match refused {
        Some(path) if path.is_dir() => Error::NotExecutable { path, reason: "is a folder" },
        Some(path) => Error::NotExecutable { path, reason: "is not executable" },
        None => Error::NotFound(program.into()),
    })
}

/// The real binaries of this name in the system's folders.
pub fn system_programs(name: &OsStr) -> impl Iterator<Item = PathBuf> {
    let paths = SYSTEM_PATH.iter().map(move |folder| Path::new(folder).join(name));
    paths.filter_map(|path| files::real(&path)).filter(|path| files::is_elf(path))
}

/// The caller's `PATH`, with each folder of shims replaced by the folders that it leads to.
pub fn server_path(command: &Command, program: &Path) -> OsString {
    let mut folders = Vec::new();
    for folder in command.search_path() {
        match Manager::at(&folder) {
            Some(manager) => folders.extend(manager.folders(command)),
            None => folders.push(folder),
        }
    }
    // A confined server needs no stand-in for its shell, and may not run one.
    folders.sort_by_cached_key(|folder| is_stand_in(&folder.join("sh")));
    // Last, so that it is found when nothing else is, and hides nothing.
    folders.extend(program.parent().filter(|bin| bin.ends_with("bin")).map(Path::to_owned));
    join_paths(folders)
}

/// Whether this is a shell's name that leads to mcpbox, as `mcpbox shim install` makes them.
pub fn is_stand_in(path: &Path) -> bool {
    let inode = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    target::is_shell(files::name(path))
        && (path.read_link().is_ok_and(|to| target::is_mcpbox(to.as_ref()))
            || inode(path).is_some_and(|file| Some(file) == inode("/proc/self/exe".as_ref())))
}

pub fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, AccessFlags::X_OK).is_ok()
}
