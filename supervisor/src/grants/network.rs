//! A policy's network grants, with the paths of their sockets resolved.

use std::sync::Arc;

use mcpbox_decide::net::{Endpoint, HostPattern, NetRules, Permit, Usage};
use mcpbox_egress::on_link;
use mcpbox_policy::{Grant, Scope, Section, Target, TargetHost};
use mcpbox_sandbox::paths;

use super::{Context, Role, arguments};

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

/// What holds for life. An installer's whole life is start-up, and it also gets the registries.
pub fn lifelong(context: Context<'_>) -> NetRules {
    let denied = context.policy.baseline.hosts.iter();
    let denied = denied.map(|host| (host.value.clone(), host.origin.to_string().into()));
    let mut rules = NetRules {
        denied: denied.collect(),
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
