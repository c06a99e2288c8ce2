//! A server's web APIs: which keys it is not to hold, and which requests it may make.
//!
//! [`Api`] is what a policy comes to for one launch. [`Hidden`] is what the server then starts with,
//! and [`Interception`] takes its connections to the interceptor, and judges each request.

mod hidden;
mod interception;
mod judge;
mod ledger;
mod process;
mod session;
mod trust;

use std::ffi::OsStr;

use mcpbox_decide::net::{HostPattern, Permit, Usage, is_link_local};
use mcpbox_mask::placeholder::swaps;
use mcpbox_policy::{
    Credential, HttpRule, Origin, PassKeys, Scope, Service, Site, Sourced, ToolPattern,
};

use crate::grants::Context;
use crate::grants::passed::{Passed, option_name};
pub use hidden::{Hidden, hide_on_command_line};
pub use interception::Interception;
pub use judge::LINK;
pub use ledger::{Http, News};

#[derive(Default)]
pub struct Api {
    /// Those that the server is given, and gets placeholders for.
    pub keys: Vec<Key>,
    /// Where connections are intercepted, each with what asks for that.
    pub sites: Vec<Sourced<Site>>,
    pub rules: Vec<Rule>,
    /// Those that have a section, and so are not among `[other_tools]`.
    tools: Vec<ToolPattern>,
    /// The hosts that it may reach for these.
    pub permits: Vec<Sourced<Permit>>,
    /// Why nothing is intercepted, if the policy asks for something to be.
    pub unhidden: Option<String>,
    /// What is valid, and probably not what its author meant.
    pub notes: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub struct Key {
    pub credential: Credential,
    /// Its variable's, and its options'.
    pub values: Vec<String>,
    pub sites: Vec<Site>,
}

pub struct Rule {
    pub rule: Sourced<HttpRule>,
    pub sites: Vec<Site>,
    pub scope: Scope,
    pub is_approval: bool,
}

impl Api {
    pub fn of(context: Context<'_>, passed: &Passed) -> Self {
        let (mut api, mut of_credentials) = (Self::default(), Vec::new());
        for Sourced { value: credential, origin } in &context.policy.credentials {
            let named = |services: &[Service]| -> Option<Vec<Site>> {
                let each = services.iter().filter_map(|it| sites_of(it, origin, context, passed));
                each.reduce(|all, more| [all, more].concat())
            };
            let usual = named(&credential.default_hosts).unwrap_or_default();
            let sites = match named(&credential.hosts) {
                // One of a provider's hosts sends its clients on to the others.
                Some(own) if own.iter().any(|it| is_among(it, &usual)) => [own, usual].concat(),
                own => own.unwrap_or(usual),
            };
            if credential.grants {
                api.open(&sites, origin, credential.hosts.iter().any(is_variable));
                of_credentials.extend(sites.clone());
            }
            api.add_key(credential, origin, sites, passed);
        }
        for section in &context.policy.sections {
            if let (Scope::Tool(pattern), false) = (&section.scope, section.is_addition) {
                api.tools.push(pattern.clone());
            }
            for rule @ Sourced { value, origin } in &section.http {
                let own = value.service.as_ref().map(|it| sites_of(it, origin, context, passed));
                let sites = own.map_or_else(|| of_credentials.clone(), Option::unwrap_or_default);
                if let (Some(service), false) = (&value.service, section.is_approval) {
                    api.open(&sites, origin, is_variable(service));
                }
                if !section.is_approval {
                    api.intercept(&sites, origin);
                }
                if sites.is_empty() && !origin.built_in {
                    api.notes.push(format!("{origin}: this rule has no host, and covers nothing"));
                }
                let (scope, is_approval) = (section.scope.clone(), section.is_approval);
                api.rules.push(Rule { rule: rule.clone(), sites, scope, is_approval });
            }
        }
        if let Some(why) = why_passed(context, passed) {
            let own = api.rules.iter().map(|it| &it.rule.origin).find(|it| !it.built_in);
            api.notes
                .extend(own.map(|it| format!("{it}: `http` rules are not enforced, since {why}")));
            api.give_up(why);
        }
        api
    }

    /// By name, for the masker, to which a key's name or shape may say nothing.
    pub fn secrets(&self) -> Vec<(String, String)> {
        let values = self.keys.iter().flat_map(|key| key.values.iter().map(move |it| (key, it)));
        let each = |(key, value): (&Key, &String)| {
            Vec::from_iter(
                swaps(value, &[]).into_iter().map(|it| (key.credential.name.clone(), it.real)),
            )
        };
        values.flat_map(each).collect()
    }

    /// The server gets its keys as they are, and the hosts whole. Gives what had asked for more.
    pub fn give_up(&mut self, why: String) -> Vec<Origin> {
        self.unhidden.get_or_insert(why);
        self.keys.clear();
        self.sites.drain(..).map(|site| site.origin).collect()
    }

    fn add_key(
        &mut self,
        credential: &Credential,
        origin: &Origin,
        sites: Vec<Site>,
        passed: &Passed,
    ) {
        let names = Vec::from_iter(names_of(credential));
        let given = passed.handed.iter().filter(|(name, _)| names.contains(name));
        let mut values = Vec::from_iter(given.map(|(_, value)| value.clone()));
        values.retain(|value| !swaps(value, &[]).is_empty());
        values.dedup();
        let name = &credential.name;
        if credential.held.is_some() {
            return;
        } else if values.is_empty() {
            let note = format!("{origin}: {name} is not set to a key, so nothing is hidden for it");
            return self.notes.extend((!origin.built_in).then_some(note));
        } else if sites.is_empty() {
            self.notes.push(format!("{origin}: no host is known for {name}, so it works nowhere"));
        }
        self.intercept(&sites, origin);
        self.keys.push(Key { credential: credential.clone(), values, sites });
    }

    fn intercept(&mut self, sites: &[Site], origin: &Origin) {
        for site in sites {
            let is_new = self.sites.iter().all(|known| known.value != *site);
            self.sites
                .extend(is_new.then(|| Sourced { value: site.clone(), origin: origin.clone() }));
        }
    }

    /// For life, so that a request that is not allowed gets an answer, and a pool lasts.
    fn open(&mut self, sites: &[Site], origin: &Origin, is_entrys: bool) {
        for site in sites {
            let is_exact = !matches!(site.host, HostPattern::Subdomains(_));
            // A host that the user has named may be on their own network.
            let is_users = is_exact && (is_entrys || !origin.built_in);
            let usage = if is_users { Usage::ConnectNamed } else { Usage::Connect };
            let permit =
                Permit { endpoint: site.endpoint(), usage, rule: origin.to_string().into() };
            if self.permits.iter().all(|known| known.value.endpoint != permit.endpoint) {
                self.permits.push(Sourced { value: permit, origin: origin.clone() });
            }
        }
    }
}

/// Those under which [`Passed`] has its values.
pub fn names_of(credential: &Credential) -> impl Iterator<Item = String> {
    [credential.name.clone()].into_iter().chain(credential.options.iter().map(|it| option_name(it)))
}

fn is_among(site: &Site, others: &[Site]) -> bool {
    let name = format!(".{}", site.host);
    others.iter().any(|it| it.port == site.port && name.ends_with(&format!(".{}", it.host)))
}

fn is_variable(service: &Service) -> bool {
    matches!(service, Service::Env(_))
}

/// `None` for a variable that is not set.
fn sites_of(
    service: &Service,
    origin: &Origin,
    context: Context<'_>,
    passed: &Passed,
) -> Option<Vec<Site>> {
    let in_value = |value: &str| {
        let as_url = |item: &str| match item.contains("://") || !item.contains('/') {
            true => Site::parse(item),
            false => Site::parse(&format!("https://{item}")),
        };
        let is_one = |site: &Site| match &site.host {
            HostPattern::Addresses(one) => !is_link_local(one.addr()),
            host => matches!(host, HostPattern::Name(_)),
        };
        let sites = value.split(',').filter_map(|item| as_url(item.trim()).ok());
        Vec::from_iter(sites.filter(is_one).map(Site::on_one_port))
    };
    let mut sites = match service {
        Service::At(site) => vec![site.clone()],
        Service::Env(name) => {
            let handed = passed.handed.iter().rfind(|it| it.0 == *name).map(|it| &*it.1);
            // A built-in policy goes by what the server itself is told.
            let own = context.invocation.env.get(OsStr::new(name)).filter(|_| !origin.built_in);
            in_value(handed.or(own.and_then(|it| it.to_str())).filter(|it| !it.trim().is_empty())?)
        }
    };
    // The entry's own URL for a host says whether that speaks TLS.
    let urls = passed.values.iter().filter(|(_, value)| value.starts_with("http"));
    for url in urls.flat_map(|(_, value)| in_value(value)) {
        let same = sites.iter_mut().filter(|site| site.endpoint() == url.endpoint());
        same.for_each(|site| site.is_plain = site.is_plain.or(url.is_plain));
    }
    Some(sites)
}

fn why_passed(context: Context<'_>, passed: &Passed) -> Option<String> {
    let Sourced { value, origin } = context.policy.pass_keys.as_ref()?;
    let is_given = |setting: &&String| {
        let (wanted, only) =
            setting.split_once('=').map_or((&***setting, None), |it| (it.0, Some(it.1)));
        let fits =
            |value: &str| only.map_or(!value.is_empty(), |it| it.eq_ignore_ascii_case(value));
        let mut switches = context.invocation.command.iter().filter_map(|word| word.to_str());
        passed.values.iter().any(|(name, value)| name == wanted && fits(value))
            || only.is_none()
                && switches.any(|it| it.starts_with("--") && option_name(it) == wanted)
    };
    match value {
        PassKeys::Never => None,
        PassKeys::Always if origin.line.is_none() => Some(format!("it runs with {origin}")),
        PassKeys::Always => Some(format!("{origin} sets `pass_keys`")),
        PassKeys::With(settings) => {
            settings.iter().find(is_given).map(|it| format!("with {it} it needs TLS of its own"))
        }
    }
}
