//! `mcpbox learn`: record some work, learn, and do the work again under the learned policy.

mod declined;
mod grants;
mod logs;
mod real_servers;

use std::path::Path;

use mcpbox_testkit::{Launch, Session, User, Value, World, json};

/// The ID of every server here.
const ID: &str = "pupil";

fn named(world: &World) -> Launch<'_> {
    world.exec().flag("--name", ID)
}

fn auditing(world: &World) -> Launch<'_> {
    named(world).flag("--mode", "audit")
}

fn under<'a>(world: &'a World, policy: &str) -> Launch<'a> {
    named(world).policy(policy)
}

/// The learned policy, which must be valid, and the same each time.
#[track_caller]
fn learn(world: &World) -> String {
    let [policy, again] = [(); 2].map(|()| world.run(&["learn", "--server", ID]).success().stdout);
    println!("{policy}");
    assert_eq!(policy, again);
    world.run(&["policy", "check", text(&world.write("learned.toml", &policy))]).success();
    policy
}

/// The lines that are not comments.
fn rules(policy: &str) -> String {
    policy.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n")
}

/// Records `work` on the fixture, learns, and does it again with no denial. Gives the policy.
#[track_caller]
fn replayed(world: &World, recording: Launch, work: impl Fn(&mut Session)) -> String {
    let mut session = recording.fixture();
    work(&mut session);
    session.finish();
    let policy = learn(world);
    let mut session = under(world, &policy).fixture();
    work(&mut session);
    session.finish();
    world.log().assert_nothing_blocked_or_lost();
    policy
}

/// Arguments with which the fixture performs `ops` in a child. They travel as one string of JSON,
/// so only `named` names anything.
fn doing(world: &World, ops: Value, mut named: Value) -> Value {
    let script = json!({ "op": "sequence", "ops": ops }).to_string();
    named["op"] = "exec".into();
    named["argv"] = json!([world.fixture, "--op", script]);
    named
}

/// Makes such a call, in which each operation must work.
#[track_caller]
fn perform(session: &mut Session, tool: &str, arguments: Value) {
    let reply = session.call(tool, arguments);
    reply.ok();
    let reports = reply.value()["stdout"].as_str().unwrap();
    assert!(reports.contains("value") && !reports.contains("\"err"), "{tool}: {reports}");
}

fn read(path: impl AsRef<Path>) -> Value {
    json!({ "op": "read", "path": path.as_ref() })
}

fn write(path: impl AsRef<Path>) -> Value {
    json!({ "op": "write", "path": path.as_ref(), "text": "written" })
}

fn ordinary() -> World {
    World::new(User::Ordinary)
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}
