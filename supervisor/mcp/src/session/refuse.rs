//! Tells each side what became of a line or a message that is not forwarded.

use std::time::Instant;

use mcpbox_base::text::printable;

use super::{Handling, INTERNAL_ERROR, Refusal, Session};
use crate::flight::Request;
use crate::id::Id;
use crate::recovery::{Head, Recovery, Remains};
use crate::scan::Fault;
use crate::wire::{self, Cause, OwnError, RpcError};
use crate::{Event, Observer, Outcome, Side};

const MAX_STRAY_BYTES: usize = 16 << 10;

impl Session {
    pub(super) fn receive_faulty(
        &mut self,
        from: Side,
        bytes: &[u8],
        fault: Fault,
        observer: &mut impl Observer,
    ) {
        if bytes.trim_ascii().is_empty() {
            return;
        }
        let remains = Recovery::of(bytes);
        if from == Side::Server {
            let is_message = remains.heads.iter().any(|head| head.has_version);
            let is_json = !matches!(fault, Fault::Syntax(_));
            if !is_message || !is_json {
                self.keep_stray(bytes);
            }
            // If the server died in mid-line, `end` has the better explanation.
            if !is_message || (!is_json && !bytes.ends_with(b"\n")) {
                return;
            }
        }
        self.refuse_line(from, &remains, fault, observer);
    }

    pub(super) fn refuse_line(
        &mut self,
        from: Side,
        remains: &Remains,
        fault: Fault,
        observer: &mut impl Observer,
    ) {
        let refusal = Refusal::from(fault);
        observer.apply(Event::Dropped { from, detail: &refusal.error.why });
        let heads = remains.heads.iter();
        let replies: Vec<_> =
            heads.filter_map(|head| self.turn_away(from, head, &refusal, observer)).collect();
        let only_responses =
            !remains.heads.is_empty() && remains.heads.iter().all(|head| head.has_outcome);
        if from == Side::Client && replies.is_empty() && !only_responses {
            self.reply(from, &[refusal.reply("null")], false);
        } else {
            self.reply(from, &replies, remains.is_batch);
        }
    }

    /// Sends an error on in place of a refused response, or gives the reply to a refused request.
    pub(super) fn turn_away(
        &mut self,
        from: Side,
        head: &Head,
        refusal: &Refusal,
        observer: &mut impl Observer,
    ) -> Option<String> {
        let id = head.id.as_deref()?;
        let why = &refusal.error.why;
        match from {
            Side::Client if head.has_outcome && !head.has_method => {
                if let Handling::Passes = self.client_response(id, Err("{}"), observer) {
                    let text = format!("mcpbox refused the client's response: {why}");
                    let line = wire::response(id, &Err(RpcError::new(INTERNAL_ERROR, text))) + "\n";
                    self.to_server.push(line.into_bytes().into());
                }
                None
            }
            Side::Client => {
                observer.apply(Event::Answered { id, error: &refusal.error });
                Some(refusal.reply(id))
            }
            Side::Server if !head.has_version => None,
            Side::Server if self.own_ids.has(id) && !head.has_method => {
                self.greeted_again(id, Err(why), observer);
                self.page_arrived(id, Err(why), Instant::now(), observer);
                None
            }
            Side::Server => {
                if (head.has_outcome || !head.has_method)
                    && let Some(request) = Id::parse(id).and_then(|id| self.flight.take(&id))
                {
                    self.mark_ready(observer);
                    self.fail(
                        request,
                        Outcome::Error,
                        Cause::RefusedResponse.because(why),
                        observer,
                    );
                    return None;
                }
                head.has_method.then(|| refusal.reply(id))
            }
        }
    }

    /// The server is gone, with its requests open.
    pub fn fail_open(&mut self, why: &str, observer: &mut impl Observer) {
        self.handshake.unanswered = None;
        for request in self.flight.drain(observer) {
            self.fail(request, Outcome::ServerExit, Cause::NoAnswer.because(why), observer);
        }
    }

    /// Ends the client's request with an error, and with the note on its call.
    pub(super) fn fail(
        &mut self,
        mut request: Request,
        outcome: Outcome,
        mut error: OwnError,
        observer: &mut impl Observer,
    ) {
        let id = std::mem::take(&mut request.raw_id);
        if let Some(note) = self.flight.fail(request, outcome, observer) {
            error.why.extend(["\n", &note]);
        }
        self.answer_in_place(&id, error, observer);
    }

    pub(super) fn answer_in_place(
        &mut self,
        id: &str,
        error: OwnError,
        observer: &mut impl Observer,
    ) {
        observer.apply(Event::Answered { id, error: &error });
        let line = wire::response(id, &Err(error.with_code(INTERNAL_ERROR))) + "\n";
        self.to_client.push(line.into_bytes().into());
    }

    pub(super) fn keep_stray(&mut self, line: &[u8]) {
        let line = line.trim_ascii_end();
        let (shown, cut) = line.split_at(line.len().min(MAX_STRAY_BYTES));
        let mut text = printable(&String::from_utf8_lossy(shown)).into_owned();
        if !cut.is_empty() {
            text += &format!(" [mcpbox cut {} more bytes]", cut.len());
        }
        self.stray.push(text);
    }
}
