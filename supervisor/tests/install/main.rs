//! `mcpbox install` and `mcpbox uninstall` from end to end.

mod agents;
mod clients;
mod edits;
mod files;
mod plugins;
mod remote;
mod shapes;
mod working;

use mcpbox_testkit::{User, World};

/// A config before and after `install`, from one text. `«OLD¦NEW»` marks what changes, `«NEW»`
/// what is added, and `BOX` the path of mcpbox.
fn sides(world: &World, marked: &str) -> (String, String) {
    let (mut before, mut after) = (String::new(), String::new());
    for (index, part) in marked.split(['«', '»']).enumerate() {
        let unmarked = if index % 2 == 0 { (part, part) } else { ("", part) };
        let (old, new) = part.split_once('¦').unwrap_or(unmarked);
        before += old;
        after += new;
    }
    let mcpbox = world.mcpbox.to_str().unwrap();
    (before.replace("BOX", mcpbox), after.replace("BOX", mcpbox))
}

fn world() -> World {
    World::new(User::Ordinary)
}

/// The file that `--config` names. Its name says nothing of its syntax.
const CONFIG: &str = "project/config";

/// Runs `install` or `uninstall` on `CONFIG`, and returns what it printed.
#[track_caller]
fn run(world: &World, verb: &str) -> String {
    world.run(&[verb, "--config", "config"]).success().stdout
}
