//! A session with a clock and an observer that tests can read.

mod calls;
mod guarded;
mod model;
mod parsing;
mod refusals;
mod roots;
mod serial;
mod support;

use std::mem::take;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::Side::{self, Client, Server};
use super::{Framer, Outbox, Session};
use support::{Log, assert_error, call, cancel, request, result, rpc};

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
