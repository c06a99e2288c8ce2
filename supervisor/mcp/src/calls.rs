//! The table of calls: each request that makes the server do work, from its admission to its end.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use mcpbox_base::call::{CallRef, Ruling};

use crate::guard::Approval;
use crate::id::Id;
use crate::{MAX_QUEUED, MAX_QUEUED_BYTES};

/// A call's place in the table. Its id would not do: a client may use that of a task again.
pub type Key = u64;

pub struct Call {
    pub id: Id,
    /// The id as the client wrote it.
    pub raw_id: String,
    pub approval: Approval,
    /// Absent if no rule applied.
    pub ruling: Option<Ruling>,
    pub state: State,
}

/// A call goes through these in order, and may skip any but the first. Each `line` holds it alone.
pub enum State {
    /// It is before the guard, and not in the table yet.
    New,
    /// The person has been asked, in the request with this id.
    Asking { question: String, line: String },
    /// It waits for the call before it, since the server takes one at a time.
    Queued { line: String },
    /// The server has it, and it has its grants.
    Running(Running),
}

pub struct Running {
    pub reference: Arc<CallRef>,
    /// Set once the server has answered with a task, which goes on.
    pub task: Option<String>,
    pub is_cancelled: bool,
    pub deadline: Option<Instant>,
}

#[derive(Default)]
pub struct Calls {
    table: HashMap<Key, Call>,
    /// Those that the server has not seen, oldest first, and the length of their lines.
    waiting: VecDeque<Key>,
    waiting_bytes: usize,
    last_key: Key,
    last_number: u64,
}

impl Call {
    pub fn line(&self) -> Option<&str> {
        match &self.state {
            State::Asking { line, .. } | State::Queued { line } => Some(line),
            State::New | State::Running(_) => None,
        }
    }

    pub fn is_queued(&self) -> bool {
        matches!(self.state, State::Queued { .. })
    }
}

impl Calls {
    /// Gives a call its number, as it opens or is refused.
    pub fn number(&mut self, call: &Call, tool: &str) -> Arc<CallRef> {
        self.last_number += 1;
        Arc::new(CallRef { n: self.last_number, id: call.id.to_value(), tool: tool.into() })
    }

    pub fn insert(&mut self, call: Call) -> Key {
        self.last_key += 1;
        if let Some(line) = call.line() {
            self.waiting.push_back(self.last_key);
            self.waiting_bytes += line.len();
        }
        self.table.insert(self.last_key, call);
        self.last_key
    }

    pub fn remove(&mut self, key: Key) -> Option<Call> {
        let call = self.table.remove(&key)?;
        if let Some(line) = call.line() {
            self.waiting.retain(|waiting| *waiting != key);
            self.waiting_bytes -= line.len();
        }
        Some(call)
    }

    pub fn get(&self, key: Key) -> Option<&Call> {
        self.table.get(&key)
    }

    pub fn running(&mut self, key: Key) -> Option<&mut Running> {
        match &mut self.table.get_mut(&key)?.state {
            State::Running(running) => Some(running),
            _ => None,
        }
    }

    pub fn has_running(&self) -> bool {
        self.table.len() > self.waiting.len()
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Call> {
        self.waiting.iter().filter_map(|key| self.table.get(key))
    }

    /// Removes the oldest that waits and is `wanted`.
    pub fn take_waiting(&mut self, wanted: impl Fn(&Call) -> bool) -> Option<Call> {
        let key = self.waiting.iter().find(|key| self.table.get(key).is_some_and(&wanted))?;
        self.remove(*key)
    }

    /// Any one call may wait.
    pub fn has_room_for(&self, line: &str) -> bool {
        self.waiting.is_empty()
            || (self.waiting.len() < MAX_QUEUED
                && self.waiting_bytes + line.len() <= MAX_QUEUED_BYTES)
    }
}
