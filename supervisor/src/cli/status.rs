//! `mcpbox status`.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::print;
use super::terminal::note;
use crate::audit::masked_command;
use crate::clients::config::{self, Configured};
use crate::clients::detect::{Detector, invocation};
use crate::clients::running::{self, Unwrapped};
use crate::control::Daemon;
use crate::control::messages::LiveRun;
use crate::dirs::Dirs;
use crate::text::{plural, printable};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcpbox status --unwrapped")]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// List the configured and the running servers that are outside mcpbox
    #[arg(long)]
    unwrapped: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let dirs = Dirs::from_env()?;
    print(&if args.unwrapped { outside(&dirs, args.json)? } else { live(&dirs, args.json)? })?;
    Ok(ExitCode::SUCCESS)
}

fn live(dirs: &Dirs, as_json: bool) -> Result<String> {
    let mut runs = running::live_runs(&dirs.state)?;
    match Daemon::find().and_then(|daemon| daemon.map_or(Ok(Vec::new()), |daemon| daemon.runs())) {
        Ok(mut others) => {
            others.retain(|it| runs.iter().all(|own| (&own.run, own.uid) != (&it.run, it.uid)));
            runs.extend(others);
        }
        Err(error) => note(&format!("{error:#}")),
    }
    if as_json {
        return Ok(format!("{}\n", json!({ "runs": runs })));
    }
    if runs.is_empty() {
        return Ok(
            "No server is running under mcpbox. Add --unwrapped to look outside it.\n".into()
        );
    }
    let row = |LiveRun { server, run, pid, uid, engine, mode, calls, blocked, .. }| {
        [
            server,
            pid.to_string(),
            engine,
            mode,
            calls.to_string(),
            blocked.to_string(),
            run,
            uid.to_string(),
        ]
    };
    let titles = ["SERVER", "PID", "ENGINE", "MODE", "CALLS", "BLOCKED", "RUN", "UID"];
    Ok(table(titles, runs.into_iter().map(row)))
}

fn outside(dirs: &Dirs, as_json: bool) -> Result<String> {
    let cwd = invocation(dirs, Vec::new()).cwd;
    let (mut configured, errors) = config::configured(&dirs.home, &cwd);
    let inspected = configured.iter().filter(|it| it.is_only_inspected && !it.is_disabled).count();
    if inspected > 0 {
        let servers = plural(inspected as u64, "server");
        note(&format!("not listed: {servers} with --engine none, inspected but not confined"));
    }
    configured.retain(|server| !server.is_wrapped && !server.is_disabled);
    errors.iter().for_each(|error| note(&format!("{error:#}")));
    let running = running::unwrapped(&Detector::load(dirs, &cwd)?, &dirs.home)?;
    if as_json {
        let entry = |server: &Configured| {
            json!({
                "name": server.name, "client": server.client, "file": server.file.to_string_lossy(),
                "command": masked_command(&server.command), "remote": server.url.is_some(),
            })
        };
        let configured: Vec<_> = configured.iter().map(entry).collect();
        return Ok(format!("{}\n", json!({ "configured": configured, "running": running })));
    }
    let mut parts = Vec::new();
    if !configured.is_empty() {
        let row = |Configured { name, client, file, command, url, .. }| {
            let command =
                url.map_or_else(|| masked_command(&command).join(" "), |_| "(remote)".into());
            [name, client.into(), file.display().to_string(), command]
        };
        let table = table(["NAME", "CLIENT", "FILE", "COMMAND"], configured.into_iter().map(row));
        parts.push(format!(
            "Configured outside mcpbox; `mcpbox install` wraps local ones:\n{table}"
        ));
    }
    if !running.is_empty() {
        let row = |Unwrapped { server, pid, command }| [server, pid.to_string(), command.join(" ")];
        let table = table(["SERVER", "PID", "COMMAND"], running.into_iter().map(row));
        parts.push(format!("Running outside mcpbox:\n{table}"));
    }
    if parts.is_empty() {
        parts.push("No configured or running server was found outside mcpbox.\n".into());
    }
    Ok(parts.join("\n"))
}

fn table<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = rows.map(|row| row.map(|cell| printable(&cell).into_owned()));
    let rows: Vec<_> = [titles.map(str::to_owned)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    // A wider cell only pushes its own row along.
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0).min(60));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}
