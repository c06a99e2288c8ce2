//! Other sandboxes, each run as its own documentation says.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use mcpbox_testkit::{User, World, json, servers};

use super::Bench;
use super::workload::{Workload, request};
use crate::cache;

/// Its package has a library and no command.
const SANDLOCK: &str = "import sys, sandlock
system = ['/usr', '/lib', '/lib64', '/bin', '/etc', '/proc', '/dev']
box = sandlock.Sandbox(fs_readable=system + sys.argv[1:3], fs_writable=sys.argv[3:4])
sys.exit(box.run_interactive(sys.argv[4:]))";

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    Sandlock,
    Srt,
}

impl Peer {
    /// Those that install and work here. It says why each other one is left out.
    pub fn available(bench: &Bench) -> Vec<Self> {
        let works = |peer: &Self| {
            let outcome = peer.install().and_then(|()| peer.try_out(bench));
            outcome.inspect_err(|why| println!("{} is left out: {why:#}", peer.name())).is_ok()
        };
        [Self::Sandlock, Self::Srt].into_iter().filter(works).collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sandlock => "sandlock",
            Self::Srt => "srt",
        }
    }

    fn install(self) -> Result<()> {
        match self {
            Self::Sandlock => cache::virtualenv("sandlock", &["sandlock==0.9.0"]),
            Self::Srt => cache::npm("srt", &["@anthropic-ai/sandbox-runtime@0.0.78"]),
        }
    }

    fn try_out(self, bench: &Bench) -> Result<()> {
        let world = bench.world(User::Ordinary);
        let greeting = world.write("greeting", request(1, "initialize", &json!({})));
        let mut command = self.command(&world, &Workload::Echo.server(&world));
        command.stdin(File::open(greeting)?).stdout(Stdio::piped()).stderr(Stdio::null());
        let (mut child, mut answer) = (command.spawn()?, String::new());
        BufReader::new(child.stdout.take().context("no pipe")?).read_line(&mut answer)?;
        child.wait()?;
        ensure!(answer.contains("protocolVersion"), "no server answers behind {command:?}");
        Ok(())
    }

    pub fn command(self, world: &World, server: &[OsString]) -> Command {
        let cached = |program| world.command(servers::installed(program));
        let mut command;
        match self {
            Self::Sandlock => {
                command = cached("sandlock/bin/python");
                let folders = [servers::cache(), world.path("server"), world.project.clone()];
                command.args(["-c", SANDLOCK]).args(folders).args(server);
            }
            Self::Srt => {
                let files = json!({ "denyRead": [], "allowWrite": [world.project, world.home], "denyWrite": [] });
                let network = json!({ "allowedDomains": [], "deniedDomains": [] });
                let settings = json!({ "filesystem": files, "network": network });
                world.write("home/.srt-settings.json", settings.to_string());
                command = cached("srt/node_modules/.bin/srt");
                command.arg("--").args(server);
            }
        }
        command
    }
}
