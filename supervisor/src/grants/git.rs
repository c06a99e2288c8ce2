//! Lets a server that may run git use what git needs: a linked work tree's repository, and the
//! user's hooks and filters.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use mcpbox_decide::files::{Access, Effect, Lease, LeaseKind, Rights};
use mcpbox_decide::{Denial, Held};
use mcpbox_policy::denials::GIT_CODE_NAMES;
use mcpbox_runtimes::git::Repository;
use mcpbox_runtimes::{program_files, program_path, system};
use mcpbox_sandbox::paths::{self, Snapshot};

use super::places::{self, Place};
use super::{Context, Grants};

impl Grants {
    /// Comes after the policy's own grants.
    pub(super) fn add_git(&mut self, context: Context<'_>, disk: &mut Snapshot) {
        let settings = &context.runtime.git;
        // A change to a copy would be lost at the next launch.
        let copies = settings.copies.iter().map(|(name, _)| context.private.home.join(name));
        for copy in copies {
            self.rules.files.add(&copy, Effect::Deny(Denial::GitSettings), Rights::WRITE);
        }
        for path in settings.sources.iter().chain(&settings.hooks) {
            self.protect(disk, path, &Denial::GitSettings, Rights::WRITE);
        }
        let repositories = repositories(context);
        for repository in &repositories {
            self.add_ignore_files(repository, context);
        }
        if !self.may_run("git", context) {
            return;
        }
        for repository in &repositories {
            self.protect_unnamed(repository, disk);
        }
        self.follow_work_trees();
        // With a shell it can already run any script that it can read.
        if self.may_run("/bin/sh", context) {
            self.add_hooks_and_filters(&repositories, context);
        }
    }

    fn may_run(&self, program: &str, context: Context<'_>) -> bool {
        let Some(program) = program_path(program.as_ref(), context.invocation) else {
            return false;
        };
        let timed = self.timed.templates().filter(|template| template.rights == Rights::EXEC);
        self.denial(&program, Access::Exec).is_none()
            || timed.flat_map(|it| &it.places).any(|place| program.starts_with(&place.path))
    }

    /// A repository may have come from anyone, so what it names must look like what it is said to be.
    fn add_ignore_files(&mut self, repository: &Repository, context: Context<'_>) {
        let home = &context.invocation.home;
        let local = repository.settings(home);
        let keys = ["core.excludesfile", "core.attributesfile"];
        let named = keys.iter().flat_map(|key| repository.paths(&local, key, home));
        for file in named.filter_map(|file| paths::resolve(&file)) {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            let fits = ["ignore", "exclude", "attributes"].iter().any(|word| name.contains(word));
            if fits && file.is_file() && !file.starts_with(&repository.work_tree) {
                self.rules.files.add(&file, Effect::Runtime, Rights::READ);
            }
        }
    }

    /// The denials by name know only a repository that is called `.git`.
    fn protect_unnamed(&mut self, repository: &Repository, disk: &mut Snapshot) {
        let common = &repository.common;
        if is_protected_by_name(common) {
            return;
        }
        let linked = fs::read_dir(common.join("worktrees")).into_iter().flatten().flatten();
        for folder in linked.map(|entry| entry.path()).chain([common.clone()]) {
            for name in GIT_CODE_NAMES.iter().chain(&["modules"]) {
                self.deny(disk, &folder.join(name), Denial::GitSettings, Rights::WRITE);
            }
        }
    }

    fn follow_work_trees(&mut self) {
        let marks = self.rules.files.marks().into_iter();
        let lifelong = marks.filter_map(|(path, mark)| match &mark.effect {
            Effect::Grant { rule, .. } if mark.rights != Rights::EXEC => {
                Some((in_repository(&path)?, rule.clone(), mark.rights))
            }
            _ => None,
        });
        for (path, rule, rights) in lifelong.collect::<Vec<_>>() {
            self.rules.files.add(&path, Effect::Grant { rule, named: false }, rights);
        }
        let templates = self.timed.sections.iter_mut().flat_map(|it| &mut it.templates);
        for template in templates.filter(|it| it.rights != Rights::EXEC && it.argument.is_none()) {
            let found: Vec<_> =
                template.places.iter().filter_map(|it| in_repository(&it.path)).collect();
            template.places.extend(found.into_iter().map(|path| Place { path, named: false }));
        }
        self.timed.follows_work_trees = true;
    }

    fn add_hooks_and_filters(&mut self, repositories: &[Repository], context: Context<'_>) {
        let (settings, home) = (&context.runtime.git, &context.invocation.home);
        let (mut runnable, mut programs) = (Vec::new(), settings.programs.clone());
        for folder in &settings.hooks {
            runnable.extend(with_link_targets(folder));
        }
        for repository in repositories {
            let Repository { work_tree, common, .. } = repository;
            let local = repository.settings(home);
            let mut named = repository.paths(&local, "core.hookspath", home);
            named.extend(settings.relative_hooks.iter().map(|folder| work_tree.join(folder)));
            named.push(common.join("hooks"));
            // Its own settings reach nothing outside it, but programs on `PATH`.
            let (paths, names): (Vec<_>, Vec<_>) =
                local.programs().partition(|word| word.as_encoded_bytes().contains(&b'/'));
            named.extend(paths.iter().map(|path| work_tree.join(path)));
            programs.extend(names);
            let found = named.iter().flat_map(|path| with_link_targets(path));
            let is_inside =
                |path: &PathBuf| path.starts_with(work_tree) || path.starts_with(common);
            runnable.extend(found.filter(|path| is_inside(path) && path != work_tree));
        }
        programs.sort();
        programs.dedup();
        for name in programs {
            // The system's programs are for the policy to grant.
            if program_path(&name, context.invocation).is_some_and(|path| !system::covers(&path))
                && let Some((exec, read)) = program_files(&name, context.invocation)
            {
                runnable.extend(exec.iter().filter_map(|path| paths::resolve(path)));
                for path in read.iter().filter_map(|path| paths::resolve(path)) {
                    self.rules.files.add(&path, Effect::Runtime, Rights::VIEW);
                }
            }
        }
        for path in runnable {
            self.rules.files.add(&path, Effect::Runtime, Rights::VIEW | Rights::EXEC);
        }
    }
}

/// For the work trees that a call or the client's roots name.
pub(super) fn follow_work_trees(held: &mut Held) {
    let wide = |lease: &&Lease| lease.kind != LeaseKind::Parent && lease.rights != Rights::EXEC;
    let followed = held.leases.iter().filter(wide).filter_map(|lease| {
        let path = in_repository(&lease.path).filter(|path| is_protected_by_name(path))?;
        Some(Lease { path, kind: LeaseKind::Tree, ..lease.clone() })
    });
    for lease in followed.collect::<Vec<_>>() {
        if !held.leases.contains(&lease) {
            held.leases.push(lease);
        }
    }
}

/// Gives git the settings that no file in the private home can hold.
pub(super) fn add_parameters(context: Context<'_>, env: &mut BTreeMap<OsString, OsString>) {
    let nearby = context.identity.path_args.iter().chain([&context.runtime.cwd]);
    let mut all = repositories(context);
    all.extend(nearby.filter_map(|path| Repository::around(&paths::resolve(path)?)));
    all.dedup();
    let settings = all.iter().map(|repository| repository.settings(&context.invocation.home));
    let local: Vec<_> = settings.flat_map(|local| local.entries).collect();
    context.runtime.git.add_parameters(&local, env);
}

/// The repositories that the policy's paths are in.
fn repositories(context: Context<'_>) -> Vec<Repository> {
    let sections = context.policy.sections.iter();
    let grants = sections.flat_map(|section| section.read.iter().chain(&section.write));
    let specs = grants.flat_map(|grant| places::specs(&grant.value));
    let mut paths: Vec<_> = specs.flat_map(|spec| places::written(spec, context)).collect();
    paths.sort();
    paths.dedup();
    let real = paths.iter().filter_map(|path| paths::resolve(path));
    let mut found: Vec<_> = real.filter_map(|path| Repository::at(&path)).collect();
    found.dedup();
    found
}

/// Where the data is that `path` would hold if it were in an ordinary work tree: the whole
/// repository for the work tree or its `.git`, and a part for `.git/PART`.
fn in_repository(path: &Path) -> Option<PathBuf> {
    let mark = path.ancestors().find(|part| part.ends_with(".git"));
    let repository = Repository::at(mark.map_or(Some(path), Path::parent)?)?;
    let part = mark.map_or(Path::new(""), |mark| path.strip_prefix(mark).unwrap_or(path));
    let is_elsewhere = repository.common != repository.work_tree.join(".git");
    is_elsewhere.then(|| repository.common.join(part).components().collect())
}

fn is_protected_by_name(path: &Path) -> bool {
    path.iter().any(|name| name == ".git")
}

/// The real form of a path that exists, and of the files that links in it lead to.
fn with_link_targets(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let links = entries.filter(|entry| entry.is_symlink() && entry.is_file());
    links.chain([path.to_owned()]).filter_map(|path| path.canonicalize().ok()).collect()
}
