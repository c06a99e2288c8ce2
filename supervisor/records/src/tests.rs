//! The writer, judged by the files that it leaves.

mod eviction;

use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use mcpbox_base::settings::{LogSettings, Settings, WhenFull};
use mcpbox_testkit::{WAIT_LIMIT, did_not_run, wait_until};
use serde_json::{Value, json};
use tempfile::tempdir;

use super::queue::{Entry, Queue};
use super::record::{CallRef, Event, Lost, RunEnd};
use super::store::Store;
use super::verify::{Ending, Finding, Summary, Verifier};
use super::{Log, LogOptions, retention};

fn try_start(state: &Path, log: LogSettings, socket: Option<&Path>) -> anyhow::Result<Log> {
    try_start_as("demo", state, log, socket)
}

fn try_start_as(
    server: &str,
    state: &Path,
    log: LogSettings,
    socket: Option<&Path>,
) -> anyhow::Result<Log> {
    Log::create(LogOptions {
        state_dir: state,
        server,
        settings: &Settings { log, ..Settings::default() },
        events_socket: socket,
        taps: Vec::new(),
        masker: mcpbox_mask::Masker::new(vec![("KEY".into(), "canary-value".into())]).into(),
    })
}

fn start(state: &Path) -> Log {
    try_start(state, LogSettings::default(), None).unwrap()
}

fn call(log: &Log, n: u64, tool: &str, args: Value) {
    let call = Arc::new(CallRef { n, id: n.into(), tool: tool.into() });
    log.call(SystemTime::now(), call, "tools/call", &args.to_string(), None);
}

fn calls(log: &Log, count: u64) {
    (1..=count).for_each(|n| call(log, n, "echo", json!({ "text": " ".repeat(900) })));
}

fn finish(log: Log) -> String {
    let runtime = Default::default();
    let end = RunEnd { status: 0, signal: None, error: None, total_calls: 0, blocked: 0, runtime };
    log.record(SystemTime::now(), Event::RunEnd(end));
    let run = log.run_id().to_owned();
    log.finish().unwrap();
    run
}

fn text(state: &Path, run: &str) -> String {
    fs::read_to_string(Store::new(state).log(run)).unwrap_or_default()
}

fn records(state: &Path, run: &str) -> Vec<Value> {
    text(state, run).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn intact(state: &Path, run: &str) -> Summary {
    let store = Store::new(state);
    match Verifier::new(&store).unwrap().check(run, &store.log(run)) {
        Finding::Intact(summary) => summary,
        other => panic!("{other:?}"),
    }
}

fn failure(log: &Log) -> String {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(WAIT_LIMIT, log.failed()).await }).unwrap()
}

/// Every call is either in the log or counted, and the log still ends properly.
fn assert_accounted(state: &Path, run: &str, calls: u64, reason: &str) {
    let records = records(state, run);
    let of_type = |kind: &'static str| records.iter().filter(move |it| it["type"] == kind);
    let lost: u64 = of_type("lost").map(|it| it["count"].as_u64().unwrap()).sum();
    assert!(lost > 0 && of_type("lost").all(|it| it["reason"] == reason));
    assert_eq!(of_type("call").count() as u64 + lost, calls);
    let summary = intact(state, run);
    assert_eq!((summary.ending, summary.lost), (Ending::Complete, lost));
}

#[test]
fn a_run_is_private_signed_and_verifies_at_every_stage() {
    let state = tempdir().unwrap();
    let state = state.path();
    let log = start(state);
    calls(&log, 1200);
    wait_until("the calls are written", || text(state, log.run_id()).lines().count() == 1200);
    assert_eq!(intact(state, log.run_id()).ending, Ending::Running);
    let run = finish(log);
    let complete = Summary { ending: Ending::Complete, records: 1201, ..Summary::default() };
    assert_eq!(intact(state, &run), complete);
    assert!(records(state, &run)[999]["sig"].is_string());

    let store = Store::new(state);
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    for file in [store.log(&run), store.head(&run), store.keys.join("log.key")] {
        assert_eq!((mode(&file), mode(file.parent().unwrap())), (0o600, 0o700));
    }

    let log = start(state);
    let run = log.run_id().to_owned();
    calls(&log, 2);
    drop(log);
    assert_eq!(intact(state, &run), Summary { records: 2, ..Summary::default() });
}

#[test]
fn first_runs_that_race_share_one_key() {
    let state = tempdir().unwrap();
    let logs: Vec<_> = (0..8).map(|_| start(state.path())).collect();
    for run in logs.into_iter().map(finish).collect::<Vec<_>>() {
        assert_eq!(intact(state.path(), &run).ending, Ending::Complete);
    }
}

#[test]
fn a_link_or_a_newer_key_stops_the_run() {
    let (state, elsewhere) = (tempdir().unwrap(), tempdir().unwrap());
    let store = Store::new(state.path());
    symlink(elsewhere.path(), &store.logs).unwrap();
    let error = try_start(state.path(), LogSettings::default(), None).err().unwrap();
    assert!(format!("{error:#}").contains("symbolic link"));
    assert_eq!(fs::read_dir(elsewhere.path()).unwrap().count(), 0);

    fs::remove_file(&store.logs).unwrap();
    fs::create_dir(&store.keys).unwrap();
    fs::write(store.keys.join("log.key"), r#"{"v":2}"#).unwrap();
    assert!(failure(&start(state.path())).contains("version 2 needs a newer mcpbox"));
    assert_eq!(fs::read_to_string(store.keys.join("log.key")).unwrap(), r#"{"v":2}"#);
}

#[test]
fn lines_are_small_masked_and_safe_for_a_terminal() {
    let state = tempdir().unwrap();
    let log = start(state.path());
    let controls = "\u{1b}[2J\u{7f}\u{9b}\u{202e}\u{e0041}é";
    call(&log, 1, controls, json!({ "text": controls, "note": "a canary-value" }));
    call(&log, 2, &"t".repeat(1 << 20), json!({ "content": "x".repeat(1 << 20), "path": "/a" }));
    let run = finish(log);
    let (text, records) = (text(state.path(), &run), records(state.path(), &run));
    assert!(
        text.len() < 4096 && text.lines().all(|line| mcpbox_base::text::printable(line) == line)
    );
    assert_eq!(records[0]["args"], json!({ "text": controls, "note": "a [masked]" }));
    assert_eq!(records[1]["args"]["path"], "/a");
    assert_eq!(intact(state.path(), &run).records, 3);
}

#[test]
fn a_full_queue_counts_what_it_drops() {
    let queue = Queue::default();
    for _ in 0..100 {
        let lost = Event::Lost(Lost { count: 3, reason: String::new() });
        queue.push(SystemTime::now(), Entry::Event(lost), 1 << 20);
    }
    let batch = queue.next_batch();
    assert!(batch.overflow > 0);
    assert_eq!(batch.entries.len() as u64 * 3 + batch.overflow, 300);
}

#[test]
fn the_size_limit_stops_or_counts() {
    for when_full in [WhenFull::Stop, WhenFull::Continue] {
        let state = tempdir().unwrap();
        let settings = LogSettings { max_run_size: 64_000, when_full, ..LogSettings::default() };
        let log = try_start(state.path(), settings, None).unwrap();
        calls(&log, 200);
        wait_until("the loss is told", || text(state.path(), log.run_id()).contains("\"lost\""));
        if when_full == WhenFull::Stop {
            assert!(failure(&log).contains("max_run_size"));
        }
        calls(&log, 50);
        let run = finish(log);
        assert!(text(state.path(), &run).len() <= 64_000);
        assert_accounted(state.path(), &run, 250, "size_limit");
    }
}

/// Runs the test again in a mount namespace of its own, where this gives a tmpfs of 2 MiB.
fn small_disk(test: &str) -> Option<OsString> {
    if let Some(disk) = std::env::var_os("SMALL_DISK") {
        return Some(disk);
    }
    let disk = tempdir().unwrap();
    let on_small_disk = || {
        let script = r#"mount -t tmpfs -o size=2m,nr_inodes=200 none "$SMALL_DISK" && exec "$@""#;
        let mut command = Command::new("unshare");
        command.args(["-rm", "sh", "-c", script, "sh"]).env("SMALL_DISK", disk.path());
        command
    };
    if !on_small_disk().arg("true").output().is_ok_and(|it| it.status.success()) {
        did_not_run("this host allows no private tmpfs");
        return None;
    }
    let output = on_small_disk().arg(std::env::current_exe().unwrap()).arg(test).output();
    let report = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(report.contains("1 passed"), "{report}");
    None
}

#[test]
fn a_full_disk_stops_or_counts() {
    let Some(disk) = small_disk("a_full_disk_stops_or_counts") else { return };
    for when_full in [WhenFull::Stop, WhenFull::Continue] {
        let state = tempfile::tempdir_in(&disk).unwrap();
        let state = state.path();
        let settings = LogSettings { when_full, ..LogSettings::default() };
        let log = try_start(state, settings.clone(), None).unwrap();
        let has = |part| text(state, log.run_id()).contains(part);
        call(&log, 1, "before", Value::Null);
        wait_until("the log has begun", || has("before"));
        let mut filler = fs::File::create(state.join("filler")).unwrap();
        while filler.write_all(&[1; 4096]).is_ok() {}
        let refusal = try_start(state, settings, None).err().unwrap();
        assert!(format!("{refusal:#}").contains("No space left"));

        calls(&log, 500);
        wait_until("the loss is told", || has("disk_full"));
        if when_full == WhenFull::Stop {
            assert!(failure(&log).contains("No space left"));
        } else {
            filler.set_len(0).unwrap();
        }
        call(&log, 502, "after", Value::Null);
        let run = finish(log);
        assert_eq!(text(state, &run).contains("after"), when_full == WhenFull::Continue);
        assert_accounted(state, &run, 502, "disk_full");
    }
}

#[test]
fn retention_takes_the_oldest_and_spares_the_living() {
    let state = tempdir().unwrap();
    let store = Store::new(state.path());
    let live = start(state.path());
    wait_until("the live log exists", || store.log(live.run_id()).exists());
    let [_, old, new] = [3, 2, 1].map(|days| {
        let run = finish(start(state.path()));
        let time = SystemTime::now() - Duration::from_secs(days * 86_400);
        fs::File::open(store.log(&run)).unwrap().set_modified(time).unwrap();
        run
    });
    let left_by = |settings: LogSettings, expected: &[&str]| {
        retention::apply(&store, &settings, SystemTime::now());
        let expected = expected.iter().map(|run| run.to_string()).collect();
        assert_eq!(store.known_runs().unwrap(), expected);
    };
    let defaults = LogSettings::default;
    let max_age = Duration::from_secs(60 * 3600);
    left_by(LogSettings { max_age, ..defaults() }, &[live.run_id(), &old, &new]);
    let max_total_size = text(state.path(), &new).len() as u64;
    left_by(LogSettings { max_total_size, ..defaults() }, &[live.run_id(), &new]);
    left_by(LogSettings { max_age: Duration::ZERO, ..defaults() }, &[live.run_id()]);
}

#[test]
fn a_listener_gets_the_same_lines_and_may_come_back() {
    let state = tempdir().unwrap();
    let path = state.path().join("events");
    let log = try_start(state.path(), LogSettings::default(), Some(&path)).unwrap();
    call(&log, 1, "unheard", Value::Null);
    wait_until("the log goes on", || text(state.path(), log.run_id()).contains("unheard"));
    for tool in ["first", "second"] {
        let listener = UnixListener::bind(&path).unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut stream = None;
        wait_until("mcpbox connects", || {
            call(&log, 2, tool, Value::Null);
            stream = listener.accept().ok();
            stream.is_some()
        });
        let line = BufReader::new(stream.unwrap().0).lines().next().unwrap().unwrap();
        assert!(text(state.path(), log.run_id()).lines().any(|stored| stored == line));
        fs::remove_file(&path).unwrap();
    }
}

#[test]
fn a_stalled_listener_costs_the_log_nothing() {
    let state = tempdir().unwrap();
    let path = state.path().join("events");
    let listener = UnixListener::bind(&path).unwrap();
    let log = try_start(state.path(), LogSettings::default(), Some(&path)).unwrap();
    calls(&log, 6000);
    let run = finish(log);
    assert_eq!(records(state.path(), &run).len(), 6001);

    let heard = std::io::read_to_string(listener.accept().unwrap().0).unwrap();
    assert!(heard.ends_with('\n') && (1..6000).contains(&heard.lines().count()));
    assert!(text(state.path(), &run).starts_with(&heard));
}
