//! A lone call skips the gateway's main thread, and loses nothing by it.

use std::fs;

use mcpbox_testkit::{Session, Value, assert_contains, json, wait_until};

use crate::stage::{Stage, error_of, modern, notice, tool_call, tools};

fn main_thread(session: &Session, field: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{}/status", session.pid())).unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)).unwrap().trim().to_owned()
}

/// Sends once the main thread sleeps, which is when the lane is open.
fn send_alone(session: &mut Session, id: &str, params: Value) {
    wait_until("the gateway sleeps", || main_thread(session, "State:").starts_with('S'));
    session.send(&json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params }));
}

fn with_servers_up(stage: &Stage) -> Session {
    let mut session = stage.serve(&[]);
    tools(&mut session);
    session
}

/// Each call comes with a part of its result.
#[track_caller]
fn assert_main_thread_sleeps_through(session: &mut Session, calls: &[(Value, &str)]) {
    let wake_ups =
        |it: &Session| main_thread(it, "voluntary_ctxt_switches:").parse::<usize>().unwrap();
    let before = wake_ups(session);
    for (params, expected) in calls.iter().cycle().take(100) {
        send_alone(session, "again", params.clone());
        assert_contains(&session.reply("again").text(), expected);
    }
    // Without the lane, each call wakes it twice.
    assert!(wake_ups(session) - before < 50);
}

#[test]
fn lone_calls_reach_their_servers_and_rules_while_the_main_thread_sleeps() {
    let stage = Stage::with(&["a", "b"]);
    stage.policy("b", "[tools.fail]\naction = \"deny\"");
    let mut session = with_servers_up(&stage);
    let calls = [
        (tool_call("a__release", json!({})), r#""server": "a""#),
        (tool_call("b__release", json!({})), r#""server": "b""#),
        (tool_call("a__fail", json!({})), "it broke"),
        (tool_call("b__fail", json!({})), "mcpbox"),
    ];
    assert_main_thread_sleeps_through(&mut session, &calls);
    session.finish();
    assert_eq!(stage.called("b"), ["release"; 25]);
    assert_eq!(stage.records(&["--type", "call"]).len(), 100);
}

#[test]
fn so_do_a_modern_clients_if_their_envelope_is_sound() {
    let stage = Stage::new();
    stage.add_reference("new", &["modern"]);
    let mut session = stage.start(&[]);
    let mut call = modern(tool_call("new__test_simple_text", json!({})));
    session.request("tools/call", call.clone()).ok();
    assert_main_thread_sleeps_through(&mut session, &[(call.clone(), "Some text.")]);

    call["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2031-01-01".into();
    send_alone(&mut session, "newer", call);
    assert_contains(error_of(&session.reply("newer")), "Unsupported protocol version");
}

#[test]
fn a_lone_call_can_be_joined_followed_and_cancelled() {
    let stage = Stage::with(&["a"]);
    let mut session = with_servers_up(&stage);
    let hang = tool_call("a__hang", json!({}));

    send_alone(&mut session, "held", hang.clone());
    send_alone(&mut session, "held", hang.clone());
    assert_contains(error_of(&session.reply("held")), "its id is in use");
    session.call("a__release", json!({})).ok();
    assert_contains(&session.reply("held").text(), "released");

    let followed = json!({ "name": "a__release", "_meta": { "progressToken": "mine" } });
    send_alone(&mut session, "followed", followed);
    let first =
        session.receive(|it| it["id"] == "followed" || it["method"] == "notifications/progress");
    assert_eq!(first["params"]["progressToken"], "mine");
    session.reply("followed").ok();

    send_alone(&mut session, "cancelled", hang);
    let sent = stage.wait_for("a", "tools/call", 4).remove(3);
    session.notify("notifications/cancelled", json!({ "requestId": "cancelled" }));
    let cancellation = stage.wait_for("a", "notifications/cancelled", 1).remove(0);
    assert_eq!(cancellation["params"]["requestId"], sent["id"]);

    send_alone(&mut session, "last", tool_call("a__release", json!({})));
    let rest = session.finish().stdout;
    assert!(rest.contains(r#""id":"last","result""#) && !rest.contains("cancelled"), "{rest}");
    assert_eq!(stage.called("a"), ["hang", "release", "release", "hang", "release"]);
}

#[test]
fn a_lone_call_whose_server_goes_is_answered_and_not_sent_again() {
    let stage = Stage::with(&["a", "b"]);
    let mut session = with_servers_up(&stage);
    send_alone(&mut session, "crash", tool_call("a__crash", json!({})));
    assert_contains(error_of(&session.reply("crash")), "did not answer");

    send_alone(&mut session, "removed", tool_call("b__hang", json!({})));
    stage.wait_for("b", "tools/call", 1);
    stage.set("b", Value::Null);
    assert_contains(error_of(&session.reply("removed")), "did not answer");
    session.call("a__release", json!({})).ok();
    assert_eq!([stage.called("a"), stage.called("b")].concat(), ["crash", "release", "hang"]);
}

#[test]
fn a_server_learns_the_log_level_before_its_first_lone_call() {
    let stage = Stage::with(&["a"]);
    let mut session = stage.serve(&[]);
    session.request("logging/setLevel", json!({ "level": "error" })).ok();
    tools(&mut session);
    let log = json!({ "method": "notifications/message", "params": { "level": "alert" } });
    send_alone(&mut session, "first", tool_call("a__send", log));
    notice(&mut session, "notifications/message");
    assert_eq!(stage.received("a", "logging/setLevel")[0]["params"]["level"], "error");
}

#[test]
fn the_end_of_a_line_is_not_taken_for_a_call() {
    let stage = Stage::with(&["a"]);
    let mut session = with_servers_up(&stage);
    session.send_bytes(b"junk");
    // Long enough to be read by itself. If it is not, the line is refused all the same.
    std::thread::sleep(std::time::Duration::from_millis(100));
    send_alone(&mut session, "tail", tool_call("a__fail", json!({})));
    assert_eq!(session.receive(|it| it.get("id").is_some())["error"]["code"], -32700);
    send_alone(&mut session, "whole", tool_call("a__release", json!({})));
    session.reply("whole").ok();
    assert_eq!(stage.called("a"), ["release"]);
}
