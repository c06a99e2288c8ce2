//! Streamable HTTP, in both eras.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::StreamExt;
use mcpbox_mcp::wire::{self, Era, RpcError, UNSUPPORTED_VERSION, key};
use mcpbox_mcp::{headers, json};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Response, StatusCode};
use tokio::time::{Instant, sleep};

use super::body::{body_of, events_of};
use super::bridge::{Bridge, Outgoing};
use super::http::is_event_stream;
use super::renewal::SessionLost;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const ACCEPTED_LIMIT: Duration = Duration::from_secs(30);
/// Tries in a row that bring no new event.
const RESUME_TRIES: u32 = 4;

/// The server does not take `initialize` here, and may speak HTTP+SSE.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TurnedAway(String);

/// Where a stream was when it ended.
#[derive(Default)]
struct Position {
    last_event: Option<String>,
    retry: Option<Duration>,
}

impl Bridge {
    /// Ends when no more can come for the request.
    pub(super) async fn carry(&self, request: Outgoing<'_>, tool: Option<&str>) -> Result<()> {
        let Outgoing { id, method, params } = request;
        let (era, is_opening) = (Era::of(params), method == "initialize");
        let extra = match era {
            Era::Modern => modern_headers(request, tool),
            Era::Legacy => self.session_headers(None),
        };
        let had_session = extra.contains_key(headers::SESSION);
        let body = wire::request(id, method, params);
        let response = self.http.send(Method::POST, &self.http.url, extra, Some(&body)).await?;
        if is_opening && let Some(session) = response.headers().get(headers::SESSION) {
            self.session.borrow_mut().id = session.to_str().ok().map(Into::into);
        }
        if is_event_stream(&response) {
            return self.follow_to_response(response, id, era).await;
        }
        let (status, body) = (response.status(), body_of(response).await?);
        let flat = wire::on_one_line(&body).unwrap_or_default();
        let line = mcpbox_mcp::scan(&flat).ok();
        let error = line
            .as_ref()
            .and_then(|line| line.messages.first().filter(|it| it.jsonrpc.is_some())?.error);
        let error =
            error.filter(|it| it.starts_with('{')).map(|it| RpcError::raw(self.http.mask(it)));
        let is_modern_refusal =
            error.as_ref().and_then(RpcError::code) == Some(UNSUPPORTED_VERSION);
        match (status.as_u16(), error) {
            (202, _) if era == Era::Legacy => self.await_on_own_stream().await?,
            _ if had_session && is_unknown_session(status, &body) => bail!(SessionLost),
            (400 | 404 | 405, _) if is_opening && !is_modern_refusal => {
                bail!(TurnedAway(self.http.unexpected(status, &body).to_string()))
            }
            // Such an error often has no id.
            (_, Some(error)) => self.answer(id, Err(error)),
            (200..300, None) if body.trim_ascii().starts_with(b"{") || line.is_some() => {
                self.deliver(&body).await
            }
            _ => return Err(self.http.unexpected(status, &body)),
        }
        Ok(())
    }

    /// After a 202 the response can come only on the stream of the server's own messages.
    async fn await_on_own_stream(&self) -> Result<()> {
        let is_listening = || self.session.borrow().is_listening;
        let began = Instant::now();
        while is_listening() && began.elapsed() < ACCEPTED_LIMIT {
            sleep(FIRST_PAUSE).await;
        }
        bail!("the server accepted the request (HTTP 202), and sent no response")
    }

    /// A legacy stream that breaks is resumed after its last event. The request is never repeated.
    async fn follow_to_response(&self, response: Response, id: &str, era: Era) -> Result<()> {
        let (mut position, mut tries) = (Position::default(), 0);
        let mut outcome = self.read_stream(response, &mut position).await;
        while self.is_awaited(id) && era == Era::Legacy && tries < RESUME_TRIES {
            let Some(before) = position.last_event.clone() else { break };
            sleep(position.retry.unwrap_or(FIRST_PAUSE * (1 << tries))).await;
            match self.get(&position).await {
                Ok(response) if is_event_stream(&response) => {
                    outcome = self.read_stream(response, &mut position).await;
                }
                Ok(response) if response.status().is_client_error() => break,
                _ => {}
            }
            tries = if position.last_event == Some(before) { tries + 1 } else { 0 };
        }
        let cause = outcome.err().map(|error| format!(" ({error})")).unwrap_or_default();
        bail!("the stream ended before the response{cause}. The request was not sent again")
    }

    async fn read_stream(&self, response: Response, position: &mut Position) -> Result<()> {
        let mut events = events_of(response);
        while let Some(event) = events.next().await.transpose()? {
            self.deliver_event(&event).await;
            let retry = event.retry.map(|ms| Duration::from_millis(ms).min(LONGEST_PAUSE));
            position.retry = retry.or(position.retry);
            position.last_event = event.id.or(position.last_event.take());
        }
        Ok(())
    }

    async fn get(&self, position: &Position) -> Result<Response> {
        let extra = self.session_headers(position.last_event.as_deref());
        self.http.send(Method::GET, &self.http.url, extra, None).await
    }

    /// Keeps the stream of the server's own messages open, if it has one.
    pub(super) async fn listen(self: Rc<Self>) {
        let (mut position, mut pause, mut has_worked) = (Position::default(), FIRST_PAUSE, false);
        loop {
            let opened = Instant::now();
            match self.get(&position).await {
                Ok(response) if is_event_stream(&response) => {
                    has_worked = true;
                    let _ = self.read_stream(response, &mut position).await;
                }
                Ok(response) if response.status().is_server_error() => {}
                Ok(response) if response.status() == StatusCode::CONFLICT => {}
                Ok(response) => {
                    let (status, body) = (response.status(), body_of(response).await);
                    self.session.borrow_mut().is_listening = false;
                    if has_worked && is_unknown_session(status, body.as_deref().unwrap_or_default())
                    {
                        self.renew_unasked();
                    }
                    return;
                }
                Err(_) => {}
            }
            pause = if opened.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { pause };
            sleep(pause.max(position.retry.unwrap_or_default())).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Posts a message whose response, if it has one, comes on another stream.
    pub(super) async fn post_plainly(&self, message: &str) -> Result<()> {
        let endpoint = self.session.borrow().endpoint.clone();
        let (url, extra) =
            (endpoint.as_ref().unwrap_or(&self.http.url), self.session_headers(None));
        let response = self.http.send(Method::POST, url, extra, Some(message)).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let body = body_of(response).await?;
        Err(match is_unknown_session(status, &body) {
            true => SessionLost.into(),
            false => self.http.unexpected(status, &body),
        })
    }

    pub(super) async fn end_session(&self) {
        let extra = self.session_headers(None);
        if extra.contains_key(headers::SESSION) {
            let _ = self.http.send(Method::DELETE, &self.http.url, extra, None).await;
        }
    }

    fn session_headers(&self, last_event: Option<&str>) -> HeaderMap {
        let session = self.session.borrow();
        let (id, version) = (session.id.as_deref(), session.version.as_deref());
        let all =
            [(headers::SESSION, id), (headers::VERSION, version), ("last-event-id", last_event)];
        all.into_iter().filter_map(|(name, value)| header(name, value?)).collect()
    }
}

/// The spec says 404. Many servers say 400, with a word about the session.
fn is_unknown_session(status: StatusCode, body: &[u8]) -> bool {
    let names_it = || String::from_utf8_lossy(body).to_lowercase().contains("session");
    status == StatusCode::NOT_FOUND || (status == StatusCode::BAD_REQUEST && names_it())
}

fn modern_headers(request: Outgoing<'_>, tool: Option<&str>) -> HeaderMap {
    let method = json::quote(request.method);
    let version = wire::meta(request.params, key::VERSION).and_then(json::text).unwrap_or_default();
    let mirrored = headers::mirrored(&method, request.params, tool).into_iter().take(256);
    let mirrored = mirrored.filter_map(|it| header(&it.name, &it.encoded()?));
    mirrored.chain(header(headers::VERSION, &version)).collect()
}

fn header(name: &str, value: &str) -> Option<(HeaderName, HeaderValue)> {
    HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok())
}
