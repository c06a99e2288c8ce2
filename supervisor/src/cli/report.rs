//! `mcpbox report`.

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use mcpbox_base::dirs::Dirs;
use mcpbox_records::filter::{self, Filter};

use super::terminal::forgive_closed_pipe;
use crate::report::{self, Format};

const EXAMPLES: &str = "A job is one `mcpbox guard`, or the runs that share a value of MCPBOX_JOB.
Exits 0 whatever the report says, and 2 if there is none to write.

Examples:
  mcpbox report >> \"$GITHUB_STEP_SUMMARY\"
  mcpbox report --format sarif > mcpbox.sarif
  mcpbox report --server notes --since 2d
  mcpbox report --job nightly --format html > report.html";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The job to report on [default: the latest, unless a server or a period is given]
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    job: Option<String>,
    /// Only this server's runs
    #[arg(long, value_name = "ID")]
    server: Option<String>,
    /// Only what happened since an age (10m, 2h, 3d), a local date or an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = filter::parse_since)]
    since: Option<jiff::Timestamp>,
    /// Only what happened before then, written in the same way
    #[arg(long, value_name = "WHEN", value_parser = filter::parse_since)]
    until: Option<jiff::Timestamp>,
    /// What to print
    #[arg(long, value_enum, default_value_t = Format::Markdown)]
    format: Format,
}

pub fn run(Args { job, server, since, until, format }: Args) -> Result<ExitCode> {
    let state = Dirs::from_env()?.state;
    let is_chosen = job.is_some() || server.is_some() || since.is_some() || until.is_some();
    let job = if is_chosen { job } else { Some(report::latest_job(&state)?) };
    let filter = Filter { job, server, since, until, ..Filter::default() };
    let written = report::write(&state, &filter, format, &mut io::stdout().lock());
    forgive_closed_pipe(written.map(|()| ExitCode::SUCCESS))
}
