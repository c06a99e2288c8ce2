//! `mcpbox doctor`.

use std::fmt::Write;
use std::process::ExitCode;

use crate::doctor::{self, Report};
use crate::text::printable;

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
    for (title, lines) in [("Enforced", &report.enforced), ("Not enforced", &report.not_enforced)] {
        if !lines.is_empty() {
            writeln!(text, "\n{title}:")?;
        }
        lines.iter().try_for_each(|line| writeln!(text, "  - {line}"))?;
    }
    Ok(text)
}
