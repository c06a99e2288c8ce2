//! Foresees that a command which works bare would not start in the sandbox.

use super::chain::Chain;
use super::command::Command;
use super::launcher::Plan;
use super::{Invocation, files};

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "fish"];

/// Each holds the reason, and what to do if anything helps.
pub enum Obstacle {
    Certain(String),
    Possible(String),
}

pub fn obstacle(inv: &Invocation) -> Option<Obstacle> {
    // A command that has no plan fails without mcpbox too.
    let Plan { mut command, package: None } = Plan::of(inv).ok()? else { return None };
    if let Some(reason) = reason(&command).or_else(|| command.notes.pop()) {
        return Some(Obstacle::Certain(reason));
    }
    let chain = Chain::resolve(&mut command).ok()?;
    let is_line = command.words.get(1).is_some_and(|word| word == "-c");
    (!is_line && SHELLS.contains(&files::name(&chain.real))).then(|| {
        let advice = "it is a shell script: what that starts may need `--exec` and `--read`";
        Obstacle::Possible(advice.into())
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
            "would download code inside the server's sandbox: use `npx -y PACKAGE` instead"
        }
        _ if SHELLS.contains(&name) && hides_its_program(&args) => {
            "hides what the server needs: name the server's program, and use `env` for variables"
        }
        _ => return None,
    };
    Some(format!("{name} {reason}"))
}

/// A plain line is still here only because its program is missing, which is no obstacle of ours.
fn hides_its_program(args: &[&str]) -> bool {
    if let ["-c", line] = args {
        let after_cd = line.split_once("&&").filter(|_| line.trim_start().starts_with("cd "));
        let line = after_cd.map_or(*line, |(_, rest)| rest).trim();
        return line.contains(|c| "|&;<>()*?$`\\\n".contains(c));
    }
    let mut options = args.iter().take_while(|word| word.starts_with('-'));
    options.any(|option| !option.starts_with("--") && option.contains('c'))
}
