//! Runs a list of calls through an official SDK's client.

use std::fs;
use std::os::unix::fs::symlink;

use mcpbox_testkit::servers::{self, installed};
use mcpbox_testkit::{Exit, Reply, Value, World, json};

use crate::policy;

#[derive(Clone, Copy, Debug)]
pub enum Client {
    /// With the filesystem server.
    TypeScript,
    /// These two are with `sdk_server.py`.
    PythonLegacy,
    PythonModern,
}

pub struct Plan<'a> {
    pub client: Client,
    pub can_ask: bool,
    pub policy: &'a str,
    pub flags: &'a [&'a str],
    pub env: &'a [(&'a str, &'a str)],
}

pub struct Report {
    tools: Vec<Value>,
    /// Each has `questions`, and `result` or `error`.
    pub outcomes: Vec<Reply>,
    pub stderr: String,
}

impl Report {
    pub fn lists(&self, tool: &str) -> bool {
        self.tools.contains(&json!(tool))
    }
}

impl<'a> Plan<'a> {
    pub fn new(client: Client, policy: &'a str) -> Self {
        Self { client, can_ask: true, policy, flags: &[], env: &[] }
    }

    #[track_caller]
    pub fn run(&self, world: &World, steps: &[Value]) -> Report {
        let python = installed("python/bin/python");
        let (mut client, server);
        if let Client::TypeScript = self.client {
            let script = include_str!("../../../vm-tests/testkit/clients/steps.mjs");
            client = world.command("node");
            client.arg(world.write("client/steps.mjs", script));
            let modules = world.path("client/node_modules");
            if !modules.exists() {
                symlink(installed("node/node_modules"), modules).unwrap();
            }
            server = [servers::filesystem(), world.project.clone()];
        } else {
            let script = include_str!("../../../vm-tests/testkit/clients/steps.py");
            client = world.command(&python);
            client.arg(world.write("client/steps.py", script));
            let script = include_str!("../../../vm-tests/testkit/clients/sdk_server.py");
            server = [python, world.write("server/sdk_server.py", script)];
        }
        let mode = if let Client::PythonModern = self.client { "2026-07-28" } else { "legacy" };
        client.arg(json!({ "mode": mode, "can_ask": self.can_ask, "steps": steps }).to_string());
        client.arg(&world.mcpbox).args(["exec", "--name", "marks", "--policy"]);
        client.arg(world.write("policy.toml", policy(self.policy)));
        client.args(self.flags).arg("--").args(server).envs(self.env.iter().copied());

        let Exit { stdout, stderr, .. } = Exit::of(&mut client).success();
        let report: Value = serde_json::from_str(&stdout).unwrap();
        let list = |key: &str| report[key].as_array().unwrap().clone();
        let outcomes = list("outcomes").into_iter().map(Reply).collect();
        Report { tools: list("tools"), outcomes, stderr }
    }
}

/// A call to `sdk_server.py` that makes the file `mark`.
pub fn mark(tool: &str, mark: &str) -> Value {
    json!({ "tool": tool, "arguments": { "mark": mark } })
}

/// A call to the filesystem server that makes the file `mark`.
pub fn write_file(world: &World, mark: &str) -> Value {
    json!({ "tool": "write_file", "arguments": { "path": world.project.join(mark), "content": "" } })
}

/// The files that calls have made, in order of name.
pub fn marks(world: &World) -> Vec<String> {
    let entries = fs::read_dir(&world.project).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
