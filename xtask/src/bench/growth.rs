//! The same work at a usual size and at ten times that.

use anyhow::{Result, ensure};
use mcpbox_testkit::{Session, User, Value, World, json};

use super::Bench;
use super::calls::{check_recorded, exchange};
use super::samples::{take_turns, timed};
use super::table::figure;
use super::workload::{TEXT, request};

type Case = fn(&World, usize) -> Result<f64>;

const CASES: [(&str, usize, Case); 5] = [
    ("A call and its result, of this many bytes each", 100_000, message),
    ("A start, with this many granted folders", 100, start_with_grants),
    ("100 calls that read a file, with this many folders and tool sections", 100, call_with_grants),
    ("A first list of this many tools", 100, list),
    ("This many calls in flight together, each reading its own file", 20, in_flight),
];

pub fn measure(bench: &Bench) -> Result<()> {
    let rounds = bench.rounds(10);
    println!("\nTen times the work, on the broker: {rounds} rounds\n");
    println!(
        "| Work | Usual | Its time, ms | At ten times that, ms | × usual |\n|---|--:|--:|--:|--:|"
    );
    for (name, usual, case) in CASES {
        let samples = take_turns(&mut [usual, 10 * usual], rounds, |size| {
            Ok(vec![case(&bench.world(User::Ordinary), *size)?])
        })?;
        let [small, large] = [0, 1].map(|at| samples[at].median() / 1e3);
        println!(
            "| {name} | {usual} | {} | {} | {:.1} |",
            figure(small),
            figure(large),
            large / small
        );
    }
    Ok(())
}

fn echo_server(world: &World, tools: usize) -> Session {
    let fixture = world.fixture.to_string_lossy();
    world.exec().engine("broker").server(&[&*fixture, "--echo", &tools.to_string()])
}

fn finish(world: &World, session: Session, calls: usize, reads: bool) -> Result<()> {
    session.finish();
    let log = world.log();
    let mut files = log.with("type", "file");
    files.retain(|file| file["phase"] == "call");
    check_recorded(&log, calls, reads.then_some(files))
}

fn message(world: &World, bytes: usize) -> Result<f64> {
    let mut session = echo_server(world, 1);
    let params =
        json!({ "name": "echo", "arguments": { "text": TEXT.repeat(bytes / TEXT.len()) } });
    let [_, (time, response)] =
        [2, 3].map(|id| exchange(&mut session, &request(id, "tools/call", &params)));
    ensure!(response.len() > bytes, "wrong: {response:.500}");
    finish(world, session, 2, false).map(|()| time)
}

/// Gives how long the start took.
fn with_grants(world: &World, count: usize) -> (f64, Session) {
    let folders: Vec<_> = (0..count).map(|n| world.mkdir(format!("project/{n}"))).collect();
    let mut policy = format!("version = 1\n[server]\nread = {}\n", json!(folders));
    for n in 0..count {
        policy += &format!("[tools.t{n}]\nread = [{{ arg = 'path', under = 'outside' }}]\n");
    }
    let launch = world.exec().engine("broker").policy(&policy);
    timed(|| launch.fixture())
}

fn start_with_grants(world: &World, count: usize) -> Result<f64> {
    let (time, session) = with_grants(world, count);
    finish(world, session, 0, false).map(|()| time)
}

fn call_with_grants(world: &World, count: usize) -> Result<f64> {
    let (_, mut session) = with_grants(world, count);
    let arguments = json!({ "op": "read", "path": world.write("outside/a", TEXT) });
    let mut call = || _ = session.call(&format!("t{}", count - 1), arguments.clone()).ok();
    call();
    let (time, ()) = timed(|| (0..100).for_each(|_| call()));
    finish(world, session, 101, true).map(|()| time)
}

fn list(world: &World, tools: usize) -> Result<f64> {
    let mut session = echo_server(world, tools);
    let (time, _) = exchange(&mut session, &request(2, "tools/list", &json!({})));
    session.finish();
    let seen = world.log().with("type", "tool_seen").len();
    ensure!(seen == tools, "{seen} of {tools} tools have a record");
    Ok(time)
}

fn in_flight(world: &World, calls: usize) -> Result<f64> {
    let policy = "version = 1\n[tools.sequence]\nread = [{ arg = 'path', under = 'project' }]";
    let mut session = world.exec().engine("broker").policy(policy).fixture();
    session.request("tools/list", json!({}));
    let files: Vec<_> = (0..calls).map(|n| world.write(format!("project/{n}"), TEXT)).collect();
    let say = |messages: &[Value]| json!({ "op": "raw", "text": String::from_iter(messages.iter().map(|it| format!("{it}\n"))) });
    // The last call answers them all, so that the fixture needs no thread for each.
    let (time, ()) = timed(|| {
        let mut answers = Vec::new();
        for (n, path) in files.iter().enumerate() {
            let is_last = n + 1 == calls;
            let done = [json!({ "jsonrpc": "2.0", "method": "done" })];
            let ops = json!([{ "op": "read", "path": path }, say(if is_last { &answers } else { &done })]);
            let id = session
                .begin_call("sequence", json!({ "path": path, "ops": ops, "answer": is_last }));
            answers.push(json!({ "jsonrpc": "2.0", "id": id, "result": { "content": [] } }));
            session.receive(|message| message["method"] == "done" || message["id"] == id);
        }
    });
    finish(world, session, calls, true).map(|()| time)
}
