//! A tree's rules and leases, which its supervisor writes straight into the gate's memory.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Release, SeqCst};

use parking_lot::Mutex;

use super::layout::{
    self, FLAGS, GENERATION, HOLDER_SIZE, HOLDERS, HOLDERS_USED, LEASES, REFUSALS_BYTES, STAMP,
    TREE_SIZE, WORDS,
};
use super::refusals::Refusals;
use super::space::Space;
use super::{GateMaps, Lease, Rules};
use crate::error::{Cause, Error};
use crate::event::Event;
use crate::mapping::Mapping;
use crate::ring::Ring;

/// One tree of processes. Once this is dropped, the gate refuses them everything.
pub struct Confined {
    memory: Mapping,
    refusals: Mutex<Refusals>,
    generation: u64,
    /// None is given out twice, and none is 0.
    stamps: AtomicU64,
    space: Mutex<Space>,
    /// Absent when another process owns the gate.
    pub(super) gate_maps: Option<GateMaps>,
}

/// Leases that are in force until this is passed to [`Confined::release`].
#[must_use]
pub struct Hold {
    holder: Option<usize>,
    /// How many of the last leases did not fit, and so grant nothing.
    pub left_out: usize,
}

impl Confined {
    /// Puts `rules` in force for the tree that a [`GateMaps`] has admitted under this generation.
    pub fn from_descriptors(
        maps: [OwnedFd; 3],
        generation: u64,
        rules: &Rules,
    ) -> Result<Self, Error> {
        let words = layout::rules(rules).ok_or(Cause::TooManyRules)?;
        let [memory, _made, refusals] = maps;
        let refusals = Ring::new(refusals, REFUSALS_BYTES).map_err(Cause::Memory)?;
        let this = Self {
            memory: Mapping::writable(memory.as_fd(), 0, TREE_SIZE * 8).map_err(Cause::Memory)?,
            refusals: Mutex::new(Refusals::new(refusals)),
            generation,
            stamps: AtomicU64::new(generation << 32),
            space: Mutex::new(Space::new(words.len())),
            gate_maps: None,
        };
        // The maps may have served an earlier tree of the same user's.
        this.write(HOLDERS_USED, &[0; WORDS - HOLDERS_USED]);
        this.write(WORDS, &words);
        this.write(FLAGS, &[layout::flags(rules)]);
        this.write(GENERATION, &[generation]);
        Ok(this)
    }

    /// Puts as many of `leases` in force as fit, from the first on. Makes no syscall.
    pub fn hold(&self, leases: &[Lease]) -> Hold {
        let mut space = self.space.lock();
        let gap = space.gap(leases.iter().map(layout::size).sum());
        let ends = leases.iter().scan(0, |end, lease| {
            *end += layout::size(lease);
            Some(*end)
        });
        let count = ends.take_while(|end| *end <= gap.len()).count();
        let words = layout::leases(&leases[..count], gap.start);
        let holder = (count > 0).then(|| space.take(gap.start..gap.start + words.len())).flatten();
        let Some(index) = holder else { return Hold { holder, left_out: leases.len() } };
        self.write(WORDS + gap.start, &words);
        self.write(field(index, LEASES), &[layout::span(gap.start, count)]);
        // Last, so that the gate reads nothing that is half written.
        self.write(field(index, STAMP), &[self.stamps.fetch_add(1, SeqCst)]);
        self.words()[HOLDERS_USED].store(space.holders_used() as u64, SeqCst);
        Hold { holder, left_out: leases.len() - count }
    }

    /// Ends a hold of this tree's. Makes no syscall.
    pub fn release(&self, hold: Hold) {
        let Some(index) = hold.holder else { return };
        let mut space = self.space.lock();
        self.words()[field(index, STAMP)].store(0, SeqCst);
        space.give_back(index);
        self.write(HOLDERS_USED, &[space.holders_used() as u64]);
    }

    /// If the gate refused this event's one path, puts the very object in place of the syscall's
    /// text. Pass each of the tree's events, in order. Makes no syscall.
    pub fn correct(&self, event: &mut Event) {
        self.refusals.lock().correct(self.generation, event);
    }

    fn words(&self) -> &[AtomicU64] {
        self.memory.words()
    }

    fn write(&self, start: usize, values: &[u64]) {
        let words = self.words()[start..].iter();
        words.zip(values).for_each(|(word, value)| word.store(*value, Release));
    }
}

impl Drop for Confined {
    fn drop(&mut self) {
        let _ = self.words()[GENERATION].compare_exchange(self.generation, 0, SeqCst, SeqCst);
    }
}

fn field(holder: usize, field: usize) -> usize {
    HOLDERS + holder * HOLDER_SIZE + field
}
