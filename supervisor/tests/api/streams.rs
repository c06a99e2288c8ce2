//! Bodies of any size and pace, and WebSockets.

use mcpbox_testkit::{Value, assert_contains, json, processes};

use crate::mock::LARGE;
use crate::{HIDDEN, between_calls, curl, on_stage, shell};

fn send(bytes: &str, until: &str) -> Value {
    json!({ "host": "api.test", "bytes": bytes, "until": until })
}

fn head(start: &str, more: &str) -> String {
    format!("{start} HTTP/1.1\r\nHost: api.test\r\nAuthorization: Bearer $TOKEN\r\n{more}\r\n")
}

#[test]
fn an_event_arrives_while_its_stream_is_open() {
    on_stage(|stage| {
        let reply = stage.start(HIDDEN).call("get", send(&head("GET /events", ""), "data: 1\n\n"));
        assert_contains(&reply.text(), "data: 1\n\n");
    });
}

#[test]
fn large_bodies_arrive_whole_in_bounded_memory() {
    on_stage(|stage| {
        let mut session = stage.start(HIDDEN);
        assert_eq!(
            session.call("get", curl("https://api.test/large | wc -c")).text().trim(),
            LARGE.to_string()
        );
        let upload = format!(
            "head -c {LARGE} /dev/zero > $TMPDIR/a; curl -sS -H \"Authorization: Bearer $TOKEN\" -T $TMPDIR/a https://api.test/length"
        );
        assert_eq!(session.call("get", shell(&upload)).text(), LARGE.to_string());
        let mut family = processes::family(session.pid()).into_iter();
        let interceptor = family.find(|pid| processes::name(*pid) == "mcpbox-http").unwrap();
        let peak = &processes::status(interceptor)["VmHWM"];
        assert!(peak.trim_end_matches(" kB").parse::<usize>().unwrap() << 10 < LARGE / 2, "{peak}");
    });
}

#[test]
fn a_body_that_began_in_a_call_cannot_be_finished_after_it() {
    on_stage(|stage| {
        let (start, end) = (
            head("PUT /file", "Transfer-Encoding: chunked\r\n") + "5\r\nearly\r\n",
            "4\r\nlate\r\n0\r\n\r\n",
        );
        let mut session = stage.start(HIDDEN);
        assert_contains(
            &session.call("put", send(&format!("{start}{end}"), "page")).text(),
            "200 OK",
        );
        session.call("put", send(&start, ""));
        assert_contains(&between_calls(&mut session, send(end, "}")), "403 Forbidden");
        assert_eq!(stage.api.mock.texts().concat().matches("late").count(), 1);
    });
}

#[test]
fn a_websocket_sends_only_during_calls() {
    on_stage(|stage| {
        // Its mask is zeros, so the mock's echo can be read.
        let frame = |kind: char, text: &str| format!("{kind}\u{84}\0\0\0\0{text}");
        let mut session = stage.start(HIDDEN);
        let upgrade = head("GET /socket", "Connection: Upgrade\r\nUpgrade: websocket\r\n");
        assert_contains(&session.call("open", send(&upgrade, "\r\n\r\n")).text(), "101");
        assert_contains(
            &between_calls(&mut session, send(&frame('\u{89}', "ping"), "ping")),
            "ping",
        );
        assert_contains(
            &session.call("say", send(&frame('\u{81}', "kept"), "kept")).text(),
            "kept",
        );
        assert!(
            !between_calls(&mut session, send(&frame('\u{81}', "late"), "late")).contains("late")
        );
        assert!(!stage.api.mock.texts().concat().contains("late"));
        session.finish();
        assert_eq!(stage.world.log().with("verdict", "blocked")[0]["rule"], "credential");
    });
}
