//! Whose logs go when room is short, and what is kept of them.

use super::*;
use crate::evicted::{self, Summary};
use crate::make_room;

fn start_as(server: &str, state: &Path) -> Log {
    try_start_as(server, state, LogSettings::default(), None).unwrap()
}

/// A run of about `kilobytes`.
fn run_of(server: &str, state: &Path, kilobytes: u64) -> String {
    let log = start_as(server, state);
    calls(&log, kilobytes);
    finish(log)
}

fn deny(log: &Log, target: &str, rule: &str) {
    let operation = json!({ "op": "read", "target": target, "verdict": "blocked", "rule": rule,
                            "pid": 1, "phase": "idle", "calls": [], "count": 2 });
    log.record(SystemTime::now(), Event::File(serde_json::from_value(operation).unwrap()));
}

fn limit_to(store: &Store, max_total_size: u64) {
    let settings = LogSettings { max_total_size, ..LogSettings::default() };
    retention::apply(store, &settings, SystemTime::now());
}

fn summaries(store: &Store) -> Vec<Summary> {
    evicted::files(store).iter().map(|file| Summary::read(file).unwrap()).collect()
}

fn runs_evicted(store: &Store, server: &str) -> u64 {
    let own = summaries(store).into_iter().filter(|summary| summary.server == server);
    own.map(|summary| summary.runs.contents.runs).sum()
}

#[test]
fn the_server_that_has_most_pays_even_if_its_log_is_live() {
    let state = tempdir().unwrap();
    let (state, store) = (state.path(), Store::new(state.path()));
    let quiet = run_of("quiet", state, 10);
    let noisy = [(); 3].map(|()| run_of("noisy", state, 50));
    limit_to(&store, 100_000);
    assert_eq!(store.known_runs().unwrap(), [quiet.clone(), noisy[2].clone()].into());
    assert_eq!((runs_evicted(&store, "noisy"), runs_evicted(&store, "quiet")), (2, 0));

    let live = start_as("noisy", state);
    calls(&live, 200);
    wait_until("the live log is long", || text(state, live.run_id()).lines().count() == 200);
    limit_to(&store, 100_000);
    assert_eq!(store.known_runs().unwrap(), [quiet, live.run_id().into()].into());
}

#[test]
fn a_flood_of_denials_hides_no_other_kind_and_is_counted() {
    let state = tempdir().unwrap();
    let (state, store) = (state.path(), Store::new(state.path()));
    let log = start(state);
    let flood = |names: std::ops::Range<u32>| {
        names.for_each(|n| deny(&log, &format!("/flood/{n}"), "no-grant"));
    };
    deny(&log, "/flood/first", "no-grant");
    flood(0..2000);
    deny(&log, "/elsewhere/a", "no-grant");
    (0..500).for_each(|n| deny(&log, &format!("/{n}/a"), "no-grant"));
    deny(&log, "/home/me/.ssh/id_rsa", "secrets");
    flood(2000..4000);
    finish(log);
    limit_to(&store, 0);

    let [summary] = &summaries(&store)[..] else { panic!("not one summary") };
    let kept = || summary.denials.iter().map(|kept| &kept.contents);
    for target in ["/flood/first", "/elsewhere/a", "/home/me/.ssh/id_rsa"] {
        assert!(kept().any(|kept| kept.denial.target == target), "{target}");
    }
    let named: u64 = kept().map(|kept| kept.count).sum();
    assert_eq!((kept().count(), named + summary.runs.contents.more_denials), (96, 2 * 4503));

    let later = SystemTime::now() + LogSettings::default().max_age + Duration::from_secs(60);
    retention::apply(&store, &LogSettings::default(), later);
    assert!(summaries(&store).is_empty());
}

#[test]
fn old_logs_make_way_on_a_full_disk() {
    let Some(disk) = small_disk("old_logs_make_way_on_a_full_disk") else { return };
    let (state, store) = (Path::new(&disk), Store::new(disk.as_ref()));
    let quiet = run_of("quiet", state, 1);
    let log = start_as("noisy", state);
    deny(&log, "/early", "no-grant");
    finish(log);
    for _ in 0..4 {
        let run = run_of("noisy", state, 700);
        assert_eq!((intact(state, &run).records, intact(state, &run).lost), (701, 0));
    }
    assert!(store.log(&quiet).exists());

    // Not a byte is free, even for the summary.
    let mut filler = fs::File::create(state.join("filler")).unwrap();
    while filler.write_all(&[1; 4096]).is_ok() {}
    let before = runs_evicted(&store, "noisy");
    make_room(state, "another", &LogSettings::default());
    fs::write(state.join("pins"), "there is room").unwrap();
    assert_eq!(runs_evicted(&store, "noisy"), before + 1);
    assert_eq!(summaries(&store)[0].denials[0].contents.denial.target, "/early");

    // More runs than the disk has inodes for.
    fs::remove_file(state.join("filler")).unwrap();
    filler.set_len(0).unwrap();
    for _ in 0..110 {
        run_of("brief", state, 0);
    }
    assert!(runs_evicted(&store, "brief") > 0);
}

#[test]
fn a_log_that_is_removed_is_not_written_on_in_silence() {
    let state = tempdir().unwrap();
    let (state, store) = (state.path(), Store::new(state.path()));
    for folder in [&store.logs, &store.heads] {
        let log = start(state);
        calls(&log, 1);
        wait_until("the log has begun", || !text(state, log.run_id()).is_empty());
        fs::remove_dir_all(folder).unwrap();
        calls(&log, 1);
        assert!(failure(&log).contains("it was removed or moved"));
    }
}
