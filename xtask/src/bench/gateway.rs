//! `serve` beside `exec`, and `call` beside a server that is started for one call.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use mcpbox_testkit::{Value, json};

use super::samples::{take_turns, timed};
use super::table::figure;
use super::workload::{TEXT, Workload, request};
use super::wrapper::{PREFIX, Sandbox, Stage, Wrapper};
use super::{Bench, calls};

pub fn measure(bench: &Bench) -> Result<()> {
    // First, since a client that has read large logs takes longer to fork.
    one_call(bench, Workload::Echo, 60)?;
    one_call(bench, Workload::Filesystem, 20)?;
    for workload in [Workload::Echo, Workload::Filesystem] {
        let pairs =
            Sandbox::available().into_iter().map(|it| [Wrapper::Exec(it), Wrapper::Serve(it)]);
        let floor = [Wrapper::Exec, Wrapper::RelayedExec].map(|it| it(Sandbox::Broker));
        let wrappers: Vec<_> = pairs.chain([floor]).flatten().collect();
        let rows = calls::race(bench, workload, &wrappers)?;
        println!("| Contender | `exec`, µs | `serve`, µs | × `exec` | Spread |");
        println!("|---|--:|--:|--:|--:|");
        for [(_, exec), (name, serve)] in rows.as_chunks().0 {
            let ((low, high), ratio) = (serve.spread_against(exec), serve.median() / exec.median());
            let [exec, serve] = [exec, serve].map(|samples| figure(samples.median()));
            println!("| {name} | {exec} | {serve} | {ratio:.2} | {low:.2} to {high:.2} |");
        }
    }
    Ok(())
}

fn one_call(bench: &Bench, workload: Workload, rounds: usize) -> Result<()> {
    let rounds = bench.rounds(rounds);
    println!("\nOne call of {}, from start to exit: {rounds} rounds\n", workload.server_name());
    let mut wrappers = vec![Wrapper::None, Wrapper::Control];
    wrappers.extend(Sandbox::available().into_iter().map(Wrapper::Exec));
    let mut stages: Vec<_> = wrappers.into_iter().map(|it| Stage::new(it, bench)).collect();
    stages.iter().for_each(|stage| stage.configure(&workload.server(&stage.world)));
    let samples = take_turns(&mut stages, rounds, |stage| {
        let (world, (tool, arguments)) = (&stage.world, workload.call(&stage.world));
        let (time, text) = if stage.sandbox().is_some() {
            let call = ["call", &format!("{PREFIX}{tool}"), "--args", &arguments.to_string()];
            timed(|| {
                Ok(String::from_utf8(world.command(&world.mcpbox).args(call).output()?.stdout)?)
            })
        } else {
            let server = stage.command(&workload.server(world));
            timed(|| by_hand(server, json!({ "name": tool, "arguments": arguments })))
        };
        ensure!(text?.contains(TEXT), "wrong answer");
        Ok(vec![time])
    })?;
    stages.iter().try_for_each(|stage| stage.check_runs("result", rounds))?;
    println!("| Contender | Median, ms | Added, ms |\n|---|--:|--:|");
    for (stage, times) in stages.iter().zip(&samples) {
        let [median, bare] = [times, &samples[0]].map(|times| times.median() / 1e3);
        println!("| {} | {median:.1} | {:.1} |", stage.name(), median - bare);
    }
    Ok(())
}

/// It waits for the exit itself, since the test kit looks only every 10 ms.
fn by_hand(mut command: Command, call: Value) -> Result<String> {
    let mut server =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (mut input, output) = server.stdin.take().zip(server.stdout.take()).context("no pipes")?;
    let info = json!({ "name": "bench", "version": "1" });
    let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info });
    let (mut output, mut responses) = (BufReader::new(output), String::new());
    for line in [request(1, "initialize", &hello), request(2, "tools/call", &call)] {
        input.write_all(line.as_bytes())?;
        output.read_line(&mut responses)?;
    }
    drop(input);
    server.wait()?;
    Ok(responses)
}
