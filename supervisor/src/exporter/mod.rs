//! The unprivileged half of `mcpbox daemon`: it reads the runs' records, keeps their checkpoints,
//! and talks to collectors.

mod checkpoints;
mod runs;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use mcpbox_base::settings::{Settings, TelemetrySettings};
use mcpbox_base::stderr::{self, say};
use mcpbox_daemon::messages::{Ask, Response};
use mcpbox_decide::files::Rights;
use mcpbox_sandbox::account::keep_only;
use mcpbox_sandbox::landlock::{self, Ruleset, SocketLimits};
use nix::sys::signal::SigSet;
use parking_lot::Mutex;

use crate::telemetry::{Prepared, Telemetry};
use checkpoints::Checkpoints;
use runs::Runs;

/// The daemon tells of a failure, and stops this process by closing its input.
pub fn run(config: &Path, state: &Path) {
    let served = mcpbox_daemon::exporter::serve(start(config, state), |(runs, settings), peer| {
        let (runs, settings, config, mut run) =
            (Arc::clone(runs), Arc::clone(settings), config.to_owned(), None);
        move |ask| {
            let mut response = Response::default();
            match ask {
                Ask::Report(report) => response.dropped = runs.report(&mut run, peer, &report)?,
                Ask::Status(()) => response.runs = runs.seen_by(peer.uid),
                Ask::Checkpoints(of) => {
                    ensure!(peer.uid == 0 || peer.uid == of.uid, "that is another user's run");
                    response.checkpoints = runs.checkpoints.read(of.uid, &of.run)?;
                }
                Ask::Witnessed(()) => response.witnessed = runs.checkpoints.witnessed(peer.uid),
                Ask::Reload(()) => {
                    reload(&runs, &mut settings.lock(), &config).context("it stays as it was")?
                }
                Ask::Hello(()) | Ask::Reserve(()) | Ask::Attach(_) => bail!("that is the daemon's"),
            }
            Ok(response)
        }
    });
    served.ok().and_then(|(runs, _)| runs.finish()).into_iter().for_each(say);
    stderr::flush();
}

fn reload(runs: &Runs, current: &mut TelemetrySettings, config: &Path) -> Result<()> {
    let new = Settings::of_system(config)?.telemetry;
    if new != *current {
        runs.replace_telemetry(current, &new)?;
        say("reloaded the telemetry settings");
        *current = new;
    }
    Ok(())
}

fn prepare_telemetry(settings: &TelemetrySettings) -> Result<Prepared> {
    let prepared = Telemetry::prepare(settings, true)?;
    prepared.problem.clone().map_or(Ok(prepared), |problem| bail!(problem))
}

fn start(config: &Path, state: &Path) -> Result<(Arc<Runs>, Arc<Mutex<TelemetrySettings>>)> {
    SigSet::all().thread_block()?;
    nix::sys::prctl::set_name(c"mcpbox-exporter")?;
    let settings = Settings::of_system(config)?;
    let checkpoints = Checkpoints::open(state, settings.log.max_age)?;
    let prepared = prepare_telemetry(&settings.telemetry)?;
    // It stays root's, so that no user can signal it or alter a checkpoint. Landlock takes away the
    // files that root's number alone would let it change. No other thread has started yet.
    keep_only(&[])?;
    if let Ok(abi) = landlock::kernel_abi() {
        let files =
            [(PathBuf::from("/"), Rights::VIEW), (checkpoints.folder.clone(), Rights::EDIT)];
        let limits = SocketLimits { unix: true, ..SocketLimits::default() };
        Ruleset::build(abi, &BTreeMap::from(files), &limits)?.0.enforce()?;
    }
    stderr::queue();
    Ok((Runs::new(prepared.start()?, checkpoints).into(), Mutex::new(settings.telemetry).into()))
}
