//! A side that falls behind holds up the other. Nothing is lost or refused, and memory stays small.

use std::fs;
use std::time::Duration;

use mcpbox_testkit::{Reply, Session, json};

use crate::remote::Remote;
use crate::stage::{Stage, greet, notice, tool_call, tools};
use crate::web::{Endpoint, request};

const MEGABYTE: usize = 1 << 20;
/// A slow machine makes a stream look stalled early, which cannot fail a test.
const STALLED: Duration = Duration::from_secs(1);

fn peak_megabytes(pid: u32) -> usize {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() >> 10
}

#[track_caller]
fn assert_small(pid: u32, megabytes_before: usize) {
    let growth = peak_megabytes(pid) - megabytes_before;
    assert!(growth < 60, "mcpbox grew by {growth} MiB");
}

fn wait_until_stalled(progress: impl Fn() -> usize) {
    let mut before = 0;
    while before == 0 || before != progress() {
        before = progress();
        std::thread::sleep(STALLED);
    }
}

#[test]
fn results_and_notices_wait_for_a_client_on_stdio() {
    let stage = Stage::with(&["a"]);
    let mut session = stage.serve(&[]);
    tools(&mut session);
    let before = peak_megabytes(session.pid());
    let mut calls = Vec::new();
    for number in 0..80 {
        calls.push(session.begin_call("a__echo", json!({ "text": "", "size": MEGABYTE })));
        let log = json!({ "level": "alert", "data": number });
        session.begin_call("a__send", json!({ "method": "notifications/message", "params": log }));
    }
    wait_until_stalled(|| stage.called("a").len());
    assert!(stage.called("a").len() < 160, "the server was not held up");
    for (number, call) in calls.into_iter().enumerate() {
        assert_eq!(session.reply(call).text().len(), MEGABYTE + 2);
        assert_eq!(notice(&mut session, "notifications/message")["params"]["data"], number);
    }
    assert_small(session.pid(), before);
}

#[test]
fn results_wait_for_a_client_over_http_while_other_servers_go_on() {
    let stage = Stage::with(&["a", "b"]);
    let endpoint = Endpoint::start(&stage, &[]);
    let session = endpoint.open();
    let before = peak_megabytes(endpoint.gateway.pid());
    // Larger than a socket's buffers.
    let call = tool_call("a__echo", json!({ "text": "", "size": 6 * MEGABYTE }));
    let unread = (2..16).map(|id| {
        let mut message = request("tools/call", call.clone());
        message["id"] = id.into();
        endpoint.begin("POST", &[("Mcp-Session-Id", &session)], &message.to_string())
    });
    let unread: Vec<_> = unread.collect();
    wait_until_stalled(|| stage.called("a").len());
    assert!(stage.called("a").len() < unread.len(), "the server was not held up");
    let other = request("tools/call", tool_call("b__release", json!({})));
    Reply(endpoint.post(&session, &other).message()).ok();
    std::thread::scope(|scope| {
        for pending in unread {
            let length = || Reply(pending.response().message()).text().len();
            scope.spawn(|| assert_eq!(length(), 6 * MEGABYTE + 2));
        }
    });
    assert_small(endpoint.gateway.pid(), before);
}

#[test]
fn calls_wait_for_a_busy_server_and_keep_their_order() {
    let stage = Stage::with(&["a"]);
    let mut session = stage.serve(&[]);
    session.begin_call("a__echo", json!({ "text": "", "until": "resume" }));
    stage.wait_for("a", "tools/call", 1);
    let (small, large) = (1500, 45);
    let lines = (0..small + large).map(|number| {
        let padding = "x".repeat(if number < small { 0 } else { MEGABYTE });
        let arguments = json!({ "text": padding, "size": number });
        let mut message = request("tools/call", tool_call("a__echo", arguments));
        message["id"] = format!("call {number}").into();
        format!("{message}\n")
    });
    let flood: String = lines.collect();
    let taken = session.offer(flood.as_bytes(), STALLED);
    assert!(taken < flood.len(), "the client was not held up");

    stage.world.write("data/a/resume", "");
    session.send_bytes(&flood.as_bytes()[taken..]);
    for number in 0..small + large {
        let reply = Reply(session.receive(|message| message["id"].is_string()));
        assert_eq!(reply.text().len(), number + 2, "{}", reply.0);
    }
}

#[test]
fn the_bridge_leaves_results_with_the_remote_server() {
    let stage = Stage::new();
    let mut remote = Remote::start(&stage, &["0"], &[]);
    let mut session = Session::spawn(stage.mcpbox(&["exec", "--url", &remote.url("/mcp")]));
    greet(&mut session).ok();
    let children = format!("/proc/{0}/task/{0}/children", session.pid());
    let bridge = fs::read_to_string(children).unwrap().trim().parse().unwrap();
    let before = peak_megabytes(bridge);
    let calls: Vec<_> = (0..100).map(|_| session.begin_call("long", json!({}))).collect();
    calls.iter().for_each(|_| drop(remote.next("called")));
    wait_until_stalled(|| peak_megabytes(bridge));
    for call in calls {
        assert_eq!(session.reply(call).text().len(), MEGABYTE);
    }
    assert_small(bridge, before);
}
