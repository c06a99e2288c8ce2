//! `mcpbox log`.

mod describe;
mod evicted;
mod inspected;
mod show;
mod tree;
mod verify;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser};
use mcpbox_base::dirs::Dirs;
use mcpbox_package::Spec;
use mcpbox_records::filter::{self, Filter, TargetGlob};
use mcpbox_records::store::Store;

use super::terminal::forgive_closed_pipe;
use crate::stores;
use show::View;

const EXAMPLES: &str = "Examples:
  mcpbox log --since 10m
  mcpbox log --server server-filesystem --verdict blocked
  sudo mcpbox log --all-users --package npm:@acme/notes --type run_start
  mcpbox log --target '~/.aws' --verdict allowed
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
    /// Only records before then, written in the same way
    #[arg(long, value_name = "WHEN", value_parser = filter::parse_since)]
    until: Option<jiff::Timestamp>,
    /// Only operations on this path or in this folder, or on this host. It may have * ? [a-z] {a,b}
    #[arg(long, value_name = "GLOB", value_parser = NonEmptyStringValueParser::new())]
    target: Option<String>,
    /// Only what this rule decided, or a rule of this policy
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// Only the runs of this package, or of one that depends on it: npm:NAME or pypi:NAME, perhaps with @RANGE
    #[arg(long, value_name = "SPEC")]
    package: Option<Spec>,
    /// Every user's logs (needs root)
    #[arg(long, conflicts_with = "follow")]
    all_users: bool,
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
    let dirs = Dirs::from_env()?;
    let store = Store::new(&dirs.state);
    let Args { command, server, run, job, tool, types, verdicts, since, until, rule, .. } = args;
    if let Some(Command::Verify(args)) = command {
        return verify::run(args, &store, &dirs);
    }
    // With --all-users, `~` is anyone's home.
    let home =
        if args.all_users { "*".into() } else { globset::escape(&dirs.home.to_string_lossy()) };
    let target = args.target.map(|it| it.strip_prefix('~').map_or(it.clone(), |rest| home + rest));
    let target = target.as_deref().map(TargetGlob::parse).transpose().context("in --target")?;
    let filter = Filter { server, run, job, tool, types, verdicts, since, until, target, rule };
    let stores =
        if args.all_users { stores::of_all_users(&dirs.state)? } else { vec![store.clone()] };
    let view = View {
        filter: &filter,
        package: args.package.as_ref(),
        json: args.json,
        follow: args.follow,
    };
    forgive_closed_pipe(show::run(&store, &stores, view))
}

fn no_logs(store: &Store) -> String {
    format!("no logs in {}: `mcpbox exec` writes one for each run", store.logs.display())
}
