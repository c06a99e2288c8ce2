//! Lists the server's tools, unseen by the client, when a call comes before any list.
//!
//! A client may call from a list that it has cached. That line and the ones after it wait meanwhile,
//! whole and in order, and are then read as if they had just come.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Session, cancelled_id};
use crate::guard::{Listed, Page, Screened, Topic};
use crate::scan::{Line, Message, excerpt};
use crate::wire::{self, key};
use crate::{Observer, Side, json, next_cursor};

/// How long a page may take. A server that is starting, or busy with a call, gets that again.
const PAGE_LIMIT: Duration = Duration::from_secs(10);
const EXTENSIONS: u32 = 5;

/// The client is not read while more than this waits.
const MAX_HELD_BYTES: usize = 4 << 20;

/// What a request needs in revision 2026-07-28, which has no handshake.
const REQUIRED_META: [&str; 3] = [key::VERSION, key::CAPABILITIES, key::CLIENT_INFO];

#[derive(Default)]
pub struct Listing {
    held: VecDeque<Vec<u8>>,
    held_bytes: usize,
    asked: Option<Asked>,
    /// The held lines have waited for a list, and not only for a greeting.
    has_asked: bool,
    /// Set while the held lines are read again, so that they are not held twice.
    releasing: bool,
}

struct Asked {
    id: String,
    cursor: Option<String>,
    /// A `_meta`, taken from the call.
    meta: Option<String>,
    deadline: Instant,
    extensions: u32,
}

impl Listing {
    pub fn waiting(&self) -> usize {
        self.held.len()
    }

    /// The process that was asked is gone.
    pub fn forget_request(&mut self) {
        (self.asked, self.has_asked) = (None, false);
    }

    pub fn is_full(&self) -> bool {
        self.held_bytes >= MAX_HELD_BYTES
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.asked.as_ref().map(|asked| asked.deadline)
    }
}

impl Session {
    /// Gives whether the client's line has to wait for the list, and asks for that if need be.
    pub(super) fn holds_back(
        &mut self,
        line: &Line<'_>,
        now: Instant,
        observer: &mut impl Observer,
    ) -> bool {
        if self.listing.releasing || self.ended.is_some() {
            return false;
        }
        let method = |message: &Message<'_>| {
            message.method.and_then(json::text).unwrap_or_default().into_owned()
        };
        if self.listing.asked.is_some() || self.handshake.awaited.is_some() {
            // Answers, pings and the cancelling of what the server already has may be what it needs.
            let waits = |message: &Message<'_>| {
                let method = method(message);
                let ends_open =
                    cancelled_id(&method, message).is_some_and(|id| self.flight.is_open(&id));
                message.method.is_some() && method != "ping" && !ends_open
            };
            return line.messages.iter().any(waits);
        }
        if observer.guard().is_none_or(|guard| guard.knows_tools()) {
            return false;
        }
        let is_tool_call =
            |message: &&Message<'_>| message.id.is_some() && method(message) == "tools/call";
        let Some(call) = line.messages.iter().find(is_tool_call) else { return false };
        let required =
            REQUIRED_META.map(|key| (key, call.meta.and_then(|it| json::member(it, key))));
        self.ask_for_page(None, Some(wire::edit("{}", &required)).filter(|it| it != "{}"), now);
        true
    }

    pub(super) fn hold(&mut self, line: Vec<u8>) {
        self.listing.held_bytes += line.len();
        self.listing.held.push_back(line);
    }

    fn ask_for_page(&mut self, cursor: Option<String>, meta: Option<String>, now: Instant) {
        let (id, quoted) = (self.own_ids.next(), cursor.as_deref().map(json::quote));
        let params = wire::edit("{}", &[("cursor", quoted.as_deref()), ("_meta", meta.as_deref())]);
        let request = wire::request(&json::quote(&id), Listed::Tools.method(), &params);
        self.to_server.push((request + "\n").into_bytes().into());
        self.listing.has_asked = true;
        self.listing.asked =
            Some(Asked { id, cursor, meta, deadline: now + PAGE_LIMIT, extensions: 0 });
    }

    /// The server has answered one of mcpbox's requests. `outcome` is its result, or what went wrong.
    pub(super) fn page_arrived(
        &mut self,
        raw_id: &str,
        outcome: Result<&str, &str>,
        now: Instant,
        observer: &mut impl Observer,
    ) {
        let is_awaited = |asked: &mut Asked| json::text(raw_id).is_some_and(|id| id == asked.id);
        let (Some(asked), Some(guard)) = (self.listing.asked.take_if(is_awaited), observer.guard())
        else {
            return;
        };
        let result = match outcome {
            Ok(result) => result,
            Err(error) => {
                let said = json::text_member(error, "message").unwrap_or(error.into());
                return guard.tools_unavailable(&format!(
                    "it answered tools/list with \"{}\"",
                    excerpt(&said)
                ));
            }
        };
        let page = Page { of: Listed::Tools, cursor: asked.cursor, own: true };
        if let Screened::Refused(why) = guard.screen(&Topic::Page(page), result) {
            guard.tools_unavailable(&why);
        } else if let Some(next) = next_cursor(result) {
            self.ask_for_page(Some(next.into_owned()), asked.meta, now);
        }
    }

    pub(super) fn expire_listing(&mut self, now: Instant, observer: &mut impl Observer) {
        let Some(mut asked) = self.listing.asked.take_if(|asked| asked.deadline <= now) else {
            return;
        };
        if (!self.server_answered || self.flight.calls.has_running())
            && asked.extensions < EXTENSIONS
        {
            (asked.deadline, asked.extensions) = (now + PAGE_LIMIT, asked.extensions + 1);
            self.listing.asked = Some(asked);
        } else if let Some(guard) = observer.guard() {
            guard.tools_unavailable("it did not answer tools/list in time");
        }
    }

    /// Once the list is there, or the server is gone, reads the lines that waited.
    pub(super) fn release_held(&mut self, now: Instant, observer: &mut impl Observer) {
        let is_awaiting = self.listing.asked.is_some() || self.handshake.awaited.is_some();
        let may_go_on = !is_awaiting && !self.admission_stopped;
        if self.listing.held.is_empty() || !(may_go_on || self.ended.is_some()) {
            return;
        }
        // After a restart the tools have to be listed again, which holds the calls once more.
        let releasing = self.listing.has_asked;
        let Listing { held, .. } =
            std::mem::replace(&mut self.listing, Listing { releasing, ..Listing::default() });
        for line in held {
            self.receive_bytes(Side::Client, line.into(), now, observer);
        }
        self.listing.releasing = false;
    }
}
