//! Grants that come and go: start-up's, a call's, and those over the client's roots.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use mcpbox_decide::files::{Lease, LeaseKind, Rights, Target, TargetKind};
use mcpbox_decide::{Held, Later};
use mcpbox_policy::Scope;
use mcpbox_runtimes::container::Mounts;
use mcpbox_sandbox::paths;

use super::network::NetTemplates;
use super::places::{Place, with_suffix};
use super::{arguments, database, git};

#[derive(Default)]
pub struct Timed {
    /// A tool's section counts even when it is empty: it takes the tool out of `[other_tools]`.
    pub sections: Vec<TimedSection>,
    pub cwd: PathBuf,
    pub home: PathBuf,
    /// The paths on the server's command line.
    pub served: Vec<PathBuf>,
    pub mounts: Option<Mounts>,
    /// Whether a grant on a linked work tree also covers its repository.
    pub follows_work_trees: bool,
}

pub struct TimedSection {
    pub scope: Scope,
    pub is_addition: bool,
    pub templates: Vec<Template>,
    pub network: NetTemplates,
}

/// One grant of a section, before a call's arguments or the roots are known.
pub struct Template {
    pub rights: Rights,
    pub rule: Arc<str>,
    /// With an argument, the places are what it must lie under.
    pub argument: Option<Vec<String>>,
    pub places: Vec<Place>,
    /// The suffix of each `${roots}` among the places.
    pub roots: Vec<String>,
    /// The same for `${project}`, whose working directory is among the places.
    pub project: Vec<String>,
    /// In a work tree it also covers the files that run code.
    pub checkout: bool,
}

/// The client's roots, resolved.
#[derive(Default)]
pub struct Roots {
    pub paths: Vec<PathBuf>,
    /// Only then are they `${roots}` too, and not just `${project}`.
    pub server_asked: bool,
}

impl Timed {
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.sections.iter().flat_map(|section| &section.templates)
    }

    /// Where grants may come to be.
    pub fn bounds(&self) -> Vec<Later> {
        let mut bounds = Vec::new();
        for template @ Template { rights, places, .. } in self.templates() {
            let known = places.iter().map(|place| Some(place.path.clone()));
            let unknown = template.follows_roots().then_some(None);
            bounds.extend(known.chain(unknown).map(|under| Later { under, rights: *rights }));
        }
        bounds
    }

    /// What a call's argument names on the host. A container's own files need no grant.
    pub fn paths(&self, value: &str) -> Vec<PathBuf> {
        match (arguments::path(value, &self.home), &self.mounts) {
            (Some(path), Some(mounts)) if path.is_absolute() => mounts.sources_of(&path),
            (path, _) => Vec::from_iter(path),
        }
    }

    pub fn has_section_for(&self, tool: &str) -> bool {
        self.sections.iter().any(|section| {
            !section.is_addition && matches!(&section.scope, Scope::Tool(it) if it.matches(tool))
        })
    }

    /// What `[startup]` holds, or what `[server]` holds over the roots.
    pub fn outside_calls(&self, wanted: &Scope, roots: &Roots) -> Held {
        self.hold(|scope| scope == wanted, "{}", roots)
    }

    pub fn for_call(&self, tool: &str, arguments: &str, roots: &Roots) -> Held {
        let listed = self.has_section_for(tool);
        let applies = |scope: &Scope| match scope {
            Scope::Tool(pattern) => pattern.matches(tool),
            Scope::OtherTools => !listed,
            Scope::Server | Scope::Startup => false,
        };
        self.hold(applies, arguments, roots)
    }

    fn hold(&self, applies: impl Fn(&Scope) -> bool, arguments: &str, roots: &Roots) -> Held {
        let mut held = Held::default();
        let sections = self.sections.iter().filter(|section| applies(&section.scope));
        held.permits
            .extend(sections.clone().flat_map(|section| section.network.permits(arguments)));
        for template in sections.flat_map(|section| &section.templates) {
            let places = template.places_with(roots);
            let Some(keys) = &template.argument else {
                places.iter().for_each(|place| template.add(&mut held, &place.path, place));
                continue;
            };
            for path in arguments::strings(arguments, keys).iter().flat_map(|it| self.paths(it)) {
                self.bind(template, &path, &places, &mut held);
            }
        }
        if self.follows_work_trees {
            git::follow_work_trees(&mut held);
        }
        held
    }

    fn bind(&self, template: &Template, path: &Path, places: &[Place], held: &mut Held) {
        // Servers read a relative path from their working directory, or from the folder they serve.
        let mut bases = vec![&*self.cwd];
        if path.is_relative() {
            bases.extend(places.iter().map(|place| &*place.path).filter(|base| *base != self.cwd));
        }
        let under = |path: &Path| {
            let holding = places.iter().filter(|place| path.starts_with(&place.path));
            holding.max_by_key(|place| place.path.as_os_str().len())
        };
        for base in bases {
            let Some(target) = paths::resolve_from(base, path, true) else { continue };
            let Some(place) = under(&target) else { continue };
            template.add(held, &target, place);
            if !target.exists() {
                template.add_parents(held, &target, places);
            }
            // Moving or deleting a symlink acts on the link, not on what it leads to.
            if template.rights.includes(Rights::WRITE)
                && let Some(link) = paths::resolve_from(base, path, false)
                && let Some(place) = under(&link).filter(|_| link != target)
            {
                template.add(held, &link, place);
            }
        }
    }
}

impl Template {
    pub fn follows_roots(&self) -> bool {
        !self.roots.is_empty() || !self.project.is_empty()
    }

    fn places_with(&self, roots: &Roots) -> Vec<Place> {
        // A root in a writable folder may have been replaced by a symlink.
        let suffixes = self.roots.iter().filter(|_| roots.server_asked).chain(&self.project);
        let roots = roots.paths.iter().filter(|root| paths::resolve(root).as_ref() == Some(root));
        let each_root = |suffix| roots.clone().map(move |root| with_suffix(root, suffix));
        let roots = suffixes.flat_map(|suffix| each_root(suffix));
        let roots = roots.filter_map(|path| paths::resolve(&path));
        self.places.iter().cloned().chain(roots.map(|path| Place { path, named: false })).collect()
    }

    /// Holds `path`, which is `place` or lies beneath it.
    fn add(&self, held: &mut Held, path: &Path, place: &Place) {
        let lease = |path: &Path, kind| Lease {
            path: path.to_owned(),
            rights: self.rights,
            kind,
            rule: self.rule.clone(),
        };
        // A path from an argument lifts a built-in denial only if the policy spells it out too.
        let lifts = place.named && path == place.path;
        let kind = if lifts { LeaseKind::Named } else { LeaseKind::Tree };
        held.leases.push(lease(path, kind));
        // No server can make either: a `.git` that is a file, or a repository's settings.
        if self.checkout && [".git", ".git/config"].iter().any(|it| path.join(it).is_file()) {
            held.leases.push(lease(path, LeaseKind::Checkout));
        }
        if self.rights == Rights::EXEC || path.is_dir() {
            return;
        }
        held.leases.extend(database::journals(path).iter().map(|journal| lease(journal, kind)));
        if self.rights.includes(Rights::WRITE) {
            let rule = self.rule.clone();
            held.targets.push(Target { path: path.into(), kind: TargetKind::File, rule });
        }
    }

    /// For a missing file, a server may make its missing parents, and look through the others for
    /// another spelling of the name, as the filesystem server does.
    fn add_parents(&self, held: &mut Held, path: &Path, places: &[Place]) {
        let is_under = |folder: &&Path| places.iter().any(|place| folder.starts_with(&place.path));
        for folder in path.ancestors().skip(1).take_while(is_under) {
            let makes = self.rights.includes(Rights::WRITE) && !folder.exists();
            let rights = if makes { Rights::LIST | Rights::WRITE } else { Rights::LIST };
            let (path, rule) = (folder.to_owned(), self.rule.clone());
            held.leases.push(Lease { path, rights, kind: LeaseKind::Parent, rule });
        }
    }
}
