//! Messages, and an observer that tests can read. The pump's tests use them too.

use mcpbox_mcp::guard::Guard;
use mcpbox_mcp::{Event, Observer, Side};
use serde_json::Value;

#[derive(Default)]
pub struct Log {
    /// `+N TOOL ARGS` when a call opens, and `-N OUTCOME` when it closes. `roots [URIS]` too.
    pub calls: Vec<String>,
    pub refusals: Vec<(Side, String)>,
    /// The length of `calls` at each `ServerReady`.
    pub ready: Vec<usize>,
    pub note: Option<&'static str>,
    pub guard: Option<Box<dyn Guard>>,
}

impl Observer for Log {
    fn apply(&mut self, event: Event<'_>) -> Option<String> {
        match event {
            Event::CallOpened { call, params, .. } => {
                self.calls.push(format!("+{} {} {}", call.n, call.tool, params.args));
            }
            Event::CallClosed { call, outcome } => {
                self.calls.push(format!("-{} {}", call.n, outcome.as_str()));
            }
            Event::CallRefused { call, .. } => {
                self.calls.push(format!("!{} {}", call.n, call.tool))
            }
            Event::ServerReady => self.ready.push(self.calls.len()),
            Event::Roots { uris, .. } => self.calls.push(format!("roots [{}]", uris.join(" "))),
            Event::Dropped { from, detail } => self.refusals.push((from, detail.to_owned())),
            Event::Named { .. }
            | Event::Answered { .. }
            | Event::CanAsk { .. }
            | Event::Asked { .. } => return None,
        }
        self.note.map(str::to_owned)
    }

    fn guard(&mut self) -> Option<&mut dyn Guard> {
        self.guard.as_deref_mut().map(|guard| guard as _)
    }
}

/// A message with the given members.
pub fn rpc(members: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0",{members}}}"#)
}

pub fn request(id: impl std::fmt::Display, method: &str, params: &str) -> String {
    rpc(&format!(r#""method":"{method}","params":{params},"id":{id}"#))
}

pub fn call(id: impl std::fmt::Display) -> String {
    request(id, "tools/call", r#"{"name":"t"}"#)
}

pub fn result(id: impl std::fmt::Display, result: &str) -> String {
    rpc(&format!(r#""result":{result},"id":{id}"#))
}

pub fn cancel(id: impl std::fmt::Display) -> String {
    rpc(&format!(r#""method":"notifications/cancelled","params":{{"requestId":{id}}}"#))
}

/// Asserts that `line` is one error with this id and code, whose message holds `words`.
#[track_caller]
pub fn assert_error(line: &str, id: &str, code: i64, words: &str) {
    let error: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line:?}"));
    assert_eq!(
        (error["id"].to_string().as_str(), &error["error"]["code"]),
        (id, &code.into()),
        "{line}"
    );
    assert!(error["error"]["message"].as_str().unwrap().contains(words), "{line}");
}
