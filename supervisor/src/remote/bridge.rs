//! Carries the messages on stdin to a remote server, and its messages to stdout.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use mcpbox_base::stderr::say;
use mcpbox_mcp::wire::{self, Answer, Era, Incoming, RpcError};
use mcpbox_mcp::{Frame, Id, Recovery, json, scan};
use sse_stream::Sse;
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use url::Url;

use super::http::Http;
use super::renewal::Renewal;
use super::{Remote, Transport};
use crate::pump::{Reader, Sender, Writer, channel};
use crate::tasks::{Owned, spawn_owned};

/// A notification or a response holds up what follows it for this long at most.
const NOTICE_LIMIT: Duration = Duration::from_secs(10);
/// `exec` ends the bridge 3 s after its input.
const LAST_ANSWERS: Duration = Duration::from_secs(2);
const GOODBYE: Duration = Duration::from_millis(500);

pub struct Bridge {
    pub http: Http,
    pub transport: Cell<Transport>,
    pub session: RefCell<Session>,
    pub renewal: Renewal,
    pub out: Sender,
    /// Who waits for each response.
    waiting: RefCell<HashMap<Id, oneshot::Sender<Answer>>>,
    running: RefCell<HashMap<Id, Running>>,
}

/// What the legacy era keeps between requests.
#[derive(Default)]
pub struct Session {
    pub id: Option<String>,
    pub version: Option<String>,
    /// Where HTTP+SSE takes messages.
    pub endpoint: Option<Url>,
    /// Reads the stream of the server's own messages.
    pub listening: Option<Owned>,
    /// False once the server has said that it has no such stream.
    pub is_listening: bool,
}

struct Running {
    _task: Owned,
    era: Era,
    is_subscription: bool,
}

/// A request, in raw JSON.
#[derive(Clone, Copy)]
pub struct Outgoing<'a> {
    pub id: &'a str,
    pub method: &'a str,
    pub params: &'a str,
}

pub async fn run(remote: &Remote, name: &str, state: &Path) -> Result<()> {
    let (mut reader, (out, messages)) = (Reader::stdin()?, channel());
    spawn_local(Writer::stdout()?.write_all(messages));
    let (http, transport) = (Http::new(remote, name, state)?, remote.transport.into());
    let (session, renewal, waiting, running) = Default::default();
    let bridge = Rc::new(Bridge { http, transport, session, renewal, out, waiting, running });
    // `exec` has checked each line.
    while let Some(Frame::Line(bytes)) = reader.next().await {
        for message in scan(&bytes).iter().flat_map(|line| &line.messages) {
            match Incoming::of(message) {
                Ok(Incoming::Request { id, method, params }) => {
                    bridge.request(Outgoing { id, method: &method, params }).await;
                }
                Ok(Incoming::Notice { method, params }) => bridge.notice(&method, params).await,
                Ok(Incoming::Response { .. }) => bridge.tell(message.text).await,
                Err(error) => {
                    bridge.out.send(wire::response(message.id.unwrap_or("null"), &Err(error)))
                }
            }
        }
        tokio::select! {
            biased;
            () = bridge.out.room() => {}
            () = reader.hung_up() => {}
        }
    }
    let answered = async {
        while bridge.running.borrow().values().any(|running| !running.is_subscription) {
            sleep(Duration::from_millis(5)).await;
        }
    };
    let _ = timeout(LAST_ANSWERS, answered).await;
    let _ = timeout(GOODBYE, bridge.end_session()).await;
    Writer::finish(&bridge.out).await;
    Ok(())
}

impl Bridge {
    async fn request(self: &Rc<Self>, request: Outgoing<'_>) {
        let era = Era::of(request.params);
        if request.method == "initialize" && era == Era::Legacy {
            return self.respond(request.id, self.open_session(request).await);
        }
        let Some(key) = Id::parse(request.id) else { return };
        let (this, own_key, checked) = (self.clone(), key.clone(), self.renewal.tool_for(request));
        let [id, method, params] = [request.id, request.method, request.params].map(String::from);
        let task = spawn_owned(async move {
            let request = Outgoing { id: &id, method: &method, params: &params };
            this.respond(&id, this.ask_in_session(request, checked.as_deref()).await);
            this.running.borrow_mut().remove(&own_key);
        });
        let is_subscription = request.method == "subscriptions/listen";
        self.running.borrow_mut().insert(key, Running { _task: task, era, is_subscription });
    }

    fn respond(&self, id: &str, outcome: Result<Answer>) {
        let answer = outcome.unwrap_or_else(|error| Err(RpcError::failed(format!("{error:#}"))));
        self.out.send(wire::response(id, &answer));
    }

    pub async fn notice(self: &Rc<Self>, method: &str, params: &str) {
        let cancelled =
            json::member(params, "requestId").filter(|_| method == "notifications/cancelled");
        let ended =
            cancelled.and_then(Id::parse).and_then(|id| self.running.borrow_mut().remove(&id));
        // In the modern era, closing the request's stream is the cancellation.
        if ended.is_some_and(|it| it.era == Era::Modern) || !self.renewal.has_session() {
            return;
        }
        self.tell(&wire::notice(method, params)).await;
        if method == "notifications/initialized" && self.transport.get() != Transport::Sse {
            let mut session = self.session.borrow_mut();
            (session.listening, session.is_listening) =
                (Some(spawn_owned(self.clone().listen())), true);
        }
    }

    /// Sends what has no response.
    async fn tell(&self, message: &str) {
        let sent = timeout(NOTICE_LIMIT, self.post_plainly(message)).await;
        if let Err(error) = sent.unwrap_or_else(|_| Err(anyhow!("the server is too slow"))) {
            say(format!("a message was not delivered: {error:#}"));
        }
    }

    /// Sends a request once, and waits for its response on whichever stream that comes.
    pub async fn ask(&self, request: Outgoing<'_>, tool: Option<&str>) -> Result<Answer> {
        let (sender, mut answer) = oneshot::channel();
        {
            let mut waiting = self.waiting.borrow_mut();
            waiting.retain(|_, waiter| !waiter.is_closed());
            waiting.extend(Id::parse(request.id).map(|id| (id, sender)));
        }
        let carry = async {
            match self.transport.get() {
                Transport::Sse => self.carry_by_sse(request).await,
                Transport::Auto | Transport::Http => self.carry(request, tool).await,
            }
        };
        let dropped =
            |_| anyhow!("the stream ended before the response. The request was not sent again");
        tokio::select! {
            biased;
            answer = &mut answer => answer.map_err(dropped),
            carried = carry => answer.try_recv().map_err(|_| carried.err().unwrap_or(anyhow!(
                "the server sent no response. The request was not sent again"
            ))),
        }
    }

    pub fn is_awaited(&self, raw_id: &str) -> bool {
        Id::parse(raw_id).is_some_and(|id| self.waiting.borrow().contains_key(&id))
    }

    pub fn answer(&self, raw_id: &str, answer: Answer) {
        let waiter = Id::parse(raw_id).and_then(|id| self.waiting.borrow_mut().remove(&id));
        waiter.map(|waiter| waiter.send(answer));
    }

    /// No open request will be answered.
    pub fn abandon_all(&self) {
        self.waiting.take();
    }

    pub async fn deliver_event(&self, event: &Sse) {
        if event.event.as_deref().is_none_or(|kind| kind == "message") {
            self.deliver(event.data.as_deref().unwrap_or_default().as_bytes()).await;
        }
    }

    /// Passes on the messages in a body or an event.
    pub async fn deliver(&self, bytes: &[u8]) {
        if bytes.trim_ascii().is_empty() {
            return;
        }
        self.out.room().await;
        let flat = wire::on_one_line(bytes).unwrap_or(bytes.into());
        let line = match scan(&flat) {
            Ok(line) => line,
            Err(fault) => {
                let why = format!("refused the server's message: {fault}");
                let heads = Recovery::of(&flat).heads.into_iter().filter(|head| !head.has_method);
                heads
                    .filter_map(|head| head.id)
                    .for_each(|id| self.answer(&id, Err(RpcError::failed(&why))));
                return say(why);
            }
        };
        let mask = |text: String| self.http.mask(&text).into_owned();
        for message in &line.messages {
            match Incoming::of(message) {
                Ok(Incoming::Response { id, answer }) => {
                    self.answer(
                        id,
                        answer.map(mask).map_err(|error| RpcError::raw(mask(error.json))),
                    );
                }
                _ => self.out.send(self.http.mask(message.text).into_owned()),
            }
        }
    }
}
