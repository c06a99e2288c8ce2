//! Opening files, and running them.

use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use mcpbox_decide::files::{Access, Rights};
use mcpbox_decide::{Decision, Denial, Op};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::sys::stat::{Mode, makedev};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};

use super::listener::Reply;
use super::resolve::{Entry, Found, Last, Miss, Named, Object, need};
use super::{Answer, Trap};
use crate::classify_open;
use crate::paths::PROC_SELF;

/// How often an open starts again because somebody else created its file first.
const ATTEMPTS: usize = 8;

/// The broker's copy must not become its terminal, or pass to a program that mcpbox starts.
const OWN_FLAGS: OFlag = OFlag::O_NOCTTY.union(OFlag::O_CLOEXEC);
const CHANGES: OFlag = OFlag::O_ACCMODE.union(OFlag::O_CREAT).union(OFlag::O_TRUNC);

impl Trap<'_> {
    pub fn open(&self, mut named: Named, flags: i32, mode: u64) -> Answer {
        let flags = OFlag::from_bits_retain(flags);
        // A handle gives no access, and cannot be injected.
        if flags.contains(OFlag::O_PATH) {
            return Ok(Reply::Continue);
        }
        if is_invalid(flags) {
            return Err(Errno::EINVAL);
        }
        self.broker.fifos.outlast_dead(&self.broker.listener);
        let exclusive = flags.contains(OFlag::O_CREAT | OFlag::O_EXCL);
        let follows = !exclusive && !flags.contains(OFlag::O_NOFOLLOW);
        named.last = match (flags.contains(OFlag::O_CREAT), follows) {
            (false, true) => Last::Follow,
            (false, false) => Last::Keep,
            (true, true) => Last::File,
            (true, false) => Last::Entry,
        };
        let mut answer = Err(Errno::EEXIST);
        for _ in 0..if exclusive { 1 } else { ATTEMPTS } {
            answer = self.open_once(named, flags, mode);
            if !matches!(answer, Err(Errno::EEXIST)) {
                break;
            }
        }
        answer
    }

    /// `openat2`, whose flags are in memory.
    pub fn open_how(&self, named: Named, address: u64, size: u64) -> Answer {
        if size != 24 {
            return Err(if size < 24 { Errno::EINVAL } else { Errno::E2BIG });
        }
        let [flags, mode, resolve] = self.caller.read_words(address)?;
        let flags = i32::try_from(flags).map_err(|_| Errno::EINVAL)?;
        if flags & libc::O_PATH == 0 && resolve != 0 {
            // Callers fall back to checking by hand when the syscall seems to be missing.
            let resolve = ResolveFlag::from_bits(resolve).ok_or(Errno::EINVAL)?;
            if resolve.contains(ResolveFlag::RESOLVE_IN_ROOT) {
                return Err(Errno::ENOSYS);
            }
            // The other flags only ever refuse a path, so the kernel is asked whether they do.
            let text = self.caller.read_text(named.text.unwrap_or_default())?;
            let start = (!text.starts_with(b"/")).then(|| self.caller.descriptor(named.start));
            let start = start.transpose()?;
            let follow = OFlag::from_bits_retain(flags) & OFlag::O_NOFOLLOW;
            let how =
                OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC | follow).resolve(resolve);
            let probe = openat2(start.as_ref().map_or(AT_FDCWD, AsFd::as_fd), &text[..], how);
            if let Err(errno @ (Errno::ELOOP | Errno::EXDEV | Errno::EAGAIN)) = probe {
                return Err(errno);
            }
        }
        self.open(named, flags, mode)
    }

    fn open_once(&self, named: Named, flags: OFlag, mode: u64) -> Answer {
        let creates = flags.contains(OFlag::O_CREAT);
        let miss = |miss: Miss| {
            let (op, access) =
                classify_open(flags.bits(), creates && miss.errno == Errno::ENOENT, false);
            self.miss(op, access, miss)
        };
        let text = self.text_of(named).map_err(|errno| miss(errno.into()))?;
        if let Some(path) = text.as_deref().and_then(|text| self.plainly_readable(text, flags)) {
            let judgement = self.judge().path(path, Access::Read);
            return self.settle(self.seen(Op::Read, path, judgement), || Ok(Reply::Continue));
        }
        let found = self.find_as(named, text).map_err(miss)?;
        match (creates, &found.entry, &found.object) {
            (true, Some(_), _) if found.ends_in_slash => {
                return Err(miss(found.miss(Errno::EISDIR)));
            }
            (true, Some(entry), None) => return self.create(&found, entry, flags, mode),
            _ => {}
        }
        let object = found.existing().map_err(miss)?;
        if let Some(errno) = mismatch(object, flags) {
            return Err(miss(found.miss(errno)));
        }
        if flags.contains(OFlag::O_TMPFILE) {
            return self.create_unnamed(&found.path, object, flags, mode);
        }
        if !found.path.is_absolute() {
            return self.caller.waiting().and_then(|()| self.reopen(object, flags));
        }
        if let Some(answer) = self.open_terminal(&found.path, object, flags) {
            return answer;
        }
        let (op, access) = classify_open(flags.bits(), false, object.is(libc::S_IFDIR));
        let (mut judgement, _) = self.judge().objects(&[found.need(access)], None);
        judgement.is_users &= flags & OFlag::O_ACCMODE != OFlag::O_WRONLY;
        self.settle(self.seen(op, &found.path, judgement), || {
            if self.may_continue(&found.path, access.right(), flags) {
                return Ok(Reply::Continue);
            }
            // Whose entries in /proc a process may open is Landlock's to say, and the broker is
            // outside it.
            let in_proc = fstatfs(&object.fd)?.filesystem_type() == PROC_SUPER_MAGIC;
            if in_proc && !found.path.starts_with(PROC_SELF) && is_process_entry(&found.path) {
                return if access == Access::Write {
                    Err(Errno::EACCES)
                } else {
                    Ok(Reply::Continue)
                };
            }
            let is_id_map = ["uid_map", "gid_map"].iter().any(|it| found.path.ends_with(it));
            if in_proc && is_id_map && access == Access::Write && self.has_own_namespace("user") {
                return self.open_id_map(&found, flags);
            }
            self.reopen(object, flags)
        })
    }

    /// Most opens read a file that Landlock holds, by its real path. They can only continue, so
    /// nothing need be held while they are judged.
    fn plainly_readable<'t>(&self, text: &'t [u8], flags: OFlag) -> Option<&'t Path> {
        let path = Path::new(OsStr::from_bytes(text));
        let mut names = text.strip_prefix(b"/")?.split(|&byte| byte == b'/');
        let is_plain = !flags.intersects(CHANGES | OFlag::O_DIRECTORY)
            && names.all(|name| !matches!(name, b"" | b"." | b".."))
            && !path.starts_with("/proc")
            && self.landlock_allows(path, Rights::READ)
            && matches!(self.own_root(), Ok(None));
        // Opening it as a folder shows in one syscall that it is none, and lies behind no symlink.
        let as_folder = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        let is_no_folder = || openat2(AT_FDCWD, path, as_folder).err() == Some(Errno::ENOTDIR);
        // A path that goes on past a file gives that error too.
        (is_plain && is_no_folder() && path.exists()).then_some(path)
    }

    fn create(&self, found: &Found, entry: &Entry, flags: OFlag, mode: u64) -> Answer {
        let (judgement, claims) = self.judge().objects(&[found.need(Access::Write)], None);
        self.settle(self.seen(Op::Create, &found.path, judgement), || {
            if self.may_continue(&found.path, Rights::WRITE, flags) {
                return Ok(Reply::Continue);
            }
            // It was judged as a new file, so nothing that has appeared there since may be opened.
            let exclusive = flags | OFlag::O_EXCL | OWN_FLAGS;
            let mode = self.creation_mode(&entry.folder, mode)?;
            let file = openat(&entry.folder, &*entry.name, exclusive, mode)?;
            claims.put(&found.path, Some(file.as_fd()));
            Ok(inject(file, flags))
        })
    }

    fn create_unnamed(&self, folder: &Path, object: &Object, flags: OFlag, mode: u64) -> Answer {
        let path = folder.join("#unnamed");
        let (judgement, claims) = self.judge().objects(&[need(&path, Access::Write, None)], None);
        self.settle(self.seen(Op::Create, &path, judgement), || {
            let mode = self.creation_mode(&object.fd, mode)?;
            let file = openat(&object.fd, ".", flags | OWN_FLAGS, mode)?;
            claims.put(&path, Some(file.as_fd()));
            Ok(inject(file, flags))
        })
    }

    pub fn reopen(&self, object: &Object, flags: OFlag) -> Answer {
        // /dev/tty would be mcpbox's terminal. The caller's own is Landlock's to open.
        if object.is(libc::S_IFCHR) && object.stat.st_rdev == makedev(5, 0) {
            return Err(Errno::ENXIO);
        }
        let again = flags.difference(OFlag::O_CREAT | OFlag::O_NOFOLLOW) | OWN_FLAGS;
        let name = object.fd.as_raw_fd().to_string();
        let folder = &self.broker.descriptors.folder;
        let open = || Ok(inject(openat(folder, &*name, again, Mode::empty())?, flags));
        let waits =
            object.is(libc::S_IFIFO) && !flags.intersects(OFlag::O_NONBLOCK | OFlag::O_RDWR);
        if waits { self.wait_for_fifo(open) } else { open() }
    }

    /// Landlock holds a continued open, except that before ABI 3 it overlooks a truncation that
    /// comes with opening for reading. The flags that decide this are in a register.
    fn may_continue(&self, path: &Path, right: Rights, flags: OFlag) -> bool {
        let reads_only = flags & OFlag::O_ACCMODE == OFlag::O_RDONLY;
        !(reads_only && flags.contains(OFlag::O_TRUNC)) && self.landlock_allows(path, right)
    }

    /// Nobody can run a program for another process. So this check spares an honest server a
    /// mistake, while Landlock holds a hostile one to the union of its programs.
    pub fn exec(&self, named: Named) -> Answer {
        let miss = |miss| self.miss(Op::Exec, Access::Exec, miss);
        let found = self.find(named).map_err(miss)?;
        if !found.existing().map_err(miss)?.is(libc::S_IFREG) {
            return Err(miss(found.miss(Errno::EACCES)));
        }
        let judgement = match found.path.is_absolute() {
            true => self.judge().path(&found.path, Access::Exec),
            false => self.clock().place(Decision::Denied(Denial::NoGrant), None),
        };
        self.settle(self.seen(Op::Exec, &found.path, judgement), || Ok(Reply::Continue))
    }
}

/// Kernels differ on these flags, so this one is asked. It looks at them before the path.
fn is_invalid(flags: OFlag) -> bool {
    let is_doubtful = flags.contains(OFlag::O_CREAT | OFlag::O_DIRECTORY)
        || flags.intersects(OFlag::O_TMPFILE - OFlag::O_DIRECTORY);
    is_doubtful && openat(AT_FDCWD, "", flags, Mode::empty()).err() == Some(Errno::EINVAL)
}

/// The errors of an open whose flags do not fit the kind of object.
fn mismatch(object: &Object, flags: OFlag) -> Option<Errno> {
    let changes = flags.intersects(CHANGES);
    match object.stat.st_mode & libc::S_IFMT {
        _ if flags.contains(OFlag::O_CREAT | OFlag::O_EXCL) => Some(Errno::EEXIST),
        libc::S_IFDIR => (changes && !flags.contains(OFlag::O_TMPFILE)).then_some(Errno::EISDIR),
        _ if flags.contains(OFlag::O_DIRECTORY) => Some(Errno::ENOTDIR),
        libc::S_IFLNK => Some(Errno::ELOOP),
        _ => None,
    }
}

/// Whether a path on any mount of procfs could lie in a process's entry.
fn is_process_entry(path: &Path) -> bool {
    !path.starts_with("/proc") || crate::paths::proc_entry(path).is_some()
}

fn inject(fd: OwnedFd, flags: OFlag) -> Reply {
    Reply::Descriptor { fd, close_on_exec: flags.contains(OFlag::O_CLOEXEC) }
}
