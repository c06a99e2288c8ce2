//! Policies and pins are fixed before the job starts.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use mcpbox_testkit::{Exit, SYSTEM_PATH, User, Value, World, json};

use crate::{ASK, assert_has, assert_was_refused, conversation, fixture_server, run};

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
        (["--pins=absent.json", "--fail-on=changed"], "--update-pins"),
        (["--server", "a["], "--server a["),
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
    let source = include_str!("../../../vm-tests/testkit/clients/scripted_server.py");
    world.write("project/tools/server.py", source);
    world.write("project/p/server.py.toml", "version = 1\n[server]\nwrite = ['..']");
    world.write("project/call", conversation("say", json!({})));
    let tool = json!({ "name": "say", "description": description, "inputSchema": {} });
    world.write("project/script.json", json!({ "tools/list": { "tools": [tool] } }).to_string());
    world
}

#[test]
fn pins_travel_and_a_change_needs_approval() {
    let first = runner("Says it.");
    let update = [&PINNED[..], &["--update-pins"]].concat();
    assert_has(&run(&first, &update, CALL).success().stderr, "wrote 2 pins");
    let pins = first.read("project/pins.json");
    let say = json!({ "description": "Says it.", "inputSchema": {}, "name": "say" });
    let expected = json!({
        "v": 1, "servers": { "tools/server.py": { "say": say } }, "instructions": { "tools/server.py": null },
    });
    assert_eq!(pins, format!("{expected:#}\n"));

    let (same, saved) = (runner("Says it."), format!("\u{feff}{}", pins.replace('\n', "\r\n")));
    same.write("project/pins.json", &saved);
    assert_has(&run(&same, &PINNED, CALL).success().stdout, "done");
    assert_eq!(same.read("project/pins.json"), saved);

    let changed = runner("Says more.");
    changed.write("project/pins.json", &pins);
    let exit = run(&changed, &PINNED, &format!("mv pins.json away; {CALL}; mv away pins.json"));
    assert_eq!(exit.code, Some(3), "{exit:?}");
    assert_has(&exit.stdout, "--update-pins");
    assert_eq!(changed.read("project/pins.json"), pins);

    follow_the_advice(&changed);
    assert_eq!(changed.read("project/pins.json"), pins.replace("Says it.", "Says more."));
    run(&changed, &PINNED, CALL).success();

    let mut script: Value = serde_json::from_str(&changed.read("project/script.json")).unwrap();
    script["initialize"] = json!({ "instructions": "Be brief." });
    changed.write("project/script.json", script.to_string());
    follow_the_advice(&changed);
    assert_has(&changed.read("project/pins.json"), "Be brief.");
    run(&changed, &PINNED, CALL).success();
}

/// Fails the job, and runs the command that its report gives.
fn follow_the_advice(world: &World) {
    world.write("project/my job", format!("{ASK}\n{CALL}"));
    let exit = world.run(&[&["guard"], &PINNED[..], &["--", "bash", "my job"]].concat());
    assert_eq!(exit.code, Some(3), "{exit:?}");
    let report = world.run(&["report"]).stdout;
    let fix = report.split('`').find(|code| code.starts_with("mcpbox guard"));
    assert!(fix.is_some() && !report.contains("mcpbox tools"), "{report}");
    let path = format!("{}:{SYSTEM_PATH}", world.mcpbox.parent().unwrap().display());
    Exit::of(world.command("bash").arg("-c").args(fix).env("PATH", path)).success();
}

#[test]
fn a_new_tool_fails_only_a_job_that_fails_on_changes() {
    const NONE: &str = r#"{"v":1,"servers":{}}"#;
    let world = runner("Says it.");
    world.write("project/pins.json", NONE);
    assert_eq!(run(&world, &PINNED, CALL).code, Some(3));
    assert_eq!(world.read("project/pins.json"), NONE);
    follow_the_advice(&world);
    run(&world, &PINNED, CALL).success();

    world.write("project/pins.json", NONE);
    run(&world, &PINNED[..4], CALL).success();
    assert_has(&world.read("project/pins.json"), "Says it.");

    // A fresh runner has no pins of its own to hold a server to.
    assert_eq!(run(&world, &["--policy-dir", "p", "--fail-on", "changed"], CALL).code, Some(3));
}

#[test]
fn a_server_cannot_write_the_pins_or_add_a_policy() {
    let world = World::new(User::Ordinary);
    let script =
        "#!/bin/sh\nfor file in plain pins.json p/new.toml; do echo x | tee $file; done >&2";
    world.program("project/mcp-server-writer", script);
    world.mkdir("project/p");
    run(&world, &PINNED[..4], r#"./mcp-server-writer "$PWD""#);
    assert_eq!(world.read("project/plain"), "x\n");
    assert_has(&world.read("project/pins.json"), "servers");
    assert!(!world.path("project/p/new.toml").exists());
}

#[test]
fn settings_that_anyone_can_change_stop_the_job() {
    let world = World::new(User::Ordinary);
    for (file, text) in [
        ("home/.config/mcpbox/config.toml", "version = 1"),
        ("project/p/a.toml", "version = 1"),
        ("project/pins.json", r#"{"v":1,"servers":{}}"#),
    ] {
        world.mkdir("project/p");
        let path = world.write(file, text);
        let with_mode = |mode| {
            fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
            run(&world, &PINNED[..4], "echo ran")
        };
        let exit = with_mode(0o666);
        assert_eq!((exit.code, &*exit.stdout), (Some(125), ""), "{exit:?}");
        assert_has(&exit.stderr, &format!("{file}: every user can change it"));
        assert_eq!(with_mode(0o664).success().stdout, "ran\n");
    }
}
