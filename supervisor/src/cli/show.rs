//! `mcpbox show` and `mcpbox reset`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use mcpbox_base::dirs::Dirs;
use mcpbox_base::text::{plural, printable, printable_json, shown_path};

use super::print;
use super::servers::Server;
use super::terminal::confirm;
use crate::control::LiveRun;
use crate::run::setup::{Request, Setup};
use crate::summary::Summary;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpbox show notes
  mcpbox show -- npx -y @modelcontextprotocol/server-filesystem ~/project")]
#[command(group = clap::ArgGroup::new("which").required(true).args(["server", "command"]))]
pub struct Args {
    /// Its ID
    server: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// In place of an ID: the server's command. Nothing is started
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn show(Args { server, json, command }: Args) -> Result<ExitCode> {
    let summary = match server {
        Some(name) => Server::find(&Dirs::from_env()?, &name)?.summary()?,
        None => {
            let elsewhere = Some((std::env::current_dir()?, std::env::vars_os().collect()));
            Summary::of(
                &Setup::new(Request { command, elsewhere, ..Request::default() })?,
                Default::default(),
            )?
        }
    };
    print(&match json {
        true => printable_json(&serde_json::to_string(&summary)?) + "\n",
        false => summary.lines().iter().map(|line| format!("{}\n", printable(line))).collect(),
    })?;
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  mcpbox reset notes")]
pub struct ResetArgs {
    /// Its ID
    server: String,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

/// The folder goes as a whole, with the taint in it, so no moment has the data without the taint.
pub fn reset(ResetArgs { server, yes }: ResetArgs) -> Result<ExitCode> {
    let dirs = Dirs::from_env()?;
    let Server { key, id, .. } = Server::find(&dirs, &server)?;
    let folder = dirs.state.join("homes").join(&key);
    if !folder.exists() {
        return print(&format!("{id} has no private home yet.\n")).map(|()| ExitCode::SUCCESS);
    }
    let is_unused = || {
        let live = LiveRun::of(&dirs.state, &key).len() as u64;
        ensure!(
            live == 0,
            "{id} has {}, with what it has read in memory: close its client first",
            plural(live, "live run")
        );
        Ok(())
    };
    is_unused()?;
    print(&format!(
        "This moves the private home of {id} aside, with what its package has saved, and clears its taint.\n"
    ))?;
    if !yes && !confirm("Reset it?")? {
        return Ok(ExitCode::FAILURE);
    }
    is_unused()?;
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
    let aside = dirs.state.join("reset").join(format!("{key}-{time}"));
    mcpbox_records::store::make_private_folder(&dirs.state.join("reset"))?;
    std::fs::rename(&folder, &aside)
        .with_context(|| format!("cannot move {}", shown_path(&folder)))?;
    print(&format!("It is now in {}\n", shown_path(&aside))).map(|()| ExitCode::SUCCESS)
}
