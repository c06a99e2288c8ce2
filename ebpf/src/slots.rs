//! The table of watches that user space shares with the probes: `struct slot` in `track.h`.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use libbpf_rs::{MapCore, MapHandle};
use parking_lot::Mutex;

use crate::mapping::Mapping;

const GENERATION: usize = 0;
const LOST: usize = 1;
const WAKE: usize = 2;
const FIELDS: usize = 3;

/// The slot whose ring is built into the probes. It serves the first watch and is never reused,
/// since that ring may hold the first watch's records.
pub const FIRST: u32 = 0;

pub struct Slots {
    table: Mapping,
    /// The last is given out next.
    free: Mutex<Vec<u32>>,
    generations: AtomicU64,
}

/// A claim on a slot. Tasks that outlive their watch hold an old generation, and are ignored.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub slot: u32,
    generation: u64,
}

impl Ticket {
    /// As `struct ticket` in `track.h`.
    pub fn to_bytes(self) -> Vec<u8> {
        [u64::from(self.slot).to_ne_bytes(), self.generation.to_ne_bytes()].concat()
    }
}

impl Slots {
    pub fn new(map: &MapHandle) -> io::Result<Self> {
        let count = map.max_entries();
        Ok(Self {
            table: Mapping::writable(map.as_fd(), 0, count as usize * FIELDS * 8)?,
            free: Mutex::new((FIRST..count).rev().collect()),
            generations: AtomicU64::new(1),
        })
    }

    pub fn claim(&self) -> Option<Ticket> {
        let slot = self.free.lock().pop()?;
        let ticket = Ticket { slot, generation: self.generations.fetch_add(1, SeqCst) };
        self.field(ticket, LOST).store(0, SeqCst);
        self.field(ticket, WAKE).store(0, SeqCst);
        self.field(ticket, GENERATION).store(ticket.generation, SeqCst);
        Some(ticket)
    }

    /// Makes the probes ignore the ticket's tasks.
    pub fn revoke(&self, ticket: Ticket) {
        self.field(ticket, GENERATION).store(0, SeqCst);
    }

    /// Offers a revoked slot to later watches. No probe may still be using it.
    pub fn recycle(&self, ticket: Ticket) {
        self.free.lock().push(ticket.slot);
    }

    pub fn lost(&self, ticket: Ticket) -> u64 {
        self.field(ticket, LOST).load(SeqCst)
    }

    pub fn request_wake(&self, ticket: Ticket) {
        self.field(ticket, WAKE).store(1, SeqCst);
    }

    fn field(&self, ticket: Ticket, field: usize) -> &AtomicU64 {
        &self.table.words()[ticket.slot as usize * FIELDS + field]
    }
}
