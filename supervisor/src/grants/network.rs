//! A policy's network grants, with the paths of their sockets resolved.

mod on_link;

use std::sync::Arc;

use mcpbox_policy::files::Access;
use mcpbox_policy::net::{
    Endpoint, HostPattern, NetRules, Permit, Request, Target, TargetHost, Usage,
};
use mcpbox_policy::{Decision, Denial, Grant, Mode, Scope, Section};

use super::{Context, Grants, Role, arguments};
use crate::paths;

/// The network grants of one section, before a call's arguments are known.
#[derive(Default)]
pub struct NetTemplates {
    plain: Vec<Permit>,
    bound: Vec<Bound>,
}

struct Bound {
    argument: Vec<String>,
    under: Vec<Endpoint>,
    rule: Arc<str>,
}

impl NetTemplates {
    pub fn of(section: &Section) -> Self {
        let mut templates = Self::default();
        for grant in &section.connect {
            let rule = grant.origin.to_string().into();
            match &grant.value {
                Grant::Plain(endpoint) => {
                    templates.plain.extend(permit(endpoint, Usage::Connect, rule))
                }
                Grant::Bound { arg, under } => {
                    let under = under.iter().filter_map(resolved).collect();
                    templates.bound.push(Bound { argument: arg.clone(), under, rule });
                }
            }
        }
        for grant in &section.listen {
            templates.plain.extend(permit(
                &grant.value,
                Usage::Listen,
                grant.origin.to_string().into(),
            ));
        }
        templates
    }

    pub fn permits(&self, call_arguments: &str) -> Vec<Permit> {
        let mut permits = self.plain.clone();
        for Bound { argument, under, rule } in &self.bound {
            for value in arguments::strings(call_arguments, argument) {
                if let Some(socket) = socket_under(&value, under) {
                    permits.extend(permit(&socket, Usage::Connect, rule.clone()));
                } else if let Some(target) = Target::parse(&value) {
                    permits.extend(under.iter().filter_map(|under| target.under(under, rule)));
                }
            }
        }
        permits
    }
}

impl Grants {
    /// `leased` pairs each further permit in force with the call that holds it, if a call does.
    pub fn decide_network<'a>(
        &self,
        request: Request<'_>,
        leased: impl IntoIterator<Item = (Option<u64>, &'a Permit)>,
    ) -> Decision {
        let reaches_socket = matches!(
            request,
            Request::Unix { listen: false, .. } | Request::Abstract { listen: false, .. }
        );
        match self.decide_enforcing(request, leased) {
            Decision::Denied(denial)
                if reaches_socket && self.mode == Mode::Audit && !denial.holds_in_audit() =>
            {
                Decision::Denied(Denial::Socket)
            }
            decision => decision,
        }
    }

    fn decide_enforcing<'a>(
        &self,
        request: Request<'_>,
        leased: impl IntoIterator<Item = (Option<u64>, &'a Permit)>,
    ) -> Decision {
        let Request::Unix { path, listen } = request else {
            return self.network.decide(request, leased);
        };
        // A socket is a file too: the server's own are free, and denials hold for the others.
        let leased: Vec<_> = leased.into_iter().collect();
        let on = |path| self.network.decide(Request::Unix { path, listen }, leased.iter().copied());
        let is_granted = |path| matches!(on(path), Decision::Granted { .. });
        let is_named = is_granted(path) && !path.parent().is_some_and(is_granted);
        match self.files.decide(path, if listen { Access::Write } else { Access::Read }, []) {
            Decision::Runtime if self.files.is_private(path) => Decision::Runtime,
            Decision::Denied(Denial::Secrets) if is_named => on(path),
            Decision::Denied(Denial::Quiet) if is_granted(path) => on(path),
            Decision::Denied(denial) if denial != Denial::NoGrant => Decision::Denied(denial),
            _ => on(path),
        }
    }
}

/// What holds for life. An installer's whole life is start-up, and it also gets the registries.
pub fn lifelong(context: Context<'_>) -> NetRules {
    let mut rules = NetRules {
        denied: context.policy.baseline.hosts.clone(),
        is_on_link: Some(on_link::contains),
        ..NetRules::default()
    };
    for section in &context.policy.sections {
        let starting = context.role == Role::Installer && section.scope == Scope::Startup;
        if section.scope == Scope::Server || starting {
            rules.permits.extend(NetTemplates::of(section).plain);
            rules.private_ranges.extend(section.private_ranges.iter().map(|range| range.value));
        }
    }
    for (host, port) in context.registries {
        let Some(target) = Target::parse(host) else { continue };
        let host = match target.host {
            TargetHost::Name(name) => HostPattern::Name(name),
            TargetHost::Address(address) => HostPattern::Addresses(address.into()),
        };
        // A company's registry is often on a private network.
        let endpoint = Endpoint::Inet { host, ports: *port..=*port };
        rules
            .permits
            .insert(0, Permit { endpoint, usage: Usage::ConnectAnywhere, rule: "registry".into() });
    }
    rules
}

fn permit(endpoint: &Endpoint, usage: Usage, rule: Arc<str>) -> Option<Permit> {
    Some(Permit { endpoint: resolved(endpoint)?, usage, rule })
}

fn resolved(endpoint: &Endpoint) -> Option<Endpoint> {
    match endpoint {
        Endpoint::Unix(path) => paths::resolve(path).map(Endpoint::Unix),
        other => Some(other.clone()),
    }
}

/// An argument may also be the absolute path of a socket, with or without `unix:`.
fn socket_under(value: &str, under: &[Endpoint]) -> Option<Endpoint> {
    let path = value.strip_prefix("unix:").unwrap_or(value);
    let path = paths::resolve(path.starts_with('/').then_some(path.as_ref())?)?;
    let holds =
        |under: &Endpoint| matches!(under, Endpoint::Unix(folder) if path.starts_with(folder));
    under.iter().any(holds).then_some(Endpoint::Unix(path))
}
