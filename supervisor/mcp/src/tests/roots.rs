//! Which of the client's answers are its roots.

use fastrand::Rng;

use super::*;
use crate::MAX_QUESTIONS;

const A: &str = r#"{"roots":[{"uri":"file:///a"},{"name":"no uri"}]}"#;
const B: &str = r#"{"roots":[{"uri":"file:///b"}]}"#;
const LIST: &str = "roots/list";
const ELICIT: &str = "elicitation/create";

impl Rig {
    fn with_roots() -> Self {
        let mut rig = Self::new();
        rig.pass(Server, &request(0, LIST, "{}"));
        rig.pass(Client, &result(0, A));
        assert_eq!(rig.calls(), "roots [file:///a]");
        rig
    }

    /// Announces a change, and gives the id of the request that comes back.
    fn change(&mut self) -> Option<Value> {
        let notice = rpc(r#""method":"notifications/roots/list_changed""#);
        let (onward, back) = self.send(Client, &notice);
        assert_eq!(onward, notice + "\n");
        let request: Value = serde_json::from_str(&back).ok()?;
        assert_eq!(request["method"], LIST);
        Some(request["id"].clone())
    }

    /// Runs a call that ends by asking for input.
    fn ask(&mut self, key: &str, method: &str) {
        let requests = format!(r#""inputRequests":{{"{key}":{{"method":"{method}"}}}}"#);
        self.pass(Client, &call(1));
        self.pass(Server, &result(1, &format!(r#"{{"resultType":"input_required",{requests}}}"#)));
        self.calls();
    }

    /// Gives whether the answer set the roots, which must come before the call opens.
    fn retry(&mut self, key: &str, answer: &str) -> bool {
        let params = format!(r#"{{"name":"t","inputResponses":{{"{key}":{answer}}}}}"#);
        self.pass(Client, &request(1, "tools/call", &params));
        self.pass(Server, &result(1, "{}"));
        self.calls().rfind("roots").inspect(|at| assert_eq!(*at, 0)).is_some()
    }
}

#[test]
fn an_answer_counts_once_and_only_from_the_client() {
    let mut rig = Rig::with_roots();
    rig.pass(Client, &result(0, B));
    rig.pass(Server, &request(1, LIST, "{}"));
    rig.pass(Client, &request(1, LIST, "{}"));
    rig.pass(Server, &result(1, B));
    rig.pass(Server, &request(2, "x", &format!(r#"{{"inputResponses":{{"k":{B}}}}}"#)));
    assert_eq!(rig.calls(), "");
    rig.pass(Client, &result(r#""1""#, B));
    assert_eq!(rig.calls(), "roots [file:///b]");
}

#[test]
fn an_id_that_a_client_could_confuse_sets_nothing() {
    let pairs =
        [("1", "1"), ("1", r#""1""#), ("1", "1.5"), ("9007199254740992", "9007199254740993")];
    for (for_roots, other) in pairs {
        let mut rig = Rig::new();
        rig.pass(Server, &request(other, ELICIT, "{}"));
        rig.pass(Server, &cancel(other));
        rig.pass(Server, &request(for_roots, LIST, "{}"));
        rig.pass(Client, &result(for_roots, B));
        rig.pass(Client, &result(for_roots, B));
        assert_eq!(rig.calls(), "", "{other}");
    }
}

#[test]
fn too_many_unanswered_questions_fail_closed() {
    let mut rig = Rig::with_roots();
    (1..=MAX_QUESTIONS).for_each(|id| rig.pass(Server, &request(id, "ping", "{}")));
    rig.pass(Server, &request(0, ELICIT, "{}"));
    rig.pass(Client, &result(1, "{}"));
    rig.pass(Server, &request(0, LIST, "{}"));
    rig.pass(Client, &result(0, B));
    assert_eq!(rig.calls(), "");
}

#[test]
fn input_responses_count_only_for_a_roots_request() {
    let mut rig = Rig::new();
    assert!(!rig.retry("k", A));
    rig.ask("k", ELICIT);
    assert!(!rig.retry("k", A));
    rig.ask("k", LIST);
    assert!(!rig.retry("k", r#"{"action":"accept","roots":[{"uri":"file:///"}]}"#));
    rig.ask("k", ELICIT);
    rig.ask("k", LIST);
    assert!(!rig.retry("k", A) && !rig.retry("k", A));
    rig.ask("k", LIST);
    assert!(rig.retry("k", A));
    assert_eq!((rig.change(), rig.calls()), (None, "roots []".into()));
}

#[test]
fn a_task_may_ask_for_roots() {
    let mut rig = Rig::new();
    let news = r#"{"taskId":"t","inputRequests":{"k":{"method":"roots/list"}}}"#;
    rig.pass(Server, &rpc(&format!(r#""method":"notifications/tasks","params":{news}"#)));
    rig.pass(Client, &request(1, "tasks/update", &format!(r#"{{"inputResponses":{{"k":{A}}}}}"#)));
    assert_eq!(rig.calls(), "roots [file:///a]");
}

#[test]
fn after_a_change_mcpbox_asks_unseen_by_the_server() {
    let mut rig = Rig::with_roots();
    let (stale, current) = (rig.change().unwrap(), rig.change().unwrap());
    let (onward, back) = rig.send(Server, &request(&current, ELICIT, "{}"));
    assert_eq!(onward, "");
    assert_error(&back, &current.to_string(), -32600, "mcpbox's own");
    assert_eq!(rig.send(Client, &result(current, B)), Default::default());
    assert_eq!(rig.send(Client, &result(stale, A)), Default::default());
    rig.wait(60_000);
    assert_eq!(rig.calls(), "roots [file:///b]");
}

#[test]
fn old_roots_end_when_the_client_gives_no_new_ones() {
    let mut rig = Rig::with_roots();
    rig.change();
    rig.wait(4999);
    let id = rig.change().unwrap();
    assert_eq!(rig.calls(), "");
    rig.wait(1);
    assert_eq!((rig.calls(), rig.session.deadline()), ("roots []".into(), None));
    rig.send(Client, &result(id, B));
    assert_eq!(rig.calls(), "roots [file:///b]");

    for bad in [r#""error":{"code":1,"message":"m"}"#, r#""result":{"roots":[],"roots":[]}"#] {
        let id = rig.change().unwrap();
        assert_eq!(rig.send(Client, &rpc(&format!(r#""id":{id},{bad}"#))), Default::default());
        assert_eq!(rig.calls(), "roots []");
    }
}

/// The client answers in any order, and makes every answer look like roots.
#[test]
fn no_order_of_questions_passes_another_answer_as_roots() {
    let mut accepted = 0;
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let (mut rig, mut open) = (Rig::new(), Vec::new());
        for _ in 0..100 {
            let id = rng.choice(["0", "1", "1.0", r#""1""#, r#""a""#]).unwrap();
            match rng.u8(..6) {
                0 | 1 => {
                    let method = rng.choice([LIST, ELICIT]).unwrap();
                    rig.pass(Server, &request(id, method, "{}"));
                    open.push((id, method));
                }
                2 => rig.pass(Server, &cancel(id)),
                _ if open.is_empty() => {}
                _ => {
                    let (id, method) = open.swap_remove(rng.usize(..open.len()));
                    rig.pass(Client, &result(id, if method == LIST { A } else { B }));
                }
            }
            let heard = rig.calls();
            assert!(!heard.contains("file:///b"), "seed {seed}");
            accepted += usize::from(!heard.is_empty());
        }
    }
    assert!(accepted > 1000, "{accepted}");
}
