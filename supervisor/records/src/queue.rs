//! The bounded queue between the message path and the writer.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::{Condvar, Mutex};

use super::record::{CallRef, Event, Ruling};

/// About a second of 50,000 small calls a second, to ride out a slow disk.
const MAX_BYTES: usize = 64 << 20;
const BATCH_TIME: Duration = Duration::from_millis(15);

pub enum Entry {
    Event(Event),
    /// A call whose arguments are still raw JSON.
    RawCall {
        call: Arc<CallRef>,
        method: String,
        args: String,
        ruling: Option<Ruling>,
    },
}

impl Entry {
    /// How many records are missing if this one is not kept.
    pub fn stands_for(&self) -> u64 {
        match self {
            Self::Event(Event::Lost(lost)) => lost.count,
            _ => 1,
        }
    }
}

#[derive(Default)]
pub struct Batch {
    pub entries: Vec<(SystemTime, Entry)>,
    /// Records that came after `entries` and did not fit.
    pub overflow: u64,
    pub last: bool,
}

#[derive(Default)]
struct State {
    batch: Batch,
    bytes: usize,
    writer_asleep: bool,
    is_held: bool,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    wake: Condvar,
}

impl Queue {
    /// Wakes the writer only for the first record after a quiet spell.
    pub fn push(&self, time: SystemTime, entry: Entry, heap_bytes: usize) {
        let bytes = size_of::<(SystemTime, Entry)>() + heap_bytes;
        let mut state = self.state.lock();
        if state.bytes + bytes > MAX_BYTES && !matches!(entry, Entry::Event(Event::RunEnd(_))) {
            state.batch.overflow = state.batch.overflow.saturating_add(entry.stands_for());
        } else {
            state.bytes += bytes;
            state.batch.entries.push((time, entry));
        }
        if std::mem::take(&mut state.writer_asleep) {
            drop(state);
            self.wake.notify_one();
        }
    }

    /// The writer gets nothing until [`Self::release`].
    pub fn hold(&self) {
        self.state.lock().is_held = true;
    }

    pub fn release(&self, time: SystemTime, first: Entry) {
        let mut state = self.state.lock();
        state.batch.entries.insert(0, (time, first));
        state.is_held = false;
        self.wake.notify_one();
    }

    pub fn close(&self) {
        self.state.lock().batch.last = true;
        self.wake.notify_one();
    }

    /// Lets records gather for a moment; if none do, sleeps until one comes.
    pub fn next_batch(&self) -> Batch {
        let gathering = |state: &mut State| !state.batch.last && state.bytes < MAX_BYTES / 16;
        let mut state = self.state.lock();
        self.wake.wait_while_for(&mut state, gathering, BATCH_TIME);
        let is_empty = |batch: &Batch| batch.entries.is_empty() && batch.overflow == 0;
        while (state.is_held || is_empty(&state.batch)) && !state.batch.last {
            state.writer_asleep = true;
            self.wake.wait(&mut state);
        }
        state.bytes = 0;
        std::mem::take(&mut state.batch)
    }
}
