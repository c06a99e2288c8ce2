//! The calls that the server has not seen: those that wait for the person, or for their turn.

use super::{Handling, INTERNAL_ERROR, Refusal, Session, refusal};
use crate::calls::{Call, State};
use crate::id::Id;
use crate::note::around;
use crate::scan::{Line, Message, scan};
use crate::wire::{self, Cause};
use crate::{MAX_QUEUED, MAX_QUEUED_BYTES, Observer, Side, json};

impl Session {
    /// Admits one call at a time. Nothing but a call ever waits for that.
    pub fn serial() -> Self {
        Self { serial: true, ..Self::default() }
    }

    /// How many calls are still to be sent to the server, without the person's doing.
    pub fn waiting(&self) -> usize {
        let queued = self.flight.calls.waiting().filter(|call| call.is_queued()).count();
        if self.admission_stopped { 0 } else { queued + self.listing.waiting() }
    }

    /// The calls that wait will never run. `end` answers them.
    pub fn stop_admitting(&mut self) {
        self.admission_stopped = true;
    }

    pub(super) fn is_waiting(&self, id: &Id) -> bool {
        self.flight.calls.waiting().any(|call| call.id == *id)
    }

    fn is_busy(&self) -> bool {
        let is_awaiting = self.handshake.awaited.is_some() || self.roots.is_awaited;
        is_awaiting || self.serial && self.flight.calls.has_running()
    }

    pub(super) fn call_must_wait(&self) -> bool {
        self.is_busy() || self.flight.calls.waiting().any(Call::is_queued)
    }

    pub(super) fn put_aside(&mut self, call: Call) -> Result<Handling<'static>, Refusal> {
        if !self.flight.calls.has_room_for(call.line().unwrap_or_default()) {
            let reason = match call.is_queued() {
                true => format!(
                    "this server takes one call at a time, and the limit of {MAX_QUEUED} waiting \
                     calls or {} MiB is reached",
                    MAX_QUEUED_BYTES >> 20
                ),
                false => "too many calls are waiting for the user's approval".into(),
            };
            return refusal(INTERNAL_ERROR, reason);
        }
        self.flight.calls.insert(call);
        Ok(Handling::Withheld)
    }

    /// Gives whether `id` named a call that was waiting. As ever, an exact id beats an alias.
    pub(super) fn cancel_waiting(&mut self, id: &Id) -> bool {
        let alias = id.alias().filter(|_| !self.flight.is_open(id));
        let mut take = |id: &Id| self.flight.calls.take_waiting(|call| call.id == *id);
        let Some(call) = take(id).or_else(|| take(&alias?)) else { return false };
        if let State::Asking { question, .. } = call.state {
            self.reply(Side::Client, &[wire::cancellation(&json::quote(&question))], false);
        }
        true
    }

    pub(super) fn admit_next(&mut self, observer: &mut impl Observer) {
        while !self.admission_stopped && !self.is_busy() {
            let Some(call) = self.flight.calls.take_waiting(Call::is_queued) else { return };
            resume(call, |call, method, message, line| {
                self.flight.open_call(call, method, message, observer);
                self.to_server.push(line.text.as_bytes().into());
            });
        }
    }

    pub(super) fn fail_waiting(&mut self, why: &str, observer: &mut impl Observer) {
        while let Some(call) = self.flight.calls.take_waiting(|_| true) {
            self.answer_in_place(&call.raw_id, Cause::NotSent.because(why), observer);
        }
    }
}

/// A line that holds `text` alone, in the place of `message`.
pub(super) fn own_line(text: &str, message: &Message<'_>, line: &Line<'_>) -> String {
    // A client that sent a batch expects its responses in batches.
    let (before, after) =
        if line.is_batch { ("[", "]\n") } else { around(line.text, message.text) };
    [before, text, after].concat()
}

/// Hands a call that has waited to `next`, with its method, its message and its line.
pub(super) fn resume(mut call: Call, next: impl FnOnce(Call, &str, &Message<'_>, &Line<'_>)) {
    // The line was accepted before it was put aside, so none of these steps fails.
    if let State::Asking { line, .. } | State::Queued { line } =
        std::mem::replace(&mut call.state, State::New)
        && let Ok(line) = scan(line.as_bytes())
        && let [message] = &line.messages[..]
        && let Some(method) = message.method.and_then(json::text)
    {
        next(call, &method, message, &line);
    }
}
