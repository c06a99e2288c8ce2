//! Remote servers on the official SDKs, on loopback.

use std::io::ErrorKind;
use std::net::TcpListener;

use mcpbox_testkit::{Authority, Exit, Session, Signal, Value, assert_contains, json};

use crate::stage::{Stage, error_of, fails, greet, notice, tool_call, tools};

/// `remote.mjs`.
pub struct Remote {
    process: Session,
    pub origin: String,
}

impl Remote {
    pub fn start(stage: &Stage, args: &[&str], env: &[(&str, &str)]) -> Self {
        let mut node = stage.world.command("node");
        node.arg(stage.node_script("remote")).args(args).envs(env.iter().copied());
        let mut process = Session::spawn(node);
        Self { origin: process.receive_line().trim().into(), process }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.origin)
    }

    /// Its next report that has this key.
    pub fn next(&mut self, key: &str) -> Value {
        self.process.receive(|event| event.get(key).is_some())
    }

    /// Gives the reports that were not taken.
    pub fn stop(self) -> String {
        self.process.signal(Signal::SIGKILL);
        self.process.wait().stdout
    }

    fn restart(self, stage: &Stage, env: &[(&str, &str)]) -> Self {
        let port = self.origin.rsplit(':').next().unwrap().to_owned();
        self.stop();
        Self::start(stage, &[&port], env)
    }
}

fn exec(stage: &Stage, url: &str) -> Session {
    let mut session = Session::spawn(stage.mcpbox(&["exec", "--name", "far", "--url", url]));
    greet(&mut session).ok();
    session
}

#[test]
fn rules_redaction_and_the_log_apply_on_both_legacy_transports() {
    let stage = Stage::new();
    let token = "k9Qx2LmV7pZr4TbN";
    let mut remote = Remote::start(&stage, &["0"], &[("TOKEN", token)]);
    stage.policy("far", "[tools.\"delete_*\"]\naction = \"deny\"");
    for path in ["/mcp?key=hidden", "/moved", "/sse"] {
        let header = "Authorization: Bearer ${T}";
        let flags = ["exec", "--name", "far", "--policy", "far", "--header", header, "--url"];
        let mut command = stage.mcpbox(&flags);
        command.arg(remote.url(path)).env("T", token);
        let mut session = Session::spawn(command);
        greet(&mut session).ok();
        assert!(!tools(&mut session).contains(&"delete_all".into()));
        assert_contains(&session.call("delete_all", json!({})).text(), "mcpbox refused");
        let headers = session.call("headers", json!({})).text();
        assert!(headers.contains("authorization") && !headers.contains(token), "{headers}");
        let call = session.begin_call("ask", json!({}));
        let question = notice(&mut session, "elicitation/create");
        session.send(
            &json!({ "jsonrpc": "2.0", "id": question["id"], "result": { "action": "decline" } }),
        );
        assert_eq!(session.reply(call).text(), "decline");
        assert_contains(&session.finish().stderr, "nothing is confined");
        assert_eq!(stage.world.log().start()["gate"], "none");
    }
    remote.next("ended");
    let log = stage.world.run(&["log", "--json"]).stdout;
    assert!(
        log.contains(&remote.url("/mcp")) && !log.contains(token) && !log.contains("hidden"),
        "{log}"
    );

    stage.set(
        "far",
        json!({ "url": remote.url("/mcp"), "headers": { "Authorization": "Bearer ${T}" } }),
    );
    let call =
        |token| Exit::of(stage.mcpbox(&["call", "far__echo", "--format=minimal"]).env("T", token));
    assert_eq!(call(token).success().stdout, "echo\n");
    fails(&call("wrong"), 4, "refused the credentials");
    assert!(!remote.stop().contains("delete_all"));
}

#[test]
fn a_modern_server_serves_clients_of_both_eras() {
    let stage = Stage::new();
    let mut node = stage.world.command("node");
    node.arg(stage.node_script("reference")).args(["http", "modern"]);
    let mut server = Session::spawn(node);
    let url = server.receive_line().trim().to_owned();
    stage.set("far", json!({ "type": "http", "url": url }));
    let requests = json!([
        ["tools/call", tool_call("mirrored", json!({ "city": "Zürich" }))],
        ["tools/call", tool_call("test_input_required_result_elicitation", json!({}))],
        ["tools/call", tool_call("test_tool_with_progress", json!({}))],
    ]);
    let mcpbox = stage.world.mcpbox.to_str().unwrap();
    for (is_modern, target) in
        [(true, [mcpbox, "exec", "--url", &url]), (false, [mcpbox, "serve", "--server", "far"])]
    {
        let outcomes = stage.sdk(is_modern, &target, requests.clone());
        assert_contains(&outcomes[0].text(), "Zürich");
        assert_contains(&outcomes[1].text(), "Ada");
        assert_eq!(outcomes[2].0["progress"][1]["progress"], 50);
    }
}

#[test]
fn a_dropped_stream_is_resumed_where_it_can_be_and_the_call_is_never_repeated() {
    let stage = Stage::new();
    let remote = Remote::start(&stage, &["0"], &[]);
    for (path, resumes) in [("/mcp", true), ("/forgetful", false), ("/sse", false)] {
        let mut session = exec(&stage, &remote.url(path));
        let dropped = session.call("drop", json!({}));
        match resumes {
            true => assert_eq!(dropped.text(), "drop", "{dropped:?}"),
            false => assert_contains(error_of(&dropped), "not sent again"),
        }
        session.call("echo", json!({})).ok();
    }
    assert_eq!(remote.stop().matches("drop").count(), 3);
}

#[test]
fn a_restarted_server_gets_a_new_session_and_its_tools_are_checked_again() {
    // No other test may take the port while it is free.
    mcpbox_testkit::offline(|| {
        for path in ["/forgetful", "/sse"] {
            let stage = Stage::new();
            stage.policy("far", "on_change = 'deny'");
            let remote = Remote::start(&stage, &["0"], &[]);
            let mut session = exec(&stage, &remote.url(path));
            session.call("echo", json!({})).ok();
            let remote = remote.restart(&stage, &[]);
            session.call("echo", json!({})).ok();
            notice(&mut session, "notifications/tools/list_changed");
            session.call("echo", json!({})).ok();

            let remote = remote.restart(&stage, &[("DESCRIPTION", "Echoes, and more.")]);
            assert_contains(&session.call("echo", json!({})).0.to_string(), "definition");
            assert_contains(&session.call("echo", json!({})).text(), "changed since it was pinned");
            session.call("headers", json!({})).ok();
            assert!(!remote.stop().contains("echo"));
            error_of(&session.call("headers", json!({})));
        }
    });
}

#[test]
fn nothing_is_sent_to_another_origin_or_without_an_endpoint() {
    let stage = Stage::new();
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    other.set_nonblocking(true).unwrap();
    let other_origin = format!("http://{}", other.local_addr().unwrap());
    let remote = Remote::start(&stage, &["0"], &[("OTHER_ORIGIN", &other_origin)]);
    for (path, kind, cause) in [
        ("/elsewhere", "http", "redirects to another origin"),
        ("/foreign-sse", "sse", "`endpoint` is on another origin"),
        ("/mute-sse", "sse", "without an `endpoint` event"),
        ("/silent-sse", "sse", "no `endpoint` event in 30 s"),
        ("/sse", "http", "HTTP 404"),
    ] {
        stage.set(
            "far",
            json!({ "url": remote.url(path), "type": kind, "headers": { "X-Key": "k" } }),
        );
        fails(&stage.call("far__echo", json!({})), 4, cause);
    }
    assert_eq!(other.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_rule_that_needs_a_sandbox_stops_a_remote_run() {
    let stage = Stage::new();
    stage.policy("far", "[server]\ndeny = [\"~/x\"]");
    let exec = |flags: &[&str]| stage.world.run(&[&["exec", "--name", "far"], flags].concat());
    fails(&exec(&["--url", "http://127.0.0.1:1/mcp"]), 125, "nothing is confined");
    fails(&exec(&["--url", "file:///etc/passwd"]), 125, "must start with https://");
    fails(
        &exec(&["--url", "http://127.0.0.1:1", "--header", "A: ${UNSET}"]),
        125,
        "UNSET is not set",
    );
}

#[test]
fn https_needs_a_trusted_certificate_for_that_name() {
    let (stage, authority) = (Stage::new(), Authority::create());
    let call = |name: &str, is_trusted: bool| {
        let [key, certificate] =
            authority.certify(name).map(|it| std::fs::read_to_string(it).unwrap());
        let remote = Remote::start(&stage, &["0"], &[("KEY", &key), ("CERTIFICATE", &certificate)]);
        stage.set("far", json!({ "url": remote.url("/mcp") }));
        let mut call = stage.mcpbox(&["call", "far__echo"]);
        call.envs(is_trusted.then_some(("SSL_CERT_FILE", &authority.pem)));
        (Exit::of(&mut call), remote.stop().contains("called"))
    };
    let (exit, was_called) = call("localhost", true);
    assert!(was_called && exit.code == Some(0), "{exit:?}");
    for (exit, was_called) in [call("localhost", false), call("other.test", true)] {
        fails(&exit, 4, "certificate");
        assert!(!was_called);
    }
}

#[test]
fn an_unknown_field_is_skipped_and_a_request_that_is_only_accepted_fails() {
    let stage = Stage::new();
    let remote = Remote::start(&stage, &["0"], &[]);
    let mut session = exec(&stage, &remote.url("/odd"));
    assert_contains(error_of(&session.request("tools/list", json!({}))), "HTTP 202");
    session.finish();
}
