//! Reads one tree's events.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;

use crate::decode::decode;
use crate::error::{Cause, Error};
use crate::event::Event;
use crate::mapping::Mapping;
use crate::probes::RecorderMaps;
use crate::ring::Ring;

pub const RING_BYTES: usize = 2 << 20;

// `struct control` in `track.h`.
pub const CONTROL_BYTES: usize = 16;
const LOST: usize = 0;
const WAKE: usize = 1;

/// The events of one process tree, in a ring of its own. Dropping it ends the recording.
///
/// Its descriptor wakes a waiter when the ring is a quarter full, or as
/// [`wake_on_next`](Self::wake_on_next) asks. A fresh `poll` finds it readable whenever the ring
/// holds anything.
pub struct Watch {
    /// Absent when another process owns the probes.
    pub(crate) recorder_maps: Option<RecorderMaps>,
    ring: Ring,
    control: Mapping,
    malformed: u64,
}

impl Watch {
    /// Reads what a [`RecorderMaps`] records from now on.
    pub fn from_descriptors([ring, control]: [OwnedFd; 2]) -> Result<Self, Error> {
        let control =
            Mapping::writable(control.as_fd(), 0, CONTROL_BYTES).map_err(Cause::Memory)?;
        control.words().iter().for_each(|word| word.store(0, SeqCst));
        let ring = Ring::new(ring, RING_BYTES).map_err(Cause::Memory)?;
        Ok(Self { recorder_maps: None, ring, control, malformed: 0 })
    }

    /// Passes on the event of every syscall that has returned. Makes no syscall if there is none.
    pub fn drain(&mut self, mut each: impl FnMut(Event)) {
        self.ring.drain(|record| match decode(record) {
            Some(event) => each(event),
            None => self.malformed += 1,
        });
    }

    /// How many events were dropped so far, plus one for each task that there was no room to
    /// follow. Makes no syscall.
    pub fn lost(&self) -> u64 {
        self.control.words()[LOST].load(SeqCst) + self.malformed
    }

    /// Has the next event wake whoever waits on the descriptor, once. Makes no syscall.
    ///
    /// Call this, then [`drain`](Self::drain), then wait if that gave nothing: in that order no
    /// event is left waiting.
    pub fn wake_on_next(&self) {
        self.control.words()[WAKE].store(1, SeqCst);
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}
