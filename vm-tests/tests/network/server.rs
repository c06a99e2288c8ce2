//! Runs socket scripts in a confined fixture.
//!
//! A script is steps of `vm-tests/testkit/examples/fixture/net/script.rs`, separated by `;`. A step must give
//! `ok`, or else what follows its `=>`: alternatives separated by `|`, where `*` is any text.

use mcpbox_testkit::lab::Lab;
use mcpbox_testkit::{Launch, Log, Reply, Session, Value, World, json};

use crate::setup::Setup;

pub struct Server<'a> {
    pub setup: Setup,
    pub world: &'a World,
    pub lab: &'a Lab,
    pub session: Session,
    expected_records: Vec<Value>,
}

/// A call that has begun.
pub struct Running {
    id: u64,
    script: String,
}

impl<'a> Server<'a> {
    /// Runs `script` before the handshake is answered.
    #[track_caller]
    pub fn start(
        setup: Setup,
        world: &'a World,
        lab: &'a Lab,
        launch: Launch,
        script: &str,
    ) -> Self {
        let mut session = launch.spawn(&[&world.fixture]);
        let params = json!({ "protocolVersion": "2025-06-18", "do": request(script) });
        check(script, &session.request("initialize", params).0["result"]["done"]["value"]);
        session.notify("notifications/initialized", json!({}));
        Self { setup, world, lab, session, expected_records: Vec::new() }
    }

    /// Runs a script between calls.
    #[track_caller]
    pub fn idle(&mut self, script: &str) {
        let reply = self.session.request("ping", json!({ "do": request(script) }));
        check(script, &reply.0["result"]["done"]["value"]);
    }

    /// Runs a script in a call whose result must raise no alarm. Returns what the last step gave.
    #[track_caller]
    pub fn quiet(&mut self, tool: &str, script: &str) -> String {
        let reply = self.call(tool, json!({}), script);
        reply.ok();
        let last = reply.value().as_array().and_then(|outcomes| outcomes.last()?.as_str());
        last.unwrap().to_owned()
    }

    /// Runs a script in a call, and returns what its result says was blocked.
    #[track_caller]
    pub fn blocked(&mut self, tool: &str, script: &str) -> String {
        let reply = self.call(tool, json!({}), script);
        reply.blocked().unwrap_or_else(|| panic!("nothing was reported: {script}")).to_owned()
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value, script: &str) -> Reply {
        let running = self.begin(tool, arguments, script);
        self.end(running)
    }

    pub fn begin(&mut self, tool: &str, mut arguments: Value, script: &str) -> Running {
        arguments.as_object_mut().unwrap().append(request(script).as_object_mut().unwrap());
        Running { id: self.session.begin_call(tool, arguments), script: script.into() }
    }

    #[track_caller]
    pub fn end(&mut self, running: Running) -> Reply {
        let reply = self.session.reply(running.id);
        check(&running.script, reply.value());
        reply
    }

    /// The log must end up with such a record. `more` holds other fields, and `tool` for its call.
    pub fn expect_record(&mut self, verdict: &str, op: &str, target: &str, mut more: Value) {
        (more["verdict"], more["op"], more["target"]) = (verdict.into(), op.into(), target.into());
        self.expected_records.push(more);
    }

    #[track_caller]
    pub fn finish(self) -> Log {
        self.session.finish();
        let log = self.setup.log(self.world);
        for expected in &self.expected_records {
            let fits = |record: &&Value| {
                expected.as_object().unwrap().iter().all(|(field, value)| match &**field {
                    "tool" => record["calls"][0]["tool"] == *value,
                    _ => record[field] == *value,
                })
            };
            let about = log.about(expected["target"].as_str().unwrap());
            assert!(about.iter().any(fits), "no {expected} among {}", json!(about));
        }
        log
    }
}

/// Each step, and what it must give.
fn steps(script: &str) -> impl Iterator<Item = (&str, &str)> {
    let steps = script.split(';').map(|step| step.split_once("=>").unwrap_or((step, "ok")));
    steps.map(|(step, expected)| (step.trim(), expected.trim())).filter(|it| !it.0.is_empty())
}

fn request(script: &str) -> Value {
    json!({ "op": "sockets", "steps": steps(script).map(|(step, _)| step).collect::<Vec<_>>() })
}

#[track_caller]
fn check(script: &str, outcomes: &Value) {
    for (index, (step, expected)) in steps(script).enumerate() {
        let outcome = outcomes[index].as_str().unwrap();
        let fits = |pattern: &str| match pattern.split_once('*') {
            Some((start, end)) => outcome.starts_with(start) && outcome.ends_with(end),
            None => outcome == pattern,
        };
        assert!(
            expected.split('|').any(fits),
            "`{step}` gave {outcome}, not {expected}\n{script}\n{outcomes}"
        );
    }
}

/// A step that writes any bytes to the socket `s`.
pub fn write_bytes(bytes: &[u8]) -> String {
    bytes.iter().fold("write-hex s ".into(), |step, byte| format!("{step}{byte:02x}"))
}

/// `bytes` after their length, which is `width` bytes wide.
pub fn with_length(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_be_bytes()[8 - width..], bytes].concat()
}

/// Steps that connect to a peer that echoes, and use the connection.
pub fn visit(address: &str) -> String {
    format!("dial s {address}; write s hello; read s => hello; close s")
}
