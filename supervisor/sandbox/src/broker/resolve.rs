//! Finds the object that a caller's path names, and holds it, so that what is judged is what is used.
//!
//! The kernel never follows a symlink here, because it would read `/proc/self` as the broker's own.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use mcpbox_decide::files::Access;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, open, openat, openat2, readlinkat};
use nix::sys::stat::{FileStat, Mode, fstat, lstat};
use nix::unistd::geteuid;

use super::Trap;
use super::namespaces::identity;
use crate::{Need, made, paths};

const MAX_LINKS: usize = 40;
const HANDLE: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// A path argument: the descriptor that it starts from, and the address of its text.
#[derive(Clone, Copy)]
pub struct Named {
    pub start: RawFd,
    /// `None` names the descriptor itself.
    pub text: Option<u64>,
    pub last: Last,
    /// Whether empty text names the descriptor too.
    pub may_be_empty: bool,
}

/// What to do with a symlink in the last place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Last {
    Follow,
    /// Follows it unless a slash comes after it, since a file is to be created.
    File,
    /// Keeps it unless a slash comes after it.
    Keep,
    /// Always keeps it: the syscall acts on a folder's entry.
    Entry,
}

pub struct Found {
    /// Relative for a pipe, a socket or a memfd, which have no path.
    pub path: PathBuf,
    /// Absent for `/`, `.`, `..` and descriptors.
    pub entry: Option<Entry>,
    pub object: Option<Object>,
    pub ends_in_slash: bool,
}

pub struct Entry {
    pub folder: OwnedFd,
    pub name: OsString,
}

pub struct Object {
    pub fd: OwnedFd,
    pub stat: FileStat,
}

/// Why a path leads nowhere, with as much of it as is known.
pub struct Miss {
    pub errno: Errno,
    pub path: PathBuf,
    /// It does lead somewhere, but too deep to name.
    pub truncated: bool,
}

/// The broker's own `/proc/self/fd`, through which a held object is named and reopened.
pub struct OwnDescriptors {
    pub folder: OwnedFd,
    proc_device: u64,
}

enum Link {
    Text(Vec<u8>),
    /// One of the caller's own descriptors, or its working directory.
    Object(OwnedFd),
}

impl Trap<'_> {
    pub fn find(&self, named: Named) -> Result<Found, Miss> {
        self.find_as(named, self.text_of(named)?)
    }

    pub fn text_of(&self, named: Named) -> nix::Result<Option<Vec<u8>>> {
        named.text.map(|address| self.caller.read_text(address)).transpose()
    }

    /// `text` is from [`Self::text_of`].
    pub fn find_as(&self, named: Named, text: Option<Vec<u8>>) -> Result<Found, Miss> {
        match text {
            Some(text) if !text.is_empty() => self.walk(named.start, text, named.last),
            Some(_) if !named.may_be_empty => Err(Errno::ENOENT.into()),
            _ => self.found_by_descriptor(self.caller.descriptor(named.start)?, false),
        }
    }

    /// Finds a path that has been read already, from the caller's working directory.
    pub fn find_text(&self, text: &[u8], last: Last) -> Result<Found, Miss> {
        self.walk(libc::AT_FDCWD, text.to_vec(), last)
    }

    fn walk(&self, start: RawFd, mut text: Vec<u8>, last: Last) -> Result<Found, Miss> {
        let is_relative = !text.starts_with(b"/");
        let mut start = is_relative.then(|| self.caller.descriptor(start)).transpose()?;
        let root = self.own_root()?;
        let mut links = 0;
        while links <= MAX_LINKS {
            // Under a root of the caller's own, the walk takes one name at a time, to stop at that root.
            if let Some(root) = &root {
                let is_root = |at: &OwnedFd| fstat(at).map(identity) == fstat(root).map(identity);
                if text.starts_with(b"/") {
                    (text, start) =
                        ([b".", &*text].concat(), Some(root.try_clone().or(Err(Errno::EMFILE))?));
                }
                while let Some(rest) = text.strip_prefix(b"./").filter(|it| !it.is_empty()) {
                    let slashes = rest.iter().take_while(|&&byte| byte == b'/').count();
                    text = if slashes == rest.len() { b".".into() } else { rest[slashes..].into() };
                }
                if (text == b".." || text.starts_with(b"../"))
                    && start.as_ref().is_some_and(is_root)
                {
                    text.remove(0);
                    continue;
                }
            }
            let from = start.as_ref().map_or(AT_FDCWD, AsFd::as_fd);
            let lost = |errno| self.lost(errno, start.as_ref(), &text);
            let (folder, name, rest) = descend(from, &text, root.is_some()).map_err(lost)?;
            let ends_in_slash = text.ends_with(b"/");
            let is_last = rest.iter().all(|&byte| byte == b'/');
            if is_last && matches!(name, b"" | b"." | b"..") {
                let object =
                    openat(folder, if name == b".." { ".." } else { "." }, HANDLE, Mode::empty());
                return self.found_by_descriptor(object.map_err(lost)?, true);
            }
            let entry = Entry { folder, name: OsStr::from_bytes(name).to_owned() };
            let object = entry.object().map_err(lost)?;
            let follows = match last {
                _ if !is_last => true,
                Last::Follow => true,
                Last::File => !ends_in_slash,
                Last::Keep => ends_in_slash,
                Last::Entry => false,
            };
            let link = object.as_ref().filter(|object| follows && object.is(libc::S_IFLNK));
            links += usize::from(link.is_some() || root.is_none());
            match link.map(|link| self.read_link(&entry, link)).transpose().map_err(lost)? {
                Some(Link::Text(target)) => {
                    (text, start) = ([&target, rest].concat(), Some(entry.folder))
                }
                Some(Link::Object(fd)) if is_last => {
                    return self.found_by_descriptor(fd, ends_in_slash);
                }
                Some(Link::Object(fd)) => (text, start) = ([b".", rest].concat(), Some(fd)),
                None if !is_last => {
                    let folder = object.ok_or_else(|| lost(Errno::ENOENT))?;
                    (text, start) = ([b".", rest].concat(), Some(folder.fd));
                }
                None => {
                    let path = self.name(self.path_of(&entry.folder)?.join(&entry.name))?;
                    let found = Found { path, entry: Some(entry), object, ends_in_slash };
                    // There a name that is missing cannot be created either.
                    let is_lost = found.object.is_none() && found.path.starts_with("/proc");
                    return if is_lost { Err(found.miss(Errno::ENOENT)) } else { Ok(found) };
                }
            }
        }
        Err(self.lost(Errno::ELOOP, start.as_ref(), &text))
    }

    fn read_link(&self, entry: &Entry, link: &Object) -> nix::Result<Link> {
        if link.stat.st_dev == self.broker.descriptors.proc_device {
            let folder = self.path_of(&entry.folder).map_err(|miss| miss.errno)?;
            let (process, tid) = (self.caller.process(), self.caller.tid);
            if folder == Path::new("/proc") && entry.name == "self" {
                return Ok(Link::Text(process.to_string().into()));
            } else if folder == Path::new("/proc") && entry.name == "thread-self" {
                return Ok(Link::Text(format!("{process}/task/{tid}").into()));
            } else if paths::proc_entry(&folder).is_some_and(|(id, _)| self.caller.is_own(id)) {
                return openat(&entry.folder, &*entry.name, HANDLE, Mode::empty())
                    .map(Link::Object);
            }
        }
        // The kernel's protected_symlinks: in a folder like /tmp, a stranger's link is not followed.
        if link.stat.st_uid != geteuid().as_raw() {
            let folder = fstat(&entry.folder)?;
            let shared = libc::S_ISVTX | libc::S_IWOTH;
            if folder.st_mode & shared == shared && folder.st_uid != link.stat.st_uid {
                return Err(Errno::EACCES);
            }
        }
        Ok(Link::Text(readlinkat(&link.fd, "")?.into_vec()))
    }

    fn found_by_descriptor(&self, fd: OwnedFd, ends_in_slash: bool) -> Result<Found, Miss> {
        let object = Object { stat: fstat(&fd)?, fd };
        let mut path = self.path_of(&object.fd)?;
        // A file that is gone is judged by where it was. The suffix may also be part of a name.
        if let Some(former) = path.as_os_str().as_bytes().strip_suffix(b" (deleted)")
            && !lstat(&path).is_ok_and(|there| object.is_same(&there))
        {
            let pathless = former.strip_prefix(b"/").filter(|name| name.starts_with(b"memfd:"));
            path = OsStr::from_bytes(pathless.unwrap_or(former)).into();
        }
        Ok(Found { path: self.name(path)?, entry: None, object: Some(object), ends_in_slash })
    }

    fn path_of(&self, fd: &OwnedFd) -> Result<PathBuf, Miss> {
        match readlinkat(&self.broker.descriptors.folder, &*fd.as_raw_fd().to_string()) {
            Ok(path) => Ok(path.into()),
            Err(_) => Err(Miss { errno: Errno::EACCES, path: "...".into(), truncated: true }),
        }
    }

    /// The name by which policies know a resolved path.
    fn name(&self, path: PathBuf) -> Result<PathBuf, Miss> {
        if path.as_os_str().len() >= libc::PATH_MAX as usize {
            return Err(Miss { errno: Errno::EACCES, path, truncated: true });
        }
        Ok(paths::own_proc_as_self(path, |id| self.caller.is_own(id)))
    }

    /// The text held no symlink up to where it failed, so it can be read as it stands.
    fn lost(&self, errno: Errno, start: Option<&OwnedFd>, text: &[u8]) -> Miss {
        let mut path = start.and_then(|start| self.path_of(start).ok()).unwrap_or_default();
        for step in Path::new(OsStr::from_bytes(text)).components() {
            match step {
                Component::ParentDir => _ = path.pop(),
                Component::CurDir => {}
                step => path.push(step),
            }
        }
        Miss {
            errno,
            path: paths::own_proc_as_self(path, |id| self.caller.is_own(id)),
            truncated: false,
        }
    }
}

/// Walks up to the first symlink, or else up to the last name. Returns the folder reached, the
/// next name, and the text after that name.
fn descend<'a>(
    start: BorrowedFd,
    text: &'a [u8],
    one_name: bool,
) -> nix::Result<(OwnedFd, &'a [u8], &'a [u8])> {
    let how =
        OpenHow::new().flags(HANDLE | OFlag::O_DIRECTORY).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    let first = text.iter().position(|&byte| byte == b'/').filter(|_| one_name);
    let mut lead = &text[..first.unwrap_or(text.len())];
    loop {
        let name_end =
            lead.iter().rposition(|&byte| byte != b'/').map_or(lead.len(), |last| last + 1);
        let name_start =
            lead[..name_end].iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        lead = &text[..name_start];
        // A link's target and what follows the link can together be too long for one step.
        if lead.len() >= libc::PATH_MAX as usize && lead.iter().any(|&byte| byte != b'/') {
            continue;
        }
        match openat2(start, if lead.is_empty() { &b"."[..] } else { lead }, how) {
            Ok(folder) => return Ok((folder, &text[name_start..name_end], &text[name_end..])),
            // A symlink lies somewhere in `lead`: try with one name less.
            Err(Errno::ELOOP) if lead.iter().any(|&byte| byte != b'/') => {}
            Err(errno) => return Err(errno),
        }
    }
}

/// `object` is what is at `path`, if anything is.
pub fn need<'a>(path: &'a Path, access: Access, object: Option<&'a Object>) -> Need<'a> {
    let object = object.map_or(made::Object::Vacant, |it| made::Object::Held(it.fd.as_fd()));
    Need { path, access, object }
}

impl Found {
    pub fn need(&self, access: Access) -> Need<'_> {
        need(&self.path, access, self.object.as_ref())
    }

    pub fn miss(&self, errno: Errno) -> Miss {
        Miss { errno, path: self.path.clone(), truncated: false }
    }

    /// The object, for a syscall that needs one to be there.
    pub fn existing(&self) -> Result<&Object, Miss> {
        match &self.object {
            None => Err(self.miss(Errno::ENOENT)),
            Some(file) if self.ends_in_slash && !file.is(libc::S_IFDIR) => {
                Err(self.miss(Errno::ENOTDIR))
            }
            Some(object) => Ok(object),
        }
    }
}

impl Entry {
    /// What is there now, a symlink included.
    pub fn object(&self) -> nix::Result<Option<Object>> {
        match openat(&self.folder, &*self.name, HANDLE | OFlag::O_NOFOLLOW, Mode::empty()) {
            Ok(fd) => Ok(Some(Object { stat: fstat(&fd)?, fd })),
            Err(Errno::ENOENT) => Ok(None),
            Err(errno) => Err(errno),
        }
    }
}

impl Object {
    pub fn is(&self, kind: libc::mode_t) -> bool {
        self.stat.st_mode & libc::S_IFMT == kind
    }

    /// A path that leads to this very object, for the syscalls that take no handle.
    pub fn pinned_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.fd.as_raw_fd()).into()
    }

    pub fn is_same(&self, other: &FileStat) -> bool {
        (self.stat.st_dev, self.stat.st_ino) == (other.st_dev, other.st_ino)
    }
}

impl OwnDescriptors {
    pub fn open() -> nix::Result<Self> {
        let folder = open("/proc/self/fd", HANDLE, Mode::empty())?;
        Ok(Self { proc_device: fstat(&folder)?.st_dev, folder })
    }
}

impl From<Errno> for Miss {
    fn from(errno: Errno) -> Self {
        Self { errno, path: PathBuf::new(), truncated: false }
    }
}
