//! JSON-RPC framing and the calls in flight. No I/O.
//!
//! `frame` cuts a stream into lines, `scan` reads each one, and `session` decides what passes.
//! `calls` is the table of calls, `flight` keeps the open requests and tasks, and `roots` follows
//! the client's roots. The session asks a `guard` about each message, and reports each `event`.
//! `wire` and `headers` are for the gateway and the bridge, which write messages of their own.

#![forbid(unsafe_code)]

// So that the tests' support reads the same here and in other crates.
#[cfg(test)]
extern crate self as mcpbox_mcp;

mod calls;
mod event;
mod flight;
mod frame;
pub mod guard;
pub mod headers;
mod id;
mod note;
mod outbox;
mod recovery;
mod roots;
mod scan;
mod session;
#[cfg(test)]
mod tests;
pub mod wire;

use std::time::Duration;

pub use event::{Event, Extent, Observer};
pub use frame::{Frame, Framer};
pub use id::Id;
pub use mcpbox_json as json;
pub use note::{NOTE_PROPERTY, around};
pub use outbox::Outbox;
pub use recovery::{Recovery, Remains};
pub use scan::{Fault, Line, Message, excerpt, scan};
pub use session::Session;

/// The longest line, without its line feed.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 128;
const MAX_BATCH: usize = 1024;
/// The longest request id or task id, as it is written.
const MAX_ID_BYTES: usize = 1024;
/// The most open requests, and separately the most running tasks.
const MAX_OPEN: usize = 65_536;
/// How long a cancelled call stays open if the server does not answer it.
const CANCEL_GRACE: Duration = Duration::from_secs(2);
const MAX_TASK_LIFE: Duration = Duration::from_secs(3600);
/// The most calls that wait their turn, and their length in all.
const MAX_QUEUED: usize = 1024;
const MAX_QUEUED_BYTES: usize = 64 << 20;
/// The most ids and keys under which the server's questions await the client's answers.
const MAX_QUESTIONS: usize = 4096;
/// How long the old roots last after a change, if the client does not give the new ones.
const ROOTS_GRACE: Duration = Duration::from_secs(5);
/// How often a run that holds a changed definition looks for its approval.
const APPROVAL_POLL: Duration = Duration::from_millis(500);

/// What a call asks for.
#[derive(Debug)]
pub struct Params<'a> {
    pub method: &'a str,
    /// The tool's name, or the method for `resources/read` and `prompts/get`.
    pub tool: std::borrow::Cow<'a, str>,
    /// The raw JSON of `params.arguments` (of `params` for those two methods), or `{}`.
    /// It is valid by RFC 8259, which allows lone surrogates and numbers that serde_json refuses.
    pub args: &'a str,
    /// The raw JSON of `params._meta`.
    pub meta: Option<&'a str>,
}

/// The cursor of the page after this one. Many servers end a list with an empty one.
pub fn next_cursor(page: &str) -> Option<std::borrow::Cow<'_, str>> {
    json::text_member(page, "nextCursor").filter(|cursor| !cursor.is_empty())
}

impl Params<'_> {
    pub fn traceparent(&self) -> Option<String> {
        let given = json::text_member(self.meta?, "traceparent")?;
        trace_context(&given).map(|_| given.into_owned())
    }
}

/// The trace and span ids of a W3C `traceparent`.
pub fn trace_context(text: &str) -> Option<([u8; 16], [u8; 8])> {
    let (mut trace, mut span) = ([0; 16], [0; 8]);
    let mut parts = text.strip_prefix("00-")?.splitn(3, '-');
    for field in [&mut trace[..], &mut span, &mut [0]] {
        hex::decode_to_slice(parts.next()?, field).ok()?;
    }
    (trace != [0; 16] && span != [0; 8]).then_some((trace, span))
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ok,
    ToolError,
    Error,
    InputRequired,
    Cancelled,
    Expired,
    ServerExit,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::ToolError => "tool_error",
            Self::Error => "error",
            Self::InputRequired => "input_required",
            Self::Cancelled => "cancelled",
            Self::Expired => "expired",
            Self::ServerExit => "server_exit",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

impl Side {
    pub fn name(self) -> &'static str {
        if self == Self::Client { "client" } else { "server" }
    }
}
