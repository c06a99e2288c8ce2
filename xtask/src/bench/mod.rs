//! Times tool calls in interleaved rounds. `docs/performance.md` gives the method.

mod contender;
mod guard;
mod job;
mod network;
mod samples;
mod shim;

use std::fs;
use std::path::PathBuf;
use std::thread;

use anyhow::Result;
use mcpbox_testkit::{Log, User, World};

use crate::cargo::{self, Profile};
use crate::{cache, system};
use contender::{Contender, Workload, Wrapper};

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

pub fn run(quick: bool, only_guard: bool, only_job: bool) -> Result<()> {
    if cfg!(debug_assertions) {
        // A slow client would add the same time to every contender, and flatter every ratio.
        let again = ["run", "--release", "--package", "xtask", "--example", "xtask", "--", "bench"];
        let flags = [
            quick.then_some("--quick"),
            only_guard.then_some("--guard"),
            only_job.then_some("--job"),
        ];
        return crate::run(cargo::command().args(again).args(flags.into_iter().flatten()));
    }
    system::require(&[system::BUILD, system::NODE, system::BENCH])?;
    cache::node()?;
    let binaries = Binaries {
        mcpbox: cargo::build_mcpbox(Profile::Release)?,
        fixture: cargo::build_fixture(Profile::Release)?,
    };
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    println!("Linux {}, {} processors", kernel.trim(), thread::available_parallelism()?);
    if only_job {
        return job::measure(&binaries, quick);
    }
    if only_guard {
        return guard::measure(&binaries, quick);
    }
    if User::current() != User::Root {
        println!("mcpbox with eBPF is left out: run this as root");
    }
    for workload in [Workload::Echo, Workload::Filesystem] {
        measure(workload, &binaries, quick)?;
    }
    network::measure(&binaries, quick)?;
    shim::measure(&binaries, quick)?;
    guard::measure(&binaries, quick)?;
    job::measure(&binaries, quick)
}

fn measure(workload: Workload, binaries: &Binaries, quick: bool) -> Result<()> {
    let (rounds, warm_up) = if quick { (6, 100) } else { (60, 2000) };
    let calls = workload.calls_in_a_round();
    println!("\n{}: {rounds} rounds of {calls} calls\n", workload.title());

    let mut contenders = start_all(workload, binaries);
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
    let rows: Vec<_> = contenders.into_iter().map(Contender::finish).collect::<Result<_>>()?;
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
