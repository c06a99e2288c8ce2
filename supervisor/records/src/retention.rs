//! Removes logs that are too old, and evicts those of the server that has most when room is short.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use mcpbox_base::settings::LogSettings;

use super::evicted;
use super::reader::{Envelope, first_record};
use super::store::{self, Store, UNPUBLISHED_SUFFIX};

/// A log is published within moments of its creation, unless mcpbox was killed first.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// With more logs than this, looking at each would slow every `mcpbox call`, so runs take a pause.
const MANY_LOGS: usize = 200;
const PAUSE: Duration = Duration::from_secs(60);
/// On a full disk, a server with less than this loses nothing to one with more: it would not help.
const SMALL_HOLDING: u64 = 32 << 10;

#[derive(Clone, Copy)]
pub struct Space {
    pub bytes: u64,
    pub files: u64,
}

impl Space {
    pub fn is_none(self) -> bool {
        self.bytes == 0 && self.files == 0
    }

    /// Takes off what a log and its head held.
    fn take_off(&mut self, log: &Stored) {
        self.bytes = self.bytes.saturating_sub(log.on_disk);
        self.files = self.files.saturating_sub(2);
    }
}

struct Stored {
    run: String,
    written: SystemTime,
    size: u64,
    on_disk: u64,
}

/// For the start of a run. What cannot be listed or removed stays: tidying up is no reason to stop.
pub fn apply(store: &Store, settings: &LogSettings, now: SystemTime) {
    let stamp = store.logs.with_file_name("logs.tidied");
    let since = size_and_time(&stamp).and_then(|(_, time)| now.duration_since(time).ok());
    if since.is_some_and(|since| since < PAUSE) {
        return;
    }
    for run in store::runs_in(&store.logs, UNPUBLISHED_SUFFIX).unwrap_or_default() {
        remove_if_older(&store.unpublished_log(&run), ABANDONED_AFTER, now);
    }
    evicted::files(store).iter().for_each(|file| remove_if_older(file, settings.max_age, now));
    let (logs, expired) = expire(store, settings, now);
    let _ = fs::remove_file(&stamp);
    if logs.len() + expired.len() > MANY_LOGS {
        let _ = store::create_private_file(&stamp);
    }
    let is_over = |total: u64| total > settings.max_total_size;
    if !is_over(logs.iter().map(|log| log.size).sum()) {
        return;
    }
    // If another run has the lock, it is evicting already.
    let Some(_lock) = Lock::on(store, false) else { return };
    let mut holdings = Holdings::of(store, logs);
    let share = holdings.fair_share(settings.max_total_size);
    while is_over(holdings.total())
        && holdings.evict("max_total_size", |_, size| size > share).is_some()
    {}
}

/// Frees `space` for a run of `server`, if logs hold that much.
pub fn free(store: &Store, settings: &LogSettings, server: &str, mut space: Space) {
    let Some(_lock) = Lock::on(store, true) else { return };
    let (logs, expired) = expire(store, settings, SystemTime::now());
    expired.iter().for_each(|log| space.take_off(log));
    let mut holdings = Holdings::of(store, logs);
    while !space.is_none() {
        let own = holdings.servers.get(server).map_or(0, |own| own.size);
        let may_lose = |id: &str, size| id == server || size >= own.min(SMALL_HOLDING);
        let Some(log) = holdings.evict("disk_full", may_lose) else { return };
        space.take_off(&log);
    }
}

/// Removes the logs past `max_age`. Returns those that stay, oldest first, and those that went.
fn expire(store: &Store, settings: &LogSettings, now: SystemTime) -> (Vec<Stored>, Vec<Stored>) {
    let mut logs = Vec::new();
    for run in store.known_runs().unwrap_or_default() {
        match fs::symlink_metadata(store.log(&run)) {
            Ok(found) => {
                let (size, written) = (found.len(), found.modified().unwrap_or(now));
                logs.push(Stored { run, written, size, on_disk: size.max(found.blocks() * 512) });
            }
            // A head without its log is evidence, and is kept as long as the log would have been.
            Err(_) => remove_if_older(&store.head(&run), settings.max_age, now),
        }
    }
    logs.sort_by_key(|log| log.written);
    logs.into_iter().partition(|log| {
        !is_older(log.written, settings.max_age, now)
            || is_live(store, &log.run)
            || store.remove(&log.run).is_err()
    })
}

/// Keeps two runs from summarising one log twice, or from losing each other's summary.
struct Lock(File);

impl Lock {
    fn on(store: &Store, waits: bool) -> Option<Self> {
        let folder = File::open(&store.logs).ok()?;
        match folder.try_lock() {
            Err(fs::TryLockError::WouldBlock) if waits => folder.lock().ok()?,
            Err(fs::TryLockError::WouldBlock) => return None,
            // NFS locks no folder, and logs must still be evicted there.
            Ok(()) | Err(fs::TryLockError::Error(_)) => {}
        }
        Some(Self(folder))
    }
}

impl Drop for Lock {
    /// Closing would not be enough while a forked child still has a copy of the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

struct Holdings<'a> {
    store: &'a Store,
    servers: BTreeMap<String, Holding>,
}

#[derive(Default)]
struct Holding {
    /// Of all its logs, live ones too.
    size: u64,
    /// Those that have not been tried yet, oldest first.
    logs: VecDeque<(Stored, Option<Envelope>)>,
}

impl<'a> Holdings<'a> {
    fn of(store: &'a Store, logs: Vec<Stored>) -> Self {
        let mut servers = BTreeMap::<_, Holding>::new();
        for log in logs {
            let first = first_record(&store.log(&log.run));
            let server = first.as_ref().map(|first| first.server.clone()).unwrap_or_default();
            let holding = servers.entry(server).or_default();
            holding.size += log.size;
            holding.logs.push_back((log, first));
        }
        Self { store, servers }
    }

    fn total(&self) -> u64 {
        self.servers.values().map(|holding| holding.size).sum()
    }

    /// The most that every server could keep within `limit`. One that has no more never pays for
    /// another, even if the other's logs are live and cannot go.
    fn fair_share(&self, mut limit: u64) -> u64 {
        let mut sizes: Vec<_> = self.servers.values().map(|holding| holding.size).collect();
        sizes.sort_unstable();
        for (at, size) in sizes.iter().enumerate() {
            let share = limit / (sizes.len() - at) as u64;
            if *size > share {
                return share;
            }
            limit -= size;
        }
        u64::MAX
    }

    /// Evicts the oldest log of the server that has most, among those that `may_lose` one.
    fn evict(&mut self, reason: &str, may_lose: impl Fn(&str, u64) -> bool) -> Option<Stored> {
        loop {
            let servers = self.servers.iter_mut();
            let able = servers.filter(|(id, it)| !it.logs.is_empty() && may_lose(id, it.size));
            let (_, holding) = able.max_by_key(|(_, holding)| holding.size)?;
            let (log, first) = holding.logs.pop_front()?;
            if !is_live(self.store, &log.run) {
                let _ = evicted::evict(self.store, &log.run, first.as_ref(), reason);
            }
            // Another run may have just removed it, and the rest should not pay twice.
            if size_and_time(&self.store.log(&log.run)).is_none() {
                holding.size -= log.size;
                return Some(log);
            }
        }
    }
}

fn is_live(store: &Store, run: &str) -> bool {
    store::open(&store.log(run)).is_ok_and(|log| store::is_live(&log))
}

fn is_older(time: SystemTime, age: Duration, now: SystemTime) -> bool {
    now.duration_since(time).is_ok_and(|elapsed| elapsed > age)
}

fn remove_if_older(path: &Path, age: Duration, now: SystemTime) {
    if size_and_time(path).is_some_and(|(_, time)| is_older(time, age, now)) {
        let _ = fs::remove_file(path);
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
    let settings =
        LogSettings { max_total_size: 0, ..mcpbox_base::settings::Settings::default().log };
    let left_after = |wait| {
        apply(&store, &settings, SystemTime::now() + wait);
        store.runs().unwrap().len()
    };
    (0..=MANY_LOGS).for_each(add_log);
    assert_eq!(left_after(Duration::ZERO), 0);
    add_log(0);
    assert_eq!((left_after(Duration::from_secs(1)), left_after(PAUSE)), (1, 0));
}
