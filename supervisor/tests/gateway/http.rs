//! `serve --http`: who gets in, its bounds, and clients side by side.

use mcpbox_testkit::{Exit, Reply, Value, assert_contains, json, wait_until};

use crate::stage::{Stage, fails, tool_call};
use crate::web::{Endpoint, request};

fn with_progress(tool: &str, text: &str) -> Value {
    let mut params = tool_call(tool, json!({ "text": text }));
    params["_meta"] = json!({ "progressToken": "same" });
    params
}

#[test]
fn a_foreign_host_or_origin_is_refused() {
    let stage = Stage::with(&["a"]);
    let flags = ["--allow-host", "box.test", "--allow-origin", "https://app.test"];
    let endpoint = Endpoint::start(&stage, &flags);
    assert!(endpoint.address.starts_with("127.0.0.1:"));
    let status =
        |header| endpoint.modern_call(tool_call("a__release", json!({})), &[header]).status;
    for header in [
        ("Host", "evil.test"),
        ("Host", "localhost.evil.test:80"),
        ("Host", "evil.test@localhost"),
        ("Origin", "http://evil.test"),
        ("Origin", "http://app.test"),
        ("Origin", "null"),
    ] {
        assert_eq!(status(header), 403, "{header:?}");
    }
    assert_eq!(status(("Content-Type", "text/plain")), 415);
    assert!(stage.starts("a").is_empty());
    for header in [("Host", "[::1]:1"), ("Host", "BOX.test"), ("Origin", "https://app.test")] {
        assert_eq!(status(header), 200, "{header:?}");
    }
    assert_eq!(stage.called("a").len(), 3);
}

#[test]
fn beyond_loopback_a_token_is_needed_and_no_server_gets_it() {
    mcpbox_testkit::offline(|| {
        let stage = Stage::with(&["a"]);
        stage.policy("a", "[server]\nenv = [\"*\"]");
        let serve = || stage.mcpbox(&["serve", "--http", "0.0.0.0:0"]);
        fails(&Exit::of(&mut serve()), 2, "needs a bearer token");
        fails(&Exit::of(serve().env("MCPBOX_TOKEN", "")), 2, "the bearer token must be");

        let mut command = serve();
        command.args([
            "--token-file",
            stage.world.write("token", "\u{feff}sesame\r\n").to_str().unwrap(),
        ]);
        command.env("MCPBOX_TOKEN", "other");
        let endpoint = Endpoint::of(command);
        for wrong in ["", "Bearer", "Bearer sesam", "Basic sesame", "Bearer other"] {
            assert_eq!(endpoint.initialize(&[("Authorization", wrong)]).status, 401, "{wrong}");
        }
        assert!(stage.starts("a").is_empty());
        let call = endpoint
            .modern_call(tool_call("a__release", json!({})), &[("Authorization", "Bearer sesame")]);
        assert_eq!(call.status, 200);
        let environment = std::fs::read(format!("/proc/{}/environ", stage.starts("a")[0])).unwrap();
        assert!(!String::from_utf8_lossy(&environment).contains("MCPBOX_TOKEN"));
    });
}

#[test]
fn bodies_sessions_and_idle_time_are_bounded() {
    let stage = Stage::with(&["a"]);
    let endpoint = Endpoint::start(&stage, &["--max-body", "1000", "--max-sessions", "2"]);
    assert_eq!(endpoint.send("POST", &[("Content-Length", "1001")], "").status, 413);
    assert_eq!(endpoint.send("POST", &[], "{\n").message()["error"]["code"], -32700);
    let ping = request("ping", json!({}));
    assert_eq!(endpoint.send("POST", &[], &ping.to_string()).status, 400);
    assert_eq!(endpoint.send("GET", &[], "").status, 405);

    let sessions = [endpoint.open(), endpoint.open()];
    assert_eq!(endpoint.initialize(&[]).status, 503);
    assert_eq!(endpoint.send("DELETE", &[("Mcp-Session-Id", &sessions[0])], "").status, 200);
    assert_eq!(sessions.map(|session| endpoint.post(&session, &ping).status), [404, 200]);
    assert_eq!(endpoint.initialize(&[]).status, 200);

    let endpoint = Endpoint::start(&stage, &["--max-sessions", "2", "--idle-timeout", "3"]);
    let listening = endpoint.open();
    let _stream = endpoint.send("GET", &[("Mcp-Session-Id", &listening)], "");
    let idle = endpoint.open();
    wait_until("the idle session ends", || endpoint.initialize(&[]).status == 200);
    assert_eq!([idle, listening].map(|session| endpoint.post(&session, &ping).status), [404, 200]);
}

#[test]
fn clients_with_the_same_ids_and_tokens_get_only_their_own_messages() {
    let stage = Stage::with(&["a"]);
    let endpoint = Endpoint::start(&stage, &[]);
    let [first, second] = [endpoint.open(), endpoint.open()];
    let mut calls = [(&first, "one"), (&second, "two")].map(|(session, text)| {
        let mut call =
            endpoint.post(session, &request("tools/call", with_progress("a__hang", text)));
        let progress = call.message();
        assert_eq!(
            progress["params"],
            json!({ "progressToken": "same", "progress": 1, "message": text })
        );
        call
    });
    let cancel = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } });
    assert_eq!(endpoint.post(&second, &cancel).status, 202);
    let cancelled = &stage.wait_for("a", "notifications/cancelled", 1)[0]["params"]["requestId"];
    assert_eq!(*cancelled, stage.received("a", "tools/call")[1]["id"]);
    assert_eq!(calls[1].message(), Value::Null);

    // While the first client's call is open, the question could be for either.
    let mut asking =
        endpoint.post(&second, &request("tools/call", with_progress("a__ask", "Yours?")));
    asking.message();
    endpoint.modern_call(tool_call("a__release", json!({})), &[]);
    assert_contains(&Reply(calls[0].message()).text(), "released");
    let question = asking.message();
    assert_eq!(question["params"]["message"], "Yours?");
    for (session, action) in [(&first, "forged"), (&second, "accept")] {
        endpoint.post(
            session,
            &json!({ "jsonrpc": "2.0", "id": question["id"], "result": { "action": action } }),
        );
    }
    assert_contains(&Reply(asking.message()).text(), "accept");
    let is_alive = |pid: &&Value| std::fs::exists(format!("/proc/{pid}")).unwrap();
    wait_until("both eras share one process", || {
        stage.starts("a").iter().filter(is_alive).count() == 1
    });
}

#[test]
fn a_question_that_stays_in_doubt_reaches_no_client() {
    let stage = Stage::with(&["a"]);
    let endpoint = Endpoint::start(&stage, &[]);
    let call = |tool| {
        let mut call =
            endpoint.post(&endpoint.open(), &request("tools/call", with_progress(tool, "x")));
        call.message();
        call
    };
    let (mut other, mut asking) = (call("a__hang"), call("a__ask"));
    assert_contains(&Reply(asking.message()).text(), "cannot tell which");
    call("a__release");
    assert_contains(&Reply(other.message()).text(), "released");
}

#[test]
fn a_modern_request_must_match_its_headers_and_ends_with_its_connection() {
    let stage = Stage::with(&["a"]);
    stage.add_reference("new", &[]);
    let endpoint = Endpoint::start(&stage, &[]);
    let mirrored = tool_call("new__mirrored", json!({ "city": "Zürich" }));
    for (params, header) in [
        (tool_call("a__crash", json!({})), ("Mcp-Name", "a__echo")),
        (tool_call("a__crash", json!({})), ("Mcp-Method", "tools/list")),
        (mirrored.clone(), ("Mcp-Param-City", "Bern")),
    ] {
        let mut refused = endpoint.modern_call(params, &[header]);
        assert_eq!((refused.status, &refused.message()["error"]["code"]), (400, &json!(-32020)));
    }
    assert_eq!(
        endpoint.modern_call(mirrored, &[("Mcp-Param-City", "=?base64?WsO8cmljaA==?=")]).status,
        200
    );

    drop(endpoint.modern_call(with_progress("a__hang", "x"), &[]));
    stage.wait_for("a", "notifications/cancelled", 1);
    assert_eq!(stage.called("a"), ["hang"]);
}
