//! Wrapped entries start, work and are confined.

use std::os::unix::fs::symlink;

use mcpbox_testkit::servers::{self, installed};
use mcpbox_testkit::{Exit, Session, Value, World, assert_contains, for_each_user, json, offline};

use crate::{CONFIG, run, world};

/// Saves one entry as Windows would, installs, and returns the words that the file then has.
fn wrapped(world: &World, entry: Value) -> Vec<String> {
    let text = format!("\u{feff}{:#}", json!({ "mcpServers": { "my server": entry } }));
    world.write(CONFIG, text.replace('\n', "\r\n"));
    run(world, "install");
    let config: Value = world.read(CONFIG).trim_start_matches('\u{feff}').parse().unwrap();
    let entry = &config["mcpServers"]["my server"];
    let words = [&entry["command"]].into_iter().chain(entry["args"].as_array().unwrap());
    words.map(|word| word.as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_typescript_client_starts_a_wrapped_server_with_its_built_in_policy() {
    offline(|| {
        for_each_user(|world| {
            let words = wrapped(
                world,
                json!({ "command": servers::filesystem(), "args": [world.project] }),
            );
            let script = include_str!("../../../vm-tests/testkit/clients/client.mjs");
            let mut node = world.command("node");
            node.arg(world.write("client/client.mjs", script));
            symlink(installed("node/node_modules"), world.path("client/node_modules")).unwrap();
            let args = json!({ "path": world.write("project/note", "a note") });
            node.args(["read_text_file", &args.to_string()]).args(words);
            let report: Value = Exit::of(&mut node).success().stdout.parse().unwrap();
            assert_eq!(report["result"]["content"][0]["text"], "a note");

            let log = world.log();
            log.assert_nothing_blocked_or_lost();
            assert_eq!(log.start()["server"], "server-filesystem");
            assert_eq!(log.start()["policy"], "server-filesystem");
        });
    });
}

#[test]
fn a_wrapped_server_gets_its_declared_variables_and_paths_and_no_others() {
    let world = &world();
    world.write("project/.env", "\u{feff}export FROM_FILE=\"a\nNOT_A_NAME=b\"\r\n# OTHER=1\r\n");
    let entry = json!({
        "command": world.fixture, "args": [world.project],
        "env": { "DECLARED": "1" }, "envFile": "${workspaceFolder}/.env",
    });
    let words = wrapped(world, entry);
    let mut command = world.command(&words[0]);
    let names = ["DECLARED", "FROM_FILE", "NOT_A_NAME", "OTHER"];
    command.args(&words[1..]).envs(names.map(|name| (name, "a")));
    let mut session = Session::spawn(command);
    session.initialize();
    let env = session.call("env", json!({})).value().clone();
    assert_eq!(names.map(|name| env.get(name).is_some()), [true, true, false, false]);
    for (path, errno) in [("project/note", None), ("outside/note", Some("EACCES"))] {
        let path = world.write(path, "a note");
        assert_eq!(session.call("read", json!({ "path": path })).errno(), errno);
    }
    session.finish();
    assert_eq!(world.log().start()["server"], "my-server");
}

#[test]
fn verify_lists_tools_and_says_what_was_blocked_or_failed() {
    offline(|| {
        let world = &world();
        let key = world.write("outside/key", "a key");
        world.write("home/tools/needy.py", format!("open({key:?})\nexit(1)\n"));
        let fixture = world.fixture.display();
        let config = json!({ "servers": {
            "time": { "command": installed("python/bin/mcp-server-time") },
            "shell": { "command": "sh", "args": ["-c", format!("test -n \"$SET\" && exec {fixture}")],
                       "env": { "SET": "${env:PATH}" } },
            "needy": { "command": "python3", "args": ["${userHome}/tools/needy.py"] },
            "asks": { "command": "p", "env": { "KEY": "${input:key}" } },
            "off": { "command": "p", "disabled": true },
        }});
        world.write(CONFIG, config.to_string());
        let exit = world.run(&["install", "--verify", "--config", "config"]);
        assert_eq!(exit.code, Some(1), "{}{}", exit.stdout, exit.stderr);
        for part in [
            "starts, with 2 tools: get_current_time, convert_time",
            &format!("blocked read {}\n", key.display()),
            "to allow: mcpbox allow ",
            "not started: only the client has a value for ${input:key}",
            "not started: it is disabled",
            "5 confined, 1 failed to start.",
        ] {
            assert_contains(&exit.stdout, part);
        }
        assert_eq!(exit.stdout.matches("starts, with").count(), 2, "{}", exit.stdout);

        // Only the script fails bare too, after it has read the key.
        let said = world.run(&["uninstall", "--verify", "--config", "config"]).stdout;
        assert_contains(&said, "5 unwrapped, 1 failed to start.");
        assert!(!said.contains("blocked") && !said.contains("denied"), "{said}");
    });
}
