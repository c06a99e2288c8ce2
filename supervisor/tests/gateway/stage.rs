//! A user's `servers.json`, with `unruly.py` and servers on the official SDKs to put in it.

use std::cell::RefCell;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use mcpbox_testkit::servers::installed;
use mcpbox_testkit::{Exit, Reply, Session, User, Value, World, assert_contains, json, wait_until};

pub const CONFIG: &str = "home/.config/mcpbox/servers.json";
pub const MODERN: &str = "2026-07-28";

pub struct Stage {
    pub world: World,
    servers: RefCell<Value>,
}

impl Stage {
    pub fn new() -> Self {
        Self::of(User::Ordinary)
    }

    pub fn of(user: User) -> Self {
        Self { world: World::new(user), servers: json!({}).into() }
    }

    /// Well-behaved servers of these names.
    pub fn with(names: &[&str]) -> Self {
        let stage = Self::new();
        names.iter().for_each(|name| stage.add(name, json!({})));
        stage
    }

    /// Adds `unruly.py` under this name, with this script.
    pub fn add(&self, name: &str, script: Value) {
        self.set(name, self.entry(name, script));
    }

    pub fn entry(&self, name: &str, script: Value) -> Value {
        let program = self.world.path("server/unruly.py");
        if !program.exists() {
            self.world.write(
                &program,
                include_str!("../../../vm-tests/testkit/clients/gateway/unruly.py"),
            );
        }
        self.script(name, script);
        json!({ "command": "python3", "args": [program, self.world.path("data").join(name)] })
    }

    pub fn script(&self, name: &str, script: Value) {
        self.replace(&format!("data/{name}/script.json"), &script.to_string());
    }

    /// Sets an entry, or removes it for `null`.
    pub fn set(&self, name: &str, entry: Value) {
        let mut servers = self.servers.borrow_mut();
        servers[name] = entry;
        servers.as_object_mut().unwrap().retain(|_, entry| !entry.is_null());
        self.replace(CONFIG, &json!({ "mcpServers": *servers }).to_string());
    }

    /// At once, as an editor saves.
    pub fn replace(&self, path: &str, text: &str) {
        let draft = self.world.write(format!("{path}.draft"), text);
        fs::rename(draft, self.world.path(path)).unwrap();
    }

    pub fn policy(&self, name: &str, keys: &str) {
        let text = format!("version = 1\nextends = \"moderate\"\n{keys}");
        self.world.write(format!("home/.config/mcpbox/policies/{name}.toml"), text);
    }

    pub fn mcpbox(&self, args: &[&str]) -> Command {
        let mut command = self.world.command(&self.world.mcpbox);
        command.args(args);
        command
    }

    pub fn call(&self, tool: &str, arguments: Value) -> Exit {
        self.world.run(&["call", tool, "--args", &arguments.to_string(), "--format", "minimal"])
    }

    /// `serve` on stdio, not yet initialized.
    pub fn start(&self, flags: &[&str]) -> Session {
        Session::spawn(self.mcpbox(&[&["serve"], flags].concat()))
    }

    pub fn serve(&self, flags: &[&str]) -> Session {
        let mut session = self.start(flags);
        greet(&mut session);
        session
    }

    fn lines(&self, name: &str, file: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.world.path(format!("data/{name}/{file}")));
        text.unwrap_or_default().lines().filter_map(|it| serde_json::from_str(it).ok()).collect()
    }

    /// The pid of each process that this server has had.
    pub fn starts(&self, name: &str) -> Vec<Value> {
        self.lines(name, "starts")
    }

    /// The messages of this method that reached the server.
    pub fn received(&self, name: &str, method: &str) -> Vec<Value> {
        self.lines(name, "received").into_iter().filter(|it| it["method"] == method).collect()
    }

    pub fn called(&self, name: &str) -> Vec<String> {
        let calls = self.received(name, "tools/call");
        calls.iter().map(|call| call["params"]["name"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, name: &str, method: &str, count: usize) -> Vec<Value> {
        wait_until(method, || self.received(name, method).len() >= count);
        self.received(name, method)
    }

    pub fn is_running(&self, name: &str) -> bool {
        self.starts(name).iter().any(|pid| Path::new(&format!("/proc/{pid}")).exists())
    }

    pub fn records(&self, filter: &[&str]) -> Vec<Value> {
        let log = self.world.run(&[&["log", "--json"], filter].concat()).success().stdout;
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One of the scripts on the TypeScript SDKs, in a package of its own.
    pub fn node_script(&self, name: &str) -> PathBuf {
        let source = match name {
            "client" => include_str!("../../../vm-tests/testkit/clients/gateway/client.mjs"),
            "remote" => include_str!("../../../vm-tests/testkit/clients/gateway/remote.mjs"),
            _ => include_str!("../../../vm-tests/testkit/clients/gateway/reference.mjs"),
        };
        let script = self.world.write(format!("{name}/{name}.mjs"), source);
        let _ = symlink(installed("gateway/node_modules"), script.with_file_name("node_modules"));
        script
    }

    /// Adds `reference.mjs`, which speaks both eras unless `flags` has "modern".
    pub fn add_reference(&self, name: &str, flags: &[&str]) {
        let script = self.node_script("reference");
        let args = [&[script.to_str().unwrap(), "stdio"], flags].concat();
        self.policy(name, &format!("[server]\nread = [{:?}]", installed("gateway")));
        self.set(name, json!({ "command": "node", "args": args }));
    }

    /// Makes `[method, params]` requests with the TypeScript SDK, in the legacy era or the newest.
    pub fn sdk(&self, is_modern: bool, target: &[&str], requests: Value) -> Vec<Reply> {
        let mut node = self.world.command("node");
        node.arg(self.node_script("client")).arg(if is_modern { "auto" } else { "legacy" });
        let output = Exit::of(node.arg(requests.to_string()).args(target)).success().stdout;
        let report: Value = serde_json::from_str(&output).unwrap();
        assert_eq!(report["version"] == MODERN, is_modern, "{report}");
        report["outcomes"].as_array().unwrap().iter().cloned().map(Reply).collect()
    }
}

/// Initializes as a legacy client that can be asked questions.
pub fn greet(session: &mut Session) -> Reply {
    let reply = session.request("initialize", hello());
    session.notify("notifications/initialized", json!({}));
    reply
}

pub fn hello() -> Value {
    let (capabilities, info) =
        (json!({ "elicitation": {} }), json!({ "name": "t", "version": "1" }));
    json!({ "protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": info })
}

/// The params as a modern client sends them.
pub fn modern(mut params: Value) -> Value {
    params["_meta"]["io.modelcontextprotocol/protocolVersion"] = MODERN.into();
    params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({ "elicitation": {} });
    params
}

pub fn tool_call(name: &str, arguments: Value) -> Value {
    json!({ "name": name, "arguments": arguments })
}

#[track_caller]
pub fn tools(session: &mut Session) -> Vec<String> {
    each(&session.request("tools/list", json!({})).ok()["tools"], "name")
}

pub fn each(items: &Value, key: &str) -> Vec<String> {
    items.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
pub fn notice(session: &mut Session, method: &str) -> Value {
    session.receive(|message| message["method"] == method)
}

#[track_caller]
pub fn error_of(reply: &Reply) -> &str {
    reply.0["error"]["message"].as_str().unwrap_or_else(|| panic!("no error: {}", reply.0))
}

#[track_caller]
pub fn fails(exit: &Exit, code: i32, cause: &str) {
    assert_eq!((exit.code, &*exit.stdout), (Some(code), ""), "{}", exit.stderr);
    assert_contains(&exit.stderr, cause);
}

#[track_caller]
pub fn said(session: &Session, words: &str) {
    wait_until(words, || session.stderr().contains(words));
}
