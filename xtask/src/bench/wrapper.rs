//! What a server can run behind, and a world that is ready for one of them.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Result, ensure};
use mcpbox_testkit::{Daemon, Log, Session, User, World, json};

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
    Landlock,
}

impl Sandbox {
    /// Those that record operations, and that this user can run.
    pub fn available() -> Vec<Self> {
        match User::current() {
            User::Root => vec![Self::Root, Self::Daemon, Self::Broker],
            User::Ordinary => vec![Self::Broker],
        }
    }

    pub fn engine(self) -> &'static str {
        match self {
            Self::Root | Self::Daemon => "ebpf",
            Self::Broker => "broker",
            Self::Landlock => "landlock",
        }
    }

    /// What it turned out to be, from its log.
    pub fn name(self, log: &Log) -> String {
        let field = |name: &str| log.start()[name].as_str().unwrap_or("unknown");
        let user = match self {
            Self::Root => "root",
            Self::Daemon => "daemon",
            Self::Broker | Self::Landlock => "user",
        };
        format!("mcpbox, {user}, recorder: {}, gate: {}", field("recorder"), field("gate"))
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
        let world = &self.world;
        let behind = |program: &OsString, words: &[OsString]| {
            let mut command = world.command(program);
            command.args(words);
            command
        };
        let relayed = |words: &[OsString]| {
            behind(&world.fixture.clone().into(), &[&["--relay".into()], words].concat())
        };
        match self.wrapper {
            Wrapper::None | Wrapper::Control => behind(&server[0], &server[1..]),
            Wrapper::Relay => relayed(server),
            Wrapper::RelayedExec(it) => {
                let exec = world.exec().engine(it.engine()).command(server);
                let words = [exec.get_program()].into_iter().chain(exec.get_args());
                relayed(&Vec::from_iter(words.map(Into::into)))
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

    pub fn stop(&self, session: Session) {
        match self.wrapper {
            Wrapper::Peer(peer) if peer.outlives_its_input() => drop(session),
            _ => drop(session.finish()),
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

    /// For mcpbox, once it has run.
    pub fn name(&self) -> String {
        match self.wrapper {
            Wrapper::None => "bare".into(),
            Wrapper::Control => "bare again (control)".into(),
            Wrapper::Relay => "byte relay".into(),
            Wrapper::Peer(peer) => peer.name().into(),
            Wrapper::Exec(it) | Wrapper::Serve(it) => it.name(&self.world.log()),
            Wrapper::ExecForLife(it) => it.name(&self.world.log()) + ", granted for life",
            Wrapper::RelayedExec(it) => it.name(&self.world.log()) + ", a byte relay for serve",
        }
    }
}
