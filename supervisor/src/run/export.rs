//! Where a run's records go beside its log.

use anyhow::Result;
use mcpbox_base::settings::Settings;
use mcpbox_daemon::Daemon;
use mcpbox_records::Tap;

use super::reporter::Reporter;
use crate::telemetry::{Prepared, Telemetry};

/// The daemon exports as the system's settings say. A run does so itself only without one, or as
/// its user's own settings say.
pub fn prepare(daemon: Option<&Daemon>, settings: &Settings) -> Option<Result<Prepared>> {
    let is_own = settings.telemetry.is_on() && (daemon.is_none() || settings.has_own_telemetry);
    is_own.then(|| Telemetry::prepare(&settings.telemetry, false))
}

pub fn taps(
    daemon: Option<&Daemon>,
    state: &std::path::Path,
    own: Option<Result<Prepared>>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Box<dyn Tap>>> {
    let mut taps: Vec<Box<dyn Tap>> = Vec::new();
    if let Some(daemon) = daemon {
        taps.push(Box::new(Reporter::start(daemon.socket.clone(), state)?));
    }
    warnings.extend(own.iter().flatten().filter_map(|own| own.problem.clone()));
    match own.map(|own| own?.start()) {
        Some(Ok(telemetry)) => taps.push(telemetry.into_tap()),
        Some(Err(error)) => warnings.push(format!("nothing is exported: {error:#}")),
        None => {}
    }
    Ok(taps)
}
