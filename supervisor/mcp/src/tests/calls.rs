//! When calls open and close, and where notes go.

use super::*;
use crate::{MAX_OPEN, MAX_TASK_LIFE};

const LEGACY_TASK: &str = r#"{"name":"t","task":{}}"#;
const MODERN_TASK: &str = r#"{"name":"t","_meta":{"io.modelcontextprotocol/clientCapabilities":{"extensions":{"io.modelcontextprotocol/tasks":{}}}}}"#;
const TASK: &str = r#"{"taskId":"k"}"#;
const NOTED: &str = r#"{"content":[{"type":"text","text":"N"}]}"#;

#[test]
fn three_methods_are_calls_and_need_no_handshake() {
    let mut rig = Rig::new();
    rig.pass(Client, &request(1, r"tools\/call", r#"{"arguments": {"a": 1.0} ,"name":"\u0074"}"#));
    rig.pass(Client, &request(2, "resources/read", r#"{"uri":"u"}"#));
    rig.pass(Client, &request(3, "prompts/get", r#"{"name":"p"}"#));
    rig.pass(Client, &request(4, "events/poll", r#"{"Name":"x"}"#));
    assert_eq!(
        rig.calls(),
        r#"+1 t {"a": 1.0}, +2 resources/read {"uri":"u"}, +3 prompts/get {"name":"p"}"#
    );
    rig.pass(Server, &result(3, r#"{"resultType":"input_required"}"#));
    rig.pass(Server, &result(4, "null"));
    rig.pass(Server, &result(1, r#"{"isError":true},"error":null"#));
    rig.pass(Server, &rpc(r#""id":2,"error":{"code":1,"message":"m"}"#));
    assert_eq!(rig.calls(), "-3 input_required, -1 tool_error, -2 error");
    assert_eq!(rig.log.ready, [0]);
}

#[test]
fn the_servers_requests_and_progress_leave_a_call_open() {
    let mut rig = Rig::new();
    rig.pass(Client, &call(1));
    rig.pass(Server, &request(1, "roots/list", "{}"));
    rig.pass(Client, &result(1, "{}"));
    rig.pass(Server, &cancel(1));
    rig.pass(Server, &rpc(r#""method":"notifications/progress","params":{"progressToken":1}"#));
    rig.wait(10_000);
    assert_eq!(rig.calls(), "+1 t {}");
    assert!(rig.log.ready.is_empty());
}

#[test]
fn ids_match_by_value_and_then_across_types() {
    let mut rig = Rig::new();
    for id in ["7", r#""7""#, "8", "9", "18446744073709551615"] {
        rig.pass(Client, &call(id));
    }
    assert_error(&rig.send(Client, &call("7.0")).1, "7.0", -32600, "still open");
    rig.calls();
    for id in [r#""\u0037""#, "7.0", r#""8""#, "18446744073709551615"] {
        rig.pass(Server, &result(id, "{}"));
    }
    assert_eq!(rig.send(Server, &result(r#""0x9""#, "{}")), Default::default());
    assert_eq!(rig.calls(), "-2 ok, -1 ok, -3 ok, -5 ok");
}

#[test]
fn a_cancelled_call_stays_open_for_the_grace() {
    let mut rig = Rig::new();
    rig.pass(Client, &call(1));
    assert_eq!(rig.session.deadline(), None);
    rig.pass(Client, &cancel(1));
    rig.wait(1999);
    rig.pass(Client, &cancel(1));
    assert_eq!(rig.calls(), "+1 t {}");
    rig.wait(1);
    assert_eq!(rig.calls(), "-1 cancelled");
    rig.pass(Server, &result(1, "{}"));
    assert_eq!((rig.calls().as_str(), rig.session.deadline()), ("", None));
}

#[test]
fn a_subscription_that_the_server_ends_frees_its_id() {
    let mut rig = Rig::new();
    rig.pass(Client, &request(1, "subscriptions/listen", "{}"));
    rig.pass(Server, &cancel(1));
    rig.pass(Client, &call(1));
}

#[test]
fn a_note_changes_nothing_else() {
    let block = r#"{"type":"text","text":"a\"b"}"#;
    let meta = r#""mcpbox/blocked":"a\"b""#;
    for (before, after) in [
        (
            r#""result":{"content":[ ],"x":1.50}"#,
            format!(r#""result":{{"content":[ {block}],"x":1.50}}"#),
        ),
        (
            r#""result":{"x":"]","content":[{}]}"#,
            format!(r#""result":{{"x":"]","content":[{{}},{block}]}}"#),
        ),
        (
            r#""result":{"structuredContent":{"n":1e400},"content":[]}"#,
            format!(
                r#""result":{{"structuredContent":{{"n":1e400,"mcpbox":"a\"b"}},"content":[{block}]}}"#
            ),
        ),
        (
            r#""result":{"content":[],"structuredContent":{"mcpbox":1}}"#,
            format!(r#""result":{{"content":[{block}],"structuredContent":{{"mcpbox":1}}}}"#),
        ),
        (r#""result":{}"#, format!(r#""result":{{"_meta":{{{meta}}}}}"#)),
        (r#""result":{"_meta":null}"#, format!(r#""result":{{"_meta":{{{meta}}}}}"#)),
        (r#""result":{"_meta":{"a":1}}"#, format!(r#""result":{{"_meta":{{"a":1,{meta}}}}}"#)),
        (
            r#""result":{"_meta":{"mcpbox/blocked":0}}"#,
            format!(r#""result":{{"_meta":{{{meta}}}}}"#),
        ),
        (r#""error":{"message":"é","code":1}"#, r#""error":{"message":"é\na\"b","code":1}"#.into()),
        (r#""error":{"code":1}"#, r#""error":{"code":1,"message":"a\"b"}"#.into()),
        (r#""result":3"#, r#""result":3"#.into()),
    ] {
        let mut rig = Rig::noting("a\"b");
        rig.pass(Client, &call(1));
        let line = |members: &str| format!(" {} \r", rpc(&format!(r#"{members}, "id":1"#)));
        assert_eq!(rig.send(Server, &line(before)).0, line(&after) + "\n");
    }
}

#[test]
fn batches_pass_whole_or_without_what_is_refused() {
    let mut rig = Rig::new();
    rig.pass(Client, &format!("[ {}, {} ]", call(1), call(2)));
    let (onward, back) = rig.send(Client, &format!("[{},{}, {},5]", call(1), call(3), call(4)));
    assert_eq!(onward, format!("[{}, {}]\n", call(3), call(4)));
    let errors: Vec<Value> = serde_json::from_str(&back).unwrap();
    assert_eq!(
        errors.iter().map(|error| error["id"].to_string()).collect::<Vec<_>>(),
        ["1", "null"]
    );
    rig.calls();

    rig.pass(Server, &format!("[{},{}]", result(2, "{}"), result(1, "{}")));
    rig.log.note = Some("N");
    let both = |body| format!("[{} , {}]", result(3, body), result(4, body));
    assert_eq!(rig.send(Server, &both(r#"{"content":[]}"#)).0, both(NOTED) + "\n");
    assert_eq!(rig.calls(), "-2 ok, -1 ok, -3 ok, -4 ok");
}

fn with_task(params: &str, created: &str) -> Rig {
    let mut rig = Rig::noting("N");
    rig.pass(Client, &request(1, "tools/call", params));
    rig.pass(Server, &result(1, created));
    assert_eq!(rig.calls(), "+1 t {}");
    rig
}

fn with_legacy_task(ttl: &str) -> Rig {
    with_task(
        LEGACY_TASK,
        &format!(r#"{{"task":{{"taskId":"k","status":"working","ttl":{ttl}}}}}"#),
    )
}

fn with_modern_task() -> Rig {
    with_task(MODERN_TASK, r#"{"resultType":"task","taskId":"k","status":"working","ttlMs":9000}"#)
}

#[test]
fn a_legacy_tasks_note_waits_for_its_result() {
    let done = r#"{"taskId":"k","status":"completed"}"#;
    for (method, answer) in
        [("tasks/get", done.into()), ("tasks/list", format!(r#"{{"tasks":[{done}]}}"#))]
    {
        let mut rig = with_legacy_task("null");
        rig.pass(Client, &request(1, method, TASK));
        rig.pass(Server, &result(1, &answer));
        assert_eq!(rig.calls(), "-1 ok");
        rig.pass(Client, &request(2, "tasks/result", TASK));
        assert_eq!(rig.send(Server, &result(2, r#"{"content":[]}"#)).0, result(2, NOTED) + "\n");
        assert_eq!((rig.calls().as_str(), rig.session.deadline()), ("", None));
    }
}

#[test]
fn a_modern_tasks_note_goes_with_its_outcome() {
    let mut rig = with_modern_task();
    rig.pass(Client, &request(2, "tasks/get", TASK));
    rig.pass(Server, &result(2, r#"{"taskId":"k","status":"input_required"}"#));
    assert_eq!(rig.calls(), "");
    let done = |body| format!(r#"{{"taskId":"k","status":"completed","result":{body}}}"#);
    let news = |body| rpc(&format!(r#""method":"notifications/tasks","params":{}"#, done(body)));
    assert_eq!(rig.send(Server, &news(r#"{"content":[]}"#)).0, news(NOTED) + "\n");
    rig.pass(Client, &request(2, "tasks/get", TASK));
    assert_eq!(
        rig.send(Server, &result(2, &done(r#"{"content":[]}"#))).0,
        result(2, &done(NOTED)) + "\n"
    );
    assert_eq!(rig.calls(), "-1 ok");
}

#[test]
fn a_task_ends_at_its_ttl_the_maximum_or_its_cancellation() {
    let most = MAX_TASK_LIFE.as_millis() as u64;
    let mut cancelled = with_modern_task();
    cancelled.pass(Client, &request(2, "tasks/cancel", TASK));
    for (mut rig, life, end) in [
        (with_modern_task(), 9000, "-1 expired"),
        (with_legacy_task("500"), 500, "-1 expired"),
        (with_legacy_task("1e300"), most, "-1 expired"),
        (with_legacy_task("-1"), most, "-1 expired"),
        (cancelled, 2000, "-1 cancelled"),
    ] {
        rig.wait(life - 1);
        assert_eq!(rig.calls(), "");
        rig.wait(1);
        assert_eq!(rig.calls(), end);
    }
}

#[test]
fn a_task_that_the_client_did_not_allow_ends_the_call() {
    let mut rig = Rig::new();
    rig.pass(Client, &call(1));
    rig.pass(Server, &result(1, r#"{"resultType":"task","taskId":"k","content":[]}"#));
    assert_eq!(rig.calls(), "+1 t {}, -1 ok");
}

#[test]
fn a_dead_servers_requests_get_errors() {
    let mut rig = with_modern_task();
    rig.pass(Client, &call(r#""a""#));
    rig.pass(Client, &request(5, "ping", "{}"));
    rig.feed(Server, br#"{"jsonrpc":"2.0","id":"a","result":{"cont"#);
    rig.session.end("signal 9", &mut rig.log);
    let (onward, back) = rig.send(Client, &call(6));
    let errors: Vec<_> = back.lines().collect();
    assert_eq!((onward.as_str(), errors.len()), ("", 3));
    assert_error(errors[0], r#""a""#, -32603, "signal 9\nN");
    assert_error(errors[1], "5", -32603, "signal 9");
    assert_error(errors[2], "6", -32603, "signal 9");
    assert_eq!(rig.calls(), "+2 t {}, -1 server_exit, -2 server_exit");
}

#[test]
fn open_requests_are_bounded() {
    let mut rig = Rig::new();
    for id in 0..MAX_OPEN {
        rig.pass(Client, &rpc(&format!(r#""id":{id},"method":"m""#)));
    }
    assert_error(&rig.send(Client, &call(-1)).1, "-1", -32603, "limit");
    rig.pass(Server, &result(0, "{}"));
    rig.pass(Client, &call(-1));
}
