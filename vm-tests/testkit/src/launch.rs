//! Builds an `mcpbox exec` command.

use std::ffi::{OsStr, OsString};
use std::process::Command;

use crate::{Session, World};

pub struct Launch<'a> {
    world: &'a World,
    wrapper: Vec<OsString>,
    flags: Vec<OsString>,
    env: Vec<(String, OsString)>,
}

impl<'a> Launch<'a> {
    pub(crate) fn new(world: &'a World) -> Self {
        Self { world, wrapper: Vec::new(), flags: Vec::new(), env: Vec::new() }
    }

    /// A flag without a value.
    pub fn switch(mut self, name: &str) -> Self {
        self.flags.push(name.into());
        self
    }

    pub fn flag(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.flags.extend([name.into(), value.as_ref().into()]);
        self
    }

    pub fn engine(self, engine: &str) -> Self {
        self.flag("--engine", engine)
    }

    /// Uses a policy with this text. Its file lies at the top of the world, so that relative paths
    /// such as `project` work in it.
    pub fn policy(self, text: &str) -> Self {
        let file = self.world.write("policy.toml", text);
        self.flag("--policy", file)
    }

    /// A variable of mcpbox's own environment.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Starts mcpbox through another program, such as `unshare`.
    pub fn through(mut self, wrapper: &[&str]) -> Self {
        self.wrapper = wrapper.iter().map(OsString::from).collect();
        self
    }

    pub fn command(self, server: &[impl AsRef<OsStr>]) -> Command {
        let mut words = self.wrapper;
        words.push(self.world.mcpbox.clone().into());
        let mut command = self.world.command(&words[0]);
        command.args(&words[1..]).arg("exec").args(self.flags).arg("--").args(server);
        command.envs(self.env);
        command
    }

    /// Starts `server`, without a handshake.
    pub fn spawn(self, server: &[impl AsRef<OsStr>]) -> Session {
        Session::spawn(self.command(server))
    }

    /// Starts `server` and shakes hands.
    #[track_caller]
    pub fn server(self, server: &[impl AsRef<OsStr>]) -> Session {
        let mut session = self.spawn(server);
        session.initialize();
        session
    }

    /// Starts the fixture, with no arguments, and shakes hands.
    #[track_caller]
    pub fn fixture(self) -> Session {
        let fixture = &self.world.fixture;
        self.server(&[fixture])
    }
}
