//! The runs that report to the daemon. A record's user is the connection's, whatever it says.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use mcpbox_base::settings::TelemetrySettings;
use mcpbox_base::stderr::say;
use mcpbox_daemon::messages::{Checkpoint, LiveRun, Peer, Report};
use parking_lot::Mutex;

use super::checkpoints::{Checkpoints, Origin};
use crate::telemetry::{Feed, Record, Telemetry};

pub struct Runs {
    /// With how often it has been replaced.
    telemetry: Mutex<(u64, Telemetry)>,
    pub checkpoints: Checkpoints,
    /// By a number of the daemon's own, since callers choose their runs' IDs.
    live: Mutex<(u64, BTreeMap<u64, LiveRun>)>,
}

/// A run is live for as long as this is.
pub struct Reporting {
    runs: Arc<Runs>,
    number: u64,
    /// With the number of the telemetry that it feeds.
    feed: (u64, Feed),
    /// Its first record, from which another feed can begin.
    first: Vec<u8>,
    summary: LiveRun,
}

impl Runs {
    pub fn new(telemetry: Telemetry, checkpoints: Checkpoints) -> Self {
        Self { telemetry: Mutex::new((0, telemetry)), checkpoints, live: Mutex::default() }
    }

    /// Sends what it can in a moment, and says what is left.
    pub fn finish(&self) -> Option<String> {
        self.telemetry.lock().1.finish()
    }

    /// Reports wait meanwhile, so that none falls between the two. If the new settings cannot be
    /// used, the old ones are taken up again.
    pub fn replace_telemetry(
        &self,
        old: &TelemetrySettings,
        new: &TelemetrySettings,
    ) -> Result<()> {
        let (number, telemetry) = &mut *self.telemetry.lock();
        telemetry.finish().into_iter().for_each(say);
        telemetry.stop();
        let start = |settings| super::prepare_telemetry(settings)?.start();
        let (started, outcome) = match start(new) {
            Ok(started) => (started, Ok(())),
            Err(error) => (start(old)?, Err(error)),
        };
        (*number, *telemetry) = (*number + 1, started);
        outcome
    }

    pub fn seen_by(&self, uid: u32) -> Vec<LiveRun> {
        self.live.lock().1.values().filter(|run| uid == 0 || run.uid == uid).cloned().collect()
    }

    /// Gives how many of the records were dropped on the way to an exporter or a checkpoint.
    pub fn report(
        self: &Arc<Self>,
        run: &mut Option<Reporting>,
        caller: Peer,
        report: &Report,
    ) -> Result<u64> {
        let mut dropped = 0;
        if !report.resumes.is_empty() && run.is_none() {
            *run = Some(self.begin(caller, &Record::parse(&report.resumes)?, &report.resumes));
        }
        for line in report.lines.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            let record = Record::parse(line)?;
            let Reporting { feed, first, summary, .. } =
                run.get_or_insert_with(|| self.begin(caller, &record, line));
            if feed.0 != self.telemetry.lock().0 {
                *feed = self.feed(caller, &Record::parse(first)?);
            }
            ensure!(record.run == summary.run, "a record belongs to another run");
            summary.calls += u64::from(record.kind == "call");
            summary.blocked = summary.blocked.saturating_add(record.denials());
            let checkpoint = record
                .sig
                .as_ref()
                .map(|_| Checkpoint { seq: record.seq, hash: record.hash.clone() });
            let origin = || Origin { server: summary.server.clone(), state: report.state.clone() };
            let is_kept = checkpoint.is_none_or(|it| {
                self.checkpoints.add(caller.uid, &record.run, &origin(), it).is_ok()
            });
            dropped += u64::from(!(feed.1.take(&record, line) && is_kept));
        }
        let run = run.as_ref().context("the report has no record")?;
        self.live.lock().1.insert(run.number, run.summary.clone());
        Ok(dropped)
    }

    fn feed(&self, caller: Peer, first: &Record) -> (u64, Feed) {
        let (number, telemetry) = &*self.telemetry.lock();
        (*number, telemetry.feed(caller.uid, first))
    }

    fn begin(self: &Arc<Self>, caller: Peer, first: &Record, line: &[u8]) -> Reporting {
        let feed = self.feed(caller, first);
        let summary = LiveRun {
            server: first.server.clone(),
            run: first.run.clone(),
            pid: caller.pid,
            uid: caller.uid,
            started: first.time.to_string(),
            engine: first.engine_label().into(),
            mode: if first.mode.as_deref() == Some("audit") { "audit" } else { "enforce" }.into(),
            calls: 0,
            blocked: 0,
        };
        let mut live = self.live.lock();
        live.0 += 1;
        Reporting { runs: Arc::clone(self), number: live.0, feed, first: line.into(), summary }
    }
}

impl Drop for Reporting {
    fn drop(&mut self) {
        self.runs.live.lock().1.remove(&self.number);
    }
}
