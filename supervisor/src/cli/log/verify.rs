//! `mcpbox log verify`.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use mcpbox_base::dirs::Dirs;
use mcpbox_base::settings::Settings;
use mcpbox_base::stderr::say;
use mcpbox_base::text::printable;
use mcpbox_daemon::Daemon;
use mcpbox_daemon::messages::Witnessed;
use mcpbox_records::evicted;
use mcpbox_records::filter::has_prefix;
use mcpbox_records::store::Store;
use mcpbox_records::verify::{self, Ending, Finding, Summary, Verifier};

use super::no_logs;
use crate::cli::terminal::{is_closed_pipe, plural};

/// In seconds: how much later than its log's last write a checkpoint may have been stored.
const REPORTING_DELAY: u64 = 60;

const EXIT_STATUS: &str = "Exits 0 if every log is intact, 1 if one was tampered with, and 2 if \
one could not be checked.

Example:
  mcpbox log verify --server server-filesystem";

#[derive(clap::Args)]
#[command(after_help = EXIT_STATUS)]
pub struct Args {
    /// Logs or copies of logs [default: every run]
    #[arg(value_name = "FILE", conflicts_with_all = ["run", "server"])]
    files: Vec<PathBuf>,
    /// Only the runs whose ID starts with this
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only this server's runs
    #[arg(long, value_name = "ID")]
    server: Option<String>,
}

pub fn run(args: Args, store: &Store, dirs: &Dirs) -> Result<ExitCode> {
    let verifier = Verifier::new(store)?;
    let logs = choose(&args, store, &verifier)?;
    let daemon = Daemon::find().inspect_err(|error| say(format!("{error:#}"))).unwrap_or(None);
    let gone = daemon.as_ref().map_or(Ok(Vec::new()), |daemon| gone(&args, daemon, store, dirs))?;
    if logs.is_empty() && gone.is_empty() {
        let unfiltered = args.run.is_none() && args.server.is_none();
        ensure!(unfiltered, "no run in {} matches", store.logs.display());
        say(no_logs(store));
    }
    let (mut tampered, mut unchecked) = (!gone.is_empty(), false);
    for Witnessed { run, server, .. } in gone {
        let line = format!(
            "{run}  {server}  TAMPERED: its log is gone, and the daemon has its checkpoints"
        );
        crate::cli::print(&format!("{}\n", printable(&line)))?;
    }
    for (run, path) in logs {
        let other = Store::around(&path).filter(|_| !store.knows(&run));
        let (finding, agreement) = match &other {
            None => check(&verifier, store, daemon.as_ref(), &run, &path),
            Some(other) => match Verifier::new(other) {
                Ok(verifier) => check(&verifier, other, daemon.as_ref(), &run, &path),
                Err(error) => (Finding::Unchecked(format!("{error:#}")), None),
            },
        };
        let finding = match finding {
            Finding::Intact(summary) => {
                let key = other.map(|other| format!("by the key in {}", other.keys.display()));
                let parts = [describe(&summary)].into_iter().chain(key).chain(agreement);
                parts.collect::<Vec<_>>().join("; ")
            }
            Finding::Tampered(problem) => {
                tampered = true;
                format!("TAMPERED: {problem} ({})", path.display())
            }
            Finding::Unchecked(reason) => {
                unchecked = true;
                format!("NOT CHECKED: {reason} ({})", path.display())
            }
        };
        let server = verifier.servers(&run, &path).into_iter().next().unwrap_or("?".into());
        match writeln!(io::stdout(), "{}", printable(&format!("{run}  {server}  {finding}"))) {
            // The exit status must still speak for every log.
            Err(error) if is_closed_pipe(&error) => {}
            written => written?,
        }
    }
    Ok(ExitCode::from(if tampered { 1 } else { 2 * u8::from(unchecked) }))
}

/// The runs that the daemon saw in this state folder, and whose loss neither age nor eviction explains.
fn gone(args: &Args, daemon: &Daemon, store: &Store, dirs: &Dirs) -> Result<Vec<Witnessed>> {
    if !args.files.is_empty() {
        return Ok(Vec::new());
    }
    let folder = mcpbox_sandbox::paths::resolve(store.folder()).unwrap_or_default();
    let owner = folder.metadata().map_or(nix::unistd::geteuid().as_raw(), |it| it.uid());
    let max_age = Settings::load(dirs)?.log.max_age;
    let summaries =
        Vec::from_iter(evicted::files(store).iter().flat_map(|it| evicted::Summary::read(it)));
    let is_evicted = |it: &Witnessed| {
        let mut own = summaries.iter().filter(|summary| summary.server == it.server);
        own.any(|summary| (&summary.runs.contents.first_run..=&summary.runs.run).contains(&&it.run))
    };
    let mut runs = daemon.witnessed()?;
    runs.retain(|it| {
        (it.uid, Path::new(&it.state)) == (owner, &*folder)
            && args.run.as_ref().is_none_or(|prefix| has_prefix(&it.run, prefix))
            && args.server.as_ref().is_none_or(|server| *server == it.server)
            && !store.knows(&it.run)
            && it.age.saturating_add(REPORTING_DELAY) < max_age.as_secs()
            && !is_evicted(it)
    });
    runs.sort_by(|first, second| first.run.cmp(&second.run));
    Ok(runs)
}

/// Also gives the words for the daemon's agreement, if it has anything to compare.
fn check(
    verifier: &Verifier,
    store: &Store,
    daemon: Option<&Daemon>,
    run: &str,
    path: &Path,
) -> (Finding, Option<String>) {
    // Asked first, since a live log only ever runs ahead of the daemon.
    let witnessed = daemon.map_or(Ok(Vec::new()), |daemon| witnessed(daemon, run, store));
    match (verifier.check(run, path), witnessed) {
        (intact @ Finding::Intact(_), Ok(kept)) if !kept.is_empty() => {
            let copies = plural(kept.len() as u64, "checkpoint");
            let finding = Verifier::compare(path, kept).err().unwrap_or(intact);
            (finding, Some(format!("matches the daemon's {copies}")))
        }
        (Finding::Intact(_), Err(error)) => {
            (Finding::Unchecked(format!("the daemon: {error:#}")), None)
        }
        (finding, _) => (finding, None),
    }
}

/// The daemon's copies, under the user whose state folder this is.
fn witnessed(daemon: &Daemon, run: &str, store: &Store) -> Result<Vec<(u64, String)>> {
    let copies = daemon.checkpoints(run, store.logs.metadata()?.uid())?;
    Ok(copies.into_iter().map(|copy| (copy.seq, copy.hash)).collect())
}

fn choose(args: &Args, store: &Store, verifier: &Verifier) -> Result<Vec<(String, PathBuf)>> {
    if !args.files.is_empty() {
        let identify = |file: &PathBuf| {
            let path = file.canonicalize();
            let path = path.with_context(|| format!("cannot read {}", file.display()))?;
            Ok((verify::run_of(&path)?, path))
        };
        return args.files.iter().map(identify).collect();
    }
    let logs = store.known_runs()?.into_iter().map(|run| (run.clone(), store.log(&run)));
    let wanted = |(run, path): &(String, PathBuf)| {
        args.run.as_ref().is_none_or(|prefix| has_prefix(run, prefix))
            && args.server.as_ref().is_none_or(|server| {
                // A log too damaged to name its server may be this one's.
                let named = verifier.servers(run, path);
                named.is_empty() || named.contains(server)
            })
    };
    Ok(logs.filter(wanted).collect())
}

fn describe(summary: &Summary) -> String {
    let ending = match summary.ending {
        Ending::Complete => "complete",
        Ending::Running => "still running",
        Ending::Crashed => "crashed or killed",
    };
    let mut text = format!("intact, {ending}, {}", plural(summary.records, "record"));
    if summary.unsigned > 0 {
        text += &format!("; no signature covers the last {}", summary.unsigned);
    }
    if summary.torn && summary.ending == Ending::Crashed {
        text += "; the last line is torn";
    }
    if summary.lost > 0 {
        text += &format!("; {} could not be written", plural(summary.lost, "record"));
    }
    text
}
