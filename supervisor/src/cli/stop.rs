//! `mcpbox stop`.

use std::process::ExitCode;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use mcpbox_base::dirs::Dirs;
use mcpbox_base::stderr::say;
use mcpbox_base::text::printable;
use mcpbox_package::Spec;
use mcpbox_records::filter::has_prefix;
use mcpbox_records::releases;
use mcpbox_records::store::Store;
use mcpbox_records::verify::Verifier;

use crate::control::LiveRun;
use crate::{changes, stores};

#[derive(clap::Args)]
#[command(after_help = "As root it stops every user's. Exits 1 if a run could not be stopped.

Examples:
  mcpbox stop --server notes
  sudo mcpbox stop --package 'npm:@acme/notes@>=2.1,<2.2'")]
#[command(group = clap::ArgGroup::new("which").required(true).args(["server", "run", "package", "all"]))]
pub struct Args {
    /// This server's runs
    #[arg(long, value_name = "ID")]
    server: Option<String>,
    /// The runs whose ID starts with this
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    run: Option<String>,
    /// The runs of this package, or of one that depends on it: npm:NAME or pypi:NAME, perhaps with @RANGE
    #[arg(long, value_name = "SPEC")]
    package: Option<Spec>,
    /// Every run
    #[arg(long)]
    all: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let is_root = nix::unistd::geteuid().is_root();
    let mut folders = if is_root { stores::of_live_runs() } else { Default::default() };
    folders.extend(Dirs::from_env()?.state.canonicalize());
    let chosen = folders.iter().flat_map(|folder| {
        let (store, args) = (Store::new(folder), &args);
        LiveRun::all(folder)
            .into_iter()
            .filter_map(move |run| Some((args.choose(&store, run.id())?, run)))
    });
    let (chosen, why) =
        (Vec::from_iter(chosen), format!("{} ran `mcpbox stop`", changes::own_user()));
    // Together, so that a run that hangs delays no other.
    let outcomes = std::thread::scope(|scope| {
        let threads =
            Vec::from_iter(chosen.iter().map(|(_, run)| scope.spawn(|| run.stop(why.clone()))));
        Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join()))
    });
    let mut text = String::from(if chosen.is_empty() { "No live run matches.\n" } else { "" });
    for ((server, run), outcome) in chosen.iter().zip(&outcomes) {
        let what = printable(&format!("{server}, run {}", run.id())).into_owned();
        match outcome {
            Ok(()) => text += &format!("Stopped {what}\n"),
            Err(error) => say(format!("cannot stop {what}: {error:#}")),
        }
    }
    super::print(&text)?;
    Ok(ExitCode::from(u8::from(outcomes.iter().any(Result::is_err))))
}

impl Args {
    /// Gives the server's ID, if this run is meant.
    fn choose(&self, store: &Store, run: &str) -> Option<String> {
        let log = store.log(run);
        // The head has the ID while the log still waits for an installation.
        let servers = Verifier::new(store).map(|it| it.servers(run, &log)).unwrap_or_default();
        let is_running =
            |spec| releases::of_log(&log).last().is_some_and(|now| releases::has(now, spec));
        let is_meant = self.all
            || self.run.as_ref().is_some_and(|prefix| has_prefix(run, prefix))
            || self.server.as_ref().is_some_and(|server| servers.contains(server))
            || self.package.as_ref().is_some_and(is_running);
        is_meant.then(|| servers.into_iter().next().unwrap_or("?".into()))
    }
}
