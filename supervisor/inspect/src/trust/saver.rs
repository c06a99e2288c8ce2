//! The thread that saves a score soon after it changes, and sleeps otherwise.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use super::{FIRST, Shared};

/// How long steps gather before they are saved.
const DELAY_MS: u16 = 250;

/// Dropping it saves once more and ends the thread.
pub(super) struct Saver {
    bell: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl Saver {
    pub fn start(shared: &Arc<Shared>) -> Option<Self> {
        let (bell, ear) = UnixStream::pair().ok()?;
        bell.set_nonblocking(true).and(ear.set_nonblocking(true)).ok()?;
        let shared = Arc::clone(shared);
        let thread = thread::Builder::new().name("trust".into()).spawn(move || run(&shared, &ear));
        Some(Self { bell, thread: Some(thread.ok()?) })
    }

    pub fn wake(&self) {
        let _ = (&self.bell).write(&[0]);
    }

    pub fn stop(&self) {
        let _ = self.bell.shutdown(std::net::Shutdown::Write);
    }
}

impl Drop for Saver {
    fn drop(&mut self) {
        self.stop();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn run(shared: &Shared, mut ear: &UnixStream) {
    let mut others = None;
    let mut warned = false;
    loop {
        // Watches are scarce, and only a score that a reset would raise needs one.
        if others.is_none() && shared.tally().score < FIRST {
            others = watch(shared);
            let _ = shared.exchange();
        }
        let sources = [Some(ear.as_fd()), others.as_ref().map(Inotify::as_fd)];
        let mut sources: Vec<_> =
            sources.into_iter().flatten().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        if poll(&mut sources, PollTimeout::NONE).is_err_and(|error| error != Errno::EINTR) {
            return;
        }
        match ear.read(&mut [0; 64]) {
            Ok(0) => return drop(shared.exchange()),
            // No step rings again before the save, so only the end cuts this wait short.
            Ok(_) => drop(poll(&mut [PollFd::new(ear.as_fd(), PollFlags::POLLIN)], DELAY_MS)),
            Err(_) => drop(others.as_ref().map(Inotify::read_events)),
        }
        if let Err(error) = shared.exchange() {
            // A failed save closes the lock too, and must not set off the next one.
            let _ = others.as_ref().map(Inotify::read_events);
            if !std::mem::replace(&mut warned, true) {
                mcpbox_base::stderr::say(format!("the trust score is not saved: {error:#}"));
            }
        }
    }
}

/// Whoever changes the score closes its lock afterwards.
fn watch(shared: &Shared) -> Option<Inotify> {
    drop(shared.file.lock().ok()?);
    let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok()?;
    inotify.add_watch(&shared.file.lock_path(), AddWatchFlags::IN_CLOSE_WRITE).ok()?;
    Some(inotify)
}
