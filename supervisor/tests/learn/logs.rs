//! Which runs teach, and logs that are long or damaged.

use std::fs::{self, OpenOptions};
use std::io::{BufWriter, Write};

use mcpbox_testkit::{Exit, Value, World, assert_contains, json};

use crate::{ID, auditing, learn, named, ordinary, read, rules, text};

/// Adds records to the latest run's log.
pub fn append(world: &World, records: impl IntoIterator<Item = Value>) {
    let start = world.log().start().clone();
    let path = world.state.join(format!("logs/{}.jsonl", start["run"].as_str().unwrap()));
    let mut log = BufWriter::new(OpenOptions::new().append(true).open(path).unwrap());
    for mut record in records {
        if record.is_object() {
            for field in ["v", "seq", "time", "run", "server"] {
                record[field] = start[field].clone();
            }
        }
        writeln!(log, "{record}").unwrap();
    }
}

pub fn idle(kind: &str, op: &str, target: &str) -> Value {
    json!({
        "type": kind, "op": op, "target": target, "verdict": "audited", "rule": "no-grant",
        "pid": 1, "phase": "idle", "calls": [], "count": 1,
    })
}

#[test]
fn with_nothing_to_learn_from_it_says_what_to_do() {
    let world = ordinary();
    let failure = |args: &[&str]| {
        let exit = world.run(&[&["learn", "--server"], args].concat());
        assert!(exit.code == Some(2) && exit.stdout.is_empty());
        exit.stderr
    };
    assert_contains(&failure(&[ID]), "--mode audit");
    named(&world).engine("landlock").fixture().finish();
    assert_contains(&failure(&[ID]), "had a recorder");
    assert_contains(&failure(&["pupill"]), "did you mean `pupil`?");
    named(&world).fixture().finish();
    assert_contains(&learn(&world), "Left out: 1 run with no recorder.");
    assert_contains(&failure(&[ID, "--since", "2999-01-01"]), "--since");
}

#[test]
fn of_two_programs_with_one_id_the_latest_teaches() {
    let world = ordinary();
    let twin = world.program("server/twin", fs::read(&world.fixture).unwrap());
    let mut runs = Vec::new();
    for (program, folder) in [(&twin, "first"), (&world.fixture, "second")] {
        let mut session = auditing(&world).server(&[program]);
        session.call("read", read(world.write(format!("outside/{folder}/a"), ""))).value();
        session.finish();
        runs.push(world.log().start()["run"].as_str().unwrap().to_owned());
    }
    let policy = learn(&world);
    assert!(policy.contains("outside/second") && !policy.contains("outside/first"));
    assert_contains(&policy, &format!("another program with this ID, in run {}", runs[0]));
    let chosen = world.run(&["learn", "--server", ID, "--run", &runs[0]]).success().stdout;
    assert!(chosen.contains("outside/first") && !chosen.contains("outside/second"));
}

#[test]
fn gaps_are_named_and_a_name_does_not_become_a_pattern() {
    let world = ordinary();
    named(&world).fixture().finish();
    let names = ["*.com", "public", "*", "10.0.0.0/8", "unix:/", "plain.test"];
    let mut cut = idle("file", "read", text(&world.outside));
    cut["truncated"] = true.into();
    let lost = json!({ "type": "lost", "count": 7, "reason": "queue_full" });
    let link_local = idle("net", "connect", "169.254.0.7:80");
    let [mut looked_up, mut unreachable] =
        [idle("net", "resolve", "registry.test"), idle("net", "connect", "registry.test:443")];
    (looked_up["verdict"], looked_up["rule"]) = ("allowed".into(), "registry".into());
    (unreachable["verdict"], unreachable["rule"]) = ("failed".into(), Value::Null);
    (unreachable["phase"], unreachable["addr"]) = ("startup".into(), "192.0.2.1".into());
    let others = [cut, lost, link_local, looked_up, unreachable, "torn".into()];
    append(&world, names.map(|name| idle("net", "resolve", name)).into_iter().chain(others));
    let policy = learn(&world);
    assert_eq!(rules(&policy).trim(), "version = 1\n\n[server]\nconnect = [\"plain.test:443\"]");
    assert_contains(&policy, "lost 7 records");
    assert_contains(&policy, "1 line could not be read");
}

#[test]
fn a_long_log_is_not_held_in_memory() {
    let world = ordinary();
    named(&world).fixture().finish();
    let folder = world.outside.join(vec!["n".repeat(250); 12].join("/"));
    let record = |n| idle("file", "read", text(&folder.join(format!("{n}"))));
    append(&world, (0..20_000).map(record));
    // Its paths alone take 60 MB.
    let script = format!("ulimit -d 50000 && exec {:?} learn --server {ID}", world.mcpbox);
    let policy = Exit::of(world.command("sh").args(["-c", &script])).success().stdout;
    assert_eq!(rules(&policy).trim(), format!("version = 1\n\n[server]\nread = [{folder:?}]"));
}
