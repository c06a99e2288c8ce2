//! Policies and pins are fixed before the job starts.

use mcpbox_testkit::{User, World, json};

use crate::{assert_has, assert_was_refused, conversation, fixture_server, run};

#[test]
fn a_job_cannot_change_its_policies() {
    let world = World::new(User::Ordinary);
    fixture_server(&world);
    world.write("project/p/mcp-server-fixture.toml", "version = 1\nextends = '../base.toml'");
    world.write("project/base.toml", "\u{feff}version = 1\r\n");
    let line =
        r#"printf "[server]\nread = ['../outside']" >>base.toml; ask ./mcp-server-fixture <read"#;
    assert_was_refused(&run(&world, &["--policy-dir", "p"], line));
    let next = run(&world, &["--policy-dir", "p"], "ask ./mcp-server-fixture <read");
    assert_has(&next.stdout, "private words");
}

#[test]
fn bad_terms_stop_the_job_before_it_starts() {
    let world = World::new(User::Ordinary);
    world.write("project/p/a.toml", "version = 1\nextends = 'gone.toml'");
    world.write("project/newer.json", r#"{"v":2}"#);
    world.write("project/torn.json", r#"{"v":1,"#);
    for (flags, cause) in [
        (["--policy-dir", "p"], "gone.toml"),
        (["--policy-dir", "absent"], "absent"),
        (["--pins", "newer.json"], "version 2"),
        (["--pins", "torn.json"], "line 1"),
        (["--report", "p"], "is a folder"),
        (["--fail-on", "typo"], "blocked"),
    ] {
        let exit = run(&world, &flags, "echo ran");
        assert_eq!((exit.code, &*exit.stdout), (Some(125), ""), "{exit:?}");
        assert_has(&exit.stderr, cause);
    }
    assert_eq!(world.read("project/newer.json"), r#"{"v":2}"#);
}

const PINNED: [&str; 6] = ["--policy-dir", "p", "--pins", "pins.json", "--fail-on", "changed"];
const CALL: &str = "ask python3 tools/server.py <call";

/// A checkout whose server has no package, so that its ID differs from machine to machine.
fn runner(description: &str) -> World {
    let world = World::new(User::Ordinary);
    let source = include_str!("../../../testkit/clients/scripted_server.py");
    world.write("project/tools/server.py", source);
    world.write(
        "home/.config/mcpbox/config.toml",
        "version = 1\n[detect]\npatterns = ['*server.py']",
    );
    world.write("project/p/server.py.toml", "version = 1\n[server]\nwrite = ['..']");
    world.write("project/call", conversation("say", json!({})));
    let tool = json!({ "name": "say", "description": description, "inputSchema": {} });
    world.write("project/script.json", json!({ "tools/list": { "tools": [tool] } }).to_string());
    world
}

#[test]
fn pins_travel_and_a_change_needs_approval() {
    let first = runner("Says it.");
    // A tool is pinned once it has been listed.
    let list = r#"sed -i '2a {"jsonrpc":"2.0","id":3,"method":"tools/list"}' call;"#;
    let call = format!("{list} {CALL}");
    assert_has(&run(&first, &PINNED, &call).success().stderr, "pinned 1 new tool");
    let pins = first.read("project/pins.json");
    let say = json!({ "description": "Says it.", "inputSchema": {}, "name": "say" });
    let expected = json!({ "v": 1, "servers": { "tools/server.py": { "say": say } } });
    assert_eq!(pins, format!("{expected:#}\n"));

    let (same, saved) = (runner("Says it."), format!("\u{feff}{}", pins.replace('\n', "\r\n")));
    same.write("project/pins.json", &saved);
    assert_has(&run(&same, &PINNED, CALL).success().stdout, "done");
    assert_eq!(same.read("project/pins.json"), saved);

    let changed = runner("Says more.");
    changed.write("project/pins.json", &pins);
    let exit = run(&changed, &PINNED, &format!("mv pins.json away; {CALL}; mv away pins.json"));
    assert_eq!(exit.code, Some(3), "{exit:?}");
    assert_has(&exit.stdout, "deleting its entry");
    assert_eq!(changed.read("project/pins.json"), pins);

    changed.write("project/pins.json", r#"{"v":1,"servers":{"tools/server.py":{}}}"#);
    run(&changed, &PINNED, &call).success();
    assert_eq!(changed.read("project/pins.json"), pins.replace("Says it.", "Says more."));
}

#[test]
fn a_server_cannot_write_the_pins_or_add_a_policy() {
    let world = World::new(User::Ordinary);
    let script =
        "#!/bin/sh\nfor file in plain pins.json p/new.toml; do echo x | tee $file; done >&2";
    world.program("project/mcp-server-writer", script);
    world.mkdir("project/p");
    run(&world, &PINNED, r#"./mcp-server-writer "$PWD""#);
    assert_eq!(world.read("project/plain"), "x\n");
    assert_has(&world.read("project/pins.json"), "servers");
    assert!(!world.path("project/p/new.toml").exists());
}
