//! Starts the `mcpbox exec` of one server, and waits for its end.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, pipe2};
use rustix::process::{PidfdFlags, pidfd_open};
use tokio::net::unix::pipe::Receiver;

use crate::control::DESCRIPTOR_VARIABLE;
use crate::gateway::TOKEN_VARIABLE;
use crate::gateway::config::{Entry, Start};
use crate::run::Behind;

/// Where a container refuses `pidfd_open`.
const POLLING: Duration = Duration::from_millis(50);

pub struct Child {
    pub pid: Pid,
    /// Its status, once it is reaped.
    end: Option<Option<i32>>,
}

impl Child {
    /// Also gives our ends of its stdin, stdout, stderr and control channel.
    pub fn launch(mut command: Command) -> Result<(Self, [OwnedFd; 4])> {
        let (stdin, to_child) = pipe2(OFlag::O_CLOEXEC)?;
        let (from_child, stdout) = pipe2(OFlag::O_CLOEXEC)?;
        let (errors, stderr) = pipe2(OFlag::O_CLOEXEC)?;
        let (control, its_control) = UnixStream::pair()?;
        fcntl(&its_control, FcntlArg::F_SETFD(FdFlag::empty()))?;
        command.env(DESCRIPTOR_VARIABLE, its_control.as_raw_fd().to_string());
        let child = command.stdin(stdin).stdout(stdout).stderr(stderr).spawn();
        let pid = Pid::from_raw(child.context("cannot start it")?.id().cast_signed());
        Ok((Self { pid, end: None }, [to_child, from_child, errors, control.into()]))
    }

    /// Gives its exit status, or none if it was killed. Cancel-safe.
    pub async fn reaped(&mut self) -> Option<i32> {
        let pid = rustix::process::Pid::from_raw(self.pid.as_raw()).filter(|_| self.end.is_none());
        let pidfd = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        let mut exit = pidfd.and_then(|pidfd| Receiver::from_owned_fd_unchecked(pidfd).ok());
        while self.end.is_none() {
            match waitpid(self.pid, Some(WaitPidFlag::WNOHANG)) {
                // A traced process is ours to reap only a moment after its exit.
                Ok(WaitStatus::StillAlive) => match exit.take() {
                    Some(exit) => drop(exit.readable().await),
                    None => tokio::time::sleep(POLLING).await,
                },
                Ok(WaitStatus::Exited(_, code)) => self.end = Some(Some(code)),
                _ => self.end = Some(None),
            }
        }
        self.end.flatten()
    }

    pub fn signal(&self, signal: Signal) {
        if self.end.is_none() {
            let _ = kill(self.pid, signal);
        }
    }
}

pub fn command(id: &str, entry: &Entry, behind: Option<Behind>) -> Result<Command> {
    let mut command = Command::new(mcpbox_base::dirs::own_program());
    let behind = if behind == Some(Behind::Call) { "--behind=call" } else { "--behind=serve" };
    command.args(["exec", "--name", id, behind]).args(&entry.flags);
    command.env_remove(TOKEN_VARIABLE).env_remove("NOTIFY_SOCKET");
    match &entry.start {
        Start::Remote(remote) => remote.add_to_exec(&mut command),
        Start::Local { command: words, env, cwd } => {
            for (name, value) in env {
                command.env(name, value).args(["--env", name]);
            }
            if let Some(cwd) = cwd {
                ensure!(cwd.is_dir(), "its `cwd`, {}, is not a folder", cwd.display());
                command.current_dir(cwd);
            }
            command.arg("--").args(words);
        }
    }
    Ok(command)
}
