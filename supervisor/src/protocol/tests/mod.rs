//! A session with a clock and an observer that tests can read.

mod calls;
pub mod guarded;
mod model;
mod parsing;
mod refusals;
mod roots;
mod serial;

use std::mem::take;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::Side::{Client, Server};
use super::guard::Guard;
use super::{Call, Framer, Observer, Outbox, Outcome, Session, Side};

#[derive(Default)]
pub struct Log {
    /// `+N TOOL ARGS` when a call opens, and `-N OUTCOME` when it closes. `roots [URIS]` too.
    pub calls: Vec<String>,
    pub refusals: Vec<(Side, String)>,
    /// The length of `calls` at each `server_ready`.
    pub ready: Vec<usize>,
    pub note: Option<&'static str>,
    pub guard: Option<guarded::Script>,
}

impl Observer for Log {
    fn call_opened(&mut self, call: &Call<'_>) {
        self.calls.push(format!("+{} {} {}", call.n, call.tool, call.args));
    }

    fn call_closed(&mut self, n: u64, outcome: Outcome) -> Option<String> {
        self.calls.push(format!("-{n} {}", outcome.as_str()));
        self.note.map(str::to_owned)
    }

    fn call_refused(&mut self, call: &Call<'_>) {
        self.calls.push(format!("!{} {}", call.n, call.tool));
    }

    fn guard(&mut self) -> Option<&mut dyn Guard> {
        self.guard.as_mut().map(|guard| guard as _)
    }

    fn server_ready(&mut self) {
        self.ready.push(self.calls.len());
    }

    fn roots_given(&mut self, uris: &[String]) {
        self.calls.push(format!("roots [{}]", uris.join(" ")));
    }

    fn refused(&mut self, from: Side, detail: &str) {
        self.refusals.push((from, detail.to_owned()));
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

struct Rig {
    session: Session,
    log: Log,
    now: Instant,
    limit: usize,
}

impl Rig {
    fn new() -> Self {
        Self {
            session: Session::default(),
            log: Log::default(),
            now: Instant::now(),
            limit: 1 << 20,
        }
    }

    fn noting(note: &'static str) -> Self {
        Self { log: Log { note: Some(note), ..Log::default() }, ..Self::new() }
    }

    /// Feeds a whole stream, and gives what goes onward and what goes back.
    fn feed(&mut self, from: Side, mut bytes: &[u8]) -> (String, String) {
        let mut framer = Framer::with_limit(self.limit);
        while let Some(frame) = framer.next(&mut bytes).or_else(|| framer.end()) {
            self.session.receive(from, frame, self.now, &mut self.log);
        }
        let (client, server) =
            (empty(&mut self.session.to_client), empty(&mut self.session.to_server));
        if from == Client { (server, client) } else { (client, server) }
    }

    fn send(&mut self, from: Side, line: &str) -> (String, String) {
        self.feed(from, format!("{line}\n").as_bytes())
    }

    #[track_caller]
    fn pass(&mut self, from: Side, line: &str) {
        assert_eq!(self.send(from, line), (format!("{line}\n"), String::new()));
    }

    fn wait(&mut self, milliseconds: u64) {
        self.now += Duration::from_millis(milliseconds);
        self.session.expire(self.now, &mut self.log);
    }

    /// What has happened to calls since the last look.
    fn calls(&mut self) -> String {
        take(&mut self.log.calls).join(", ")
    }
}

fn empty(outbox: &mut Outbox) -> String {
    let mut bytes = Vec::new();
    while let Some(front) = outbox.front() {
        bytes.extend_from_slice(front);
        outbox.advance(front.len());
    }
    String::from_utf8(bytes).unwrap()
}
