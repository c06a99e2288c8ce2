//! A server's own requests, and which client may see each.
//!
//! On stdio nothing says which call such a request belongs to. It goes to a client only once that
//! client is the only one left of those that had a request open when it came.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use mcpbox_mcp::Id;
use mcpbox_mcp::wire::{self, Answer, INTERNAL_ERROR, METHOD_NOT_FOUND, RpcError, key};
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout_at};

use super::link::{Event, Link, News, own_id};

const MAX_QUESTIONS: usize = 256;
/// How long a question waits for the other clients' requests to end.
const DOUBT_LIMIT: Duration = Duration::from_secs(10);
/// A server may go on with a cancelled request for a while.
const LINGERING: Duration = Duration::from_secs(2);

/// Dropping a sender withdraws its question.
#[derive(Default)]
pub(super) struct Questions(RefCell<HashMap<Id, oneshot::Sender<()>>>);

impl Questions {
    /// Gives whether it was open.
    pub fn withdraw(&self, raw_id: &str) -> bool {
        Id::parse(raw_id).is_some_and(|id| self.0.borrow_mut().remove(&id).is_some())
    }

    pub fn withdraw_all(&self) {
        self.0.take();
    }
}

/// The server gets an answer however this ends.
pub struct Question {
    pub method: String,
    pub params: String,
    link: Rc<Link>,
    id: String,
    withdrawn: oneshot::Receiver<()>,
}

impl Question {
    pub fn answer(self, answer: &Answer) {
        self.send(answer);
    }

    pub fn refuse(self, why: &str) {
        self.send(&Err(RpcError::own(METHOD_NOT_FOUND, why)));
    }

    /// Ends when the server no longer wants an answer. It can be awaited once.
    pub async fn withdrawn(&mut self) {
        let _ = (&mut self.withdrawn).await;
    }

    fn send(&self, answer: &Answer) {
        if self.link.questions.withdraw(&self.id) {
            self.link.send(wire::response(&self.id, answer));
        }
    }
}

impl Drop for Question {
    fn drop(&mut self) {
        self.send(&Err(RpcError::failed("the client did not answer")));
    }
}

pub(super) enum Doubt {
    NoClient,
    SeveralClients,
}

impl Link {
    pub(super) fn asked(self: &Rc<Self>, raw_id: &str, method: &str, params: &str) {
        let reply = |answer| {
            self.process.with_input(|input| input.offer(wire::response(raw_id, &answer)));
        };
        let mut open = self.questions.0.borrow_mut();
        let id =
            Id::parse(raw_id).filter(|id| open.len() < MAX_QUESTIONS && !open.contains_key(id));
        let (sender, withdrawn) = oneshot::channel();
        match id {
            _ if method == "ping" => return reply(Ok("{}".into())),
            Some(id) => drop(open.insert(id, sender)),
            None => {
                return reply(Err(RpcError::failed("too many requests are open, or this id is")));
            }
        }
        drop(open);

        let about = wire::meta(params, key::REQUEST).and_then(own_id);
        let params = wire::edit_meta(params, &[(key::REQUEST, None)]);
        let (link, id) = (self.clone(), raw_id.into());
        let question = Question { method: method.into(), params, link, id, withdrawn };
        if self.is_private {
            return (self.tell)(News::Question(question));
        }
        match about.map_or_else(|| self.sole_clients_request(u64::MAX, Instant::now()), Ok) {
            Ok(request) => self.hand_over(request, question),
            Err(_) => drop(spawn_local(self.clone().resolve_doubt(self.last_id(), question))),
        }
    }

    async fn resolve_doubt(self: Rc<Self>, last_id: u64, question: Question) {
        let came = Instant::now();
        loop {
            match self.sole_clients_request(last_id, came) {
                Ok(request) => return self.hand_over(request, question),
                Err(Doubt::NoClient) => return question.refuse("no client has a request open"),
                Err(Doubt::SeveralClients) => {}
            }
            if timeout_at(came + DOUBT_LIMIT, self.request_closed.notified()).await.is_err() {
                let why = "mcpbox cannot tell which of several clients this is for";
                return question.answer(&Err(RpcError::new(INTERNAL_ERROR, why)));
            }
        }
    }

    fn hand_over(&self, request: u64, question: Question) {
        let events = self.open.borrow().get(&request).map(|open| open.events.clone());
        if let Some(events) = events {
            events.put(Event::Question(question), 0);
        }
    }

    /// The newest open request up to `last_id`, if a message that `came` can only be its client's.
    pub(super) fn sole_clients_request(&self, last_id: u64, came: Instant) -> Result<u64, Doubt> {
        let open = self.open.borrow();
        let mut requests =
            open.range(..=last_id).rev().filter_map(|(id, open)| Some((*id, open.client?)));
        let (newest, client) = requests.next().ok_or(Doubt::NoClient)?;
        let cancelled = self.cancelled.borrow();
        let lingering = cancelled.iter().take_while(|(_, at)| *at + LINGERING > came);
        let mut others = requests.map(|(_, other)| other).chain(lingering.map(|(other, _)| *other));
        others.all(|other| other == client).then_some(newest).ok_or(Doubt::SeveralClients)
    }
}
