//! `mcpbox learn`.

use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;
use mcpbox_base::dirs::Dirs;
use mcpbox_records::filter::{Filter, parse_since};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  \
    mcpbox exec --name notes --mode audit -- ./notes-server    # in your client, for a while\n  \
    mcpbox learn --server notes > notes.toml")]
pub struct Args {
    /// The server's ID, as `mcpbox log` shows it
    #[arg(long, value_name = "ID")]
    server: String,
    /// Only the runs whose ID starts with this
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only the runs that began since an age (2h, 3d), a date or a time
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<Timestamp>,
}

pub fn run(Args { server, run, since }: Args) -> Result<ExitCode> {
    let (job, tool, types, verdicts) = Default::default();
    let filter = Filter { server: Some(server.clone()), run, since, job, tool, types, verdicts };
    super::print(&crate::learn::policy(Dirs::from_env()?, &server, &filter)?)?;
    Ok(ExitCode::SUCCESS)
}
