//! Times calls to a running server, behind each wrapper.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use mcpbox_testkit::{Log, Reply, Session, Value, json};

use super::Bench;
use super::peers::Peer;
use super::samples::{Samples, take_turns, timed};
use super::table::{self, Unit};
use super::workload::{FILE, TEXT, Workload, request};
use super::wrapper::{PREFIX, Sandbox, Stage, Wrapper};

pub fn measure(bench: &Bench) -> Result<()> {
    for workload in [Workload::Filesystem, Workload::Echo, Workload::LargeResult] {
        let mut wrappers = vec![Wrapper::None, Wrapper::Control, Wrapper::Relay];
        wrappers.push(Wrapper::Exec(Sandbox::Broker));
        if workload == Workload::Filesystem {
            wrappers.extend(bench.peers_of(&[Peer::Sandlock, Peer::Srt]));
        }
        let unit = if workload == Workload::LargeResult { Unit::Milli } else { Unit::Micro };
        table::print(&race(bench, workload, &wrappers)?, unit, &[("bare", 0), ("relay", 2)]);
    }
    Ok(())
}

/// Gives each wrapper's name and times.
pub fn race(
    bench: &Bench,
    workload: Workload,
    wrappers: &[Wrapper],
) -> Result<Vec<(String, Samples)>> {
    let (what, rounds, calls) = match workload {
        Workload::Filesystem => ("`read_text_file` on", 60, 100),
        Workload::LargeResult => ("A 10 MiB result from", 30, 1),
        _ => ("A small call to", 60, 300),
    };
    let (rounds, warm_up) = (bench.rounds(rounds), bench.rounds(20) * calls);
    println!("\n{what} {}: {rounds} rounds of {calls}\n", workload.server_name());
    let mut running: Vec<_> =
        wrappers.iter().map(|it| Running::start(*it, workload, bench)).collect();
    running.iter_mut().try_for_each(|server| server.time(warm_up).map(drop))?;
    let samples = take_turns(&mut running, rounds, |server| server.time(calls))?;
    running.into_iter().zip(samples).map(|(server, times)| Ok((server.finish()?, times))).collect()
}

pub struct Running {
    pub session: Session,
    pub stage: Stage,
    workload: Workload,
    calls: usize,
}

impl Running {
    pub fn start(wrapper: Wrapper, workload: Workload, bench: &Bench) -> Self {
        let stage = Stage::new(wrapper, bench);
        let mut session =
            Session::spawn_with_own_pipes(stage.command(&workload.server(&stage.world)));
        session.initialize();
        Self { session, stage, workload, calls: 0 }
    }

    /// Makes calls one after another. Only writing the request and reading the response are timed.
    pub fn time(&mut self, calls: usize) -> Result<Vec<f64>> {
        let is_served = matches!(self.stage.wrapper, Wrapper::Serve(_));
        let prefix = if is_served { PREFIX } else { "" };
        let (tool, arguments) = self.workload.call(&self.stage.world);
        let params = json!({ "name": format!("{prefix}{tool}"), "arguments": arguments });
        let call = |_| {
            self.calls += 1;
            let id = self.calls + 1;
            let (time, response) = exchange(&mut self.session, &request(id, "tools/call", &params));
            let reply = Reply(serde_json::from_str(&response)?);
            ensure!(reply.0["id"] == id && reply.text().contains(TEXT), "wrong: {response:.500}");
            Ok(time)
        };
        (0..calls).map(call).collect()
    }

    /// Stops the server, checks its log, and returns its name.
    pub fn finish(self) -> Result<String> {
        let world = &self.stage.world;
        self.session.finish();
        if self.stage.sandbox().is_some() {
            let log = world.log();
            let reads = self.workload == Workload::Filesystem;
            check_recorded(&log, self.calls, reads.then(|| log.about(world.path(FILE))))?;
            world.run(&["log", "verify"]).success();
        }
        Ok(self.stage.name())
    }
}

pub fn exchange(session: &mut Session, request: &str) -> (f64, String) {
    timed(|| {
        session.send_bytes(request.as_bytes());
        session.receive_line()
    })
}

/// No figure counts if it was reached by recording less.
pub fn check_recorded(log: &Log, calls: usize, reads: Option<Vec<&Value>>) -> Result<()> {
    log.assert_nothing_blocked_or_lost();
    let kinds = [("call", log.with("type", "call")), ("result", log.with("type", "result"))];
    for (kind, records) in kinds.into_iter().chain(reads.map(|reads| ("file", reads))) {
        let linked: HashSet<_> =
            records.iter().filter_map(|r| r["calls"][0]["n"].as_u64()).collect();
        ensure!(linked.len() == calls, "{} of {calls} calls have a {kind} record", linked.len());
    }
    Ok(())
}
