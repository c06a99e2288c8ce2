//! Times a job of many short processes, bare and under `guard`.

use std::time::Instant;

use anyhow::Result;
use mcpbox_testkit::{Exit, User, World};

use super::Binaries;
use super::samples::Samples;

const JOB: [&str; 3] = ["sh", "-c", "for n in $(seq 1000); do /bin/true; done"];

pub fn measure(binaries: &Binaries, quick: bool) -> Result<()> {
    let rounds = if quick { 3 } else { 21 };
    println!("\nA job of 1,000 short processes: {rounds} rounds\n");
    println!(
        "| Contender | Median, ms | × bare | × bare by round, middle half |\n|---|--:|--:|--:|"
    );
    let world = World::with_binaries(User::Ordinary, &binaries.mcpbox, &binaries.fixture);
    let mcpbox = world.mcpbox.to_string_lossy();
    // Without tracing, this would time the stand-ins.
    let guarded = [&[&*mcpbox, "guard", "--fail-on=unconfined", "--"], &JOB[..]].concat();
    let mut contenders = [("bare", &JOB[..]), ("bare again (control)", &JOB), ("guard", &guarded)]
        .map(|(name, words)| (name, words, Samples::default()));
    for round in 0..rounds {
        for place in 0..contenders.len() {
            let (_, words, samples) = &mut contenders[(round + place) % 3];
            let start = Instant::now();
            Exit::of(world.command(words[0]).args(&words[1..])).success();
            samples.add_round(vec![start.elapsed().as_secs_f64() * 1e6]);
        }
    }
    let bare = &contenders[0].2;
    for (name, _, samples) in &contenders {
        let ((low, high), median) = (samples.spread_against(bare), samples.median());
        let ratio = median / bare.median();
        println!("| {name} | {:.0} | {ratio:.2} | {low:.2} to {high:.2} |", median / 1e3);
    }
    Ok(())
}
