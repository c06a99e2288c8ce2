//! `serve` beside `exec`, and `call` beside a server that is started for one call.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use mcpbox_testkit::{World, json};

use super::contender::{Contender, PREFIX, TEXT, Workload, Wrapper, configure};
use super::samples::Samples;
use super::{Binaries, Sandbox, race};

pub fn measure(binaries: &Binaries, quick: bool) -> Result<()> {
    for workload in Workload::ALL {
        let wrappers = Sandbox::available().into_iter();
        let wrappers = wrappers.flat_map(|it| [Wrapper::Mcpbox(it), Wrapper::Serve(it)]);
        let contenders = wrappers.map(|it| Contender::start(it, workload, binaries)).collect();
        let rows = race(workload, contenders, quick)?;
        println!("| Contender | `exec`, µs | `serve`, µs | × `exec` | By round, middle half |");
        println!("|---|--:|--:|--:|--:|");
        for [(name, exec), (_, serve)] in rows.as_chunks().0 {
            let ((low, high), exec, serve) =
                (serve.spread_against(exec), exec.median(), serve.median());
            println!(
                "| {name} | {exec:.1} | {serve:.1} | {:.2} | {low:.2} to {high:.2} |",
                serve / exec
            );
        }
    }
    Workload::ALL.into_iter().try_for_each(|workload| one_call(workload, binaries, quick))
}

fn one_call(workload: Workload, binaries: &Binaries, quick: bool) -> Result<()> {
    let rounds = if quick { 5 } else { 60 };
    println!("\n{}, from start to exit: {rounds} rounds\n", workload.title());
    let sandboxes = [None].into_iter().chain(Sandbox::available().into_iter().map(Some));
    let mut contenders: Vec<_> =
        sandboxes.map(|it| (it, binaries.world(it), Samples::default())).collect();
    for (sandbox, world, _) in &contenders {
        world.write("project/a.txt", TEXT);
        sandbox.iter().for_each(|sandbox| configure(world, &workload.server(world), *sandbox));
    }
    for _ in 0..rounds {
        for (sandbox, world, samples) in &mut contenders {
            let start = Instant::now();
            let text = if sandbox.is_some() {
                by_mcpbox(workload, world)?
            } else {
                by_hand(workload, world)?
            };
            samples.add_round(vec![start.elapsed().as_secs_f64() * 1e6]);
            ensure!(text.contains(TEXT), "wrong answer: {text}");
        }
    }
    println!("| Contender | Median, ms | Added, ms |\n|---|--:|--:|");
    let bare = contenders[0].2.median() / 1e3;
    for (sandbox, world, samples) in &contenders {
        let (name, median) =
            (sandbox.map_or("bare".into(), |it| it.name(&world.log())), samples.median() / 1e3);
        println!("| {name} | {median:.1} | {:.1} |", median - bare);
    }
    Ok(())
}

/// These two wait for the exit themselves, since the test kit looks only every 10 ms.
fn by_hand(workload: Workload, world: &World) -> Result<String> {
    let [program, argument] = workload.server(world);
    let (tool, arguments) = workload.call(&world.path("project/a.txt"));
    let mut command = world.command(program);
    command.arg(argument).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut server = command.spawn()?;
    let (mut input, output) = server.stdin.take().zip(server.stdout.take()).context("no pipes")?;
    let info = json!({ "name": "bench", "version": "1" });
    let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info });
    let call = json!({ "name": tool, "arguments": arguments });
    let (mut output, mut responses) = (BufReader::new(output), String::new());
    for (method, params) in [("initialize", hello), ("tools/call", call)] {
        let request = json!({ "jsonrpc": "2.0", "id": method, "method": method, "params": params });
        input.write_all(format!("{request}\n").as_bytes())?;
        output.read_line(&mut responses)?;
    }
    drop(input);
    server.wait()?;
    Ok(responses)
}

fn by_mcpbox(workload: Workload, world: &World) -> Result<String> {
    let (tool, arguments) = workload.call(&world.path("project/a.txt"));
    let call = ["call", &format!("{PREFIX}{tool}"), "--args", &arguments.to_string()];
    Ok(String::from_utf8(world.command(&world.mcpbox).args(call).output()?.stdout)?)
}
