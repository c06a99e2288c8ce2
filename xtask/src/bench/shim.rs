//! What a stand-in adds to a shell whose line starts no server.

use anyhow::{Result, ensure};
use mcpbox_testkit::{User, json};

use super::Bench;
use super::samples::{take_turns, timed};
use super::table::{self, Unit};

const STARTS_IN_A_ROUND: usize = 20;

pub fn measure(bench: &Bench) -> Result<()> {
    let rounds = bench.rounds(30);
    println!("\n`sh -c /bin/true`: {rounds} rounds of {STARTS_IN_A_ROUND} starts\n");
    let [plain, configured] = [(); 2].map(|()| bench.world(User::current()));
    let history = vec![json!({ "display": "a prompt ".repeat(10) }); 10_000];
    let config = json!({ "mcpServers": { "a": { "command": "a" } }, "history": history });
    configured.write("home/.claude.json", config.to_string());
    let [plain_shell, configured_shell] = [&plain, &configured].map(|world| {
        world.run(&["shim", "install", "shims"]).success();
        world.command(world.path("project/shims/sh"))
    });
    let mut shells = [plain.command("/bin/sh"), plain_shell, configured_shell];
    shells.iter_mut().for_each(|shell| _ = shell.args(["-c", "/bin/true"]));
    let samples = take_turns(&mut shells, rounds, |shell| {
        let start = |_| {
            let (time, status) = timed(|| shell.status());
            ensure!(status?.success(), "{shell:?} failed");
            Ok(time)
        };
        (0..STARTS_IN_A_ROUND).map(start).collect()
    })?;
    let names = ["The real shell", "A stand-in", "A stand-in, with a client config of 1 MB"];
    table::print(&Vec::from_iter(names.into_iter().zip(samples)), Unit::Milli, &[("real", 0)]);
    Ok(())
}
