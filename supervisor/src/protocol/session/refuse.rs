//! Tells each side what became of a line or a message that is not forwarded.

use std::time::Instant;

use super::{Fate, INTERNAL_ERROR, Refusal, Session, error, says};
use crate::protocol::id::Id;
use crate::protocol::salvage::{Head, Remains, Salvage};
use crate::protocol::scan::Fault;
use crate::protocol::{Observer, Outcome, Side};
use crate::text::printable;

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
        let remains = Salvage::of(bytes);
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
        observer.refused(from, &refusal.reason);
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
        let in_place = |start| [start, &*refusal.reason].concat();
        match from {
            Side::Client if head.has_outcome && !head.has_method => {
                if let Fate::Passes = self.client_response(id, Err("{}"), observer) {
                    let line = error(
                        id,
                        INTERNAL_ERROR,
                        &in_place("mcpbox refused the client's response: "),
                    ) + "\n";
                    self.to_server.push(line.into_bytes().into());
                }
                None
            }
            Side::Client => Some(refusal.reply(id)),
            Side::Server if !head.has_version => None,
            Side::Server if self.own_ids.has(id) && !head.has_method => {
                self.page_arrived(id, Err(&refusal.reason), Instant::now(), observer);
                None
            }
            Side::Server => {
                if (head.has_outcome || !head.has_method)
                    && let Some(request) = Id::parse(id).and_then(|id| self.flight.take(&id))
                {
                    self.mark_ready(observer);
                    self.fail(request, Outcome::Error, &in_place(says::REFUSED_RESPONSE), observer);
                    return None;
                }
                head.has_method.then(|| refusal.reply(id))
            }
        }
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
