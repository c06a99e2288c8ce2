//! A server process that has been greeted.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use mcpbox_mcp::guard::Listed;
use mcpbox_mcp::wire::{self, Era, METHOD_NOT_FOUND};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use super::greeting::{Greeting, Hello};
use super::link::{Event, Exchange, Link};
use super::lists::Cache;
use crate::gateway::client::LogLevel;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Connection {
    pub greeting: Greeting,
    pub(super) link: Rc<Link>,
    pub(super) hello: Hello,
    pub(super) lists: [Cache; 4],
    /// Names that none of its tools may have.
    pub(super) reserved: &'static [&'static str],
    /// The lowest level that a legacy server has been asked to log.
    log_level: Cell<Option<LogLevel>>,
}

impl Connection {
    pub(super) fn new(
        link: Rc<Link>,
        greeting: Greeting,
        hello: Hello,
        reserved: &'static [&'static str],
    ) -> Rc<Self> {
        let (lists, log_level) = Default::default();
        let this = Rc::new(Self { greeting, link, hello, lists, reserved, log_level });
        let changing = Listed::ANNOUNCED.into_iter();
        let changing: Vec<_> =
            changing.filter(|of| this.greeting.has_feature(of.key(), "listChanged")).collect();
        if this.era() == Era::Modern && !changing.is_empty() {
            let filter = changing.iter().map(|of| format!(r#""{}ListChanged":true"#, of.key()));
            let filter = format!("{{{}}}", filter.collect::<Vec<_>>().join(","));
            let link = this.link.clone();
            // What changed while nothing listened was not announced.
            let catch_up = move || changing.iter().for_each(|of| link.note_change(*of));
            spawn_local(this.listen(&filter, catch_up));
        }
        this
    }

    pub fn era(&self) -> Era {
        self.greeting.era
    }

    pub fn is_alive(&self) -> bool {
        self.link.is_alive()
    }

    pub async fn ended(&self) {
        self.link.ended().await;
    }

    /// Waits for as long as the server is too busy to take it.
    pub async fn open(&self, method: &str, params: &str, client: u64) -> Exchange {
        self.link.open_in_turn(method, params, client).await
    }

    pub fn notify(&self, method: &str, params: &str) {
        self.link.notify(method, params);
    }

    /// Whether `log_from` has something to ask of it.
    fn logs_less_than(&self, level: Option<LogLevel>) -> bool {
        level.is_some_and(|level| self.log_level.get().is_none_or(|current| level < current))
            && self.era() == Era::Legacy
            && self.greeting.has("logging")
    }

    /// Each client's own level is applied later, so a shared server's is only ever lowered.
    pub fn log_from(&self, level: LogLevel) {
        if self.logs_less_than(Some(level)) {
            self.log_level.set(Some(level));
            let params = serde_json::json!({ "level": level.name() }).to_string();
            self.link.ask_and_forget("logging/setLevel", &params);
        }
    }

    /// The params of a request of the gateway's own.
    pub(super) fn own_params(&self, params: &str) -> String {
        match self.era() {
            Era::Modern => self.hello.stamp(params, None),
            Era::Legacy => params.into(),
        }
    }

    /// Keeps a modern subscription open for as long as the link lives. It is asked for at once.
    pub(super) fn listen<F: Fn()>(
        &self,
        filter: &str,
        resumed: F,
    ) -> impl Future<Output = ()> + use<F> {
        let params = self.own_params(&wire::edit("{}", &[("notifications", Some(filter))]));
        let link = self.link.clone();
        let mut exchange = link.open("subscriptions/listen", &params, None);
        async move {
            let (mut pause, mut has_gap) = (FIRST_PAUSE, false);
            loop {
                let opened = Instant::now();
                loop {
                    match exchange.next().await {
                        Event::Answer(Err(error)) if error.code() == Some(METHOD_NOT_FOUND) => {
                            return;
                        }
                        Event::Answer(_) => break,
                        _ if std::mem::take(&mut has_gap) => resumed(),
                        _ => {}
                    }
                }
                pause = if opened.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { pause };
                tokio::select! {
                    () = sleep(pause) => {}
                    _ = link.ended() => return,
                }
                (pause, has_gap) = (LONGEST_PAUSE.min(pause * 2), true);
                exchange = link.open("subscriptions/listen", &params, None);
            }
        }
    }
}
