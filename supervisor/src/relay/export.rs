//! Where a run's records go beside its log.

use anyhow::Result;

use crate::audit::Tap;
use crate::control::{Daemon, Reporter};
use crate::settings::Settings;
use crate::telemetry::Telemetry;

/// The daemon exports as the system's settings say. A run does so itself only without one, or as
/// its user's own settings say.
pub fn taps(
    daemon: Option<&Daemon>,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Result<Vec<Box<dyn Tap>>> {
    let mut taps: Vec<Box<dyn Tap>> = Vec::new();
    if let Some(daemon) = daemon {
        taps.push(Box::new(Reporter::start(daemon.socket.clone())?));
    }
    if settings.telemetry.is_on() && (daemon.is_none() || settings.has_own_telemetry) {
        match Telemetry::start(&settings.telemetry, false) {
            Ok(telemetry) => {
                warnings.extend(telemetry.problem.clone());
                taps.push(telemetry.into_tap());
            }
            Err(error) => warnings.push(format!("nothing is exported: {error:#}")),
        }
    }
    Ok(taps)
}
