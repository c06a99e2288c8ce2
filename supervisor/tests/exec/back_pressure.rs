//! A side that stops reading holds up the other, and not mcpbox's memory.

use std::time::Duration;
use std::{fs, io};

use mcpbox_testkit::{Session, for_each_user, json};

/// Far more than the pipes and any reasonable queue hold.
const FLOOD: usize = 32 << 20;
/// A slow machine makes a pipe look stalled early, which cannot fail a test.
const STALLED: Duration = Duration::from_secs(1);

fn notification() -> String {
    let params = json!({ "padding": "x".repeat(1 << 16) });
    format!("{}\n", json!({ "jsonrpc": "2.0", "method": "notice", "params": params }))
}

fn peak_memory(session: &Session) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", session.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

#[track_caller]
fn assert_flood_not_kept(session: &Session, peak_before: usize) {
    let growth = peak_memory(session).saturating_sub(peak_before);
    assert!(growth < FLOOD / 2, "mcpbox grew by {growth} bytes");
}

#[test]
fn a_server_that_does_not_read_holds_up_the_client_but_is_still_heard() {
    for_each_user(|world| {
        let mut session = world.exec().fixture();
        let answered = session.begin_call("sleep", json!({ "ms": 500 }));
        session.notify("fixture/pause", json!({ "until": world.path("resume") }));
        let flood = notification().repeat(FLOOD >> 16);
        let taken = session.offer(flood.as_bytes(), STALLED);
        assert!(taken < FLOOD / 2, "mcpbox took {taken} bytes");
        session.reply(answered).ok();

        world.write("resume", "");
        session.send_bytes(&flood.as_bytes()[taken..]);
        session.call("echo", json!({})).ok();
        session.finish();
    });
}

#[test]
fn a_client_that_does_not_read_holds_up_the_server_and_loses_nothing() {
    for_each_user(|world| {
        let mut session = world.exec().fixture();
        let (line, times) = (notification(), FLOOD >> 16);
        let peak = peak_memory(&session);
        let id = session.begin_call("flood", json!({ "text": line, "times": times }));
        std::thread::sleep(STALLED);
        for _ in 0..times {
            assert!(session.receive_line() == line);
        }
        session.reply(id).ok();
        assert_flood_not_kept(&session, peak);
    });
}

#[test]
fn a_flood_of_stderr_does_not_stop_a_call() {
    for_each_user(|world| {
        let mut session = world.exec().fixture();
        let peak = peak_memory(&session);
        let line = "x".repeat(1023) + "\n";
        session
            .call("flood", json!({ "stream": "stderr", "text": line, "times": FLOOD >> 10 }))
            .ok();
        assert_flood_not_kept(&session, peak);
        assert!(session.finish().stderr.contains(&line));
    });
}

#[test]
fn nor_does_a_stderr_that_the_client_never_reads_or_has_closed() {
    for_each_user(|world| {
        for closed in [false, true] {
            let (reader, writer) = io::pipe().unwrap();
            let _unread = (!closed).then_some(reader);
            let mut session =
                Session::spawn_with_stderr(world.exec().command(&[&world.fixture]), writer);
            session.initialize();
            let peak = peak_memory(&session);
            let line = "x".repeat(1023) + "\n";
            for (stream, times) in [("stderr", FLOOD >> 10), ("stdout", 1024)] {
                session
                    .call("flood", json!({ "stream": stream, "text": line, "times": times }))
                    .ok();
            }
            assert_flood_not_kept(&session, peak);
            session.finish();
        }
    });
}
