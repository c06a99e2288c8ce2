//! Answers a client's messages: by itself, or by finding the server that each is for.

mod compact;
mod forward;
mod greeting;
mod listening;
mod lists;
mod parked;
mod ranking;
mod resources;

use std::rc::Rc;

use mcpbox_mcp::guard::Listed;
use mcpbox_mcp::json::{self, quote};
use mcpbox_mcp::wire::{
    self, Answer, Era, INVALID_PARAMS, Incoming, METHOD_NOT_FOUND, MODERN_VERSION, RpcError,
    UNSUPPORTED_VERSION, key,
};
use mcpbox_mcp::{Line, Message, Recovery, around, excerpt};

use super::client::{Client, LogLevel, Request};
use super::hub::Hub;
use super::registry::Registry;
use super::upstream::Server;
use super::{SEPARATOR, suggestion};
use crate::pump::{Backlog, Sender, channel};
pub use compact::OWN_TOOLS;
pub use forward::forward;
pub use parked::Parked;

/// Methods that only one era has.
const OF_ONE_ERA: [&str; 7] = [
    "initialize",
    "ping",
    "logging/setLevel",
    "resources/subscribe",
    "resources/unsubscribe",
    "server/discover",
    "subscriptions/listen",
];

pub struct Router {
    pub registry: Registry,
    pub hub: Rc<Hub>,
    pub is_compact: bool,
    /// There is one client, on stdio.
    pub is_private: bool,
    pub parked: Rc<Parked>,
    /// Requests that no server has taken yet. Clients are not read while it is full.
    pub unsent: Backlog,
}

impl Router {
    /// What the line causes goes to `out`.
    pub fn receive(self: &Rc<Self>, client: &Rc<Client>, line: &Line<'_>, out: &Sender) {
        let batch = line.is_batch.then(|| gather_responses(out.clone()));
        for message in &line.messages {
            self.receive_one(client, message, batch.as_ref().unwrap_or(out));
        }
    }

    fn receive_one(self: &Rc<Self>, client: &Rc<Client>, message: &Message<'_>, out: &Sender) {
        match Incoming::of(message) {
            Ok(Incoming::Request { id, method, params }) => {
                let (client, era, out) = (client.clone(), Era::by_meta(message.meta), out.clone());
                let (id, method, params) = (id.into(), method.into(), params.into());
                let unsent = Some(self.unsent.charge(message.text.len())).into();
                let undelivered = None.into();
                self.run(Request { client, id, method, params, era, out, unsent, undelivered });
            }
            Ok(Incoming::Notice { method, params }) => match &*method {
                "notifications/cancelled" => {
                    client.cancel(json::member(params, "requestId").unwrap_or_default());
                }
                "notifications/roots/list_changed" if self.hub.has_sole_client() => {
                    let connections = self.connections().filter(|it| it.era() == Era::Legacy);
                    connections.for_each(|connection| connection.notify(&method, params));
                }
                _ => {}
            },
            Ok(Incoming::Response { id, answer }) => client.answered(id, answer),
            Err(error) => out.send(refusal_of(message.text.as_bytes(), error)),
        }
    }

    fn run(self: &Rc<Self>, request: Request) {
        let this = self.clone();
        Client::run(request, |request| async move { this.answer(&request).await });
    }

    async fn answer(&self, request: &Request) -> Answer {
        if request.era == Era::Modern || request.method == "server/discover" {
            check_envelope(&request.params)?;
        }
        let result = self.dispatch(request).await?;
        Ok(match is_complete(&result, request.era) {
            true => result,
            false => wire::edit(&result, &[("resultType", Some(r#""complete""#))]),
        })
    }

    async fn dispatch(&self, request: &Request) -> Answer {
        let Request { method, params, era, .. } = request;
        if let Some(of) = Listed::by(method) {
            return self.list(request, of).await;
        }
        match (&**method, era) {
            ("tools/call", _) if self.is_compact => self.call_compact(request).await,
            ("tools/call" | "prompts/get", _) => {
                let (server, params) = self.by_name(params, *era).await?;
                let result = forward(&server, request, &params, &self.parked).await?;
                resources::note_links(&server, &result);
                Ok(result)
            }
            ("resources/read", _) => self.read(request).await,
            ("completion/complete", _) => self.complete(request).await,
            ("initialize", Era::Legacy) => self.initialize(request).await,
            ("server/discover", Era::Modern) => self.discover().await,
            ("ping", Era::Legacy) => Ok("{}".into()),
            ("logging/setLevel", Era::Legacy) => self.set_level(request),
            ("resources/subscribe", Era::Legacy) => self.subscribe(request).await,
            ("resources/unsubscribe", Era::Legacy) => listening::unsubscribe(request),
            ("subscriptions/listen", Era::Modern) => self.listen(request).await,
            // Over HTTP it would show one client the tasks of another.
            ("tasks/list", _) if !self.is_private => Err(no_method(method)),
            _ if OF_ONE_ERA.contains(&&**method) => Err(no_method(method)),
            _ => match self.only_server() {
                Some(server) => forward(&server, request, params, &self.parked).await,
                None => Err(no_method(method)),
            },
        }
    }

    fn only_server(&self) -> Option<Rc<Server>> {
        self.registry.get(self.registry.only.as_deref()?)
    }

    fn connections(&self) -> impl Iterator<Item = Rc<super::upstream::Connection>> {
        self.registry.servers().into_iter().flat_map(|server| server.connections())
    }

    /// The server of a tool or prompt, and the name that it has there.
    fn locate<'n>(&'n self, name: &'n str) -> Result<(Rc<Server>, &'n str), RpcError> {
        let (id, inner) = split_name(self.registry.only.as_deref(), name).ok_or_else(|| {
            invalid(format!("\"{}\" is not of the form SERVER__NAME", excerpt(name)))
        })?;
        let server = self.registry.get(id).or_else(|| {
            self.registry.reload();
            self.registry.get(id)
        });
        server.map(|server| (server, inner)).ok_or_else(|| {
            let servers = self.registry.servers();
            let suggestion = suggestion(id, servers.iter().map(|server| &*server.id));
            let unknown = || format!("there is no server \"{}\"{suggestion}", excerpt(id));
            invalid(self.registry.problem_of(id).unwrap_or_else(unknown))
        })
    }

    /// The server that `container.name` is for, and `container` as that server is to get it.
    async fn by_name(&self, container: &str, era: Era) -> Result<(Rc<Server>, String), RpcError> {
        let name = self.whole_name(&required(container, "name")?, era).await;
        let (server, inner) = self.locate(&name)?;
        Ok((server, renamed(container, inner)))
    }

    async fn complete(&self, request: &Request) -> Answer {
        let reference = json::member(&request.params, "ref").unwrap_or("{}");
        let (server, reference) = match json::text_member(reference, "uri") {
            None => self.by_name(reference, request.era).await?,
            Some(uri) => {
                let (server, inner) = self.owner_of(request.era, &uri).await?;
                (server, wire::edit(reference, &[("uri", Some(&quote(inner)))]))
            }
        };
        let params = wire::edit(&request.params, &[("ref", Some(&reference))]);
        match forward(&server, request, &params, &self.parked).await {
            // The client was told that the gateway completes, and cannot know which servers do.
            Err(error)
                if error.code() == Some(METHOD_NOT_FOUND) && self.registry.only.is_none() =>
            {
                Ok(r#"{"completion":{"values":[]}}"#.into())
            }
            answer => answer,
        }
    }

    fn set_level(&self, request: &Request) -> Answer {
        let level = json::member(&request.params, "level").and_then(LogLevel::parse);
        let level = level.ok_or_else(|| invalid("`level` is not a log level"))?;
        request.client.log_level.set(Some(level));
        self.connections().for_each(|connection| connection.log_from(level));
        Ok("{}".into())
    }
}

/// A server's ID, and the name that a tool or prompt has there.
fn split_name<'n>(only: Option<&'n str>, name: &'n str) -> Option<(&'n str, &'n str)> {
    only.map(|only| (only, name)).or_else(|| {
        let at = name.as_bytes().windows(2).position(|pair| pair == SEPARATOR.as_bytes())?;
        Some((&name[..at], &name[at + 2..]))
    })
}

fn renamed(container: &str, name: &str) -> String {
    let old = json::member(container, "name").map(|old| around(container, old));
    old.map_or_else(|| container.into(), |(before, after)| [before, &quote(name), after].concat())
}

/// Whether a result has what a client of this era needs.
fn is_complete(result: &str, era: Era) -> bool {
    era == Era::Legacy || json::member(result, "resultType").is_some()
}

/// What every modern request must carry.
pub fn check_envelope(params: &str) -> Result<(), RpcError> {
    let version = wire::meta(params, key::VERSION).filter(|version| version.starts_with('"'));
    let capabilities = wire::meta(params, key::CAPABILITIES).filter(|it| it.starts_with('{'));
    match version.zip(capabilities) {
        None => Err(invalid(format!("_meta needs {} and {}", key::VERSION, key::CAPABILITIES))),
        Some((version, _)) if json::text(version).is_some_and(|it| it == MODERN_VERSION) => Ok(()),
        Some((version, _)) => {
            let data = wire::object(&[
                ("supported", &wire::array([json::quote(MODERN_VERSION)])),
                ("requested", version),
            ]);
            Err(RpcError::new(UNSUPPORTED_VERSION, "Unsupported protocol version")
                .with("data", &data))
        }
    }
}

/// The response to a message that cannot be taken, under its id if one can be found.
pub fn refusal_of(message: &[u8], error: RpcError) -> String {
    refusal_to(Recovery::of(message), error)
}

pub fn refusal_to(remains: mcpbox_mcp::Remains, error: RpcError) -> String {
    let head = remains.heads.first().filter(|head| !remains.is_batch && !head.has_outcome);
    wire::response(head.and_then(|head| head.id.as_deref()).unwrap_or("null"), &Err(error))
}

/// An sender whose responses reach `out` as one array, once nothing more can be sent to it.
fn gather_responses(out: Sender) -> Sender {
    let (batch, mut messages) = channel::<String>();
    tokio::task::spawn_local(async move {
        let mut responses = Vec::new();
        while let Some(message) = messages.next().await {
            match wire::is_response(&message) {
                true => responses.push(message),
                false => out.offer(message),
            }
        }
        if !responses.is_empty() {
            out.send(wire::array(responses));
        }
    });
    batch
}

fn required(container: &str, key: &str) -> Result<String, RpcError> {
    let text = json::text_member(container, key).map(String::from);
    text.ok_or_else(|| invalid(format!("`{key}` is needed, as a string")))
}

fn invalid(why: impl std::fmt::Display) -> RpcError {
    RpcError::own(INVALID_PARAMS, why)
}

fn no_method(method: &str) -> RpcError {
    RpcError::new(METHOD_NOT_FOUND, format!("Method not found: {}", excerpt(method)))
}
