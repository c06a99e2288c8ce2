//! `mcpbox serve`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use mcpbox_mcp::MAX_MESSAGE_BYTES;

use super::call::seconds;
use crate::clients::config::read;
use crate::gateway::serve::{Options, serve};
use crate::gateway::{TOKEN_VARIABLE, http};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpbox serve
  mcpbox serve --compact
  mcpbox serve --server git --http 8765")]
pub struct Args {
    /// Only this server, whose tools then keep their names
    #[arg(long, value_name = "ID")]
    server: Option<String>,
    /// Offer search_tools, get_tool and call_tool in place of every tool
    #[arg(long)]
    compact: bool,
    /// Listen on PORT, on loopback, or on HOST:PORT, in place of stdio
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "8765")]
    http: Option<String>,
    /// Holds the bearer token that clients must send, in place of MCPBOX_TOKEN
    #[arg(long, value_name = "FILE", requires = "http")]
    token_file: Option<PathBuf>,
    /// Also accept this name in the Host header
    #[arg(long, value_name = "NAME", requires = "http")]
    allow_host: Vec<String>,
    /// Also accept web pages from this origin
    #[arg(long, value_name = "URL", requires = "http")]
    allow_origin: Vec<String>,
    /// The longest request body
    #[arg(long, value_name = "BYTES", default_value_t = 4 << 20, requires = "http",
        value_parser = clap::value_parser!(u64).range(1..=MAX_MESSAGE_BYTES as u64))]
    max_body: u64,
    /// The most sessions at once
    #[arg(long, value_name = "COUNT", default_value_t = 256, requires = "http")]
    max_sessions: usize,
    /// End a session that has had no request or stream open for this long
    #[arg(long, value_name = "SECONDS", default_value = "1800", value_parser = seconds, requires = "http")]
    idle_timeout: Duration,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let http = args.http.map(|address| -> Result<_> {
        Ok(http::Options {
            address,
            token: token(args.token_file)?,
            hosts: args.allow_host,
            origins: args.allow_origin,
            max_body: args.max_body as usize,
            max_sessions: args.max_sessions,
            idle_timeout: args.idle_timeout,
        })
    });
    let options = Options { server: args.server, compact: args.compact, http: http.transpose()? };
    mcpbox_base::stderr::queue();
    crate::tasks::run(serve(options)).map(|()| ExitCode::SUCCESS)
}

fn token(file: Option<PathBuf>) -> Result<Option<String>> {
    let given = match file {
        Some(file) => Some(read(&file)?),
        None => std::env::var_os(TOKEN_VARIABLE).map(|token| token.to_string_lossy().into_owned()),
    };
    let token = given.map(|token| token.trim().to_owned());
    let is_sound =
        |token: &String| !token.is_empty() && token.bytes().all(|it| it.is_ascii_graphic());
    ensure!(token.iter().all(is_sound), "the bearer token must be one word of visible ASCII");
    Ok(token)
}
