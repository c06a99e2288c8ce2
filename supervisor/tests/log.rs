//! `mcpbox log` and `log verify`, on logs that are built here from `docs/audit/log.md` alone.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use ed25519_dalek::{Signer, SigningKey};
use mcpbox_testkit::wait_until;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const A: &str = "01JFAAAAAAAAAAAAAAAAAAAAAA";
const B: &str = "01JFBBBBBBBBBBBBBBBBBBBBBB";
const KEY: [u8; 32] = [7; 32];

fn sign(key: [u8; 32], context: &str, body: &str) -> String {
    let signature = SigningKey::from_bytes(&key).sign(format!("{context}{body}").as_bytes());
    format!("{body},\"sig\":\"{}\"", hex::encode(signature.to_bytes()))
}

fn body(object: &Value) -> String {
    object.to_string().strip_suffix('}').unwrap().into()
}

fn server(run: &str) -> &str {
    if run == A { "files" } else { "other" }
}

/// Record N is stamped N seconds past 08:00.
fn chain(run: &str, events: &[Value], key: [u8; 32]) -> Vec<String> {
    let mut hash = "0".repeat(64);
    let seal = |(seq, event): (u32, &Value)| {
        let time = format!("2025-03-01T08:{:02}:{:02}.000000Z", seq / 60 % 60, seq % 60);
        let mut record =
            json!({ "v": 1, "seq": seq, "time": time, "run": run, "server": server(run) });
        record.as_object_mut().unwrap().extend(event.as_object().unwrap().clone());
        let mut body = body(&record);
        if event["type"] == "run_start" || event["type"] == "run_end" {
            body = sign(key, &format!("mcpbox record 1\n{hash}"), &body);
        }
        hash = hex::encode(Sha256::digest(format!("{hash}{body}")));
        format!("{body},\"hash\":\"{hash}\"}}\n")
    };
    (1..).zip(events).map(seal).collect()
}

fn calls(numbers: &[u64]) -> Value {
    let call = |&n: &u64| json!({ "n": n, "id": n, "tool": if n == 1 { "read" } else { "save" } });
    numbers.iter().map(call).collect()
}

fn call(n: u64) -> Value {
    json!({ "type": "call", "calls": calls(&[n]), "method": "tools/call", "args": { "n": n } })
}

fn result(n: u64) -> Value {
    json!({ "type": "result", "calls": calls(&[n]), "outcome": "ok", "duration_us": 1500,
            "blocked": 0, "runtime": {} })
}

fn read(target: &str, phase: &str, numbers: &[u64]) -> Value {
    json!({ "type": "file", "op": "read", "target": target, "verdict": "allowed", "pid": 9,
            "phase": phase, "calls": calls(numbers), "count": 1, "new_field": 1,
            "attribution": if numbers.len() > 1 { "ambiguous" } else { "exact" } })
}

fn events(job: &str) -> Vec<Value> {
    let mut blocked = read("/secret\u{1b}[2J", "call", &[2]);
    blocked["verdict"] = "blocked".into();
    blocked["rule"] = "default".into();
    blocked["fix"] = r#"[server] read = ["/secret"]"#.into();
    vec![
        json!({ "type": "run_start", "version": "1", "command": ["srv", "a b"], "cwd": "/",
                "host": "h", "kernel": "6", "uid": 0, "pid": 1, "identity": null, "job": job,
                "policy": "moderate", "policy_hash": "0", "mode": "enforce", "engine": "ebpf",
                "recorder": "ebpf", "gate": "none", "landlock_abi": 6, "warnings": ["no gate"] }),
        read("/config", "startup", &[]),
        call(1),
        call(2),
        read("/shared", "call", &[1, 2]),
        blocked,
        result(2),
        result(1),
        read("/late", "call", &[1]),
        json!({ "type": "of_the_future" }),
        read("/cache", "idle", &[]),
        json!({ "type": "lost", "count": 3, "reason": "queue_full" }),
        json!({ "type": "run_end", "status": 0, "total_calls": 2, "blocked": 1, "runtime": {} }),
    ]
}

struct State(tempfile::TempDir);

impl State {
    fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Two complete runs.
    fn new() -> Self {
        let state = Self::empty();
        state.write("keys/log.key", json!({ "v": 1, "secret": hex::encode(KEY) }).to_string());
        for (run, job) in [(A, "nightly"), (B, "weekly")] {
            let lines = chain(run, &events(job), KEY);
            state.log(run, &lines);
            state.head(run, &lines, true);
        }
        state
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("state").join(name)
    }

    fn write(&self, name: &str, text: String) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    fn log(&self, run: &str, lines: &[String]) -> PathBuf {
        self.write(&format!("logs/{run}.jsonl"), lines.concat())
    }

    fn head(&self, run: &str, lines: &[String], ended: bool) {
        let last: Value = serde_json::from_str(lines.last().unwrap()).unwrap();
        let head = json!({ "v": 1, "run": run, "server": server(run), "seq": last["seq"],
                           "hash": last["hash"], "lost": 0, "ended": ended });
        self.write(&format!("heads/{run}"), sign(KEY, "mcpbox head 1\n", &body(&head)) + "}\n");
    }

    fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mcpbox"));
        command.arg("log").args(args.split_whitespace()).current_dir(self.0.path());
        command.env("MCPBOX_STATE_DIR", self.path("")).env("TZ", "UTC0");
        command
    }

    /// Checks the exit status, and returns stdout followed by stderr.
    #[track_caller]
    fn run(&self, args: &str, status: i32) -> String {
        let output = self.command(args).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{text}");
        text
    }

    #[track_caller]
    fn says(&self, args: &str, status: i32, expected: &str) {
        let text = self.run(args, status);
        assert!(text.contains(expected), "no {expected:?} in:\n{text}");
    }
}

/// Ends a `--follow` even when its test fails.
struct Following(std::process::Child);

impl Drop for Following {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn the_tree_keeps_each_operation_under_its_call() {
    let expected = r#"files  run 01JFAAAAAAAAAAAAAAAAAAAAAA  2025-03-01 08:00:01
│  srv 'a b'
│  policy moderate, mode enforce, recorder ebpf, gate none, job nightly
│  warning: no gate
├─ 08:00:02 startup
│    allowed read     /config
├─ 08:00:03 call 1 read {"n":1}  ok in 1.5ms
│    allowed read     /shared  (ambiguous: one of calls 1, 2)
│    allowed read     /late
├─ 08:00:04 call 2 save {"n":2}  ok in 1.5ms
│    allowed read     /shared  (ambiguous: one of calls 1, 2)
│    blocked read     /secret\u{1b}[2J  (rule: default)
│            to allow, add to the policy:
│            [server] read = ["/secret"]
├─ 08:00:11 idle
│    allowed read     /cache
├─ 08:00:12 lost 3 records: queue_full
└─ 08:00:13 exit 0, 2 calls, 1 blocked
"#;
    let state = State::new();
    assert_eq!(state.run("--server files", 0), expected);
    let blocked = state.run("--verdict blocked", 0);
    assert!(blocked.contains("call 2 save") && blocked.contains("/secret"));
    assert!(!blocked.contains("call 1") && !blocked.contains("/shared"));
}

#[test]
fn filters_choose_stored_lines() {
    let state = State::new();
    let (a, b) = (chain(A, &events("nightly"), KEY), chain(B, &events("weekly"), KEY));
    for (filter, expected) in [
        ("", a.concat() + &b.concat()),
        ("--server other", b.concat()),
        ("--run 01jfa", a.concat()),
        ("--job weekly", b.concat()),
        ("--job nightly --tool save", a[3..7].concat()),
        ("--job nightly --type lost,run_end", a[11..].concat()),
        ("--verdict blocked", a[5].clone() + &b[5]),
        ("--since 2025-03-01T09:00:13+01:00", a[12].clone() + &b[12]),
        ("--since 2025-03-01 --server files", a.concat()),
        ("--since 9999w --server files", a.concat()),
        ("--until 2025-03-01T08:00:02Z", a[0].clone() + &b[0]),
        ("--server files --target /shared", a[4].clone()),
        ("--server files --target /{late,c*}", [&a[1], &a[8], &a[10]].map(|it| &**it).concat()),
        ("--server files --target / --verdict blocked", a[5].clone()),
        ("--rule default", a[5].clone() + &b[5]),
    ] {
        assert_eq!(state.run(&format!("--json {filter}"), 0), expected, "{filter}");
    }
    for filter in ["--target /share", "--rule def", "--package npm:left-pad"] {
        state.says(filter, 0, "no record");
    }
    state.says("--package left-pad", 2, "npm:");
    state.says("--since 10m", 0, "no record");
    state.says("--since 2025-03-02", 0, "no record");
    state.says("--since soon", 2, "10m");
    state.says("--verdict denied", 2, "allowed, warned, blocked");
    state.says("--type files", 2, "run_start, run_end");
    state.says("--run 7", 2, "no run");
    let empty = State::empty();
    empty.says("", 0, empty.path("logs").to_str().unwrap());
}

#[test]
fn tools_rulings_and_detections_are_shown_and_found() {
    let seen = |tool: &str, status: &str| {
        json!({ "type": "tool_seen", "tool": tool, "status": status, "definition": "1",
                "findings": [], "verdict": "allowed" })
    };
    let mut poisoned = seen("add", "new");
    poisoned["verdict"] = "blocked".into();
    poisoned["rule"] = "poisoned".into();
    poisoned["findings"] = json!([{ "category": "credential_theft", "severity": "high",
                                    "field": "description", "excerpt": "read id_rsa\u{1b}[2J" }]);
    let (mut ruled, mut refused) = (call(2), result(2));
    for (field, value) in [("verdict", "blocked"), ("rule", "no-save"), ("reason", "it is denied")]
    {
        ruled[field] = value.into();
    }
    refused["outcome"] = "refused".into();
    let mut records = vec![
        events("nightly").remove(0),
        seen("save", "changed"),
        json!({ "type": "tool_changed", "tool": "save", "pinned": "0", "definition": "1",
                "fields": ["title", "description"], "verdict": "warned" }),
        poisoned,
        json!({ "type": "detection", "category": "concealment", "from": "server", "tool": "add",
                "detail": "a finding", "severity": "high", "field": "title", "excerpt": "hush",
                "verdict": "blocked" }),
        call(1),
        json!({ "type": "detection", "category": "redaction", "from": "server",
                "detail": "masked 1 secret", "calls": calls(&[1]) }),
        result(1),
        ruled,
        refused,
    ];
    records.extend((0..30).map(|n| seen(&format!("t{n}"), "unchanged")));
    let (state, lines) = (State::empty(), chain(A, &records, KEY));
    state.log(A, &lines);
    let expected = r#"
├─ 08:00:02 tools 1 changed, 1 new  (save, add)
│    blocked tool     add  (new; rule: poisoned)
│            high credential_theft in description: read id_rsa\u{1b}[2J
├─ 08:00:03 tool save changed, warned: title, description
│    to review: mcpbox tools diff files
├─ 08:00:05 detection (concealment, high, blocked) from the server, tool add: a finding
│            in title: hush
├─ 08:00:06 call 1 read {"n":1}  ok in 1.5ms
│    detection (redaction) from the server: masked 1 secret
├─ 08:00:09 call 2 save {"n":2}  refused in 1.5ms
│    blocked call     it is denied  (rule: no-save)
├─ 08:00:11 tools 30 unchanged  (t0, t1, t2, t3, …)
└─"#;
    state.says("", 0, expected);
    state.says("--verdict blocked --type call", 0, "refused in 1.5ms\n│    blocked call");
    for (filter, expected) in [
        ("--tool save", lines[1..3].concat() + &lines[8..10].concat()),
        ("--tool add", lines[3..5].concat()),
        ("--tool read --type detection", lines[6].clone()),
        ("--type tool_changed", lines[2].clone()),
        ("--verdict blocked", lines[3..5].concat() + &lines[8]),
    ] {
        assert_eq!(state.run(&format!("--json {filter}"), 0), expected, "{filter}");
    }
}

#[test]
fn a_bad_line_hides_no_other() {
    let state = State::new();
    let mut lines = chain(A, &events("nightly"), KEY);
    lines[1] = "x".repeat(17 << 20) + "\n";
    lines[2] = "{\"v\":\n".into();
    lines[3] = "{\"v\":2}\n".into();
    state.log(A, &lines);
    let text = state.run("--run 01JFA", 1);
    for part in ["line 2 is damaged", "line 3 is damaged", "version 2", "/late", "exit 0"] {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[test]
fn a_long_run_streams_and_a_closed_pipe_ends_it_quietly() {
    let state = State::empty();
    let others = (2..3000).flat_map(|n| [call(n), result(n)]);
    let mut events = [&events("nightly")[..1], &[call(1)]].concat();
    events.extend(others.chain([result(1)]));
    state.log(A, &chain(A, &events, KEY));
    state.says("", 0, "call 1 read (continued)  ok");
    for args in ["", "--json", "--follow --tool read"] {
        let mut command = state.command(args);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn follow_sees_new_runs_and_waits_for_whole_lines() {
    let state = State::empty();
    let (shown, notes) = (state.0.path().join("shown"), state.0.path().join("notes"));
    let mut command = state.command("--follow");
    command.stdout(File::create(&shown).unwrap()).stderr(File::create(&notes).unwrap());
    let _following = Following(command.spawn().unwrap());
    let wait_for = |file: &PathBuf, part| {
        wait_until(part, || fs::read_to_string(file).is_ok_and(|text| text.contains(part)));
    };
    wait_for(&notes, "no logs");

    let lines = chain(A, &events("nightly"), KEY);
    let unpublished = state.write("logs/new", String::new());
    let mut log = File::options().append(true).open(&unpublished).unwrap();
    log.lock().unwrap();
    fs::rename(unpublished, state.path(&format!("logs/{A}.jsonl"))).unwrap();
    write!(log, "{}{}", lines[..3].concat(), &lines[3][..20]).unwrap();
    wait_for(&shown, "call 1 read {\"n\":1}  running");
    write!(log, "{}{}", &lines[3][20..], lines[4..].concat()).unwrap();
    drop(log);
    wait_for(&shown, "call 2 save {\"n\":2}");
    wait_for(&shown, "exit 0");
    state.log(B, &chain(B, &events("weekly"), KEY));
    wait_for(&shown, "job weekly");
    assert_eq!(fs::read_to_string(notes).unwrap().lines().count(), 1);
}

#[test]
fn verify_catches_each_kind_of_change() {
    let state = State::new();
    state.says("verify", 0, "files  intact, complete, 13 records");
    let lines = chain(A, &events("nightly"), KEY);
    let changed = |change: &dyn Fn(&mut Vec<String>)| {
        let mut lines = lines.clone();
        change(&mut lines);
        lines
    };
    let mut edited = events("nightly");
    edited[5]["verdict"] = "allowed".into();
    let extended = chain(A, &[events("nightly"), vec![call(3)]].concat(), KEY);
    for (lines, expected) in [
        (changed(&|it| it[5] = it[5].replace("blocked", "allowed")), "line 6 was changed"),
        (changed(&|it| it[5] = it[5].replace('\n', " \n")), "line 6 was changed"),
        (changed(&|it| drop(it.remove(5))), "line 6 holds record 7"),
        (changed(&|it| it.swap(3, 4)), "line 4 holds record 5"),
        (changed(&|it| it.truncate(12)), "12 of 13 records remain"),
        (changed(&|it| it[12].truncate(40)), "tail was cut"),
        (Vec::new(), "0 of 13"),
        (chain(A, &edited, KEY), "lines 2 to 13 are not the ones"),
        (chain(A, &edited, [8; 32]), "lines 1 to 1 are not the ones"),
        (extended, "line 14 was added"),
        (chain(B, &events("weekly"), KEY), "another run"),
    ] {
        state.log(A, &lines);
        state.says("verify", 1, expected);
        state.says("verify --server files", 1, expected);
        state.says("verify --run 01JFB", 0, "intact");
    }

    let log = state.log(A, &lines);
    fs::rename(&log, state.0.path().join("copy")).unwrap();
    state.says("verify copy", 0, "intact");
    state.says("verify", 1, "log is missing");
    state.log(A, &lines);
    let head = state.path(&format!("heads/{A}"));
    fs::write(&head, fs::read_to_string(&head).unwrap().replace(":13", ":12")).unwrap();
    state.says("verify", 1, "head is damaged");
    fs::remove_file(head).unwrap();
    state.says("verify", 1, "is missing, which can hide a cut");
    state.says("verify nothing.jsonl", 2, "nothing.jsonl");
    state.says("verify --server nobody", 2, "no run");
}

#[test]
fn verify_does_not_take_anothers_log_for_a_changed_one() {
    let (theirs, keyless, own) = (State::new(), State::empty(), State::empty());
    own.write("keys/log.key", json!({ "v": 1, "secret": hex::encode([8; 32]) }).to_string());
    let lines = chain(A, &events("nightly"), KEY);
    let edited = lines.concat().replace("blocked", "allowed");
    for state in [&keyless, &own] {
        let in_place = format!("verify {}", theirs.log(A, &lines).display());
        state.says(&in_place, 0, "intact, complete, 13 records; by the key in");
        theirs.log(A, &lines[..9]);
        state.says(&in_place, 1, "tail was cut");
        state.write("copy", lines.concat());
        state.says("verify state/copy", 2, "NOT CHECKED: its hashes agree");
        state.write("copy", edited.clone());
        state.says("verify state/copy", 1, "line 6 was changed");
    }

    // A copy of one's own that has outlived its log and head.
    let lines = chain(A, &events("nightly"), [8; 32]);
    own.write("copy", lines.concat());
    own.says("verify state/copy", 0, "intact, complete");
    own.write("copy", lines[..9].concat());
    own.says("verify state/copy", 2, "a cut would not show");
}

#[test]
fn the_tree_marks_a_prediction_and_folds_quiet_denials() {
    let mut predicted = read("/guess", "startup", &[]);
    predicted["predicted"] = true.into();
    let mut records = vec![events("nightly").remove(0), predicted];
    records.extend((0..5).map(|n| {
        let mut probe = read(&format!("/probe{n}"), "startup", &[]);
        probe["verdict"] = "quiet".into();
        probe
    }));
    let state = State::empty();
    state.log(A, &chain(A, &records, KEY));
    state.says("", 0, "allowed read     /guess  (predicted)");
    state.says("", 0, "/probe2\n│    quiet   and 2 more");
    state.says("--verdict quiet", 0, "/probe4\n└─");
}

#[test]
fn verify_tells_a_crash_and_a_live_run_from_tampering() {
    let state = State::new();
    let mut lines = chain(A, &events("nightly")[..8], KEY);
    lines[7].truncate(30);
    state.head(A, &lines[..6], false);
    let log = state.log(A, &lines);
    let crashed = "crashed or killed, 7 records; no signature covers the last 1; the last line";
    state.says("verify", 0, crashed);
    state.says("--run 01JFA", 0, "crashed or was killed");

    let writer = File::open(log).unwrap();
    writer.lock().unwrap();
    state.says("verify", 0, "intact, still running");
    state.log(A, &lines[..5]);
    state.says("verify", 1, "tail was cut");
    let mut edited = events("nightly");
    edited[1]["target"] = "/other".into();
    state.log(A, &chain(A, &edited[..7], KEY));
    state.says("verify", 1, "lines 2 to 6 are not the ones");
}
