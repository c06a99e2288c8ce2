//! `mcpbox detect`, the shell shims and `mcpbox status`, from end to end.

mod commands;
mod shim;
mod status;

use mcpbox_testkit::{Value, World};

/// The first record of every run so far.
fn runs(world: &World) -> Vec<Value> {
    let log = world.run(&["log", "--json", "--type", "run_start"]).success().stdout;
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
