//! What one client has asked to be told of: a legacy session, or a modern subscription.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use mcpbox_mcp::guard::Listed;
use mcpbox_mcp::json::{self, quote};
use mcpbox_mcp::wire::{self, key};

use crate::gateway::upstream::Subscription;
use crate::pump::Sender;

pub struct Listener {
    out: Sender,
    lists: Vec<Listed>,
    /// The raw id of a modern client's `subscriptions/listen`.
    id: Option<String>,
    /// By the URI as the client knows it.
    pub resources: RefCell<HashMap<String, Rc<Subscription>>>,
}

impl Listener {
    pub const MAX_RESOURCES: usize = 1024;

    pub fn new(out: Sender, lists: Vec<Listed>, id: Option<String>) -> Rc<Self> {
        Rc::new(Self { out, lists, id, resources: RefCell::default() })
    }

    pub fn list_changed(&self, of: Listed) {
        if self.lists.contains(&of) {
            self.tell(&of.change_notice(), "{}");
        }
    }

    pub fn resource_updated(&self, among: &[Rc<Subscription>], params: &str) {
        let Some(uri) = json::text_member(params, "uri") else { return };
        let resources = self.resources.borrow();
        let shown = resources.iter().find_map(|(shown, subscription)| {
            // An update may be of a part of what was subscribed to.
            let part = uri.strip_prefix(&subscription.uri)?;
            let is_part =
                part.is_empty() || shown.ends_with('/') || part.starts_with(['/', '#', '?']);
            (is_part && among.iter().any(|it| Rc::ptr_eq(it, subscription)))
                .then(|| format!("{shown}{part}"))
        });
        if let Some(shown) = shown {
            let params = wire::edit(params, &[("uri", Some(&quote(&shown)))]);
            self.tell("notifications/resources/updated", &params);
        }
    }

    pub fn tell(&self, method: &str, params: &str) {
        let params = wire::edit_meta(params, &[(key::SUBSCRIPTION, self.id.as_deref())]);
        self.out.offer(wire::notice(method, &params));
    }
}
