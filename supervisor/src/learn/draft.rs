//! The policy so far. Nothing enters it that a learned policy must not grant.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::Result;
use mcpbox_decide::net::{Endpoint, HostPattern, is_public};
use mcpbox_policy::{builtin, parse_env_name};
use mcpbox_records::record::{HiddenKey, Op};
use mcpbox_runtimes::program_files;

use super::folders::Folders;
use super::history::History;
use super::judge::Judge;
use super::machine::{Machine, is_garbled};
use super::naming::{Binding, Under};
use super::need::{Key, Need};
use super::render;
use super::work::Tally;

/// A policy has at most 1,000 tool sections.
const MAX_SECTIONS: usize = 1000;
const MAX_GRANTS: usize = 32;
const MAX_LISTED: usize = 512;
const MAX_RANDOM_NAMES: usize = 16_384;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Server,
    Startup,
    Tool(String),
}

#[derive(Default)]
pub struct Draft {
    pub sections: BTreeMap<Scope, Section>,
    pub env: BTreeSet<String>,
    pub set_env: BTreeMap<String, String>,
    /// Variables that were set to a value that the log does not have.
    pub masked_env: BTreeSet<String>,
    pub private_addresses: BTreeSet<IpAddr>,
    pub deny: BTreeSet<PathBuf>,
    pub credentials: Vec<HiddenKey>,
    /// Those of them that were used between calls.
    pub idle_keys: BTreeSet<String>,
    /// Where the server may have moved a folder to.
    arrivals: BTreeSet<PathBuf>,
    /// What the server made under a name that will differ the next time.
    random_names: BTreeSet<PathBuf>,
}

#[derive(Default)]
pub struct Section {
    /// By key, and by the argument that they are bound to.
    pub grants: BTreeMap<(Key, Option<String>), Targets>,
    pub http: BTreeSet<String>,
    /// Some of it may have been another call's doing.
    pub is_guessed: bool,
}

#[derive(Default)]
pub struct Targets {
    pub paths: Folders,
    pub endpoints: BTreeSet<String>,
}

impl Draft {
    pub fn new(history: &History, machine: &Machine) -> Result<Self> {
        let is_name = |name: &String| parse_env_name(name).is_ok() && !name.ends_with('*');
        let env = history.env.iter().filter(|name| is_name(name)).cloned().collect();
        let credentials = super::requests::sound_keys(&history.credentials);
        let mut draft = Self { env, credentials, ..Self::default() };
        draft.env.retain(|name| draft.credentials.iter().all(|key| key.name != *name));
        // A package's own policy knows what keeps it from writes that come only now and then.
        let package = history.latest.given.package.as_deref();
        if let Some(source) = package.and_then(builtin::for_package).and_then(builtin::get) {
            let fixed =
                machine.parse(source.text())?.sections.into_iter().flat_map(|it| it.set_env);
            let fixed = fixed.map(|it| it.value).filter(|(name, _)| !draft.env.contains(name));
            draft.set_env.extend(fixed);
        }
        for (name, value) in history.set_env.iter().filter(|(name, _)| is_name(name)) {
            if !is_garbled(value) {
                draft.set_env.insert(name.clone(), value.clone());
            } else if !draft.set_env.contains_key(name) {
                draft.masked_env.insert(name.clone());
            }
        }
        Ok(draft)
    }

    pub fn grant(
        &mut self,
        scope: &Scope,
        need: &Need,
        (arg, under): (Option<&String>, &Under),
        machine: &Machine,
    ) {
        let key = need.key();
        match under {
            Under::Endpoint(target) => {
                let Ok(endpoint) = spell_endpoint(target, need, machine) else { return };
                let is_name = target.parse::<SocketAddr>().is_err();
                let Some(targets) = self.targets(scope, key, arg) else { return };
                if targets.endpoints.len() < MAX_LISTED {
                    targets.endpoints.insert(endpoint);
                    let private = need.addr.filter(|address| is_name && !is_public(*address));
                    let has_room = self.private_addresses.len() < MAX_LISTED;
                    self.private_addresses.extend(private.filter(|_| has_room));
                }
            }
            _ if self.has(scope, key, arg, under) => {}
            Under::Path(path) | Under::Base(path) => {
                if machine.objection(path, key).is_some() || (key == Key::Exec && path.is_dir()) {
                    return;
                }
                let Some(targets) = self.targets(scope, key, arg) else { return };
                match under {
                    Under::Base(_) => targets.paths.add_exact(path),
                    _ => targets.paths.add(path, |folder| may_fold(folder, key, machine)),
                }
            }
        }
    }

    pub fn has_binding(&self, scope: &Scope, key: Key, binding: &Binding) -> bool {
        self.has(scope, key, Some(&binding.arg), &binding.under)
    }

    fn has(&self, scope: &Scope, key: Key, arg: Option<&String>, under: &Under) -> bool {
        let targets = self.sections.get(scope).and_then(|it| it.grants.get(&(key, arg.cloned())));
        targets.is_some_and(|targets| match under {
            Under::Path(path) => targets.paths.covers(path),
            Under::Base(path) => targets.paths.exact.contains(path),
            Under::Endpoint(_) => false,
        })
    }

    /// Whether the server writes this path of its own accord.
    pub fn keeps(&self, path: &Path) -> bool {
        let mut plain = self.sections.values().filter_map(|it| it.grants.get(&(Key::Write, None)));
        plain.any(|targets| targets.paths.covers(path))
    }

    pub fn note_arrival(&mut self, path: &Path) {
        if self.arrivals.len() < 8 * MAX_LISTED && !path.is_file() {
            self.arrivals.insert(path.into());
        }
    }

    pub fn note_random_name(&mut self, path: &Path) {
        if self.random_names.len() < MAX_RANDOM_NAMES && self.random_part(path).is_none() {
            self.random_names.insert(path.into());
        }
    }

    /// The path, or the folder above it, that has a random name.
    pub fn random_part<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().filter(|above| self.random_names.contains(*above)).last()
    }

    /// Folds what has been added, and gives the policy's judge.
    pub fn settle(&mut self, machine: &Machine) -> Result<Judge> {
        for ((key, arg), Targets { paths, .. }) in
            self.sections.values_mut().flat_map(|section| &mut section.grants)
        {
            paths.fold(|folder| may_fold(folder, *key, machine));
            // No folder can be moved to or above a path that the policy names.
            let is_in_the_way = |arrival: &Path, path: &Path| {
                self.arrivals.contains(arrival)
                    && (arrival != path || arg.is_some() || path.is_dir())
            };
            let in_the_way = paths.iter().filter(|_| *key != Key::Exec).filter_map(|path| {
                path.ancestors().filter(|above| is_in_the_way(above, path)).last()
            });
            let above = in_the_way.filter_map(Path::parent);
            let above: Vec<PathBuf> =
                above.filter(|folder| machine.may_stand_in(folder, *key)).map(Into::into).collect();
            above.iter().rev().for_each(|folder| paths.replace_with(folder));
        }
        machine.judge(&render::grants(self, machine, &Tally::default()))
    }

    pub fn add_rule(&mut self, scope: &Scope, rule: String) {
        if let Some(section) = self.section(scope).filter(|it| it.http.len() < MAX_LISTED) {
            section.http.insert(rule);
        }
    }

    fn section(&mut self, scope: &Scope) -> Option<&mut Section> {
        if let Scope::Tool(tool) = scope {
            render::can_name(tool).then_some(())?;
            (self.sections.len() < MAX_SECTIONS || self.sections.contains_key(scope))
                .then_some(())?;
        }
        Some(self.sections.entry(scope.clone()).or_default())
    }

    fn targets(&mut self, scope: &Scope, key: Key, arg: Option<&String>) -> Option<&mut Targets> {
        let (grants, id) = (&mut self.section(scope)?.grants, (key, arg.cloned()));
        let has_room = arg.is_none() || grants.len() < MAX_GRANTS || grants.contains_key(&id);
        has_room.then(|| grants.entry(id).or_default())
    }
}

/// Each program is named: a folder of them is a shell.
fn may_fold(folder: &Path, key: Key, machine: &Machine) -> bool {
    key != Key::Exec && machine.may_fold_into(folder, key)
}

/// The programs that come with another of them, as its loader, interpreter or helper.
pub fn implied_programs<'a>(programs: &'a Folders, machine: &Machine) -> BTreeSet<&'a PathBuf> {
    let mut implied = BTreeSet::new();
    for program in programs.iter() {
        if !implied.contains(program)
            && let Some((runs, _)) = program_files(program.as_os_str(), &machine.invocation)
        {
            // What `env` finds depends on PATH, which may differ at the next launch.
            let is_helper = |other: &&PathBuf| {
                *other != program
                    && !other.parent().is_some_and(|folder| folder.ends_with("bin"))
                    && runs.iter().any(|run| other.starts_with(run))
            };
            implied.extend(programs.iter().filter(is_helper));
        }
    }
    implied
}

/// How a policy names exactly this endpoint, or why no learned policy does.
pub fn spell_endpoint(
    target: &str,
    need: &Need,
    machine: &Machine,
) -> Result<String, &'static str> {
    const UNSPELLABLE: &str = "a policy cannot spell its name";
    let is_link_local = |address: IpAddr| match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    let address = need.addr.or(target.parse::<SocketAddr>().ok().map(|it| it.ip()));
    if address.is_some_and(is_link_local) {
        return Err("it is link-local, where clouds hand out credentials");
    }
    let is_socket = target.starts_with("unix:") && need.op != Op::Resolve;
    if let Some(path) = target.strip_prefix("unix:").filter(|it| is_socket && !it.starts_with('@'))
    {
        let path = Path::new(path);
        let spelled = machine.spell(path).filter(|text| !text.starts_with('$') && !path.is_dir());
        return match machine.objection(path, Key::Read) {
            Some(objection) => Err(objection),
            None => spelled.map(|text| format!("unix:{text}")).ok_or(UNSPELLABLE),
        };
    }
    let text = target.replace('$', "$$");
    let parsed = match need.key() {
        Key::Listen => {
            mcpbox_policy::parse_listen(&text, machine.anchors()).map(|mut all| all.pop())
        }
        _ => mcpbox_policy::parse_connect(&text, machine.anchors()).map(Some),
    };
    // A server may look up `*.com` or `public`, which mean more in a policy.
    match parsed.ok().flatten().filter(|_| !is_garbled(target)) {
        Some(Endpoint::Abstract(_)) if is_socket => Ok(text),
        Some(Endpoint::Inet { host, ports }) if ports.len() == 1 && is_one(&host) => Ok(text),
        _ => Err(UNSPELLABLE),
    }
}

fn is_one(host: &HostPattern) -> bool {
    match host {
        HostPattern::Name(_) => true,
        HostPattern::Addresses(range) => range.prefix_len() == range.max_prefix_len(),
        HostPattern::Any | HostPattern::Public | HostPattern::Subdomains(_) => false,
    }
}
