//! `mcpbox daemon`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::daemon::{self, Options};
use crate::dirs::SYSTEM_CONFIG;
use crate::sandbox::private::SHARED_STATE;

#[derive(clap::Args)]
#[command(after_help = "SIGHUP reloads the baseline.

Examples:
  sudo mcpbox daemon
  mcpbox daemon --check")]
pub struct Args {
    /// Where to listen [default: MCPBOX_SOCKET, or /run/mcpbox/daemon.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// The folder of config.toml and baseline.toml
    #[arg(long, value_name = "DIR", default_value = SYSTEM_CONFIG)]
    config: PathBuf,
    /// The folder for the copies of checkpoints
    #[arg(long, value_name = "DIR", default_value = SHARED_STATE)]
    state: PathBuf,
    /// Only check the settings and the baseline
    #[arg(long)]
    check: bool,
}

pub fn run(Args { socket, config, state, check }: Args) -> Result<ExitCode> {
    if check {
        let baseline =
            daemon::check(&config)?.1.map_or("there is no baseline", |_| "so is the baseline");
        return super::print(&format!("The settings are good, and {baseline}.\n"))
            .map(|()| ExitCode::SUCCESS);
    }
    let socket = socket.unwrap_or_else(crate::control::socket_path);
    let outcome = daemon::run(&Options { socket, config: std::path::absolute(config)?, state });
    crate::pump::stderr().flush();
    outcome.map(|()| ExitCode::SUCCESS)
}
