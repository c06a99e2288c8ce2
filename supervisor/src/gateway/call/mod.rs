//! `mcpbox call`: starts one server, and makes one call.

mod arguments;

use std::rc::Rc;
use std::time::Duration;

use mcpbox_base::dirs::Dirs;
use mcpbox_inspect::is_tool_name;
use mcpbox_mcp::wire::{self, Answer, Era, REFUSED, key};
use mcpbox_mcp::{excerpt, json};
use tokio::time::timeout;

use super::SEPARATOR;
use super::client::{Client, Request};
use super::config::{Config, Entry};
use super::hub::Hub;
use super::route::forward;
use super::upstream::{List, Server};
use crate::pump::channel;
use crate::run::Behind;
use arguments::Arguments;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// As the exit status.
#[derive(Clone, Copy)]
pub enum Kind {
    Tool = 1,
    Usage = 2,
    Refusal = 3,
    Server = 4,
}

/// The text may be a server's.
pub struct Failure(pub Kind, pub String);

fn usage(why: impl std::fmt::Display) -> Failure {
    Failure(Kind::Usage, format!("mcpbox: {why:#}"))
}

pub struct Call<'n> {
    id: String,
    entry: Entry,
    tool: &'n str,
    arguments: Arguments,
    limit: Duration,
}

impl<'n> Call<'n> {
    pub fn new(
        name: &'n str,
        args: Option<&str>,
        limit: Option<Duration>,
    ) -> Result<Self, Failure> {
        let (id, mut entry, tool) = choose(name)?;
        let limit = limit.or(entry.timeout.take()).unwrap_or(DEFAULT_TIMEOUT);
        let arguments = Arguments::read(args, limit).map_err(usage)?;
        Ok(Self { id, entry, tool, arguments, limit })
    }

    /// Gives `done` the raw result as soon as it is known, and returns once the server is reaped.
    pub async fn finish<T>(self, done: impl FnOnce(Result<String, Failure>) -> T) -> T {
        let Self { id, entry, tool, arguments, limit } = self;
        let hub = Hub::new(Some(Behind::Call), &[]);
        let server = Server::new(id, entry, hub.clone());
        let outcome = timeout(limit, ask(&server, tool, arguments)).await.unwrap_or_else(|_| {
            let (id, seconds) = (&server.id, limit.as_secs_f64());
            let why =
                format!("mcpbox: {id} timed out after {seconds} s: --timeout gives it longer");
            Err(Failure(Kind::Server, why))
        });
        server.remove("the call is over");
        // Lets the server's input close before the result is printed.
        tokio::task::yield_now().await;
        let status = done(outcome);
        hub.all_reaped().await;
        status
    }
}

/// The server's ID and entry, and the tool.
fn choose(name: &str) -> Result<(String, Entry, &str), Failure> {
    let parts = name.split_once(SEPARATOR).filter(|(_, tool)| is_tool_name(tool));
    let (server, tool) = parts
        .ok_or_else(|| usage(format!("\"{}\" is not of the form SERVER__TOOL", excerpt(name))))?;
    let config = Dirs::from_env().and_then(|dirs| Config::load(&dirs)).map_err(usage)?;
    let (id, entry) = config.find(server).map_err(usage)?;
    // A second spelling would get round a client's deny rule.
    if id != server {
        return Err(usage(format!("that server's ID is {id}: call {id}{SEPARATOR}{tool}")));
    }
    Ok((id, entry.clone(), tool))
}

async fn ask(server: &Rc<Server>, tool: &str, arguments: Arguments) -> Result<String, Failure> {
    let tools = server.tools().await.map_err(|why| {
        Failure(Kind::Server, format!("mcpbox: the server {} failed: {why}", server.id))
    })?;
    if !tools.knows(tool) {
        return Err(usage(unknown(&server.id, tool, &tools)));
    }
    // A hidden tool has no definition to check against: `exec` refuses it, and says why.
    let arguments = arguments.for_tool(tools.find(tool).map(|tool| &*tool.json)).map_err(usage)?;
    let params = wire::object(&[("name", &json::quote(tool)), ("arguments", &arguments)]);
    let (out, method) = (channel().0, "tools/call".into());
    let client = Client::new(out.clone());
    let (id, unsent, undelivered) = ("0".into(), None.into(), None.into());
    let request =
        Request { client, id, method, params, era: Era::Legacy, out, unsent, undelivered };
    judge(forward(server, &request, &request.params, &Rc::default()).await)
}

fn unknown(id: &str, tool: &str, tools: &List) -> String {
    let names: Vec<_> = tools.keys().collect();
    let help = match mcpbox_policy::nearest(tool, names.iter().copied()) {
        Some(nearest) => format!(": did you mean {id}{SEPARATOR}{nearest}?"),
        None if names.is_empty() => ": it has none".into(),
        None => format!(": it has {}", mcpbox_base::text::cut(&names.join(", "), 1000)),
    };
    format!("the server {id} has no tool {tool}{help}")
}

fn judge(answer: Answer) -> Result<String, Failure> {
    let result = answer.map_err(|error| {
        let facts = json::member(&error.json, "data").and_then(|data| json::member(data, "mcpbox"));
        let kind = match error.code() {
            Some(REFUSED) if facts.is_some() => Kind::Refusal,
            _ if error.own.is_some() => Kind::Server,
            _ => Kind::Tool,
        };
        Failure(kind, error.message().into())
    })?;
    if json::member(&result, "isError") != Some("true") {
        return Ok(result);
    }
    let kind = if wire::meta(&result, key::VERDICT).is_some() { Kind::Refusal } else { Kind::Tool };
    Err(Failure(kind, Some(plain_text(&result)).filter(|it| !it.is_empty()).unwrap_or(result)))
}

/// A result's text, with a line in place of each block that is not text.
pub fn plain_text(result: &str) -> String {
    let blocks = json::items(json::member(result, "content").unwrap_or_default()).map(|block| {
        let container = json::member(block, "resource").unwrap_or(block);
        json::text_member(container, "text").map_or_else(
            || {
                let facts = [(block, "type"), (container, "mimeType"), (container, "uri")];
                let facts = facts.into_iter().filter_map(|(it, key)| json::text_member(it, key));
                format!("[{}]", facts.collect::<Vec<_>>().join(" "))
            },
            String::from,
        )
    });
    let mut blocks: Vec<_> = blocks.collect();
    // A note of mcpbox's does not stand for the result.
    if blocks.iter().all(|block| block.starts_with("mcpbox"))
        && let Some(structured) = json::member(result, "structuredContent")
    {
        blocks.insert(0, wire::edit(structured, &[("mcpbox", None)]));
    }
    blocks.join("\n")
}
