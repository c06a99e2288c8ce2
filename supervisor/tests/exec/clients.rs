//! The official SDKs' clients start mcpbox and call real servers through it.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use mcpbox_testkit::servers::{self, installed};
use mcpbox_testkit::{Exit, Value, World, assert_contains, json};

use crate::real_servers::{convert_time, offline_for_each_user};

/// Returns the text of the tool's result.
fn drive(world: &World, client: &mut Command, tool: &str, args: Value, server: &[&Path]) -> String {
    client.args([tool, &args.to_string()]).arg(&world.mcpbox).args(["exec", "--"]);
    client.args(server);
    let report: Value = serde_json::from_str(&Exit::of(client).success().stdout).unwrap();
    assert!(report["tools"].as_array().unwrap().contains(&json!(tool)), "{report}");

    let log = world.log();
    log.assert_nothing_blocked_or_lost();
    assert_eq!(log.with("outcome", "ok")[0]["calls"][0]["tool"], tool);
    report["result"]["content"][0]["text"].as_str().unwrap().to_owned()
}

#[test]
fn the_typescript_client_drives_the_filesystem_server() {
    offline_for_each_user(|world| {
        let script = include_str!("../../../vm-tests/testkit/clients/client.mjs");
        let mut node = world.command("node");
        node.arg(world.write("client/client.mjs", script));
        symlink(installed("node/node_modules"), world.path("client/node_modules")).unwrap();
        let args = json!({ "path": world.write("project/note", "note") });
        let server = [&*servers::filesystem(), &world.project];
        assert_eq!(drive(world, &mut node, "read_text_file", args, &server), "note");
    });
}

#[test]
fn the_python_client_drives_the_time_server() {
    offline_for_each_user(|world| {
        let script = include_str!("../../../vm-tests/testkit/clients/client.py");
        let mut python = world.command(installed("python/bin/python"));
        python.arg(world.write("client/client.py", script));
        let server = installed("python/bin/mcp-server-time");
        let answer = drive(world, &mut python, "convert_time", convert_time(), &[&server]);
        assert_contains(&answer, "T21:00:00+09:00");
    });
}
