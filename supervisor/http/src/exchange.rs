//! A request and its response. [`Exchange::answer`] is the whole of it, in order.

use std::error::Error as _;
use std::io;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, StatusCode};
use parking_lot::Mutex;
use url::Url;

use crate::body::{self, Body, Download, Upload};
use crate::connection::Shared;
use crate::framing::Framing;
use crate::keys::{Keys, find_in};
use crate::line::Line;
use crate::messages::{Connection, Failure, Flaw, Report, Request, Response, Verdict};
use crate::{Error, head, websocket};

/// The exchanges of one connection, which has one at a time.
pub struct Exchange {
    shared: Arc<Shared>,
    connection: Connection,
    pub line: Line,
    is_tls: bool,
    framing: Arc<Mutex<Framing>>,
    /// Held until a response's head has come. An error says why there is no connection.
    api: tokio::sync::Mutex<Result<SendRequest<Body>, String>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    requests: u64,
    is_upgraded: bool,
    /// Why the rest of the request was not sent.
    refusal: Option<String>,
    misplaced: Option<(usize, String)>,
    scrubbed: Vec<usize>,
}

impl Exchange {
    pub fn new(
        shared: Arc<Shared>,
        connection: Connection,
        line: Line,
        is_tls: bool,
        framing: Arc<Mutex<Framing>>,
        api: Result<SendRequest<Body>, String>,
    ) -> Arc<Self> {
        let (api, state) = (api.into(), Mutex::default());
        Arc::new(Self { shared, connection, line, is_tls, framing, api, state })
    }

    pub fn keys(&self) -> &Keys {
        &self.shared.keys
    }

    /// An error closes the connection, as the API has done.
    pub async fn answer(
        self: Arc<Self>,
        request: hyper::Request<Incoming>,
    ) -> Result<hyper::Response<Body>, Error> {
        let mut api = self.api.lock().await;
        let (mut head, body) = request.into_parts();
        let requests = self.state.lock().requests + 1;
        *self.state.lock() = State { requests, ..State::default() };

        // 1. The supervisor judges it, with the keys that it would carry.
        let kind = head::media_type(&head.headers);
        let is_document = kind.ends_with("json") || kind.ends_with("urlencoded");
        let upload = Upload::begin(body, is_document && self.is_sound()).await?;
        let request = self.describe(&mut head, &upload)?;
        let (path, flaw) = (request.path.clone(), request.flaw);
        let is_ruled = match self.line.ask(Report::Request(request)).await {
            Verdict::Go { is_ruled } => is_ruled,
            Verdict::Refuse(why) => {
                upload.discard();
                return Ok(refusal(&why, flaw == Some(Flaw::Ambiguous)));
            }
        };

        // 2. It goes to the API.
        let sender = match &mut *api {
            Ok(sender) => sender,
            Err(why) => {
                self.line.ask(Report::Response(Response::default())).await;
                let why = format!("has no trusted connection to {}: {why}", self.host());
                return Ok(own_response(StatusCode::BAD_GATEWAY, &why, true));
            }
        };
        let upgrade = self.prepare(&mut head, is_ruled.then_some(&path), &upload)?;
        let request = hyper::Request::from_parts(head, upload.checked(self.clone()));
        let sent = async {
            sender.ready().await?;
            sender.send_request(request).await
        };
        let response = match sent.await {
            Ok(response) => response,
            Err(error) => {
                if let Some(why) = self.state.lock().refusal.take() {
                    return Ok(refusal(&why, true));
                }
                self.explain(&error).await;
                self.line.ask(Report::Response(Response::default())).await;
                return Err(error.into());
            }
        };

        // 3. The response is recorded, and goes to the server without any key.
        let (mut head, body) = response.into_parts();
        self.report_scrubbed(self.keys().scrub(&mut head)).await;
        let scheme = if self.is_tls { "https" } else { "http" };
        let asked = Url::parse(&format!("{scheme}://{}{path}", self.host()));
        let links = asked.map_or(Vec::new(), |asked| head::links(&head, &asked, &self.connection));
        let (status, misplaced) = (Some(head.status.as_u16()), self.state.lock().misplaced.take());
        self.line.ask(Report::Response(Response { status, links, misplaced })).await;
        let body = if head.status == StatusCode::SWITCHING_PROTOCOLS {
            let ends = upgrade.zip(head.extensions.remove::<OnUpgrade>());
            let ends =
                ends.filter(|_| !head.headers.contains_key(header::SEC_WEBSOCKET_EXTENSIONS));
            ends.map(|ends| self.clone().upgrade(ends))
        } else if body.is_end_stream() || self.keys().real.is_empty() {
            Some(body.map_err(Error::from).boxed_unsync())
        } else {
            Download::scrubbed(&mut head.headers, body, self.clone())
        };
        Ok(match body {
            Some(body) => hyper::Response::from_parts(head, body),
            None => {
                let why =
                    "cannot look for keys in a response with an encoding that was not asked for";
                self.line.ask(Report::Failed(Failure::Api(why.into()))).await;
                own_response(StatusCode::BAD_GATEWAY, why, true)
            }
        })
    }

    /// Puts the keys in, since what is then left of a placeholder or a mask is out of its place.
    fn describe(&self, head: &mut request::Parts, upload: &Upload) -> Result<Request, Error> {
        let flaw = head::flaw_of(head, &self.connection);
        let flaw = (!self.is_sound()).then_some(Flaw::Ambiguous).or(flaw);
        let (all, body) = (self.keys(), &upload.start[..]);
        let keys = all.inject(head, &self.connection.keys)?;
        let has_mask = find_in(&all.masks, head).is_some() || all.masks.find(body).is_some();
        let in_body = || all.placeholders.find(body).map(|key| (key, "body".into()));
        self.state.lock().misplaced = find_in(&all.placeholders, head).or_else(in_body);
        Ok(Request {
            method: head::method_of(head),
            overrides: head::overrides(head, body, upload.is_whole()),
            path: head::normalised(head.uri.path()),
            is_rerouted: head::is_rerouted(head),
            is_query: upload.is_whole() && head::is_query(head, body),
            is_tls: self.is_tls,
            keys,
            flaw: flaw.or(has_mask.then_some(Flaw::Mask)),
        })
    }

    /// Leaves nothing in the head that would let bytes pass unseen. Gives the way to the server's
    /// connection, if it asks for a WebSocket.
    fn prepare(
        &self,
        head: &mut request::Parts,
        judged_path: Option<&str>,
        upload: &Upload,
    ) -> Result<Option<OnUpgrade>, Error> {
        let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        head.uri = format!("{}{query}", judged_path.unwrap_or(head.uri.path())).parse()?;
        let headers = &mut head.headers;
        if !headers.contains_key(header::HOST) {
            headers.insert(header::HOST, self.host().parse()?);
        }
        headers.remove(header::EXPECT);
        headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        if !self.keys().real.is_empty() && headers.contains_key(header::ACCEPT_ENCODING) {
            // A part of a compressed body cannot be read by itself.
            let takes_gzip =
                lists(headers, "accept-encoding", "gzip") && !headers.contains_key(header::RANGE);
            let encoding = HeaderValue::from_static(if takes_gzip { "gzip" } else { "identity" });
            headers.insert(header::ACCEPT_ENCODING, encoding);
        }
        // An API that expects no body here would take it for the start of the next request.
        if !upload.is_empty() && ![Method::POST, Method::PUT, Method::PATCH].contains(&head.method)
        {
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        let is_websocket = lists(headers, "upgrade", "websocket");
        match is_websocket {
            true => _ = headers.insert(header::UPGRADE, HeaderValue::from_static("websocket")),
            false => _ = headers.remove(header::UPGRADE),
        }
        Ok(head.extensions.remove::<OnUpgrade>().filter(|_| is_websocket))
    }

    fn upgrade(self: Arc<Self>, (near, far): (OnUpgrade, OnUpgrade)) -> Body {
        self.framing.lock().upgrade();
        self.state.lock().is_upgraded = true;
        tokio::spawn(async move { websocket::carry(near, far, &self).await });
        body::whole("")
    }

    /// Waits until no response's head is due.
    pub async fn is_upgraded(&self) -> bool {
        let _idle = self.api.lock().await;
        self.state.lock().is_upgraded
    }

    fn is_sound(&self) -> bool {
        self.framing.lock().is_sound(self.state.lock().requests)
    }

    fn host(&self) -> String {
        let name = self.connection.names.first().map_or("", String::as_str);
        let name = if name.contains(':') { format!("[{name}]") } else { name.into() };
        format!("{name}:{}", self.connection.port)
    }

    /// An API that wants a client's certificate says so only after the handshake.
    pub async fn explain(&self, error: &hyper::Error) {
        let cause = error.source().and_then(|it| it.downcast_ref::<io::Error>());
        if let Some(cause) =
            cause.filter(|it| it.kind() == io::ErrorKind::InvalidData && self.is_tls)
        {
            self.line.ask(Report::Failed(Failure::Api(cause.to_string()))).await;
        }
    }

    /// Takes from `held` what may go on to the API. The rest waits for more.
    pub async fn outward(&self, held: &mut Vec<u8>, is_last: bool) -> Result<Vec<u8>, Error> {
        let Keys { masks, placeholders, .. } = self.keys();
        let report = match (self.is_sound(), masks.find(held)) {
            (false, _) => Report::Flaw(Flaw::Ambiguous),
            (true, Some(_)) => Report::Flaw(Flaw::Mask),
            (true, None) => Report::More,
        };
        if let Verdict::Refuse(why) = self.line.ask(report).await {
            self.state.lock().refusal = Some(why);
            return Err("refused".into());
        }
        if let Some(key) = placeholders.find(held) {
            self.state.lock().misplaced.get_or_insert((key, "body".into()));
        }
        Ok(take_start(held, if is_last { held.len() } else { masks.settled(held) }))
    }

    /// The same towards the server.
    pub async fn inward(&self, held: &mut Vec<u8>, is_last: bool) -> Vec<u8> {
        let real = &self.keys().real;
        self.report_scrubbed(real.replace(held)).await;
        take_start(held, if is_last { held.len() } else { real.settled(held) })
    }

    pub async fn report_scrubbed(&self, keys: Vec<usize>) {
        for key in keys {
            if !self.state.lock().scrubbed.contains(&key) {
                self.state.lock().scrubbed.push(key);
                self.line.ask(Report::Scrubbed(key)).await;
            }
        }
    }
}

fn take_start(held: &mut Vec<u8>, length: usize) -> Vec<u8> {
    let rest = held.split_off(length);
    std::mem::replace(held, rest)
}

fn lists(headers: &HeaderMap, name: &str, item: &str) -> bool {
    let values = headers.get_all(name).iter().filter_map(|it| it.to_str().ok());
    let items = values.flat_map(|it| it.split(',')).filter(|it| !it.ends_with("q=0"));
    items.filter_map(|it| it.split(';').next()).any(|it| it.trim().eq_ignore_ascii_case(item))
}

fn refusal(why: &str, closes: bool) -> hyper::Response<Body> {
    own_response(StatusCode::FORBIDDEN, &format!("refused this request: {why}"), closes)
}

/// In the shape that most APIs give their errors, so that a server passes the text on.
fn own_response(status: StatusCode, what: &str, closes: bool) -> hyper::Response<Body> {
    let text = format!("mcpbox {what}");
    let json = serde_json::json!({ "message": text, "error": text });
    let mut response = hyper::Response::new(body::whole(json.to_string()));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(header::SERVER, HeaderValue::from_static("mcpbox"));
    headers.extend(closes.then_some((header::CONNECTION, HeaderValue::from_static("close"))));
    response
}
