//! Goes on with a new process of the server, which the client does not have to greet again.

use std::time::Instant;

use super::Session;
use crate::guard::{Listed, Screened, Topic};
use crate::{Observer, Outbox, json, wire};

#[derive(Default)]
pub struct Handshake {
    /// Those of the client's `initialize`. From revision 2026-07-28 there is none.
    pub(super) params: Option<String>,
    /// The id under which it has been sent again. The client's requests wait for the answer.
    pub(super) awaited: Option<String>,
}

impl Handshake {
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

    /// Comes after [`Self::fail_open`]. The calls that the old process never saw go on.
    pub fn restart(&mut self, observer: &mut impl Observer) {
        self.admission_stopped = false;
        (self.to_server, self.server_answered) = (Outbox::default(), false);
        self.listing.forget_request();
        if let Some(guard) = observer.guard() {
            guard.screen(&Topic::Notice(Listed::Tools.change_notice()), "{}");
        }
        if let Some(params) = &self.handshake.params {
            let id = self.handshake.awaited.insert(self.own_ids.next());
            let request = wire::request(&json::quote(id), "initialize", params);
            self.to_server.push((request + "\n").into_bytes().into());
        }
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
