//! `mcpbox guard`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use mcpbox_base::stderr::{say_lines, show};

use super::exec::ModeName;
use crate::job::{Guard, NewPins, Options, Outcome, stand_in};
use crate::report::Concern;

const FAILED_ON: u8 = 3;
const OWN_FAILURE: u8 = 125;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  \
    mcpbox guard --policy-dir ci/policies --pins ci/pins.json --fail-on blocked,changed -- ./agent.sh")]
pub struct Args {
    /// A folder of policies, each named ID.toml, that come before the installed ones
    #[arg(long, value_name = "DIR")]
    policy_dir: Option<PathBuf>,
    /// With audit, every server's denials are recorded and not blocked, for `mcpbox learn --job`
    #[arg(long, value_name = "MODE")]
    mode: Option<ModeName>,
    /// Also a server: a package, program or script with this name or path. It may be a glob
    #[arg(long = "server", value_name = "PATTERN", value_parser = NonEmptyStringValueParser::new())]
    servers: Vec<String>,
    /// Exit with 3 if the job passes but one of these servers did not run under guard
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    expect: Vec<String>,
    /// Hold tools to the definitions in this file
    #[arg(long, value_name = "FILE")]
    pins: Option<PathBuf>,
    /// Accept new and changed tools, and write them to the pins file
    #[arg(long)]
    update_pins: bool,
    /// Exit with 3 if the job passes but any of these happened
    #[arg(long, value_name = "WHAT,...", value_delimiter = ',')]
    fail_on: Vec<Concern>,
    /// Write a report: SARIF for .sarif or .json, a page for .html, and otherwise Markdown
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// For the stand-ins on a job's PATH: run the real program, confined if it is a server
    #[arg(long, hide = true)]
    stand_in: bool,
    /// The job's command
    #[arg(required = true, trailing_var_arg = true, value_name = "JOB")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> ExitCode {
    let status = if args.stand_in { launch(args.command) } else { guard(args) };
    ExitCode::from(status.unwrap_or_else(|error| {
        say_lines(format!("{error:#}"));
        OWN_FAILURE
    }))
}

fn guard(args: Args) -> Result<u8> {
    let Args { policy_dir, servers, expect, pins, update_pins, fail_on, report, command, .. } =
        args;
    let mode = args.mode.map(Into::into);
    let new_pins = match (update_pins, fail_on.contains(&Concern::Changed)) {
        (true, _) => NewPins::Update,
        (false, true) => NewPins::Refuse,
        (false, false) => NewPins::Add,
    };
    let expected = expect.iter().map(|name| name.trim().into()).collect();
    let options = Options { command, policy_dir, servers, expected, pins, new_pins, report, mode };
    let Outcome { status, summary, missing, errors } =
        Guard::prepare(options)?.run(&|message| say_lines(message))?;
    errors.iter().for_each(|error| say_lines(format!("{error:#}")));
    let mut found = Vec::new();
    if let Some(summary) = summary {
        summary.to_string().trim_end().lines().for_each(show);
        found.extend(fail_on.iter().filter(|&&it| summary.count(it) > 0).map(Concern::to_string));
    }
    found.extend(missing.iter().map(|server| format!("no run of {server}")));
    if status == 0 && !found.is_empty() {
        say_lines(format!("the job passed, and fails on: {}", found.join(", ")));
        return Ok(FAILED_ON);
    }
    Ok(if status == 0 && !errors.is_empty() { OWN_FAILURE } else { status as u8 })
}

fn launch(command: Vec<OsString>) -> Result<u8> {
    let name = command[0].to_string_lossy().into_owned();
    let error = stand_in::run(command)?;
    say_lines(format!("cannot run {name}: {error}"));
    Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}
