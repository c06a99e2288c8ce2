//! Removes old runs, each time a run starts.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::store::{self, Store, UNPUBLISHED_SUFFIX};
use crate::settings::LogSettings;

/// A log is published within moments of its creation, unless mcpbox was killed first.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// What cannot be listed or removed stays: tidying up is no reason to stop a run.
pub fn apply(store: &Store, settings: &LogSettings, now: SystemTime) {
    let older_than = |time, age| now.duration_since(time).is_ok_and(|elapsed| elapsed > age);
    let remove_if_older = |path: &Path, age| {
        if size_and_time(path).is_some_and(|(_, time)| older_than(time, age)) {
            let _ = fs::remove_file(path);
        }
    };
    for run in store::runs_in(&store.logs, UNPUBLISHED_SUFFIX).unwrap_or_default() {
        remove_if_older(&store.unpublished_log(&run), ABANDONED_AFTER);
    }

    let mut logs = Vec::new();
    for run in store.known_runs().unwrap_or_default() {
        match size_and_time(&store.log(&run)) {
            Some((size, time)) => logs.push((time, run, size)),
            // A head without its log is evidence, and is kept as long as the log would have been.
            None => remove_if_older(&store.head(&run), settings.max_age),
        }
    }
    logs.sort_unstable();
    let mut total: u64 = logs.iter().map(|(_, _, size)| size).sum();
    for (time, run, size) in logs {
        if total <= settings.max_total_size && !older_than(time, settings.max_age) {
            break;
        }
        let path = store.log(&run);
        if store::open(&path).is_ok_and(|log| store::is_live(&log)) {
            continue;
        }
        if fs::remove_file(&path).is_ok() {
            let _ = fs::remove_file(store.head(&run));
        }
        // Another run may have just removed it, and the rest should not pay twice.
        total -= size;
    }
}

fn size_and_time(path: &Path) -> Option<(u64, SystemTime)> {
    let found = fs::symlink_metadata(path).ok()?;
    Some((found.len(), found.modified().ok()?))
}
