//! The daemon, the baseline, telemetry and the units. The daemon's faults are in `vm-tests`.

mod baseline;
mod callers;
mod collector;
mod telemetry;
mod units;

use mcpbox_testkit::{Daemon, World, as_root};

/// Runs `test` with a daemon that has these files, and an ordinary user of it.
fn with_daemon(files: &[(&str, &str)], test: impl FnOnce(Daemon, World)) {
    as_root(|_| {
        let daemon = Daemon::start(files);
        let world = daemon.user();
        test(daemon, world);
    });
}
