//! What a running server may do, and which calls are in flight, at each moment.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak};

use mcpbox_policy::files::{Access, Lease, LeaseKind, Rights};
use mcpbox_policy::net::{Endpoint, Request};
use mcpbox_policy::{Decision, Denial, Scope};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::timed::Held;
use super::{Grants, arguments};
use crate::audit::record::{CallRef, Phase};
use crate::paths;

/// Records are drained at every call's end, so only one that a probe was still writing is older.
const ENDED_KEPT: usize = 64;

/// Further roots, and further temporary files of one call, are refused.
const MAX_ROOTS: usize = 256;
const MAX_TEMPORARIES: usize = 256;

/// Nanoseconds on the clock that the probes use.
pub fn now() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC)
        .map_or(0, |time| std::time::Duration::from(time).as_nanos() as u64)
}

pub struct Live {
    pub grants: Grants,
    timeline: RwLock<Timeline>,
    mirror: Option<Box<dyn Mirror>>,
    follower: OnceLock<Weak<dyn Follower>>,
}

/// A gate that keeps its own copy of what is held. Each change is in force when it returns.
pub trait Mirror: Send + Sync {
    fn hold(&self, holder: Holder, held: &Held);
    fn release(&self, holder: Holder);
}

/// Told of each change in what is held. It may ask for judgements.
pub trait Follower: Send + Sync {
    fn before_change(&self) {}
    fn after_change(&self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    Startup,
    /// The client's roots, numbered by how often they have changed.
    Roots(u64),
    Call(u64),
}

/// A decision, with the moment that it is about.
#[derive(Clone, Debug)]
pub struct Judgement {
    pub decision: Decision,
    pub time: u64,
    pub phase: Phase,
    pub in_flight: Vec<Arc<CallRef>>,
}

#[derive(Default)]
struct Timeline {
    ready_at: Option<u64>,
    roots: Vec<PathBuf>,
    roots_changes: u64,
    open: Vec<Period>,
    /// In the order in which they ended.
    ended: VecDeque<Period>,
}

struct Period {
    holder: Holder,
    call: Option<Arc<CallRef>>,
    held: Held,
    from: u64,
    until: Option<u64>,
}

impl Live {
    pub fn new(grants: Grants, mirror: Option<Box<dyn Mirror>>) -> Self {
        let live = Self { grants, timeline: RwLock::default(), mirror, follower: OnceLock::new() };
        live.begin(Holder::Startup, None, live.grants.timed.outside_calls(&Scope::Startup, &[]));
        live
    }

    pub fn follow(&self, follower: Weak<dyn Follower>) {
        let _ = self.follower.set(follower);
    }

    pub fn open_call(&self, call: Arc<CallRef>, arguments: &str) {
        let held = self.grants.timed.for_call(&call.tool, arguments, &self.read().roots);
        self.begin(Holder::Call(call.n), Some(call), held);
    }

    pub fn close_call(&self, n: u64) {
        self.end(Holder::Call(n));
    }

    pub fn end_startup(&self) {
        self.write().ready_at.get_or_insert_with(now);
        self.end(Holder::Startup);
    }

    /// Replaces the client's roots. Calls in flight keep what the old ones gave them.
    pub fn set_roots(&self, uris: &[String]) {
        let roots = uris.iter().filter_map(|uri| arguments::path(uri, &self.grants.timed.home));
        let roots: Vec<_> = roots.filter(|root| root.is_absolute()).take(MAX_ROOTS).collect();
        let held = self.grants.timed.outside_calls(&Scope::Server, &roots);
        let change = {
            let mut timeline = self.write();
            timeline.roots = roots;
            timeline.roots_changes += 1;
            timeline.roots_changes
        };
        // In this order, so that a root that stays is never missing.
        self.begin(Holder::Roots(change), None, held);
        self.end(Holder::Roots(change - 1));
    }

    /// Judges an operation that needs every one of `needs`, as of `time`, or else now.
    pub fn judge_files(&self, needs: &[(&Path, Access)], time: Option<u64>) -> Judgement {
        let timeline = self.read();
        let time = time.unwrap_or_else(now);
        let decisions = needs.iter().map(|(path, access)| {
            let leases = timeline.at(time).flat_map(|period| {
                period.held.leases.iter().map(|lease| (period.call_number(), lease))
            });
            self.grants.files.decide(path, *access, leases)
        });
        timeline.place(decisions.fold(Decision::Runtime, Decision::and), time)
    }

    /// Judges the creation of a regular file. The second value is set if it is allowed only as a
    /// temporary sibling, which must then be passed to [`Self::claim_temporary`].
    pub fn judge_new_file(&self, path: &Path, time: Option<u64>) -> (Judgement, bool) {
        let mut judgement = self.judge_files(&[(path, Access::Write)], time);
        if judgement.decision != Decision::Denied(Denial::NoGrant) {
            return (judgement, false);
        }
        let timeline = self.read();
        let has_room = |period: &&Period| period.temporaries().count() < MAX_TEMPORARIES;
        let periods = timeline.at(judgement.time).filter(has_room);
        let owners = periods.filter_map(|period| Some((period, period.target_of(path)?)));
        let owners: Vec<_> = owners.collect();
        if let Some((_, target)) = owners.first() {
            let calls = owners.iter().filter_map(|(period, _)| period.call_number()).collect();
            judgement.decision = Decision::Granted { rule: target.rule.clone(), calls };
        }
        (judgement, !owners.is_empty())
    }

    /// Lets every holder whose target the new file is named after use it. The last of them to end
    /// removes it.
    pub fn claim_temporary(&self, path: &Path, created: u64) {
        let mut timeline = self.write();
        let Timeline { open, ended, .. } = &mut *timeline;
        for period in open.iter_mut().chain(ended).filter(|period| period.covers(created)) {
            if let Some(rule) = period.target_of(path).map(|target| target.rule.clone()) {
                let (path, rights, kind) = (path.into(), Rights::EDIT, LeaseKind::Temporary);
                period.held.leases.push(Lease { path, rights, kind, rule });
            }
        }
        drop(timeline);
        self.remove_if_unclaimed(path);
    }

    pub fn judge_network(&self, request: Request<'_>) -> Judgement {
        let (timeline, time) = (self.read(), now());
        let leased = timeline.open.iter().flat_map(|period| {
            period.held.permits.iter().map(|permit| (period.call_number(), permit))
        });
        timeline.place(self.grants.decide_network(request, leased), time)
    }

    /// The port of the newest call's first network grant, if that has just one.
    pub fn leased_port(&self) -> Option<u16> {
        match &self.read().open.last()?.held.permits.first()?.endpoint {
            Endpoint::Inet { ports, .. } if ports.len() == 1 => Some(*ports.start()),
            _ => None,
        }
    }

    /// Places a decision that was made elsewhere among the calls.
    pub fn place(&self, decision: Decision, time: Option<u64>) -> Judgement {
        let timeline = self.read();
        timeline.place(decision, time.unwrap_or_else(now))
    }

    fn begin(&self, holder: Holder, call: Option<Arc<CallRef>>, held: Held) {
        self.change(!held.permits.is_empty(), |timeline| {
            let from = now();
            self.mirror.iter().for_each(|mirror| mirror.hold(holder, &held));
            timeline.open.push(Period { holder, call, held, from, until: None });
        });
    }

    fn end(&self, holder: Holder) {
        let is_it = |period: &Period| period.holder == holder;
        let has_permits =
            self.read().open.iter().any(|it| is_it(it) && !it.held.permits.is_empty());
        let mut temporaries = Vec::new();
        self.change(has_permits, |timeline| {
            let Some(index) = timeline.open.iter().position(is_it) else { return };
            self.mirror.iter().for_each(|mirror| mirror.release(holder));
            let period = Period { until: Some(now()), ..timeline.open.remove(index) };
            temporaries.extend(period.temporaries().map(Path::to_owned));
            if timeline.ended.len() == ENDED_KEPT {
                timeline.ended.pop_front();
            }
            timeline.ended.push_back(period);
        });
        temporaries.iter().for_each(|path| self.remove_if_unclaimed(path));
    }

    fn change(&self, affects_network: bool, change: impl FnOnce(&mut Timeline)) {
        let follower = self.follower.get().filter(|_| affects_network).and_then(Weak::upgrade);
        follower.iter().for_each(|follower| follower.before_change());
        change(&mut self.write());
        follower.iter().for_each(|follower| follower.after_change());
    }

    fn remove_if_unclaimed(&self, temporary: &Path) {
        let decision = self.judge_files(&[(temporary, Access::Remove)], None).decision;
        if let (Decision::Denied(_), Some(folder), Some(name)) =
            (decision, temporary.parent(), temporary.file_name())
            && let Ok(folder) = paths::open_resolved(folder)
        {
            let _ = unlinkat(folder, name, UnlinkatFlags::NoRemoveDir);
        }
    }

    fn read(&self) -> RwLockReadGuard<'_, Timeline> {
        self.timeline.read().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn write(&self) -> RwLockWriteGuard<'_, Timeline> {
        self.timeline.write().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

impl Timeline {
    fn at(&self, time: u64) -> impl Iterator<Item = &Period> {
        let ended_since = self.ended.iter().rev().take_while(move |it| it.until > Some(time));
        self.open.iter().chain(ended_since).filter(move |period| period.covers(time))
    }

    fn place(&self, decision: Decision, time: u64) -> Judgement {
        let mut in_flight: Vec<_> = self.at(time).filter_map(|it| it.call.clone()).collect();
        in_flight.sort_unstable_by_key(|call| call.n);
        let phase = match self.ready_at {
            _ if !in_flight.is_empty() => Phase::Call,
            Some(ready) if ready <= time => Phase::Idle,
            _ => Phase::Startup,
        };
        Judgement { decision, time, phase, in_flight }
    }
}

impl Period {
    fn covers(&self, time: u64) -> bool {
        self.from <= time && self.until.is_none_or(|until| time < until)
    }

    fn call_number(&self) -> Option<u64> {
        self.call.as_ref().map(|call| call.n)
    }

    fn target_of(&self, temporary: &Path) -> Option<&Lease> {
        self.held.targets.iter().find(|target| target.names_temporary(temporary))
    }

    fn temporaries(&self) -> impl Iterator<Item = &Path> {
        let leases = self.held.leases.iter().filter(|lease| lease.kind == LeaseKind::Temporary);
        leases.map(|lease| &*lease.path)
    }
}
