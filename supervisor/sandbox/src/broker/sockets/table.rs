//! The sockets that the broker has made for a sandbox, by inode.
//!
//! The broker keeps its own descriptor for each until it is connected or listening, and acts on
//! that. So no swap of the server's descriptors can change which socket is used.

use std::collections::{HashMap, HashSet};
use std::iter::once_with;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use mcpbox_egress::{Address, Datagram, DatagramHandle, Relayed, Tie};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::Pid;
use parking_lot::Mutex;
use socket2::Socket;

use crate::procfs::{descendants_of, sockets_of};

const MAX_DESCRIPTORS: u64 = 1 << 16;
const FIRST_SWEEP: usize = 32;

/// A socket that was used more recently may be on its way to another process.
pub const SETTLED: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub enum Kept {
    Stream(Arc<Stream>),
    Datagram(Arc<DatagramHandle>),
    Relayed(Arc<Relayed>),
    /// Connected or listening under a call's grant.
    Tied {
        _tie: Tie,
    },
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
    descriptors: usize,
    after_last_sweep: usize,
}

struct Entry {
    kept: Kept,
    descriptors: usize,
    /// The last process that was seen to use it.
    owner: u32,
    kept_until: Instant,
}

impl Kept {
    pub fn datagram(&self) -> Option<&Datagram> {
        match self {
            Self::Datagram(handle) => Some(&handle.socket),
            _ => None,
        }
    }

    /// How many of mcpbox's it may stand for.
    fn descriptors(&self) -> usize {
        match self {
            Self::Stream(_) | Self::Tied { .. } => 1,
            Self::Relayed(relayed) if relayed.has_connected() => 2,
            Self::Relayed(_) | Self::Datagram(_) => 3,
        }
    }
}

impl Table {
    /// The server must hold the socket by now.
    pub fn insert(&self, inode: u64, owner: u32, kept: Kept) {
        let (descriptors, kept_until) = (kept.descriptors(), Instant::now() + SETTLED);
        let mut entries = self.0.lock();
        entries.remove(inode);
        entries.descriptors += descriptors;
        entries.by_inode.insert(inode, Entry { kept, descriptors, owner, kept_until });
    }

    pub fn get(&self, inode: u64, owner: impl FnOnce() -> u32) -> Option<Kept> {
        let mut entries = self.0.lock();
        let entry = entries.by_inode.get_mut(&inode)?;
        (entry.owner, entry.kept_until) = (owner(), Instant::now() + SETTLED);
        Some(entry.kept.clone())
    }

    pub fn remove(&self, inode: u64) {
        self.0.lock().remove(inode);
    }

    pub fn has_doubled(&self) -> bool {
        let entries = self.0.lock();
        entries.descriptors >= FIRST_SWEEP.max(2 * entries.after_last_sweep)
    }

    /// Some of mcpbox's descriptors are left for the server's files, and for the log.
    pub fn is_full(&self) -> bool {
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
        let reserve = (limit / 8).max(96).min(limit / 2);
        self.0.lock().descriptors as u64 >= MAX_DESCRIPTORS.min(limit - reserve)
    }

    /// Drops the sockets that no process beneath `root` holds. `close` is not trapped, so the only
    /// way to learn of one is to look.
    pub fn sweep(&self, root: Pid) {
        let (mut entries, began) = (self.0.lock(), Instant::now());
        let mut closed: HashMap<_, _> = (entries.by_inode.iter())
            .filter(|(_, entry)| entry.kept_until <= began)
            .map(|(&inode, entry)| (inode, entry.owner))
            .collect();
        let owners: HashSet<_> = closed.values().copied().collect();
        // A second look finds a socket that moved to a child, or to another number, meanwhile.
        let all = once_with(|| descendants_of(root)).flatten().map(|it| it.as_raw() as u32);
        for process in owners.into_iter().chain(all) {
            let Some(open) = sockets_of(Pid::from_raw(process as i32)) else { return };
            open.iter().for_each(|inode| _ = closed.remove(inode));
            if closed.is_empty() {
                break;
            }
        }
        entries.by_inode.retain(|inode, _| !closed.contains_key(inode));
        entries.descriptors = entries.by_inode.values().map(|entry| entry.descriptors).sum();
        entries.after_last_sweep = entries.descriptors;
    }
}

impl Entries {
    fn remove(&mut self, inode: u64) {
        self.descriptors -= self.by_inode.remove(&inode).map_or(0, |entry| entry.descriptors);
    }
}
