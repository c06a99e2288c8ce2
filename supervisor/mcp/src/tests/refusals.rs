//! What is not forwarded, and who is told.

use super::*;

fn with_arguments(arguments: &str) -> String {
    request(1, "tools/call", &format!(r#"{{"name":"t","arguments":{arguments}}}"#))
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

#[test]
fn a_clients_bad_line_gets_an_error_and_opens_nothing() {
    for (line, id, code, words) in [
        ("hello".into(), "null", -32700, "not valid JSON"),
        (call(1) + &call(2)[..9], "1", -32700, "not valid JSON"),
        (with_arguments("NaN"), "1", -32700, "not valid JSON"),
        ("[]".into(), "null", -32600, "batch"),
        ("7".into(), "null", -32600, "JSON-RPC"),
        (r#"{"id":1,"method":"ping"}"#.into(), "1", -32600, "JSON-RPC"),
        (with_arguments(r#"{"x":[{"a":1,"\u0061":2}]}"#), "1", -32600, "duplicate"),
        (with_arguments(r#"{"x":{"\ud800":1,"\udc00":2}}"#), "1", -32600, "duplicate"),
        (with_arguments(r#"{"path":1,"Path":2}"#), "1", -32600, "case"),
        (with_arguments(r#"{"ks":1,"\u212a\u017f":2}"#), "1", -32600, "case"),
        (request(1, "tools/call", r#"{"name":"t","Arguments":{}}"#), "1", -32600, "case"),
        (rpc(r#""ID":1,"Method":"tools/call""#), "1", -32600, "case"),
        (with_arguments("{\r}"), "1", -32600, "carriage return"),
        (with_arguments(&nested(127)), "1", -32600, "128"),
        (with_arguments(&nested(100_000)), "1", -32600, "128"),
        (with_arguments(&nested(600_000)), "1", -32600, "longer"),
        (call("null"), "null", -32600, "needs an id"),
        (call("1.5"), "1.5", -32600, "integer"),
        (call("{}"), "null", -32600, "integer"),
        (request(1, "tools/call", r#"["t"]"#), "1", -32602, "name"),
        (rpc(r#""id":1,"method":"ping","result":{}"#), "1", -32600, "both"),
    ] {
        let mut rig = Rig::new();
        let (onward, back) = rig.send(Client, &line);
        assert_error(&back, id, code, words);
        assert_eq!((onward.as_str(), rig.calls().as_str(), rig.log.refusals.len()), ("", "", 1));
        rig.pass(Client, &call(1));
    }
}

#[test]
fn honest_look_alikes_pass() {
    let mut rig = Rig::new();
    for arguments in [r#"{"env":{"a":1,"A":2},"sıra":1,"sira":"\ud800"}"#, &nested(126)] {
        rig.pass(Client, &(with_arguments(arguments) + "\r"));
        rig.pass(Server, &result(1, r#"{"a":1,"A":2,"ID":3}"#));
    }
    rig.pass(Server, &rpc(r#""id":null,"error":{"code":-32700,"message":"m"}"#));
    assert_eq!(
        rig.send(Client, &format!("\u{feff}{}\n \r\n", call(1))),
        (call(1) + "\n", String::new())
    );
    assert_eq!(rig.log.refusals, []);
}

#[test]
fn a_call_without_an_id_is_dropped() {
    let mut rig = Rig::new();
    let line = rpc(r#""method":"tools/call","params":{"name":"t"}"#);
    assert_eq!(rig.send(Client, &line), Default::default());
    assert_eq!(rig.log.refusals, [(Client, "tools/call needs an id".into())]);
}

#[test]
fn invalid_utf8_is_refused() {
    let mut line = with_arguments(r#""?""#).into_bytes();
    *line.iter_mut().find(|byte| **byte == b'?').unwrap() = 0xff;
    let (onward, back) = Rig::new().feed(Client, &line);
    assert_eq!(onward, "");
    assert_error(&back, "1", -32700, "UTF-8");
}

#[test]
fn a_refused_response_becomes_an_error_for_whoever_waits() {
    let long = format!(r#"{{"id":2,"text":"{}"}}"#, r#"\"id\":3,"#.repeat(200_000));
    for (body, words) in [
        (r#"{"a":1,"a":2}"#, "duplicate"),
        ("{\r}", "carriage return"),
        (r#"{"a":NaN}"#, "not valid JSON"),
        (r#"{},"error":{}"#, "both"),
        (&nested(128), "128"),
        (&long, "longer"),
    ] {
        let mut rig = Rig::new();
        rig.pass(Client, &call(1));
        assert_error(&rig.send(Server, &result(1, body)).0, "1", -32603, words);
        assert_eq!(rig.calls(), "+1 t {}, -1 error");
        assert_eq!(rig.log.ready, [1]);

        rig.pass(Server, &request(4, "roots/list", "{}"));
        assert_error(&rig.send(Client, &result(4, body)).0, "4", -32603, words);
    }
}

#[test]
fn a_servers_bad_request_is_answered_and_leaves_calls_alone() {
    let mut rig = Rig::new();
    rig.pass(Client, &call(1));
    let (onward, back) = rig.send(Server, &request(1, "ping", r#"{"a":1,"A":1}"#));
    assert_error(&back, "1", -32600, "case");
    assert_eq!((onward.as_str(), rig.calls().as_str()), ("", "+1 t {}"));
}

#[test]
fn every_request_of_an_oversized_batch_gets_an_error() {
    let calls: Vec<_> = (0..1025).map(call).collect();
    let (onward, back) = Rig::new().send(Client, &format!("[{}]", calls.join(",")));
    let errors: Vec<Value> = serde_json::from_str(&back).unwrap();
    assert_eq!((onward.as_str(), errors.len()), ("", 1025));
    assert_error(&errors[1024].to_string(), "1024", -32600, "1024");
}

#[test]
fn a_servers_other_output_is_set_aside_escaped() {
    let mut rig = Rig::new();
    rig.pass(Client, &call(1));
    let logged = format!("[INFO] {}", result(1, "{}"));
    for line in ["\x1b[2Jready", r#"{"id":1,"error":"a log line"}"#, "42", &logged] {
        assert_eq!(rig.send(Server, line), Default::default());
        assert_eq!(take(&mut rig.session.stray), [line.replace('\x1b', r"\u{1b}")]);
    }
    assert_eq!(rig.calls(), "+1 t {}");
}

#[test]
fn a_last_line_without_a_line_feed_passes_and_is_not_run_into() {
    let mut rig = Rig::new();
    rig.pass(Client, &call(1));
    rig.pass(Client, &call(2));
    assert_eq!(rig.feed(Server, result(1, "{}").as_bytes()).0, result(1, "{}"));
    rig.session.end("gone", &mut rig.log);
    assert_error(
        empty(&mut rig.session.to_client).strip_prefix('\n').unwrap(),
        "2",
        -32603,
        "gone",
    );
}

#[test]
fn unread_errors_pause_only_the_side_that_causes_them() {
    let mut rig = Rig::new();
    let mut receive_until_full = |from, line: String| {
        let filled = (0..100_000).any(|_| {
            let frame = Framer::default().next(&mut line.as_bytes()).unwrap();
            rig.session.receive(from, frame, rig.now, &mut rig.log);
            !rig.session.has_room(from)
        });
        (filled, rig.session.has_room(Client))
    };
    assert_eq!(receive_until_full(Server, rpc(r#""method":"m""#) + "\n"), (true, true));
    assert_eq!(receive_until_full(Client, "x\n".into()), (true, false));
    empty(&mut rig.session.to_client);
    assert!(rig.session.has_room(Client) && rig.session.has_room(Server));
}
