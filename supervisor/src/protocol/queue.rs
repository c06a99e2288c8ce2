//! The calls that wait their turn, when one is admitted at a time.

use std::collections::VecDeque;

use super::id::Id;
use super::note::around;
use super::scan::{Line, Message};
use super::{MAX_QUEUED, MAX_QUEUED_BYTES};

pub struct Waiting {
    pub id: Id,
    /// The id as the client wrote it.
    pub raw_id: String,
    /// What the server is to be sent: a line that holds this call alone.
    pub line: String,
}

impl Waiting {
    /// `text` is what is to be sent in the message's place.
    pub fn of(id: Id, message: &Message<'_>, text: &str, line: &Line<'_>) -> Self {
        // A client that sent a batch expects its responses in batches.
        let (before, after) =
            if line.is_batch { ("[", "]\n") } else { around(line.text, message.text) };
        let line = [before, text, after].concat();
        Self { id, raw_id: message.id.unwrap_or_default().into(), line }
    }
}

#[derive(Default)]
pub struct Queue {
    calls: VecDeque<Waiting>,
    bytes: usize,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.calls.len()
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn holds(&self, id: &Id) -> bool {
        self.calls.iter().any(|call| call.id == *id)
    }

    /// Any one call fits in an empty queue.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.is_empty() || (self.len() < MAX_QUEUED && self.bytes + bytes <= MAX_QUEUED_BYTES)
    }

    pub fn push(&mut self, call: Waiting) {
        self.bytes += call.line.len();
        self.calls.push_back(call);
    }

    pub fn pop(&mut self) -> Option<Waiting> {
        self.remove_at(0)
    }

    pub fn remove(&mut self, id: &Id) -> Option<Waiting> {
        self.remove_at(self.calls.iter().position(|call| call.id == *id)?)
    }

    fn remove_at(&mut self, index: usize) -> Option<Waiting> {
        self.calls.remove(index).inspect(|call| self.bytes -= call.line.len())
    }
}
