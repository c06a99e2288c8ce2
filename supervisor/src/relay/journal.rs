//! Turns observations into records: links them to calls, folds repeats, and notes denials.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use mcpbox_policy::{Decision, Denial, Mode};
use nix::errno::Errno;

use super::advice::{Advice, Denials};
use crate::audit::Log;
use crate::audit::record::{
    Attribution, CallEnd, CallRef, Event, Lost, Op, Operation, Phase, Ruling, RuntimeUse, Verdict,
};
use crate::grants::live::{self, Judgement};
use crate::observation::{Ending, Observation};
use crate::protocol::Call;
use crate::text::lossless;

/// Distinct operations that wait to be folded. Past this they are written as they are.
const MAX_PENDING: usize = 4096;

/// How long an operation of a running call waits for its repeats.
const FOLD_WINDOW: Duration = Duration::from_secs(1);

pub struct Journal<'a> {
    pub log: &'a Log,
    mode: Mode,
    advice: Advice,
    calls: HashMap<u64, Tally>,
    pending: HashMap<Repeat, Pending>,
    pub total_calls: u64,
    pub blocked: u64,
    /// Use of the runtime that belongs to no single call.
    pub runtime: RuntimeUse,
}

struct Tally {
    call: Arc<CallRef>,
    started: u64,
    traceparent: Option<String>,
    runtime: RuntimeUse,
    denials: Denials,
}

/// What two operations must share to fold into one record.
#[derive(PartialEq, Eq, Hash)]
struct Repeat {
    op: Op,
    names: (String, Option<String>, Option<String>),
    outcome: (Verdict, Option<String>),
    phase: Phase,
    calls: Vec<u64>,
}

struct Pending {
    time: u64,
    operation: Operation,
}

impl<'a> Journal<'a> {
    pub fn new(log: &'a Log, mode: Mode, advice: Advice) -> Self {
        Self {
            log,
            mode,
            advice,
            calls: HashMap::new(),
            pending: HashMap::new(),
            total_calls: 0,
            blocked: 0,
            runtime: RuntimeUse::new(),
        }
    }

    pub fn open_call(&mut self, call: Arc<CallRef>, request: &Call<'_>, ruling: Option<Ruling>) {
        self.write_pending(|pending| pending.operation.calls.is_empty());
        self.total_calls += 1;
        self.log.call(SystemTime::now(), call.clone(), request.method, request.args, ruling);
        let (runtime, denials) = Default::default();
        self.calls.insert(
            call.n,
            Tally {
                call,
                started: live::now(),
                traceparent: request.traceparent(),
                runtime,
                denials,
            },
        );
    }

    /// Returns the text for the call's result, if anything was blocked. `score` is told whether
    /// it was, and gives the server's trust.
    pub fn close_call(
        &mut self,
        n: u64,
        outcome: &str,
        score: impl FnOnce(bool) -> Option<u16>,
    ) -> Option<String> {
        self.write_pending(|pending| pending.operation.calls.iter().any(|call| call.n == n));
        let Tally { call, started, traceparent, runtime, denials } = self.calls.remove(&n)?;
        let note = denials.text();
        let end = CallEnd {
            calls: vec![call],
            outcome: outcome.to_owned(),
            duration_us: live::now().saturating_sub(started) / 1000,
            blocked: denials.count(),
            runtime,
            trust: score(note.is_some()),
            traceparent,
        };
        self.log.record(SystemTime::now(), Event::Result(end));
        note
    }

    pub fn lost(&mut self, count: u64) {
        let reason = "the recorder's buffer was full".to_owned();
        self.log.record(SystemTime::now(), Event::Lost(Lost { count, reason }));
        self.calls.values_mut().for_each(|tally| tally.denials.note_loss());
    }

    pub fn observe(&mut self, seen: Observation) {
        if is_routine(&seen) {
            let tally = match &seen.judgement.in_flight[..] {
                [only] => self.calls.get_mut(&only.n),
                _ => None,
            };
            let runtime = tally.map_or(&mut self.runtime, |tally| &mut tally.runtime);
            *runtime.entry(seen.op).or_default() += 1;
            return;
        }
        let time = seen.judgement.time;
        let denial = match &seen.judgement.decision {
            Decision::Denied(denial) => Some(denial.clone()),
            _ => None,
        };
        let operation = self.describe(seen);
        if operation.verdict == Verdict::Blocked {
            self.blocked += 1;
            for call in &operation.calls {
                if let Some(tally) = self.calls.get_mut(&call.n) {
                    tally.denials.add(&operation, denial.as_ref());
                }
            }
        }
        let repeat = Repeat {
            op: operation.op,
            names: (operation.target.clone(), operation.to.clone(), operation.addr.clone()),
            outcome: (operation.verdict, operation.errno.clone()),
            phase: operation.phase,
            calls: operation.calls.iter().map(|call| call.n).collect(),
        };
        self.pending.entry(repeat).or_insert(Pending { time, operation }).operation.count += 1;
        if self.pending.len() >= MAX_PENDING {
            self.write_all();
        }
    }

    /// Writes what has waited long enough. Returns whether anything still waits.
    pub fn write_due(&mut self) -> bool {
        let due = live::now().saturating_sub(FOLD_WINDOW.as_nanos() as u64);
        self.write_pending(|pending| pending.time <= due || pending.operation.calls.is_empty());
        !self.pending.is_empty()
    }

    pub fn write_all(&mut self) {
        self.write_pending(|_| true);
    }

    fn write_pending(&mut self, mut select: impl FnMut(&Pending) -> bool) {
        if self.pending.is_empty() {
            return;
        }
        let selected = self.pending.extract_if(|_, pending| select(pending));
        let mut selected: Vec<_> = selected.map(|(_, pending)| pending).collect();
        selected.sort_by_key(|pending| pending.time);
        let (wall, monotonic) = (SystemTime::now(), live::now());
        for Pending { time, operation } in selected {
            let event = match operation.op {
                Op::Exec => Event::Exec(operation),
                Op::Resolve | Op::Connect | Op::Send | Op::Listen => Event::Net(operation),
                _ => Event::File(operation),
            };
            self.log.record(wall - Duration::from_nanos(monotonic.saturating_sub(time)), event);
        }
    }

    fn describe(&self, seen: Observation) -> Operation {
        let denied = matches!(seen.judgement.decision, Decision::Denied(_));
        let (verdict, errno) = match seen.ending {
            Ending::Blocked => (Verdict::Blocked, None),
            Ending::Failed(errno) => (Verdict::Failed, Some(format!("{errno:?}"))),
            _ if !denied => (Verdict::Allowed, None),
            _ if self.mode == Mode::Audit => (Verdict::Audited, None),
            // The policy is against it, and no layer of this run could stop it.
            _ => (Verdict::Warned, None),
        };
        let wants_fix = matches!(verdict, Verdict::Blocked | Verdict::Audited);
        let (calls, attribution) = attribute(&seen.judgement);
        Operation {
            op: seen.op,
            target: lossless(&seen.target),
            to: seen.to.as_deref().map(lossless),
            verdict,
            rule: (verdict != Verdict::Failed).then(|| seen.judgement.decision.rule().to_owned()),
            errno,
            fix: if wants_fix { self.advice.fix(&seen) } else { None },
            addr: seen.addr,
            pid: seen.pid,
            phase: seen.judgement.phase,
            calls,
            attribution,
            count: 0,
            predicted: seen.ending == Ending::Predicted,
            truncated: seen.truncated,
        }
    }
}

/// Whether an operation is only counted: use of the runtime, a harmless probe, or a search for a
/// module or program that found nothing.
fn is_routine(seen: &Observation) -> bool {
    let missing = matches!(seen.ending, Ending::Failed(Errno::ENOENT | Errno::ENOTDIR));
    let searching = seen.op == Op::Exec || seen.judgement.phase == Phase::Startup;
    match seen.judgement.decision {
        Decision::Denied(Denial::Quiet) => true,
        Decision::Runtime => missing || (seen.op != Op::Exec && seen.ending != Ending::Blocked),
        Decision::Denied(Denial::NoGrant) | Decision::Granted { .. } => missing && searching,
        Decision::Denied(_) => false,
    }
}

fn attribute(judgement: &Judgement) -> (Vec<Arc<CallRef>>, Option<Attribution>) {
    let all = &judgement.in_flight;
    match (&all[..], &judgement.decision) {
        ([], _) => (Vec::new(), None),
        ([_], _) => (all.clone(), Some(Attribution::Exact)),
        (_, Decision::Granted { calls, .. }) if !calls.is_empty() => {
            let how = if calls.len() == 1 { Attribution::ByGrant } else { Attribution::Ambiguous };
            (all.iter().filter(|call| calls.contains(&call.n)).cloned().collect(), Some(how))
        }
        _ => (all.clone(), Some(Attribution::Ambiguous)),
    }
}
