//! What a running server may do, and which calls are in flight, at each moment.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak};

use mcpbox_policy::files::Access;
use mcpbox_policy::net::{Endpoint, Request};
use mcpbox_policy::{Decision, Denial, Scope};
use nix::time::{ClockId, clock_gettime};

use super::made::{Claims, Object};
use super::timed::Held;
use super::{Grants, arguments};
use crate::audit::record::{CallRef, Phase};
use crate::paths;

/// Records are drained at every call's end, so only one that a probe was still writing is older.
const ENDED_KEPT: usize = 64;

/// Further roots are refused.
const MAX_ROOTS: usize = 256;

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
    /// Replaces what `holder` had. `inherited` is what the server made in other runs.
    fn hold(&self, holder: Holder, held: &Held, inherited: &[PathBuf]);
    fn release(&self, holder: Holder);
}

/// Told of each change in what is held. It may ask for judgements.
pub trait Follower: Send + Sync {
    fn before_change(&self) {}
    fn after_change(&self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Holder {
    /// The targets that are held for life.
    Life,
    Startup,
    /// The client's roots, numbered by how often they have changed.
    Roots(u64),
    Call(u64),
}

/// One path that an operation needs.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub path: &'a Path,
    pub access: Access,
    pub object: Object<'a>,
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
    open: BTreeMap<Holder, Period>,
    /// In the order in which they ended.
    ended: VecDeque<Period>,
}

struct Period {
    call: Option<Arc<CallRef>>,
    held: Held,
    from: u64,
    until: Option<u64>,
}

/// A name that a target allows the server to make.
struct Entry<'a> {
    path: &'a Path,
    rule: Arc<str>,
    call: Option<u64>,
}

impl Live {
    pub fn new(grants: Grants, mirror: Option<Box<dyn Mirror>>) -> Self {
        let live = Self { grants, timeline: RwLock::default(), mirror, follower: OnceLock::new() };
        // This also drops the markers of files that are gone.
        live.grants.made.inherited();
        let targets = live.grants.timed.lifelong_targets.clone();
        live.begin(Holder::Life, None, Held { targets, ..Held::default() });
        live.begin(Holder::Startup, None, live.grants.timed.outside_calls(&Scope::Startup, &[]));
        live
    }

    pub fn follow(&self, follower: Weak<dyn Follower>) {
        let _ = self.follower.set(follower);
    }

    pub fn open_call(&self, call: Arc<CallRef>, arguments: &str) {
        if let Some(home) = &self.grants.home {
            home.refresh();
        }
        let roots = self.read().roots.clone();
        let mut held = self.grants.timed.for_call(&call.tool, arguments, &roots);
        self.grants.guard_leases(&mut held);
        held.leases.extend(self.grants.named_files(arguments, &roots));
        self.begin(Holder::Call(call.n), Some(call), held);
    }

    pub fn close_call(&self, n: u64) {
        self.end(Holder::Call(n));
    }

    pub fn end_startup(&self) {
        self.write().ready_at.get_or_insert_with(now);
        self.end(Holder::Startup);
    }

    /// Replaces the client's roots, and returns those that count for nothing: the home and the
    /// folders above it. Calls in flight keep what the old roots gave them.
    pub fn set_roots(&self, uris: &[String]) -> Vec<PathBuf> {
        let roots = uris.iter().filter_map(|uri| arguments::path(uri, &self.grants.timed.home));
        let roots = roots.filter(|root| root.is_absolute()).take(MAX_ROOTS);
        // Clients give the home when no folder is open, which is no choice of the user's.
        let home = paths::resolve(&self.grants.timed.home).unwrap_or_default();
        let (too_wide, roots): (Vec<_>, Vec<_>) =
            roots.filter_map(|root| paths::resolve(&root)).partition(|root| home.starts_with(root));
        let mut held = self.grants.timed.outside_calls(&Scope::Server, &roots);
        self.grants.guard_leases(&mut held);
        let change = {
            let mut timeline = self.write();
            timeline.roots = roots;
            timeline.roots_changes += 1;
            timeline.roots_changes
        };
        // In this order, so that a root that stays is never missing.
        self.begin(Holder::Roots(change), None, held);
        self.end(Holder::Roots(change - 1));
        too_wide
    }

    /// Judges an operation as of `time`, or else now.
    pub fn judge<'a>(&'a self, needs: &[Need<'a>], time: Option<u64>) -> (Judgement, Claims<'a>) {
        let timeline = self.read();
        let time = time.unwrap_or_else(now);
        let mut claims = Claims { made: &self.grants.made, paths: Vec::new() };
        let mut decision = Decision::Runtime;
        let mut entries = Vec::new();
        for need @ &Need { path, access, .. } in needs {
            let leases = timeline.at(time).flat_map(|period| {
                period.held.leases.iter().map(|lease| (period.call_number(), lease))
            });
            match self.grants.files.decide(path, access, leases) {
                Decision::Denied(Denial::NoGrant) => {
                    entries.push((need, self.entries(&timeline, time, need)));
                }
                decided => decision = decision.and(decided),
            }
        }
        let mut judgement = timeline.place(decision, time);
        // What follows asks the disk, which must not hold up the start or end of a call.
        drop(timeline);
        for (need, mut entries) in entries {
            entries.retain(|it| self.grants.made.owns(it.path, need.path, need.object));
            claims.paths.extend(entries.iter().map(|it| it.path).find(|path| *path == need.path));
            let decided = entries.first().map_or(Decision::Denied(Denial::NoGrant), |first| {
                // Any call could have used an entry that is not held by calls alone.
                let calls: Option<_> = entries.iter().map(|it| it.call).collect();
                Decision::Granted { rule: first.rule.clone(), calls: calls.unwrap_or_default() }
            });
            judgement.decision = judgement.decision.and(decided);
        }
        (judgement, claims)
    }

    /// The same for paths alone. A gate must use this only where Landlock holds the operation.
    pub fn judge_files(&self, needs: &[(&Path, Access)], time: Option<u64>) -> Judgement {
        let needs =
            needs.iter().map(|&(path, access)| Need { path, access, object: Object::Unseen });
        self.judge(&needs.collect::<Vec<_>>(), time).0
    }

    /// The names, each of some target in force, that would allow `need` if the server made them.
    fn entries<'a>(&self, timeline: &Timeline, time: u64, need: &Need<'a>) -> Vec<Entry<'a>> {
        let of_period = |period: &Period| -> Vec<_> {
            let entries = period.held.targets.iter().filter_map(|target| {
                let path = self.grants.files.made_entry(target, need.path, need.access)?;
                Some(Entry { path, rule: target.rule.clone(), call: period.call_number() })
            });
            entries.collect()
        };
        timeline.at(time).flat_map(of_period).collect()
    }

    pub fn judge_network(&self, request: Request<'_>) -> Judgement {
        let (timeline, time) = (self.read(), now());
        let leased = timeline.open.values().flat_map(|period| {
            period.held.permits.iter().map(|permit| (period.call_number(), permit))
        });
        timeline.place(self.grants.decide_network(request, leased), time)
    }

    /// The port of the newest call's first network grant, if that has just one.
    pub fn leased_port(&self) -> Option<u16> {
        match &self.read().open.values().next_back()?.held.permits.first()?.endpoint {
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
        let mirror = self.mirror.as_ref().map(|mirror| (mirror, self.grants.made.inherited()));
        self.change(!held.permits.is_empty(), |timeline| {
            let from = now();
            if let Some((mirror, inherited)) = &mirror {
                // The mirror knows those by name, so it is told of any that were made or replaced.
                if let Some(life) = timeline.open.get(&Holder::Life) {
                    mirror.hold(Holder::Life, &life.held, inherited);
                }
                mirror.hold(holder, &held, inherited);
            }
            timeline.open.insert(holder, Period { call, held, from, until: None });
        });
    }

    fn end(&self, holder: Holder) {
        let has_permits =
            self.read().open.get(&holder).is_some_and(|it| !it.held.permits.is_empty());
        self.change(has_permits, |timeline| {
            let Some(period) = timeline.open.remove(&holder) else { return };
            self.mirror.iter().for_each(|mirror| mirror.release(holder));
            if timeline.ended.len() == ENDED_KEPT {
                timeline.ended.pop_front();
            }
            timeline.ended.push_back(Period { until: Some(now()), ..period });
        });
    }

    fn change(&self, affects_network: bool, change: impl FnOnce(&mut Timeline)) {
        let follower = self.follower.get().and_then(Weak::upgrade);
        follower.iter().for_each(|follower| follower.before_change());
        change(&mut self.write());
        follower.iter().filter(|_| affects_network).for_each(|follower| follower.after_change());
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
        self.open.values().chain(ended_since).filter(move |period| period.covers(time))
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
}
