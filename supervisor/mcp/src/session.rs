//! Decides what becomes of each line: forwarded, forwarded with a note, or answered with an error.

mod admit;
mod announce;
mod listing;
mod names;
mod offer;
mod refuse;
mod restart;
mod screen;
mod waiting;

use std::borrow::Cow;
use std::time::Instant;

use super::calls::{Call, State};
use super::flight::{Flight, is_call};
use super::frame::Frame;
use super::id::{Id, OwnIds};
use super::note::{Edit, around};
use super::outbox::{Outbox, release};
use super::recovery::Head;
use super::roots::{OWN_ID_PREFIX, Roots, is_own_id};
use super::scan::{Fault, Line, Message, excerpt, scan};
use super::wire::{self, Cause, INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, OwnError};
use super::{Event, MAX_ID_BYTES, MAX_OPEN, Observer, Side, json};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// What becomes of a message that is not refused.
enum Handling<'a> {
    Passes,
    Edited(Edit<'a>),
    Replaced(String),
    /// It is a request, and this is mcpbox's response.
    Answered(String),
    /// It waits its turn, or concerns mcpbox alone.
    Withheld,
}

impl<'a> From<Option<Edit<'a>>> for Handling<'a> {
    fn from(edit: Option<Edit<'a>>) -> Self {
        edit.map_or(Self::Passes, Self::Edited)
    }
}

impl<'a> Handling<'a> {
    /// What is forwarded of `message`.
    fn text(&self, message: &Message<'a>) -> Option<Cow<'_, str>> {
        match self {
            Self::Passes => Some(message.text.into()),
            Self::Edited(edit) => Some(edit.apply(message.text).into()),
            Self::Replaced(text) => Some(text.into()),
            Self::Answered(_) | Self::Withheld => None,
        }
    }
}

struct Refusal {
    code: i32,
    error: OwnError,
}

fn refusal<T>(code: i32, reason: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal { code, error: Cause::RefusedMessage.because(reason.into()) })
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self { code: fault.code(), error: Cause::RefusedMessage.because(&fault) }
    }
}

/// One client's conversation with one server. Lines go in, and bytes to write come out.
#[derive(Default)]
pub struct Session {
    pub to_client: Outbox,
    pub to_server: Outbox,
    /// What the server printed that is not protocol, escaped, for stderr.
    pub stray: Vec<String>,
    /// Whether to ask the client for its roots, though the server does not.
    pub wants_roots: bool,
    offers: Vec<offer::Offer>,
    flight: Flight,
    roots: Roots,
    serial: bool,
    handshake: restart::Handshake,
    names: names::Names,
    own_ids: OwnIds,
    listing: listing::Listing,
    asking: admit::Asking,
    announcing: announce::Announcing,
    admission_stopped: bool,
    server_answered: bool,
    /// Why the server is gone, once it is.
    ended: Option<String>,
}

impl Session {
    /// Whether there is room for more from this side. Each direction has its own back-pressure.
    pub fn has_room(&self, from: Side) -> bool {
        let (onward, back) = match from {
            Side::Client => (&self.to_server, &self.to_client),
            Side::Server => (&self.to_client, &self.to_server),
        };
        let is_held_up = from == Side::Client && self.listing.is_full();
        !is_held_up && !onward.is_full() && !back.is_full_of_replies()
    }

    /// When `expire` next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        [
            self.flight.deadline(),
            self.roots.deadline(),
            self.listing.deadline(),
            self.announcing.deadline,
            self.offers.first().map(|offer| offer.deadline),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Ends the cancelled calls, the tasks and the old roots whose time is up.
    pub fn expire(&mut self, now: Instant, observer: &mut impl Observer) {
        self.flight.expire(now, observer);
        self.roots.expire(now, observer);
        self.expire_listing(now, observer);
        self.withdraw_offers(|offer| offer.deadline <= now, observer);
        self.go_on(now, observer);
    }

    /// Sends the calls that no longer have to wait.
    fn go_on(&mut self, now: Instant, observer: &mut impl Observer) {
        self.release_held(now, observer);
        self.admit_next(observer);
        self.announce_approvals(now, observer);
    }

    /// The server is gone: every open request, and every later one, gets an error that says `why`.
    pub fn end(&mut self, why: &str, observer: &mut impl Observer) {
        self.fail_open(why, observer);
        self.withdraw_offers(|_| true, observer);
        self.fail_waiting(why, observer);
        self.ended = Some(why.to_owned());
        self.release_held(Instant::now(), observer);
    }

    pub fn receive(
        &mut self,
        from: Side,
        frame: Frame<'_>,
        now: Instant,
        observer: &mut impl Observer,
    ) {
        match frame {
            Frame::Line(bytes) => self.receive_bytes(from, bytes, now, observer),
            Frame::TooLong(remains) => self.refuse_line(from, &remains, Fault::TooLong, observer),
        }
        self.go_on(now, observer);
    }

    fn receive_bytes(
        &mut self,
        from: Side,
        mut bytes: Cow<'_, [u8]>,
        now: Instant,
        observer: &mut impl Observer,
    ) {
        if bytes.starts_with(BYTE_ORDER_MARK) {
            bytes.to_mut().drain(..BYTE_ORDER_MARK.len());
        }
        let untouched = match scan(&bytes) {
            Ok(line) if from == Side::Client && self.holds_back(&line, now, observer) => {
                return self.hold(bytes.into_owned());
            }
            Ok(line) => self.receive_line(from, &line, now, observer),
            Err(fault) => {
                self.receive_faulty(from, &bytes, fault, observer);
                false
            }
        };
        if untouched {
            self.onward(from).push(bytes);
        } else if let Cow::Owned(bytes) = bytes {
            release(bytes);
        }
    }

    /// Gives true if the line is to pass as it is. Otherwise it queues what takes its place.
    fn receive_line(
        &mut self,
        from: Side,
        line: &Line<'_>,
        now: Instant,
        observer: &mut impl Observer,
    ) -> bool {
        if from == Side::Server && line.messages.iter().all(|message| message.jsonrpc.is_none()) {
            self.keep_stray(line.text.as_bytes());
            return false;
        }
        let mut replies = Vec::new();
        // By position in the line: a message's new text, or `None` if it is left out.
        let mut changes = Vec::new();
        for (index, message) in line.messages.iter().enumerate() {
            match self.judge(from, message, line, now, observer) {
                Ok(Handling::Passes) => {}
                Ok(Handling::Withheld) => changes.push((index, None)),
                Ok(Handling::Edited(edit)) => changes.push((index, Some(edit.apply(message.text)))),
                Ok(Handling::Replaced(text)) => changes.push((index, Some(text))),
                Ok(Handling::Answered(reply)) => {
                    replies.push(reply);
                    changes.push((index, None));
                }
                Err(refusal) => {
                    observer.apply(Event::Dropped { from, detail: &refusal.error.why });
                    let head = Head::from(message);
                    let is_notification = message.id.is_none()
                        && message.method.is_some_and(|method| method.starts_with('"'));
                    let reply = self.turn_away(from, &head, &refusal, observer);
                    if from == Side::Client && !is_notification && !head.has_outcome {
                        replies.push(reply.unwrap_or_else(|| refusal.reply("null")));
                    } else {
                        replies.extend(reply);
                    }
                    changes.push((index, None));
                }
            }
        }
        self.reply(from, &replies, line.is_batch);
        let untouched = changes.is_empty();
        if !untouched && let Some(text) = rewrite(line, changes) {
            self.onward(from).push(text.into_bytes().into());
        }
        untouched
    }

    fn judge<'a>(
        &mut self,
        from: Side,
        message: &Message<'a>,
        line: &Line<'_>,
        now: Instant,
        observer: &mut impl Observer,
    ) -> Result<Handling<'a>, Refusal> {
        if let (Side::Server, Some(requests)) = (from, message.input_requests) {
            self.roots.asked_for_input(requests);
        }
        if message.jsonrpc.and_then(json::text).as_deref() != Some("2.0") {
            return refusal(INVALID_REQUEST, "it is not a JSON-RPC 2.0 message");
        }
        let has_result = message.result.is_some_and(|result| result != "null");
        match (message.method.map(json::text), from) {
            (Some(None), _) => refusal(INVALID_REQUEST, "its method is not a string"),
            (Some(_), _) if has_result || message.error.is_some() => {
                refusal(INVALID_REQUEST, "it is both a request and a response")
            }
            (Some(Some(method)), Side::Client) => {
                self.names.look(Side::Client, message.params, observer);
                let handling = self.client_request(&method, message, line, now, observer)?;
                if !self.server_answered && matches!(handling, Handling::Passes) {
                    self.handshake.note_unanswered(&method, message.text);
                }
                Ok(handling)
            }
            (Some(Some(method)), Side::Server) => self.server_request(&method, message, observer),
            (None, _) if has_result && message.error.is_some() => {
                refusal(INVALID_REQUEST, "it has both a result and an error")
            }
            (None, _) if message.result.or(message.error).is_none() => {
                refusal(INVALID_REQUEST, "it has no method, result or error")
            }
            (None, Side::Client) => {
                let outcome = message.error.map_or(Ok(message.result.unwrap_or_default()), Err);
                Ok(self.client_response(message.id.unwrap_or("null"), outcome, observer))
            }
            (None, Side::Server) => self.server_response(message, now, observer),
        }
    }

    /// It answers a request of the server's or of mcpbox's, whose ids have no bearing on calls.
    fn client_response(
        &mut self,
        raw_id: &str,
        outcome: Result<&str, &str>,
        observer: &mut impl Observer,
    ) -> Handling<'static> {
        let result = outcome.ok();
        if is_own_id(raw_id) {
            self.roots.answered_own(raw_id, result, observer);
            return Handling::Withheld;
        }
        if self.own_ids.has(raw_id) {
            self.question_answered(raw_id, outcome, observer);
            self.offer_answered(raw_id, result, observer);
            return Handling::Withheld;
        }
        self.roots.answered(raw_id, result, observer);
        Handling::Passes
    }

    fn client_request(
        &mut self,
        method: &str,
        message: &Message<'_>,
        line: &Line<'_>,
        now: Instant,
        observer: &mut impl Observer,
    ) -> Result<Handling<'static>, Refusal> {
        let Some(raw_id) = message.id.filter(|id| *id != "null") else {
            // Some servers would run it, and no response would ever end it.
            if is_call(method) {
                return refusal(INVALID_REQUEST, format!("{method} needs an id"));
            }
            if let Some(id) = cancelled_id(method, message) {
                if self.cancel_waiting(&id) {
                    return Ok(Handling::Withheld);
                }
                self.withdraw_offers(|offer| offer.is_for(&id), observer);
                self.flight.cancel(&id, now);
            }
            if method == "notifications/initialized"
                && self.wants_roots
                && self.handshake.offers_roots()
            {
                let request = self.roots.ask_first(now, observer);
                self.reply(Side::Client, request.as_slice(), false);
            }
            if method == "notifications/roots/list_changed" && self.ended.is_none() {
                let request = self.roots.changed(now, observer);
                self.reply(Side::Client, request.as_slice(), false);
            }
            return Ok(Handling::Passes);
        };
        let Some(id) = Id::parse(raw_id) else {
            let reason =
                format!("its id is not a 64-bit integer or a string of up to {MAX_ID_BYTES} bytes");
            return refusal(INVALID_REQUEST, reason);
        };
        if let Some(why) = &self.ended {
            return Err(Refusal { code: INTERNAL_ERROR, error: Cause::Gone.because(why) });
        }
        if self.flight.is_open(&id) || self.is_waiting(&id) || self.own_ids.has(raw_id) {
            let reason =
                format!("the id {} belongs to a request that is still open", excerpt(raw_id));
            return refusal(INVALID_REQUEST, reason);
        }
        if self.flight.is_full() {
            return refusal(
                INTERNAL_ERROR,
                format!("the limit of {MAX_OPEN} open requests is reached"),
            );
        }
        if is_call(method) && message.miscased_param {
            return refusal(
                INVALID_REQUEST,
                "its params spell name, arguments or uri in another case",
            );
        }
        if method == "tools/call" && !message.name.is_some_and(|name| name.starts_with('"')) {
            return refusal(INVALID_PARAMS, "tools/call needs the tool's name in params.name");
        }
        if let Some(responses) = message.input_responses {
            self.roots.gave_input(responses, observer);
        }
        if method == "initialize" {
            self.note_capabilities(message);
            self.handshake.params = message.params.map(Into::into);
        }
        if is_call(method) {
            let (approval, raw_id) = (self.approval_of(method, message), raw_id.into());
            let call = Call { id, raw_id, approval, ruling: None, state: State::New };
            return self.admit(call, method, message, line, observer);
        }
        self.flight.open(id, method, message, now);
        Ok(Handling::Passes)
    }

    fn server_request<'a>(
        &mut self,
        method: &str,
        message: &Message<'a>,
        observer: &mut impl Observer,
    ) -> Result<Handling<'a>, Refusal> {
        if let Some(raw_id) = message.id.filter(|id| *id != "null") {
            if self.own_ids.has(raw_id) {
                return refusal(INVALID_REQUEST, "its id is one of mcpbox's own");
            }
            if is_own_id(raw_id) {
                let reason = format!("ids that start with {OWN_ID_PREFIX} are mcpbox's own");
                return refusal(INVALID_REQUEST, reason);
            }
            self.roots.asked(raw_id, method);
        }
        if let Some(id) = cancelled_id(method, message) {
            self.flight.end_subscription(id);
        }
        self.pass_notice(method, message, observer)
    }

    fn server_response<'a>(
        &mut self,
        message: &Message<'a>,
        now: Instant,
        observer: &mut impl Observer,
    ) -> Result<Handling<'a>, Refusal> {
        self.mark_ready(observer);
        self.names.look(Side::Server, message.result, observer);
        let raw_id = message.id.unwrap_or("null");
        if raw_id == "null" && message.error.is_some() {
            return Ok(self.pass_response(None, message, now, observer));
        }
        if self.own_ids.has(raw_id) {
            let outcome = message.error.map_or(Ok(message.result.unwrap_or_default()), Err);
            self.greeted_again(raw_id, outcome, observer);
            self.page_arrived(raw_id, outcome, now, observer);
            return Ok(Handling::Withheld);
        }
        // The server has not seen a call that waits, so it cannot answer one.
        if let Some(id) = Id::parse(raw_id).filter(|id| !self.is_waiting(id)) {
            let request = self.flight.take(&id);
            if request.is_some() || self.flight.take_abandoned(&id) {
                return Ok(self.pass_response(request, message, now, observer));
            }
        }
        // A client that reads "0x7" as 7 would think the call over while its rights went on.
        refusal(INVALID_REQUEST, format!("no open request has the id {}", excerpt(raw_id)))
    }

    fn mark_ready(&mut self, observer: &mut impl Observer) {
        if !std::mem::replace(&mut self.server_answered, true) {
            self.handshake.unanswered = None;
            observer.apply(Event::ServerReady);
        }
    }

    fn reply(&mut self, to: Side, replies: &[String], as_batch: bool) {
        if replies.is_empty() {
            return;
        }
        let line =
            if as_batch { format!("[{}]\n", replies.join(",")) } else { replies.join("\n") + "\n" };
        match to {
            Side::Client => self.to_client.push_reply(line),
            Side::Server => self.to_server.push_reply(line),
        }
    }

    fn onward(&mut self, from: Side) -> &mut Outbox {
        match from {
            Side::Client => &mut self.to_server,
            Side::Server => &mut self.to_client,
        }
    }
}

impl Refusal {
    fn reply(&self, id: &str) -> String {
        wire::response(id, &Err(self.error.clone().with_code(self.code)))
    }
}

fn cancelled_id(method: &str, message: &Message<'_>) -> Option<Id> {
    let params = message.params.filter(|_| method == "notifications/cancelled")?;
    Id::parse(json::member(params, "requestId")?)
}

/// The line with `changes` made, keeping the text between its messages. `None` if none is left.
fn rewrite(line: &Line<'_>, changes: Vec<(usize, Option<String>)>) -> Option<String> {
    let mut changes = changes.into_iter().peekable();
    let mut text = String::new();
    let mut rest = line.text;
    let mut kept_any = false;
    for (index, message) in line.messages.iter().enumerate() {
        let (before, after) = around(rest, message.text);
        rest = after;
        let change = changes.next_if(|(at, _)| *at == index);
        let kept = change.as_ref().map_or(Some(message.text), |(_, new)| new.as_deref());
        if index == 0 || (kept_any && kept.is_some()) {
            text += before;
        }
        text += kept.unwrap_or_default();
        kept_any |= kept.is_some();
    }
    kept_any.then(|| text + rest)
}
