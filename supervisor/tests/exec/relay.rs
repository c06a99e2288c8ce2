//! What passes between client and server, and when a call is in flight.

use mcpbox_testkit::{Reply, Session, Value, assert_contains, for_each_user, json, wait_until};

use crate::{WRITE_PROJECT, call_ids};

pub fn call_message(id: impl Into<Value>, tool: &str, arguments: Value) -> Value {
    let params = json!({ "name": tool, "arguments": arguments });
    json!({ "jsonrpc": "2.0", "id": id.into(), "method": "tools/call", "params": params })
}

/// Calls a tool that writes `output` in place of an answer.
fn answer_with(session: &mut Session, id: &str, output: &str) {
    session.send(&call_message(id, "raw", json!({ "text": output, "answer": false })));
}

fn lines_received(session: &mut Session) -> Vec<String> {
    serde_json::from_value(session.call("history", json!({})).value().clone()).unwrap()
}

#[test]
fn untouched_messages_pass_byte_for_byte() {
    let odd = r#"{ "z" :1.50,	"a":1E+2, "big":123456789012345678901234567890, "s":"\u00e9é\/" }"#;
    for_each_user(|world| {
        let mut session = world.exec().fixture();
        for ending in ["\n", "\r\n"] {
            let params = format!(r#"{{"arguments":{odd} , "name":"line"}}"#);
            let request = format!(
                r#" {{"params":{params},"method":"tools\/call", "id":"in","jsonrpc":"2.0"}} {ending}"#
            );
            request.as_bytes().chunks(7).for_each(|piece| session.send_bytes(piece));
            assert_eq!(session.reply("in").value(), &request);

            let response = format!(
                r#" {{ "result":{{"content":[],"x":{odd}}},"id":"out", "jsonrpc":"2.0"}}{ending}"#
            );
            answer_with(&mut session, "out", &response);
            assert_eq!(session.receive_line(), response);
        }
    });
}

#[test]
fn unknown_methods_pass_both_ways() {
    for_each_user(|world| {
        let mut session = world.exec().fixture();
        let reply = session.request("future/method", json!({}));
        assert_eq!(reply.0["error"]["message"], "the fixture has no such method");
        let notice = "{\"jsonrpc\":\"2.0\",\"method\":\"future/notice\"}\n";
        session.send_bytes(notice.as_bytes());
        assert!(lines_received(&mut session).iter().any(|line| line == notice));
        answer_with(&mut session, "a", notice);
        assert_eq!(session.receive_line(), notice);
    });
}

#[test]
fn every_revision_works_and_the_newest_needs_no_handshake() {
    for_each_user(|world| {
        for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"] {
            let mut session = world.exec().spawn(&[&world.fixture]);
            let mut call = json!({ "name": "echo", "arguments": { "a": 1 } });
            if revision == "2026-07-28" {
                call["_meta"] = json!({
                    "io.modelcontextprotocol/protocolVersion": revision,
                    "io.modelcontextprotocol/clientCapabilities": {},
                });
            } else {
                let greeting =
                    session.request("initialize", json!({ "protocolVersion": revision }));
                assert_eq!(greeting.ok()["protocolVersion"], revision);
            }
            assert_eq!(session.request("tools/call", call).value()["a"], 1);
            session.finish();
            assert_eq!(world.log().with("outcome", "ok").len(), 1, "{revision}");
        }
    });
}

#[test]
fn ids_may_be_strings_or_integers_and_may_be_reused() {
    for_each_user(|world| {
        let ids = [json!(70), json!("seventy"), json!(70), json!(0), json!(""), json!(-1)];
        let mut session = world.exec().fixture();
        for (turn, id) in ids.iter().enumerate() {
            session.send(&call_message(id.clone(), "echo", json!({ "turn": turn })));
            assert_eq!(session.reply(id.clone()).value()["turn"], turn);
        }
        session.finish();
        let log = world.log();
        let results = log.with("type", "result");
        assert_eq!(results.iter().flat_map(|result| call_ids(result)).collect::<Vec<_>>(), ids);
        assert!(
            results.is_sorted_by(|a, b| a["calls"][0]["n"].as_u64() < b["calls"][0]["n"].as_u64())
        );
    });
}

#[test]
fn each_call_of_a_batch_is_answered_and_logged() {
    for_each_user(|world| {
        let mut session = world.exec().fixture();
        let call = |id| call_message(id, "echo", json!({ "from": id }));
        session.send(&json!([call("a"), { "jsonrpc": "2.0", "method": "notice" }, call("b")]));
        let answers = session.receive(Value::is_array);
        assert_eq!(Reply(answers[0].clone()).value()["from"], "a");
        assert_eq!(Reply(answers[1].clone()).value()["from"], "b");
        session.finish();
        assert_eq!(world.log().with("outcome", "ok").len(), 2);
    });
}

#[test]
fn a_call_stays_open_through_progress_and_the_servers_own_request() {
    for_each_user(|world| {
        let file = world.write("project/file", "");
        let progress = json!({
            "jsonrpc": "2.0",
            "method": "notifications/progress",
            "params": { "progressToken": "same", "progress": 1 },
        });
        let ops = json!([
            { "op": "raw", "text": format!("{progress}\n") },
            { "op": "request", "id": "same", "method": "ping" },
            { "op": "read", "path": file },
        ]);
        let mut session = world.exec().policy(WRITE_PROJECT).fixture();
        session.send(&call_message("same", "sequence", json!({ "ops": ops })));
        session.receive(|message| *message == progress);
        session.receive(|message| message["method"] == "ping");
        let pong = json!({ "jsonrpc": "2.0", "id": "same", "result": {} });
        session.send(&pong);
        assert_eq!(session.reply("same").value()[1]["value"], pong);
        session.finish();
        let log = world.log();
        assert_eq!(call_ids(log.operation("read", &file)), ["same"]);
    });
}

#[test]
fn a_cancellation_reaches_the_server_and_ends_the_call() {
    for_each_user(|world| {
        let mut session = world.exec().fixture();
        let id = session.begin_call("wait", json!({ "name": "forever" }));
        session.reached("forever");
        session.notify("notifications/cancelled", json!({ "requestId": id }));
        assert_contains(&lines_received(&mut session).concat(), "notifications/cancelled");
        wait_until("the call has ended", || {
            world.run(&["log", "--json", "--type", "result"]).stdout.contains(r#""cancelled""#)
        });
        assert!(!session.finish().stdout.contains(r#""id""#), "a cancelled call was answered");
    });
}

#[test]
fn each_input_round_is_a_call() {
    for_each_user(|world| {
        let mut session = world.exec().spawn(&[&world.fixture]);
        let result = json!({ "resultType": "input_required", "requestState": "state" });
        let response = json!({ "jsonrpc": "2.0", "id": "first", "result": result });
        answer_with(&mut session, "first", &format!("{response}\n"));
        assert_eq!(session.reply("first").0, response);
        let retry = json!({ "name": "echo", "requestState": "state", "inputResponses": {} });
        session.request("tools/call", retry).ok();
        session.finish();
        let log = world.log();
        let outcomes: Vec<_> = log.with("type", "result").iter().map(|r| &r["outcome"]).collect();
        assert_eq!(outcomes, ["input_required", "ok"]);
    });
}

#[test]
fn a_task_keeps_its_call_open_until_it_ends() {
    for_each_user(|world| {
        let file = world.write("project/file", "");
        let task = |status| json!({ "taskId": "t", "status": status, "ttl": 600_000 });
        let accepted =
            json!({ "jsonrpc": "2.0", "id": "job", "result": { "task": task("working") } });
        let done = json!({
            "jsonrpc": "2.0",
            "method": "notifications/tasks/status",
            "params": task("completed"),
        });
        let ops = json!([
            { "op": "raw", "text": format!("{accepted}\n") },
            { "op": "wait", "name": "accepted" },
            { "op": "read", "path": file },
            { "op": "raw", "text": format!("{done}\n") },
        ]);
        let mut call = call_message("job", "sequence", json!({ "ops": ops, "answer": false }));
        call["params"]["task"] = json!({});

        let mut session = world.exec().policy(WRITE_PROJECT).fixture();
        session.send(&call);
        assert_eq!(session.reply("job").0, accepted);
        session.release("accepted");
        session.receive(|message| *message == done);
        session.finish();
        assert_eq!(world.log().with("outcome", "ok").len(), 1);
        let log = world.log();
        assert_eq!(call_ids(log.operation("read", &file)), ["job"]);
    });
}

#[test]
fn a_line_that_parsers_disagree_on_is_never_forwarded_as_it_is() {
    let requests = [
        r#""params":{"name":"echo","name":"env"}"#,
        r#""params":{"name":"echo","arguments":{"path":"a","p\u0061th":"b"}}"#,
        r#""params":{"name":"echo"},"Params":{"name":"env"}"#,
        "\r\"params\":{\"name\":\"echo\"}",
    ];
    let responses =
        [r#""result":{},"result":{"a":1}"#, r#""result":{},"RESULT":{"a":1}"#, "\r\"result\":{}"];
    for_each_user(|world| {
        let mut session = world.exec().fixture();
        for members in requests {
            let line = format!(r#"{{"jsonrpc":"2.0","id":"in","method":"tools/call",{members}}}"#);
            session.send_bytes(format!("{line}\n").as_bytes());
            session.reply("in");
            assert!(!lines_received(&mut session).concat().contains(&line), "{line}");
        }
        for members in responses {
            let line = format!(r#"{{"jsonrpc":"2.0","id":"out",{members}}}"#);
            answer_with(&mut session, "out", &format!("{line}\n"));
            let received = session.receive_line();
            assert!(!received.contains(&line), "{line}");
            assert_eq!(serde_json::from_str::<Value>(&received).unwrap()["id"], "out");
        }
    });
}

#[test]
fn a_servers_stray_output_goes_to_stderr() {
    for_each_user(|world| {
        let mut session = world.exec().fixture();
        session.call("raw", json!({ "text": "Listening on stdio\n" })).ok();
        session.call("raw", json!({ "stream": "stderr", "text": "a warning\n" })).ok();
        let exit = session.finish();
        assert_eq!(exit.stdout, "");
        assert_contains(&exit.stderr, "Listening on stdio");
        assert_contains(&exit.stderr, "a warning\n");
    });
}
