//! Resident memory after some calls, and wake-ups while nothing happens.

use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};

use super::Bench;
use super::calls::Running;
use super::workload::Workload;
use super::wrapper::{Sandbox, Wrapper};

const CALLS: usize = 500;
/// Until the last records and the trust score are written.
const SETTLING: Duration = Duration::from_secs(3);

pub fn measure(bench: &Bench) -> Result<()> {
    // Longer than the 10 s between a log's signatures.
    let idle = Duration::from_secs(if bench.is_quick { 2 } else { 15 });
    println!("\nAfter {CALLS} small calls, and then {} s of nothing\n", idle.as_secs());
    let mut wrappers: Vec<_> = Sandbox::ALL.into_iter().map(Wrapper::Exec).collect();
    wrappers.push(Wrapper::Serve(Sandbox::Broker));
    let mut servers: Vec<_> =
        wrappers.iter().map(|it| Running::start(*it, Workload::Echo, bench)).collect();
    servers.iter_mut().try_for_each(|server| server.time(CALLS).map(drop))?;
    thread::sleep(SETTLING);

    let mut processes = Vec::new();
    for Running { session, stage, .. } in &servers {
        let is_gateway = matches!(stage.wrapper, Wrapper::Serve(_));
        processes
            .push((if is_gateway { "`serve` itself".into() } else { stage.name() }, session.pid()));
        processes.extend(stage.daemon.iter().map(|it| ("The daemon".into(), it.process().pid())));
    }
    let before = processes.iter().map(|(_, pid)| switches(*pid)).collect::<Result<Vec<_>>>()?;
    thread::sleep(idle);
    println!("| Process | Resident, MB | Of that its own, MB | Wake-ups |\n|---|--:|--:|--:|");
    for ((name, pid), before) in processes.iter().zip(before) {
        let (all, own) = (megabytes(*pid, "VmRSS")?, megabytes(*pid, "RssAnon")?);
        println!("| {name} | {all:.1} | {own:.1} | {} |", switches(*pid)? - before);
    }
    servers.into_iter().try_for_each(|server| server.finish().map(drop))
}

/// `field` is a size in the process's `status` file.
pub fn megabytes(pid: u32, field: &str) -> Result<f64> {
    Ok(number(&fs::read_to_string(format!("/proc/{pid}/status"))?, field)? as f64 * 1.024e-3)
}

/// How often any of its threads has left a CPU.
fn switches(pid: u32) -> Result<i64> {
    let of_thread = |thread: std::io::Result<fs::DirEntry>| {
        let status = fs::read_to_string(thread?.path().join("status"))?;
        Ok(number(&status, "voluntary_ctxt_switches")?
            + number(&status, "nonvoluntary_ctxt_switches")?)
    };
    fs::read_dir(format!("/proc/{pid}/task"))?.map(of_thread).sum()
}

fn number(status: &str, field: &str) -> Result<i64> {
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    Ok(value.with_context(|| format!("no {field}"))?.trim().trim_end_matches(" kB").parse()?)
}
