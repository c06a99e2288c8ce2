//! Replies: nothing, one JSON value, or a stream of events.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use futures_util::{Stream, StreamExt};
use hyper::body::{Frame, SizeHint};
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::{Response, StatusCode};
use mcpbox_mcp::wire::{self, INVALID_REQUEST, RpcError};
use tokio::time::{Interval, MissedTickBehavior, interval};

use crate::pump::Charge;

/// Keeps proxies from closing a quiet stream, and finds the peers that have gone.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub type Reply = Response<Body>;

pub enum Body {
    Whole(Option<Bytes>),
    Events(LocalBoxStream<'static, Outgoing>, Interval),
}

/// A message, which counts against its server's backlog until the socket has taken all of it.
pub struct Outgoing {
    pub text: String,
    _charge: Option<Charge>,
}

impl From<(String, Option<Charge>)> for Outgoing {
    fn from((text, charge): (String, Option<Charge>)) -> Self {
        Self { text, _charge: charge }
    }
}

impl From<String> for Outgoing {
    fn from(text: String) -> Self {
        Self { text, _charge: None }
    }
}

impl AsRef<[u8]> for Outgoing {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

/// A JSON-RPC error under an HTTP status.
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn new(status: StatusCode, why: &str) -> Self {
        let error = RpcError::own(INVALID_REQUEST, why);
        Self(status, wire::response("null", &Err(error)))
    }

    pub fn into_reply(self) -> Reply {
        let mut reply = json(self.0, self.1);
        if self.0 == StatusCode::UNAUTHORIZED {
            reply.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        reply
    }
}

pub fn empty(status: StatusCode) -> Reply {
    let mut reply = Response::new(Body::Whole(None));
    *reply.status_mut() = status;
    reply
}

pub fn json(status: StatusCode, message: impl Into<Outgoing>) -> Reply {
    let mut reply = empty(status).map(|_| Body::Whole(Some(Bytes::from_owner(message.into()))));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}

pub fn events(messages: impl Stream<Item = Outgoing> + 'static) -> Reply {
    let mut keep_alive = interval(KEEP_ALIVE);
    keep_alive.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut reply = Response::new(Body::Events(messages.boxed_local(), keep_alive));
    let headers = reply.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    reply
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let next = match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready(bytes.take()),
            Self::Events(messages, keep_alive) => match messages.poll_next_unpin(context) {
                // A message is one line, so nothing in it can start another field or event.
                Poll::Ready(message) => Poll::Ready(message.map(|mut message| {
                    message.text = format!("event: message\ndata: {}\n\n", message.text);
                    Bytes::from_owner(message)
                })),
                Poll::Pending => keep_alive.poll_tick(context).map(|_| Some(":\n\n".into())),
            },
        };
        next.map(|bytes| bytes.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Self::Events(..) => SizeHint::default(),
        }
    }
}
