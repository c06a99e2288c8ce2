//! The interceptor's process, as its supervisor has it.

use std::io::{self, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use mcpbox_http::messages::Settings;
use mcpbox_sandbox::packet;

/// It ends when this is dropped, or when mcpbox dies.
pub struct Process {
    child: Child,
    control: OwnedFd,
}

impl Process {
    pub fn start(settings: &Settings) -> io::Result<Self> {
        let (control, its) = packet::pair()?;
        rustix::io::ioctl_fionbio(&its, true)?;
        // This very program, also once an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("mcpbox").arg("intercept").current_dir("/").process_group(0).env_clear();
        command.envs(std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
        let mut process =
            Self { child: command.stdin(Stdio::piped()).stdout(its).spawn()?, control };
        let mut stdin = process.child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        stdin.write_all(&serde_json::to_vec(settings)?).map(|()| process)
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// The server's end of a connection, the API's, and its line.
    pub fn hand(&self, sockets: [BorrowedFd<'_>; 3]) -> io::Result<()> {
        Ok(packet::send(&self.control, &[0], &sockets)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
