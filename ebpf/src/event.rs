//! What the probes report.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

/// One finished syscall.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    /// When it returned, on the watcher's `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    /// The process, as the watcher's pid namespace numbers it.
    pub pid: u32,
    /// The thread, likewise.
    pub tid: u32,
    /// The syscall's number on this architecture.
    pub syscall: i64,
    /// 0 for success.
    pub errno: i32,
    pub kind: Kind,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kind {
    /// `created` and `directory` describe the opened file, so both are false after a failure.
    Open {
        path: Path,
        flags: i32,
        created: bool,
        directory: bool,
    },
    /// `mkdir` or `mknod`.
    Create {
        path: Path,
    },
    /// `path` is the new link, not what it points to.
    Symlink {
        path: Path,
    },
    Truncate {
        path: Path,
    },
    Delete {
        path: Path,
    },
    Rename {
        from: Path,
        to: Path,
    },
    Link {
        from: Path,
        to: Path,
    },
    /// A change of mode, owner, attributes or times. `follow`: through a final symlink.
    Metadata {
        path: Path,
        follow: bool,
    },
    /// A script's path always has a `rest`, unless it was run by descriptor.
    Exec {
        path: Path,
    },
    Connect(Address),
    /// A `sendmmsg` gives a further event wherever its destination changes.
    Send(Address),
    Bind(Address),
    /// The address that the socket is bound to.
    Listen(Address),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Path {
    /// Walked in the kernel, so free of symlinks. It is relative if the walk did not reach the
    /// root: see `truncated` and [`Presence::Pathless`].
    pub base: PathBuf,
    /// The syscall's own text, still to be resolved against `base`. It is absolute only when `base`
    /// is the process's root. `None` when `base` is the very object.
    pub rest: Option<OsString>,
    /// Something is missing: the start of a `base` that was too long or deep, or some or all of a
    /// `rest` that was too long or could not be read.
    pub truncated: bool,
    pub presence: Presence,
}

/// Whether a [`Path`]'s `base` can be found in the file system.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Linked,
    /// Deleted, and `base` is where it was. An `O_TMPFILE` file is `#INODE` in its folder.
    Unlinked,
    /// A pipe, a socket, a memfd, a bad descriptor, or a file outside the process's mounts. `base`
    /// is only the kernel's label for it, such as `memfd:name`, and may be empty.
    Pathless,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    Inet(SocketAddr),
    Unix(Path),
    /// Without the leading NUL.
    Abstract(Vec<u8>),
    /// The family of any other address, or of one that is incomplete. 0 if it could not be read.
    Other(u16),
}
