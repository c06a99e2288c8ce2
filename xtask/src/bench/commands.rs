//! The time and memory of `learn` and `install`, at a usual size and at ten times that.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use mcpbox_testkit::{User, World, json};

use super::Bench;
use super::samples::timed;
use super::table::figure;
use super::workload::{TEXT, Workload};

/// Gives the command's words.
type Case = fn(&World, usize) -> &'static [&'static str];

const CASES: [(&str, usize, Case); 2] = [
    ("`learn`, from this many calls", 5000, learn),
    ("`install`, in a config of this many kB", 2000, install),
];

pub fn measure(bench: &Bench) -> Result<()> {
    println!("\nTen times the input\n");
    println!("| Command | Size | Time, s | Peak memory, MB |\n|---|--:|--:|--:|");
    for (name, usual, case) in CASES {
        for size in [usual, 10 * usual] {
            let world = bench.world(User::Ordinary);
            let mut command = world.command("/usr/bin/time");
            command.arg("--format=%M").arg(&world.mcpbox).args(case(&world, size));
            let (time, output) = timed(|| command.stdout(Stdio::null()).output());
            let (output, seconds) = (output?, figure(time / 1e6));
            let said = String::from_utf8_lossy(&output.stderr);
            ensure!(output.status.success(), "{said}");
            let peak: f64 = said.lines().last().context("no figure")?.parse()?;
            println!("| {name} | {size} | {seconds} | {} |", figure(peak * 1.024e-3));
        }
    }
    Ok(())
}

fn learn(world: &World, calls: usize) -> &'static [&'static str] {
    let file = |n| world.write(format!("project/{}/{n}.txt", n % 50), TEXT);
    let files = Vec::from_iter((0..1000).map(file));
    let launch = world.exec().flag("--name", "files");
    let mut session = launch.server(&Workload::Filesystem.server(world));
    for path in files.iter().cycle().take(calls) {
        assert_eq!(session.call("read_text_file", json!({ "path": path })).text(), TEXT);
    }
    session.finish();
    &["learn", "--server", "files"]
}

/// Claude Code's, which grows by the history of each project.
fn install(world: &World, kilobytes: usize) -> &'static [&'static str] {
    let history = Vec::from_iter((0..100).map(|n| json!({ "display": TEXT, "time": n })));
    let project = json!({ "history": history, "mcpServers": {} });
    let count = kilobytes * 1000 / format!("{:#}", json!({ "a": { "b": project } })).len();
    let projects = (0..count).map(|n| (format!("/work/{n}"), project.clone()));
    let servers = json!({ "notes": { "command": world.fixture } });
    let config = json!({ "projects": serde_json::Map::from_iter(projects), "mcpServers": servers });
    world.write("home/.claude.json", format!("{config:#}"));
    &["install", "--strict"]
}
