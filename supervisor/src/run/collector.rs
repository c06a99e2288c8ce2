//! Takes what a sandbox has done to the journal, without a wake-up for each operation.

use std::sync::Arc;
use std::time::Duration;

use mcpbox_base::stderr::say_lines;
use mcpbox_decide::{Decision, Denial, Holder};
use mcpbox_sandbox::TaintFile;
use mcpbox_sandbox::tree::Exit;
use tokio::time::Instant;

use super::journal::Journal;
use crate::api::News;
use crate::engine::Monitor;
use crate::limits::Refusals;

/// While a server is busy its records are collected this often, so that no operation costs a
/// wake-up. When it falls quiet the ticks stop, and its next operation starts them again.
const TICK: Duration = Duration::from_millis(100);

const STOP_SIGNALS: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGKILL];

pub struct Collector<'a, 'log> {
    pub monitor: Monitor,
    pub journal: &'a mut Journal<'log>,
    taint: Arc<TaintFile>,
    next_tick: Option<Instant>,
    startup_ends: Option<Instant>,
    busy: bool,
    refusals: Refusals,
}

impl<'a, 'log> Collector<'a, 'log> {
    pub fn new(monitor: Monitor, journal: &'a mut Journal<'log>, taint: Arc<TaintFile>) -> Self {
        let next_tick = Some(Instant::now() + TICK);
        Self {
            monitor,
            journal,
            taint,
            next_tick,
            startup_ends: None,
            busy: false,
            refusals: Refusals::default(),
        }
    }

    pub fn end_startup_within(&mut self, limit: Duration) {
        self.startup_ends = Some(Instant::now() + limit);
    }

    /// Resolves when [`Self::collect`] is due. The future does not borrow the collector.
    pub fn due(&self) -> impl Future<Output = ()> + use<> {
        let activity = self.monitor.activity.clone();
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
            self.end_startup();
        }
        // Set first, so that draining does not ask for another wake-up.
        self.next_tick = Some(Instant::now() + TICK);
        self.drain();
        // Only after a quiet tick, or each operation of a busy server would cost a wake-up.
        if !self.busy {
            self.monitor.wake_on_next();
            self.drain();
        }
        let waiting = self.journal.write_due();
        if !std::mem::take(&mut self.busy) && !waiting {
            self.next_tick = None;
        }
    }

    pub fn drain(&mut self) {
        let (lost, taint) = self.monitor.drain(|seen| {
            self.busy = true;
            if seen.judgement.decision == Decision::Denied(Denial::Processes) {
                self.refusals.add(seen.pid);
            }
            self.journal.observe(seen, None);
        });
        let (news, lost_news) = self.monitor.interception.ledger.take_news();
        self.busy |= !news.is_empty();
        for news in news {
            match news {
                News::Seen(seen, http) => self.journal.observe(*seen, http.as_deref()),
                News::Note { calls, text } => self.journal.tell(&calls, text),
            }
        }
        let lost = lost + lost_news;
        if let Some(cause) = taint.or_else(|| self.taint.take_news()) {
            self.journal.change("taint", format!("it {cause}"));
        }
        if lost > 0 {
            self.journal.lost(lost);
        }
        // What was just drained may have used up the wake-up before it was delivered.
        if self.busy && self.next_tick.is_none() {
            self.monitor.activity.nudge.notify_one();
        }
    }

    /// Why the tree is to be stopped, if it is a fork bomb.
    pub fn bomb(&self) -> Option<String> {
        let limit = || self.monitor.sandbox.judge.clock.rules().limits.processes.unwrap_or(0);
        let why =
            || format!("it goes on starting processes past max_processes, which is {}", limit());
        self.refusals.are_a_bombs().then(why)
    }

    /// Adds the server's last denials to `why` it ended, and tells the user if it died unasked.
    pub fn explain_exit(&mut self, why: String, exit: Exit) -> String {
        self.drain();
        let Some(denials) = self.journal.last_denials() else { return why };
        let why = format!("{why}. {denials}");
        // A server that catches one of these often exits as if it had not.
        let was_asked = STOP_SIGNALS.iter().any(|&signal| exit.status() == 128 + signal);
        if exit.status() != 0 && !was_asked {
            say_lines(&why);
        }
        why
    }

    pub fn end_startup(&mut self) {
        self.monitor.revoke(Holder::Startup);
        // So that the limit's timer is dropped, and never wakes an idle run.
        if self.startup_ends.take().is_some() {
            self.monitor.activity.nudge.notify_one();
        }
    }
}
