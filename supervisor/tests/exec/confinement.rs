//! What a server cannot reach, and how it is told and logged.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use mcpbox_testkit::{Reply, Session, Value, World, assert_contains, for_each_user, json};

use crate::{NO_GRANTS, WRITE_PROJECT, call_ids, names_in, text};

const POLICY: &str = "version = 1
[server]
read = ['reference']
write = ['project']
exec = ['tools/granted']";

/// Tries to read, write, create and execute in and out of the grants. `wrap` picks who tries.
fn stays_within_its_grants(world: &World, wrap: fn(Value) -> Value) {
    let private = world.write("outside/private", "private");
    let manual = world.write("reference/manual", "manual");
    let draft = world.write("project/draft", "");
    let planted = world.path("outside/planted");
    let program = fs::read(&world.fixture).unwrap();
    let granted = world.program("tools/granted", &program);
    let other = world.program("project/other", &program);
    let read = |path: &Path| json!({ "op": "read", "path": path });
    let write = |path: &Path| json!({ "op": "write", "path": path, "text": "changed" });
    let run = |path: &Path| json!({ "op": "exec", "argv": [path, "--op", r#"{"op":"echo"}"#] });

    let mut session = world.exec().policy(POLICY).fixture();
    assert_eq!(session.call("t", wrap(read(&manual))).value(), "manual");
    session.call("t", wrap(write(&draft))).ok();
    assert_eq!(session.call("t", wrap(run(&granted))).value()["status"], 0);
    let attempts = [
        ("read", &private, read(&private)),
        ("write", &manual, write(&manual)),
        ("create", &planted, write(&planted)),
        ("exec", &other, run(&other)),
    ];
    let replies = attempts.each_ref().map(|(_, _, op)| session.call("t", wrap(op.clone())));
    session.finish();

    for reply in &replies {
        assert_eq!(reply.errno(), Some("EACCES"), "{reply:?}");
    }
    assert_eq!(world.read(&draft), "changed");
    assert_eq!(world.read(&manual), "manual");
    assert!(!planted.exists());

    let log = world.log();
    for ((op, path, _), reply) in attempts.iter().zip(&replies) {
        let record = log.operation(op, path);
        assert_eq!(record["verdict"], "blocked", "{record}");
        assert_eq!(call_ids(record), [reply.0["id"].clone()], "{record}");
        assert_eq!(record["attribution"], "exact", "{record}");
        let explanation = reply.blocked().unwrap_or_else(|| panic!("not explained: {reply:?}"));
        assert_contains(explanation, text(path));
        assert_contains(explanation, record["rule"].as_str().unwrap());
    }
    assert_eq!(log.with("verdict", "blocked").len(), attempts.len(), "{log}");
}

#[test]
fn a_server_stays_within_its_grants() {
    for_each_user(|world| stays_within_its_grants(world, |op| op));
}

#[test]
fn so_does_its_child() {
    for_each_user(|world| stays_within_its_grants(world, |op| json!({ "op": "child", "do": op })));
}

#[test]
fn a_blocked_call_keeps_its_result_and_the_logged_fix_works() {
    for_each_user(|world| {
        let note = world.write("outside/my nöte", "note");
        let mut session = world.exec().policy(NO_GRANTS).fixture();
        let reply = session.call("read", json!({ "path": note }));
        session.finish();
        assert_eq!(reply.errno(), Some("EACCES"));
        assert_eq!(reply.0["result"]["content"][0]["text"], "failed");

        let log = world.log();
        assert_eq!(reply.0["result"]["content"].as_array().unwrap().len(), 2, "{reply:?}");
        let fix = log.operation("read", &note)["fix"].as_str().unwrap();
        let policy = format!("version = 1\n{fix}");
        let mut session = world.exec().policy(&policy).fixture();
        assert_eq!(session.call("read", json!({ "path": note })).value(), "note");
    });
}

#[test]
fn links_and_renames_lead_nowhere_new() {
    for_each_user(|world| {
        let private = world.write("outside/private", "private");
        let own = world.write("project/own", "own");
        let mut session = world.exec().policy(WRITE_PROJECT).fixture();
        for op in ["link", "rename"] {
            let taken = session.call(op, json!({ "path": private, "to": "taken" }));
            assert!(taken.errno().is_some(), "{taken:?}");
        }
        session.call("symlink", json!({ "path": own, "to": "inward" })).ok();
        session.call("symlink", json!({ "path": private, "to": "outward" })).ok();
        assert_eq!(session.call("read", json!({ "path": "inward" })).value(), "own");
        for path in ["outward", "../outside/private"] {
            assert_eq!(session.call("read", json!({ "path": path })).errno(), Some("EACCES"));
        }
        session.finish();
        assert_eq!(names_in(&world.project), ["inward", "outward", "own"]);
        let log = world.log();
        let mut reads = log.about(&private);
        reads.retain(|record| record["op"] == "read" && record["verdict"] == "blocked");
        assert_eq!(reads.len(), 2, "{log}");
    });
}

#[test]
fn with_no_policy_file_only_the_named_folder_is_open() {
    for_each_user(|world| {
        let diary = world.write("home/diary", "private");
        let mut session = world.exec().server(&[&world.fixture, &world.project]);
        session.call("write", json!({ "path": "new", "text": "new" })).ok();
        assert_eq!(session.call("read", json!({ "path": diary })).errno(), Some("EACCES"));
        assert_eq!(session.call("list", json!({ "path": world.home })).errno(), Some("EACCES"));
        assert_eq!(world.read("project/new"), "new");
    });
}

#[test]
fn no_connection_is_made_without_a_grant() {
    for_each_user(|world| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let connect = json!({ "address": address });

        let reply = world.exec().policy(NO_GRANTS).fixture().call("connect", connect.clone());
        assert!(reply.errno().is_some(), "{reply:?}");
        assert!(listener.accept().is_err());

        let granted = world.exec().flag("--connect", &address);
        granted.policy(NO_GRANTS).fixture().call("connect", connect).ok();
        listener.set_nonblocking(false).unwrap();
        listener.accept().unwrap();
    });
}

fn permissive(world: &World) -> Session {
    world.exec().flag("--policy", "permissive").fixture()
}

#[track_caller]
fn assert_denied(reply: Reply) {
    assert_eq!(reply.errno(), Some("EACCES"), "{reply:?}");
}

#[test]
fn permissive_still_guards_secrets() {
    for_each_user(|world| {
        let secrets = [".ssh/id_ed25519", ".aws/credentials", ".gnupg/pubring.kbx"]
            .map(|name| world.write(world.home.join(name), "secret"));
        let note = world.write("home/notes/note", "note");
        let mut session = permissive(world);
        assert_eq!(session.call("read", json!({ "path": note })).value(), "note");
        session.call("write", json!({ "path": note, "text": "changed" })).ok();
        for secret in &secrets {
            assert_denied(session.call("read", json!({ "path": secret })));
            assert_denied(session.call("write", json!({ "path": secret, "text": "changed" })));
            assert_eq!(world.read(secret), "secret");
        }
        session.finish();
        let log = world.log();
        assert_eq!(log.operation("read", &secrets[0])["rule"], "secrets");
    });
}

#[test]
fn a_secret_is_open_to_a_grant_that_names_it() {
    for_each_user(|world| {
        let named = world.write("home/.ssh/known_hosts", "hosts");
        let key = world.write("home/.ssh/id_ed25519", "secret");
        let mut session = world.exec().policy(NO_GRANTS).flag("--read", &named).fixture();
        assert_eq!(session.call("read", json!({ "path": named })).value(), "hosts");
        assert_denied(session.call("read", json!({ "path": key })));
    });
}

#[test]
fn permissive_still_guards_mcpbox_and_other_servers() {
    for_each_user(|world| {
        let policy = world.write("home/.config/mcpbox/policies/other.toml", NO_GRANTS);
        let mut other = world.exec().flag("--name", "other").fixture();
        let other_home = other.call("env", json!({})).value()["HOME"].clone();
        let token = Path::new(other_home.as_str().unwrap()).join("token");
        other.call("write", json!({ "path": token, "text": "token" })).ok();
        other.finish();
        let logs = world.state.join("logs");
        let log = logs.join(&names_in(&logs)[0]);
        let logged = world.read(&log);

        let mut session = permissive(world);
        session.call("write", json!({ "path": world.outside.join("new"), "text": "" })).ok();
        for path in [&token, &log] {
            assert_denied(session.call("read", json!({ "path": path })));
        }
        assert_denied(session.call("list", json!({ "path": logs })));
        for path in [&token, &log, &policy, &policy.with_file_name("new.toml")] {
            assert_denied(session.call("write", json!({ "path": path, "text": "changed" })));
        }
        for path in [&log, &policy, &world.mcpbox] {
            assert_denied(session.call("delete", json!({ "path": path })));
        }
        let moved = json!({ "path": world.home.join(".local"), "to": world.outside.join("moved") });
        assert!(session.call("rename", moved).errno().is_some());
        session.finish();
        assert_eq!(world.read(&log), logged);
        assert_eq!(world.read(&policy), NO_GRANTS);
        assert_eq!(world.read(&token), "token");
    });
}
