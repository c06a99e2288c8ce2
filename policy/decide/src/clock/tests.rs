use std::cell::Cell;

use parking_lot::Mutex;

use super::*;
use crate::files::{Effect, LeaseKind, Rights, TargetKind};
use crate::net::{HostPattern, Usage};

thread_local! {
    static TIME: Cell<u64> = const { Cell::new(0) };
}

fn clock(mirror: Option<Arc<dyn Mirror>>) -> Clock {
    let mut rules = Rules::default();
    rules.files.add("/w/key".as_ref(), Effect::Deny(Denial::Rule("deny".into())), Rights::ALL);
    let clock = Clock::new(rules, || TIME.get(), mirror, Arc::new(Flag::default()));
    grant_at(&clock, 0, Holder::Startup, Held::default());
    clock
}

fn grant_at(clock: &Clock, time: u64, holder: Holder, held: Held) {
    TIME.set(time);
    clock.grant(holder, held, Vec::new);
}

fn revoke_at(clock: &Clock, time: u64, holder: Holder) {
    TIME.set(time);
    clock.revoke(holder);
}

fn reading(path: &str) -> Held {
    let lease =
        Lease { path: path.into(), rights: Rights::VIEW, kind: LeaseKind::Tree, rule: "r".into() };
    Held { leases: vec![lease], ..Held::default() }
}

fn read(clock: &Clock, path: &str, time: u64) -> Judgement {
    clock.judge_files(&[(path.as_ref(), Access::Read)], Some(time), |_, _| false).0
}

fn granted_to(calls: &[u64]) -> Decision {
    Decision::Granted { rule: "r".into(), calls: calls.into() }
}

const NO_GRANT: Decision = Decision::Denied(Denial::NoGrant);

#[test]
fn an_operation_is_judged_by_its_own_time_however_late_it_is_read() {
    let clock = clock(None);
    revoke_at(&clock, 5, Holder::Startup);
    grant_at(&clock, 10, Holder::Call(1), reading("/w"));
    revoke_at(&clock, 20, Holder::Call(1));
    TIME.set(1000);
    let at = |time| read(&clock, "/w/a", time);
    assert_eq!([9, 20].map(|time| at(time).decision), [NO_GRANT; 2]);
    assert_eq!([10, 19].map(|time| at(time).decision), [granted_to(&[1]), granted_to(&[1])]);
    assert_eq!([4, 5, 10].map(|it| at(it).phase), [Phase::Startup, Phase::Idle, Phase::Call]);
}

#[test]
fn overlapping_calls_hold_their_union_and_never_a_denied_path() {
    let clock = clock(None);
    grant_at(&clock, 1, Holder::Call(1), reading("/w"));
    grant_at(&clock, 2, Holder::Call(2), reading("/x"));
    let seen = read(&clock, "/x/a", 3);
    assert_eq!((seen.decision, seen.in_flight), (granted_to(&[2]), vec![1, 2]));
    assert_eq!(read(&clock, "/w/key", 3).decision.rule(), "deny");
    revoke_at(&clock, 4, Holder::Call(1));
    assert_eq!(read(&clock, "/w/a", 4).decision, NO_GRANT);
    assert_eq!(read(&clock, "/x/a", 4).decision, granted_to(&[2]));
}

#[test]
fn a_period_that_is_forgotten_grants_nothing() {
    let clock = clock(None);
    for call in 1..=ENDED_KEPT as u64 + 1 {
        grant_at(&clock, 2 * call, Holder::Call(call), reading("/w"));
        revoke_at(&clock, 2 * call + 1, Holder::Call(call));
    }
    assert_eq!(read(&clock, "/w/a", 2).decision, NO_GRANT);
    assert_eq!(read(&clock, "/w/a", 4).decision, granted_to(&[2]));
}

#[test]
fn a_name_beside_a_target_is_open_only_to_its_maker() {
    let clock = clock(None);
    let target = Target { path: "/w/a".into(), kind: TargetKind::File, rule: "r".into() };
    grant_at(&clock, 1, Holder::Call(1), Held { targets: vec![target], ..Held::default() });
    let write = |path: &'static str, is_own| {
        let needs = [(path.as_ref(), Access::Write)];
        let (judgement, claimed) = clock.judge_files(&needs, None, |_, _| is_own);
        (judgement.decision, claimed.len())
    };
    assert_eq!(write("/w/a.bak", true), (granted_to(&[1]), 1));
    assert_eq!(write("/w/a.bak", false), (NO_GRANT, 0));
    assert_eq!(write("/w/b.bak", true), (NO_GRANT, 0));
}

/// Notes what it is told, and for a follower whether `a.test` could be looked up then.
#[derive(Default)]
struct Witness {
    clock: OnceLock<Weak<Clock>>,
    heard: Mutex<Vec<String>>,
}

impl Witness {
    fn look(&self, when: &str) {
        let clock = self.clock.get().and_then(Weak::upgrade).unwrap();
        let decision = clock.judge_network(Request::Resolve("a.test")).decision;
        self.heard.lock().push(format!("{when} {}", decision.rule()));
    }
}

impl Follower for Witness {
    fn before_change(&self) {
        self.look("before");
    }

    fn after_change(&self) {
        self.look("after");
    }
}

impl Mirror for Witness {
    fn hold(&self, holder: Holder, _: &Held, _: &[PathBuf]) {
        self.heard.lock().extend((holder == Holder::Call(1)).then(|| "hold".into()));
    }

    fn release(&self, _: Holder) {
        self.heard.lock().push("release".into());
    }
}

#[test]
fn a_follower_sees_both_sides_of_a_change_that_the_mirror_has() {
    let witness = Arc::new(Witness::default());
    let clock = Arc::new(clock(Some(witness.clone())));
    witness.clock.set(Arc::downgrade(&clock)).unwrap();
    clock.follow(Arc::downgrade(&witness) as Weak<dyn Follower>);
    let endpoint = Endpoint::Inet { host: HostPattern::Name("a.test".into()), ports: 443..=443 };
    let permits = vec![Permit { endpoint, usage: Usage::Connect, rule: "r".into() }];
    grant_at(&clock, 1, Holder::Call(1), Held { permits, ..Held::default() });
    revoke_at(&clock, 2, Holder::Call(1));
    let expected = "before no-grant, hold, after r, before r, release, after no-grant";
    assert_eq!(witness.heard.lock().join(", "), expected);
}

#[derive(Default)]
struct Flag(Mutex<bool>);

impl Taint for Flag {
    fn is_set(&self) -> bool {
        *self.0.lock()
    }

    fn set(&self, _: &Observation) -> bool {
        *self.0.lock() = true;
        true
    }
}

#[test]
fn a_taint_ends_only_the_permits_that_last_until_then() {
    let permit = |host| {
        let endpoint = Endpoint::Inet { host, ports: 443..=443 };
        Permit { endpoint, usage: Usage::Connect, rule: "r".into() }
    };
    let mut rules = Rules { cwd: "/work".into(), ..Rules::default() };
    rules.network.permits.push(permit(HostPattern::Name("named.test".into())));
    rules.network.until_tainted.push(permit(HostPattern::Public));
    rules.files.add("/usr".as_ref(), Effect::Runtime, Rights::VIEW);
    rules.files.add(
        "/work".as_ref(),
        Effect::Grant { rule: "r".into(), named: false },
        Rights::VIEW,
    );
    let clock = Clock::new(rules, || 0, None, Arc::new(Flag::default()));
    let seen = |path: &str, access| {
        let (judgement, _) = clock.judge_files(&[(path.as_ref(), access)], None, |_, _| false);
        Observation::new(0, crate::Op::Read, path.into(), crate::Ending::Done, judgement)
    };
    assert!(!seen("/usr/a", Access::Read).taints() && !seen("/work", Access::List).taints());
    assert!(seen("/work/a", Access::Read).taints() && seen("/work/src", Access::List).taints());

    let rule = |name| clock.judge_network(Request::Resolve(name)).decision.rule().to_owned();
    assert_eq!([rule("named.test"), rule("other.test")], ["r", "r"]);
    assert!(clock.taint(&seen("/work/a", Access::Read)));
    assert_eq!([rule("named.test"), rule("other.test")], ["r", "tainted"]);
}
