//! Times tool calls in interleaved rounds. `docs/performance.md` gives the method.

mod contender;
mod fleet;
mod gateway;
mod guard;
mod job;
mod network;
mod samples;
mod shim;

use std::fs;
use std::path::PathBuf;
use std::thread;

use anyhow::Result;
use clap::ValueEnum;
use mcpbox_testkit::{Log, User, World};

use crate::cargo::{self, Profile};
use crate::{cache, system};
use contender::{Contender, Workload, Wrapper};
use samples::Samples;

struct Binaries {
    mcpbox: PathBuf,
    fixture: PathBuf,
}

impl Binaries {
    fn world(&self, sandbox: Option<Sandbox>) -> World {
        let user = sandbox.map_or(User::current(), |sandbox| sandbox.user);
        World::with_binaries(user, &self.mcpbox, &self.fixture)
    }
}

/// One way to run mcpbox.
#[derive(Clone, Copy)]
struct Sandbox {
    user: User,
    engine: &'static str,
}

impl Sandbox {
    fn available() -> Vec<Self> {
        let root = (User::current() == User::Root).then_some((User::Root, "auto"));
        let all = root.into_iter().chain([(User::Ordinary, "broker")]);
        all.map(|(user, engine)| Self { user, engine }).collect()
    }

    /// What it turned out to be, from its log.
    fn name(self, log: &Log) -> String {
        let field = |name: &str| log.start()[name].as_str().unwrap_or("unknown");
        let user = if self.user == User::Root { "root" } else { "user" };
        format!("mcpbox, {user}, recorder: {}, gate: {}", field("recorder"), field("gate"))
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Part {
    /// Calls through `exec`, beside a bare server, a byte relay and bubblewrap
    Calls,
    /// Connections on loopback
    Network,
    /// `serve` and `call`
    Gateway,
    /// 200 sandboxes on one daemon
    Fleet,
    /// A shell's stand-in
    Shim,
    /// Tool rules, scanning and redaction
    Rules,
    /// A job of 1,000 short processes under `guard`
    Job,
}

/// No part means all of them.
pub fn run(quick: bool, parts: &[Part]) -> Result<()> {
    if cfg!(debug_assertions) {
        // A slow client would add the same time to every contender, and flatter every ratio.
        let again = ["run", "--release", "--package", "xtask", "--example", "xtask", "--"];
        return crate::run(cargo::command().args(again).args(std::env::args_os().skip(1)));
    }
    system::require(&[system::BUILD, system::NODE, system::BENCH])?;
    cache::node()?;
    let binaries = Binaries {
        mcpbox: cargo::build_mcpbox(Profile::Release)?,
        fixture: cargo::build_fixture(Profile::Release)?,
    };
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    println!("Linux {}, {} processors", kernel.trim(), thread::available_parallelism()?);
    if User::current() != User::Root {
        println!("mcpbox with eBPF is left out: run this as root");
    }
    let parts = if parts.is_empty() { Part::value_variants() } else { parts };
    parts.iter().try_for_each(|part| match part {
        Part::Calls => Workload::ALL.into_iter().try_for_each(|it| measure(it, &binaries, quick)),
        Part::Network => network::measure(&binaries, quick),
        Part::Gateway => gateway::measure(&binaries, quick),
        Part::Fleet => fleet::measure(&binaries, quick),
        Part::Shim => shim::measure(&binaries, quick),
        Part::Rules => guard::measure(&binaries, quick),
        Part::Job => job::measure(&binaries, quick),
    })
}

/// Gives each contender's name and times.
fn race(
    workload: Workload,
    mut contenders: Vec<Contender>,
    quick: bool,
) -> Result<Vec<(String, Samples)>> {
    let (rounds, warm_up) = if quick { (6, 100) } else { (60, 2000) };
    let calls = workload.calls_in_a_round();
    println!("\n{}: {rounds} rounds of {calls} calls\n", workload.title());
    for contender in &mut contenders {
        contender.time(warm_up)?;
    }
    let count = contenders.len();
    for round in 0..rounds {
        // Each contender takes each place in the order, so that drift favours none.
        for place in 0..count {
            let contender = &mut contenders[(round + place) % count];
            let times = contender.time(calls)?;
            contender.samples.add_round(times);
        }
    }
    contenders.into_iter().map(Contender::finish).collect()
}

fn measure(workload: Workload, binaries: &Binaries, quick: bool) -> Result<()> {
    let rows = race(workload, start_all(workload, binaries), quick)?;
    let (bare, relay) = (&rows[0].1, &rows[2].1);
    println!(
        "| {:52} | Median, µs | p99, µs | × bare | × relay | × bare by round, middle half |",
        "Contender"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    for (name, samples) in &rows {
        let (low, high) = samples.spread_against(bare);
        println!(
            "| {name:52} | {:10.1} | {:7.1} | {:6.2} | {:7.2} | {low:20.2} to {high:.2} |",
            samples.median(),
            samples.p99(),
            samples.median() / bare.median(),
            samples.median() / relay.median(),
        );
    }
    Ok(())
}

fn start_all(workload: Workload, binaries: &Binaries) -> Vec<Contender> {
    let mut wrappers = vec![Wrapper::None, Wrapper::Control, Wrapper::Relay];
    match contender::try_bubblewrap() {
        Ok(()) => wrappers.push(Wrapper::Bubblewrap),
        Err(error) => println!("bubblewrap is left out: {error:#}\n"),
    }
    wrappers.extend(Sandbox::available().into_iter().map(Wrapper::Mcpbox));
    wrappers.push(Wrapper::Mcpbox(Sandbox { user: User::Ordinary, engine: "landlock" }));
    wrappers.into_iter().map(|wrapper| Contender::start(wrapper, workload, binaries)).collect()
}
