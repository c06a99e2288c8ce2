//! Times single syscalls, inside a sandbox and beside one.

use anyhow::{Context, Result, ensure};
use mcpbox_testkit::{Session, json};

use super::Bench;
use super::samples::take_turns;
use super::table::{self, Unit};
use super::workload::{FILE, TEXT};
use super::wrapper::{Sandbox, Stage, Wrapper};

const OPENS_IN_A_CALL: usize = 1000;
const SYSCALLS_IN_A_ROUND: usize = 200_000;

pub fn measure(bench: &Bench) -> Result<()> {
    inside(bench)?;
    outside(bench)
}

fn start(wrapper: Wrapper, bench: &Bench) -> (Session, Stage) {
    let stage = Stage::new(wrapper, bench);
    stage.world.write(FILE, TEXT);
    let mut session = Session::spawn(stage.command(&[stage.world.fixture.clone().into()]));
    session.initialize();
    (session, stage)
}

/// The fixture holds the clock, so the call's own cost is left out.
fn time(session: &mut Session, path: Option<std::path::PathBuf>, times: usize) -> Result<Vec<f64>> {
    let reply = session.call("time", json!({ "path": path, "times": times }));
    Ok(vec![reply.value().as_f64().context("no time")?])
}

fn inside(bench: &Bench) -> Result<()> {
    let rounds = bench.rounds(60);
    println!("\nopen and close of a file granted for life: {rounds} rounds of {OPENS_IN_A_CALL}\n");
    let mut wrappers = vec![Wrapper::None, Wrapper::Control];
    wrappers.extend(Sandbox::ALL.into_iter().map(Wrapper::ExecForLife));
    let mut servers: Vec<_> = wrappers.into_iter().map(|it| start(it, bench)).collect();
    let samples = take_turns(&mut servers, rounds, |(session, stage)| {
        time(session, Some(stage.world.path(FILE)), OPENS_IN_A_CALL)
    })?;
    let mut rows = Vec::new();
    for ((session, stage), samples) in servers.into_iter().zip(samples) {
        session.finish();
        if stage.sandbox().is_some() {
            let log = stage.world.log();
            let reads = log.about(stage.world.path(FILE));
            let recorded: u64 = reads.iter().filter_map(|read| read["count"].as_u64()).sum();
            ensure!(
                recorded as usize == rounds * OPENS_IN_A_CALL,
                "{recorded} opens have a record"
            );
        }
        rows.push((stage.name(), samples));
    }
    table::print(&rows, Unit::Micro, &[("bare", 0)]);
    Ok(())
}

fn outside(bench: &Bench) -> Result<()> {
    let rounds = bench.rounds(30);
    let (mut outsider, stage) = start(Wrapper::None, bench);
    let names = ["No probes", "No probes again (control)", "Probes attached"];
    for (what, path) in [("getppid", None), ("open and close", Some(stage.world.path(FILE)))] {
        println!("\n{what}, outside any sandbox: {rounds} rounds of {SYSCALLS_IN_A_ROUND}\n");
        let samples = take_turns(&mut [false, false, true], rounds, |has_probes| {
            let neighbour = has_probes.then(|| start(Wrapper::Exec(Sandbox::Root), bench));
            let times = time(&mut outsider, path.clone(), SYSCALLS_IN_A_ROUND);
            neighbour.into_iter().for_each(|(session, _stage)| drop(session.finish()));
            times
        })?;
        let rows: Vec<_> = names.into_iter().zip(samples).collect();
        table::print(&rows, Unit::Micro, &[("none", 0)]);
    }
    Ok(())
}
