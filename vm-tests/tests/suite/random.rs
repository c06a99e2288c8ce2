//! Random syscalls on a small tree, where names collide often.
//!
//! No path can leave the tree's parent: a link's target has no `..`, and a path has at most one,
//! and then starts from the working directory.

use fastrand::Rng;
use libc::*;
use mcpbox_testkit::{Value, json};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

/// Opened files are kept at these descriptors.
pub const SLOTS: [i32; 3] = [200, 201, 202];

pub struct Random(pub Rng);

pub fn syscall(name: &str, number: c_long, args: Value) -> Value {
    json!({ "name": name, "number": number, "args": args })
}

macro_rules! call {
    ($name:ident $(, $arg:expr)*) => { syscall(stringify!($name), $name, json!([$($arg),*])) };
}

impl Random {
    pub fn step(&mut self) -> Value {
        let ((at, path), (other_at, other)) = (self.place(), self.place());
        let (mode, slot) = (self.mode(), self.one(SLOTS));
        let link_flags = self.some(&[AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH], 4);
        // No grant covers this link itself, so it is only for what follows it.
        let link = format!("/proc/self/fd/{}", self.one(SLOTS));
        let followed = if self.0.u8(..12) == 0 { &link } else { &path };
        match self.0.u8(..32) {
            0..=7 => {
                let mut open = call!(SYS_openat, at, followed, self.open_flags(), mode);
                open["keep"] = slot.into();
                open
            }
            8..=11 => call!(SYS_mkdirat, at, path, mode | self.one([0o700, 0o700, 0])),
            12 => call!(SYS_mknodat, at, path, mode | self.one([S_IFIFO, S_IFREG, S_IFSOCK, 0])),
            13..=14 => call!(SYS_symlinkat, self.path(), at, path),
            15..=17 => call!(SYS_unlinkat, at, path, self.one([0, AT_REMOVEDIR])),
            18..=20 => {
                let flags = self.one([0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE]);
                call!(SYS_renameat2, at, path, other_at, other, flags)
            }
            21 => call!(SYS_linkat, at, path, other_at, other, 0),
            22 => call!(SYS_linkat, at, followed, other_at, other, AT_SYMLINK_FOLLOW),
            23 => call!(SYS_fchmodat, at, followed, mode),
            24 => call!(SYS_fchmod, slot, mode),
            25 => call!(SYS_fchownat, at, path, -1, self.one([-1, 12_345]), link_flags),
            26 => call!(SYS_utimensat, at, path, 0, link_flags),
            27 => call!(SYS_truncate, self.path(), self.0.u8(..)),
            28 => call!(SYS_write, slot, "text", 4),
            29 => call!(SYS_umask, self.one([0, 0o002, 0o022, 0o077, 0o027])),
            _ => {
                let name = self.one(["system.posix_acl_default", "system.posix_acl_access"]);
                let (acl, path) =
                    (self.acl(), if self.0.bool() { self.path() } else { ".".into() });
                match self.0.u8(..4) {
                    0 => call!(SYS_removexattr, path, name),
                    1 => call!(SYS_fsetxattr, slot, name, acl, acl.len(), 0),
                    _ => call!(SYS_setxattr, path, name, acl, acl.len(), 0),
                }
            }
        }
    }

    fn one<T: Copy, const N: usize>(&mut self, of: [T; N]) -> T {
        of[self.0.usize(..N)]
    }

    /// Each flag, with a chance of one in `rarity`.
    fn some(&mut self, flags: &[c_int], rarity: u8) -> c_int {
        flags.iter().filter(|_| self.0.u8(..rarity) == 0).fold(0, |all, flag| all | flag)
    }

    fn path(&mut self) -> String {
        let names: Vec<_> = (0..self.one([1, 1, 1, 2, 2, 3])).map(|_| self.one(NAMES)).collect();
        let ending = if self.0.u8(..8) == 0 { self.one(["/", "/.", "//"]) } else { "" };
        names.join("/") + ending
    }

    fn place(&mut self) -> (c_int, String) {
        match self.0.u8(..32) {
            0..=3 => (self.one(SLOTS), self.path()),
            4 => (self.one(SLOTS), self.one(["", "."]).into()),
            5 => (AT_FDCWD, format!("{}/../{}", self.one(NAMES), self.one(["", "a", "b"]))),
            _ => (AT_FDCWD, self.path()),
        }
    }

    fn mode(&mut self) -> mode_t {
        self.one([0o666, 0o777, 0o644, 0o755, 0o750, 0o700, 0o2775, 0o4711, 0o1777, 0o500])
    }

    /// No open waits, since it may be a FIFO's.
    fn open_flags(&mut self) -> c_int {
        let often = self.some(&[O_CREAT, O_CLOEXEC], 2);
        let seldom = self.some(&[O_EXCL, O_TRUNC, O_APPEND, O_NOFOLLOW, O_DIRECTORY], 6);
        let rarely = self.some(&[O_TMPFILE, O_PATH, O_SYNC, O_NOATIME], 16);
        self.one([O_RDONLY, O_WRONLY, O_RDWR]) | O_NONBLOCK | often | seldom | rarely
    }

    /// The owner, the group, a named group, the mask and others, as the kernel stores them.
    fn acl(&mut self) -> Vec<u8> {
        let entries = [(1_u16, u32::MAX), (4, u32::MAX), (8, 100), (16, u32::MAX), (32, u32::MAX)];
        let entries = entries.map(|(tag, id)| {
            let rights: u16 = if tag == 1 { 7 } else { self.0.u16(..8) };
            [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
        });
        [2_u32.to_le_bytes().into(), entries.concat()].concat()
    }
}
