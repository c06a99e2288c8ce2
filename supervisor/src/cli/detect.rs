//! `mcpbox detect`.

use std::ffi::OsString;
use std::process::ExitCode;

use mcpbox_base::dirs::Dirs;
use mcpbox_base::stderr::say;
use serde_json::json;

use crate::clients::detect::{Detector, invocation};

#[derive(clap::Args)]
#[command(after_help = "Prints the server's ID. Exits with 1 if the command is no server.\n\n\
    Example:\n  mcpbox detect -- npx -y @modelcontextprotocol/server-memory")]
pub struct Args {
    /// Print {"server": ID}, with null for no server
    #[arg(long)]
    json: bool,
    /// The command, which is not run
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let dirs = Dirs::from_env()?;
    let invocation = invocation(&dirs, args.command);
    let server = Detector::load(&dirs, &invocation.cwd)?.detect(&invocation);
    let id = server.as_ref().map(|server| &server.id);
    match id {
        _ if args.json => super::print(&format!("{}\n", json!({ "server": id })))?,
        Some(id) => super::print(&format!("{id}\n"))?,
        None => say("not a known MCP server; [detect] in config.toml adds more"),
    }
    if !args.json && server.as_ref().is_some_and(|server| !server.is_confinable) {
        say("it runs in a container, so mcpbox can relay and log its calls but not confine it");
    }
    Ok(if id.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
