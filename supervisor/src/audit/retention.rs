//! Removes old runs when a run starts.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::store::{self, Store, UNPUBLISHED_SUFFIX};
use crate::settings::LogSettings;

/// A log is published within moments of its creation, unless mcpbox was killed first.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// With more logs than this, looking at each would slow every `mcpbox call`, so runs take a pause.
const MANY_LOGS: usize = 200;
const PAUSE: Duration = Duration::from_secs(60);

/// What cannot be listed or removed stays: tidying up is no reason to stop a run.
pub fn apply(store: &Store, settings: &LogSettings, now: SystemTime) {
    let stamp = store.logs.with_file_name("logs.tidied");
    let since = size_and_time(&stamp).and_then(|(_, time)| now.duration_since(time).ok());
    if since.is_some_and(|since| since < PAUSE) {
        return;
    }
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
    let _ = fs::remove_file(&stamp);
    if logs.len() > MANY_LOGS {
        let _ = store::create_private_file(&stamp);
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

#[test]
fn many_logs_are_looked_at_once_a_minute() {
    let state = tempfile::tempdir().unwrap();
    let store = Store::new(state.path());
    fs::create_dir(&store.logs).unwrap();
    let add_log = |_| fs::write(store.log(&ulid::Ulid::generate().to_string()), "{}").unwrap();
    let settings = LogSettings { max_total_size: 0, ..crate::settings::Settings::default().log };
    let left_after = |wait| {
        apply(&store, &settings, SystemTime::now() + wait);
        store.runs().unwrap().len()
    };
    (0..=MANY_LOGS).for_each(add_log);
    assert_eq!(left_after(Duration::ZERO), 0);
    add_log(0);
    assert_eq!((left_after(Duration::from_secs(1)), left_after(PAUSE)), (1, 0));
}
