//! `mcpbox tools list`.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Value, json};

use crate::cli::terminal::{BAD, BOLD, DIM, PLAIN, Terminal, WARNING, note};
use crate::inspect::pins::Tool;
use crate::inspect::pins::catalogue::Server;
use crate::inspect::trust::Trust;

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
        note(&format!("no pins in {}: `mcpbox exec` pins tools as it sees them", state.display()));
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
    let tools = server.readable_tools().map(|(name, tool)| {
        json!({
            "name": name,
            "status": status(tool),
            "hash": tool.pinned.hash,
            "pending": tool.pending.as_ref().map(|it| &it.hash),
        })
    });
    json!({
        "server": server.id,
        "key": server.key,
        "source": server.source,
        "trust": server.score.as_ref().ok(),
        "tools": tools.collect::<Value>(),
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
    for (name, tool) in server.readable_tools() {
        let style = if tool.pending.is_some() { WARNING } else { PLAIN };
        terminal.line("  ", &[(style, format!("{:<8} {name}", status(tool)))])?;
    }
    match &server.tools {
        Err(_) => terminal.line("  ", &[(BAD, "pins unreadable".into())]),
        Ok(tools) if tools.is_empty() => terminal.line("  ", &[(DIM, "no pins".into())]),
        Ok(tools) if tools.values().any(|tool| tool.pending.is_some()) => {
            terminal.line("  to review: ", &[(PLAIN, format!("mcpbox tools diff {}", server.name))])
        }
        Ok(_) => Ok(()),
    }
}
