//! `mcpbox call`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use mcpbox_base::stderr::{say, show};
use mcpbox_base::text::{printable, printable_json};
use serde_json::Value;

use crate::gateway::call::{Call, Failure, Kind, plain_text};

#[derive(clap::Args)]
#[command(
    override_usage = "mcpbox call <SERVER__TOOL> [OPTIONS]",
    after_help = r#"Exits 1 for the tool's error, 2 for usage, 3 for a refusal and 4 for a server's failure.

Examples:
  mcpbox call fs__read_text_file --args '{"path": "notes.txt"}' --format minimal
  mcpbox call github__get_issue < arguments.json"#
)]
pub struct Args {
    /// A server of servers.json, and one of its tools
    #[arg(value_name = "SERVER__TOOL")]
    name: String,
    /// The arguments, as a JSON object. Without it they come from stdin; `-` waits for that
    #[arg(long, value_name = "JSON")]
    args: Option<String>,
    /// How to print the result
    #[arg(long, default_value = "json")]
    format: Format,
    /// For the server's start and the call together [default: the server's `timeout`, or 60]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The whole result
    Json,
    /// The whole result, in Token-Oriented Object Notation
    Toon,
    /// Only its text
    Minimal,
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| *seconds > 0.0 && *seconds <= 1e7);
    seconds.map(Duration::from_secs_f64).ok_or("it must be a positive number of seconds")
}

pub fn run(args: Args) -> ExitCode {
    // With a flag in front, the command would not match a client's deny rule for the tool.
    if std::env::args_os().nth(2).is_none_or(|first| first != *args.name) {
        say("the tool's name comes right after `call`, before any flag");
        return ExitCode::from(Kind::Usage as u8);
    }
    let report = |outcome: Result<String, Failure>| {
        let printed = outcome.and_then(|result| {
            let printed = render(&result, args.format).and_then(|text| super::print(&text));
            printed.map_err(|error| Failure(Kind::Server, format!("mcpbox: {error:#}")))
        });
        printed.map_or_else(
            |Failure(kind, text)| {
                text.lines().for_each(show);
                ExitCode::from(kind as u8)
            },
            |()| ExitCode::SUCCESS,
        )
    };
    let call = Call::new(&args.name, args.args.as_deref(), args.timeout);
    let finish = async {
        Ok(match call {
            Ok(call) => call.finish(report).await,
            Err(failure) => report(Err(failure)),
        })
    };
    crate::tasks::run(finish).unwrap_or_else(|error| {
        say(format!("{error:#}"));
        ExitCode::from(Kind::Server as u8)
    })
}

fn render(result: &str, format: Format) -> Result<String> {
    let mut text = match format {
        Format::Json => printable_json(&result.replace('\t', " ")),
        Format::Minimal => plain_text(result),
        Format::Toon => {
            let value = serde_json::from_str::<Value>(result).map_err(anyhow::Error::from);
            let toon = value.and_then(|value| Ok(toon_format::encode_default(&value)?));
            toon.context("the call worked, but its result has no TOON form")?
        }
    };
    if io::stdout().is_terminal() {
        let line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
        text = text.lines().map(line).collect::<Vec<_>>().join("\n");
    }
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    Ok(text)
}
