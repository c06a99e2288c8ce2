//! What holds for every command.

use std::fs::File;
use std::io::Read;

use mcpbox_testkit::{User, World, assert_contains};

use crate::formats::with_samples;
use crate::manual::helps;
use crate::shell_command;

/// Programs are written against these, so a line of this file may grow but never shrink.
const RELEASED: &str = include_str!("commands.txt");

#[test]
fn each_released_command_has_its_flags_and_an_example() {
    let helps = helps(&World::new(User::Ordinary));
    for (command, help) in &helps {
        let examples = help.split_once("\nExample").map_or("", |(_, examples)| examples);
        assert_contains(examples, command);
        let options = help.lines().filter(|line| line.trim_start().starts_with('-'));
        let flags =
            options.filter_map(|line| line.split_whitespace().find(|it| it.starts_with("--")));
        let flags: Vec<_> = flags.filter(|flag| *flag != "--help").collect();
        let line = [&[&**command], &flags[..]].concat().join(" ");
        assert!(RELEASED.lines().any(|released| released == line), "not in commands.txt: {line}");
    }
    assert_eq!(helps.len(), RELEASED.lines().count());
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let world = with_samples();
    world.write("project/tools.json", r#"[{"name": "add", "description": "Adds."}]"#);
    for words in [
        "--help",
        "log",
        "log --json",
        "log verify",
        "report",
        "report --format html",
        "policy show",
        "policy show strict",
        "policy check notes",
        "policy explain notes read ~/notes/a",
        "tools list",
        "tools diff",
        "learn --server notes",
        "scan --file tools.json",
        "detect -- mcp-server-git",
        "install --dry-run --config mcp.json",
        "status",
        "doctor",
    ] {
        let line = format!("exec mcpbox {words}");
        let read = shell_command(&world, &line).output().unwrap();
        assert!(!read.stdout.is_empty(), "{words}: {read:?}");
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let unread = shell_command(&world, &line).stdout(writer).output().unwrap();
        let said = String::from_utf8_lossy(&unread.stderr);
        assert!(unread.status == read.status && !said.contains("pipe"), "{words}: {unread:?}");
    }
}

#[test]
fn colour_needs_a_terminal_and_no_no_color() {
    let world = with_samples();
    for line in ["mcpbox --help", "mcpbox log --server sums"] {
        let is_coloured = |no_color: &str| {
            let (terminal, mut screen) = (nix::pty::openpty(None, None).unwrap(), Vec::new());
            let mut command = shell_command(&world, line);
            command.env("TERM", "xterm").env("NO_COLOR", no_color).stdout(terminal.slave);
            let mut child = command.spawn().unwrap();
            drop(command);
            // A terminal ends with an error. Another test's child may hold it a while longer.
            let _ = File::from(terminal.master).read_to_end(&mut screen);
            assert!(child.wait().unwrap().success());
            screen.contains(&0x1b)
        };
        assert_eq!(["", "1"].map(is_coloured), [true, false], "{line}");
        assert!(!crate::shell(&world, line).success().stdout.contains('\x1b'));
    }
}
