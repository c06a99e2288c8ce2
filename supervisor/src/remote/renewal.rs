//! Opens a legacy session, and opens another when the server has forgotten it.
//!
//! The new session may have other tools, which `exec` has not checked. So it is told to list them
//! again, and a call that it has already let through goes on only if its tool is still the same.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mcpbox_mcp::guard::Listed;
use mcpbox_mcp::json;
use mcpbox_mcp::wire::{self, Answer};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::Transport;
use super::bridge::{Bridge, Outgoing, Session};
use super::streamable::TurnedAway;

const OPENING_LIMIT: Duration = Duration::from_secs(60);
const MAX_PAGES: usize = 100;
const MAX_REMEMBERED: usize = 10_000;
/// Open only while the client's requests wait.
const OWN_ID: &str = r#""mcpbox-bridge""#;

/// The server says that it does not know the session, so it has not acted on the request.
#[derive(Debug, thiserror::Error)]
#[error("the server has forgotten the session")]
pub struct SessionLost;

type Tools = HashMap<String, String>;

#[derive(Default)]
pub struct Renewal {
    /// The params of the client's `initialize`.
    hello: RefCell<Option<String>>,
    is_lost: Cell<bool>,
    /// Counts sessions, and is held while one opens.
    number: Mutex<u64>,
    /// Definitions as `exec` has seen them, and as a renewed session has them.
    seen: RefCell<Tools>,
    renewed: RefCell<Option<Tools>>,
    subscribed: RefCell<HashSet<String>>,
}

impl Renewal {
    pub fn has_session(&self) -> bool {
        self.hello.borrow().is_some() && !self.is_lost.get()
    }

    pub fn note_loss(&self) {
        self.is_lost.set(true);
    }

    /// The definition under which this request was let through, if it calls a tool.
    pub fn tool_for(&self, request: Outgoing<'_>) -> Option<String> {
        self.seen.borrow().get(&called_tool(request)?).cloned()
    }

    fn observe(&self, request: Outgoing<'_>, result: &str) {
        let uri = || json::member(request.params, "uri").unwrap_or_default().to_owned();
        match request.method {
            "tools/list" => {
                add_tools(&mut self.seen.borrow_mut(), result);
                self.renewed.borrow_mut().iter_mut().for_each(|tools| add_tools(tools, result));
            }
            "resources/subscribe" => drop(self.subscribed.borrow_mut().insert(uri())),
            "resources/unsubscribe" => drop(self.subscribed.borrow_mut().remove(&uri())),
            _ => {}
        }
    }
}

fn called_tool(request: Outgoing<'_>) -> Option<String> {
    let name = (request.method == "tools/call").then(|| json::text_member(request.params, "name"));
    name.flatten().map(Into::into)
}

fn add_tools(tools: &mut Tools, page: &str) {
    if tools.len() > MAX_REMEMBERED {
        tools.clear();
    }
    // `exec` keeps the first tool of a name.
    let listed: Vec<_> = json::items(json::member(page, "tools").unwrap_or_default()).collect();
    let named = |tool: &&str| Some((json::text_member(tool, "name")?.into(), tool.to_string()));
    tools.extend(listed.iter().rev().filter_map(named));
}

impl Bridge {
    pub(super) async fn open_session(self: &Rc<Self>, initialize: Outgoing<'_>) -> Result<Answer> {
        let opened = timeout(OPENING_LIMIT, self.initialize(initialize)).await;
        let answer = opened.context("the server did not answer initialize in time")??;
        if let Ok(result) = &answer {
            let version = json::text_member(result, "protocolVersion");
            self.session.borrow_mut().version = version.map(Into::into);
            self.renewal.hello.replace(Some(initialize.params.into()));
            self.renewal.is_lost.set(false);
        }
        Ok(answer)
    }

    async fn initialize(self: &Rc<Self>, initialize: Outgoing<'_>) -> Result<Answer> {
        self.session.replace(Session::default());
        if self.transport.get() == Transport::Sse {
            self.open_event_stream().await?;
        }
        match self.ask(initialize, None).await {
            Err(first) if first.is::<TurnedAway>() && self.transport.get() == Transport::Auto => {
                let opened = self.open_event_stream().await;
                opened.map_err(|second| anyhow!("{first}; and as HTTP+SSE: {second:#}"))?;
                self.transport.set(Transport::Sse);
                self.ask(initialize, None).await
            }
            outcome => outcome,
        }
    }

    pub(super) async fn ask_in_session(
        self: &Rc<Self>,
        request: Outgoing<'_>,
        tool: Option<&str>,
    ) -> Result<Answer> {
        let mut lost = None;
        loop {
            let number = self.renew(lost).await?;
            if let (Some(name), Some(renewed)) =
                (called_tool(request), &*self.renewal.renewed.borrow())
            {
                ensure!(
                    renewed.get(&name).map(String::as_str) == tool,
                    "the server restarted with another definition of {name}, so the call was not sent"
                );
            }
            match self.ask(request, tool).await {
                Err(error) if error.is::<SessionLost>() && lost.is_none() => lost = Some(number),
                Ok(Ok(result)) => {
                    self.renewal.observe(request, &result);
                    return Ok(Ok(result));
                }
                outcome => return outcome,
            }
        }
    }

    /// So that notifications go on, though the client asks nothing.
    pub(super) fn renew_unasked(self: &Rc<Self>) {
        self.renewal.note_loss();
        let this = self.clone();
        tokio::task::spawn_local(async move { this.renew(None).await });
    }

    /// Gives the number of a session that is not known to be lost, as the one numbered `lost` is.
    async fn renew(self: &Rc<Self>, lost: Option<u64>) -> Result<u64> {
        let mut number = self.renewal.number.lock().await;
        let is_lost = self.renewal.is_lost.get() || lost == Some(*number);
        let hello = is_lost.then(|| self.renewal.hello.borrow().clone()).flatten();
        if let Some(hello) = hello {
            let unfinished = Unfinished(&self.renewal);
            let renewed = timeout(OPENING_LIMIT, self.start_over(&hello)).await;
            renewed.context("the server did not open a new session in time")??;
            std::mem::forget(unfinished);
            *number += 1;
        }
        Ok(*number)
    }

    async fn start_over(self: &Rc<Self>, hello: &str) -> Result<()> {
        let own = |method, params| Outgoing { id: OWN_ID, method, params };
        let greeting = match self.open_session(own("initialize", hello)).await? {
            Ok(greeting) => greeting,
            Err(error) => bail!("the server refused a new session: {}", error.message()),
        };
        self.notice("notifications/initialized", "{}").await;
        self.renewal.renewed.replace(Some(self.list_tools().await?));
        let subscribed = self.renewal.subscribed.borrow().clone();
        for uri in subscribed {
            let params = wire::object(&[("uri", &uri)]);
            let request = Outgoing { id: OWN_ID, method: "resources/subscribe", params: &params };
            let _ = self.ask(request, None).await?;
        }
        let capabilities = json::member(&greeting, "capabilities").unwrap_or_default();
        let is_offered =
            |of: &Listed| *of == Listed::Tools || json::member(capabilities, of.key()).is_some();
        for of in Listed::ANNOUNCED.into_iter().filter(is_offered) {
            self.out.send(wire::notice(&of.change_notice(), "{}"));
        }
        Ok(())
    }

    async fn list_tools(&self) -> Result<Tools> {
        let (mut tools, mut params) = (Tools::new(), "{}".to_owned());
        for _ in 0..MAX_PAGES {
            let request = Outgoing { id: OWN_ID, method: "tools/list", params: &params };
            let Ok(page) = self.ask(request, None).await? else { break };
            add_tools(&mut tools, &page);
            let cursor = json::text_member(&page, "nextCursor").filter(|it| !it.is_empty());
            let Some(cursor) = cursor else { break };
            params = wire::object(&[("cursor", &json::quote(&cursor))]);
        }
        Ok(tools)
    }
}

/// A renewal that fails or is cancelled halfway leaves the session lost.
struct Unfinished<'a>(&'a Renewal);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.note_loss();
    }
}
