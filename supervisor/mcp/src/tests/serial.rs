//! One call at a time.

use std::collections::VecDeque;

use fastrand::Rng;

use super::*;
use crate::{MAX_QUEUED, MAX_QUEUED_BYTES};

impl Rig {
    /// A serial session in which call 1 is running.
    fn busy() -> Self {
        let mut rig = Self { session: Session::serial(), ..Self::new() };
        rig.pass(Client, &call(1));
        assert_eq!(rig.calls(), "+1 t {}");
        rig
    }

    #[track_caller]
    fn withhold(&mut self, line: &str) {
        assert_eq!(self.send(Client, line), Default::default());
    }

    /// Answers a request, and gives what the server is sent next.
    #[track_caller]
    fn finish(&mut self, id: impl std::fmt::Display) -> String {
        let response = result(id, "{}");
        let (onward, next) = self.send(Server, &response);
        assert_eq!(onward, response + "\n");
        next
    }
}

#[test]
fn only_calls_wait_and_they_keep_their_bytes() {
    let mut rig = Rig::busy();
    let second = format!("  {}\r", request(2, "resources/read", r#"{"uri":"u"}"#));
    rig.withhold(&second);
    rig.pass(Client, &request(3, "ping", "{}"));
    rig.pass(Client, &rpc(r#""method":"notifications/progress""#));
    rig.pass(Server, &request(2, "sampling/createMessage", "{}"));
    rig.pass(Client, &result(2, "{}"));
    assert_eq!((rig.finish(3), rig.calls()), Default::default());
    assert_eq!(rig.finish(1), second + "\n");
    assert_eq!(rig.calls(), r#"-1 ok, +2 resources/read {"uri":"u"}"#);
}

#[test]
fn a_batch_is_admitted_call_by_call() {
    let mut rig = Rig { session: Session::serial(), ..Rig::new() };
    let ping = request(9, "ping", "{}");
    let (onward, back) = rig.send(Client, &format!("[{},{},{ping},{}]", call(1), call(2), call(3)));
    assert_eq!((onward, back), (format!("[{},{ping}]\n", call(1)), String::new()));
    assert_eq!(rig.finish(1), format!("[{}]\n", call(2)));
    assert_eq!(rig.finish(2), format!("[{}]\n", call(3)));
}

#[test]
fn a_cancellation_finds_the_exact_id_before_its_alias() {
    let mut rig = Rig::busy();
    rig.withhold(&call(r#""1""#));
    rig.withhold(&call(2));
    rig.withhold(&cancel(r#""2""#));
    rig.pass(Client, &cancel(1));
    rig.wait(2000);
    assert_eq!(empty(&mut rig.session.to_server), call(r#""1""#) + "\n");
    assert_eq!(rig.finish(r#""1""#), "");
    assert_eq!(rig.calls(), "-1 cancelled, +2 t {}, -2 ok");
}

#[test]
fn a_task_keeps_its_turn_until_it_ends() {
    let mut rig = Rig { session: Session::serial(), ..Rig::new() };
    rig.pass(Client, &request(1, "tools/call", r#"{"name":"t","task":{}}"#));
    rig.withhold(&call(2));
    rig.pass(Server, &result(1, r#"{"task":{"taskId":"k","status":"working"}}"#));
    rig.pass(Client, &request(3, "tasks/result", r#"{"taskId":"k"}"#));
    assert_eq!(rig.finish(3), call(2) + "\n");
}

#[test]
fn a_full_queue_refuses_calls_and_passes_the_rest() {
    let half = format!(r#"{{"name":"t","x":"{}"}}"#, "x".repeat(MAX_QUEUED_BYTES / 2));
    for (fitting, params) in [(MAX_QUEUED, r#"{"name":"t"}"#), (1, &half)] {
        let mut rig = Rig { limit: MAX_QUEUED_BYTES, ..Rig::busy() };
        (0..fitting).for_each(|n| rig.withhold(&request(n + 2, "tools/call", params)));
        let extra = request(0, "tools/call", params);
        let (onward, back) = rig.send(Client, &extra);
        assert_eq!(onward, "");
        assert_error(&back, "0", -32603, "one call at a time");
        assert!(rig.session.has_room(Client));
        rig.pass(Client, &request(-1, "ping", "{}"));
        rig.withhold(&cancel(2));
        rig.withhold(&extra);
    }
}

#[test]
fn calls_are_admitted_as_in_the_model() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut rig = Rig::busy();
        // The first is running, and the others wait.
        let (mut line, mut n) = (VecDeque::from([1]), 1);
        for _ in 0..100 {
            let id = rng.u8(..6);
            let mut expected = Vec::new();
            match (rng.u8(..4), line.iter().position(|open| *open == id)) {
                (0 | 1, Some(_)) => {
                    assert_error(&rig.send(Client, &call(id)).1, &id.to_string(), -32600, "open");
                }
                (0 | 1, None) if line.is_empty() => {
                    rig.pass(Client, &call(id));
                    line.push_back(id);
                    n += 1;
                    expected.push(format!("+{n} t {{}}"));
                }
                (0 | 1, None) => {
                    rig.withhold(&call(id));
                    line.push_back(id);
                }
                (2, Some(at @ 1..)) if rng.bool() => {
                    rig.withhold(&cancel(id));
                    line.remove(at);
                }
                (2, Some(1..)) => {
                    assert_eq!(rig.send(Server, &result(id, "{}")), Default::default());
                }
                _ => {
                    let Some(running) = line.pop_front() else { continue };
                    let next = line.front().map(|id| call(id) + "\n");
                    assert_eq!(rig.finish(running), next.unwrap_or_default(), "seed {seed}");
                    expected.push(format!("-{n} ok"));
                    if !line.is_empty() {
                        n += 1;
                        expected.push(format!("+{n} t {{}}"));
                    }
                }
            }
            assert_eq!(rig.calls(), expected.join(", "), "seed {seed}");
        }
        rig.session.end("gone", &mut rig.log);
        let errors = empty(&mut rig.session.to_client);
        assert_eq!(errors.lines().count(), line.len(), "seed {seed}");
        for (error, id) in errors.lines().zip(&line) {
            assert_error(error, &id.to_string(), -32603, "gone");
        }
        assert_eq!(rig.log.calls.len(), line.len().min(1), "seed {seed}");
    }
}
