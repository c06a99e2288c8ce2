//! `mcpbox report`.

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use mcpbox_base::dirs::Dirs;

use super::terminal::forgive_closed_pipe;
use crate::report::{self, Format};

const EXAMPLES: &str = "A job is one `mcpbox guard`, or the runs that share a value of MCPBOX_JOB.
Exits 0 whatever the report says, and 2 if there is none to write.

Examples:
  mcpbox report >> \"$GITHUB_STEP_SUMMARY\"
  mcpbox report --format sarif > mcpbox.sarif
  mcpbox report --job nightly --format html > report.html";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The job to report on [default: the latest]
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    job: Option<String>,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Markdown)]
    format: Format,
}

pub fn run(Args { job, format }: Args) -> Result<ExitCode> {
    let state = Dirs::from_env()?.state;
    let job = job.map_or_else(|| report::latest_job(&state), Ok)?;
    let written = report::write(&state, &job, format, &mut io::stdout().lock());
    forgive_closed_pipe(written.map(|()| ExitCode::SUCCESS))
}
