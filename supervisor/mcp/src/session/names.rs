//! Finds what the client and the server call themselves.

use crate::wire::{self, key};
use crate::{Event, Observer, Side, json};

/// A side names itself in its first message, or after a probe that failed.
const MAX_LOOKS: u8 = 3;

/// How many messages of each side have been looked at.
#[derive(Default)]
pub struct Names {
    client: u8,
    pub(super) server: u8,
}

impl Names {
    /// `object` is a request's params, or a result.
    pub(super) fn look(&mut self, side: Side, object: Option<&str>, observer: &mut impl Observer) {
        let (looks, member, meta) = match side {
            Side::Client => (&mut self.client, "clientInfo", key::CLIENT_INFO),
            Side::Server => (&mut self.server, "serverInfo", key::SERVER_INFO),
        };
        let Some(object) = object.filter(|_| *looks < MAX_LOOKS) else { return };
        *looks += 1;
        if let Some(info) = json::member(object, member).or_else(|| wire::meta(object, meta)) {
            *looks = MAX_LOOKS;
            observer.apply(Event::Named { side, info });
        }
    }
}
