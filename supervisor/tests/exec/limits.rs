//! Messages at and past the limits of size and nesting.

use mcpbox_testkit::{Session, assert_contains, for_each_user, json};

use crate::relay::call_message;

const MESSAGE_LIMIT: usize = 64 << 20;

fn send_padded_call(session: &mut Session, padding: &str) {
    let params = format!(r#"{{"name":"fds","arguments":{{"padding":{padding}}}}}"#);
    let line = format!(r#"{{"jsonrpc":"2.0","method":"tools/call","params":{params},"id":"big"}}"#);
    session.send_bytes((line + "\n").as_bytes());
}

/// Has the fixture answer with `times` copies of each of `pieces` as the value of a key.
fn ask_for_padded_result(session: &mut Session, pieces: &[(&str, usize)]) {
    let start = (r#"{"jsonrpc":"2.0","result":{"content":[],"padding":"#, 1);
    let end = ("},\"id\":\"big\"}\n", 1);
    let flood =
        |&(text, times): &(&str, usize)| json!({ "op": "flood", "text": text, "times": times });
    let ops: Vec<_> = [start].iter().chain(pieces).chain(&[end]).map(flood).collect();
    session.send(&call_message("big", "sequence", json!({ "ops": ops, "answer": false })));
}

#[track_caller]
fn assert_refused_and_still_running(session: &mut Session, cause: &str) {
    let reply = session.reply("big");
    assert_contains(reply.0["error"]["message"].as_str().unwrap_or("no error"), cause);
    session.call("echo", json!({})).ok();
}

#[test]
fn a_message_just_within_the_size_limit_passes() {
    for_each_user(|world| {
        let mut session = world.exec().fixture();
        let (block, blocks) = ("x".repeat(1024), MESSAGE_LIMIT / 1024 - 1);
        send_padded_call(&mut session, &format!("\"{}\"", block.repeat(blocks)));
        session.reply("big").ok();
        ask_for_padded_result(&mut session, &[("\"", 1), (&block, blocks), ("\"", 1)]);
        assert_eq!(session.reply("big").ok()["padding"].as_str().unwrap().len(), 1024 * blocks);
    });
}

#[test]
fn a_message_past_the_size_limit_gets_an_error() {
    for_each_user(|world| {
        let mut session = world.exec().fixture();
        let (block, blocks) = ("x".repeat(1024), MESSAGE_LIMIT / 1024);
        send_padded_call(&mut session, &format!("\"{}\"", block.repeat(blocks)));
        assert_refused_and_still_running(&mut session, "64 MiB");
        ask_for_padded_result(&mut session, &[("\"", 1), (&block, blocks), ("\"", 1)]);
        assert_refused_and_still_running(&mut session, "64 MiB");
        session.finish();
    });
}

#[test]
fn a_message_nested_too_deeply_gets_an_error() {
    for_each_user(|world| {
        let mut session = world.exec().fixture();
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        send_padded_call(&mut session, &nested(50));
        session.reply("big").ok();
        send_padded_call(&mut session, &nested(100_000));
        assert_refused_and_still_running(&mut session, "nest");
        ask_for_padded_result(&mut session, &[("[", 100_000), ("]", 100_000)]);
        assert_refused_and_still_running(&mut session, "nest");
        session.finish();
    });
}
