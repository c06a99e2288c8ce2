//! A login shell finds a server by the user's start-up files, which no sandbox may read.
//!
//! Those files are the user's own code. So the shell runs them as it would bare, and then starts
//! mcpbox again, in the environment that they leave. Nothing of the entry's runs until then.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use mcpbox_base::stderr::say;
use mcpbox_runtimes::{SYSTEM_PATH, is_stand_in, shell, system, target};

const DONE: &str = "MCPBOX_LOGGED_IN";

/// Returns only if there is nothing to do, or the shell cannot be run.
pub fn log_in_first(words: &[OsString]) {
    let Some(flags) = shell::login_flags(words).filter(|_| env::var_os(DONE).is_none()) else {
        return;
    };
    let name = Path::new(&words[0]).file_name().and_then(|it| it.to_str()).unwrap_or_default();
    // A project may have any program of that name.
    let is_systems =
        |path: &Path| !is_stand_in(path) && path.canonicalize().is_ok_and(|it| system::covers(&it));
    let mut shells = SYSTEM_PATH.iter().map(|folder| Path::new(folder).join(&words[0]));
    let shell = shells.find(|path| target::is_shell(name) && is_systems(path));
    if let Some((shell, mcpbox)) = shell.zip(env::current_exe().ok()) {
        let mut command = Command::new(shell);
        command.args(flags).args(["-c", r#"exec "$@""#, name]).arg(mcpbox);
        let error = command.args(env::args_os().skip(1)).env(DONE, "1").exec();
        say(format!("cannot run {name} for your start-up files: {error}"));
    }
}
