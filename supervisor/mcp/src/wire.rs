//! Reads and writes whole messages, for the parts of mcpbox that are a client or a server.
//!
//! Bodies stay raw JSON, so that what a peer wrote is passed on as it wrote it.

use std::borrow::Cow;
use std::fmt::Display;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::id::Id;
use super::json::{self, quote};
use super::scan::{Fault, Message};

pub const MODERN_VERSION: &str = "2026-07-28";
/// Newest first.
pub const LEGACY_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
pub const OWN_INFO: &str =
    concat!(r#"{"name":"mcpbox","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);

pub const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const METHOD_NOT_FOUND: i32 = -32601;
pub const INVALID_PARAMS: i32 = -32602;
pub const INTERNAL_ERROR: i32 = -32603;
/// mcpbox's, with `refusal = "error"`.
pub const REFUSED: i32 = -32001;
/// Before revision 2026-07-28.
pub const RESOURCE_NOT_FOUND: i32 = -32002;
pub const HEADER_MISMATCH: i32 = -32020;
pub const MISSING_CAPABILITY: i32 = -32021;
pub const UNSUPPORTED_VERSION: i32 = -32022;

/// Keys of `_meta`.
pub mod key {
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
    pub const PROGRESS: &str = "progressToken";
    /// On a refusal: the facts.
    pub const VERDICT: &str = "mcpbox/verdict";
    /// On mcpbox's question: the id of the call that it is about.
    pub const REQUEST: &str = "mcpbox/request";
    /// On a page of tools, behind a gateway: the names that were left out.
    pub const HIDDEN: &str = "mcpbox/hidden";
    /// Likewise, the names of the tools whose every call needs approval.
    pub const ASKED: &str = "mcpbox/asked";
}

/// Revision 2026-07-28 dropped the handshake, sessions and the server's own requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Era {
    Legacy,
    Modern,
}

impl Era {
    pub fn of(params: &str) -> Self {
        Self::by_meta(json::member(params, "_meta"))
    }

    pub fn by_meta(meta: Option<&str>) -> Self {
        let version = meta.and_then(|meta| json::member(meta, key::VERSION));
        if version.is_some() { Self::Modern } else { Self::Legacy }
    }
}

/// A raw `result`, or an error.
pub type Answer = Result<String, RpcError>;

#[derive(Clone, Debug, PartialEq)]
pub struct RpcError {
    /// A raw `error`.
    pub json: String,
    /// Set if mcpbox made it. That is never read from its text, which a server can imitate.
    pub own: Option<OwnError>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnError {
    pub cause: Cause,
    /// A clause that is safe to print.
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Other,
    RefusedMessage,
    RefusedResponse,
    /// The server ended with the request open, or before it was sent, or before it came.
    NoAnswer,
    NotSent,
    Gone,
}

impl Cause {
    pub fn because(self, why: impl Display) -> OwnError {
        OwnError { cause: self, why: why.to_string() }
    }
}

impl OwnError {
    pub fn with_code(self, code: i32) -> RpcError {
        let start = match self.cause {
            Cause::Other => "mcpbox",
            Cause::RefusedMessage => "mcpbox refused this message",
            Cause::RefusedResponse => "mcpbox refused the server's response",
            Cause::NoAnswer => "mcpbox: the server did not answer",
            Cause::NotSent => "mcpbox: the call was not sent to the server",
            Cause::Gone => "mcpbox refused this message: the server is gone",
        };
        let error = RpcError::new(code, format!("{start}: {}", self.why));
        RpcError { own: Some(self), ..error }
    }
}

impl RpcError {
    pub fn raw(json: impl Into<String>) -> Self {
        Self { json: json.into(), own: None }
    }

    pub fn new(code: i32, message: impl AsRef<str>) -> Self {
        Self::raw(object(&[("code", &code.to_string()), ("message", &quote(message.as_ref()))]))
    }

    pub fn own(code: i32, why: impl Display) -> Self {
        Cause::Other.because(why).with_code(code)
    }

    /// mcpbox could not get an answer.
    pub fn failed(why: impl Display) -> Self {
        Self::own(INTERNAL_ERROR, why)
    }

    pub fn refusal(code: i32, why: impl Display) -> Self {
        Cause::RefusedMessage.because(why).with_code(code)
    }

    /// Why, if mcpbox made it for this cause.
    pub fn caused_by(&self, cause: Cause) -> Option<&str> {
        self.own.as_ref().filter(|own| own.cause == cause).map(|own| &*own.why)
    }

    pub fn with(self, key: &str, value: &str) -> Self {
        Self { json: edit(&self.json, &[(key, Some(value))]), ..self }
    }

    pub fn code(&self) -> Option<i32> {
        json::member(&self.json, "code")?.parse().ok()
    }

    pub fn message(&self) -> Cow<'_, str> {
        json::text_member(&self.json, "message").unwrap_or(Cow::Borrowed(&self.json))
    }
}

impl From<Fault> for RpcError {
    fn from(fault: Fault) -> Self {
        Self::refusal(fault.code(), fault)
    }
}

/// Ids are raw, and absent params are `{}`.
pub enum Incoming<'a> {
    Request { id: &'a str, method: Cow<'a, str>, params: &'a str },
    Notice { method: Cow<'a, str>, params: &'a str },
    Response { id: &'a str, answer: Answer },
}

impl<'a> Incoming<'a> {
    pub fn of(message: &Message<'a>) -> Result<Self, RpcError> {
        let refuse = |why| Err(RpcError::refusal(INVALID_REQUEST, why));
        if message.jsonrpc.and_then(json::text).as_deref() != Some("2.0") {
            return refuse("it is not a JSON-RPC 2.0 message");
        }
        let params = message.params.unwrap_or("{}");
        let Some(method) = message.method else {
            let answer = match (message.error, message.result) {
                (Some(error), _) => Err(RpcError::raw(error)),
                (None, Some(result)) => Ok(result.into()),
                (None, None) => return refuse("it has no method, result or error"),
            };
            return Ok(Self::Response { id: message.id.unwrap_or("null"), answer });
        };
        match (json::text(method), message.id) {
            (None, _) => refuse("its method is not a string"),
            _ if !params.starts_with('{') => refuse("its params are not an object"),
            (Some(method), None) => Ok(Self::Notice { method, params }),
            (Some(method), Some(id)) if Id::parse(id).is_some() => {
                Ok(Self::Request { id, method, params })
            }
            _ => refuse("its id is not an integer or a short string"),
        }
    }
}

const VERSION: (&str, &str) = ("jsonrpc", r#""2.0""#);

/// An object of these members, whose values are raw JSON.
pub fn object(members: &[(&str, &str)]) -> String {
    edit("{}", &Vec::from_iter(members.iter().map(|&(key, value)| (key, Some(value)))))
}

pub fn request(id: &str, method: &str, params: &str) -> String {
    object(&[VERSION, ("method", &quote(method)), ("id", id), ("params", params)])
}

pub fn notice(method: &str, params: &str) -> String {
    object(&[VERSION, ("method", &quote(method)), ("params", params)])
}

pub fn cancellation(id: &str) -> String {
    notice("notifications/cancelled", &object(&[("requestId", id)]))
}

pub fn response(id: &str, answer: &Answer) -> String {
    match answer {
        Ok(result) => object(&[VERSION, ("id", id), ("result", result)]),
        Err(error) => object(&[VERSION, ("id", id), ("error", &error.json)]),
    }
}

/// For a message that was built here, or a batch of responses.
pub fn is_response(message: &str) -> bool {
    !json::members(message).take(2).any(|(key, _)| key == "method")
}

/// A block of a result's `content`.
pub fn text_block(text: &str) -> String {
    object(&[("type", &quote("text")), ("text", &quote(text))])
}

pub fn meta<'a>(container: &'a str, key: &str) -> Option<&'a str> {
    json::member(json::member(container, "_meta")?, key)
}

/// The object with these members set, or removed for `None`.
pub fn edit(object: &str, changes: &[(&str, Option<&str>)]) -> String {
    let mut edited = String::with_capacity(object.len() + 64);
    let mut put = |key: &str, value: Option<&str>| {
        if let Some(value) = value {
            edited.push(if edited.is_empty() { '{' } else { ',' });
            edited.push_str(&quote(key));
            edited.push(':');
            edited.push_str(value);
        }
    };
    let mut left = changes.to_vec();
    for (key, value) in json::members(object) {
        let change = left.iter().position(|(changed, _)| *changed == key);
        put(&key, change.map_or(Some(value), |at| left.remove(at).1));
    }
    left.into_iter().for_each(|(key, value)| put(key, value));
    edited.push_str(if edited.is_empty() { "{}" } else { "}" });
    edited
}

/// Edits `_meta`, and leaves it out if that empties it.
pub fn edit_meta(container: &str, changes: &[(&str, Option<&str>)]) -> String {
    let meta = edit(json::member(container, "_meta").unwrap_or("{}"), changes);
    edit(container, &[("_meta", Some(&*meta).filter(|meta| *meta != "{}"))])
}

pub fn array<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let mut array = String::from("[");
    for item in items {
        array.extend([if array.len() > 1 { "," } else { "" }, item.as_ref()]);
    }
    array + "]"
}

/// JSON from a file or an HTTP body, without its byte-order mark and line breaks.
pub fn on_one_line(bytes: &[u8]) -> serde_json::Result<Cow<'_, [u8]>> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_end();
    if memchr::memchr2(b'\r', b'\n', bytes).is_none() {
        return Ok(bytes.into());
    }
    // Valid JSON has them only between tokens, where a space means the same.
    serde_json::from_slice::<IgnoredAny>(bytes)?;
    Ok(bytes.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_keeps_the_other_values_as_they_were_written() {
        let object = r#"{ "a": 1e400, "b": [ 2 ], "c": "\ud800" }"#;
        let edited = edit(object, &[("d", Some("4")), ("b", None), ("a", Some("0"))]);
        assert_eq!(edited, r#"{"a":0,"c":"\ud800","d":4}"#);
        assert_eq!(edit_meta(r#"{"_meta":{"k":1}}"#, &[("k", None)]), "{}");
    }

    #[test]
    fn a_line_break_inside_a_string_is_not_made_valid() {
        assert_eq!(*on_one_line(b"\xef\xbb\xbf{\r\n\"a\": 1}\r\n").unwrap(), *b"{  \"a\": 1}");
        assert!(on_one_line(b"{\"a\": \"x\ny\"}").is_err());
    }
}
