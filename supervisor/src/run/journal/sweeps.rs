//! Tells a search through ports, which gets one record and one ID, from attempts on several services.

use std::collections::HashMap;

use mcpbox_decide::{Decision, Observation, Op};

const MAX_HOSTS: usize = 256;

/// By whether it listens, and by host.
#[derive(Default)]
pub struct Sweeps(HashMap<(bool, String), Sweep>);

struct Sweep {
    /// The target that it began with, and that denial's ID.
    first: String,
    denial: Option<String>,
    port: u16,
    /// How many ports in a row have been tried.
    length: u32,
}

impl Sweeps {
    /// For a denied port: the target that stands for it, and whether that is an earlier one. Two
    /// services may be neighbours, so a client's search is known only from its third port in a row.
    pub fn follow(&mut self, seen: &Observation) -> Option<(String, bool)> {
        let (host, port) = host_and_port(seen)?;
        if self.0.len() == MAX_HOSTS {
            self.0.clear();
        }
        let (listens, target) = (host.0, seen.target.to_string_lossy());
        let new = || Sweep { first: target.clone().into(), denial: None, port, length: 1 };
        let sweep = self.0.entry(host).or_insert_with(new);
        let step = std::mem::replace(&mut sweep.port, port).abs_diff(port);
        match step {
            1 => sweep.length = sweep.length.saturating_add(1),
            _ => *sweep = new(),
        }
        let is_swept = sweep.length > if listens { 1 } else { 2 };
        Some((if is_swept { sweep.first.clone() } else { target.into() }, is_swept))
    }

    pub fn denial_of(&self, seen: &Observation) -> Option<String> {
        self.0.get(&host_and_port(seen)?.0)?.denial.clone()
    }

    pub fn remember(&mut self, seen: &Observation, denial: &Option<String>) {
        if let Some(sweep) = host_and_port(seen).and_then(|(host, _)| self.0.get_mut(&host)) {
            sweep.denial = sweep.denial.take().or_else(|| denial.clone());
        }
    }
}

fn host_and_port(seen: &Observation) -> Option<((bool, String), u16)> {
    let is_denied = matches!(seen.judgement.decision, Decision::Denied(_));
    let (host, port) = seen.target.to_str()?.rsplit_once(':')?;
    let port =
        port.parse().ok().filter(|_| is_denied && matches!(seen.op, Op::Listen | Op::Connect))?;
    Some(((seen.op == Op::Listen, host.into()), port))
}
