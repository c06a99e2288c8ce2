//! `mcpbox status`.

use std::process::ExitCode;

use anyhow::Result;
use mcpbox_base::dirs::Dirs;
use mcpbox_base::settings::Settings;
use mcpbox_base::stderr::say;
use mcpbox_base::text::printable;
use mcpbox_daemon::Daemon;
use mcpbox_daemon::messages::LiveRun;
use mcpbox_records::masked_command;
use mcpbox_runtimes::Private;
use mcpbox_runtimes::launcher::update_notes;
use serde_json::json;

use super::print;
use crate::approvals::pending::ServerFile;
use crate::clients::config::Configured;
use crate::clients::detect::{Detector, invocation};
use crate::clients::running::{self, Unwrapped};
use crate::clients::unconfined::{self, Unconfined};
use crate::summary::NOT_AUTO;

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
        Err(error) => say(format!("{error:#}")),
    }
    let updates = update_lines(dirs)?;
    if as_json {
        let object = |LiveRun { server, run, pid, uid, started, engine, mode, calls, blocked }| {
            json!({
                "server": server, "run": run, "pid": pid, "uid": uid, "started": started,
                "engine": engine, "mode": mode, "calls": calls, "blocked": blocked,
            })
        };
        return Ok(format!(
            "{}\n",
            json!({ "runs": Vec::from_iter(runs.into_iter().map(object)), "updates": updates })
        ));
    }
    let updates: String = updates.iter().map(|line| format!("{}\n", printable(line))).collect();
    if runs.is_empty() {
        return Ok(format!(
            "No server is running under mcpbox. Add --unwrapped to look outside it.\n{updates}"
        ));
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
    Ok(table(titles, runs.into_iter().map(row)) + &updates)
}

fn update_lines(dirs: &Dirs) -> Result<Vec<String>> {
    let is_auto = Settings::load(dirs).unwrap_or_default().updates.is_auto;
    let mut lines = Vec::from_iter((!is_auto).then(|| format!("Note: {NOT_AUTO}")));
    for (key, ServerFile { server, .. }) in ServerFile::all(&dirs.state)? {
        let cache = Private::of(&dirs.state, &key, Default::default()).launcher;
        lines.extend(update_notes(&cache, &server).iter().map(|note| format!("{server}: {note}")));
    }
    Ok(lines)
}

fn outside(dirs: &Dirs, as_json: bool) -> Result<String> {
    let cwd = invocation(dirs, Vec::new()).cwd;
    let (found, errors) = unconfined::find(dirs, &cwd);
    errors.iter().for_each(|error| say(format!("{error:#}")));
    let running = running::unwrapped(&Detector::load(dirs, &cwd)?, &dirs.home)?;
    if as_json {
        let (inspected, configured) = found.iter().partition(|it| it.server.is_wrapped);
        let [inspected, configured]: [Vec<_>; 2] = [inspected, configured];
        let all =
            json!({ "configured": configured, "only_inspected": inspected, "running": running });
        return Ok(format!("{all}\n"));
    }
    let mut parts = Vec::new();
    let groups = [
        (false, "Configured outside mcpbox; `mcpbox install` confines these", "COMMAND"),
        (true, "Configured, and cannot be confined", "WHY"),
    ];
    for (has_reason, heading, last) in groups {
        let row = |Unconfined { server, reason }: &Unconfined| {
            let Configured { name, client, file, command, .. } = server;
            let last = reason.clone().unwrap_or_else(|| masked_command(command).join(" "));
            [name.clone(), client.to_string(), file.display().to_string(), last]
        };
        let mut rows = found.iter().filter(|it| it.reason.is_some() == has_reason).peekable();
        if rows.peek().is_some() {
            parts.push(format!(
                "{heading}:\n{}",
                table(["NAME", "CLIENT", "FILE", last], rows.map(row))
            ));
        }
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
