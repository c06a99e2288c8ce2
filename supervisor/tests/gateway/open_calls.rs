//! What becomes of a call on stdio while it is open.

use mcpbox_testkit::{Session, Value, assert_contains, json};

use crate::stage::{Stage, error_of, modern, notice, tool_call, tools};

fn send(session: &mut Session, id: &str, params: Value) {
    session.send(&json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params }));
}

fn with_servers_up(stage: &Stage) -> Session {
    let mut session = stage.serve(&[]);
    tools(&mut session);
    session
}

#[test]
fn a_modern_call_needs_a_known_version() {
    let stage = Stage::new();
    stage.add_reference("new", &["modern"]);
    let mut session = stage.start(&[]);
    let mut call = modern(tool_call("new__test_simple_text", json!({})));
    session.request("tools/call", call.clone()).ok();

    call["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2031-01-01".into();
    send(&mut session, "newer", call);
    assert_contains(error_of(&session.reply("newer")), "Unsupported protocol version");
}

#[test]
fn a_call_can_be_joined_followed_and_cancelled() {
    let stage = Stage::with(&["a"]);
    let mut session = with_servers_up(&stage);
    let hang = tool_call("a__hang", json!({}));

    send(&mut session, "held", hang.clone());
    send(&mut session, "held", hang.clone());
    assert_contains(error_of(&session.reply("held")), "its id is in use");
    session.call("a__release", json!({})).ok();
    assert_contains(&session.reply("held").text(), "released");

    let followed = json!({ "name": "a__release", "_meta": { "progressToken": "mine" } });
    send(&mut session, "followed", followed);
    let first =
        session.receive(|it| it["id"] == "followed" || it["method"] == "notifications/progress");
    assert_eq!(first["params"]["progressToken"], "mine");
    session.reply("followed").ok();

    send(&mut session, "cancelled", hang);
    let sent = stage.wait_for("a", "tools/call", 4).remove(3);
    session.notify("notifications/cancelled", json!({ "requestId": "cancelled" }));
    let cancellation = stage.wait_for("a", "notifications/cancelled", 1).remove(0);
    assert_eq!(cancellation["params"]["requestId"], sent["id"]);

    send(&mut session, "last", tool_call("a__release", json!({})));
    let rest = session.finish().stdout;
    assert!(rest.contains(r#""id":"last","result""#) && !rest.contains("cancelled"), "{rest}");
    assert_eq!(stage.called("a"), ["hang", "release", "release", "hang", "release"]);
}

#[test]
fn a_call_whose_server_goes_is_answered_and_not_sent_again() {
    let stage = Stage::with(&["a", "b"]);
    let mut session = with_servers_up(&stage);
    send(&mut session, "crash", tool_call("a__crash", json!({})));
    assert_contains(error_of(&session.reply("crash")), "did not answer");

    send(&mut session, "removed", tool_call("b__hang", json!({})));
    stage.wait_for("b", "tools/call", 1);
    stage.set("b", Value::Null);
    assert_contains(error_of(&session.reply("removed")), "did not answer");
    session.call("a__release", json!({})).ok();
    assert_eq!([stage.called("a"), stage.called("b")].concat(), ["crash", "release", "hang"]);
}

#[test]
fn a_server_learns_the_log_level_before_its_first_call() {
    let stage = Stage::with(&["a"]);
    let mut session = stage.serve(&[]);
    session.request("logging/setLevel", json!({ "level": "error" })).ok();
    tools(&mut session);
    let log = json!({ "method": "notifications/message", "params": { "level": "alert" } });
    send(&mut session, "first", tool_call("a__send", log));
    notice(&mut session, "notifications/message");
    assert_eq!(stage.received("a", "logging/setLevel")[0]["params"]["level"], "error");
}
