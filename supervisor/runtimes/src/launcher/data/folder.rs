//! Changes files below a folder in which a running server could swap in a link. None is followed.

#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, linkat, unlinkat};

const FOLDER: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);
pub const DRAFT: &str = ".mcpbox-draft";

#[derive(Clone)]
pub struct Folder {
    /// A real folder that no server can replace.
    base: PathBuf,
    pub path: PathBuf,
    /// Who gets what is made here.
    owner: (u32, u32),
}

/// A name in a [`Folder`], which need not exist.
#[derive(Clone, Copy)]
pub struct Entry<'a>(pub &'a Folder, pub &'a Path);

impl Folder {
    pub fn new(base: &Path, path: PathBuf, owner: &Path) -> io::Result<Self> {
        let owner = owner.metadata()?;
        Ok(Self { base: base.to_owned(), path, owner: (owner.uid(), owner.gid()) })
    }

    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        Self { path: self.path.join(name), ..self.clone() }
    }

    fn hand_over(&self, file: &File) -> io::Result<()> {
        let (uid, gid) = self.owner;
        if file.metadata()?.uid() == uid { Ok(()) } else { fchown(file, Some(uid), Some(gid)) }
    }
}

impl<'a> Entry<'a> {
    pub fn path(self) -> PathBuf {
        self.0.path.join(self.1)
    }

    fn name(self) -> &'a OsStr {
        self.1.file_name().unwrap_or_default()
    }

    fn parent(self, create: bool) -> io::Result<OwnedFd> {
        let path = self.path();
        let below = path.parent().and_then(|parent| parent.strip_prefix(&self.0.base).ok());
        let mut folder = open(&self.0.base, FOLDER, Mode::empty())?;
        for name in below.ok_or(Errno::EXDEV)? {
            // If this fails for another reason than that it exists, so does the open.
            let is_new = create && mkdirat(&folder, name, Mode::S_IRWXU).is_ok();
            let inner = File::from(openat(&folder, name, FOLDER, Mode::empty())?);
            if is_new {
                self.0.hand_over(&inner)?;
            }
            folder = inner.into();
        }
        Ok(folder)
    }

    fn open(self) -> io::Result<File> {
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let file = File::from(openat(self.parent(false)?, self.name(), flags, Mode::empty())?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(ErrorKind::InvalidInput.into()) }
    }

    /// Makes this another name of `from`, in one step.
    pub fn link(self, from: Entry) -> io::Result<()> {
        let source = from.parent(false)?;
        self.replace(|folder| Ok(linkat(source, from.name(), folder, DRAFT, AtFlags::empty())?))
    }

    pub fn copy(self, from: Entry) -> io::Result<()> {
        let mut source = from.open()?;
        let metadata = source.metadata()?;
        self.replace(|folder| {
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            let mut copy = File::from(openat(folder, DRAFT, flags, Mode::S_IRUSR)?);
            io::copy(&mut source, &mut copy)?;
            self.0.hand_over(&copy)?;
            copy.set_permissions(Permissions::from_mode(metadata.mode() & 0o777))?;
            copy.set_modified(metadata.modified()?)?;
            copy.sync_data()
        })
    }

    fn replace(self, draft: impl FnOnce(&OwnedFd) -> io::Result<()>) -> io::Result<()> {
        let folder = self.parent(true)?;
        let discard = || _ = unlinkat(&folder, DRAFT, UnlinkatFlags::NoRemoveDir);
        discard();
        let done =
            draft(&folder).and_then(|()| Ok(renameat(&folder, DRAFT, &folder, self.name())?));
        discard();
        done
    }

    pub fn remove(self) -> io::Result<()> {
        Ok(unlinkat(self.parent(false)?, self.name(), UnlinkatFlags::NoRemoveDir)?)
    }

    pub fn has_bytes_of(self, other: Entry) -> io::Result<bool> {
        let (first, second) = (self.open()?, other.open()?);
        if first.metadata()?.len() != second.metadata()?.len() {
            return Ok(false);
        }
        let (mut first, mut second) = (BufReader::new(first), BufReader::new(second));
        loop {
            let (a, b) = (first.fill_buf()?, second.fill_buf()?);
            let length = a.len().min(b.len());
            if length == 0 || a[..length] != b[..length] {
                return Ok(a.is_empty() && b.is_empty());
            }
            first.consume(length);
            second.consume(length);
        }
    }

    /// Whether some process has it open, and would go on writing to a replaced file.
    pub fn is_in_use(self) -> bool {
        const F_SETSIG: libc::c_int = 10;
        let Ok(file) = self.open() else { return false };
        // The kernel refuses a write lease on an open file. Breaking one would send SIGIO, which
        // kills, so a signal that is ignored is chosen first.
        // SAFETY: both commands take an integer, and `file` keeps the descriptor open.
        let refused = unsafe {
            libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
                && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) != 0
        };
        refused && Errno::last() == Errno::EAGAIN
    }
}
