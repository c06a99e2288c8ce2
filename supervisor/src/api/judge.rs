//! Decides on one request, against the calls in flight.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;

use mcpbox_decide::net::is_public;
use mcpbox_decide::{Decision, Denial, Judgement, Phase};
use mcpbox_http::messages::{Flaw, Request};
use mcpbox_policy::{GRAPHQL, HttpPath, Scope, Site};

use super::{Api, Rule};
use crate::grants::arguments;

/// The `rule` of a request for a page that an allowed one pointed to.
pub const LINK: &str = "link";
const MAX_LINKS: usize = 256;
const TLS_PORTS: [u16; 2] = [443, 8443];

/// Where a connection leads.
pub struct Peer {
    pub name: Option<String>,
    pub to: SocketAddr,
    /// As records name it, with its port.
    pub host: String,
}

pub struct Call {
    pub tool: String,
    pub arguments: Arc<str>,
    /// No section names its tool.
    pub is_other: bool,
}

/// What changes as the server works.
#[derive(Default)]
pub struct Held {
    pub calls: BTreeMap<u64, Call>,
    links: VecDeque<Link>,
}

struct Link {
    host: String,
    method: String,
    path: HttpPath,
    /// It lasts for as long as one of these, or if there is none, as this phase.
    calls: Vec<u64>,
    phase: Phase,
}

pub struct Ruling {
    pub decision: Decision,
    /// A record's rule, and the reason for a person.
    pub denial: Option<(&'static str, &'static str)>,
    pub is_ruled: bool,
}

impl Peer {
    pub fn is_at(&self, site: &Site) -> bool {
        site.covers(self.name.as_deref(), self.to)
    }

    /// A server must not get a key onto a network by leaving TLS out.
    fn takes_cleartext(&self, site: &Site) -> bool {
        let (address, port) = (self.to.ip().to_canonical(), self.to.port());
        let is_near = !is_public(address) && !TLS_PORTS.contains(&port);
        site.is_plain.unwrap_or(port == 80 || address.is_loopback() || is_near)
    }
}

impl Ruling {
    /// One that audit mode keeps, and that no approval lifts.
    fn refusal(rule: &'static str, reason: &'static str) -> Self {
        Self {
            decision: Decision::Denied(Denial::Mcpbox),
            denial: Some((rule, reason)),
            is_ruled: true,
        }
    }

    pub fn of_flaw(flaw: Flaw) -> Self {
        match flaw {
            Flaw::Ambiguous => Self::refusal("malformed", "two programs could read it differently"),
            Flaw::OtherHost => {
                Self::refusal("malformed", "it names another host than it was sent to")
            }
            Flaw::Method => Self::refusal("malformed", "TRACE and CONNECT are never passed on"),
            Flaw::Mask => Self::refusal(
                "mask",
                "it holds a mask that stands for a key, and would be stored in that key's place",
            ),
        }
    }
}

impl Api {
    /// `keys` are the names of those that the request would carry, and `now` has the calls.
    pub fn judge(
        &self,
        peer: &Peer,
        request: &Request,
        keys: &[&str],
        now: &Judgement,
        held: &Held,
    ) -> Ruling {
        if let Some(flaw) = request.flaw {
            return Ruling::of_flaw(flaw);
        }
        let mut is_for_calls = false;
        for name in keys {
            let key = self.keys.iter().find(|key| key.credential.name == *name);
            let sites =
                Vec::from_iter(key.iter().flat_map(|key| &key.sites).filter(|it| peer.is_at(it)));
            if sites.is_empty() {
                return Ruling::refusal("credential", "the policy no longer sends that key there");
            } else if !request.is_tls && !sites.iter().any(|site| peer.takes_cleartext(site)) {
                return Ruling::refusal("credential", "the key goes to that host only over TLS");
            }
            is_for_calls |= key.is_some_and(|key| !key.credential.is_always);
        }

        let is_ruled =
            self.rules.iter().any(|it| !it.is_approval && it.sites.iter().any(|it| peer.is_at(it)));
        let lacks_call = is_for_calls && now.in_flight.is_empty();
        // Between calls, a key needs a rule that was written for just that.
        let rules = self
            .rules
            .iter()
            .filter(|it| !lacks_call || it.is_approval || it.scope == Scope::Startup);
        let path = HttpPath::parse(&request.path).filter(|_| !request.is_rerouted);
        let covering = |method: &String| {
            let path = path.as_ref()?;
            let rules =
                rules.clone().filter(|it| it.rule.value.has_method(method, request.is_query));
            let mut granted = rules.filter_map(|rule| rule.grants(peer, path, now, held));
            let first = granted.next().or_else(|| held.link(peer, method, path, now))?;
            Some(granted.fold(first, widest))
        };
        let mut each = [&request.method].into_iter().chain(&request.overrides).map(covering);
        let denied = |denial| Ruling {
            decision: Decision::Denied(Denial::NoGrant),
            denial: Some(denial),
            is_ruled,
        };
        match each.try_fold(Decision::Runtime, |all, one| Some(all.and(one?))) {
            Some(decision) => Ruling { decision, denial: None, is_ruled },
            None if lacks_call => denied(("credential", "the key works only during a call")),
            None if is_ruled && path.is_none() => {
                denied(("no-grant", "the API could take it for another path"))
            }
            None if is_ruled => denied(("no-grant", "no `http` rule that is held now covers it")),
            None => {
                let site = self.sites.iter().find(|site| peer.is_at(&site.value));
                let rule = site.map_or("credential".into(), |site| site.origin.to_string());
                Ruling { decision: Decision::granted(&rule.into()), denial: None, is_ruled }
            }
        }
    }
}

/// A rule that no call holds stands for any of them.
fn widest(one: Decision, other: Decision) -> Decision {
    let is_for_all =
        |it: &Decision| matches!(it, Decision::Granted { calls, .. } if calls.is_empty());
    match (is_for_all(&one), is_for_all(&other)) {
        (true, _) => one,
        (false, true) => other,
        (false, false) => one.and(other),
    }
}

impl Rule {
    fn grants(
        &self,
        peer: &Peer,
        path: &HttpPath,
        now: &Judgement,
        held: &Held,
    ) -> Option<Decision> {
        let covers = |arguments: &str| {
            let mut sites = self.sites.iter().filter(|site| peer.is_at(site));
            sites.any(|it| {
                self.rule
                    .value
                    .has_path(path, &it.base, &|keys| arguments::scalars(arguments, keys))
            })
        };
        let holds = |call: &Call| match &self.scope {
            Scope::Tool(pattern) => pattern.matches(&call.tool),
            Scope::OtherTools => call.is_other,
            Scope::Server | Scope::Startup => false,
        };
        let mut calls = now.in_flight.clone();
        calls.retain(|n| {
            held.calls.get(n).is_some_and(|call| holds(call) && covers(&call.arguments))
        });
        let is_held = match self.scope {
            Scope::Server => covers("{}"),
            Scope::Startup => now.phase == Phase::Startup && covers("{}"),
            Scope::Tool(_) | Scope::OtherTools => !calls.is_empty(),
        };
        is_held.then(|| Decision::Granted { rule: self.rule.origin.to_string().into(), calls })
    }
}

impl Held {
    /// GitHub's next page lies under the repository's number, which no argument has.
    pub fn add_links(&mut self, peer: &Peer, method: &str, paths: &[String], of: &Judgement) {
        let Decision::Granted { calls, .. } = &of.decision else { return };
        let calls = if calls.is_empty() { &of.in_flight } else { calls };
        for path in paths.iter().filter_map(|path| HttpPath::parse(path)) {
            let (host, method, calls) = (peer.host.clone(), method.into(), calls.clone());
            self.links.push_front(Link { host, method, path, calls, phase: of.phase });
        }
        self.links.truncate(MAX_LINKS);
    }

    pub fn forget_links(&mut self) {
        self.links.clear();
    }

    fn link(
        &self,
        peer: &Peer,
        method: &str,
        path: &HttpPath,
        now: &Judgement,
    ) -> Option<Decision> {
        let own = self
            .links
            .iter()
            .filter(|it| (&it.host, &*it.method, &it.path) == (&peer.host, method, path));
        own.filter(|link| link.phase == now.phase).find_map(|link| {
            let calls =
                Vec::from_iter(link.calls.iter().copied().filter(|n| now.in_flight.contains(n)));
            (calls.is_empty() == link.calls.is_empty())
                .then(|| Decision::Granted { rule: LINK.into(), calls })
        })
    }
}

/// The rule for this request and no other, if one can be written.
pub fn remedy(peer: &Peer, request: &Request) -> Option<String> {
    let method = if request.is_query { GRAPHQL } else { &request.method };
    let methods =
        Vec::from_iter([method].into_iter().chain(request.overrides.iter().map(|it| &**it)));
    let text = format!("{} {}{}", methods.join(","), peer.host, HttpPath::spelled(&request.path));
    let is_plain = !request.is_rerouted && HttpPath::parse(&request.path).is_some();
    (is_plain && !methods.contains(&"*") && mcpbox_policy::HttpRule::parse(&text).is_ok())
        .then_some(text)
}
