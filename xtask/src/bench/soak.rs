//! One long run, and the commands that read its log, beside a run a tenth as long.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use mcpbox_testkit::{User, World, json};

use super::Bench;
use super::footprint::megabytes;
use super::samples::timed;
use super::table::figure;
use super::workload::{TEXT, Workload, request};

const AT_ONCE: usize = 4;
/// A command that held the log would need several times this.
const MEMORY_CAP: usize = 32 << 20;
const READERS: [&str; 4] = ["log --json", "log", "log verify", "report"];

pub fn measure(bench: &Bench) -> Result<()> {
    let calls = if bench.is_quick { 100_000 } else { 1_000_000 };
    println!("\nLong runs, whose readers get {} MiB of memory\n", MEMORY_CAP >> 20);
    let (short, long) = (run(bench, calls / 10)?, run(bench, calls)?);
    println!("| Measure | {} calls | {calls} calls | Ratio |\n|---|--:|--:|--:|", calls / 10);
    for ((name, short), (_, long)) in short.into_iter().zip(long) {
        println!("| {name} | {} | {} | {:.1} |", figure(short), figure(long), long / short);
    }
    Ok(())
}

fn run(bench: &Bench, calls: usize) -> Result<Vec<(String, f64)>> {
    let world = bench.world(User::Ordinary);
    let launch = world.exec().engine("broker").env("MCPBOX_JOB", "soak");
    let mut session = launch.server(&Workload::Echo.server(&world));
    let params = json!({ "name": "echo", "arguments": { "text": TEXT } });
    let (time, answered) = timed(|| {
        (0..calls).step_by(AT_ONCE).all(|first| {
            let ids = first + 2..first + 2 + AT_ONCE;
            session.send_bytes(
                String::from_iter(ids.map(|id| request(id, "tools/call", &params))).as_bytes(),
            );
            (0..AT_ONCE).all(|_| session.receive_line().contains(TEXT))
        })
    });
    ensure!(answered, "a call got a wrong answer");
    let mut figures = vec![
        ("The calls, s".into(), time / 1e6),
        ("Peak resident memory, MB".into(), megabytes(session.pid(), "VmHWM")?),
    ];
    session.finish();
    for kind in ["call", "result", "lost"] {
        let records = read(&world, &format!("log --json --type {kind}"))?;
        ensure!(records == if kind == "lost" { 0 } else { calls }, "{records} {kind} records");
    }
    for reader in READERS {
        let (time, lines) = timed(|| read(&world, reader));
        ensure!(lines? > 0, "`{reader}` printed nothing");
        figures.push((format!("`mcpbox {reader}`, s"), time / 1e6));
    }
    Ok(figures)
}

/// Gives the number of lines that it printed.
fn read(world: &World, words: &str) -> Result<usize> {
    let mut command = world.command("prlimit");
    command.arg(format!("--data={MEMORY_CAP}")).arg(&world.mcpbox).args(words.split(' '));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let lines = BufReader::new(child.stdout.take().context("no pipe")?).split(b'\n').count();
    ensure!(child.wait()?.success(), "`mcpbox {words}` failed");
    Ok(lines)
}
