//! Drives `scripted_server.py` with the raw client.

use std::fs;

use mcpbox_testkit::{Exit, Launch, Reply, Session, Value, World, json};

use crate::{each, policy, tool};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Era {
    Legacy,
    Modern,
}

pub const ERAS: [Era; 2] = [Era::Legacy, Era::Modern];

pub struct Scripted<'a> {
    pub session: Session,
    world: &'a World,
    era: Era,
}

/// Sets the result of each method, for a running server too.
pub fn script(world: &World, results: Value) {
    world.write("project/script.json", results.to_string());
}

pub fn offer(world: &World, tools: &[Value]) {
    script(world, json!({ "tools/list": { "tools": tools } }));
}

/// Offers one harmless tool, `say`.
pub fn offer_say(world: &World) {
    offer(world, &[tool("say", "Says something.")]);
}

pub fn command(world: &World) -> [String; 2] {
    let source = include_str!("../../../vm-tests/testkit/clients/scripted_server.py");
    ["python3".into(), world.write("server/scripted_server.py", source).display().to_string()]
}

/// Every message that the latest server got.
pub fn received(world: &World) -> Vec<Value> {
    let lines = world.read("project/received");
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The names of the tools whose calls reached the latest server.
pub fn called(world: &World) -> Value {
    let received = received(world);
    let calls = received.iter().filter(|message| message["method"] == "tools/call");
    each(calls.map(|call| &call["params"]), "name")
}

impl<'a> Scripted<'a> {
    #[track_caller]
    pub fn start(world: &'a World, era: Era, keys: &str) -> Self {
        Self::launch(world, era, world.exec().policy(&policy(keys)))
    }

    #[track_caller]
    pub fn launch(world: &'a World, era: Era, launch: Launch<'_>) -> Self {
        let mut server = Self::ungreeted(world, era, launch);
        if era == Era::Legacy {
            server.session.initialize();
        }
        server
    }

    pub fn ungreeted(world: &'a World, era: Era, launch: Launch<'_>) -> Self {
        fs::remove_file(world.path("project/received")).ok();
        Self { session: launch.flag("--name", "notes").spawn(&command(world)), world, era }
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, mut params: Value) -> Reply {
        if self.era == Era::Modern {
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientCapabilities": {},
            });
        }
        self.session.request(method, params)
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str) -> Reply {
        self.call_with(tool, json!({}))
    }

    #[track_caller]
    pub fn call_with(&mut self, tool: &str, arguments: Value) -> Reply {
        self.request("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    /// The names in the first page of `tools`, `prompts` or `resources`.
    #[track_caller]
    pub fn names(&mut self, list: &str) -> Value {
        let reply = self.request(&format!("{list}/list"), json!({}));
        each(reply.ok()[list].as_array().unwrap(), "name")
    }

    /// Makes the server change its tools and announce that, during a call of `say`.
    #[track_caller]
    pub fn change_to(&mut self, tools: &[Value]) {
        offer(self.world, tools);
        let notice = json!({ "method": "notifications/tools/list_changed" });
        self.call_with("say", json!({ "send": [notice] })).ok();
        self.session.receive(|message| message["method"] == notice["method"]);
    }

    /// Ends the run, in which the client must have got nothing that the test did not read.
    #[track_caller]
    pub fn finish(self) -> Exit {
        let exit = self.session.finish();
        assert_eq!(exit.stdout, "", "the client got more than it asked for");
        exit
    }
}
