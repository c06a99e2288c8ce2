//! A confined child that performs, when asked, one of the operations that it was forked with.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::LazyLock;

use mcpbox_ebpf::Error;
use mcpbox_ebpf::gate::{Confined, Gate, Rules};
use tempfile::TempDir;

pub type Operation<'a> = &'a dyn Fn() -> io::Result<()>;

/// Shared, so that tests that run side by side also show that trees keep apart.
static GATE: LazyLock<Result<Gate, Error>> = LazyLock::new(|| Gate::load(16));

/// Runs `test` with an empty folder. Only outside `cargo xtask vm` may the kernel refuse the gate.
pub fn with_gate(test: impl FnOnce(&Gate, &Path)) {
    match &*GATE {
        Ok(gate) => test(gate, &TempDir::new().unwrap().path().canonicalize().unwrap()),
        Err(error) if std::env::var_os("MCPBOX_VM").is_some() => panic!("{error}"),
        // Not through eprintln!, which the test runner would hide.
        Err(error) => {
            let line = format!("DID NOT RUN: a test of the gate: {error}\n");
            io::stderr().write_all(line.as_bytes()).unwrap();
        }
    }
}

/// Runs `work` in a copy of this process, which exits with its errno.
pub fn fork(work: impl FnOnce() -> io::Result<()>) -> i32 {
    // SAFETY: glibc keeps malloc usable in the child, which takes no other lock.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0);
    if pid == 0 {
        // SAFETY: _exit runs none of the parent's destructors.
        unsafe { libc::_exit(errno(work())) }
    }
    pid
}

pub fn wait(pid: i32) -> i32 {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    assert_eq!(unsafe { libc::waitpid(pid, &mut status, 0) }, pid);
    libc::WEXITSTATUS(status)
}

fn errno(result: io::Result<()>) -> i32 {
    result.map_or_else(|error| error.raw_os_error().unwrap_or(255), |()| 0)
}

pub struct Child {
    pid: i32,
    line: UnixStream,
}

impl Child {
    pub fn confined(gate: &Gate, rules: &Rules, operations: &[Operation]) -> (Self, Confined) {
        let (line, mut theirs) = UnixStream::pair().unwrap();
        let pid = fork(move || {
            loop {
                let mut index = [0];
                theirs.read_exact(&mut index)?;
                theirs.write_all(&[errno(operations[usize::from(index[0])]()) as u8])?;
            }
        });
        (Self { pid, line }, gate.confine(pid as u32, rules).unwrap())
    }

    /// Returns the operation's errno, or 0.
    pub fn run(&self, index: u8) -> i32 {
        let mut errno = [0];
        (&self.line).write_all(&[index]).unwrap();
        (&self.line).read_exact(&mut errno).unwrap();
        errno[0].into()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // SAFETY: the child is not reaped yet, so the number is still its own.
        unsafe { libc::kill(self.pid, libc::SIGKILL) };
        wait(self.pid);
    }
}
