//! The conversation with one server process: its open requests, and whom each message is for.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::rc::Rc;

use mcpbox_mcp::guard::Listed;
use mcpbox_mcp::wire::{self, Answer, Cause, Incoming, RpcError, key};
use mcpbox_mcp::{Frame, Message, json};
use tokio::sync::{Mutex, Notify};
use tokio::task::spawn_local;
use tokio::time::Instant;

use super::process::Process;
use super::question::{Question, Questions};
use crate::gateway::hub::Hub;
use crate::pump::{Backlog, Charge, Reader, Receiver, Sender, channel};

const MAX_OPEN: usize = 16_384;
const CANCELLATIONS_KEPT: usize = 1024;

/// What happens to an open request.
pub enum Event {
    Answer(Answer),
    Notice { method: String, params: String },
    Question(Question),
}

/// What belongs to no request.
pub enum News<'a> {
    Changed(Listed),
    Notice {
        method: &'a str,
        params: &'a str,
    },
    Question(Question),
    /// It takes no more requests.
    Ended,
}

pub(super) struct Open {
    /// The number of the client that it is for. The gateway's own requests have none.
    pub client: Option<u64>,
    pub events: Sender<Event>,
}

pub struct Link {
    pub process: Process,
    /// It serves one client, which takes a server's requests at any time.
    pub(super) is_private: bool,
    pub(super) open: RefCell<BTreeMap<u64, Open>>,
    pub(super) request_closed: Notify,
    /// The latest cancellations: whose, and when.
    pub(super) cancelled: RefCell<VecDeque<(u64, Instant)>>,
    pub(super) questions: Questions,
    pub(super) tell: Box<dyn Fn(News<'_>)>,
    /// Its answers that have not left for their clients yet. It is not read while that is full.
    undelivered: Backlog,
    /// Keeps the requests that wait for it in order.
    turn: Mutex<()>,
    last_id: Cell<u64>,
    /// By list: how often it has changed.
    generations: [Cell<u64>; 4],
    has_ended: Cell<bool>,
    /// Why the gateway ended it, if it did.
    closed_for: RefCell<Option<String>>,
}

/// An open request. Dropping it before its answer cancels it.
pub struct Exchange {
    link: Rc<Link>,
    id: u64,
    events: Receiver<Event>,
    /// That of the latest event.
    pub charge: Option<Charge>,
}

impl Link {
    pub fn start(
        (process, reader): (Process, Reader),
        hub: &Hub,
        tell: impl Fn(News<'_>) + 'static,
    ) -> Rc<Self> {
        let link = Rc::new(Self {
            process,
            is_private: hub.has_sole_client(),
            open: RefCell::default(),
            request_closed: Notify::new(),
            cancelled: RefCell::default(),
            questions: Questions::default(),
            tell: Box::new(tell),
            undelivered: Backlog::default(),
            turn: Mutex::default(),
            last_id: Cell::new(0),
            generations: Default::default(),
            has_ended: Cell::new(false),
            closed_for: RefCell::default(),
        });
        spawn_local(link.clone().read(reader, hub.stdout.get().cloned()));
        link
    }

    pub fn is_alive(&self) -> bool {
        !self.has_ended.get()
    }

    pub fn close(&self, why: &str) {
        if self.is_alive() {
            self.closed_for.replace(Some(why.into()));
        }
        self.end();
    }

    fn end(&self) {
        self.process.stop();
        if !self.has_ended.replace(true) {
            (self.tell)(News::Ended);
        }
    }

    /// Waits until the process is reaped, and says why it ended.
    pub async fn ended(&self) -> String {
        let status = self.process.ended().await;
        self.closed_for.borrow().clone().unwrap_or(status)
    }

    pub fn generation(&self, of: Listed) -> u64 {
        self.generations[of as usize].get()
    }

    pub fn note_change(&self, of: Listed) {
        for list in Listed::ALL.into_iter().filter(|list| list.capability() == of.capability()) {
            self.generations[list as usize].update(|generation| generation + 1);
        }
        (self.tell)(News::Changed(of));
    }

    pub fn send(&self, message: String) {
        self.process.with_input(|input| input.send(message));
    }

    pub fn notify(&self, method: &str, params: &str) {
        self.process.with_input(|input| input.offer(wire::notice(method, params)));
    }

    /// Sends a client's request once the server has room for it.
    pub async fn open_in_turn(
        self: &Rc<Self>,
        method: &str,
        params: &str,
        client: u64,
    ) -> Exchange {
        let _turn = self.turn.lock().await;
        while self.open.borrow().len() >= MAX_OPEN {
            self.request_closed.notified().await;
        }
        let mut input = None;
        self.process.with_input(|sender| input = Some(sender.clone()));
        if let Some(input) = input {
            input.room().await;
        }
        self.open(method, params, Some(client))
    }

    pub fn open(self: &Rc<Self>, method: &str, params: &str, client: Option<u64>) -> Exchange {
        self.last_id.update(|id| id + 1);
        let (id, (events, drain)) = (self.last_id.get(), channel());
        self.open.borrow_mut().insert(id, Open { client, events });
        if !self.process.with_input(|input| input.send(own_request(id, method, params))) {
            let why = "the server has stopped, and the request was not sent";
            self.put_answer(id, Err(RpcError::failed(why)));
        }
        Exchange { link: self.clone(), id, events: drain, charge: None }
    }

    /// A request of the gateway's own.
    pub async fn ask(self: &Rc<Self>, method: &str, params: &str) -> Answer {
        self.open(method, params, None).answer().await
    }

    /// Sends a request whose answer nobody needs.
    pub fn ask_and_forget(self: &Rc<Self>, method: &str, params: &str) {
        let mut exchange = self.open(method, params, None);
        spawn_local(async move { exchange.answer().await });
    }

    async fn read(self: Rc<Self>, mut reader: Reader, stdout: Option<Sender>) {
        while let Some(frame) = reader.next().await {
            match &frame {
                Frame::Line(line) => {
                    let line = str::from_utf8(line).unwrap_or_default();
                    // An object has no items, and a batch no envelope.
                    json::items(line).chain([line]).for_each(|message| self.receive(message));
                }
                Frame::TooLong(remains) => {
                    let ids = remains.heads.iter().filter(|head| !head.has_method);
                    for id in ids.filter_map(|head| head.id.as_deref()) {
                        self.answered(id, Err(RpcError::failed("the response is too long")));
                    }
                }
            }
            drop(frame);
            self.undelivered.room().await;
            if let Some(stdout) = &stdout {
                stdout.room().await;
            }
        }
        self.end();
        self.questions.withdraw_all();
        let why = format!("the server did not answer: {}", self.ended().await);
        for open in self.open.take().into_values() {
            open.events.put(Event::Answer(Err(RpcError::failed(&why))), 0);
        }
        self.request_closed.notify_waiters();
    }

    /// `exec` passes on only what it has checked, so this need not check it again.
    fn receive(self: &Rc<Self>, message: &str) {
        match Incoming::of(&Message::envelope_of(message)) {
            Ok(Incoming::Response { id, answer }) => self.answered(id, answer),
            Ok(Incoming::Notice { method, params }) => self.noticed(&method, params),
            Ok(Incoming::Request { id, method, params }) => self.asked(id, &method, params),
            Err(_) => {}
        }
    }

    fn answered(&self, raw_id: &str, mut answer: Answer) {
        if let Err(RpcError { own: own @ None, .. }) = &mut answer {
            *own = self.process.news.own_error(raw_id);
            // `exec` answers so once its server has died, a moment before it exits itself.
            if own.as_ref().is_some_and(|own| {
                matches!(own.cause, Cause::NotSent | Cause::NoAnswer | Cause::Gone)
            }) {
                self.end();
            }
        }
        if let Some(id) = own_id(raw_id) {
            self.put_answer(id, answer);
        }
    }

    fn put_answer(&self, id: u64, answer: Answer) {
        if let Some(open) = self.take(id) {
            let bytes = answer.as_ref().map_or_else(|error| error.json.len(), String::len);
            let charge = open.client.map(|_| self.undelivered.charge(bytes));
            open.events.put_charged(Event::Answer(answer), 0, charge);
        }
    }

    fn take(&self, id: u64) -> Option<Open> {
        let open = self.open.borrow_mut().remove(&id);
        self.request_closed.notify_waiters();
        open
    }

    fn noticed(&self, method: &str, params: &str) {
        if let Some(of) = Listed::ANNOUNCED.into_iter().find(|of| of.change_notice() == method) {
            return self.note_change(of);
        }
        let request = match method {
            "notifications/progress" => json::member(params, key::PROGRESS).and_then(own_id),
            "notifications/subscriptions/acknowledged" => {
                wire::meta(params, key::SUBSCRIPTION).and_then(own_id)
            }
            "notifications/cancelled" => {
                let id = json::member(params, "requestId").unwrap_or_default();
                if !self.questions.withdraw(id) && wire::meta(params, key::SUBSCRIPTION).is_some() {
                    self.answered(id, Err(RpcError::failed("the server ended the subscription")));
                }
                None
            }
            _ if self.is_private || method == "notifications/resources/updated" => {
                return (self.tell)(News::Notice { method, params });
            }
            _ => self.sole_clients_request(u64::MAX, Instant::now()).ok(),
        };
        let open = self.open.borrow();
        if let Some(open) = request.and_then(|id| open.get(&id)).filter(|it| !it.events.is_full()) {
            let notice = Event::Notice { method: method.into(), params: params.into() };
            open.events.put(notice, method.len() + params.len());
        }
    }

    pub(super) fn last_id(&self) -> u64 {
        self.last_id.get()
    }
}

fn own_request(id: u64, method: &str, params: &str) -> String {
    let id = id.to_string();
    if wire::meta(params, key::PROGRESS).is_none() {
        return wire::request(&id, method, params);
    }
    // Two clients may choose the same token, so the server gets the request's id.
    wire::request(&id, method, &wire::edit_meta(params, &[(key::PROGRESS, Some(&id))]))
}

pub(super) fn own_id(raw: &str) -> Option<u64> {
    raw.trim_matches('"').parse().ok()
}

impl Exchange {
    pub async fn next(&mut self) -> Event {
        let ended = || (Event::Answer(Err(RpcError::failed("the request has ended"))), None);
        let event;
        (event, self.charge) =
            poll_fn(|context| self.events.poll_charged(context)).await.unwrap_or_else(ended);
        event
    }

    /// Passes over everything else.
    pub async fn answer(&mut self) -> Answer {
        loop {
            if let Event::Answer(answer) = self.next().await {
                return answer;
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let Some(open) = self.link.take(self.id) {
            self.link.send(wire::cancellation(&self.id.to_string()));
            let mut cancelled = self.link.cancelled.borrow_mut();
            open.client.into_iter().for_each(|it| cancelled.push_front((it, Instant::now())));
            cancelled.truncate(CANCELLATIONS_KEPT);
        }
    }
}
