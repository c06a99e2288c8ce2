//! `mcpbox shim`, and mcpbox when it is started as a shell.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use mcpbox_base::dirs::Dirs;
use mcpbox_base::stderr::say;
use mcpbox_base::text::printable;
use mcpbox_runtimes::Command;
use mcpbox_tracer::inherited;

use crate::clients::detect::{Detector, invocation};
use crate::clients::shim::{self, Launch, Router};

const EXAMPLE: &str = "Example:\n  mcpbox shim install ~/.mcpbox-shims\n  \
    PATH=~/.mcpbox-shims:$PATH my-agent";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write stand-ins for sh and bash, which confine the servers that their lines start
    #[command(after_help = EXAMPLE)]
    Install {
        /// The folder, to be put first on the agent's PATH
        dir: PathBuf,
    },
    /// For the stand-ins: run these words, under `exec` if they are a server
    #[command(hide = true)]
    Run(Words),
    /// For the stand-ins: print the line that `eval` should run for these words
    #[command(hide = true)]
    Line(Words),
}

#[derive(clap::Args)]
struct Words {
    #[arg(long)]
    home: PathBuf,
    #[arg(long)]
    env: Vec<String>,
    #[arg(required = true, last = true)]
    words: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    match args.action {
        Action::Install { dir } => {
            let wrote = |path: PathBuf| format!("wrote {}\n", printable(&path.to_string_lossy()));
            let text: String = shim::install(&dir)?.into_iter().map(wrote).collect();
            super::print(&(text + "Put that folder first on the agent's PATH.\n"))?;
        }
        Action::Run(Words { home, env, words }) => {
            let (router, command) = prepare(Dirs::in_home(home)?, env, words)?;
            return Ok(launch(router.route(&command)));
        }
        Action::Line(Words { home, env, words }) => {
            let (router, command) = prepare(Dirs::in_home(home)?, env, words)?;
            let line = router.rewrite(&command.words.join(OsStr::new(" ")), &[], &command);
            io::stdout().write_all(line.as_bytes())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Becomes the real shell.
pub fn stand_in(name: &str) -> ExitCode {
    let Some(shell) = shim::real_shell(name) else {
        say(format!("there is no real {name} on PATH"));
        return ExitCode::from(127);
    };
    let mut argv: Vec<OsString> = std::env::args_os().collect();
    let words = [shell.clone().into()].into_iter().chain(argv.iter().skip(1).cloned()).collect();
    match Dirs::from_env().and_then(|dirs| prepare(dirs, Vec::new(), words)) {
        Ok((router, command)) => {
            let mut routed = router.route(&command);
            if routed.program == shell {
                routed.argv.splice(..1, argv.drain(..).take(1));
            }
            launch(routed)
        }
        Err(error) => {
            say(format!("servers are not being detected: {error:#}"));
            launch(Launch { program: shell.into(), argv })
        }
    }
}

fn prepare(dirs: Dirs, passed: Vec<String>, words: Vec<OsString>) -> Result<(Router, Command)> {
    let invocation = invocation(&dirs, words);
    // A mistake in the settings must not take the shell away. `exec` refuses to start with one.
    let detector = Detector::load(&dirs, &invocation.cwd).unwrap_or_else(|error| {
        say(format!("only the built-in server names are known: {error:#}"));
        Detector::default()
    });
    Ok((Router::new(detector, dirs.home, passed)?, Command::as_given(&invocation)))
}

fn launch(Launch { program, argv }: Launch) -> ExitCode {
    let error = inherited::exec(&program, &argv);
    say(format!("cannot run {}: {error}", program.display()));
    ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}
