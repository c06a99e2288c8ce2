//! Turns observations into records: links them to calls, folds repeats, and notes denials.

mod attribution;
mod packages;
mod recent;
mod sweeps;

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use mcpbox_base::stderr::say;
use mcpbox_base::text::{lossless, printable};
use mcpbox_decide as decide;
use mcpbox_decide::{Decision, Denial, Ending, Mode, Observation};
use mcpbox_mcp::{Outcome, Params};
use mcpbox_records::Log;
use mcpbox_records::record::{
    CallEnd, CallRef, Change, Event, Lost, Op, Operation, Phase, Request, Ruling, RunStart,
    RuntimeUse, Verdict,
};
use mcpbox_sandbox::now;
use nix::errno::Errno;

use super::advice::{self, Blocked};
use super::denials::Denials;
use crate::api::Http;
use crate::approvals::as_toml;
use crate::approvals::offer::Offers;
use recent::Recent;
use sweeps::Sweeps;

/// Distinct operations that wait to be folded. Past this they are written as they are.
const MAX_PENDING: usize = 4096;

/// Distinct quiet denials outside calls that get a record. The rest are only counted.
const MAX_QUIET: usize = 1024;

/// In one result, and on stderr.
const MAX_NOTES: usize = 8;

/// As many as the grant clock remembers.
const ENDED_KEPT: usize = 64;

/// How long an operation of a running call waits for its repeats.
const FOLD_WINDOW: Duration = Duration::from_secs(1);

/// A search through ports that goes on for longer gets another record.
const LONGEST_SWEEP: Duration = Duration::from_secs(60);

pub struct Journal<'a> {
    pub log: &'a Log,
    /// The first record, until the server's version is known.
    pub start: Option<(SystemTime, RunStart)>,
    /// The user whose request is being carried out.
    pub asker: Option<String>,
    /// For the next call's result.
    announcement: Option<String>,
    mode: Mode,
    pub offers: Offers,
    /// The file that a suggested grant can be added to.
    fix_file: Option<String>,
    /// Absent where approvals do not apply.
    pub denials: Option<&'a Denials<'a>>,
    /// The call that closed last, if it failed, and the IDs of what it was denied.
    pub last_failure: Option<(u64, Vec<String>)>,
    sweeps: Sweeps,
    calls: HashMap<u64, Tally>,
    /// A record can come a moment after its call has ended.
    ended: VecDeque<Arc<CallRef>>,
    pending: HashMap<Repeat, Pending>,
    recent: Recent,
    /// A runtime may poll for as long as it idles, so outside calls each of these is written once.
    quiet_written: HashSet<(Op, String)>,
    told: Vec<String>,
    /// The client's roots that grant nothing, since they hold the home folder.
    pub wide_roots: Vec<PathBuf>,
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
    denials: Blocked,
    /// Of what it was denied. `None` stands for what cannot be allowed.
    denial_ids: Vec<Option<String>>,
    /// One that would have covered something that was denied.
    wide_root: Option<PathBuf>,
    notes: Vec<String>,
}

/// What two operations must share to fold into one record.
#[derive(PartialEq, Eq, Hash)]
struct Repeat {
    op: Op,
    names: (String, Option<String>, Option<String>),
    outcome: (Verdict, Option<String>, bool),
    request: Box<Request>,
    phase: Phase,
    calls: (Vec<u64>, u64),
}

struct Pending {
    time: u64,
    /// When its latest port was tried, if it is one of a search through ports.
    swept_at: Option<u64>,
    operation: Operation,
}

impl<'a> Journal<'a> {
    pub fn new(
        log: &'a Log,
        mode: Mode,
        offers: Offers,
        fix_file: Option<String>,
        denials: Option<&'a Denials<'a>>,
    ) -> Self {
        Self {
            log,
            start: None,
            asker: None,
            announcement: None,
            mode,
            offers,
            fix_file,
            denials,
            last_failure: None,
            sweeps: Sweeps::default(),
            calls: HashMap::new(),
            ended: VecDeque::new(),
            pending: HashMap::new(),
            recent: Recent::default(),
            quiet_written: HashSet::new(),
            told: Vec::new(),
            wide_roots: Vec::new(),
            total_calls: 0,
            blocked: 0,
            runtime: RuntimeUse::new(),
        }
    }

    pub fn open_call(&mut self, call: Arc<CallRef>, request: &Params<'_>, ruling: Option<Ruling>) {
        self.write_pending(|pending| pending.operation.calls.is_empty());
        self.total_calls += 1;
        self.log.call(SystemTime::now(), call.clone(), request.method, request.args, ruling);
        let (runtime, denials, denial_ids) = Default::default();
        self.calls.insert(
            call.n,
            Tally {
                call,
                started: now(),
                traceparent: request.traceparent(),
                runtime,
                denials,
                denial_ids,
                wide_root: None,
                notes: Vec::from_iter(self.announcement.take()),
            },
        );
    }

    /// For the call's result, whatever else happens.
    pub fn add_note(&mut self, n: u64, note: String) {
        let note = format!("mcpbox: {note}.");
        if let Some(Tally { notes, .. }) = self.calls.get_mut(&n) {
            notes.extend((notes.len() < MAX_NOTES && !notes.contains(&note)).then_some(note));
        }
    }

    /// On stderr, and in the next call's result.
    pub fn announce(&mut self, note: &str) {
        say(note);
        self.announcement = Some(format!("mcpbox: {}.", printable(note)));
    }

    /// In the results of these calls, and once on stderr.
    pub fn tell(&mut self, calls: &[u64], note: String) {
        calls.iter().for_each(|n| self.add_note(*n, note.clone()));
        if self.told.len() < MAX_NOTES && !self.told.contains(&note) {
            say(&note);
            self.told.push(note);
        }
    }

    /// Returns the text for the call's result, if anything was blocked or may have made it fail.
    /// `outcome` is absent if mcpbox refused it. `score` is told whether anything was blocked, and
    /// gives the server's trust.
    pub fn close_call(
        &mut self,
        n: u64,
        outcome: Option<Outcome>,
        score: impl FnOnce(bool) -> u16,
    ) -> Option<String> {
        self.write_pending(|Pending { operation, .. }| {
            outcome == Some(Outcome::ServerExit)
                || operation.more_calls > 0
                || operation.calls.iter().any(|call| call.n == n)
        });
        let Tally { call, started, traceparent, runtime, denials, denial_ids, wide_root, notes } =
            self.calls.remove(&n)?;
        if outcome.is_some() {
            self.ended.push_front(call.clone());
            self.ended.truncate(ENDED_KEPT);
        }
        let end = CallEnd {
            calls: vec![call],
            outcome: outcome.map_or("refused", Outcome::as_str).to_owned(),
            duration_us: now().saturating_sub(started) / 1000,
            blocked: denials.count(),
            runtime,
            trust: Some(score(denials.count() > 0)),
            traceparent,
        };
        self.log.record(SystemTime::now(), Event::Result(end));
        let has_failed = matches!(outcome, Some(Outcome::ToolError | Outcome::Error));
        let ids: Vec<_> = denial_ids.iter().flatten().cloned().collect();
        if let Some(known) = self.denials {
            // Allowing it gives the trust back, unless the call was denied something else too.
            ids.first().filter(|_| !denial_ids.contains(&None)).inspect(|id| known.charge(id));
            known.save();
        }
        self.last_failure = has_failed.then_some((n, ids));
        let quiet = has_failed.then(|| self.recent.during(started)).flatten();
        let root = wide_root.map(|root| format!("For the user: {}.", advice::too_wide(&root)));
        let parts = denials.text().into_iter().chain(root).chain(quiet).chain(notes);
        parts.reduce(|note, more| note + "\n" + &more)
    }

    /// The denials that may be why the server has ended.
    pub fn last_denials(&self) -> Option<String> {
        self.recent.before_exit()
    }

    pub fn change(&mut self, change: &str, cause: String) {
        self.write_all();
        let change = Change { change: change.into(), cause, by: self.asker.clone() };
        self.log.record(SystemTime::now(), Event::Change(change));
    }

    pub fn lost(&mut self, count: u64) {
        let reason = "the recorder's buffer was full".to_owned();
        self.log.record(SystemTime::now(), Event::Lost(Lost { count, reason }));
        self.calls.values_mut().for_each(|tally| tally.denials.note_loss());
    }

    pub fn observe(&mut self, seen: Observation, http: Option<&Http>) {
        if is_routine(&seen) {
            let tally = match &seen.judgement.in_flight[..] {
                [only] => self.calls.get_mut(only),
                _ => None,
            };
            let runtime = tally.map_or(&mut self.runtime, |tally| &mut tally.runtime);
            *runtime.entry(seen.op.into()).or_default() += 1;
            if !is_quiet(&seen) {
                return;
            }
        }
        let time = seen.judgement.time;
        let in_flight: Vec<_> =
            seen.judgement.in_flight.iter().filter_map(|n| self.call(*n)).collect();
        let (suspects, attribution) = attribution::suspects(&in_flight, &seen.judgement.decision);
        let calls = attribution::named(&suspects);
        let more_calls = (suspects.len() - calls.len()) as u64;
        let (first_port, is_swept) = self.sweeps.follow(&seen).unzip();
        let is_swept = is_swept == Some(true);
        let operation = Operation {
            calls,
            more_calls,
            attribution,
            ..self.describe(&seen, http, &in_flight, is_swept)
        };
        match operation.verdict {
            Verdict::Blocked => self.note_blocked(&seen, http, &operation, &suspects),
            Verdict::Quiet => self.recent.add_quiet(time, &operation),
            _ => {}
        }
        let repeat = Repeat {
            op: operation.op,
            names: (
                first_port.unwrap_or_else(|| operation.target.clone()),
                operation.to.clone(),
                operation.addr.clone(),
            ),
            outcome: (operation.verdict, operation.errno.clone(), operation.predicted),
            request: operation.request.clone(),
            phase: operation.phase,
            calls: (operation.calls.iter().map(|call| call.n).collect(), more_calls),
        };
        let is_news = |written: &mut HashSet<_>| {
            written.len() < MAX_QUIET && written.insert((operation.op, operation.target.clone()))
        };
        if operation.verdict == Verdict::Quiet
            && suspects.is_empty()
            && !self.pending.contains_key(&repeat)
            && !is_news(&mut self.quiet_written)
        {
            return;
        }
        let pending =
            self.pending.entry(repeat).or_insert(Pending { time, swept_at: None, operation });
        pending.operation.count += 1;
        pending.swept_at = is_swept.then_some(time);
        if self.pending.len() >= MAX_PENDING {
            self.write_all();
        }
    }

    fn call(&self, n: u64) -> Option<Arc<CallRef>> {
        let open = self.calls.get(&n).map(|tally| &tally.call);
        open.or_else(|| self.ended.iter().find(|call| call.n == n)).cloned()
    }

    fn note_blocked(
        &mut self,
        seen: &Observation,
        http: Option<&Http>,
        operation: &Operation,
        calls: &[&Arc<CallRef>],
    ) {
        self.blocked += 1;
        let denial = match &seen.judgement.decision {
            Decision::Denied(denial) => Some(denial),
            _ => None,
        };
        let root = self.wide_roots.iter().find(|root| Path::new(&seen.target).starts_with(root));
        let root = root.filter(|_| denial == Some(&Denial::NoGrant) && seen.op != decide::Op::Exec);
        let reason = http.and_then(|http| Some(http.denial?.1));
        let line: Rc<str> = advice::describe(operation, denial, reason).into();
        for call in calls {
            if let Some(tally) = self.calls.get_mut(&call.n) {
                tally.denials.add(&line);
                if !tally.denial_ids.contains(&operation.denial) {
                    tally.denial_ids.push(operation.denial.clone());
                }
                tally.wide_root = tally.wide_root.take().or_else(|| root.cloned());
            }
        }
        if calls.is_empty() {
            self.recent.add_outside_calls(seen.judgement.time, &line);
        }
    }

    /// Writes what has waited long enough. Returns whether anything still waits.
    pub fn write_due(&mut self) -> bool {
        let due = now().saturating_sub(FOLD_WINDOW.as_nanos() as u64);
        self.write_pending(|pending| match pending.swept_at {
            Some(latest) => {
                latest <= due || latest - pending.time > LONGEST_SWEEP.as_nanos() as u64
            }
            None => pending.time <= due || pending.operation.calls.is_empty(),
        });
        self.denials.inspect(|denials| denials.save());
        !self.pending.is_empty()
    }

    pub fn write_all(&mut self) {
        self.write_pending(|_| true);
        self.denials.inspect(|denials| denials.save());
    }

    fn write_pending(&mut self, mut select: impl FnMut(&Pending) -> bool) {
        if self.pending.is_empty() {
            return;
        }
        let selected = self.pending.extract_if(|_, pending| select(pending));
        let mut selected: Vec<_> = selected.map(|(_, pending)| pending).collect();
        selected.sort_by_key(|pending| pending.time);
        let (wall, monotonic) = (SystemTime::now(), now());
        for Pending { time, operation, .. } in selected {
            let event = match operation.op {
                Op::Exec => Event::Exec(operation),
                Op::Syscall => Event::Syscall(operation),
                Op::Resolve | Op::Connect | Op::Send | Op::Listen => Event::Net(operation),
                Op::Request => Event::Http(operation),
                _ => Event::File(operation),
            };
            self.log.record(wall - Duration::from_nanos(monotonic.saturating_sub(time)), event);
        }
    }

    /// All but its calls.
    fn describe(
        &mut self,
        seen: &Observation,
        http: Option<&Http>,
        in_flight: &[Arc<CallRef>],
        is_swept: bool,
    ) -> Operation {
        let denied = matches!(seen.judgement.decision, Decision::Denied(_));
        let (verdict, errno) = match seen.ending {
            Ending::Blocked if is_quiet(seen) => (Verdict::Quiet, None),
            Ending::Blocked => (Verdict::Blocked, None),
            Ending::Failed(errno) if is_quiet(seen) => {
                (Verdict::Quiet, Some(format!("{:?}", Errno::from_raw(errno))))
            }
            Ending::Failed(errno) => {
                (Verdict::Failed, Some(format!("{:?}", Errno::from_raw(errno))))
            }
            _ if !denied => (Verdict::Allowed, None),
            _ if self.mode == Mode::Audit => (Verdict::Audited, None),
            // The policy is against it, and no layer of this run could stop it.
            _ => (Verdict::Warned, None),
        };
        let wants_fix = matches!(verdict, Verdict::Blocked | Verdict::Audited);
        let rule =
            if is_refused_syscall(seen) { "seccomp" } else { seen.judgement.decision.rule() };
        let rule = http.and_then(|http| http.denial).map_or(rule, |(rule, _)| rule);
        let tool = in_flight.first().map(|call| &*call.tool);
        let tool = tool.filter(|tool| in_flight.iter().all(|call| call.tool == *tool));
        let offer = match http {
            _ if !wants_fix => Vec::new(),
            Some(http) => Offers::of_request(http, tool),
            None => self.offers.of(seen, tool.filter(|_| in_flight.len() == 1)),
        };
        let mut operation = Operation {
            op: seen.op.into(),
            target: lossless(&seen.target),
            to: seen.to.as_deref().map(lossless),
            verdict,
            rule: (verdict != Verdict::Failed).then(|| rule.to_owned()),
            errno,
            fix: (!offer.is_empty()).then(|| as_toml(&offer)),
            fix_file: self.fix_file.clone().filter(|_| !offer.is_empty()),
            denial: None,
            addr: seen.addr.clone(),
            resolved_from: seen.resolved_from.clone(),
            pid: seen.pid,
            phase: seen.judgement.phase.into(),
            calls: Vec::new(),
            more_calls: 0,
            attribution: None,
            count: 0,
            predicted: seen.ending == Ending::Predicted,
            truncated: seen.truncated,
            installer: self.offers.is_for_installer,
            request: http.map(Request::from).unwrap_or_default().into(),
        };
        if let (Some(denials), Decision::Denied(denial), false) =
            (self.denials, &seen.judgement.decision, offer.is_empty())
        {
            // The first port stands for a whole search.
            let first = self.sweeps.denial_of(seen).filter(|_| is_swept);
            operation.denial =
                first.or_else(|| denials.note(|| advice::what(&operation), denial, &offer));
            self.sweeps.remember(seen, &operation.denial);
        }
        operation
    }
}

/// Whether an operation is counted under `runtime`: use of the runtime, a harmless probe, or a
/// search for a module or program that found nothing.
fn is_routine(seen: &Observation) -> bool {
    let missing = matches!(seen.ending, Ending::Failed(libc::ENOENT | libc::ENOTDIR));
    let searching = seen.op == decide::Op::Exec || seen.judgement.phase == decide::Phase::Startup;
    match seen.judgement.decision {
        Decision::Denied(ref denial) if denial.is_quiet() => true,
        Decision::Runtime => {
            missing || (seen.op != decide::Op::Exec && seen.ending != Ending::Blocked)
        }
        Decision::Denied(Denial::NoGrant) | Decision::Granted { .. } => missing && searching,
        Decision::Denied(_) => false,
    }
}

fn is_refused_syscall(seen: &Observation) -> bool {
    seen.op == decide::Op::Syscall && seen.ending != Ending::Blocked
}

/// Whether the sandbox stopped it, and that is no cause for alarm.
fn is_quiet(seen: &Observation) -> bool {
    is_refused_syscall(seen)
        || (seen.ending == Ending::Blocked
            && matches!(&seen.judgement.decision, Decision::Denied(denial) if denial.is_quiet()))
}
