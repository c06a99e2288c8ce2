//! One POST: its checks, its era, and the reply that carries its response.

use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{iter, poll_fn};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body as _, Incoming};
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Request, StatusCode};
use mcpbox_mcp::wire::{
    self, Era, HEADER_MISMATCH, INVALID_REQUEST, LEGACY_VERSIONS, METHOD_NOT_FOUND,
    MISSING_CAPABILITY, PARSE_ERROR, RpcError, UNSUPPORTED_VERSION, key,
};
use mcpbox_mcp::{Line, Message, headers, json, scan};
use tokio::time::timeout;

use super::access::single;
use super::body::{self, Outgoing, Refusal, Reply};
use super::{Front, STALL_LIMIT};
use crate::gateway::client::Client;
use crate::gateway::route::{check_envelope, refusal_of};
use crate::pump::{Receiver, channel};

/// A response that takes longer comes in a stream, which can be kept alive.
const PLAIN_WAIT: Duration = Duration::from_secs(10);

/// A body up to this size is read at once, so that busy servers hold up no cancellation.
const SMALL_BODY: u64 = 64 << 10;

/// In the modern era, a client that hangs up has cancelled its request.
struct CancelOnDrop(Rc<Client>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Front {
    pub(super) async fn post(&self, request: Request<Incoming>) -> Result<Reply, Refusal> {
        let (head, body) = request.into_parts();
        check_types(&head.headers)?;
        let body = self.read(body).await?;
        let bad = |error| Refusal(StatusCode::BAD_REQUEST, refusal_of(&body, error));
        let text = wire::on_one_line(&body).map_err(|error| {
            bad(RpcError::own(PARSE_ERROR, format!("the body is not JSON: {error}")))
        })?;
        let line = scan(&text).map_err(|fault| bad(fault.into()))?;
        let errors = line.messages.iter().filter_map(|it| wire::Incoming::of(it).err());
        errors.take(1).try_for_each(|error| Err(bad(error)))?;

        let version = single(&head.headers, headers::VERSION);
        let has_session = head.headers.contains_key(headers::SESSION);
        let has_new_header = version.is_some_and(|version| !LEGACY_VERSIONS.contains(&version));
        let is_modern = |message: &Message<'_>| {
            Era::of(message.params.unwrap_or("{}")) == Era::Modern
                || (has_new_header && !has_session && !is_initialize(message))
        };
        match &line.messages[..] {
            [message] if is_modern(message) && !line.is_batch => {
                self.check_modern(&head.headers, message).await.map_err(bad)?;
                Ok(self.modern(&line).await)
            }
            [message] if is_initialize(message) && !line.is_batch => self.initialize(&line).await,
            messages if messages.iter().any(|it| is_modern(it) || is_initialize(it)) => {
                Err(bad(RpcError::own(INVALID_REQUEST, "this cannot be in a batch")))
            }
            _ if has_new_header => {
                Err(bad(RpcError::own(INVALID_REQUEST, "unsupported MCP-Protocol-Version")))
            }
            _ => {
                let session = self.sessions.find(&head.headers)?;
                let messages = self.deliver(&session.client, &line);
                Ok(reply(&line, messages, Era::Legacy, session).await)
            }
        }
    }

    async fn read(&self, body: Incoming) -> Result<Bytes, Refusal> {
        let too_long = || {
            let why = format!("the body is longer than the limit of {} bytes", self.max_body);
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, &why)
        };
        if body.size_hint().lower() > self.max_body as u64 {
            return Err(too_long());
        }
        let length = body.size_hint().exact();
        if length.is_none_or(|length| length > SMALL_BODY) {
            self.router.unsent.room().await;
        }
        let _reading = self.router.unsent.charge(length.unwrap_or(SMALL_BODY) as usize);
        match timeout(STALL_LIMIT, Limited::new(body, self.max_body).collect()).await {
            Ok(Ok(body)) => Ok(body.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_long()),
            Ok(Err(_)) => Err(Refusal::new(StatusCode::BAD_REQUEST, "the body is broken")),
            Err(_) => Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")),
        }
    }

    fn deliver(&self, client: &Rc<Client>, line: &Line<'_>) -> Receiver {
        let (out, messages) = channel();
        self.router.receive(client, line, &out);
        messages
    }

    async fn initialize(&self, line: &Line<'_>) -> Result<Reply, Refusal> {
        let session = self.sessions.begin()?;
        let response = self.deliver(&session.client, line).next().await.unwrap_or_default();
        let has_worked = json::member(&response, "result").is_some();
        let mut reply = body::json(StatusCode::OK, response);
        match HeaderValue::from_str(&session.id) {
            Ok(id) if has_worked => drop(reply.headers_mut().insert(headers::SESSION, id)),
            _ => self.sessions.end(&session.id),
        }
        Ok(reply)
    }

    async fn modern(&self, line: &Line<'_>) -> Reply {
        let client = Client::new(channel().0);
        reply(line, self.deliver(&client, line), Era::Modern, CancelOnDrop(client)).await
    }

    /// Whatever routed by the headers must have seen what the body says.
    async fn check_modern(&self, given: &HeaderMap, message: &Message<'_>) -> Result<(), RpcError> {
        let (Some(method), Some(_)) = (message.method, message.id) else { return Ok(()) };
        let params = message.params.unwrap_or("{}");
        let mismatch = |name: &str| {
            let why = format!("mcpbox: the {name} header is missing, or differs from the body");
            Err(RpcError::new(HEADER_MISMATCH, why))
        };
        let version = wire::meta(params, key::VERSION).and_then(json::text);
        if version.is_some() && version.as_deref() != single(given, headers::VERSION) {
            return mismatch(headers::VERSION);
        }
        check_envelope(params)?;
        let is_call = json::text(method).is_some_and(|method| method == "tools/call");
        let tool = match message.name.and_then(json::text).filter(|_| is_call) {
            Some(name) => self.router.tool(&name).await,
            None => None,
        };
        for header in headers::mirrored(method, params, tool.as_deref()) {
            let values: Vec<_> =
                given.get_all(&header.name).iter().map(|it| it.as_bytes()).collect();
            if values.len() > 1 || !header.agrees_with(values.first().copied()) {
                return mismatch(&header.name);
            }
        }
        Ok(())
    }
}

fn is_initialize(message: &Message<'_>) -> bool {
    message.id.is_some() && message.method.and_then(json::text).is_some_and(|it| it == "initialize")
}

/// A page cannot send JSON's type to another origin without asking first.
fn check_types(headers: &HeaderMap) -> Result<(), Refusal> {
    let kind = single(headers, CONTENT_TYPE).and_then(|kind| kind.split(';').next());
    if !kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json")) {
        let why = "Content-Type must be application/json";
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
    }
    let mut accepted = headers.get_all(ACCEPT).iter().filter_map(|it| it.to_str().ok()).peekable();
    let takes_events = |list: &str| ["text/event-stream", "*/*"].iter().any(|it| list.contains(it));
    match accepted.peek().is_none() || accepted.any(takes_events) {
        true => Ok(()),
        false => {
            Err(Refusal::new(StatusCode::NOT_ACCEPTABLE, "Accept must include text/event-stream"))
        }
    }
}

/// Plain JSON if the response is all there is, else a stream. `held` lasts as long as the reply.
async fn reply(
    line: &Line<'_>,
    mut messages: Receiver,
    era: Era,
    held: impl Sized + 'static,
) -> Reply {
    if !line.messages.iter().any(|message| message.method.and(message.id).is_some()) {
        return body::empty(StatusCode::ACCEPTED);
    }
    let mut messages =
        poll_fn(move |context| messages.poll_charged(context).map(|it| it.map(Outgoing::from)));
    let first = match timeout(PLAIN_WAIT, messages.next()).await.ok().flatten() {
        Some(response) if wire::is_response(&response.text) => {
            return body::json(status_of(&response.text, era), response);
        }
        first => first,
    };
    let mut is_over = false;
    let rest = poll_fn(move |context| {
        let _ = &held;
        if is_over {
            return Poll::Ready(None);
        }
        let message = ready!(messages.poll_next_unpin(context));
        is_over = message.as_ref().is_none_or(|message| wire::is_response(&message.text));
        Poll::Ready(message)
    });
    body::events(iter(first).chain(rest))
}

fn status_of(response: &str, era: Era) -> StatusCode {
    let error = (era == Era::Modern).then(|| json::member(response, "error")).flatten();
    match error.and_then(|error| RpcError::raw(error).code()) {
        Some(METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(MISSING_CAPABILITY | UNSUPPORTED_VERSION | HEADER_MISMATCH) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}
