//! Sees the gate at work before anything relies on it.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork};

use crate::gate::{Effect, Gate, Mark, READ, Rules};

const GRANTED: &str = "/dev/null";
const NOT_GRANTED: &str = "/dev/zero";

pub fn run(gate: &Gate) -> Result<()> {
    // So that a refusal below can only be the gate's.
    ensure!(try_both() == [0, 0], "cannot open {GRANTED} and {NOT_GRANTED}");
    let (ours, mut theirs) = UnixStream::pair()?;
    // SAFETY: the child only makes syscalls, and leaves through _exit.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        drop(ours);
        let _ = theirs.read_exact(&mut [0]).and_then(|()| theirs.write_all(&try_both()));
        // SAFETY: _exit runs none of the parent's destructors or exit handlers.
        unsafe { libc::_exit(0) }
    };
    drop(theirs);
    let errors = ask(gate, child, ours);
    let _ = waitpid(child, None);
    let [granted, not_granted] = errors?.map(i32::from);
    ensure!(not_granted == libc::EACCES, "the eBPF gate loaded but refused nothing");
    ensure!(granted == 0, "the eBPF gate loaded but refused a granted file");
    Ok(())
}

fn ask(gate: &Gate, child: Pid, mut line: UnixStream) -> Result<[u8; 2]> {
    let marks = vec![Mark { path: GRANTED.into(), effect: Effect::Grant, rights: READ }];
    let _confined = gate.confine(child.as_raw() as u32, &Rules { marks, ..Rules::default() })?;
    let mut errors = [0; 2];
    let answered = line.write_all(&[0]).and_then(|()| line.read_exact(&mut errors));
    answered.context("the eBPF gate's trial died")?;
    Ok(errors)
}

fn try_both() -> [u8; 2] {
    let errno = |error: std::io::Error| error.raw_os_error().map_or(u8::MAX, |errno| errno as u8);
    [GRANTED, NOT_GRANTED].map(|path| File::open(path).map_or_else(errno, |_| 0))
}
