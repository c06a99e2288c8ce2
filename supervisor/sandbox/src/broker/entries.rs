//! Making, removing, renaming and linking the entries of folders.

use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use mcpbox_decide::files::{Access, Rights};
use mcpbox_decide::{Decision, Denial, Observation, Op};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, RenameFlags, renameat2};
use nix::sys::stat::{SFlag, fstat, mkdirat, mknodat};
use nix::unistd::{UnlinkatFlags, linkat, symlinkat, unlinkat};
use parking_lot::{Condvar, Mutex};

use super::listener::Reply;
use super::resolve::{Entry, Found, Last, Miss, Named, Object};
use super::{Answer, Trap};
use crate::Need;
use crate::made::Claims;

/// A new entry, other than a file that is opened.
#[derive(Clone, Copy)]
pub enum New {
    Folder { mode: u64 },
    Node { mode: u64 },
    Symlink { target: u64 },
}

impl Trap<'_> {
    pub fn make(&self, named: Named, new: New) -> Answer {
        let access = match new {
            New::Folder { .. } => Access::MakeFolder,
            New::Node { .. } => Access::Write,
            New::Symlink { .. } => Access::Place,
        };
        let miss = |miss| self.miss(Op::Create, access, miss);
        let mut found = self.find(named).map_err(miss)?;
        // A link in the private home stands for its target, also before that exists.
        if access == Access::MakeFolder
            && found.object.as_ref().is_some_and(|it| it.is(libc::S_IFLNK))
            && self.clock().rules().files.decide(&found.path, Access::Remove, [])
                == Decision::Denied(Denial::HomeLink)
        {
            found = self.find(Named { last: Last::Follow, ..named }).map_err(miss)?;
        }
        let entry = vacant(&found, access == Access::MakeFolder).map_err(miss)?;
        let _lock = self.broker.folders.lock(&[entry])?;
        self.change(Op::Create, &[found.need(access)], |claims| {
            let Entry { folder, name } = entry;
            match new {
                New::Folder { mode } => mkdirat(folder, &**name, self.creation_mode(folder, mode)?),
                New::Symlink { target } => {
                    symlinkat(OsStr::from_bytes(&self.caller.read_text(target)?), folder, &**name)
                }
                New::Node { mode } => match SFlag::from_bits_truncate(mode as u32 & libc::S_IFMT) {
                    SFlag::S_IFCHR | SFlag::S_IFBLK => Err(Errno::EPERM),
                    kind => mknodat(folder, &**name, kind, self.creation_mode(folder, mode)?, 0),
                },
            }?;
            claims.put(&found.path, None);
            Ok(())
        })
    }

    pub fn remove(&self, named: Named, flags: i32) -> Answer {
        let text = self.text_of(named)?;
        let mut names = text.iter().flat_map(|text| text.rsplit(|&byte| byte == b'/'));
        let (how, no_entry) = match (flags, names.find(|name| !name.is_empty())) {
            (0, _) => (UnlinkatFlags::NoRemoveDir, Errno::EISDIR),
            (libc::AT_REMOVEDIR, Some(b".")) => (UnlinkatFlags::RemoveDir, Errno::EINVAL),
            (libc::AT_REMOVEDIR, Some(_)) => (UnlinkatFlags::RemoveDir, Errno::ENOTEMPTY),
            (libc::AT_REMOVEDIR, None) => (UnlinkatFlags::RemoveDir, Errno::EBUSY),
            _ => return Err(Errno::EINVAL),
        };
        let miss = |miss| self.miss(Op::Delete, Access::Remove, miss);
        let found = self.find_as(named, text).map_err(miss)?;
        found.existing().map_err(miss)?;
        let Entry { folder, name } =
            found.entry.as_ref().ok_or_else(|| miss(found.miss(no_entry)))?;
        self.change(Op::Delete, &[found.need(Access::Remove)], |_| unlinkat(folder, &**name, how))
    }

    pub fn rename(&self, from: Named, to: Named, flags: u32) -> Answer {
        let flags = RenameFlags::from_bits(flags).ok_or(Errno::EINVAL)?;
        if flags.contains(RenameFlags::RENAME_WHITEOUT) {
            return Err(Errno::EPERM);
        }
        let keeps = flags.contains(RenameFlags::RENAME_NOREPLACE);
        let exchanges = flags.contains(RenameFlags::RENAME_EXCHANGE);
        if keeps && exchanges {
            return Err(Errno::EINVAL);
        }
        let miss = |miss| self.miss(Op::Rename, Access::Move, miss);
        let (mut from, mut to) = (self.find(from).map_err(miss)?, self.find(to).map_err(miss)?);
        let (Some(source), Some(destination)) = (&from.entry, &to.entry) else {
            let errno = if keeps && from.entry.is_some() { Errno::EEXIST } else { Errno::EBUSY };
            return Err(miss(from.miss(errno)));
        };
        // A rename takes names, not objects. Under the lock, no file can turn into a folder.
        let _lock = self.broker.folders.lock(&[source, destination])?;
        (from.object, to.object) = (source.object()?, destination.object()?);
        // These errors come in the kernel's order.
        let moved = from.object.as_ref().ok_or_else(|| miss(from.miss(Errno::ENOENT)))?;
        if keeps && to.object.is_some() {
            return Err(miss(to.miss(Errno::EEXIST)));
        }
        let other = to.object.as_ref().filter(|_| exchanges);
        if exchanges && other.is_none() {
            return Err(miss(to.miss(Errno::ENOENT)));
        }
        let departure = other.map_or(Access::Move, arrival);
        self.change(Op::Rename, &[from.need(departure), to.need(arrival(moved))], |claims| {
            // It was judged as a new name, so nothing that has appeared there since may be replaced.
            let mut flags = flags;
            if to.object.is_none() && claims.has(&to.path) {
                flags |= RenameFlags::RENAME_NOREPLACE;
            }
            let (old, new) = (as_written(source, &from), as_written(destination, &to));
            renameat2(&source.folder, &*old, &destination.folder, &*new, flags)?;
            claims.put(&to.path, Some(moved.fd.as_fd()));
            if let Some(other) = other {
                claims.put(&from.path, Some(other.fd.as_fd()));
            }
            Ok(())
        })
    }

    pub fn link(&self, from: Named, to: Named) -> Answer {
        let miss = |miss| self.miss(Op::Link, Access::Move, miss);
        let from = self.find(from).map_err(miss)?;
        let (object, to) = (from.existing().map_err(miss)?, self.find(to).map_err(miss)?);
        let entry = vacant(&to, false).map_err(miss)?;
        if !from.path.is_absolute() {
            return Err(Errno::EXDEV);
        }
        let _lock = self.broker.folders.lock(&[entry])?;
        self.change(Op::Link, &[from.need(Access::Move), to.need(arrival(object))], |claims| {
            let follow = AtFlags::AT_SYMLINK_FOLLOW;
            linkat(AT_FDCWD, &object.pinned_path(), &entry.folder, &*entry.name, follow)?;
            claims.put(&to.path, Some(object.fd.as_fd()));
            Ok(())
        })
    }

    fn change(
        &self,
        op: Op,
        needs: &[Need<'_>],
        perform: impl FnOnce(&Claims<'_>) -> nix::Result<()>,
    ) -> Answer {
        let (first, second) = (needs[0].path, needs.get(1).map(|need| need.path));
        let (judgement, claims) = self.judge().objects(needs, None);
        let seen = self.seen(op, first, judgement);
        self.settle(Observation { to: second.map(Into::into), ..seen }, || {
            // The server fills its private folders unchecked, so nothing passes from there but by
            // copying. Programs do that when they see this error.
            let is_private = |path| self.clock().rules().files.is_private(path);
            if second.is_some_and(|second| is_private(first) != is_private(second)) {
                return Err(Errno::EXDEV);
            }
            let in_landlock = |Need { path, .. }: &Need<'_>| {
                path.parent().is_some_and(|folder| self.landlock_allows(folder, Rights::WRITE))
            };
            let changes_folder = second.is_some_and(|second| first.parent() != second.parent());
            if needs.iter().all(in_landlock)
                && (!changes_folder || self.broker.sandbox.landlock.can_move)
            {
                return Ok(Reply::Continue);
            }
            perform(&claims).map(|()| Reply::DONE)
        })
    }
}

fn vacant(found: &Found, for_folder: bool) -> Result<&Entry, Miss> {
    match (&found.entry, &found.object) {
        (Some(_), None) if found.ends_in_slash && !for_folder => Err(found.miss(Errno::ENOENT)),
        (Some(entry), None) => Ok(entry),
        _ => Err(found.miss(Errno::EEXIST)),
    }
}

/// With its slash, which a rename takes to ask for a folder, and never to follow a link.
fn as_written(entry: &Entry, found: &Found) -> OsString {
    [&*entry.name, OsStr::new(if found.ends_in_slash { "/" } else { "" })].join(OsStr::new(""))
}

fn arrival(object: &Object) -> Access {
    if object.is(libc::S_IFDIR) || object.is(libc::S_IFLNK) { Access::Place } else { Access::Move }
}

/// One lock for each folder, so that a stalled mount holds up nothing elsewhere.
#[derive(Default)]
pub struct FolderLocks {
    held: Mutex<Vec<(u64, u64)>>,
    released: Condvar,
}

struct FolderLock<'a> {
    locks: &'a FolderLocks,
    folders: Vec<(u64, u64)>,
}

impl FolderLocks {
    fn lock(&self, entries: &[&Entry]) -> nix::Result<FolderLock<'_>> {
        let identify = |entry: &&Entry| fstat(&entry.folder).map(|stat| (stat.st_dev, stat.st_ino));
        let folders = entries.iter().map(identify).collect::<nix::Result<Vec<_>>>()?;
        let mut held = self.held.lock();
        let taken = |held: &mut Vec<_>| folders.iter().any(|folder| held.contains(folder));
        self.released.wait_while(&mut held, taken);
        held.extend(&folders);
        Ok(FolderLock { locks: self, folders })
    }
}

impl Drop for FolderLock<'_> {
    fn drop(&mut self) {
        let mut held = self.locks.held.lock();
        held.retain(|folder| !self.folders.contains(folder));
        self.locks.released.notify_all();
    }
}
