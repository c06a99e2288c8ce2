//! The state of one of a server's processes across restarts, and the back-off between them.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use super::link::Link;
use super::{Connection, Failure, Subscription};
use crate::tasks::Joint;

const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);
/// A request waits out a back-off of this length. A longer one fails it at once.
const SHORT_WAIT: Duration = Duration::from_secs(5);
/// A process that has lasted this long starts the back-off afresh.
const STEADY: Duration = Duration::from_secs(30);
const UNASKED_RETRIES: u32 = 8;

pub type Started = Result<Rc<Connection>, Failure>;

#[derive(Clone)]
pub struct Attempt {
    pub began: Instant,
    pub outcome: Joint<Started>,
}

struct Setback {
    why: Failure,
    /// Otherwise it had started, and then stopped.
    at_start: bool,
    until: Instant,
}

#[derive(Default)]
pub struct Slot {
    pub attempt: RefCell<Option<Attempt>>,
    /// The latest process, which is reaped before the next starts.
    pub link: RefCell<Option<Rc<Link>>>,
    /// A client holds a list that the next good start may make wrong.
    pub owes_notice: Cell<bool>,
    pub subscriptions: RefCell<Vec<Weak<Subscription>>>,
    up_since: Cell<Option<Instant>>,
    failures: Cell<u32>,
    setback: RefCell<Option<Setback>>,
}

impl Slot {
    pub fn link(&self) -> Option<Rc<Link>> {
        self.link.borrow().clone()
    }

    /// The start that is under way, or whose process is still alive.
    pub fn good_attempt(&self) -> Option<Attempt> {
        self.attempt.borrow().clone().filter(|attempt| {
            attempt.outcome.peek().is_none_or(|it| it.as_ref().is_ok_and(|it| it.is_alive()))
        })
    }

    pub fn connection(&self) -> Option<Rc<Connection>> {
        self.good_attempt()?.outcome.peek()?.clone().ok()
    }

    pub fn note_start(&self) {
        self.up_since.set(Some(Instant::now()));
        self.setback.take();
    }

    pub fn has_started(&self) -> bool {
        self.up_since.get().is_some()
    }

    pub fn reset(&self) {
        self.attempt.take();
        self.up_since.take();
        self.failures.take();
        self.setback.take();
    }

    pub fn back_off(&self, why: Failure, at_start: bool) {
        let was_steady = self.up_since.take().is_some_and(|since| since.elapsed() > STEADY);
        let failures = if was_steady { 0 } else { self.failures.get() };
        self.failures.set(failures.saturating_add(1));
        let until = Instant::now() + LONGEST_BACK_OFF.min(FIRST_BACK_OFF * (1 << failures.min(16)));
        self.setback.replace(Some(Setback { why, at_start, until }));
    }

    /// When a new process may start, if not now, or why no request should wait for that.
    pub fn next_start(&self) -> Result<Option<Instant>, Failure> {
        let Some(Setback { why, until, .. }) = &*self.setback.borrow() else { return Ok(None) };
        match until.saturating_duration_since(Instant::now()) {
            wait if wait <= SHORT_WAIT => Ok(Some(*until)),
            wait => Err(format!("{why}; it can start again in {} s", wait.as_secs() + 1).into()),
        }
    }

    pub fn unasked_retry_at(&self) -> Option<Instant> {
        let until = self.setback.borrow().as_ref().map(|setback| setback.until);
        until.filter(|_| self.failures.get() <= UNASKED_RETRIES)
    }

    /// Why the last start failed, until one works.
    pub fn failed_start(&self) -> Option<Failure> {
        self.setback.borrow().as_ref().filter(|it| it.at_start).map(|it| it.why.clone())
    }

    pub fn has_crashed(&self) -> bool {
        self.setback.borrow().as_ref().is_some_and(|setback| !setback.at_start)
    }

    pub fn subscribed(&self) -> Vec<Rc<Subscription>> {
        let mut all = self.subscriptions.borrow_mut();
        all.retain(|subscription| subscription.strong_count() > 0);
        all.iter().filter_map(Weak::upgrade).collect()
    }
}
