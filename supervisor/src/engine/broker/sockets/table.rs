//! The sockets that the broker has made for a sandbox, by inode.
//!
//! The broker keeps its own descriptor for each until it is connected or listening, and acts on
//! that. So no swap of the server's descriptors can change which socket is used.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use parking_lot::Mutex;
use socket2::Socket;

use crate::egress::{Address, Datagram, DatagramHandle, Relayed};

/// More open sockets than this that are unconnected, relayed or for datagrams get EMFILE.
const MAX_SOCKETS: usize = 8192;
const FIRST_SWEEP: usize = 32;

/// A new socket may take this long to reach the server on a busy machine.
const DELIVERY: Duration = Duration::from_secs(5);

/// A socket that was used more recently may be on its way to another process.
const SETTLED: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub enum Kept {
    Stream(Arc<Stream>),
    Datagram(Arc<DatagramHandle>),
    Relayed(Relayed),
}

/// A socket that is neither connected nor listening.
pub struct Stream {
    pub socket: Socket,
    /// The address that the server asked to bind, if the broker bound it.
    pub bound: OnceLock<Address>,
}

#[derive(Default)]
pub struct Table(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_inode: HashMap<u64, Entry>,
    after_last_sweep: usize,
}

struct Entry {
    kept: Kept,
    /// The last process that was seen to use it.
    holder: u32,
    kept_until: Instant,
}

impl Kept {
    pub fn datagram(&self) -> Option<&Datagram> {
        match self {
            Self::Datagram(handle) => Some(&handle.socket),
            _ => None,
        }
    }
}

impl Table {
    pub fn insert(&self, inode: u64, holder: u32, kept: Kept) {
        let kept_until = Instant::now() + SETTLED;
        self.0.lock().by_inode.insert(inode, Entry { kept, holder, kept_until });
    }

    /// For a socket that the server does not hold yet.
    pub fn insert_new(&self, inode: u64, holder: u32, kept: Kept) {
        let kept_until = Instant::now() + DELIVERY;
        self.0.lock().by_inode.insert(inode, Entry { kept, holder, kept_until });
    }

    pub fn get(&self, inode: u64, holder: impl FnOnce() -> u32) -> Option<Kept> {
        let mut entries = self.0.lock();
        let entry = entries.by_inode.get_mut(&inode)?;
        (entry.holder, entry.kept_until) = (holder(), Instant::now() + SETTLED);
        Some(entry.kept.clone())
    }

    pub fn remove(&self, inode: u64) {
        self.0.lock().by_inode.remove(&inode);
    }

    /// Sweeps each time that the table has doubled.
    pub fn make_room(&self) -> nix::Result<()> {
        let mut entries = self.0.lock();
        if entries.by_inode.len() >= (2 * entries.after_last_sweep).clamp(FIRST_SWEEP, MAX_SOCKETS)
        {
            entries.sweep();
        }
        if entries.by_inode.len() < MAX_SOCKETS { Ok(()) } else { Err(Errno::EMFILE) }
    }

    /// Frees the ports of sockets that the server has closed.
    pub fn free_closed(&self) {
        std::thread::sleep(SETTLED);
        self.0.lock().sweep();
        // A datagram socket closes when its task has ended.
        std::thread::sleep(SETTLED);
    }
}

impl Entries {
    /// `close` is not trapped, so the only way to learn of one is to look.
    fn sweep(&mut self) {
        let began = Instant::now();
        let holders: HashSet<_> = self.by_inode.values().map(|entry| entry.holder).collect();
        let open: HashSet<_> = holders.into_iter().flat_map(open_sockets).collect();
        self.by_inode.retain(|inode, entry| open.contains(inode) || began < entry.kept_until);
        self.after_last_sweep = self.by_inode.len();
    }
}

fn open_sockets(process: u32) -> impl Iterator<Item = u64> {
    let links = std::fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    links.filter_map(|link| inode_of(&link.path()).ok())
}

/// The inode of the socket behind a link in `/proc/PID/fd`.
pub fn inode_of(link: &std::path::Path) -> nix::Result<u64> {
    let target = link.read_link().map_err(|_| Errno::EBADF)?;
    let inode = target.to_str().and_then(|text| text.strip_prefix("socket:[")?.strip_suffix(']'));
    inode.and_then(|inode| inode.parse().ok()).ok_or(Errno::ENOTSOCK)
}
