//! Many sandboxes on one daemon.

use anyhow::{Result, ensure};
use mcpbox_testkit::{Daemon, Session, User, Value, World, json};

use super::Bench;
use super::footprint::megabytes;
use super::samples::{take_turns, timed};

const CALLS_IN_A_ROUND: usize = 200;
const POLICY: &str = "version = 1\n[tools.read]\nread = [{ arg = 'path', under = 'project' }]";

/// A server that reads only the file of its own name.
struct Reader {
    session: Session,
    arguments: Value,
}

impl Reader {
    fn start(world: &World, name: &str) -> Self {
        let arguments = json!({ "path": world.write(format!("project/{name}"), name) });
        let session = world.exec().engine("ebpf").flag("--name", name).policy(POLICY).fixture();
        let mut reader = Self { session, arguments };
        reader.time();
        reader
    }

    fn time(&mut self) -> f64 {
        let (time, reply) = timed(|| self.session.call("read", self.arguments.clone()));
        reply.ok();
        time
    }
}

pub fn measure(bench: &Bench) -> Result<()> {
    let (count, rounds) = (if bench.is_quick { 20 } else { 200 }, bench.rounds(60));
    println!("\n{count} sandboxes on one daemon: {rounds} rounds of {CALLS_IN_A_ROUND} calls\n");
    // Two daemons, so that both cases can take turns in one run.
    let daemons = [(); 2].map(|()| Daemon::in_world(bench.world(User::current()), &[]));
    let [lonely, crowded] = daemons.each_ref().map(Daemon::user);
    let idle: Vec<_> = (1..count).map(|n| Reader::start(&crowded, &format!("idle-{n}"))).collect();
    let mut busy = [&lonely, &crowded].map(|world| Reader::start(world, "busy"));
    let samples = take_turns(&mut busy, rounds, |reader| {
        Ok((0..CALLS_IN_A_ROUND).map(|_| reader.time()).collect())
    })?;
    let (alone, among) = (&samples[0], &samples[1]);
    let memory = [daemons[1].process().pid(), daemons[1].keeper()].map(|it| megabytes(it, "VmHWM"));
    idle.into_iter().chain(busy).for_each(|reader| drop(reader.session.finish()));

    let calls = rounds * CALLS_IN_A_ROUND + count;
    let log = crowded.run(&["log", "--json"]).success().stdout;
    let records = log.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let reads: Vec<_> =
        records.iter().filter(|it| it["type"] == "file" && it["phase"] == "call").collect();
    let is_own = |read: &&Value| {
        read["server"]
            .as_str()
            .is_some_and(|name| read["target"] == json!(crowded.project.join(name)))
    };
    ensure!(
        reads.len() == calls && reads.iter().all(is_own),
        "a record is missing, or in the wrong run"
    );
    crowded.run(&["log", "verify"]).success();

    let ((low, high), [daemon, keeper]) = (among.spread_against(alone), memory);
    println!("| Measure | Figure |\n|---|--:|");
    println!("| A call alone, µs | {:.1} |", alone.median());
    println!("| A call among {} idle neighbours, µs | {:.1} |", count - 1, among.median());
    println!(
        "| × alone, and its middle half by round | {:.2}, {low:.2} to {high:.2} |",
        among.median() / alone.median()
    );
    println!(
        "| Peak resident memory of the daemon and its keeper, MB | {:.1} and {:.1} |",
        daemon?, keeper?
    );
    let of_calls = log.lines().filter(|line| line.contains(r#""calls":[{"#));
    println!(
        "| Bytes of records for each call | {} |",
        of_calls.map(str::len).sum::<usize>() / calls
    );
    Ok(())
}
