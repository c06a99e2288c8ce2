//! Starts mcpbox again by forking, which saves loading it: about 2 ms.

#![allow(unsafe_code)]

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;

use nix::unistd::{self, ForkResult, Pid};

/// Takes the whole command line, and gives the exit status.
pub type Main = fn(Vec<OsString>) -> i32;

/// Has `main` do what `command` would, on these streams. `own` are closed in the new process,
/// which otherwise keeps every descriptor. `None` means that it has to be started the usual way.
///
/// No runtime may exist yet, since `main` would inherit it.
pub fn start(command: &Command, main: Main, stdio: &[OwnedFd; 3], own: &[OwnedFd]) -> Option<Pid> {
    // A guarded job's tracer lets go of a supervisor at its execve.
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let is_alone = status.contains("\nThreads:\t1\n") && status.contains("\nTracerPid:\t0\n");
    if !is_alone || !fits_a_process(command) {
        return None;
    }
    // SAFETY: there is no other thread, so the child may do anything.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }.ok()? {
        return Some(child);
    }
    let status = match become_command(command, stdio, own) {
        Ok(()) => {
            let words = [command.get_program()].into_iter().chain(command.get_args());
            main(words.map(Into::into).collect())
        }
        Err(error) => {
            let _ = writeln!(io::stderr(), "mcpbox: cannot start it: {error}");
            125
        }
    };
    std::process::exit(status)
}

/// `Command` refuses the rest with a message, where `set_var` would panic.
fn fits_a_process(command: &Command) -> bool {
    let has = |text: &OsStr, byte| text.as_encoded_bytes().contains(&byte);
    command.get_args().all(|word| !has(word, 0))
        && command.get_envs().all(|(name, value)| {
            !(name.is_empty()
                || has(name, b'=')
                || has(name, 0)
                || has(value.unwrap_or_default(), 0))
        })
}

fn become_command(command: &Command, stdio: &[OwnedFd; 3], own: &[OwnedFd]) -> io::Result<()> {
    let [stdin, stdout, stderr] = stdio;
    unistd::dup2_stdin(stdin)?;
    unistd::dup2_stdout(stdout)?;
    unistd::dup2_stderr(stderr)?;
    // SAFETY: the descriptors' owners are never used or dropped, since `start` does not return
    // here. Nothing else reads the environment, since there is no other thread.
    unsafe {
        stdio.iter().chain(own).for_each(|fd| _ = libc::close(fd.as_raw_fd()));
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => std::env::set_var(name, value),
                None => std::env::remove_var(name),
            }
        }
    }
    command.get_current_dir().map_or(Ok(()), std::env::set_current_dir)
}
