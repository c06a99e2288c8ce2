//! Remembers which files and folders a server made, so that it can use those and no others.
//!
//! A name alone proves nothing, since another program may take it once it is free. So each is kept
//! with the identity of its object. One that outlasts its making gets a marker on disk: a symlink
//! to its path, named by a hash of both. Markers need no lock, and all runs of a server share them.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags, open, openat2, statx};
use sha2::{Digest, Sha256};

/// How many of the last things made are known even once they are gone, as a temporary file is that
/// is still open.
const RECENT: usize = 1024;

/// Longer than a tick of the clock that gives times of birth.
const TICK: Duration = Duration::from_millis(12);
const MAX_YOUNG: usize = 256;

/// What is at a path that is being judged.
#[derive(Clone, Copy)]
pub enum Object<'a> {
    /// The very object that the operation will act on.
    Held(BorrowedFd<'a>),
    /// Nothing, and the operation fails if something appears.
    Vacant,
    /// Not known. This is only good for a record: the operation is over, or will not be done.
    Unseen,
    /// Not known, and moved away by the operation, so what is there now says nothing of it.
    Moved,
}

/// An inode number is soon reused, but not with the same time of birth: see [`State::young`].
/// Device numbers are left out because they can change at a reboot.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Identity {
    inode: u64,
    born: (i64, u32),
}

pub struct Made {
    markers: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The newest last. An object that was gone before it was seen has no identity.
    recent: VecDeque<(PathBuf, Option<Identity>)>,
    /// Handles that keep new inodes in use for a tick. If the server freed one sooner, a stranger's
    /// file could get both its number and its time of birth.
    young: VecDeque<(Instant, OwnedFd)>,
    /// How many of the newest have not been looked at by [`Made::save`].
    unsaved: usize,
    /// What the markers said when they were last read, and what this run has added.
    marked: HashMap<PathBuf, Identity>,
    /// Markers written since those of things that are gone were last removed.
    written: usize,
    /// The first error in writing a marker.
    failure: Option<io::Error>,
    has_failed: bool,
}

/// The paths of one operation that become the server's own if it succeeds.
pub struct Claims<'a> {
    pub(crate) made: &'a Made,
    pub(crate) paths: Vec<&'a Path>,
}

impl Claims<'_> {
    pub fn has(&self, path: &Path) -> bool {
        self.paths.contains(&path)
    }

    /// The operation has put `object` at `path`. Without one, it is whatever is there now.
    pub fn put(&self, path: &Path, object: Option<BorrowedFd<'_>>) {
        if self.has(path) {
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            let handle = match object {
                Some(fd) => open(format!("/proc/self/fd/{}", fd.as_raw_fd()), flags, Mode::empty()),
                None => open(path, flags | OFlags::NOFOLLOW, Mode::empty()),
            };
            let identity = handle.as_ref().ok().and_then(|handle| Identity::of(handle.as_fd()));
            let mut state = self.made.state.lock();
            state.release_aged();
            state.young.extend(handle.map(|handle| (Instant::now() + TICK, handle)));
            state.recent.push_back((path.into(), identity));
            state.unsaved += 1;
        }
    }
}

impl Made {
    pub fn new(markers: PathBuf) -> Self {
        Self { markers, state: Mutex::default() }
    }

    /// Whether the server made `entry`, which `path` is or lies beneath, or is about to.
    pub fn owns(&self, entry: &Path, path: &Path, object: Object<'_>) -> bool {
        match object {
            Object::Vacant if entry == path => true,
            Object::Held(fd) if entry == path => self.has(entry, Identity::of(fd)),
            Object::Held(fd) => self.holds(entry, path, fd),
            Object::Vacant => self.has(entry, Identity::at(entry)),
            Object::Unseen => match Identity::at(entry) {
                None => self.state.lock().knows_name(entry),
                now => self.has(entry, now),
            },
            Object::Moved if entry == path => self.state.lock().knows_name(entry),
            Object::Moved => self.owns(entry, path, Object::Unseen),
        }
    }

    /// A deleted file keeps its path, so it must still be found in the server's own folder.
    fn holds(&self, entry: &Path, path: &Path, object: BorrowedFd<'_>) -> bool {
        let handle = |from: BorrowedFd<'_>, path: &Path| {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()
        };
        let (Some(folder), Ok(rest)) = (handle(CWD, entry), path.strip_prefix(entry)) else {
            return false;
        };
        let there = handle(folder.as_fd(), rest).and_then(|there| Identity::of(there.as_fd()));
        self.has(entry, Identity::of(folder.as_fd()))
            && there.is_some_and(|there| Some(there) == Identity::of(object))
    }

    fn has(&self, entry: &Path, identity: Option<Identity>) -> bool {
        let Some(identity) = identity else { return false };
        let is_it = |(path, made): &(PathBuf, _)| {
            *made == Some(identity) && path.parent() == entry.parent()
        };
        let is_recent = self.state.lock().recent.iter().rev().any(is_it);
        is_recent || self.marker(entry, identity).is_symlink()
    }

    /// What earlier and other runs made, and is still there. Markers of what is gone are removed.
    pub fn inherited(&self) -> Vec<PathBuf> {
        let mut marked = HashMap::new();
        for marker in fs::read_dir(&self.markers).into_iter().flatten().flatten() {
            let Ok(path) = marker.path().read_link() else { continue };
            match Identity::at(&path).filter(|now| self.marker(&path, *now) == marker.path()) {
                Some(identity) => _ = marked.insert(path, identity),
                // Without its folder, it may only be on a disk that is not mounted.
                None if path.parent().is_some_and(Path::exists) => {
                    let _ = fs::remove_file(marker.path());
                }
                None => {}
            }
        }
        let mut state = self.state.lock();
        let is_own = |identity| state.recent.iter().any(|(_, made)| *made == Some(identity));
        let others = marked.iter().filter(|(_, identity)| !is_own(**identity));
        let others = others.map(|(path, _)| path.clone()).collect();
        (state.marked, state.written) = (marked, 0);
        others
    }

    /// Marks what was made since the last time and is still there. The broker's threads cannot do
    /// this, because they may be another user's. Only the first failure is an error.
    pub fn save(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        state.release_aged();
        let first = state.recent.len() - std::mem::take(&mut state.unsaved);
        let unsaved: Vec<_> = state.recent.range(first..).cloned().collect();
        drop(state);
        for (path, identity) in unsaved {
            if let Some(identity) = identity.filter(|made| Identity::at(&path) == Some(*made)) {
                self.mark(path, identity);
            }
        }
        let mut state = self.state.lock();
        let spare = (state.recent.len() - state.unsaved).saturating_sub(RECENT);
        state.recent.drain(..spare);
        let failure = state.failure.take();
        if state.written > RECENT.max(state.marked.len() / 2) {
            drop(state);
            self.inherited();
        }
        failure.map_or(Ok(()), Err)
    }

    fn mark(&self, path: PathBuf, identity: Identity) {
        let write = || -> io::Result<()> {
            DirBuilder::new().recursive(true).mode(0o711).create(&self.markers)?;
            symlink(&path, self.marker(&path, identity))
        };
        let error = write().err().filter(|error| error.kind() != ErrorKind::AlreadyExists);
        let mut state = self.state.lock();
        if error.is_some() && !std::mem::replace(&mut state.has_failed, true) {
            state.failure = error;
        }
        state.marked.insert(path, identity);
        state.written += 1;
    }

    fn marker(&self, path: &Path, Identity { inode, born }: Identity) -> PathBuf {
        let hash = Sha256::new()
            .chain_update(inode.to_le_bytes())
            .chain_update(born.0.to_le_bytes())
            .chain_update(born.1.to_le_bytes())
            .chain_update(path.as_os_str().as_bytes());
        self.markers.join(hex::encode(&hash.finalize()[..16]))
    }
}

impl State {
    /// If there is no room for another, this waits for the oldest.
    fn release_aged(&mut self) {
        while let Some((until, _)) = self.young.front() {
            let left = until.saturating_duration_since(Instant::now());
            if !left.is_zero() && self.young.len() < MAX_YOUNG {
                return;
            }
            std::thread::sleep(left);
            self.young.pop_front();
        }
    }

    fn knows_name(&self, entry: &Path) -> bool {
        self.marked.contains_key(entry) || self.recent.iter().rev().any(|(path, _)| path == entry)
    }
}

impl Identity {
    fn of(object: BorrowedFd<'_>) -> Option<Self> {
        Self::find(object, Path::new(""), AtFlags::EMPTY_PATH)
    }

    fn at(path: &Path) -> Option<Self> {
        Self::find(CWD, path, AtFlags::SYMLINK_NOFOLLOW)
    }

    fn find(from: BorrowedFd<'_>, path: &Path, flags: AtFlags) -> Option<Self> {
        let found = statx(from, path, flags, StatxFlags::INO | StatxFlags::BTIME).ok()?;
        Some(Self { inode: found.stx_ino, born: (found.stx_btime.tv_sec, found.stx_btime.tv_nsec) })
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    fn owns(made: &Made, entry: &Path, path: &Path, file: &File) -> bool {
        made.owns(entry, path, Object::Held(file.as_fd()))
    }

    fn claim(made: &Made, path: &Path) {
        Claims { made, paths: vec![path] }.put(path, None);
    }

    #[test]
    fn a_later_run_owns_the_object_and_not_its_name() {
        let top = tempfile::tempdir().unwrap();
        let (markers, path) = (top.path().join("markers"), top.path().join("a.bak"));
        let (first, own) = (Made::new(markers.clone()), File::create(&path).unwrap());
        assert!(!owns(&first, &path, &path, &own));
        claim(&first, &path);
        first.save().unwrap();

        let later = Made::new(markers.clone());
        assert_eq!(later.inherited(), [&*path]);
        assert!(owns(&later, &path, &path, &own));
        fs::remove_file(&path).unwrap();
        assert!(!owns(&later, &path, &path, &File::create(&path).unwrap()));
        assert!(later.inherited().is_empty());
        assert_eq!(fs::read_dir(markers).unwrap().count(), 0);
    }

    #[test]
    fn a_strangers_file_is_not_mistaken_for_one_that_was_just_deleted() {
        let top = tempfile::tempdir().unwrap();
        let (made, path) = (Made::new(top.path().join("markers")), top.path().join("a.tmp"));
        for _ in 0..600 {
            let own = File::create(&path).unwrap();
            claim(&made, &path);
            assert!(owns(&made, &path, &path, &own));
            drop(own);
            fs::remove_file(&path).unwrap();
            assert!(!owns(&made, &path, &path, &File::create(&path).unwrap()));
            fs::remove_file(&path).unwrap();
        }
    }

    #[test]
    fn taking_the_name_of_a_deleted_folder_gives_none_of_its_files() {
        let top = tempfile::tempdir().unwrap();
        let folder = top.path().canonicalize().unwrap().join("work");
        let (made, path) = (Made::new(top.path().join("markers")), folder.join("file"));
        fs::create_dir(&folder).unwrap();
        let strangers = File::create(&path).unwrap();
        fs::remove_dir_all(&folder).unwrap();

        fs::create_dir(&folder).unwrap();
        claim(&made, &folder);
        assert!(!owns(&made, &folder, &path, &strangers));
        assert!(owns(&made, &folder, &path, &File::create(&path).unwrap()));
        assert!(!owns(&made, &folder, &path, &strangers));
    }
}
