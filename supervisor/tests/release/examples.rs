//! Runs the examples in the manual and in `--help`, for a user who has what they name.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;

use mcpbox_testkit::servers::{filesystem, installed};
use mcpbox_testkit::{
    Exit, Session, User, World, as_root, assert_contains, json, offline, wait_until,
};

use crate::manual::{Toml, blocks, helps, toml_examples};
use crate::{shell, shell_command};

/// There is no registry here, and no remote server.
const STAND_INS: [(&str, &str); 4] = [
    ("npx -y @acme/tracker-mcp", "some-mcp-server"),
    ("npx -y @modelcontextprotocol/", "mcp-"),
    ("npx -y ", ""),
    ("https://mcp.example.com", "http://127.0.0.1:9"),
];

/// A part of a line, its status, and what it says. Any other must exit with 0.
const ENDINGS: [(&str, i32, &str); 12] = [
    ("mcpbox update notes", 2, "runs nothing that mcpbox has installed"),
    ("allow 3fa91c07", 2, "no denial 3fa91c07 is pending"),
    ("allow --server", 2, "This lets notes read"),
    ("revoke --server notes --read", 1, "no such stored approval"),
    ("mcpbox reset", 2, "This moves the private home"),
    ("learn --job", 0, "ci/policies/notes.toml"),
    ("mcpbox login", 1, "cannot sign in to http://127.0.0.1:9"),
    ("tools permissions --server", 0, "github__get_issue"),
    ("tools permissions", 1, "tracker"),
    ("policy explain", 1, "blocked: read"),
    ("-- git clone", 1, r#"{"server":null}"#),
    ("mcpbox tools diff", 0, "+ Finds notes"),
];

/// Examples that run until they are stopped, and the first words of what they then print.
const LASTING: [(&str, &str); 2] = [("--http", "listening on"), ("--follow", "{")];

fn command_lines(world: &World) -> BTreeSet<String> {
    let prompted = blocks("console").join("");
    let prompted = prompted.lines().filter_map(|line| line.strip_prefix("$ "));
    let in_help = helps(world).into_iter().map(|(_, help)| help).collect::<String>();
    let in_help = in_help.lines().filter_map(|line| line.strip_prefix("  "));
    let plain = blocks("sh").join("");
    let released = include_str!("samples/1/command-lines.txt");
    let lines = prompted.chain(in_help).chain(plain.lines()).chain(released.lines());
    let lines = lines.filter(|line| line.starts_with("mcpbox ") && !line.contains("[OPTIONS]"));
    lines.map(|line| line.split(" # ").next().unwrap().trim_end().into()).collect()
}

fn offer(world: &World, description: &str) {
    let tool = |name| json!({ "name": name, "description": description, "inputSchema": { "type": "object" } });
    let tools = json!({ "tools": [tool("search"), tool("get_issue")] });
    world.write("project/tools.json", tools.to_string());
    world.write("project/script.json", json!({ "tools/list": tools }).to_string());
}

fn user_of_the_manual() -> World {
    let world = World::new(User::Ordinary);
    let scripted = include_str!("../../../vm-tests/testkit/clients/scripted_server.py");
    let notes = world.program("project/notes-server", format!("#!/usr/bin/python3\n{scripted}"));
    let memory = installed("node/node_modules/.bin/mcp-server-memory");
    for (program, name) in [
        (&filesystem(), "mcp-server-filesystem"),
        (&memory, "mcp-server-memory"),
        (&world.fixture, "some-mcp-server"),
    ] {
        symlink(program, world.path("server").join(name)).unwrap();
    }
    let scripted = json!({ "command": notes, "args": [world.project] });
    let servers = json!({ "mcpServers": {
        "fs": { "command": filesystem(), "args": [world.project] },
        "notes": scripted, "github": scripted, "git": scripted,
        "tracker": { "url": "http://127.0.0.1:9/mcp" },
    } });
    world.write("home/.config/mcpbox/servers.json", servers.to_string());
    let client = json!({ "mcpServers": { "fixture": { "command": world.fixture } } }).to_string();
    for (file, text) in [
        ("home/.cursor/mcp.json", &*client),
        ("project/team/mcp.json", &client),
        ("home/project/a.txt", "a"),
        ("home/notes/a.txt", "a"),
        ("project/a.txt", "a"),
        ("project/notes.txt", "a"),
        ("project/arguments.json", r#"{"path": "a.txt"}"#),
        ("project/files.toml", "version = 1"),
        ("project/ci/policies/other.toml", "version = 1"),
        ("home/.config/mcpbox/policies/notes.toml", "version = 1\nextends = 'moderate'"),
        ("project/ci/pins.json", r#"{"v": 1, "servers": {}}"#),
        ("project/token", "a-long-random-word"),
    ] {
        world.write(file, text);
    }
    for job in ["project/agent.sh", "project/run-agent.sh"] {
        world.program(job, "#!/bin/sh\n");
    }
    world
}

/// Runs of the servers that the examples look back on, and a tool that has changed since.
fn live_a_little(world: &World) {
    for description in ["Finds.", "Finds notes."] {
        offer(world, description);
        shell(world, "MCPBOX_JOB=nightly mcpbox call notes__search --args {}");
    }
    shell(world, "mcpbox exec --name server-filesystem -- true").success();
}

fn run(line: &str) {
    let world = user_of_the_manual();
    live_a_little(&world);
    let stand_ins = STAND_INS.iter().filter(|_| !line.starts_with("mcpbox detect"));
    let line = stand_ins.fold(line.to_owned(), |line, (from, to)| line.replace(from, to));
    let mut command = shell_command(&world, &format!("exec {line}"));
    command.envs(["TOKEN", "TRACKER_TOKEN", "GITHUB_STEP_SUMMARY"].map(|name| (name, "a-value")));
    if let Some((_, words)) = LASTING.iter().find(|(part, _)| line.contains(part)) {
        let mut session = Session::spawn(command);
        return match *words {
            "{" => assert_contains(&session.receive_line(), words),
            _ => wait_until(&line, || session.stderr().contains(words)),
        };
    }
    let exit = Exit::of(&mut command);
    let ending = ENDINGS.iter().find(|(part, ..)| line.contains(part));
    let (status, words) = ending.map_or((0, ""), |(_, status, words)| (*status, *words));
    assert_eq!(exit.code, Some(status), "{line}: {exit:?}");
    assert_contains(&(exit.stdout + &exit.stderr), words);
}

#[test]
fn every_command_line_runs() {
    let lines = command_lines(&World::new(User::Ordinary));
    assert!(lines.len() > 50, "{lines:?}");
    offline(|| {
        let fails = |line: &&String| std::panic::catch_unwind(|| run(line)).is_err();
        assert_eq!(lines.iter().filter(fails).collect::<Vec<_>>(), [""; 0]);
    });
}

#[test]
fn every_file_of_settings_or_servers_is_taken() {
    let world = World::new(User::Ordinary);
    for (kind, text) in toml_examples() {
        match kind {
            // The tests of the schema check these.
            Toml::Policy => {}
            Toml::Settings => {
                world.write("home/.config/mcpbox/config.toml", &text);
                shell(&world, "mcpbox detect -- mcp-server-git").success();
            }
            Toml::Baseline => as_root(|root| {
                root.write("project/baseline.toml", &text);
                shell(root, "mcpbox daemon --check --config .").success();
            }),
        }
    }
    for block in blocks("json") {
        let example: serde_json::Value = serde_json::from_str(&block).unwrap();
        if let Some(servers) = example["mcpServers"].as_object() {
            world.write("home/.config/mcpbox/servers.json", &block);
            for name in servers.keys() {
                let exit = shell(&world, &format!("GITHUB_TOKEN=a mcpbox call {name}__a --args ["));
                assert_contains(&exit.stderr, "JSON");
            }
        }
    }
}
