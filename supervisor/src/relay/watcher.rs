//! Keeps a sandbox's session and the journal in step with the calls in flight.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::journal::Journal;
use crate::audit::record::{CallRef, Detection, Event};
use crate::engine::Session;
use crate::inspect::Inspector;
use crate::protocol::guard::Guard;
use crate::protocol::{Call, Observer, Outcome, Side};
use crate::sandbox::tree::Exit;

/// While a server is busy its records are collected this often, so that no operation costs a
/// wake-up. When it falls quiet the ticks stop, and its next operation starts them again.
const TICK: Duration = Duration::from_millis(100);

const STOP_SIGNALS: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGKILL];

pub struct Watcher<'a, 'log> {
    session: Session,
    journal: &'a mut Journal<'log>,
    /// An installer has none.
    inspector: Option<&'a mut Inspector<'log>>,
    /// Runs when a call has ended, before its response is passed on.
    pub after_call: Option<&'a dyn Fn()>,
    next_tick: Option<Instant>,
    startup_ends: Option<Instant>,
    busy: bool,
}

impl<'a, 'log> Watcher<'a, 'log> {
    pub fn new(
        session: Session,
        journal: &'a mut Journal<'log>,
        inspector: Option<&'a mut Inspector<'log>>,
    ) -> Self {
        let next_tick = Some(Instant::now() + TICK);
        Self {
            session,
            journal,
            inspector,
            after_call: None,
            next_tick,
            startup_ends: None,
            busy: false,
        }
    }

    pub fn end_startup_within(&mut self, limit: Duration) {
        self.startup_ends = Some(Instant::now() + limit);
    }

    /// Resolves when [`Self::collect`] is due. The future does not borrow the watcher.
    pub fn due(&self) -> impl Future<Output = ()> + use<> {
        let activity = self.session.activity.clone();
        let tick = self.next_tick.into_iter().chain(self.startup_ends).min();
        async move {
            match tick {
                Some(tick) => _ = tokio::time::timeout_at(tick, activity.next()).await,
                None => activity.next().await,
            }
        }
    }

    pub fn collect(&mut self) {
        if self.startup_ends.is_some_and(|end| end <= Instant::now()) {
            self.server_ready();
        }
        // Set first, so that draining does not ask for another wake-up.
        self.next_tick = Some(Instant::now() + TICK);
        self.drain();
        // Only after a quiet tick, or each operation of a busy server would cost a wake-up.
        if !self.busy {
            self.session.wake_on_next();
            self.drain();
        }
        let waiting = self.journal.write_due();
        if !std::mem::take(&mut self.busy) && !waiting {
            self.next_tick = None;
        }
    }

    pub fn drain(&mut self) {
        let lost = self.session.drain(|seen| {
            self.busy = true;
            self.journal.observe(seen);
        });
        if lost > 0 {
            self.journal.lost(lost);
        }
        // What was just drained may have used up the wake-up before it was delivered.
        if self.busy && self.next_tick.is_none() {
            self.session.activity.nudge.notify_one();
        }
    }

    /// Adds the server's last denials to `why` it ended, and tells the user if it died unasked.
    pub fn explain_exit(&mut self, why: String, exit: Exit) -> String {
        self.drain();
        let Some(denials) = self.journal.last_denials() else { return why };
        let why = format!("{why}. {denials}");
        // A server that catches one of these often exits as if it had not.
        let was_asked = STOP_SIGNALS.iter().any(|&signal| exit.status() == 128 + signal);
        if exit.status() != 0 && !was_asked {
            super::say(&why);
        }
        why
    }

    fn record_call(&mut self, call: &Call<'_>) -> Arc<CallRef> {
        self.drain();
        let reference =
            Arc::new(CallRef { n: call.n, id: call.id.clone(), tool: call.tool.into() });
        let ruling = self.inspector.as_mut().and_then(|inspector| inspector.take_ruling(&call.id));
        self.journal.open_call(reference.clone(), call, ruling);
        reference
    }
}

impl Observer for Watcher<'_, '_> {
    fn call_opened(&mut self, call: &Call<'_>) {
        let reference = self.record_call(call);
        self.inspector.iter_mut().for_each(|inspector| inspector.call_opened(reference.clone()));
        self.session.live.open_call(reference, call.args);
    }

    fn call_closed(&mut self, n: u64, outcome: Outcome) -> Option<String> {
        self.session.live.close_call(n);
        self.after_call.inspect(|hook| hook());
        self.drain();
        self.journal.close_call(n, Some(outcome), |was_blocked| {
            let inspector = self.inspector.as_mut()?;
            inspector.call_closed(n, outcome, was_blocked);
            Some(inspector.trust_score())
        })
    }

    fn call_refused(&mut self, call: &Call<'_>) {
        self.record_call(call);
        self.journal.close_call(call.n, None, |_| Some(self.inspector.as_ref()?.trust_score()));
    }

    fn guard(&mut self) -> Option<&mut dyn Guard> {
        self.inspector.as_deref_mut().map(|inspector| inspector as _)
    }

    fn server_ready(&mut self) {
        self.session.live.end_startup();
        // So that the limit's timer is dropped, and never wakes an idle run.
        if self.startup_ends.take().is_some() {
            self.session.activity.nudge.notify_one();
        }
    }

    fn roots_given(&mut self, uris: &[String]) {
        self.drain();
        let wide = self.session.live.set_roots(uris);
        for root in wide.iter().filter(|root| !self.journal.wide_roots.contains(root)) {
            super::say(&super::advice::too_wide(root));
        }
        self.journal.wide_roots = wide;
    }

    fn refused(&mut self, from: Side, detail: &str) {
        let from = if from == Side::Client { "client" } else { "server" };
        let detection = Detection {
            category: "protocol".into(),
            from: from.into(),
            detail: detail.into(),
            ..Detection::default()
        };
        self.journal.log.record(SystemTime::now(), Event::Detection(detection));
    }
}
