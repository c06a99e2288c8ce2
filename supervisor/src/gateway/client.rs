//! One client of the gateway: its open requests, and the questions that it has been asked.

mod listener;
mod log_level;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use mcpbox_mcp::wire::{self, Answer, Era, INVALID_REQUEST, RpcError, key};
use mcpbox_mcp::{Id, json};
use tokio::sync::oneshot;
use tokio::task::spawn_local;

use super::upstream::{Hello, Question};
use crate::pump::{Charge, Sender};
use crate::tasks::{Owned, spawn_owned};
pub use listener::Listener;
pub use log_level::LogLevel;

/// More than a server takes at once, with all that may wait for it.
const MAX_RUNNING: usize = 32_768;
const MAX_SUBSCRIPTIONS: usize = 1024;

pub struct Client {
    pub number: u64,
    /// For messages outside any request.
    pub stream: Sender,
    /// These three are a legacy client's, which has a session.
    pub hello: RefCell<Option<Hello>>,
    pub log_level: Cell<Option<LogLevel>>,
    pub listener: RefCell<Option<Rc<Listener>>>,
    running: RefCell<BTreeMap<Id, Running>>,
    questions: RefCell<HashMap<u64, oneshot::Sender<Answer>>>,
    last_question: Cell<u64>,
}

struct Running {
    _task: Owned,
    is_subscription: bool,
}

pub struct Request {
    pub client: Rc<Client>,
    /// Raw JSON, as are the params.
    pub id: String,
    pub method: String,
    pub params: String,
    pub era: Era,
    /// Where its response goes, and what comes before that.
    pub out: Sender,
    /// Until a server has taken it, its share of what waits for servers.
    pub unsent: Cell<Option<Charge>>,
    /// Its answer's share of what that server has waiting for clients.
    pub undelivered: Cell<Option<Charge>>,
}

impl Request {
    pub fn hello(&self) -> Hello {
        let declared = || Hello::own(wire::meta(&self.params, key::CAPABILITIES).unwrap_or("{}"));
        let session = self.client.hello.borrow().clone();
        session.filter(|_| self.era == Era::Legacy).unwrap_or_else(declared)
    }

    pub fn log_level(&self) -> Option<LogLevel> {
        match self.era {
            Era::Legacy => self.client.log_level.get(),
            Era::Modern => wire::meta(&self.params, key::LOG_LEVEL).and_then(LogLevel::parse),
        }
    }
}

/// Why a client with these capabilities cannot be asked this, if it cannot.
pub fn lacks_capability(capabilities: &str, method: &str, params: &str) -> Option<String> {
    let needed = match method {
        "sampling/createMessage" => "sampling",
        "elicitation/create" => "elicitation",
        "roots/list" => "roots",
        _ => return None,
    };
    let has = json::member(capabilities, needed).is_some_and(|modes| {
        let has_mode = |mode| json::member(modes, mode).is_some();
        match json::text_member(params, "mode").as_deref() {
            _ if needed != "elicitation" => true,
            Some("url") => has_mode("url"),
            _ => has_mode("form") || !has_mode("url"),
        }
    });
    (!has).then(|| format!("the client does not offer {needed}"))
}

impl Client {
    pub fn new(stream: Sender) -> Rc<Self> {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let number = NUMBERS.fetch_add(1, Ordering::Relaxed);
        let (hello, log_level, listener, running, questions, last_question) = Default::default();
        Rc::new(Self {
            number,
            stream,
            hello,
            log_level,
            listener,
            running,
            questions,
            last_question,
        })
    }

    /// Runs `work` until it gives the response, or the request is cancelled.
    pub fn run<F: Future<Output = Answer> + 'static>(
        request: Request,
        work: impl FnOnce(Rc<Request>) -> F,
    ) {
        let request = Rc::new(request);
        let running = &request.client.running;
        let id = Id::parse(&request.id).filter(|id| !running.borrow().contains_key(id));
        let is_subscription = request.method == "subscriptions/listen";
        let admitted = match id {
            None => Err("its id is in use".into()),
            Some(id) => request.client.check_limits(is_subscription).map(|()| id),
        };
        let id = match admitted {
            Ok(id) => id,
            Err(why) => {
                let error = RpcError::refusal(INVALID_REQUEST, why);
                return request.out.send(wire::response(&request.id, &Err(error)));
            }
        };
        if is_subscription {
            request.unsent.take();
        }
        let (answer, own, own_id) = (work(request.clone()), request.clone(), id.clone());
        let task = spawn_owned(async move {
            let response = wire::response(&own.id, &answer.await);
            let bytes = response.len();
            own.out.put_charged(response, bytes, own.undelivered.take());
            own.client.running.borrow_mut().remove(&own_id);
        });
        running.borrow_mut().insert(id, Running { _task: task, is_subscription });
    }

    fn check_limits(&self, is_subscription: bool) -> Result<(), String> {
        let running = self.running.borrow();
        let subscriptions = running.values().filter(|running| running.is_subscription);
        if running.len() >= MAX_RUNNING {
            Err(format!("the limit of {MAX_RUNNING} open requests is reached"))
        } else if is_subscription && subscriptions.count() >= MAX_SUBSCRIPTIONS {
            Err(format!("the limit of {MAX_SUBSCRIPTIONS} subscriptions is reached"))
        } else {
            Ok(())
        }
    }

    pub fn cancel(&self, raw_id: &str) {
        Id::parse(raw_id).map(|id| self.running.borrow_mut().remove(&id));
    }

    pub fn is_busy(&self) -> bool {
        self.running.borrow().values().any(|running| !running.is_subscription)
    }

    /// It will answer nothing more.
    pub fn stop_asking(&self) {
        self.questions.take();
    }

    /// Cancels its requests and ends its subscriptions.
    pub fn close(&self) {
        self.running.take();
        self.listener.take();
        self.stop_asking();
    }

    /// Sends a request to a legacy client. Dropping the future withdraws it.
    pub fn ask(
        self: &Rc<Self>,
        method: &str,
        params: &str,
        out: &Sender,
    ) -> impl Future<Output = Answer> + use<> {
        let capabilities = self.hello.borrow().as_ref().map(|hello| hello.capabilities.clone());
        let lack = lacks_capability(capabilities.as_deref().unwrap_or("{}"), method, params);
        let (sender, answer) = oneshot::channel();
        self.last_question.update(|id| id + 1);
        let asked = Asked { client: self.clone(), id: self.last_question.get(), out: out.clone() };
        if let Some(why) = lack {
            let _ = sender.send(Err(RpcError::own(wire::METHOD_NOT_FOUND, why)));
        } else if !out.is_closed() {
            self.questions.borrow_mut().insert(asked.id, sender);
            out.send(wire::request(&asked.id.to_string(), method, params));
        }
        async move {
            let _asked = asked;
            answer.await.unwrap_or_else(|_| Err(RpcError::failed("the client cannot be reached")))
        }
    }

    /// Passes a legacy server's request on, and the answer back.
    pub fn put_question(self: &Rc<Self>, mut question: Question, out: &Sender) {
        let answer = self.ask(&question.method, &question.params, out);
        spawn_local(async move {
            tokio::select! {
                answer = answer => question.answer(&answer),
                () = question.withdrawn() => {}
            }
        });
    }

    pub fn answered(&self, raw_id: &str, answer: Answer) {
        let question = raw_id.parse().ok().and_then(|id| self.questions.borrow_mut().remove(&id));
        question.map(|question| question.send(answer));
    }
}

struct Asked {
    client: Rc<Client>,
    id: u64,
    out: Sender,
}

impl Drop for Asked {
    fn drop(&mut self) {
        if self.client.questions.borrow_mut().remove(&self.id).is_some() {
            self.out.offer(wire::cancellation(&self.id.to_string()));
        }
    }
}
