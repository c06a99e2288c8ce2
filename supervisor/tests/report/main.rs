//! `mcpbox report`, read by a browser, a Markdown parser and SARIF's schema, and the CI examples.

mod ci;
mod formats;
mod logs;
mod page;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use mcpbox_testkit::{Exit, Launch, User, Value, World, json, servers};

/// A file's name that means something in HTML, Markdown, SARIF, a terminal and a workflow's log.
const MARKUP: &str =
    "<img src=x onerror=alert(1)>` ![i](x) [l](1) @team |{0} ##[error]\n::error::\u{202e}";
const MARKUP_TOOL: &str = "</script><script>alert(1)</script><!--";
const POLICY: &str = "version = 1\n[server]\nread = [\"project\"]\ndeny = [\"project/.env\"]\n\
    exec = [\"true\"]\n[tools.drop]\naction = \"deny\"\n[tools.\"<*\"]\naction = \"deny\"\n";

fn world() -> World {
    World::new(User::current())
}

fn in_job<'a>(world: &'a World, job: &str, server: &str) -> Launch<'a> {
    world.exec().env("MCPBOX_JOB", job).flag("--name", server).policy(POLICY)
}

/// The job `nightly`, of 7 calls. `files` has 4 things blocked, and `quiet` none.
fn record_job(world: &World) {
    let note = json!({ "path": world.write("project/note", "fine") });
    let mut quiet = in_job(world, "nightly", "quiet").fixture();
    quiet.call("read", note.clone()).value();
    quiet.finish();

    let mut files = in_job(world, "nightly", "files").fixture();
    files.call("read", note).value();
    files.call("exec", json!({ "argv": ["/usr/bin/true"] })).value();
    for path in [format!("outside/{MARKUP}"), "project/.env".into()] {
        let reply = files.call("read", json!({ "path": world.write(path, "private") }));
        assert_eq!(reply.errno(), Some("EACCES"));
    }
    for tool in [MARKUP_TOOL, "drop"] {
        assert!(files.call(tool, json!({})).text().starts_with("mcpbox refused"));
    }
    files.finish();
}

#[track_caller]
fn report(world: &World, format: &str) -> String {
    world.run(&["report", "--format", format]).success().stdout
}

fn logs(world: &World) -> Vec<PathBuf> {
    let entries = fs::read_dir(world.state.join("logs")).unwrap();
    let mut logs: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    logs.sort();
    logs
}

/// Runs a script of `vm-tests/testkit/clients/report`, which prints JSON.
#[track_caller]
fn node(world: &World, source: &str, args: &[&str]) -> Value {
    let script = world.write("node/script.mjs", source);
    let modules = world.path("node/node_modules");
    if !modules.exists() {
        symlink(servers::installed("report/node_modules"), modules).unwrap();
    }
    let output = Exit::of(world.command("node").arg(script).args(args)).success();
    serde_json::from_str(&output.stdout).unwrap()
}

#[track_caller]
fn read_as(world: &World, format: &str, text: &str) -> Value {
    let file = world.write("node/input", text);
    let source = include_str!("../../../vm-tests/testkit/clients/report/read.mjs");
    node(world, source, &[format, file.to_str().unwrap()])
}

/// The one run of a SARIF file that the schema accepts.
#[track_caller]
fn valid_sarif(world: &World, text: &str) -> Value {
    assert_eq!(read_as(world, "sarif", text), json!([]));
    serde_json::from_str::<Value>(text).unwrap()["runs"][0].take()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Puts 100,000 records in place of a real run's: 25,000 calls, every fifth with a denial.
fn record_large_job(world: &World) {
    in_job(world, "large", "files").fixture().finish();
    let log = &logs(world)[0];
    let real = fs::read_to_string(log).unwrap();
    let (start, end) = (real.lines().next().unwrap(), real.lines().last().unwrap());
    let mut text = format!("{start}\n");
    for n in 0..25_000 {
        let time = format!("2030-01-01T08:{:02}:{:02}.{:03}Z", n / 600, n / 10 % 60, n % 10);
        let verdict = if n % 5 == 4 { "blocked" } else { "allowed" };
        let path = format!("/srv/{}/{n}.txt", "long".repeat(25));
        let file = |target: &str, verdict| {
            format!(
                r#""file","op":"read","target":"{target}","verdict":"{verdict}","pid":1,"phase":"call","count":1"#
            )
        };
        for event in [
            format!(r#""call","method":"tools/call","args":{{"path":"{path}"}}"#),
            file("/srv/index", "allowed"),
            file(&path, verdict),
            r#""result","outcome":"ok","duration_us":9,"blocked":0,"runtime":{}"#.into(),
        ] {
            text += &format!(
                r#"{{"v":1,"seq":2,"time":"{time}","run":"r","server":"files","calls":[{{"n":{n},"id":1,"tool":"read"}}],"type":{event}}}"#
            );
            text.push('\n');
        }
    }
    fs::write(log, text + end + "\n").unwrap();
}
