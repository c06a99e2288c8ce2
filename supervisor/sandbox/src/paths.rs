//! Resolves paths that may not exist yet.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

/// The kernel's own limits.
const MAX_LINKS: usize = 40;
const MAX_LENGTH: usize = libc::PATH_MAX as usize;

/// How a process's own entry in `/proc` is named in policies and records.
pub const PROC_SELF: &str = "/proc/self";

/// Resolves an absolute path, following a symlink in its last place too.
pub fn resolve(path: &Path) -> Option<PathBuf> {
    resolve_from(Path::new("/"), path, true)
}

/// Where `path` leads from the resolved folder `base`, or would lead once created.
///
/// `None` means that it leads nowhere: it is too long, loops, or climbs out of a missing folder.
pub fn resolve_from(base: &Path, path: &Path, follow_last: bool) -> Option<PathBuf> {
    resolve_for(None, base, path, follow_last)
}

/// The same, as seen by `process`, whose links in `/proc/self` are then followed too.
pub fn resolve_for(
    process: Option<u32>,
    base: &Path,
    path: &Path,
    follow_last: bool,
) -> Option<PathBuf> {
    walk(base, path, follow_last, |name| read_link(process, name))
}

/// Resolves many paths as of one moment, and so asks about each name only once.
#[derive(Default)]
pub struct Snapshot {
    links: HashMap<OsString, Link>,
    targets: HashMap<OsString, Option<PathBuf>>,
}

impl Snapshot {
    pub fn resolve(&mut self, path: &Path) -> Option<PathBuf> {
        if let Some(known) = self.targets.get(path.as_os_str()) {
            return known.clone();
        }
        let target = self.walk(path, true);
        self.targets.insert(path.into(), target.clone());
        target
    }

    /// Does not follow a symlink in the last place.
    pub fn resolve_folder_of(&mut self, path: &Path) -> Option<PathBuf> {
        self.walk(path, false)
    }

    fn walk(&mut self, path: &Path, follow_last: bool) -> Option<PathBuf> {
        walk(Path::new("/"), path, follow_last, |name| match self.links.get(name.as_os_str()) {
            Some(known) => known.clone(),
            None => self.links.entry(name.into()).or_insert(read_link(None, name)).clone(),
        })
    }
}

type Link = Result<PathBuf, ErrorKind>;

fn read_link(process: Option<u32>, name: &Path) -> Link {
    let link = match (name.strip_prefix(PROC_SELF), process) {
        (Ok(rest), Some(process)) => {
            Path::new(&format!("/proc/{process}/.")).join(rest).read_link()
        }
        (Ok(_), None) => return Err(ErrorKind::NotFound),
        (Err(_), _) => name.read_link(),
    };
    link.map_err(|error| error.kind())
}

fn walk(
    base: &Path,
    path: &Path,
    follow_last: bool,
    mut read_link: impl FnMut(&Path) -> Link,
) -> Option<PathBuf> {
    if path.as_os_str().len() >= MAX_LENGTH {
        return None;
    }
    let mut resolved = base.to_owned();
    let mut pending: Vec<_> = steps(path).map(Cow::Borrowed).collect();
    let mut links = 0;
    // Past a missing name there is nothing to ask.
    let mut on_disk = true;
    while let Some(step) = pending.pop() {
        if *step == *".." {
            on_disk.then(|| resolved.pop())?;
            continue;
        }
        resolved.push(step);
        if resolved.as_os_str() == "/proc/thread-self" {
            resolved = PROC_SELF.into();
        }
        if !on_disk || resolved.as_os_str() == "/" || (pending.is_empty() && !follow_last) {
            continue;
        }
        match read_link(&resolved) {
            Ok(_) if links == MAX_LINKS => return None,
            Ok(target) => {
                links += 1;
                resolved.pop();
                pending.extend(steps(&target).map(|step| Cow::Owned(step.to_owned())));
            }
            Err(ErrorKind::InvalidInput) => {}
            Err(ErrorKind::InvalidFilename) => return None,
            Err(_) => on_disk = false,
        }
    }
    (resolved.as_os_str().len() < MAX_LENGTH).then_some(resolved)
}

/// Opens a resolved path as a handle. A symlink in it now was put there since, and is an error.
pub fn open_resolved(path: &Path) -> nix::Result<OwnedFd> {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    openat2(AT_FDCWD, path, how)
}

/// Spells `/proc/PID/...` as `/proc/self/...` when `is_own(PID)`.
pub fn own_proc_as_self(path: PathBuf, is_own: impl FnOnce(u32) -> bool) -> PathBuf {
    match proc_entry(&path) {
        Some((pid, rest)) if is_own(pid) => Path::new(PROC_SELF).join(rest).components().collect(),
        _ => path,
    }
}

/// The process whose entry in `/proc` holds `path`, and the rest of the path.
pub fn proc_entry(path: &Path) -> Option<(u32, &Path)> {
    let mut rest = path.strip_prefix("/proc").ok()?.iter();
    Some((rest.next()?.to_str()?.parse().ok()?, rest.as_path()))
}

/// The components still to walk, the next one last. Pushing `/` onto a path restarts it.
fn steps(path: &Path) -> impl Iterator<Item = &OsStr> {
    path.components().rev().filter(|step| *step != Component::CurDir).map(Component::as_os_str)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn follows_links_and_keeps_a_missing_tail() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("a/b")).unwrap();
        symlink("a/b", root.join("link")).unwrap();
        symlink(root.join("gone/x"), root.join("dangling")).unwrap();
        symlink("loop", root.join("loop")).unwrap();

        let resolved = |path: &str, follow| resolve_from(&root, Path::new(path), follow);
        assert_eq!(resolved("link/../new/c", true), Some(root.join("a/new/c")));
        assert_eq!(resolved("link", false), Some(root.join("link")));
        assert_eq!(resolved("dangling", true), Some(root.join("gone/x")));
        assert_eq!(resolved("gone/../a", true), None);
        assert_eq!(resolved("loop", true), None);
        assert_eq!(resolved(&"a/".repeat(3000), true), None);
        assert_eq!(resolved("/dev/fd/3", true), Some("/proc/self/fd/3".into()));
    }
}
