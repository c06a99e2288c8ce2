//! Times mcpbox in interleaved rounds. `docs/operate/performance.md` gives the method.

mod api;
mod calls;
mod commands;
mod files;
mod fleet;
mod footprint;
mod gateway;
mod growth;
mod job;
mod network;
mod peers;
mod rules;
mod samples;
mod shim;
mod soak;
mod start;
mod syscalls;
mod table;
mod workload;
mod wrapper;

use std::path::PathBuf;
use std::sync::OnceLock;
use std::{fs, thread};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use mcpbox_testkit::{User, World};

use crate::cargo::{self, Profile};
use crate::system;
use peers::Peer;
use wrapper::Wrapper;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Part {
    /// From a launch to the first list of tools
    Start,
    /// Calls through `exec`, beside a bare server, a byte relay and other sandboxes
    Calls,
    /// Calls through `serve`
    Gateway,
    /// tar, cp and rsync of many files, beside a listener that judges nothing
    Copies,
    /// git, a search, repomix and a browser
    Servers,
    /// Requests with a hidden key, and a large download
    Api,
    /// One open in a sandbox, and one syscall outside
    Syscalls,
    /// Resident memory, and wake-ups while idle
    Footprint,
    /// Ten times the message size, grants, tools and calls in flight
    Growth,
    /// `learn` and `install`, on ten times the input
    Commands,
    /// A run of 1,000,000 calls, and reading its log
    Soak,
    /// Connections on loopback
    Network,
    /// 200 sandboxes on one daemon
    Fleet,
    /// A shell's stand-in
    Shim,
    /// Tool rules, scanning and redaction
    Rules,
    /// A job of 1,000 short processes under `guard`
    Job,
}

struct Bench {
    mcpbox: PathBuf,
    fixture: PathBuf,
    is_quick: bool,
    peers: OnceLock<Vec<Peer>>,
}

impl Bench {
    fn world(&self, user: User) -> World {
        World::with_binaries(user, &self.mcpbox, &self.fixture)
    }

    fn rounds(&self, in_full: usize) -> usize {
        if self.is_quick { in_full.div_ceil(10).max(3) } else { in_full }
    }

    /// Those of them that work here.
    fn peers_of(&self, wanted: &[Peer]) -> Vec<Wrapper> {
        let peers = self.peers.get_or_init(|| Peer::available(self)).iter().copied();
        peers.filter(|peer| wanted.contains(peer)).map(Wrapper::Peer).collect()
    }
}

/// No part means all of them.
pub fn run(is_quick: bool, parts: &[Part]) -> Result<()> {
    if cfg!(debug_assertions) {
        // A slow client would add the same time to every contender, and flatter every ratio.
        let again = ["run", "--release", "--package", "xtask", "--example", "xtask", "--"];
        return crate::run(cargo::command().args(again).args(std::env::args_os().skip(1)));
    }
    ensure!(User::current() == User::Root, "making a network namespace needs root");
    crate::set_up_tests()?;
    system::require(&[system::BENCH])?;
    let bench = Bench {
        mcpbox: cargo::build_mcpbox(Profile::Release)?,
        fixture: cargo::build_fixture(Profile::Release)?,
        is_quick,
        peers: OnceLock::new(),
    };
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    println!("Linux {}, {} processors", kernel.trim(), thread::available_parallelism()?);
    let parts = if parts.is_empty() { Part::value_variants() } else { parts };
    parts.iter().try_for_each(|part| match part {
        Part::Calls => calls::measure(&bench),
        Part::Start => start::measure(&bench),
        Part::Copies => files::measure_copies(&bench),
        Part::Servers => files::measure_servers(&bench),
        Part::Commands => commands::measure(&bench),
        Part::Syscalls => syscalls::measure(&bench),
        Part::Footprint => footprint::measure(&bench),
        Part::Growth => growth::measure(&bench),
        Part::Soak => soak::measure(&bench),
        Part::Network => network::measure(&bench),
        Part::Api => api::measure(&bench),
        Part::Gateway => gateway::measure(&bench),
        Part::Fleet => fleet::measure(&bench),
        Part::Shim => shim::measure(&bench),
        Part::Rules => rules::measure(&bench),
        Part::Job => job::measure(&bench),
    })
}
