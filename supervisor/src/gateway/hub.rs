//! What all servers share: who listens to them, and what they are told of the client.

use std::cell::{OnceCell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use mcpbox_base::stderr::say;
use mcpbox_mcp::guard::Listed;
use mcpbox_mcp::wire;
use tokio::sync::watch;
use tokio::task::spawn_local;

use super::client::{Client, Listener, LogLevel};
use super::upstream::{Hello, Question, Subscription};
use crate::pump::Sender;
use crate::run::Behind;

/// Changes within this time are announced together.
const GATHERING: Duration = Duration::from_millis(20);
/// For a server that several clients share. Roots are one client's, so they are not offered.
const SHARED_CAPABILITIES: &str = r#"{"sampling":{},"elicitation":{}}"#;

pub struct Hub {
    /// `None` for a survey, which only lists.
    pub behind: Option<Behind>,
    /// The names of mcpbox's own tools, where servers' tools keep theirs.
    pub reserved: &'static [&'static str],
    /// The way to the client on stdio. No server is read while that is full.
    pub stdout: OnceCell<Sender>,
    /// The legacy client on stdio, and what servers are told of it.
    sole: RefCell<Option<(Rc<Client>, Hello)>>,
    listeners: RefCell<Vec<Weak<Listener>>>,
    changed: RefCell<Vec<Listed>>,
    processes: watch::Sender<()>,
}

impl Hub {
    pub fn new(behind: Option<Behind>, reserved: &'static [&'static str]) -> Rc<Self> {
        let (stdout, sole, listeners, changed, processes) = Default::default();
        Rc::new(Self { behind, reserved, stdout, sole, listeners, changed, processes })
    }

    pub fn hello(&self) -> Hello {
        let own = || {
            Hello::own(if self.behind == Some(Behind::Serve) { SHARED_CAPABILITIES } else { "{}" })
        };
        self.sole.borrow().as_ref().map_or_else(own, |(_, hello)| hello.clone())
    }

    pub fn set_sole_client(&self, client: Rc<Client>, hello: Hello) {
        self.sole.replace(Some((client, hello)));
    }

    pub fn has_sole_client(&self) -> bool {
        self.sole.borrow().is_some()
    }

    pub fn tell_sole_client(&self, method: &str, params: &str) {
        if let Some((client, _)) = &*self.sole.borrow()
            && LogLevel::lets_pass(client.log_level.get(), method, params)
        {
            client.stream.offer(wire::notice(method, params));
        }
    }

    pub fn ask_sole_client(&self, question: Question) {
        if let Some((client, _)) = &*self.sole.borrow() {
            client.put_question(question, &client.stream);
        }
    }

    pub fn add_listener(&self, listener: &Rc<Listener>) {
        let mut listeners = self.listeners.borrow_mut();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Rc::downgrade(listener));
    }

    fn listeners(&self) -> Vec<Rc<Listener>> {
        self.listeners.borrow().iter().filter_map(Weak::upgrade).collect()
    }

    pub fn announce(self: &Rc<Self>, of: Listed) {
        let of = if of == Listed::ResourceTemplates { Listed::Resources } else { of };
        let mut changed = self.changed.borrow_mut();
        if changed.is_empty() {
            let this = self.clone();
            spawn_local(async move {
                tokio::time::sleep(GATHERING).await;
                for of in this.changed.take() {
                    this.listeners().iter().for_each(|listener| listener.list_changed(of));
                }
            });
        }
        if !changed.contains(&of) {
            changed.push(of);
        }
    }

    pub fn announce_all(self: &Rc<Self>) {
        Listed::ANNOUNCED.into_iter().for_each(|of| self.announce(of));
    }

    /// `subscriptions` are those on the process that said so.
    pub fn resource_updated(&self, subscriptions: &[Rc<Subscription>], params: &str) {
        self.listeners().iter().for_each(|it| it.resource_updated(subscriptions, params));
    }

    /// `call` has one failure to report, and ends with it.
    pub fn report(&self, problem: String) {
        if self.behind == Some(Behind::Serve) {
            say(problem);
        }
    }

    /// To be held until the process is reaped.
    pub fn count_process(&self) -> watch::Receiver<()> {
        self.processes.subscribe()
    }

    pub async fn all_reaped(&self) {
        self.processes.closed().await;
    }
}
