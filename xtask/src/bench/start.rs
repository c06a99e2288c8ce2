//! Times a server from its launch to its first response.

use anyhow::Result;
use mcpbox_testkit::Session;

use super::Bench;
use super::peers::Peer;
use super::samples::{take_turns, timed};
use super::table::{self, Unit};
use super::workload::Workload;
use super::wrapper::{Sandbox, Stage, Wrapper};

pub fn measure(bench: &Bench) -> Result<()> {
    for (workload, rounds) in
        [(Workload::Echo, 40), (Workload::Filesystem, 20), (Workload::Python, 15)]
    {
        let rounds = bench.rounds(rounds);
        println!("\nStart to first response of {}: {rounds} rounds\n", workload.server_name());
        let fits = |peer: &&Peer| workload == Workload::Echo || **peer == Peer::Bubblewrap;
        let mut wrappers = vec![Wrapper::None, Wrapper::Control];
        wrappers.extend(bench.peers().iter().filter(fits).copied().map(Wrapper::Peer));
        wrappers.extend(Sandbox::available().into_iter().map(Wrapper::Exec));
        let mut stages: Vec<_> = wrappers.iter().map(|it| Stage::new(*it, bench)).collect();
        let start = |stage: &mut Stage| {
            let command = stage.command(&workload.server(&stage.world));
            let (time, session) = timed(|| {
                let mut session = Session::spawn(command);
                session.initialize();
                session
            });
            stage.stop(session);
            Ok(vec![time])
        };
        // The first start also makes the log's key and the private folders.
        take_turns(&mut stages, 1, start)?;
        let samples = take_turns(&mut stages, rounds, start)?;
        stages.iter().try_for_each(|stage| stage.check_runs("run_end", rounds + 1))?;
        let mut bases = vec![("bare", 0)];
        let bubblewrap = wrappers.iter().position(|it| *it == Wrapper::Peer(Peer::Bubblewrap));
        bases.extend(bubblewrap.map(|row| ("bubblewrap", row)));
        let rows: Vec<_> = stages.iter().map(Stage::name).zip(samples).collect();
        table::print(&rows, Unit::Milli, &bases);
    }
    Ok(())
}
