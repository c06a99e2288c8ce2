//! A subscription to one of a server's resources. Clients share it, and it outlasts a restart.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use mcpbox_mcp::wire::{Answer, Era};
use serde_json::json;

use super::connection::Connection;
use crate::tasks::{Joint, Owned, spawn_joint, spawn_owned};

/// Dropping it unsubscribes.
pub struct Subscription {
    pub uri: String,
    held: RefCell<Option<Held>>,
}

struct Held {
    connection: Weak<Connection>,
    answer: Joint<Answer>,
    _listening: Option<Owned>,
}

impl Subscription {
    pub(super) fn new(uri: &str) -> Self {
        Self { uri: uri.into(), held: RefCell::default() }
    }

    /// Subscribes on this connection, unless that is done.
    pub(super) fn hold(&self, connection: &Rc<Connection>) -> Joint<Answer> {
        let is_here = |held: &&Held| held.connection.as_ptr() == Rc::as_ptr(connection);
        if let Some(held) = self.held.borrow().as_ref().filter(is_here) {
            return held.answer.clone();
        }
        let (answer, listening) = match connection.era() {
            Era::Legacy => {
                let mut exchange =
                    connection.link.open("resources/subscribe", &self.params(), None);
                (spawn_joint(async move { exchange.answer().await }), None)
            }
            Era::Modern => {
                let filter = json!({ "resourceSubscriptions": [self.uri] }).to_string();
                let listening = spawn_owned(connection.listen(&filter, || ()));
                (spawn_joint(async { Ok("{}".into()) }), Some(listening))
            }
        };
        let connection = Rc::downgrade(connection);
        self.held.replace(Some(Held { connection, answer: answer.clone(), _listening: listening }));
        answer
    }

    fn params(&self) -> String {
        json!({ "uri": self.uri }).to_string()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let connection = self.held.take().and_then(|held| held.connection.upgrade());
        if let Some(connection) = connection.filter(|it| it.era() == Era::Legacy && it.is_alive()) {
            connection.link.ask_and_forget("resources/unsubscribe", &self.params());
        }
    }
}
