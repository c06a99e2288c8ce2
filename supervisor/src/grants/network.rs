//! A policy's network grants, with the paths of their sockets resolved.

use std::ffi::OsStr;
use std::sync::Arc;

use mcpbox_base::file;
use mcpbox_decide::net::{Endpoint, HostPattern, NetRules, Permit, Usage};
use mcpbox_egress::on_link;
use mcpbox_policy::builtin::provider_hosts;
use mcpbox_policy::{
    Anchors, EntryHosts, Grant, Quiet, Scope, Section, Sourced, Target, TargetHost, parse_connect,
};
use mcpbox_sandbox::paths;

use super::passed::Passed;
use super::{Context, Role, arguments, endpoints, places};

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
    pub fn of(section: &Section, context: Context<'_>, passed: &Passed) -> Self {
        let mut templates = Self::default();
        if context.role == Role::Server {
            templates
                .plain
                .extend(section.connect_entry.iter().flat_map(|it| of_entry(it, context, passed)));
        }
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
pub fn lifelong(context: Context<'_>, passed: &Passed) -> NetRules {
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
            let list = if section.is_approval { &mut rules.revocable } else { &mut rules.permits };
            list.extend(NetTemplates::of(section, context, passed).plain);
            let connect = |it: &Sourced<Endpoint>| {
                permit(&it.value, Usage::Connect, it.origin.to_string().into())
            };
            let until_tainted =
                section.connect_until_tainted.iter().filter(|_| context.role == Role::Server);
            rules.until_tainted.extend(until_tainted.filter_map(connect));
            for Sourced { value, origin } in &section.quiet {
                let Quiet::Endpoint(endpoint) = value else { continue };
                let usages = [Usage::Connect, Usage::Listen].into_iter();
                rules.quiet.extend(
                    usages.filter_map(|usage| permit(endpoint, usage, origin.to_string().into())),
                );
            }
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

/// What a placeholder in `connect` stands for.
pub fn of_entry(hosts: &Sourced<EntryHosts>, context: Context<'_>, passed: &Passed) -> Vec<Permit> {
    let anchors = Anchors { home: &context.dirs.home, folder: &context.invocation.cwd };
    let (found, usage) = match &hosts.value {
        EntryHosts::Endpoints => (endpoints::named(&passed.values), Usage::ConnectNamed),
        EntryHosts::Env(name) => {
            let value = context.invocation.env.get(OsStr::new(name)).map(|it| it.to_string_lossy());
            // As a variable that is meant to hold a host.
            let name = if name.ends_with("HOST") { name } else { "HOST" };
            (
                endpoints::in_value(name, &value.unwrap_or_default(), &passed.values),
                Usage::ConnectNamed,
            )
        }
        EntryHosts::File(spec) => {
            let files = places::written(spec, context).into_iter().filter(|it| it.is_file());
            let texts = Vec::from_iter(files.filter_map(|it| file::read(&it, 1 << 20).ok()));
            (texts.iter().flat_map(|text| endpoints::in_file(text)).collect(), Usage::ConnectNamed)
        }
        EntryHosts::Providers => {
            let given = passed.values.iter().filter(|(_, value)| !value.is_empty());
            let hosts = given.flat_map(|(name, _)| provider_hosts(name));
            (hosts.filter_map(|host| parse_connect(host, anchors).ok()).collect(), Usage::Connect)
        }
    };
    let rule: Arc<str> = hosts.origin.to_string().into();
    found.into_iter().map(|endpoint| Permit { endpoint, usage, rule: rule.clone() }).collect()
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
