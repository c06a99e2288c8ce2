//! Runs another program in mcpbox's place, with what mcpbox itself was started with.
//!
//! Before `main`, Rust ignores SIGPIPE and opens any closed standard stream. So both are noted
//! earlier still.

#![allow(unsafe_code)]

use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);
static CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

// SAFETY: the loader calls `note` once, and it needs nothing of Rust's runtime.
#[unsafe(link_section = ".init_array")]
#[used]
static NOTE: extern "C" fn() = note;

extern "C" fn note() {
    // SAFETY: both calls only ask, and `sigaction` is plain data.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
        IGNORED_SIGPIPE.store(action.sa_sigaction == libc::SIG_IGN, Relaxed);
        for (stream, closed) in (0..).zip(&CLOSED) {
            closed.store(libc::fcntl(stream, libc::F_GETFD) == -1, Relaxed);
        }
    }
}

/// Looks a bare name up on `PATH`. Returns only if the program cannot be run.
pub fn exec(program: &OsStr, argv: &[OsString]) -> io::Error {
    let c_string = |word: &OsStr| CString::new(word.as_bytes());
    let argv: Result<Vec<_>, _> = argv.iter().map(|word| c_string(word)).collect();
    let (Ok(program), Ok(argv)) = (c_string(program), argv) else {
        return io::ErrorKind::InvalidInput.into();
    };
    restore();
    let Err(errno) = nix::unistd::execvp(&program, &argv);
    errno.into()
}

/// For the moment before an exec.
pub(super) fn restore() {
    let on_pipe = if IGNORED_SIGPIPE.load(Relaxed) { libc::SIG_IGN } else { libc::SIG_DFL };
    // SAFETY: neither action runs code, and the streams stay open until the exec succeeds.
    unsafe {
        libc::signal(libc::SIGPIPE, on_pipe);
        for (stream, _) in (0..).zip(&CLOSED).filter(|(_, closed)| closed.load(Relaxed)) {
            libc::fcntl(stream, libc::F_SETFD, libc::FD_CLOEXEC);
        }
    }
}
