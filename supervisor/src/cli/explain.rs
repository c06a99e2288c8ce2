//! `mcpbox policy explain`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use mcpbox_base::text::printable;
use mcpbox_records::record::Op;
use serde_json::Value;

use crate::run::explain::{Question, explain};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  mcpbox policy explain files.toml --tool read_text_file \
    --args '{\"path\":\"~/project/a.txt\"}' read ~/project/b.txt")]
pub struct Args {
    /// A policy file, or a policy's name
    file: String,
    /// Ask about a moment when this tool is running
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// That call's arguments
    #[arg(long, value_name = "JSON", requires = "tool", default_value = "{}")]
    args: String,
    /// Ask about a moment before the server's first response
    #[arg(long)]
    startup: bool,
    /// A root that the client has announced
    #[arg(long, value_name = "PATH")]
    root: Vec<String>,
    /// read, write, create, delete, rename, link, metadata, exec, resolve, connect, send or listen
    #[arg(value_parser = operation)]
    op: Op,
    /// A path, a program, HOST:PORT or unix:PATH
    target: String,
    /// The new name, for rename and link
    to: Option<String>,
    /// The server's command, which gives ${args} and the runtime their meaning
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let arguments: Value = serde_json::from_str(&args.args).context("--args is not JSON")?;
    ensure!(arguments.is_object(), "--args must be a JSON object, such as {{\"path\":\"a.txt\"}}");
    let answer = explain(Question {
        policy: super::policy::file_or_name(args.file),
        command: args.command,
        call: args.tool.map(|tool| (tool, args.args)),
        startup: args.startup,
        roots: args.root,
        op: args.op.into(),
        target: args.target,
        to: args.to,
    })?;
    let text: String = answer.lines.iter().map(|line| format!("{}\n", printable(line))).collect();
    super::print(&text)?;
    Ok(if answer.blocked { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn operation(name: &str) -> Result<Op, serde_json::Error> {
    serde_json::from_value(name.into())
}
