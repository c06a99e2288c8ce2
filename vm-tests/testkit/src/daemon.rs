//! A daemon of the test's own, with its socket, settings and state in a temporary folder.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::{Exit, Session, Signal, User, World, processes, wait_until};

pub struct Daemon {
    /// Root's, with `etc`, `state` and the socket.
    pub world: World,
    process: Option<Session>,
}

impl Daemon {
    /// `files` are the names and texts in its settings' folder. Needs root.
    pub fn start(files: &[(&str, &str)]) -> Self {
        Self::in_world(World::new(User::Root), files)
    }

    pub fn in_world(mut world: World, files: &[(&str, &str)]) -> Self {
        world.socket = world.path("daemon.sock");
        world.mkdir("etc");
        for (name, text) in files {
            world.write(format!("etc/{name}"), text);
        }
        let mut daemon = Self { world, process: None };
        daemon.resume();
        daemon
    }

    pub fn command(&self) -> Command {
        let mut command = self.world.command(&self.world.mcpbox);
        command.arg("daemon").arg("--config").arg(self.world.path("etc"));
        command.arg("--state").arg(self.world.path("state"));
        command
    }

    /// Starts it again after [`Self::stop`].
    pub fn resume(&mut self) {
        self.process = Some(Session::spawn(self.command()));
        self.says("listening on");
    }

    #[track_caller]
    pub fn process(&self) -> &Session {
        self.process.as_ref().expect("the daemon is running")
    }

    #[track_caller]
    pub fn says(&self, words: &str) {
        let process = self.process();
        let stat =
            || fs::read_to_string(format!("/proc/{}/stat", process.pid())).unwrap_or_default();
        wait_until(words, || process.stderr().contains(words) || stat().contains(") Z "));
        assert!(process.stderr().contains(words), "the daemon exited: {}", process.stderr());
    }

    /// Without a signal, it waits for the daemon to end by itself.
    #[track_caller]
    pub fn stop(&mut self, signal: Option<Signal>) -> Exit {
        let process = self.process.take().expect("the daemon is running");
        signal.into_iter().for_each(|signal| process.signal(signal));
        process.wait()
    }

    /// The process that holds its probes.
    #[track_caller]
    pub fn keeper(&self) -> u32 {
        let mut children = processes::children(self.process().pid()).into_iter();
        children.find(|pid| processes::name(*pid) == "mcpbox-keeper").expect("it has a keeper")
    }

    /// An ordinary user's world that uses this daemon.
    pub fn user(&self) -> World {
        let mut world =
            World::with_binaries(User::Ordinary, &self.world.mcpbox, &self.world.fixture);
        world.socket = self.socket();
        world
    }

    pub fn socket(&self) -> PathBuf {
        self.world.socket.clone()
    }
}
