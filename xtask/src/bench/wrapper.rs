//! What a server can run behind, and a world that is ready for one of them.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use mcpbox_testkit::{Daemon, User, Value, World, json};

use super::Bench;
use super::peers::Peer;

/// Before a tool's name, behind a gateway.
pub const PREFIX: &str = "bench__";
const FOR_LIFE: &str = "version = 1\n[server]\nread = ['project']";

#[derive(Clone, Copy, PartialEq)]
pub enum Wrapper {
    None,
    /// A second bare server. Its distance from the first is the noise.
    Control,
    Relay,
    /// A seccomp listener that performs each operation on files, and judges none.
    Listener,
    Peer(Peer),
    /// With the policy that the server gets when none is named.
    Exec(Sandbox),
    /// With a policy that lets it read the project for life.
    ExecForLife(Sandbox),
    /// `mcpbox serve`, in front of the same `exec`.
    Serve(Sandbox),
    /// The byte relay in place of `serve`: the floor for a gateway that is a process of its own.
    RelayedExec(Sandbox),
}

/// One way to run mcpbox.
#[derive(Clone, Copy, PartialEq)]
pub enum Sandbox {
    Root,
    Daemon,
    Broker,
}

impl Sandbox {
    pub const ALL: [Self; 3] = [Self::Broker, Self::Daemon, Self::Root];

    pub fn engine(self) -> &'static str {
        match self {
            Self::Root | Self::Daemon => "ebpf",
            Self::Broker => "broker",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Root => "mcpbox as root",
            Self::Daemon => "mcpbox with the daemon",
            Self::Broker => "mcpbox",
        }
    }
}

pub struct Stage {
    pub wrapper: Wrapper,
    pub world: World,
    pub daemon: Option<Daemon>,
}

impl Stage {
    pub fn new(wrapper: Wrapper, bench: &Bench) -> Self {
        let mut stage = Self { wrapper, world: bench.world(User::Ordinary), daemon: None };
        match stage.sandbox() {
            Some(Sandbox::Root) => stage.world = bench.world(User::Root),
            Some(Sandbox::Daemon) => {
                let daemon = Daemon::in_world(bench.world(User::Root), &[]);
                (stage.world, stage.daemon) = (daemon.user(), Some(daemon));
            }
            _ => {}
        }
        stage
    }

    pub fn sandbox(&self) -> Option<Sandbox> {
        match self.wrapper {
            Wrapper::Exec(it)
            | Wrapper::ExecForLife(it)
            | Wrapper::Serve(it)
            | Wrapper::RelayedExec(it) => Some(it),
            _ => None,
        }
    }

    pub fn command(&self, server: &[OsString]) -> Command {
        self.behind(self.wrapper, server)
    }

    pub fn behind(&self, wrapper: Wrapper, server: &[OsString]) -> Command {
        let world = &self.world;
        let behind = |program: &OsString, words: &[OsString]| {
            let mut command = world.command(program);
            command.args(words);
            command
        };
        let fixture = |mode: &str, words: &[OsString]| {
            behind(&world.fixture.clone().into(), &[&[mode.into()], words].concat())
        };
        match wrapper {
            Wrapper::None | Wrapper::Control => behind(&server[0], &server[1..]),
            Wrapper::Relay => fixture("--relay", server),
            Wrapper::Listener => fixture("--perform", server),
            Wrapper::RelayedExec(it) => {
                let exec = world.exec().engine(it.engine()).command(server);
                let words = [exec.get_program()].into_iter().chain(exec.get_args());
                fixture("--relay", &Vec::from_iter(words.map(Into::into)))
            }
            Wrapper::Peer(peer) => peer.command(world, server),
            Wrapper::Exec(it) => world.exec().engine(it.engine()).command(server),
            Wrapper::ExecForLife(it) => {
                world.exec().engine(it.engine()).policy(FOR_LIFE).command(server)
            }
            Wrapper::Serve(_) => {
                self.configure(server);
                behind(&world.mcpbox.clone().into(), &["serve".into()])
            }
        }
    }

    /// Writes a `servers.json` with this one server.
    pub fn configure(&self, server: &[OsString]) {
        let words: Vec<_> = server.iter().map(|word| word.to_string_lossy()).collect();
        let engine = self.sandbox().map(Sandbox::engine);
        let entry = json!({ "command": words[0], "args": words[1..], "engine": engine });
        let config = json!({ "mcpServers": { "bench": entry } });
        self.world.write("home/.config/mcpbox/servers.json", config.to_string());
    }

    /// For mcpbox: its logs verify, and hold this many records of this type.
    pub fn check_runs(&self, kind: &str, count: usize) -> Result<()> {
        if self.sandbox().is_some() {
            let records = self.world.run(&["log", "--json", "--type", kind]).success().stdout;
            ensure!(records.lines().count() == count, "a run lacks its {kind} record");
            self.world.run(&["log", "verify"]).success();
        }
        Ok(())
    }

    /// For mcpbox: nothing was blocked or lost, and its log has this many of each operation
    /// beneath a folder, or on a host. The log may be too large to hold.
    pub fn check_operations(&self, target: &str, wanted: &[(&str, usize)]) -> Result<()> {
        if self.sandbox().is_none() {
            return Ok(());
        }
        let mut log = self.world.command(&self.world.mcpbox);
        let mut log = log.args(["log", "--json"]).stdout(Stdio::piped()).spawn()?;
        let mut seen = vec![0; wanted.len()];
        for line in BufReader::new(log.stdout.take().context("no pipe")?).lines() {
            let record: Value = serde_json::from_str(&line?)?;
            ensure!(record["verdict"] != "blocked" && record["type"] != "lost", "{record}");
            let is_there = record["target"].as_str().is_some_and(|it| it.starts_with(target));
            if let Some(at) = wanted.iter().position(|(op, _)| is_there && record["op"] == *op) {
                seen[at] += record["count"].as_u64().unwrap_or(1) as usize;
            }
        }
        ensure!(log.wait()?.success(), "the log is damaged");
        for ((op, count), seen) in wanted.iter().zip(seen) {
            ensure!(seen >= *count, "only {seen} of {count} {op} operations have a record");
        }
        Ok(())
    }

    pub fn name(&self) -> String {
        match self.wrapper {
            Wrapper::None => "bare".into(),
            Wrapper::Control => "bare again (control)".into(),
            Wrapper::Relay => "byte relay".into(),
            Wrapper::Listener => "a listener that judges nothing".into(),
            Wrapper::Peer(peer) => peer.name().into(),
            Wrapper::Exec(it) | Wrapper::Serve(it) => it.name().into(),
            Wrapper::ExecForLife(it) => format!("{}, granted for life", it.name()),
            Wrapper::RelayedExec(it) => format!("{}, with a byte relay for `serve`", it.name()),
        }
    }
}
