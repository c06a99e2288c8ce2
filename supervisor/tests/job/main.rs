//! `mcpbox guard`, around real jobs.

mod fallback;
mod selection;
mod servers;
mod terms;
mod transparency;

use std::process::Command;

use mcpbox_testkit::{Exit, Value, World, json};

/// A client: gives its own input to a server, and keeps that open until call 2 is answered.
const ASK: &str = r#"ask() {
    rm -f answered; mkfifo answered
    { cat; read <answered; } | "$@" | { grep -Em1 '"id": ?2'; echo >answered; cat >/dev/null; }
}"#;

fn guard(world: &World, flags: &[&str], line: &str) -> Command {
    let mut command = world.command(&world.mcpbox);
    command.arg("guard").args(flags).args(["--", "bash", "-c", &format!("{ASK}\n{line}")]);
    command.env("MCPBOX", &world.mcpbox);
    command
}

fn run(world: &World, flags: &[&str], line: &str) -> Exit {
    Exit::of(&mut guard(world, flags, line))
}

/// The first records of all runs.
fn starts(world: &World) -> Vec<Value> {
    let log = world.run(&["log", "--json", "--type", "run_start"]).stdout;
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Puts the fixture at `./mcp-server-fixture`, and in `./read` a call for a file outside.
fn fixture_server(world: &World) {
    std::os::unix::fs::symlink(&world.fixture, world.path("project/mcp-server-fixture")).unwrap();
    let path = world.write("outside/note", "private words");
    world.write("project/read", conversation("read", json!({ "path": path })));
}

fn conversation(tool: &str, arguments: Value) -> String {
    let client = json!({ "name": "test", "version": "1" });
    let hello =
        json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
    let call = json!({ "name": tool, "arguments": arguments });
    let messages = [
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello }),
        json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
        json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call }),
    ];
    messages.map(|message| format!("{message}\n")).concat()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[track_caller]
fn assert_was_refused(exit: &Exit) {
    assert!(exit.stdout.contains("EACCES") && !exit.stdout.contains("private words"), "{exit:?}");
}
