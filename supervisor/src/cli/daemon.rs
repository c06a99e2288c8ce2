//! `mcpbox daemon`.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::Result;
use mcpbox_base::dirs::{SHARED_STATE, SYSTEM_CONFIG, own_program};
use mcpbox_base::settings::Settings;
use mcpbox_base::stderr::{self, say, say_lines};
use mcpbox_daemon::messages::{BaselineFile, Welcome};
use mcpbox_daemon::{Options, Server};

use crate::baseline;

#[derive(clap::Args)]
#[command(after_help = "SIGHUP reloads the baseline and the telemetry settings.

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
    /// For the daemon itself: be the process that exports
    #[arg(long, hide = true)]
    exporter: bool,
}

pub fn run(Args { socket, config, state, check, exporter }: Args) -> Result<ExitCode> {
    if exporter {
        crate::exporter::run(&config, &state);
        return Ok(ExitCode::SUCCESS);
    }
    let config = std::path::absolute(config)?;
    let (settings, baseline) = (Settings::of_system(&config)?, good_baseline(&config)?);
    if check {
        let baseline = baseline.map_or("there is no baseline", |_| "so is the baseline");
        return super::print(&format!("The settings are good, and {baseline}.\n"))
            .map(|()| ExitCode::SUCCESS);
    }
    let socket = socket.unwrap_or_else(mcpbox_daemon::socket_path);
    let mut exporter = Command::new(own_program());
    exporter.args(["daemon", "--exporter", "--config"]).arg(&config).arg("--state").arg(state);
    let sandboxes_per_user = settings.daemon.sandboxes_per_user;
    let server =
        Server::start(Options { socket: socket.clone(), sandboxes_per_user, baseline, exporter })?;
    stderr::queue();
    match server.welcome() {
        Welcome { no_recorder: Some(why), .. } => {
            say(format!("there are no probes, so runs use the broker: {why}"));
        }
        Welcome { no_gate: Some(why), .. } => say(format!("the broker gates: {why}")),
        _ => {}
    }
    say(format!("listening on {}", socket.display()));
    server.run(|current, exported| reload(current, exported, &config)).map(|()| ExitCode::SUCCESS)
}

fn good_baseline(config: &Path) -> Result<Option<BaselineFile>> {
    let file = baseline::read(config)?;
    file.iter().try_for_each(|file| baseline::parse(file, &["/home/user"]).map(drop))?;
    Ok(file)
}

fn reload(current: &mut Option<BaselineFile>, exported: Result<()>, config: &Path) {
    if let Err(error) = exported {
        say_lines(format!("telemetry: {error:#}"));
    }
    match good_baseline(config).map(|good| *current = good) {
        Ok(()) if current.is_some() => say("reloaded the baseline"),
        Ok(()) => say("reloaded: there is no baseline"),
        Err(error) => say_lines(format!("the baseline stays as it was: {error:#}")),
    }
}
