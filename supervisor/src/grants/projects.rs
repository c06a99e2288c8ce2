//! Finds the files that a project has run under names of its own choosing: the targets of links
//! such as `.git/hooks/pre-commit`, its `core.hooksPath`, and the settings that its own include.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mcpbox_decide::files::{Effect, Lease, LeaseKind, Names, Reach, Rights};
use mcpbox_decide::{Denial, Held, Lift};
use mcpbox_runtimes::git::Repository;
use mcpbox_sandbox::paths::Snapshot;
use parking_lot::Mutex;

use super::{Granter, Grants, links};

const MAX_REMEMBERED: usize = 1024;

type Found = Vec<(PathBuf, Lift)>;

#[derive(Default)]
pub struct Projects {
    pub home: PathBuf,
    /// The user's own `core.hooksPath`, where it is relative and so holds in each repository.
    pub hooks: Vec<PathBuf>,
    /// A folder is searched once a run, so that a call does not wait for it.
    searched: Mutex<HashMap<PathBuf, Arc<Found>>>,
}

impl Grants {
    /// For the folders that are known at the launch. Comes after the policy's own grants.
    pub(super) fn guard_projects(&mut self) {
        let marks = self.rules.files.marks().into_iter().filter(|(_, mark)| {
            matches!(mark.effect, Effect::Grant { .. } | Effect::Anchor)
                && mark.rights.includes(Rights::WRITE)
        });
        for place in marks.map(|(path, _)| path).collect::<Vec<_>>() {
            for (path, lift) in self.projects.code_near(&place, self.rules.files.names()) {
                self.rules.files.add(&path, Effect::Deny(lift.of_code()), Rights::WRITE);
            }
        }
    }
}

impl Granter {
    /// The same for what a call or the client's roots make writable.
    pub(super) fn guard_leases(&self, held: &mut Held) {
        let mut guards = Vec::new();
        let writable = held.leases.iter().filter(|lease| lease.rights == Rights::EDIT);
        for lease in writable {
            for (path, lift) in self.projects.code_near(&lease.path, self.files().names()) {
                let overlaps = path.starts_with(&lease.path) || lease.path.starts_with(&path);
                // A marked path is guarded already, or the policy spells it out.
                if overlaps && !self.files().has_mark(&path) {
                    let (rights, kind) = (Rights::NONE, LeaseKind::Guard(lift));
                    guards.push(Lease { path, rights, kind, rule: lease.rule.clone() });
                }
            }
        }
        // First, since a full gate leaves out the last.
        held.leases.splice(..0, guards);
    }
}

impl Projects {
    pub fn new(home: &Path, hooks: &[PathBuf]) -> Self {
        Self { home: home.into(), hooks: hooks.into(), ..Self::default() }
    }

    /// For the work tree that holds `path`, and for a folder, for itself and the work trees in it.
    fn code_near(&self, path: &Path, names: &Names) -> Found {
        let around = path.ancestors().skip(1).find(|folder| folder.join(".git").exists());
        let folders = around.into_iter().chain(path.is_dir().then_some(path));
        folders.flat_map(|folder| self.search(folder, names).to_vec()).collect()
    }

    fn search(&self, folder: &Path, names: &Names) -> Arc<Found> {
        if let Some(found) = self.searched.lock().get(folder) {
            return Arc::clone(found);
        }
        let mut search = Search { names, disk: Snapshot::default(), found: Vec::new() };
        self.search_repository(&mut search, folder);
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(links::MAX_ENTRIES) {
            search.visit(folder, entry.file_name(), 0, false);
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.search_repository(&mut search, &entry.path());
            }
        }
        // A project may name anything, such as `core.hooksPath = .`.
        search.found.retain(|(path, _)| !folder.starts_with(path) && !self.home.starts_with(path));
        // A needless mark would keep the folders above it from being renamed.
        search.found.retain(|(path, lift)| names.denial(path).and_then(Denial::lift) < Some(*lift));
        let (found, mut searched) = (Arc::new(search.found), self.searched.lock());
        if searched.len() < MAX_REMEMBERED {
            searched.insert(folder.into(), Arc::clone(&found));
        }
        found
    }

    fn search_repository(&self, search: &mut Search<'_>, work_tree: &Path) {
        let Some(repository) = Repository::at(work_tree) else { return };
        let settings = repository.settings(&self.home);
        let mut run = repository.paths(&settings, "core.hookspath", &self.home);
        run.extend(self.hooks.iter().map(|folder| work_tree.join(folder)));
        run.extend(settings.sources);
        run.push(repository.common.join("hooks"));
        let start = search.found.len();
        run.iter().for_each(|path| search.follow(path, Lift::Checkout));
        search.found.extract_if(start.., |(path, _)| path == work_tree).for_each(drop);
    }
}

struct Search<'a> {
    names: &'a Names,
    disk: Snapshot,
    found: Found,
}

impl Search<'_> {
    /// Takes one entry of a real folder. Past a link, its name no longer guards it.
    fn visit(&mut self, folder: &Path, name: OsString, states: u64, is_past_link: bool) {
        let (names, path) = (self.names, folder.join(&name));
        for step in names.taken(states, &name) {
            // Whatever a link leads to may be a tracked file.
            let lift =
                if step.denial == Denial::NotNamed { Lift::Argument } else { Lift::Checkout };
            match step.reach {
                Reach::Tree if is_past_link || path.is_symlink() => self.follow(&path, lift),
                Reach::Tree => self.follow_entries(&path, lift),
                Reach::Folder => {
                    let Some(real) = self.disk.resolve(&path).filter(|it| it.is_dir()) else {
                        continue;
                    };
                    let next =
                        names.steps().iter().filter(|it| it.from == step.to && !it.is_suffix);
                    for name in next.map(|next| next.name.clone().into()) {
                        self.visit(&real, name, 1 << step.to, is_past_link || real != path);
                    }
                }
                Reach::Place => {}
            }
        }
    }

    fn follow(&mut self, path: &Path, lift: Lift) {
        let chain = links::chain(&mut self.disk, path);
        let Some(last) = chain.last().filter(|last| !last.starts_with("/dev")).cloned() else {
            return;
        };
        self.found.extend(chain.into_iter().map(|path| (path, lift)));
        self.follow_entries(&last, lift);
    }

    fn follow_entries(&mut self, folder: &Path, lift: Lift) {
        let targets = links::leaving(&mut self.disk, folder);
        self.found.extend(targets.into_iter().map(|path| (path, lift)));
    }
}
