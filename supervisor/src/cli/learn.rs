//! `mcpbox learn`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use mcpbox_base::dirs::Dirs;
use mcpbox_base::stderr::say;
use mcpbox_base::text::{printable, shown_path};
use mcpbox_records::filter::{Filter, parse_since};

use crate::{learn, report};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpbox exec --name notes --mode audit -- ./notes-server    # in your client, for a while
  mcpbox learn --server notes > notes.toml

  mcpbox guard --mode audit -- ./agent.sh
  mcpbox learn --job latest --out ci/policies")]
pub struct Args {
    /// The server's ID, as `mcpbox log` shows it
    #[arg(long, value_name = "ID", required_unless_present = "job")]
    server: Option<String>,
    /// Only the runs of this job, or of the `latest`. Without --server, each of its servers
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// Write each policy to ID.toml in this folder, in place of printing it
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Only the runs whose ID starts with this
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only the runs that began since an age (2h, 3d), a date or a time
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<Timestamp>,
}

pub fn run(Args { server, job, out, run, since }: Args) -> Result<ExitCode> {
    let dirs = Dirs::from_env()?;
    let job = match job.as_deref() {
        Some("latest") => Some(report::latest_job(&dirs.state)?),
        _ => job,
    };
    let servers = match (server, &job) {
        (None, Some(job)) => report::servers_of(&dirs.state, job)?,
        (server, _) => server.into_iter().collect(),
    };
    ensure!(!servers.is_empty(), "no server ran in that job, so there is nothing to learn");
    ensure!(
        servers.len() == 1 || out.is_some(),
        "that job has several servers: give --out DIR, or one of them with --server: {}",
        printable(&Vec::from_iter(servers).join(", "))
    );
    let mut status = ExitCode::SUCCESS;
    for server in servers {
        let (run, job) = (run.clone(), job.clone());
        let filter = Filter { server: Some(server.clone()), run, since, job, ..Filter::default() };
        let text = learn::policy(dirs.clone(), &server, &filter);
        match &out {
            None => super::print(&text?)?,
            Some(folder) => {
                if let Err(error) = text.and_then(|text| save(folder, &server, &text)) {
                    say(format!("{error:#}"));
                    status = ExitCode::from(2);
                }
            }
        }
    }
    Ok(status)
}

/// A policy that is there may have been edited, so it is never replaced.
fn save(folder: &Path, server: &str, text: &str) -> Result<()> {
    let path = folder.join(format!("{}.toml", mcpbox_runtimes::id_named(server)?));
    let shown = shown_path(&path);
    match fs::read(&path) {
        Ok(old) => ensure!(old == text.as_bytes(), "{shown} exists: remove it to learn it again"),
        Err(_) => fs::create_dir_all(folder)
            .and_then(|()| fs::File::create_new(&path)?.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {shown}"))?,
    }
    super::print(&format!("{shown}\n"))
}
