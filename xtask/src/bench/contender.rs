//! One running server, behind one wrapper.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use mcpbox_testkit::{Log, Reply, Session, Value, World, json, servers};

use super::samples::Samples;
use super::{Binaries, Sandbox};

pub const TEXT: &str = "The quick brown fox jumps over the lazy dog.";
/// Before a tool's name, behind a gateway.
pub const PREFIX: &str = "bench__";
const BUBBLEWRAP: &[&str] = &[
    "--unshare-all",
    "--die-with-parent",
    "--new-session",
    "--ro-bind",
    "/",
    "/",
    "--dev",
    "/dev",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    Echo,
    Filesystem,
}

impl Workload {
    pub const ALL: [Self; 2] = [Self::Echo, Self::Filesystem];

    pub fn title(self) -> &'static str {
        match self {
            Self::Echo => "A small call to a native echo server",
            Self::Filesystem => "read_text_file on the real filesystem server",
        }
    }

    pub fn server(self, world: &World) -> [OsString; 2] {
        match self {
            Self::Echo => [world.fixture.clone().into(), "--echo".into()],
            Self::Filesystem => [servers::filesystem().into(), world.project.clone().into()],
        }
    }

    /// The tool and its arguments. `file` holds the text that the result must have.
    pub fn call(self, file: &Path) -> (&'static str, Value) {
        match self {
            Self::Echo => ("echo", json!({ "text": TEXT })),
            Self::Filesystem => ("read_text_file", json!({ "path": file })),
        }
    }

    pub fn calls_in_a_round(self) -> usize {
        match self {
            Self::Echo => 500,
            Self::Filesystem => 100,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Wrapper {
    None,
    /// A second bare server. Its distance from the first is the noise.
    Control,
    Relay,
    Bubblewrap,
    Mcpbox(Sandbox),
    /// `mcpbox serve`, in front of the same `exec`.
    Serve(Sandbox),
}

pub struct Contender {
    pub samples: Samples,
    wrapper: Wrapper,
    workload: Workload,
    session: Session,
    world: World,
    file: PathBuf,
    calls: usize,
}

/// Writes a `servers.json` with this one server.
pub fn configure(world: &World, server: &[OsString; 2], sandbox: Sandbox) {
    let [command, argument] = server.each_ref().map(|word| word.to_string_lossy());
    let entry = json!({ "command": command, "args": [argument], "engine": sandbox.engine });
    let config = json!({ "mcpServers": { "bench": entry } });
    world.write("home/.config/mcpbox/servers.json", config.to_string());
}

pub fn try_bubblewrap() -> Result<()> {
    crate::run(Command::new("bwrap").args(BUBBLEWRAP).arg("true"))
}

impl Contender {
    pub fn start(wrapper: Wrapper, workload: Workload, binaries: &Binaries) -> Self {
        let sandbox = match wrapper {
            Wrapper::Mcpbox(sandbox) | Wrapper::Serve(sandbox) => Some(sandbox),
            _ => None,
        };
        let world = binaries.world(sandbox);
        let file = world.write("project/a.txt", TEXT);
        let server = workload.server(&world);
        let mut words: Vec<OsString> = match wrapper {
            Wrapper::None | Wrapper::Control => vec![],
            Wrapper::Relay => vec![world.fixture.clone().into(), "--relay".into()],
            Wrapper::Bubblewrap => ["bwrap"].iter().chain(BUBBLEWRAP).map(Into::into).collect(),
            Wrapper::Mcpbox(Sandbox { engine, .. }) => {
                let flags = ["exec", "--engine", engine, "--"].map(Into::into);
                [world.mcpbox.clone().into()].into_iter().chain(flags).collect()
            }
            Wrapper::Serve(sandbox) => {
                configure(&world, &server, sandbox);
                vec![world.mcpbox.clone().into(), "serve".into()]
            }
        };
        if !matches!(wrapper, Wrapper::Serve(_)) {
            words.extend(server);
        }
        let mut command = world.command(&words[0]);
        command.args(&words[1..]);
        let mut session = Session::spawn(command);
        session.initialize();
        Self { samples: Samples::default(), wrapper, workload, session, world, file, calls: 0 }
    }

    /// Makes calls one after another. Only writing the request and reading the response are timed.
    pub fn time(&mut self, calls: usize) -> Result<Vec<f64>> {
        let prefix = if let Wrapper::Serve(_) = self.wrapper { PREFIX } else { "" };
        let (tool, arguments) = self.workload.call(&self.file);
        let params = json!({ "name": format!("{prefix}{tool}"), "arguments": arguments });
        let mut times = Vec::with_capacity(calls);
        for _ in 0..calls {
            self.calls += 1;
            let id = self.calls + 1;
            let request =
                json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params });
            let request = format!("{request}\n");
            let start = Instant::now();
            self.session.send_bytes(request.as_bytes());
            let response = self.session.receive_line();
            times.push(start.elapsed().as_secs_f64() * 1e6);
            let reply = Reply(serde_json::from_str(&response)?);
            ensure!(reply.0["id"] == id && reply.text().contains(TEXT), "wrong answer: {response}");
        }
        Ok(times)
    }

    /// Stops the server, checks its log, and returns its name and times.
    pub fn finish(self) -> Result<(String, Samples)> {
        self.session.finish();
        let name = match self.wrapper {
            Wrapper::None => "bare".into(),
            Wrapper::Control => "bare again (control)".into(),
            Wrapper::Relay => "byte relay".into(),
            Wrapper::Bubblewrap => "bubblewrap".into(),
            Wrapper::Mcpbox(sandbox) | Wrapper::Serve(sandbox) => {
                let log = self.world.log();
                let recorder = log.start()["recorder"].as_str().unwrap_or("unknown");
                let reads = self.workload == Workload::Filesystem && recorder != "none";
                check_recorded(&log, self.calls, reads.then(|| log.about(&self.file)))?;
                self.world.run(&["log", "verify"]).success();
                sandbox.name(&log)
            }
        };
        Ok((name, self.samples))
    }
}

/// No figure counts if it was reached by recording less.
fn check_recorded(log: &Log, calls: usize, reads: Option<Vec<&Value>>) -> Result<()> {
    log.assert_nothing_blocked_or_lost();
    let kinds = [("call", log.with("type", "call")), ("result", log.with("type", "result"))];
    for (kind, records) in kinds.into_iter().chain(reads.map(|reads| ("file", reads))) {
        let linked: HashSet<_> =
            records.iter().filter_map(|r| r["calls"][0]["n"].as_u64()).collect();
        ensure!(linked.len() == calls, "{} of {calls} calls have a {kind} record", linked.len());
    }
    Ok(())
}
