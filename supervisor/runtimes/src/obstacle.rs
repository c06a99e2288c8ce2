//! Foresees that a command which works bare would not start in the sandbox.

use super::chain::Chain;
use super::command::Command;
use super::container::Container;
use super::launcher::Plan;
use super::{Invocation, files, target};

/// The reason, and what to do if anything helps.
pub fn obstacle(inv: &Invocation) -> Option<String> {
    if let Some(container) = Container::of(&Command::unwrapped(inv)) {
        return container.err();
    }
    // A command that has no plan fails without mcpbox too.
    let Plan { mut command, package: None, .. } = Plan::of(inv).ok()? else { return None };
    reason(&command).or_else(|| command.notes.pop()).or_else(|| {
        let name = command.name().to_owned();
        let program = Chain::resolve(&mut command).map(|chain| chain.real).unwrap_or_default();
        let is_shell = |name: &str| target::is_shell(name) || name == "fish";
        let advice = if is_shell(&name) || is_shell(files::name(&program)) {
            "does more than prepare one command"
        } else if target::inner_start(&command).is_some() || target::is_launcher(&name) {
            "hides what the server needs"
        } else {
            return None;
        };
        Some(format!("{name} {advice}: name the server's program, and use `env` for variables"))
    })
}

fn reason(command: &Command) -> Option<String> {
    let args: Vec<_> = command.words.iter().skip(1).filter_map(|word| word.to_str()).collect();
    let is_fetched = |word: &&str| ["npm:", "jsr:"].iter().any(|start| word.starts_with(start));
    let name = command.name();
    let reason = match (name, args.first().copied()) {
        ("docker" | "podman" | "nerdctl" | "docker-compose" | "kubectl" | "flatpak", _) => {
            "starts the server outside any sandbox of mcpbox's"
        }
        ("ssh", _) => "starts the server on another machine",
        ("sudo" | "doas" | "pkexec", _) => "gains privileges, which the sandbox forbids",
        ("go" | "cargo" | "dotnet" | "nix", Some("run")) | ("dnx" | "jbang", _) => {
            "builds or downloads the server as it starts: install it, and name its program"
        }
        ("deno", _) if args.iter().any(is_fetched) => {
            "would download code inside the server's sandbox: install npm, or use `npx -y PACKAGE`"
        }
        _ => return None,
    };
    Some(format!("{name} {reason}"))
}
