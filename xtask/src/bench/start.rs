//! Times a server from its launch to its first list of tools.

use anyhow::{Result, ensure};
use mcpbox_testkit::{Session, json, offline, servers};

use super::Bench;
use super::peers::Peer;
use super::samples::{Samples, take_turns, timed};
use super::table::{self, Unit};
use super::workload::Workload;
use super::wrapper::{Sandbox, Stage, Wrapper};
use crate::catalog::case::search_path;

/// A bare launcher is at its quickest when it asks no registry.
const OFFLINE: &[&str] = &["npm_config_offline", "UV_OFFLINE"];

pub fn measure(bench: &Bench) -> Result<()> {
    for workload in [Workload::Npx, Workload::Uvx, Workload::Filesystem, Workload::Python] {
        let rounds = bench.rounds(20);
        println!("\nStart to first tool list of {}: {rounds} rounds\n", workload.server_name());
        let mut wrappers = vec![Wrapper::None, Wrapper::Control, Wrapper::Exec(Sandbox::Broker)];
        wrappers.extend(bench.peers_of(&[Peer::Srt]));
        let mut stages: Vec<_> = wrappers.iter().map(|it| Stage::new(*it, bench)).collect();
        for stage in &stages {
            // srt would keep a launcher from its registry.
            let filler = if stage.sandbox().is_some() { stage.wrapper } else { Wrapper::None };
            start(stage, filler, workload, &[])?;
        }
        let mut samples: Result<Vec<Samples>> = Ok(Vec::new());
        offline(|| {
            let time = |stage: &mut Stage| {
                let variables = if stage.sandbox().is_some() { &[] } else { OFFLINE };
                Ok(vec![start(stage, stage.wrapper, workload, variables)?])
            };
            samples = take_turns(&mut stages, 1, time)
                .and_then(|_| take_turns(&mut stages, rounds, time));
        });
        stages.iter().try_for_each(|stage| stage.check_runs("peer", 2 * (rounds + 2)))?;
        let rows: Vec<_> = stages.iter().map(Stage::name).zip(samples?).collect();
        table::print(&rows, Unit::Milli, &[("bare", 0)]);
    }
    Ok(())
}

fn start(stage: &Stage, wrapper: Wrapper, workload: Workload, variables: &[&str]) -> Result<f64> {
    let mut command = stage.behind(wrapper, &workload.server(&stage.world));
    command.env("PATH", search_path()).envs(servers::registry_settings());
    command.envs(variables.iter().map(|name| (name, "true")));
    let (time, (session, list)) = timed(|| {
        let mut session = Session::spawn(command);
        session.initialize();
        let list = session.request("tools/list", json!({}));
        (session, list)
    });
    ensure!(list.0["result"]["tools"][0].is_object(), "wrong: {list:?}");
    session.finish();
    Ok(time)
}
