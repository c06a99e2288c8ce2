//! Which watch holds each slot: `struct slot` in `track.h`.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use libbpf_rs::{MapCore, MapHandle};
use parking_lot::Mutex;

use crate::mapping::Mapping;

/// The slot whose maps are built into the probes. It is given out once, since they cannot be replaced.
pub const FIRST: u32 = 0;

pub struct Slots {
    table: Mapping,
    /// The last is given out next.
    free: Mutex<Vec<u32>>,
    generations: AtomicU64,
}

impl Slots {
    pub fn new(map: &MapHandle) -> io::Result<Self> {
        let count = map.max_entries();
        Ok(Self {
            table: Mapping::writable(map.as_fd(), 0, count as usize * 8)?,
            free: Mutex::new((FIRST..count).rev().collect()),
            generations: AtomicU64::new(1),
        })
    }

    pub fn claim(&self) -> Option<u32> {
        self.free.lock().pop()
    }

    /// Gives a new `struct ticket`. Tasks that hold an older one are ignored.
    pub fn issue(&self, slot: u32) -> Vec<u8> {
        let generation = self.generations.fetch_add(1, SeqCst);
        self.table.words()[slot as usize].store(generation, SeqCst);
        [u64::from(slot).to_ne_bytes(), generation.to_ne_bytes()].concat()
    }

    /// Makes the probes ignore the slot's tasks.
    pub fn revoke(&self, slot: u32) {
        self.table.words()[slot as usize].store(0, SeqCst);
    }

    /// Offers a revoked slot to later watches. No probe may still be using it.
    pub fn recycle(&self, slot: u32) {
        self.free.lock().push(slot);
    }
}
