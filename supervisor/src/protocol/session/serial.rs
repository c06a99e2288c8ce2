//! Admits one call at a time. Nothing but a call ever waits.

use std::time::Instant;

use super::{Fate, INTERNAL_ERROR, Refusal, Session, error, refusal};
use crate::protocol::id::Id;
use crate::protocol::queue::Waiting;
use crate::protocol::scan::scan;
use crate::protocol::{MAX_QUEUED, MAX_QUEUED_BYTES, Observer, json};

impl Session {
    pub fn serial() -> Self {
        Self { serial: true, ..Self::default() }
    }

    /// How many calls are still to be sent to the server.
    pub fn waiting(&self) -> usize {
        if self.admission_stopped { 0 } else { self.queue.len() + self.listing.waiting() }
    }

    /// The calls that wait will never run. `end` answers them.
    pub fn stop_admitting(&mut self) {
        self.admission_stopped = true;
    }

    pub(super) fn call_must_wait(&self) -> bool {
        self.serial && (self.flight.has_call() || !self.queue.is_empty())
    }

    pub(super) fn enqueue(&mut self, call: Waiting) -> Result<Fate<'static>, Refusal> {
        if !self.queue.has_room_for(call.line.len()) {
            let reason = format!(
                "this server takes one call at a time, and the limit of {MAX_QUEUED} waiting calls \
                 or {} MiB is reached",
                MAX_QUEUED_BYTES >> 20
            );
            return refusal(INTERNAL_ERROR, reason);
        }
        self.queue.push(call);
        Ok(Fate::Withheld)
    }

    /// Gives whether `id` named a call that was waiting. As ever, an exact id beats an alias.
    pub(super) fn cancel_waiting(&mut self, id: &Id) -> bool {
        let alias = id.alias().filter(|_| !self.flight.is_open(id));
        self.queue.remove(id).or_else(|| self.queue.remove(&alias?)).is_some()
    }

    pub(super) fn admit_next(&mut self, now: Instant, observer: &mut impl Observer) {
        if self.admission_stopped || self.flight.has_call() {
            return;
        }
        let Some(call) = self.queue.pop() else { return };
        // It was read once before it was queued, so neither step fails.
        if let Ok(line) = scan(call.line.as_bytes())
            && let [message] = &line.messages[..]
            && let Some(method) = message.method.and_then(json::text)
        {
            self.flight.open(call.id, &method, message, now, observer);
            self.to_server.push(call.line.into_bytes().into());
        }
    }

    pub(super) fn fail_waiting(&mut self, why: &str) {
        let text = format!("mcpbox: the call was not sent to the server: {why}");
        while let Some(call) = self.queue.pop().or_else(|| self.asking.parked.pop()) {
            let line = error(&call.raw_id, INTERNAL_ERROR, &text) + "\n";
            self.to_client.push(line.into_bytes().into());
        }
    }
}
