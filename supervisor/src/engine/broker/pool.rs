//! The broker's threads. One is enough until an operation is slow; then another takes over.

use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use parking_lot::{Condvar, Mutex};

use super::caller::Caller;
use super::{Broker, Trap, syscalls};
use crate::sandbox::account::{Account, drop_privileges};

/// How long every worker may be busy with one operation before another worker starts.
const PATIENCE: Duration = Duration::from_millis(5);

/// With this many operations stalled at once, the next one waits.
const MAX_WORKERS: usize = 512;
const STACK_SIZE: usize = 256 << 10;

#[derive(Default)]
struct Pool {
    broker: OnceLock<Option<Broker>>,
    state: Mutex<State>,
    all_busy: Condvar,
}

#[derive(Default)]
struct State {
    workers: usize,
    busy: usize,
    received: u64,
    overseer_sleeps: bool,
    closed: bool,
}

/// They wait for a broker, and end if this is dropped without one.
pub struct Threads {
    pool: Arc<Pool>,
    started: mpsc::Receiver<Result<()>>,
}

impl Threads {
    pub fn start(account: Option<Account>) -> Result<Self> {
        let (pool, (report, started)) = (Arc::<Pool>::default(), mpsc::channel());
        let this = Self { pool: pool.clone(), started };
        thread::Builder::new().name("broker".into()).stack_size(STACK_SIZE).spawn(move || {
            let ready = become_like_server(account.as_ref())
                .and_then(|()| Ok(pool.hire(&mut pool.state.lock())?));
            let failed = ready.is_err();
            if report.send(ready).is_ok() && !failed {
                pool.oversee();
            }
        })?;
        Ok(this)
    }

    pub fn serve(self, broker: Broker) -> Result<()> {
        self.started.recv()?.context("cannot start the broker")?;
        let _ = self.pool.broker.set(Some(broker));
        Ok(())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        let _ = self.pool.broker.set(None);
    }
}

/// Credentials are per thread, and every worker inherits this one's.
fn become_like_server(account: Option<&Account>) -> Result<()> {
    SigSet::all().thread_block()?;
    // The caller's umask is applied by hand. Where a container refuses this, mcpbox's applies too.
    if unshare(CloneFlags::CLONE_FS).is_ok() {
        umask(Mode::empty());
    }
    drop_privileges(account)
}

impl Pool {
    /// Looks in only while syscalls arrive, so that an idle sandbox causes no wake-ups.
    fn oversee(self: Arc<Self>) {
        loop {
            let before = self.state.lock().received;
            thread::sleep(PATIENCE);
            let mut state = self.state.lock();
            if state.closed {
                return;
            }
            let stalled = state.busy == state.workers && state.workers < MAX_WORKERS;
            if state.received == before && stalled {
                let _ = self.hire(&mut state);
            } else if state.received == before {
                state.overseer_sleeps = true;
                self.all_busy.wait_while(&mut state, |state| state.overseer_sleeps);
            }
        }
    }

    fn hire(self: &Arc<Self>, state: &mut State) -> std::io::Result<()> {
        let pool = self.clone();
        thread::Builder::new().stack_size(STACK_SIZE).spawn(move || pool.work())?;
        state.workers += 1;
        Ok(())
    }

    fn work(self: Arc<Self>) {
        while let Some(broker) = self.broker.wait()
            && let Some(notification) = broker.listener.receive()
        {
            self.change(|state| {
                state.busy += 1;
                state.received += 1;
            });
            let caller = Caller::new(&notification, &broker.listener);
            broker.listener.answer(notification.id, syscalls::handle(&Trap { broker, caller }));
            let mut state = self.state.lock();
            state.busy -= 1;
            // Every idle worker is woken for each syscall, so only one stays.
            if state.workers - state.busy > 1 {
                state.workers -= 1;
                return;
            }
        }
        self.change(|state| state.closed = true);
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        if std::mem::take(&mut state.overseer_sleeps) {
            self.all_busy.notify_one();
        }
    }
}
