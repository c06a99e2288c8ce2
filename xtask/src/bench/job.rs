//! Times a job of many short processes, bare and under `guard`.

use anyhow::Result;
use mcpbox_testkit::{Exit, User};

use super::Bench;
use super::samples::{take_turns, timed};
use super::table::{self, Unit};

const JOB: [&str; 3] = ["sh", "-c", "for n in $(seq 1000); do /bin/true; done"];

pub fn measure(bench: &Bench) -> Result<()> {
    let rounds = bench.rounds(15);
    println!("\nA job of 1,000 short processes: {rounds} rounds\n");
    let world = bench.world(User::Ordinary);
    let mcpbox = world.mcpbox.to_string_lossy();
    // Without tracing, this would time the stand-ins.
    let guarded = [&[&*mcpbox, "guard", "--fail-on=unconfined", "--"], &JOB[..]].concat();
    let samples = take_turns(&mut [&JOB[..], &JOB, &guarded], rounds, |words| {
        Ok(vec![timed(|| Exit::of(world.command(words[0]).args(&words[1..])).success()).0])
    })?;
    let names = ["bare", "bare again (control)", "`mcpbox guard`"];
    table::print(&Vec::from_iter(names.into_iter().zip(samples)), Unit::Milli, &[("bare", 0)]);
    Ok(())
}
