//! Changes to a file's mode, owner, times, attributes and length. Landlock covers none of them on
//! every kernel, so they never continue.

#![allow(unsafe_code)]

use std::ffi::CString;

use mcpbox_decide::Op;
use mcpbox_decide::files::Access;
use nix::NixPath;
use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Gid, Uid, fchownat, truncate};

use super::listener::Reply;
use super::resolve::{Named, Object};
use super::{Answer, Trap};

const MAX_ATTRIBUTE: u64 = 65_536;

/// Each field is the syscall's argument of that meaning. Names, values and times are addresses.
#[derive(Clone, Copy)]
pub enum Change {
    Mode(u64),
    Owner { user: u64, group: u64 },
    Times(Resolution, u64),
    SetAttribute { name: u64, value: u64, size: u64, flags: u64 },
    RemoveAttribute { name: u64 },
    Length(u64),
}

#[derive(Clone, Copy)]
pub enum Resolution {
    Seconds,
    Microseconds,
    Nanoseconds,
}

impl Trap<'_> {
    pub fn alter(&self, named: Named, change: Change) -> Answer {
        let (op, access) = match change {
            Change::Length(_) => (Op::Write, Access::Write),
            _ => (Op::Metadata, Access::Metadata),
        };
        if named.text.is_none() && self.caller.is_handle(named.start) {
            return Err(Errno::EBADF);
        }
        let miss = |miss| self.miss(op, access, miss);
        let found = self.find(named).map_err(miss)?;
        let object = found.existing().map_err(miss)?;
        let perform = || self.apply(object, change).map(|()| Reply::DONE);
        if !found.path.is_absolute() {
            return self.caller.waiting().and_then(|()| perform());
        }
        let judgement = self.judge_object(&found.path, object, access);
        self.settle(self.seen(op, &found.path, judgement), perform)
    }

    fn apply(&self, object: &Object, change: Change) -> nix::Result<()> {
        let path = object.pinned_path();
        let (folder, name) =
            (&self.broker.descriptors.folder, path.file_name().unwrap_or_default());
        match change {
            Change::Mode(_) if object.is(libc::S_IFLNK) => Err(Errno::EOPNOTSUPP),
            Change::Mode(mode) => {
                let mode = Mode::from_bits_truncate(mode as u32);
                fchmodat(folder, name, mode, FchmodatFlags::FollowSymlink)
            }
            Change::Owner { user, group } => {
                let (user, group) = (Uid::from_raw(user as u32), Gid::from_raw(group as u32));
                fchownat(&object.fd, "", Some(user), Some(group), AtFlags::AT_EMPTY_PATH)
            }
            Change::Times(resolution, address) => {
                let [accessed, modified] = self.read_times(resolution, address)?;
                utimensat(folder, name, &accessed, &modified, UtimensatFlags::FollowSymlink)
            }
            Change::SetAttribute { size, .. } if size > MAX_ATTRIBUTE => Err(Errno::E2BIG),
            Change::SetAttribute { name, value, size, flags } => {
                let (name, value) =
                    (self.read_name(name)?, self.caller.read(value, size as usize)?);
                // SAFETY: both strings end in NUL, and `value` is readable for its length.
                let set = path.with_nix_path(|path| unsafe {
                    let (bytes, flags) = (value.as_ptr().cast(), flags as i32);
                    libc::setxattr(path.as_ptr(), name.as_ptr(), bytes, value.len(), flags)
                });
                Errno::result(set?).map(drop)
            }
            Change::RemoveAttribute { name } => {
                let name = self.read_name(name)?;
                // SAFETY: both strings end in NUL and outlive the call.
                let removed = path.with_nix_path(|path| unsafe {
                    libc::removexattr(path.as_ptr(), name.as_ptr())
                });
                Errno::result(removed?).map(drop)
            }
            Change::Length(length) => truncate(&path, length as i64),
        }
    }

    fn read_name(&self, address: u64) -> nix::Result<CString> {
        CString::new(self.caller.read_text(address)?).map_err(|_| Errno::EINVAL)
    }

    fn read_times(&self, resolution: Resolution, address: u64) -> nix::Result<[TimeSpec; 2]> {
        let (words, scale) = match resolution {
            _ if address == 0 => return Ok([TimeSpec::UTIME_NOW; 2]),
            Resolution::Seconds => {
                let [accessed, modified] = self.caller.read_words(address)?;
                ([accessed, 0, modified, 0], 1)
            }
            Resolution::Microseconds => (self.caller.read_words(address)?, 1000),
            Resolution::Nanoseconds => (self.caller.read_words(address)?, 1),
        };
        let time = |at: usize| {
            TimeSpec::new(words[at] as i64, (words[at + 1] as i64).saturating_mul(scale))
        };
        Ok([time(0), time(2)])
    }
}
