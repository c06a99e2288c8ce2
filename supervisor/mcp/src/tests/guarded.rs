//! A session with a guard: its own listing, refusals, and asking the person.

use std::cell::RefCell;
use std::rc::Rc;

use mcpbox_base::call::{Ruling, Verdict};
use serde_json::{Value, json};

use super::{Client, Log, Rig, Server, call, cancel, request, result, rpc};
use crate::guard::{Admission, Approval, Guard, Screened, Topic};
use crate::{Params, next_cursor};

const YES: &str = r#"{"action":"accept","content":{"allow":true}}"#;

/// Asks about the tool `ask`, refuses `deny`, and masks the word `secret`.
#[derive(Default)]
pub struct Script {
    knows_tools: bool,
    failures: Rc<RefCell<Vec<String>>>,
}

impl Guard for Script {
    fn knows_tools(&self) -> bool {
        self.knows_tools
    }

    fn tools_unavailable(&mut self, why: &str) {
        self.failures.borrow_mut().push(why.into());
    }

    fn admit(&mut self, call: &Params<'_>, approval: Approval) -> Admission {
        match (&*call.tool, approval) {
            ("ask", Approval::NotAsked) => Admission::Ask("mcpbox: may it?".into()),
            ("ask", Approval::Withheld | Approval::Blank | Approval::Impossible) | ("deny", _) => {
                Admission::Refuse {
                    text: format!("{approval:?}"),
                    ruling: Ruling {
                        verdict: Verdict::Blocked,
                        rule: "r".into(),
                        reason: "r".into(),
                    },
                    facts: json!({}),
                    as_error: false,
                }
            }
            _ => Admission::Send(None),
        }
    }

    fn refuses_request(&mut self, method: &str, _: Option<&str>) -> Option<String> {
        (method == "sampling/createMessage").then(|| "no sampling".into())
    }

    fn screen(&mut self, topic: &Topic, body: &str) -> Screened {
        self.knows_tools |= matches!(topic, Topic::Page(_)) && next_cursor(body).is_none();
        if body.contains("secret") {
            Screened::Replaced(body.replace("secret", "***"))
        } else {
            Screened::Same
        }
    }

    fn footer(&self) -> Option<String> {
        None
    }
}

const MODERN: &str = r#""_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{}}}"#;

fn guarded(knows_tools: bool) -> Rig {
    let guard = Some(Box::new(Script { knows_tools, ..Script::default() }) as _);
    Rig { log: Log { guard, ..Log::default() }, ..Rig::new() }
}

fn able_to_ask() -> Rig {
    let mut rig = guarded(true);
    rig.pass(Client, &request(0, "initialize", r#"{"capabilities":{"elicitation":{}}}"#));
    rig
}

fn parsed(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|_| panic!("not one message: {line:?}"))
}

fn refusal_in(line: &str) -> Value {
    assert_eq!(parsed(line)["result"]["isError"], true, "{line}");
    parsed(line)["result"]["content"][0]["text"].clone()
}

#[test]
fn calls_wait_whole_and_in_order_while_the_session_lists_unseen() {
    let mut rig = guarded(false);
    let batch = format!("[{} , {}]", call(1), call(2));
    let first = parsed(&rig.send(Client, &batch).0);
    assert_eq!(first["method"], "tools/list");
    assert_eq!(rig.send(Client, &cancel(2)), Default::default());
    rig.pass(Client, &request(3, "ping", "{}"));

    let (seen, second) =
        rig.send(Server, &result(&first["id"], r#"{"tools":[],"nextCursor":"2"}"#));
    assert_eq!((&*seen, &parsed(&second)["params"]["cursor"]), ("", &json!("2")));
    assert_eq!(rig.calls(), "");
    let (seen, sent) =
        rig.send(Server, &result(&parsed(&second)["id"], r#"{"tools":[],"nextCursor":""}"#));
    assert_eq!((&*seen, sent), ("", format!("{batch}\n{}\n", cancel(2))));
    assert_eq!(rig.calls(), "+1 t {}, +2 t {}");
}

#[test]
fn a_list_that_never_comes_holds_calls_for_a_while_only() {
    let (mut rig, script) = (Rig::new(), Script::default());
    let failures = script.failures.clone();
    rig.log.guard = Some(Box::new(script));
    let list = parsed(&rig.send(Client, &call(1)).0);
    (0..5).for_each(|_| rig.wait(10_000));
    assert_eq!(rig.calls(), "");
    rig.wait(10_000);
    assert_eq!(rig.calls(), "+1 t {}");
    assert_eq!(*failures.borrow(), ["it did not answer tools/list in time"]);
    assert_eq!(rig.send(Server, &result(&list["id"], r#"{"tools":[]}"#)).0, "");
}

#[test]
fn a_refused_call_never_reaches_the_server() {
    let mut rig = guarded(true);
    let denied = request(1, "tools/call", r#"{"name":"deny"}"#);
    let (sent, answered) = rig.send(Client, &format!("[{denied},{}]", call(2)));
    assert_eq!(sent, format!("[{}]\n", call(2)));
    assert_eq!(parsed(&answered)[0]["result"]["isError"], true);
    assert_eq!(rig.calls(), "!1 deny, +2 t {}");
    assert_eq!(
        refusal_in(&rig.send(Client, &request(3, "tools/call", r#"{"name":"ask"}"#)).1),
        "Impossible"
    );
}

#[test]
fn only_the_client_can_answer_a_question() {
    let mut rig = able_to_ask();
    let asking = |id| request(id, "tools/call", r#"{"name":"ask"}"#);
    let (sent, question) = rig.send(Client, &asking(1));
    let id = &parsed(&question)["id"];
    assert_eq!((&*sent, &parsed(&question)["method"]), ("", &json!("elicitation/create")));

    let accept = result(id, YES);
    assert_eq!(rig.send(Server, &accept), Default::default());
    assert_eq!(rig.send(Server, &request(id, "ping", "{}")).0, "");
    assert_eq!(rig.send(Server, &result(1, "{}")).0, "");
    assert_eq!(rig.calls(), "");
    assert_eq!(rig.send(Client, &accept), (asking(1) + "\n", String::new()));
    assert_eq!(rig.send(Client, &accept), Default::default());

    for (answer, approval) in [
        (r#"{"action":"decline","content":{"allow":true}}"#, "Withheld"),
        (r#"{"action":"accept","content":{"allow":false}}"#, "Withheld"),
        (r#"{"action":"accept","content":{"allow":"false"}}"#, "Withheld"),
        (r#"{"action":"accept","content":{}}"#, "Blank"),
        (r#"{"action":"accept","content":["allow",true]}"#, "Blank"),
        (r#"{"action":"accept"}"#, "Blank"),
    ] {
        let question = parsed(&rig.send(Client, &asking(2)).1);
        let (sent, answered) = rig.send(Client, &result(&question["id"], answer));
        assert_eq!((&*sent, refusal_in(&answered)), ("", json!(approval)), "{answer}");
    }

    let question = parsed(&rig.send(Client, &asking(3)).1);
    assert_eq!(parsed(&rig.send(Client, &cancel(3)).1)["params"]["requestId"], question["id"]);
    assert_eq!(rig.send(Client, &result(&question["id"], YES)).0, "");
}

#[test]
fn an_approval_by_input_round_is_good_once_and_for_those_arguments() {
    let mut rig = guarded(true);
    let asking = |path: &str, rest: &str| {
        request(
            1,
            "tools/call",
            &format!(r#"{{"name":"ask","arguments":{{"path":"{path}"}},{MODERN}{rest}}}"#),
        )
    };
    let answer = |rig: &mut Rig| {
        let state = parsed(&rig.send(Client, &asking("a", "")).1)["result"]["requestState"].clone();
        format!(r#","requestState":{state},"inputResponses":{{"mcpbox-approval":{YES}}}"#)
    };
    let first = answer(&mut rig);
    assert_eq!(refusal_in(&rig.send(Client, &asking("b", &first)).1), "Withheld");
    assert_eq!(
        parsed(&rig.send(Client, &asking("a", &first)).1)["result"]["resultType"],
        "input_required"
    );

    let second = answer(&mut rig);
    assert_eq!(rig.send(Client, &asking("a", &second)).0, asking("a", "") + "\n");
    rig.pass(Server, &result(1, r#"{"resultType":"input_required","requestState":"its own"}"#));
    rig.pass(Client, &asking("a", r#","requestState":"its own""#));
    rig.pass(Server, &result(1, "{}"));
    assert_eq!(rig.send(Client, &asking("a", "")).0, "");
}

#[test]
fn whatever_the_server_sends_is_screened() {
    let mut rig = guarded(true);
    rig.log.note = Some("note");
    rig.pass(Client, &call(1));
    let (seen, _) = rig.send(Server, &result(1, r#"{"content":[{"text":"a secret"}]}"#));
    assert_eq!(
        seen,
        result(1, r#"{"content":[{"text":"a ***"},{"type":"text","text":"note"}]}"#) + "\n"
    );
    let notice =
        |text| rpc(&format!(r#""method":"notifications/message","params":{{"data":"{text}"}}"#));
    assert_eq!(rig.send(Server, &notice("secret")).0, notice("***") + "\n");

    let (seen, answered) = rig.send(Server, &request(9, "sampling/createMessage", "{}"));
    assert!(seen.is_empty() && answered.contains("no sampling"), "{answered}");
    rig.pass(Client, &call(2));
    let round = r#"{"resultType":"input_required","inputRequests":{"k":{"method":"sampling/createMessage"}}}"#;
    assert!(parsed(&rig.send(Server, &result(2, round)).0)["error"].is_object());
}

#[test]
fn a_new_process_is_greeted_and_listed_before_it_gets_a_call() {
    let mut rig = able_to_ask();
    rig.pass(Server, &result(0, "{}"));
    rig.pass(Client, &call(1));
    rig.session.fail_open("it was replaced", &mut rig.log);
    rig.session.restart(&mut rig.log);
    let (greeting, errors) = rig.send(Client, &call(2));
    super::assert_error(&errors, "1", -32603, "it was replaced");
    assert_eq!(parsed(&greeting)["params"], json!({ "capabilities": { "elicitation": {} } }));

    let (seen, sent) = rig.send(Server, &result(&parsed(&greeting)["id"], "{}"));
    assert_eq!(parsed(&seen)["method"], "notifications/tools/list_changed");
    let methods: Vec<_> = sent.lines().map(|line| parsed(line)["method"].clone()).collect();
    assert_eq!(methods, ["notifications/initialized", "tools/call"]);
    assert_eq!(rig.calls(), "+1 t {}, -1 server_exit, +2 t {}");
    assert_eq!(rig.log.ready.len(), 2);
}
