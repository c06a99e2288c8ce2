//! Goes on with a new process of the server, which the client does not have to greet again.

use std::time::Instant;

use super::Session;
use crate::flight::is_call;
use crate::guard::{Listed, Screened, Topic};
use crate::{Observer, Outbox, json, wire};

#[derive(Default)]
pub struct Handshake {
    /// Those of the client's `initialize`. From revision 2026-07-28 there is none.
    pub(super) params: Option<String>,
    /// The id under which it has been sent again. The client's requests wait for the answer.
    pub(super) awaited: Option<String>,
    /// What the client has sent to a process that has not answered yet.
    pub(super) unanswered: Option<Unanswered>,
}

#[derive(Default)]
pub(super) struct Unanswered {
    lines: String,
    has_greeting: bool,
    /// It has a call, which is never sent twice, or more than is kept.
    is_final: bool,
}

const MAX_UNANSWERED: usize = 1 << 20;

impl Handshake {
    pub(super) fn note_unanswered(&mut self, method: &str, message: &str) {
        let sent = self.unanswered.get_or_insert_default();
        sent.has_greeting |= method == "initialize";
        sent.is_final |= is_call(method) || sent.lines.len() + message.len() > MAX_UNANSWERED;
        if !sent.is_final {
            sent.lines.extend([message, "\n"]);
        }
    }

    pub(super) fn offers_roots(&self) -> bool {
        let mut path = ["capabilities", "roots"].into_iter();
        let roots = self.params.as_deref().and_then(|params| path.try_fold(params, json::member));
        roots.is_some_and(|roots| roots.starts_with('{'))
    }
}

impl Session {
    /// Whether the server owes no answer, apart from its subscriptions.
    pub fn is_idle(&self) -> bool {
        self.flight.is_idle()
            && self.listing.deadline().is_none()
            && self.handshake.awaited.is_none()
    }

    /// Whether a process that ended before its first answer can be replaced unnoticed.
    pub fn can_start_over(&self) -> bool {
        !self.server_answered && self.handshake.unanswered.as_ref().is_none_or(|it| !it.is_final)
    }

    /// Comes after [`Self::fail_open`], or in its place if [`Self::can_start_over`]. The calls that
    /// the old process never saw go on.
    pub fn restart(&mut self, observer: &mut impl Observer) {
        self.admission_stopped = false;
        (self.to_server, self.server_answered) = (Outbox::default(), false);
        self.listing.forget_request();
        if let Some(guard) = observer.guard() {
            guard.screen(&Topic::Notice(Listed::Tools.change_notice()), "{}");
        }
        self.names.server = 0;
        let unanswered = self.handshake.unanswered.as_ref();
        let is_greeted = unanswered.is_some_and(|it| it.has_greeting);
        let lines = unanswered.map(|it| it.lines.clone()).filter(|lines| !lines.is_empty());
        if let Some(params) = self.handshake.params.as_ref().filter(|_| !is_greeted) {
            let id = self.handshake.awaited.insert(self.own_ids.next());
            let request = wire::request(&json::quote(id), "initialize", params);
            self.to_server.push((request + "\n").into_bytes().into());
        }
        lines.into_iter().for_each(|lines| self.to_server.push(lines.into_bytes().into()));
        self.go_on(Instant::now(), observer);
    }

    /// The server has answered one of mcpbox's requests, which may be that one.
    pub(super) fn greeted_again(
        &mut self,
        raw_id: &str,
        outcome: Result<&str, &str>,
        observer: &mut impl Observer,
    ) {
        let is_it = |id: &mut String| json::text(raw_id).is_some_and(|given| given == *id);
        if self.handshake.awaited.take_if(is_it).is_none() {
            return;
        }
        let screened = outcome.ok().map(|result| match observer.guard() {
            Some(guard) => guard.screen(&Topic::Greeting, result),
            None => Screened::Same,
        });
        if matches!(screened, None | Some(Screened::Refused(_))) {
            return self.end("it was started again, and its greeting failed", observer);
        }
        let initialized = wire::notice("notifications/initialized", "{}");
        self.to_server.push((initialized + "\n").into_bytes().into());
        self.announce_tools();
    }
}
