//! Asks a policy about recorded operations. It changes nothing on disk.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use mcpbox_decide::net::Request;
use mcpbox_decide::{Decision, Denial, Held};
use mcpbox_policy::{Scope, Target, TargetHost};
use mcpbox_records::record::{Op, Phase};

use super::need::Need;
use super::work::Work;
use crate::grants::Grants;

const MAX_MADE: usize = 16_384;

pub struct Judge {
    pub grants: Grants,
    /// The names that the server created in the work so far.
    made: HashSet<PathBuf>,
}

impl Judge {
    pub fn new(grants: Grants) -> Self {
        Self { grants, made: HashSet::new() }
    }

    /// What start-up, or each of the calls, would hold, beside the grants for life.
    pub fn held(&mut self, work: &Work) -> Vec<Held> {
        if self.made.len() > MAX_MADE {
            self.made.clear();
        }
        self.made.extend(work.made().map(Into::into));
        let timed = &mut self.grants.timed;
        timed.cwd.clone_from(&work.run.cwd);
        if work.phase == Phase::Startup {
            return vec![timed.outside_calls(&Scope::Startup, &Default::default())];
        }
        work.calls
            .iter()
            .map(|call| timed.for_call(&call.tool, &call.args.to_string(), &Default::default()))
            .collect()
    }

    /// A denial that raises no alarm counts as none.
    pub fn denial(&self, need: &Need, held: &[Held]) -> Option<Denial> {
        let decision = if need.is_network() {
            let permits = held.iter().flat_map(|held| &held.permits).map(|permit| (None, permit));
            let permits: Vec<_> = permits.collect();
            with_request(need, |request| self.grants.rules.decide_network(request, &permits))
                .unwrap_or(Decision::Denied(Denial::NoGrant))
        } else {
            let leases = held.iter().flat_map(|held| &held.leases).map(|lease| (None, lease));
            self.grants.rules.files.decide(need.path(), need.access(), leases)
        };
        let is_own_file = || {
            let targets = held.iter().flat_map(|held| &held.targets);
            targets.chain(&self.grants.rules.targets).any(|target| {
                let entry = self.grants.rules.files.made_entry(target, need.path(), need.access());
                entry.is_some_and(|entry| self.made.contains(entry))
            })
        };
        match decision {
            Decision::Denied(Denial::NoGrant) if is_own_file() => None,
            Decision::Denied(denial) if !denial.is_quiet() => Some(denial),
            _ => None,
        }
    }
}

fn with_request<T>(need: &Need, ask: impl FnOnce(Request) -> T) -> Option<T> {
    let listen = need.op == Op::Listen;
    if let Some(socket) = need.target.strip_prefix("unix:").filter(|_| need.op != Op::Resolve) {
        return Some(ask(match socket.strip_prefix('@') {
            Some(name) => Request::Abstract { name: name.as_bytes(), listen },
            None => Request::Unix { path: socket.as_ref(), listen },
        }));
    }
    if need.op == Op::Resolve {
        return Some(ask(Request::Resolve(&need.target)));
    }
    let Target { host, port } = Target::parse(&need.target)?;
    let (name, address): (_, IpAddr) = match &host {
        TargetHost::Name(name) => (Some(&**name), need.addr?),
        TargetHost::Address(address) => (None, *address),
    };
    let to = SocketAddr::new(address, port?);
    Some(ask(if listen { Request::Listen(to) } else { Request::Connect { name, to } }))
}
