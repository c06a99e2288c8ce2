//! Opens that wait for a FIFO's other end. Each gives way when its caller dies or has a signal, as
//! the caller's own would.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;
use std::thread;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::pipe2;
use parking_lot::{Condvar, Mutex};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::Trap;
use super::caller::Pending;
use super::listener::{Listener, Reply};

/// Nothing announces a signal, so the caller is looked at this often.
const SIGNAL_CHECK_MS: u8 = 10;
const NUDGE: Signal = Signal::SIGURG;

/// The syscalls that wait, by their ids.
#[derive(Default)]
pub struct Waits {
    ids: Mutex<Vec<u64>>,
    left: Condvar,
}

impl Waits {
    /// Returns once no dead caller is still at a FIFO, where the next open would meet it.
    pub fn outlast_dead(&self, listener: &Listener) {
        let has_dead = |ids: &mut Vec<u64>| ids.iter().any(|&id| listener.is_waiting(id).is_err());
        self.left.wait_while(&mut self.ids.lock(), has_dead);
    }
}

impl Trap<'_> {
    /// Has another thread `open`, and watches the caller meanwhile.
    pub fn wait_for_fifo(
        &self,
        open: impl FnOnce() -> nix::Result<Reply> + Send,
    ) -> nix::Result<Reply> {
        self.pool.ensure_free_worker();
        let (waits, id) = (&self.broker.fifos, self.caller.id);
        let (finished, working) = pipe2(OFlag::O_CLOEXEC)?;
        let opener = OnceLock::new();
        waits.ids.lock().push(id);
        let answer = thread::scope(|scope| {
            let work = || {
                let _working = working;
                let _ = opener.set(accept_nudges());
                open()
            };
            let thread = thread::Builder::new().spawn_scoped(scope, work);
            let thread = thread.map_err(|_| Errno::ENOMEM)?;
            let instead = self.watch(&finished);
            // A nudge that comes before the open is lost.
            while instead.is_some() && !is_ready(&finished, None, 0) {
                // SAFETY: the thread has not been joined, so its id is still valid.
                unsafe { libc::pthread_kill(*opener.wait(), NUDGE as i32) };
                is_ready(&finished, None, 1);
            }
            match thread.join().unwrap_or(Err(Errno::EIO)) {
                Err(Errno::EINTR) => instead.unwrap_or(Err(Errno::EINTR)),
                opened => opened,
            }
        });
        waits.ids.lock().retain(|&other| other != id);
        waits.left.notify_all();
        answer
    }

    /// `None` once the open has finished, or else the answer to give in its place.
    fn watch(&self, finished: &OwnedFd) -> Option<nix::Result<Reply>> {
        let process = Pid::from_raw(self.caller.process() as i32);
        let death = process.and_then(|process| pidfd_open(process, PidfdFlags::empty()).ok());
        let mut before = Pending::None;
        while !is_ready(finished, death.as_ref(), SIGNAL_CHECK_MS) {
            if let Err(errno) = self.caller.waiting() {
                return Some(Err(errno));
            }
            // Another thread that the kernel had chosen would have taken a shared signal by now.
            match (std::mem::replace(&mut before, self.caller.pending()), before) {
                (_, Pending::Own) => return Some(Ok(Reply::Interrupted)),
                (Pending::Shared, Pending::Shared) if self.caller.tid == self.caller.process() => {
                    return Some(Ok(Reply::Interrupted));
                }
                (Pending::Shared, Pending::Shared) => return Some(Err(Errno::EINTR)),
                _ => {}
            }
        }
        None
    }
}

/// Whether `fd` is ready within the time, which `other` can cut short.
fn is_ready(fd: &OwnedFd, other: Option<&OwnedFd>, milliseconds: u8) -> bool {
    let watched = [fd].into_iter().chain(other);
    let mut fds: Vec<_> = watched.map(|fd| PollFd::new(fd.as_fd(), PollFlags::POLLIN)).collect();
    poll(&mut fds, milliseconds).is_ok() && fds[0].any() == Some(true)
}

/// Lets [`NUDGE`] interrupt the calling thread, and returns that thread's id.
fn accept_nudges() -> libc::pthread_t {
    extern "C" fn nothing(_: libc::c_int) {}
    let action = SigAction::new(SigHandler::Handler(nothing), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler does nothing.
    let _ = unsafe { sigaction(NUDGE, &action) };
    let _ = SigSet::from(NUDGE).thread_unblock();
    // SAFETY: it takes no argument, and cannot fail.
    unsafe { libc::pthread_self() }
}
