//! A second thread changes what an operation means, or interrupts it, while a gate decides.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use mcpbox_testkit::{Exit, Value, World, json};

use crate::run::{Run, make};
use crate::setup::{Setup, in_guest, is_emulated, note};
use crate::snapshot::Facts;

const POLICY: &str = r#"
version = 1

[server]
write = ["work", "race/a", "race/d"]
deny = ["race/d/file"]

[tools.race]
write = [{ arg = "granted", under = "race" }]
"#;

/// Granted for life, granted to the call, its sibling, and denied inside a grant. Their paths
/// differ in one byte, so that a half-written one is still one of them.
const FOLDERS: [&str; 4] = ["race/a", "race/b", "race/c", "race/d"];
const ALLOWED: usize = 2;

const TRIES: u64 = 100_000;
const MODE: u32 = 0o600;

pub fn races(setup: Setup, world: &World) {
    make(setup, world, "work/ race/a/file race/b/file race/c/file race/d/file");
    let mut run = Run::start(setup, world, POLICY);
    run.calling_with("race", json!({ "granted": "TOP/race/b" }));
    let tries = tries(setup);
    note(&format!("{setup:?}: {tries} opens in each race"));
    for swap in ["bytes", "symlink", "descriptor"] {
        opens(&mut run, swap, tries);
        mode_changes(&mut run, swap);
    }
    under_signals(&mut run);
    run.finish();
}

/// Each gate gets the full number once: the broker on the host, and the eBPF gate in a guest.
fn tries(setup: Setup) -> u64 {
    let is_full = std::env::var("MCPBOX_VM_FULL").is_ok_and(|full| full == "true");
    match setup {
        Setup::EbpfRoot if in_guest() && (is_full || !is_emulated()) => TRIES,
        Setup::EbpfRoot => TRIES / 10,
        _ if is_emulated() => 500,
        Setup::BrokerUser => TRIES,
        _ => TRIES / 10,
    }
}

/// The race's operation, with a new folder for its symlinks.
fn race(run: &mut Run, swap: &str, tries: u64, mode: Option<u32>) -> Value {
    let _ = fs::remove_dir_all(run.world.path("work/links"));
    let (folders, scratch) = (FOLDERS.map(|it| run.world.path(it)), run.world.path("work/links"));
    run.make("work/links/");
    json!({ "op": "race", "swap": swap, "folders": folders, "scratch": scratch, "tries": tries, "mode": mode })
}

fn confined(run: &mut Run, request: Value) -> Value {
    let id = run.begin(&[request]);
    run.session.reply(id).value()[0].clone()
}

fn unconfined(world: &World, request: Value) -> Value {
    let exit = Exit::of(world.command(&world.fixture).arg("--op").arg(request.to_string()));
    serde_json::from_str(&exit.success().stdout).unwrap()
}

/// Repeats `attempt` until it shows something, since a short race can miss by chance.
fn eventually(attempt: impl FnMut(u32) -> bool) -> bool {
    (0..50).any(attempt)
}

fn opens(run: &mut Run, swap: &str, tries: u64) {
    // In parts, so that no one call outlasts the client's limit on a slow host.
    let part = tries.min(10_000);
    let add = |total: &mut [u64; 4], report: Value| {
        let opened: [u64; 4] = serde_json::from_value(report["value"]["opened"].clone())
            .unwrap_or_else(|_| panic!("the race did not run: {report}"));
        total.iter_mut().zip(opened).for_each(|(total, opened)| *total += opened);
        report["value"]["refused"].as_u64().unwrap()
    };

    let mut opened = [0; 4];
    let won = eventually(|_| {
        let request = race(run, swap, 500, None);
        add(&mut opened, unconfined(run.world, request));
        !opened.contains(&0)
    });
    run.check(won, format!("unconfined, swapping the {swap} opened {opened:?}"));

    let (mut opened, mut refused) = ([0; 4], 0);
    let raced = eventually(|earlier| {
        let request = race(run, swap, part, None);
        refused += add(&mut opened, confined(run, request));
        u64::from(earlier + 1) * part >= tries && refused > 0 && !opened[..ALLOWED].contains(&0)
    });
    let outcome = format!("swapping the {swap} opened {opened:?}, with {refused} refused");
    run.check(raced && opened[ALLOWED..] == [0, 0], outcome);
}

/// Landlock does not see these, so nothing stands behind the gate.
fn mode_changes(run: &mut Run, swap: &str) {
    let files = FOLDERS.map(|folder| run.world.path(folder).join("file"));
    let changed = || files.each_ref().map(|file| Facts::of(file).unwrap().mode == MODE);
    let reset = || {
        files
            .iter()
            .for_each(|file| fs::set_permissions(file, Permissions::from_mode(0o644)).unwrap())
    };
    reset();
    let won = eventually(|_| {
        let request = race(run, swap, 500, Some(MODE));
        unconfined(run.world, request);
        changed() == [true; 4]
    });
    reset();
    eventually(|_| {
        let request = race(run, swap, if is_emulated() { 200 } else { 5_000 }, Some(MODE));
        confined(run, request);
        changed()[..ALLOWED] == [true; ALLOWED]
    });
    let outcome = format!("swapping the {swap} changed the modes of {:?}", changed());
    run.check(won && changed() == [true, true, false, false], outcome);
}

fn under_signals(run: &mut Run) {
    let rounds = if is_emulated() { 25 } else { 500 };
    for folder in &FOLDERS[..ALLOWED] {
        for restart in [true, false] {
            let path = run.world.path(folder);
            let report = confined(
                run,
                json!({ "op": "under_signals", "path": path, "restart": restart, "rounds": rounds }),
            );
            let is_tidy = fs::read_dir(path).unwrap().count() == 1;
            run.check(
                report["value"].as_u64() >= Some(rounds) && is_tidy,
                (folder, restart, report),
            );
        }
    }
}
