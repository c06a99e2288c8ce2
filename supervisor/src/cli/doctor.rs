//! `mcpbox doctor`.

use std::fmt::Write;
use std::process::ExitCode;

use mcpbox_base::text::printable;

use crate::clients::unconfined::Unconfined;
use crate::doctor::{self, Report};

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if servers cannot be confined here.\n\n\
    Example:\n  mcpbox doctor --json")]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let report = doctor::examine();
    let text = if args.json { serde_json::to_string(&report)? + "\n" } else { render(&report)? };
    super::print(&text)?;
    Ok(if report.can_confine { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn render(report: &Report) -> Result<String, std::fmt::Error> {
    let mut text = format!("Linux {}, uid {}\n\n", printable(&report.kernel), report.uid);
    for check in &report.checks {
        let mark = if check.ok { "yes" } else { "no " };
        writeln!(text, "{mark}  {:<14} {}", check.name, printable(&check.detail))?;
    }
    if !report.can_confine {
        return Ok(text + "\nServers cannot be confined here.\n");
    }
    let Report { engine, recorder, gate, .. } = report;
    writeln!(text, "\n--engine auto picks {engine} (recorder: {recorder}, gate: {gate}).")?;
    let servers = report.unconfined.iter().map(|Unconfined { server, reason }| {
        let reason = reason.as_deref().unwrap_or("run `mcpbox install`");
        format!("{} in {}: {reason}", server.name, server.file.display())
    });
    let servers: Vec<_> = servers.chain(report.unreadable.iter().cloned()).collect();
    let lists = [
        ("Enforced", &report.enforced),
        ("Not enforced", &report.not_enforced),
        ("Limits by default", &report.limits.iter().map(String::as_str).collect()),
        ("Configured servers that are not confined", &servers.iter().map(String::as_str).collect()),
    ];
    for (title, lines) in lists {
        if !lines.is_empty() {
            writeln!(text, "\n{title}:")?;
        }
        lines.iter().try_for_each(|line| writeln!(text, "  - {}", printable(line)))?;
    }
    Ok(text)
}
