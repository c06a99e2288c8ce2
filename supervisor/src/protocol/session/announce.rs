//! Tells the client that the list of tools has changed, once the user has approved a definition.

use std::time::Instant;

use super::Session;
use crate::protocol::guard::Listed;
use crate::protocol::wire::{self, key};
use crate::protocol::{APPROVAL_POLL, Observer, Side};

#[derive(Default)]
pub struct Announcing {
    /// Set only while a change awaits approval, so that any other idle run never wakes.
    pub(super) deadline: Option<Instant>,
    /// Without `initialize`, a client hears only what it has subscribed to.
    pub(super) had_handshake: bool,
}

impl Session {
    pub(super) fn announce_approvals(&mut self, now: Instant, observer: &mut impl Observer) {
        let guard =
            observer.guard().filter(|guard| self.ended.is_none() && guard.awaits_approval());
        let Some(guard) = guard else { return self.announcing.deadline = None };
        if now < *self.announcing.deadline.get_or_insert(now + APPROVAL_POLL) {
            return;
        }
        let has_new_list = guard.has_new_list();
        self.announcing.deadline = guard.awaits_approval().then(|| now + APPROVAL_POLL);
        if has_new_list {
            let subscribed = |id| wire::edit_meta("{}", &[(key::SUBSCRIPTION, Some(id))]);
            let params = self.flight.tool_subscriptions().map(subscribed);
            let params = params.chain(self.announcing.had_handshake.then(|| "{}".into()));
            let method = Listed::Tools.change_notice();
            let notices: Vec<_> = params.map(|params| wire::notice(&method, &params)).collect();
            self.reply(Side::Client, &notices, false);
        }
    }
}
