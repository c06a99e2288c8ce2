//! Tells the client that the list of tools has changed, once the user has approved a definition.

use std::time::Instant;

use super::Session;
use crate::guard::Listed;
use crate::wire::{self, key};
use crate::{APPROVAL_POLL, Observer, Side};

#[derive(Default)]
pub struct Announcing {
    /// Set only while a change awaits approval, so that any other idle run never wakes.
    pub(super) deadline: Option<Instant>,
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
            self.announce_tools();
        }
    }

    pub(super) fn announce_tools(&mut self) {
        let subscribed = |id| wire::edit_meta("{}", &[(key::SUBSCRIPTION, Some(id))]);
        let params = self.flight.tool_subscriptions().map(subscribed);
        // Without `initialize`, a client hears only what it has subscribed to.
        let params = params.chain(self.handshake.params.is_some().then(|| "{}".into()));
        let method = Listed::Tools.change_notice();
        let notices: Vec<_> = params.map(|params| wire::notice(&method, &params)).collect();
        self.reply(Side::Client, &notices, false);
    }
}
