//! `mcpbox tools list`.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use mcpbox_base::stderr::say;
use mcpbox_inspect::acceptance;
use mcpbox_inspect::pins::catalogue::Server;
use mcpbox_inspect::pins::{INSTRUCTIONS, Tool};
use mcpbox_inspect::trust::Trust;
use serde_json::{Value, json};

use crate::cli::terminal::{BAD, BOLD, DIM, PLAIN, Terminal, WARNING};

pub fn run(
    servers: &[&Server],
    json: bool,
    state: &Path,
    terminal: &mut Terminal,
) -> Result<ExitCode> {
    if json {
        let list = json!({ "servers": servers.iter().map(|it| as_json(it)).collect::<Value>() });
        match io::stdout().is_terminal() {
            true => terminal.line("", &[(PLAIN, list.to_string())])?,
            false => writeln!(terminal.out, "{list}")?,
        }
    } else if servers.is_empty() {
        say(format!("no pins in {}: `mcpbox exec` pins tools as it sees them", state.display()));
    } else {
        for (index, server) in servers.iter().enumerate() {
            if index > 0 {
                terminal.line("", &[])?;
            }
            show(server, terminal)?;
        }
    }
    terminal.out.flush()?;
    let unreadable = super::report(servers.iter().flat_map(|it| errors(it)));
    Ok(ExitCode::from(u8::from(unreadable > 0)))
}

fn errors(server: &Server) -> impl Iterator<Item = &anyhow::Error> {
    server.tools.as_ref().err().into_iter().chain(server.score.as_ref().err())
}

fn status(tool: &Tool) -> &'static str {
    if tool.pending.is_some() { "changed" } else { "pinned" }
}

fn as_json(server: &Server) -> Value {
    let pin = |(name, tool): (&str, &Tool)| {
        json!({
            "name": name,
            "status": status(tool),
            "hash": tool.pinned.hash,
            "pending": tool.pending.as_ref().map(|it| &it.hash),
            "hidden_for": tool.hidden_for,
        })
    };
    json!({
        "server": server.id,
        "key": server.key,
        "source": server.source,
        "trust": server.score.as_ref().ok(),
        "tools": server.readable_tools().map(pin).collect::<Value>(),
        "instructions": server.instructions.as_ref().map(|it| pin((INSTRUCTIONS, it))),
        "errors": errors(server).map(|error| format!("{error:#}")).collect::<Value>(),
    })
}

fn show(server: &Server, terminal: &mut Terminal) -> io::Result<()> {
    let trust = match server.score {
        Ok(score @ ..Trust::LOW) => (WARNING, format!("  trust {score} (low)")),
        Ok(score) => (PLAIN, format!("  trust {score}")),
        Err(_) => (BAD, "  trust unreadable".into()),
    };
    let source = if server.source.is_empty() { "".into() } else { format!("  {}", server.source) };
    terminal.line("", &[(BOLD, server.name.clone()), trust, (DIM, source)])?;
    let needs_a_look = |it: &&Tool| it.pending.is_some() || !it.hidden_for.is_empty();
    let instructions = server.instructions.iter().filter(needs_a_look).map(|it| (INSTRUCTIONS, it));
    for (name, tool) in instructions.chain(server.readable_tools()) {
        if tool.hidden_for.is_empty() {
            let style = if tool.pending.is_some() { WARNING } else { PLAIN };
            terminal.line("  ", &[(style, format!("{:<8} {name}", status(tool)))])?;
        } else {
            let why =
                format!("  looks poisoned: mcpbox log --server {} --type detection", server.id);
            terminal.line("  ", &[(BAD, format!("hidden   {name}")), (PLAIN, why)])?;
            terminal.line("    If you trust it, add to the server's policy:", &[])?;
            for line in acceptance(name, &tool.hidden_for) {
                terminal.line("      ", &[(PLAIN, line)])?;
            }
        }
    }
    match &server.tools {
        Err(_) => terminal.line("  ", &[(BAD, "pins unreadable".into())]),
        Ok(_) if server.pins().any(|(_, tool)| tool.pending.is_some()) => {
            terminal.line("  to review: ", &[(PLAIN, format!("mcpbox tools diff {}", server.name))])
        }
        Ok(tools) if tools.is_empty() => terminal.line("  ", &[(DIM, "no pins".into())]),
        Ok(_) => Ok(()),
    }
}
