//! Sliding windows for `rate`.

use std::collections::{HashMap, VecDeque};
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use super::RateLimited;
use crate::{Rate, Sourced};

/// The client chooses the names, so their number needs a bound.
const MAX_WINDOWS: usize = 10_000;
/// Up to this many calls are remembered one by one. A higher rate groups them.
const MAX_GROUPS: u32 = 256;

/// By a keyed hash of the tool's name and the rate, since a name may be of any length.
#[derive(Debug, Default)]
pub(super) struct Windows(HashMap<u64, Window>);

#[derive(Debug, Default)]
struct Window {
    /// Oldest first.
    groups: VecDeque<Group>,
    calls: u32,
}

/// Calls that count until the last of them leaves the window, which errs towards refusing.
#[derive(Debug)]
struct Group {
    opened: Instant,
    expires: Instant,
    calls: u32,
}

impl Windows {
    pub fn admit(
        &mut self,
        tool: &str,
        rates: &[&Sourced<Rate>],
        now: Instant,
    ) -> Result<(), RateLimited> {
        let key = |rate: Rate| self.0.hasher().hash_one((tool, rate.calls, rate.per));
        // Sections with the same rate share a window.
        let rates: HashMap<_, _> = rates.iter().map(|&rate| (key(rate.value), rate)).collect();
        let refusals = rates.iter().filter_map(|(&key, rate)| self.refusal(key, rate, now));
        if let Some(longest) = refusals.max_by_key(|refusal| refusal.retry_after) {
            return Err(longest);
        }
        for (key, rate) in rates {
            self.0.entry(key).or_default().count(rate.value, now);
        }
        Ok(())
    }

    fn refusal(&mut self, key: u64, rate: &Sourced<Rate>, now: Instant) -> Option<RateLimited> {
        let (until, reason) = match self.0.get_mut(&key) {
            Some(window) => (window.full_until(rate.value, now)?, describe(rate.value)),
            None => (self.full_until(now)?, "too many different tools were called".to_owned()),
        };
        let retry_after = until.saturating_duration_since(now);
        Some(RateLimited { rule: rate.origin.to_string(), reason, retry_after })
    }

    /// A window in use is never dropped, or calls of other names would reset a limit.
    fn full_until(&mut self, now: Instant) -> Option<Instant> {
        if self.0.len() >= MAX_WINDOWS {
            self.0.retain(|_, window| window.expires().is_some_and(|expires| expires > now));
        }
        if self.0.len() < MAX_WINDOWS {
            return None;
        }
        self.0.values().filter_map(Window::expires).min()
    }
}

impl Window {
    fn expires(&self) -> Option<Instant> {
        self.groups.back().map(|group| group.expires)
    }

    fn full_until(&mut self, rate: Rate, now: Instant) -> Option<Instant> {
        while let Some(group) = self.groups.pop_front_if(|group| group.expires <= now) {
            self.calls -= group.calls;
        }
        self.groups.front().filter(|_| self.calls >= rate.calls).map(|group| group.expires)
    }

    fn count(&mut self, rate: Rate, now: Instant) {
        let span = if rate.calls > MAX_GROUPS { rate.per / MAX_GROUPS } else { Duration::ZERO };
        let expires = now + rate.per;
        match self.groups.back_mut() {
            Some(last) if now <= last.opened + span => {
                last.calls += 1;
                last.expires = last.expires.max(expires);
            }
            _ => self.groups.push_back(Group { opened: now, expires, calls: 1 }),
        }
        self.calls += 1;
    }
}

pub(super) fn limit_after(rate: &Sourced<Rate>, ages: &[Duration]) -> Option<RateLimited> {
    let Rate { calls, per } = rate.value;
    let mut counted: Vec<_> = ages.iter().filter(|age| **age < per).collect();
    counted.sort_unstable();
    let retry_after = per - **counted.get((calls as usize).saturating_sub(1))?;
    Some(RateLimited { rule: rate.origin.to_string(), reason: describe(rate.value), retry_after })
}

fn describe(Rate { calls, per }: Rate) -> String {
    let unit = match per.as_secs() {
        ..60 => "a second",
        60..3600 => "a minute",
        3600..86_400 => "an hour",
        _ => "a day",
    };
    let noun = if calls == 1 { "call" } else { "calls" };
    format!("the policy allows this tool {calls} {noun} {unit}")
}
