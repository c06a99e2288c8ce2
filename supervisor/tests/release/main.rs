//! What a release promises: its commands, its manual, its schemas and its stored formats.

mod commands;
mod examples;
mod formats;
mod limits;
mod manual;
mod package;
mod schemas;

use std::path::{Path, PathBuf};

use mcpbox_testkit::{Exit, SYSTEM_PATH, World};

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// A shell line, with mcpbox and the world's servers on `PATH`.
fn shell_command(world: &World, line: &str) -> std::process::Command {
    let [own, servers] = ["bin", "server"].map(|folder| world.path(folder));
    let mut command = world.command("sh");
    command.env("PATH", format!("{}:{}:{SYSTEM_PATH}", own.display(), servers.display()));
    command.args(["-c", line]);
    command
}

#[track_caller]
fn shell(world: &World, line: &str) -> Exit {
    Exit::of(&mut shell_command(world, line))
}
