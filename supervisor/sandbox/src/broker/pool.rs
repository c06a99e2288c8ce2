//! The broker's threads. One is enough until an operation is slow, or syscalls queue up.
//!
//! A signal can fail a syscall with EINTR until the broker has received it, so none should queue.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::SigSet;
use parking_lot::{Condvar, Mutex};

use super::caller::Caller;
use super::{Broker, Trap, syscalls, umask};
use crate::account::{Credentials, drop_privileges};

/// How long every worker may be busy with one operation before another worker starts.
const STALL_LIMIT: Duration = Duration::from_millis(5);

/// After a syscall has had to queue, this many workers may be idle for so many more syscalls.
const SPARES: usize = 4;
const CROWDED_FOR: u64 = 1024;

/// With this many operations stalled at once, the next one waits.
const MAX_WORKERS: usize = 512;
const STACK_SIZE: usize = 256 << 10;

pub struct Pool {
    broker: Broker,
    state: Mutex<State>,
    all_busy: Condvar,
}

#[derive(Default)]
struct State {
    workers: usize,
    busy: usize,
    received: u64,
    crowded_until: u64,
    watcher_sleeps: bool,
    closed: bool,
}

/// Credentials are per thread, and every worker inherits this one's.
pub fn become_like_server((account, kept): &Credentials) -> Result<()> {
    SigSet::all().thread_block()?;
    drop_privileges(account.as_ref(), kept)
}

impl Pool {
    /// Returns once a worker waits, with the server's credentials.
    pub fn start(broker: Broker, credentials: Credentials) -> Result<()> {
        let pool = Arc::new(Self { broker, state: Mutex::default(), all_busy: Condvar::new() });
        let (report, started) = mpsc::channel();
        thread::Builder::new().name("broker".into()).stack_size(STACK_SIZE).spawn(move || {
            let ready = become_like_server(&credentials)
                .and_then(|()| Ok(pool.add_worker(&mut pool.state.lock())?));
            let failed = ready.is_err();
            if report.send(ready).is_ok() && !failed {
                pool.watch_for_stalls();
            }
        })?;
        started.recv()?
    }

    /// Looks in only while syscalls arrive, so that an idle sandbox causes no wake-ups.
    fn watch_for_stalls(self: Arc<Self>) {
        loop {
            let before = self.state.lock().received;
            thread::sleep(STALL_LIMIT);
            let mut state = self.state.lock();
            if state.closed {
                return;
            }
            let stalled = state.busy == state.workers && state.workers < MAX_WORKERS;
            if state.received == before && stalled {
                let _ = self.add_worker(&mut state);
            } else if state.received == before {
                state.watcher_sleeps = true;
                self.all_busy.wait_while(&mut state, |state| state.watcher_sleeps);
            }
        }
    }

    /// Sees to it that some worker is free for the next syscall.
    pub fn ensure_free_worker(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.crowded_until = state.received + CROWDED_FOR;
        if state.busy == state.workers && state.workers < MAX_WORKERS {
            let _ = self.add_worker(&mut state);
        }
    }

    fn add_worker(self: &Arc<Self>, state: &mut State) -> std::io::Result<()> {
        let pool = self.clone();
        thread::Builder::new().stack_size(STACK_SIZE).spawn(move || pool.work())?;
        state.workers += 1;
        Ok(())
    }

    fn work(self: Arc<Self>) {
        umask::separate();
        let broker = &self.broker;
        while let Some(notification) = broker.listener.receive() {
            self.change(|state| {
                state.busy += 1;
                state.received += 1;
            });
            let caller = Caller::new(&notification, &broker.listener, broker.restarts.is_some());
            let trap = Trap { broker, pool: &self, caller };
            let handle = || {
                let answer = match broker.sandbox.refusals.find(&notification.data) {
                    Some((name, errno)) => trap.refuse(&name, errno),
                    None => syscalls::handle(&trap),
                };
                if broker.listener.has_queue() {
                    self.ensure_free_worker();
                }
                answer
            };
            match &broker.restarts {
                Some(restarts) => restarts.answer(&trap.caller, handle),
                None => trap.caller.answer(handle()),
            }
            let mut state = self.state.lock();
            state.busy -= 1;
            // Every idle worker is woken for each syscall, so few stay.
            let wanted = if state.received < state.crowded_until { SPARES } else { 1 };
            if state.workers - state.busy > wanted {
                state.workers -= 1;
                return;
            }
        }
        self.change(|state| state.closed = true);
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        if std::mem::take(&mut state.watcher_sleeps) {
            self.all_busy.notify_one();
        }
    }
}
