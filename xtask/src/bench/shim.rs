//! What a stand-in adds to a shell whose line starts no server.

use std::time::Instant;

use anyhow::{Result, ensure};
use mcpbox_testkit::json;

use super::Binaries;
use super::samples::Samples;

const STARTS_IN_A_ROUND: usize = 20;

pub fn measure(binaries: &Binaries, quick: bool) -> Result<()> {
    let rounds = if quick { 3 } else { 30 };
    println!("\n`sh -c /bin/true`: {rounds} rounds of {STARTS_IN_A_ROUND} starts\n");
    let [plain, configured] = [(); 2].map(|()| binaries.world(None));
    let history = vec![json!({ "display": "a prompt ".repeat(10) }); 10_000];
    let config = json!({ "mcpServers": { "a": { "command": "a" } }, "history": history });
    configured.write("home/.claude.json", config.to_string());
    let [plain_shell, configured_shell] = [&plain, &configured].map(|world| {
        world.run(&["shim", "install", "shims"]).success();
        world.command(world.path("project/shims/sh"))
    });
    let mut contenders = [
        ("The real shell", plain.command("/bin/sh")),
        ("A stand-in", plain_shell),
        ("A stand-in, with a client config of 1 MB", configured_shell),
    ]
    .map(|(name, mut shell)| {
        shell.args(["-c", "/bin/true"]);
        (name, shell, Samples::default())
    });
    for _ in 0..rounds {
        for (name, shell, samples) in &mut contenders {
            let time = |_| {
                let start = Instant::now();
                ensure!(shell.status()?.success(), "{name} failed");
                Ok(start.elapsed().as_secs_f64() * 1e6)
            };
            samples.add_round((0..STARTS_IN_A_ROUND).map(time).collect::<Result<_>>()?);
        }
    }
    println!("| Contender | Median, µs | × real |\n|---|--:|--:|");
    for (name, _, samples) in &contenders {
        let median = samples.median();
        println!("| {name} | {median:.0} | {:.2} |", median / contenders[0].2.median());
    }
    Ok(())
}
