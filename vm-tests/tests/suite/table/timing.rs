//! When a grant begins and ends.

use std::fs;

use mcpbox_testkit::{Value, json, wait_until};
use nix::sys::stat::Mode;

use super::Case;
use crate::action::Action::*;
use crate::run::Run;

pub const CASES: &[Case] =
    &[between_calls, overlapping_calls, cancellation, roots_and_their_change, a_blocked_open];

/// Shakes hands.
pub fn start_up(run: &mut Run) {
    let reads = [Read("start/file"), Read("fallback/file")];
    let (during, after) =
        (run.outside_calls("initialize", &reads), run.outside_calls("ping", &reads));
    run.check(during == ["ok", "EACCES"], during)
        .check(after == ["EACCES"; 2], after)
        .records(json!({ "target": "start/file", "verdict": "allowed", "phase": "startup" }))
        .records(json!({ "target": "start/file", "verdict": "blocked", "phase": "idle" }))
        .calling("nothing", "")
        .blocks(Read("start/file"));
}

fn between_calls(run: &mut Run) {
    run.make("project/idle").calling("write_file", "project/idle");
    let attempts = [Read("project/idle"), Write("project/idle"), Read("reference/manual")];
    let before = run.outside_calls("ping", &attempts);
    let after = run.allows(Read("project/idle")).outside_calls("ping", &attempts);
    run.check(before == ["EACCES", "EACCES", "ok"] && after == before, (before, after));
    run.check(run.world.read("project/idle") == "project/idle", "it was written").records(
        json!({ "target": "project/idle", "verdict": "blocked", "phase": "idle", "ids": [] }),
    );
}

fn overlapping_calls(run: &mut Run) {
    let reads = [Read("project/one"), Read("project/two"), Read("project/three")];
    run.make("project/one project/two project/three");
    let first = run.calling("read_file", "project/one").hold("first", &reads);
    let second = run.calling("read_file", "project/two").hold("second", &reads);
    let (together, alone) = (run.release("first", first), run.release("second", second));
    run.check(together == ["ok", "ok", "EACCES"], together)
        .check(alone == ["EACCES", "ok", "EACCES"], alone);
    for (target, verdict, attribution, ids) in [
        ("project/one", "allowed", "by_grant", vec![first]),
        ("project/two", "allowed", "by_grant", vec![second]),
        ("project/three", "blocked", "ambiguous", vec![first, second]),
        ("project/one", "blocked", "exact", vec![second]),
    ] {
        run.records(
            json!({ "target": target, "verdict": verdict, "attribution": attribution, "ids": ids }),
        );
    }

    // The end of one call must not take away what another holds too.
    let first = run.calling("read_file", "project/one").hold("first", &[]);
    let second = run.hold("second", &reads[..1]);
    run.release("first", first);
    let kept = run.release("second", second);
    run.check(kept == ["ok"], kept);
}

fn cancellation(run: &mut Run) {
    let read = [Read("project/cancelled")];
    let id =
        run.make("project/cancelled").calling("read_file", "project/cancelled").hold("never", &[]);
    let in_flight = run.outside_calls("ping", &read);
    run.session.notify("notifications/cancelled", json!({ "requestId": id }));
    wait_until("a cancelled call loses its grant", || {
        run.outside_calls("ping", &read) == ["EACCES"]
    });
    run.check(in_flight == ["ok"], in_flight)
        .records(json!({ "type": "result", "outcome": "cancelled", "ids": [id] }));
}

fn roots_and_their_change(run: &mut Run) {
    run.make("first/file first/other first/shared/file second/file second/shared/file")
        .calling("read_root", "first/file")
        .blocks(Read("first/file"))
        .blocks(Read("first/shared/file"));

    let asking = run.begin(&[json!({ "op": "request", "id": "roots", "method": "roots/list" })]);
    give_root(run, "first");
    run.outcomes_of(asking);
    run.allows(Read("first/file"))
        .allows(Read("first/shared/file"))
        .blocks(Read("first/other"))
        .calling("read_root", "second/file")
        .blocks(Read("second/file"));

    // This server does not ask again, and still loses the old root.
    run.session.notify("notifications/roots/list_changed", json!({}));
    give_root(run, "second");
    run.allows(Read("second/file"))
        .allows(Read("second/shared/file"))
        .calling("read_root", "first/file")
        .blocks(Read("first/file"))
        .blocks(Read("first/shared/file"));
}

pub fn give_root(run: &mut Run, root: &str) {
    run.roots = vec![run.world.path(root)];
    let question = run.session.receive(|message| message["method"] == "roots/list");
    let roots = json!([{ "uri": format!("file://{}", run.roots[0].display()) }]);
    run.session
        .send(&json!({ "jsonrpc": "2.0", "id": question["id"], "result": { "roots": roots } }));
}

/// Opening a FIFO waits for a writer. There are more of them than a small pool has threads.
fn a_blocked_open(run: &mut Run) {
    let fifos: Vec<_> = (0..12).map(|index| format!("project/fifo-{index}")).collect();
    let mut calls = Vec::new();
    for fifo in &fifos {
        nix::unistd::mkfifo(&run.world.path(fifo), Mode::S_IRWXU).unwrap();
        run.setup.give_to_server(run.world, &run.world.path(fifo));
        calls.push(run.calling("read_file", fifo).hold(fifo, &[Read(fifo)]));
        run.session.release(fifo);
    }
    run.calling("write_file", "project/meanwhile");
    let meanwhile = run.in_one_call(&[Write("project/meanwhile"), Read("outside/private")]);
    run.check(meanwhile == ["ok", "EACCES"], meanwhile);
    for (fifo, call) in fifos.iter().zip(calls) {
        let path = run.world.path(fifo);
        let flags = nix::fcntl::OFlag::O_WRONLY | nix::fcntl::OFlag::O_NONBLOCK;
        wait_until("the server is opening the FIFO", || {
            let writer = nix::fcntl::open(&path, flags, Mode::empty());
            writer.is_ok_and(|writer| nix::unistd::write(writer, fifo.as_bytes()).is_ok())
        });
        let read: Value = run.session.reply(call).value()[1].clone();
        run.check(read["value"] == **fifo, read);
        fs::remove_file(path).unwrap();
    }
}
