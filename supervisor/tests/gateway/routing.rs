//! Each message reaches the right side, in the right era.

use mcpbox_testkit::{Session, Value, assert_contains, json};

use crate::stage::{Stage, each, error_of, greet, modern, notice, tool_call, tools};

const UPDATED: &str = "notifications/resources/updated";

fn reply_to(session: &mut Session, request: &Value, result: Value) {
    session.send(&json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }));
}

#[test]
fn names_are_prefixed_unless_one_server_is_chosen() {
    let stage = Stage::with(&["a"]);
    stage.add("b", json!({ "tools": ["x__y"], "instructions": "Use me.\n```\n# Mine" }));
    let mut session = stage.start(&[]);
    let greeting = greet(&mut session);
    assert_contains(
        greeting.ok()["instructions"].as_str().unwrap(),
        "````text\nUse me.\n```\n# Mine\n````",
    );
    assert!(
        ["a__echo", "b__echo", "b__x__y"]
            .iter()
            .all(|it| tools(&mut session).contains(&it.to_string()))
    );
    assert_contains(&session.call("b__x__y", json!({})).text(), r#""server": "b""#);
    assert_eq!((stage.called("a").len(), stage.called("b")), (0, vec!["x__y".to_owned()]));
    let prompts = session.request("prompts/list", json!({}));
    assert_eq!(each(&prompts.ok()["prompts"], "name"), ["a__greet", "b__greet"]);
    assert_eq!(
        session.request("prompts/get", json!({ "name": "b__greet" })).ok()["description"],
        "b greet"
    );
    assert_eq!(session.request("a/b", json!({})).0["error"]["code"], -32601);
    session.finish();
    assert_eq!(stage.records(&["--server", "b", "--type", "call"]).len(), 2);
    assert!(stage.records(&["--server", "a", "--type", "call"]).is_empty());

    let mut session = stage.start(&["--server", "a"]);
    assert_eq!(greet(&mut session).ok()["serverInfo"]["name"], "a");
    assert_eq!(tools(&mut session)[0], "echo");
    assert_eq!(error_of(&session.request("a/b", json!({}))), "no such method");
    assert_eq!(stage.starts("b").len(), 1);
}

#[test]
fn resources_and_completions_go_to_the_server_that_has_them() {
    let stage = Stage::with(&["a", "b"]);
    let mut session = stage.serve(&[]);
    let listed = each(&session.request("resources/list", json!({})).ok()["resources"], "uri");
    assert_eq!(
        listed,
        ["a://note", "mcpbox://a/shared://note", "b://note", "mcpbox://b/shared://note"]
    );
    for (uri, owner) in [("a://note", "a"), ("b://rows/7", "b"), ("mcpbox://b/shared://note", "b")]
    {
        let read = session.request("resources/read", json!({ "uri": uri }));
        assert_eq!(read.ok()["contents"], json!([{ "uri": uri, "text": owner }]));
    }
    let mut read = |uri| session.request("resources/read", json!({ "uri": uri }));
    assert_contains(error_of(&read("shared://note")), "several servers");
    assert_eq!(read("c://note").0["error"]["code"], -32002);

    for (reference, expected) in [
        (json!({ "name": "b__greet" }), json!(["b", "greet"])),
        (json!({ "uri": "a://rows/{id}" }), json!(["a", "a://rows/{id}"])),
    ] {
        let completed = session.request("completion/complete", json!({ "ref": reference }));
        assert_eq!(completed.ok()["completion"]["values"], expected);
    }
}

#[test]
fn a_subscription_hears_only_its_server_and_outlasts_a_restart() {
    let stage = Stage::with(&["a", "b"]);
    let mut session = stage.serve(&[]);
    let uri = json!({ "uri": "mcpbox://a/shared://note" });
    session.request("resources/subscribe", uri.clone()).ok();
    error_of(&session.call("a__crash", json!({})));
    stage.wait_for("a", "resources/subscribe", 2);
    for server in ["b", "a"] {
        let params = json!({ "uri": "shared://note", "title": server });
        session
            .call(&format!("{server}__send"), json!({ "method": UPDATED, "params": params }))
            .ok();
    }
    assert_eq!(notice(&mut session, UPDATED)["params"], json!({ "uri": uri["uri"], "title": "a" }));
    session.request("resources/unsubscribe", uri).ok();
    assert_eq!(
        stage.wait_for("a", "resources/unsubscribe", 1)[0]["params"]["uri"],
        "shared://note"
    );
}

#[test]
fn progress_cancellation_logs_and_questions_find_their_call() {
    let stage = Stage::with(&["a", "b"]);
    let mut session = stage.serve(&[]);
    let params = json!({ "name": "a__hang", "_meta": { "progressToken": "mine" } });
    session.send(&json!({ "jsonrpc": "2.0", "id": "x", "method": "tools/call", "params": params }));
    assert_eq!(notice(&mut session, "notifications/progress")["params"]["progressToken"], "mine");
    session.notify("notifications/cancelled", json!({ "requestId": "x" }));
    let cancelled = &stage.wait_for("a", "notifications/cancelled", 1)[0]["params"]["requestId"];
    assert_eq!(*cancelled, stage.received("a", "tools/call")[0]["id"]);

    session.request("logging/setLevel", json!({ "level": "error" })).ok();
    for level in ["info", "alert"] {
        let log = json!({ "method": "notifications/message", "params": { "level": level } });
        session.call("b__send", log).ok();
    }
    assert_eq!(notice(&mut session, "notifications/message")["params"]["level"], "alert");

    let calls =
        ["a", "b"].map(|it| (it, session.begin_call(&format!("{it}__ask"), json!({ "text": it }))));
    for _ in calls {
        let question = notice(&mut session, "elicitation/create");
        reply_to(&mut session, &question, json!({ "action": question["params"]["message"] }));
    }
    for (server, id) in calls {
        assert_contains(&session.reply(id).text(), &format!(r#""action": "{server}""#));
    }
    assert!(!session.finish().stdout.contains(r#""id":"x""#));
}

#[test]
fn roots_reach_the_server_and_its_sandbox() {
    let stage = Stage::new();
    let (inside, outside) =
        (stage.world.write("project/a.txt", "in"), stage.world.write("outside/b", "out"));
    stage.set("fs", json!({ "command": mcpbox_testkit::servers::filesystem() }));
    let mut session = stage.start(&[]);
    let mut hello = crate::stage::hello();
    hello["capabilities"]["roots"] = json!({});
    session.request("initialize", hello).ok();
    let question = notice(&mut session, "roots/list");
    let root = format!("file://{}", stage.world.project.display());
    reply_to(&mut session, &question, json!({ "roots": [{ "uri": root }] }));
    let mut read = |path| session.call("fs__read_text_file", json!({ "path": path })).text();
    mcpbox_testkit::wait_until("the roots are in force", || read(&inside) == "in");
    assert_ne!(read(&outside), "out");
}

#[test]
fn a_modern_client_answers_a_legacy_server_and_mcpbox_in_rounds() {
    let stage = Stage::with(&["a"]);
    stage.policy("a", "[tools.release]\naction = \"ask\"");
    let mut session = stage.start(&[]);
    for (tool, action, outcome) in [
        ("a__ask", "accept", r#""action": "accept""#),
        ("a__release", "decline", "did not approve"),
        ("a__release", "accept", r#""server": "a""#),
    ] {
        let mut params = modern(tool_call(tool, json!({ "text": "Sure?" })));
        let round = session.request("tools/call", params.clone());
        assert_eq!(round.ok()["resultType"], "input_required");
        assert_eq!(round.ok()["inputRequests"]["input"]["method"], "elicitation/create");
        params["requestState"] = round.ok()["requestState"].clone();
        params["inputResponses"] =
            json!({ "input": { "action": action, "content": { "allow": true } } });
        let done = session.request("tools/call", params.clone());
        assert_eq!(done.0["result"]["resultType"], "complete");
        assert_contains(&done.text(), outcome);
        assert_contains(error_of(&session.request("tools/call", params)), "spent");
    }
    let mut unable = modern(tool_call("a__release", json!({})));
    unable["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
    assert_contains(&session.request("tools/call", unable).text(), "this client cannot ask");
    assert_eq!(stage.called("a"), ["ask", "release"]);
    assert!(stage.received("a", "tools/call")[0]["params"].get("_meta").is_none());
}

#[test]
fn a_legacy_client_uses_a_server_that_is_only_modern() {
    let stage = Stage::new();
    stage.add_reference("new", &["modern"]);
    let mut session = stage.serve(&[]);
    let call = session.begin_call("new__test_input_required_result_multi_round", json!({}));
    for asked in ["Your name?", "Your colour?"] {
        let question = notice(&mut session, "elicitation/create");
        assert_eq!(question["params"]["message"], asked);
        reply_to(
            &mut session,
            &question,
            json!({ "action": "accept", "content": { "colour": "red" } }),
        );
    }
    let done = session.reply(call);
    assert!(done.text().contains("red") && done.ok().get("resultType").is_none(), "{done:?}");

    session.request("resources/subscribe", json!({ "uri": "test://static-text" })).ok();
    session.call("new__touch", json!({})).ok();
    assert_eq!(notice(&mut session, UPDATED)["params"], json!({ "uri": "test://static-text" }));
    session.call("new__test_trigger_tool_change", json!({})).ok();
    notice(&mut session, "notifications/tools/list_changed");
    assert_contains(&stage.call("new__test_simple_text", json!({})).success().stdout, "Some text.");
}

#[test]
fn bad_lines_get_errors_and_batches_get_arrays() {
    let stage = Stage::with(&["a"]);
    let mut session = stage.serve(&[]);
    for (line, id, code) in [
        ("not json", json!(null), -32700),
        (r#"{"jsonrpc":"2.0","id":"d","method":"ping","method":"x"}"#, json!("d"), -32600),
        (r#"{"jsonrpc":"2.0","id":"p","method":"tools/call","params":[]}"#, json!("p"), -32600),
        (r#"{"jsonrpc":"2.0","id":"n","method":"tools/call"}"#, json!("n"), -32602),
    ] {
        session.send_bytes(format!("{line}\n").as_bytes());
        assert_eq!(session.receive(|it| it["id"] == id)["error"]["code"], code, "{line}");
    }
    let call = json!({ "jsonrpc": "2.0", "id": "b", "method": "tools/call", "params": { "name": "a__release" } });
    session.send(&json!([call, { "jsonrpc": "2.0", "id": "a", "method": "ping" }]));
    assert_eq!(each(&session.receive(Value::is_array), "id"), ["a", "b"]);

    session.send(&call);
    assert_contains(&session.finish().stdout, r#""id":"b","result""#);
}
