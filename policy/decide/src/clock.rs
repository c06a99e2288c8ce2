//! The grant clock: which grants are held at each moment.
//!
//! A recorder may report an operation after the call that made it has ended. So a grant is a period
//! on a monotonic clock, and an operation is judged as of its own time, whenever it is read.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::RwLock;

use crate::files::{Access, Lease, Target};
use crate::net::{Endpoint, Permit, Request};
use crate::{Decision, Denial, Rules};

/// Records are drained at every call's end, so only one that a probe was still writing is older.
const ENDED_KEPT: usize = 64;

pub struct Clock {
    pub rules: Rules,
    /// Nanoseconds on the clock that recorders use.
    now: fn() -> u64,
    periods: RwLock<Periods>,
    mirror: Option<Arc<dyn Mirror>>,
    follower: OnceLock<Weak<dyn Follower>>,
}

/// Who holds a set of grants. Each holds one at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Holder {
    /// The rules' own targets.
    Life,
    Startup,
    /// Grants outside any call that can be replaced, such as those over a client's roots.
    Standing(u64),
    Call(u64),
}

/// What one holder has.
#[derive(Clone, Debug, Default)]
pub struct Held {
    pub leases: Vec<Lease>,
    pub targets: Vec<Target>,
    pub permits: Vec<Permit>,
}

/// A gate with its own copy of what is held. A change must be in force when its method returns, or
/// a call could begin without its grants, or keep them past its end.
pub trait Mirror: Send + Sync {
    /// Replaces what `holder` had. `inherited` is what the sandbox made in other runs.
    fn hold(&self, holder: Holder, held: &Held, inherited: &[PathBuf]);
    fn release(&self, holder: Holder);
}

/// Told of each change in what is held, with no lock held, so that it may ask for judgements.
pub trait Follower: Send + Sync {
    fn before_change(&self) {}
    fn after_change(&self) {}
}

/// A decision, with the moment that it is about.
#[derive(Clone, Debug)]
pub struct Judgement {
    pub decision: Decision,
    pub time: u64,
    pub phase: Phase,
    /// The numbers of the calls, in rising order.
    pub in_flight: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Startup,
    Call,
    Idle,
}

#[derive(Default)]
struct Periods {
    /// When start-up ended.
    ready_at: Option<u64>,
    open: BTreeMap<Holder, Period>,
    /// In the order in which they ended.
    ended: VecDeque<Period>,
}

/// It includes `from`, and not `until`.
struct Period {
    call: Option<u64>,
    held: Held,
    from: u64,
    until: Option<u64>,
}

/// A name that a target allows the sandbox to make.
struct NewName<'a> {
    path: &'a Path,
    rule: Arc<str>,
    call: Option<u64>,
}

impl Clock {
    pub fn new(rules: Rules, now: fn() -> u64, mirror: Option<Arc<dyn Mirror>>) -> Self {
        let life = Held { targets: rules.targets.clone(), ..Held::default() };
        let clock =
            Self { rules, now, periods: RwLock::default(), mirror, follower: OnceLock::new() };
        clock.grant(Holder::Life, life, Vec::new);
        clock
    }

    pub fn follow(&self, follower: Weak<dyn Follower>) {
        let _ = self.follower.set(follower);
    }

    /// `inherited` gives what the sandbox made in other runs, which only a mirror needs.
    pub fn grant(&self, holder: Holder, held: Held, inherited: impl FnOnce() -> Vec<PathBuf>) {
        let inherited = if self.mirror.is_some() { inherited() } else { Vec::new() };
        self.change(!held.permits.is_empty(), |periods| {
            // Read first, so that whatever the mirror lets through lies inside the period.
            let from = (self.now)();
            if let Some(mirror) = &self.mirror {
                // It knows inherited files by name, so it must hear of any that were replaced.
                if let Some(life) = periods.open.get(&Holder::Life) {
                    mirror.hold(Holder::Life, &life.held, &inherited);
                }
                mirror.hold(holder, &held, &inherited);
            }
            let call = if let Holder::Call(number) = holder { Some(number) } else { None };
            periods.open.insert(holder, Period { call, held, from, until: None });
        });
    }

    pub fn revoke(&self, holder: Holder) {
        let has_permits =
            self.periods.read().open.get(&holder).is_some_and(|it| !it.held.permits.is_empty());
        self.change(has_permits, |periods| {
            let Some(period) = periods.open.remove(&holder) else { return };
            if let Some(mirror) = &self.mirror {
                mirror.release(holder);
            }
            // Read last, for the same reason.
            let until = Some((self.now)());
            if holder == Holder::Startup {
                periods.ready_at = until;
            }
            if periods.ended.len() == ENDED_KEPT {
                periods.ended.pop_front();
            }
            periods.ended.push_back(Period { until, ..period });
        });
    }

    /// Judges one operation on these paths as of `time`, or else now.
    ///
    /// Outside its grants, a sandbox may use only names that it made. `has_made` says whether it
    /// made, or is about to make, a name at or above the path with that index. The paths that are
    /// allowed as such a name come back too.
    pub fn judge_files<'a>(
        &self,
        needs: &[(&'a Path, Access)],
        time: Option<u64>,
        has_made: impl Fn(usize, &Path) -> bool,
    ) -> (Judgement, Vec<&'a Path>) {
        let periods = self.periods.read();
        let time = time.unwrap_or_else(self.now);
        let mut decision = Decision::Runtime;
        let mut ungranted = Vec::new();
        for (index, &(path, access)) in needs.iter().enumerate() {
            let leases = periods
                .at(time)
                .flat_map(|period| period.held.leases.iter().map(|lease| (period.call, lease)));
            match self.rules.files.decide(path, access, leases) {
                Decision::Denied(Denial::NoGrant) => {
                    ungranted.push((index, self.new_names(periods.at(time), path, access)));
                }
                decided => decision = decision.and(decided),
            }
        }
        let mut judgement = periods.place(decision, time);
        // `has_made` asks the disk, which must not hold up the start or the end of a call.
        drop(periods);
        let mut claimed = Vec::new();
        for (index, mut names) in ungranted {
            names.retain(|name| has_made(index, name.path));
            let (path, _) = needs[index];
            if names.iter().any(|name| name.path == path) {
                claimed.push(path);
            }
            let decided = names.first().map_or(Decision::Denied(Denial::NoGrant), |first| {
                // Any call could have used a name that is not held by calls alone.
                let calls: Option<_> = names.iter().map(|name| name.call).collect();
                Decision::Granted { rule: first.rule.clone(), calls: calls.unwrap_or_default() }
            });
            judgement.decision = judgement.decision.and(decided);
        }
        (judgement, claimed)
    }

    /// The names, each of some target in force, that would allow the access if the sandbox made them.
    fn new_names<'a, 'p>(
        &self,
        periods: impl Iterator<Item = &'p Period>,
        path: &'a Path,
        access: Access,
    ) -> Vec<NewName<'a>> {
        let mut names = Vec::new();
        for period in periods {
            for target in &period.held.targets {
                if let Some(path) = self.rules.files.made_entry(target, path, access) {
                    names.push(NewName { path, rule: target.rule.clone(), call: period.call });
                }
            }
        }
        names
    }

    /// Always as of now, since the sandbox waits for each of these.
    pub fn judge_network(&self, request: Request<'_>) -> Judgement {
        let periods = self.periods.read();
        let mut leased = Vec::new();
        for period in periods.open.values() {
            leased.extend(period.held.permits.iter().map(|permit| (period.call, permit)));
        }
        periods.place(self.rules.decide_network(request, &leased), (self.now)())
    }

    /// The port of the newest call's first network grant, if that has just one.
    pub fn leased_port(&self) -> Option<u16> {
        match &self.periods.read().open.values().next_back()?.held.permits.first()?.endpoint {
            Endpoint::Inet { ports, .. } if ports.len() == 1 => Some(*ports.start()),
            _ => None,
        }
    }

    /// Places a decision that was made elsewhere among the calls.
    pub fn place(&self, decision: Decision, time: Option<u64>) -> Judgement {
        let periods = self.periods.read();
        periods.place(decision, time.unwrap_or_else(self.now))
    }

    fn change(&self, affects_network: bool, change: impl FnOnce(&mut Periods)) {
        let follower = self.follower.get().and_then(Weak::upgrade);
        if let Some(follower) = &follower {
            follower.before_change();
        }
        change(&mut self.periods.write());
        if let Some(follower) = follower.filter(|_| affects_network) {
            follower.after_change();
        }
    }
}

impl Periods {
    fn at(&self, time: u64) -> impl Iterator<Item = &Period> {
        let ended_since = self.ended.iter().rev().take_while(move |it| it.until > Some(time));
        self.open.values().chain(ended_since).filter(move |period| period.from <= time)
    }

    fn place(&self, decision: Decision, time: u64) -> Judgement {
        let mut in_flight: Vec<_> = self.at(time).filter_map(|period| period.call).collect();
        in_flight.sort_unstable();
        let phase = match self.ready_at {
            _ if !in_flight.is_empty() => Phase::Call,
            Some(ready) if ready <= time => Phase::Idle,
            _ => Phase::Startup,
        };
        Judgement { decision, time, phase, in_flight }
    }
}
