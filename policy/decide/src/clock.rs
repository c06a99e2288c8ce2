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

use crate::files::{Access, Lease, Target, TargetKind};
use crate::net::{Endpoint, Permit, Request};
use crate::{Decision, Denial, Observation, Rules};

/// Records are drained at every call's end, so only one that a probe was still writing is older.
const ENDED_KEPT: usize = 64;

pub struct Clock {
    /// Nanoseconds on the clock that recorders use.
    now: fn() -> u64,
    periods: RwLock<Periods>,
    mirror: Option<Arc<dyn Mirror>>,
    follower: OnceLock<Weak<dyn Follower>>,
    taint: Arc<dyn Taint>,
}

/// Whether a sandbox holds something of the user's. Sandboxes that share a folder share one.
pub trait Taint: Send + Sync {
    /// True also if that cannot be known.
    fn is_set(&self) -> bool;
    /// All who share it must see it set once this has returned true.
    fn set(&self, cause: &Observation) -> bool;
}

/// Who holds a set of grants. Each holds one at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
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
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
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
    /// In place of `after_change`, when the rules themselves have been replaced.
    fn after_replacing(&self) {
        self.after_change();
    }
}

/// A decision, with the moment that it is about.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Judgement {
    pub decision: Decision,
    pub time: u64,
    pub phase: Phase,
    /// The numbers of the calls, in rising order.
    pub in_flight: Vec<u64>,
    /// It is about a file of the user's, or about a peer that is not public.
    pub is_users: bool,
    /// It is granted only for as long as the sandbox is not tainted.
    pub until_tainted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Phase {
    Startup,
    Call,
    Idle,
}

#[derive(Default)]
struct Periods {
    rules: Arc<Rules>,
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
    is_shared: bool,
}

impl Clock {
    pub fn new(
        rules: Rules,
        now: fn() -> u64,
        mirror: Option<Arc<dyn Mirror>>,
        taint: Arc<dyn Taint>,
    ) -> Self {
        let clock =
            Self { now, periods: RwLock::default(), mirror, follower: OnceLock::new(), taint };
        clock.replace(rules, Vec::new);
        clock
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.periods.read().rules.clone()
    }

    /// A mirror keeps the rules on files that it was started with.
    pub fn replace(&self, rules: Rules, inherited: impl FnOnce() -> Vec<PathBuf>) {
        let life = Held { targets: rules.targets.clone(), ..Held::default() };
        self.grant(Holder::Life, life, inherited);
        self.periods.write().rules = Arc::new(rules);
        if let Some(follower) = self.follower() {
            follower.after_replacing();
        }
    }

    /// Must come before the operation that is the `cause`, and that must fail if this gives false.
    /// Otherwise a byte of the user's could leave by a permit that lasts until then.
    pub fn taint(&self, cause: &Observation) -> bool {
        if self.taint.is_set() {
            return true;
        }
        let is_set = self.taint.set(cause);
        if let Some(follower) = self.follower() {
            follower.after_change();
        }
        is_set
    }

    pub fn is_tainted(&self) -> bool {
        self.taint.is_set()
    }

    fn follower(&self) -> Option<Arc<dyn Follower>> {
        self.follower.get().and_then(Weak::upgrade)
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
        let rules = periods.rules.clone();
        let mut decision = match needs {
            [(from, Access::Move | Access::Place), (to, Access::Place)]
                if rules.files.would_unhide(from, to) =>
            {
                Decision::Denied(Denial::Anchor)
            }
            // An exchange moves both ways.
            [(to, Access::Place), (from, _)] if rules.files.would_unhide(from, to) => {
                Decision::Denied(Denial::Anchor)
            }
            _ => Decision::Runtime,
        };
        let is_users = |path: &Path, access| {
            let is_cwd = access == Access::List && path == rules.cwd;
            !is_cwd && !rules.files.is_own(path, access)
        };
        let mut of_user = false;
        let mut ungranted = Vec::new();
        for (index, &(path, access)) in needs.iter().enumerate() {
            let leases = periods
                .at(time)
                .flat_map(|period| period.held.leases.iter().map(|lease| (period.call, lease)));
            match rules.files.decide(path, access, leases) {
                Decision::Denied(Denial::NoGrant) => {
                    ungranted.push((index, new_names(&rules, periods.at(time), path, access)));
                }
                decided => {
                    of_user |= decided != Decision::Runtime && is_users(path, access);
                    decision = decision.and(decided);
                }
            }
        }
        let mut judgement = periods.place(decision, time);
        // `has_made` asks the disk, which must not hold up the start or the end of a call.
        drop(periods);
        let mut claimed = Vec::new();
        for (index, mut names) in ungranted {
            names.retain(|name| has_made(index, name.path));
            let (path, access) = needs[index];
            // What it made in a shared folder is its own, and what it made beside a file is not.
            of_user |= !names.iter().any(|name| name.is_shared) && is_users(path, access);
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
        (Judgement { is_users: of_user, ..judgement }, claimed)
    }

    /// Always as of now, since the sandbox waits for each of these.
    pub fn judge_network(&self, request: Request<'_>) -> Judgement {
        let periods = self.periods.read();
        let (rules, network) = (&periods.rules, &periods.rules.network);
        let mut leased: Vec<_> = network.revocable.iter().map(|permit| (None, permit)).collect();
        for period in periods.open.values() {
            leased.extend(period.held.permits.iter().map(|permit| (period.call, permit)));
        }
        let (mut decision, mut until_tainted) = (rules.decide_network(request, &leased), false);
        if matches!(decision, Decision::Denied(_)) && !network.until_tainted.is_empty() {
            leased.extend(network.until_tainted.iter().map(|permit| (None, permit)));
            decision = match rules.decide_network(request, &leased) {
                Decision::Granted { .. } if self.taint.is_set() => match decision {
                    Decision::Denied(Denial::NoGrant) => Decision::Denied(Denial::Tainted),
                    other => other,
                },
                untainted => untainted,
            };
            until_tainted = matches!(decision, Decision::Granted { .. });
        }
        let is_users = match request {
            Request::Resolve(_) | Request::ConnectByProxy { .. } => false,
            Request::Connect { to, .. } => !network.is_public(to.ip()),
            Request::Listen(_) | Request::Unix { .. } | Request::Abstract { .. } => {
                decision != Decision::Runtime
            }
        };
        Judgement { is_users, until_tainted, ..periods.place(decision, (self.now)()) }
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
        let follower = self.follower();
        if let Some(follower) = &follower {
            follower.before_change();
        }
        change(&mut self.periods.write());
        if let Some(follower) = follower.filter(|_| affects_network) {
            follower.after_change();
        }
    }
}

/// The names, each of some target in force, that would allow the access if the sandbox made them.
fn new_names<'a, 'p>(
    rules: &Rules,
    periods: impl Iterator<Item = &'p Period>,
    path: &'a Path,
    access: Access,
) -> Vec<NewName<'a>> {
    let mut names = Vec::new();
    for period in periods {
        for target in &period.held.targets {
            if let Some(path) = rules.files.made_entry(target, path, access) {
                let is_shared = target.kind == TargetKind::Shared;
                names.push(NewName {
                    path,
                    rule: target.rule.clone(),
                    call: period.call,
                    is_shared,
                });
            }
        }
    }
    names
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
        Judgement { decision, time, phase, in_flight, is_users: false, until_tainted: false }
    }
}
