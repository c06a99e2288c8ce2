//! `mcpbox log`.

mod describe;
mod evicted;
mod inspected;
mod show;
mod tree;
mod verify;

use std::process::ExitCode;

use anyhow::Result;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser};
use mcpbox_base::dirs::Dirs;
use mcpbox_records::filter::{self, Filter};
use mcpbox_records::store::Store;

use super::terminal::forgive_closed_pipe;

const EXAMPLES: &str = "Examples:
  mcpbox log --since 10m
  mcpbox log --server server-filesystem --verdict blocked
  mcpbox log --follow --json";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Only this server's runs
    #[arg(long, value_name = "ID")]
    server: Option<String>,
    /// Only the runs whose ID starts with this
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    run: Option<String>,
    /// Only this job's runs
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// Only this tool: its definitions, its calls and what they did
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only records of these types
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(filter::TYPES))]
    types: Vec<String>,
    /// Only records with these verdicts
    #[arg(long = "verdict", value_name = "VERDICT", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(filter::VERDICTS))]
    verdicts: Vec<String>,
    /// Only records since an age (10m, 2h, 3d), a local date or an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = filter::parse_since)]
    since: Option<jiff::Timestamp>,
    /// Go on printing records as they come, new runs included
    #[arg(long, short)]
    follow: bool,
    /// Print the stored lines, one JSON object each
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check that logs have not been edited, reordered or cut
    Verify(verify::Args),
}

pub fn run(args: Args) -> Result<ExitCode> {
    let store = Store::new(&Dirs::from_env()?.state);
    let Args { command, server, run, job, tool, types, verdicts, since, follow, json } = args;
    if let Some(Command::Verify(args)) = command {
        return verify::run(args, &store);
    }
    let filter = Filter { server, run, job, tool, types, verdicts, since };
    forgive_closed_pipe(show::run(&store, &filter, json, follow))
}

fn no_logs(store: &Store) -> String {
    format!("no logs in {}: `mcpbox exec` writes one for each run", store.logs.display())
}
