//! A policy made concrete for one launch: paths resolved, the runtime and built-in denials added.

pub mod arguments;
mod database;
mod denials;
mod endpoints;
mod environment;
mod git;
mod granter;
mod home;
mod links;
mod named;
pub mod network;
pub mod passed;
pub mod places;
mod privacy;
mod projects;
pub mod shared;
pub mod timed;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use mcpbox_base::dirs::Dirs;
use mcpbox_decide::files::{Access, Effect, Rights, Target, TargetKind};
use mcpbox_decide::{Decision, Denial, Mode, Rules};
use mcpbox_policy::denials::file_rules;
use mcpbox_policy::{Grant, Origin, PathSpec, Policy, Scope, Section, Sourced, builtin};
use mcpbox_runtimes::container::Mounts;
use mcpbox_runtimes::{Identity, Invocation, Private, Runtime};
use mcpbox_sandbox::paths::{self, Snapshot};

use crate::api::Api;
use crate::limits::Wanted;
pub use environment::environment;
pub use granter::{Granter, Pending, RESOLVE_LIMIT, Worker};
use network::NetTemplates;
use passed::Passed;
use places::Place;
pub use privacy::is_of_default;
use timed::{Template, Timed, TimedSection};

/// A zero in either turns them off.
const USER_NAMESPACES: [&str; 2] =
    ["/proc/sys/user/max_user_namespaces", "/proc/sys/kernel/unprivileged_userns_clone"];

/// Everything that a policy's meaning depends on.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub policy: &'a Policy,
    pub policy_files: &'a [PathBuf],
    pub dirs: &'a Dirs,
    /// Every home whose secrets are denied.
    pub homes: &'a [PathBuf],
    pub invocation: &'a Invocation,
    pub identity: &'a Identity,
    pub runtime: &'a Runtime,
    pub private: &'a Private,
    pub role: Role,
    /// Set for a server in a container.
    pub mounts: Option<&'a Mounts>,
    /// The hosts and ports that an installer may reach.
    pub registries: &'a [(String, u16)],
    /// What it may not even read in the launcher cache.
    pub closed: &'a [PathBuf],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Server,
    /// npm or uv, filling the launcher cache. It gets none of the policy's files.
    Installer,
}

/// A rule that this launch does not enforce as written.
#[derive(Clone, Debug)]
pub struct Gap {
    pub origin: Origin,
    pub problem: String,
}

pub struct Grants {
    pub rules: Rules,
    pub timed: Timed,
    /// The folder that remembers which files the server made.
    pub markers: PathBuf,
    pub passed: Passed,
    pub api: Arc<Api>,
    /// Why it is tainted from its first instruction, if it is.
    pub taint: Option<String>,
    projects: projects::Projects,
    /// Set by [`Self::link_home`].
    home: Option<home::LinkedHome>,
    pub gaps: Vec<Gap>,
    /// Rules that are enforced, but probably not what their author meant.
    pub notes: Vec<String>,
}

impl Grants {
    /// Without a gate, every grant is held for life.
    pub fn new(context: Context<'_>, gated: bool) -> Self {
        let mode = context.policy.mode.as_ref().map_or(Mode::Enforce, |mode| mode.value);
        let cwd = paths::resolve(&context.runtime.cwd).unwrap_or_else(|| "/".into());
        let (home, served) = (context.dirs.home.clone(), context.identity.path_args.clone());
        let timed =
            Timed { cwd, home, served, mounts: context.mounts.cloned(), ..Timed::default() };
        let passed =
            if context.role == Role::Server { Passed::of(context) } else { Passed::default() };
        let (files, network) = (file_rules(), network::lifelong(context, &passed));
        let limits = Wanted::default().for_sandbox(gated);
        let rules =
            Rules { mode, files, network, limits, cwd: timed.cwd.clone(), ..Rules::default() };
        // Apart, so that nothing passes from an installer to the server.
        let markers = if context.role == Role::Server { "made-v1" } else { "installer-made-v1" };
        let markers = context.private.home.with_file_name(markers);
        let projects = projects::Projects::new(&timed.home, &context.runtime.git.relative_hooks);
        let (api, taint, home, gaps, notes) = Default::default();
        let mut grants =
            Self { rules, timed, markers, passed, api, taint, projects, home, gaps, notes };
        let disk = &mut Snapshot::default();
        if gated {
            grants.rules.targets = shared::targets(disk);
        }
        for name in shared::trusted_names(disk) {
            grants.rules.files.add(&name, Effect::Quiet, Rights::ALL);
        }
        grants.add_built_in_denials(context, disk);
        grants.add_runtime(context, disk);
        for section in &context.policy.sections {
            section.deny.iter().for_each(|deny| grants.add_deny(context, disk, deny));
        }
        if context.role == Role::Server {
            grants.add_home_probes(&context.invocation.home, disk);
            grants.add_hidden_and_quiet(context, disk, gated);
            for section in &context.policy.sections {
                grants.add_section(context, section, gated);
                section.create.iter().for_each(|it| grants.add_new_names(context, it, gated));
            }
            grants.add_namespaces(context.policy, gated);
            grants.add_limits(context.policy, gated);
            grants.add_api(context, gated);
            grants.add_git(context, disk);
            grants.guard_projects();
            grants.taint = grants.taint_at_launch(gated);
        }
        grants.rules.later = grants.timed.bounds();
        grants
    }

    fn add_runtime(&mut self, context: Context<'_>, disk: &mut Snapshot) {
        let Context { runtime, private, role, .. } = context;
        let run = Rights::VIEW | Rights::EXEC;
        let lists = [
            (&runtime.read, Effect::Runtime, Rights::VIEW),
            (&runtime.list, Effect::RuntimeHere, Rights::LIST),
            (&runtime.exec, Effect::Runtime, run),
            (&runtime.write, Effect::Runtime, Rights::EDIT),
            (&runtime.quiet, Effect::Quiet, Rights::ALL),
            (&runtime.quiet_lists, Effect::QuietHere, Rights::LIST),
        ];
        for (list, effect, rights) in lists {
            for path in list.iter().filter_map(|path| disk.resolve(path)) {
                let secret = self.denial(&path, Access::Read) == Some(Denial::Secrets);
                if secret && role == Role::Installer && effect == Effect::Runtime {
                    let registry = Effect::Grant { rule: "registry".into(), named: true };
                    self.rules.files.add(&path, registry, Rights::VIEW);
                }
                // The private folders get their rights below, and no others.
                if !path.starts_with(&private.launcher) && !path.starts_with(&private.home) {
                    self.rules.files.add(&path, effect.clone(), rights);
                }
            }
        }
        for file in &runtime.steering {
            self.rules.files.add(file, Effect::Deny(Denial::RunsCode), Rights::WRITE);
        }
        let own = Path::new(paths::PROC_SELF);
        self.rules.files.add(own, Effect::Runtime, Rights::VIEW);
        self.rules.files.add(own, Effect::Quiet, Rights::WRITE);
        if role == Role::Installer {
            // uv asks which program started it.
            self.rules.files.add(Path::new("/proc"), Effect::Quiet, Rights::VIEW);
        }
        let own_folders = match role {
            Role::Server => vec![
                (&private.home, Rights::ALL),
                (&private.tmp, Rights::EDIT),
                (&private.launcher, run),
            ],
            Role::Installer => vec![(&private.launcher, Rights::ALL), (&private.tmp, Rights::ALL)],
        };
        for (folder, rights) in own_folders {
            self.rules.files.add(folder, Effect::Private, rights);
        }
    }

    fn add_new_names(&mut self, context: Context<'_>, entry: &Sourced<PathSpec>, gated: bool) {
        if !gated {
            return self.gap(&entry.origin, "without a gate, `create` grants nothing");
        }
        for Place { path, .. } in places::resolved(&entry.value, context) {
            let rule = entry.origin.to_string().into();
            self.rules.targets.push(Target { path, kind: TargetKind::Shared, rule });
        }
    }

    fn add_api(&mut self, context: Context<'_>, gated: bool) {
        let mut api = Api::of(context, &self.passed);
        self.rules.network.permits.extend(api.permits.iter().map(|it| it.value.clone()));
        self.notes.append(&mut api.notes);
        if !gated {
            for origin in api.give_up("this engine has no gate".into()) {
                self.gap(
                    &origin,
                    "without a gate, the server holds its keys, and `http` limits nothing",
                );
            }
        }
        self.api = api.into();
    }

    fn add_limits(&mut self, policy: &Policy, gated: bool) {
        let wanted = Wanted::of(policy);
        self.rules.limits = wanted.for_sandbox(gated);
        if let Some(key) = wanted.processes.filter(|_| !gated) {
            self.gap(&key.origin, "without a gate, processes are not counted");
        }
    }

    /// The last section that speaks of them decides.
    fn add_namespaces(&mut self, policy: &Policy, gated: bool) {
        let key = policy.sections.iter().rev().find_map(|section| section.namespaces.as_ref());
        match key.filter(|key| key.value) {
            Some(key) if !gated => self.gap(&key.origin, "without a gate, namespaces stay refused"),
            Some(_) => {
                self.rules.has_namespaces = true;
                let is_off = |file| std::fs::read(file).is_ok_and(|value| value == b"0\n");
                self.notes.extend(USER_NAMESPACES.into_iter().find(|it| is_off(*it)).map(|file| {
                    format!(
                        "this host allows no user namespaces, so Chrome needs its setuid helper, \
                         which gains nothing in a sandbox: raise {file}, or give --no-sandbox"
                    )
                }));
                for map in ["uid_map", "gid_map", "setgroups"] {
                    let map = Path::new(paths::PROC_SELF).join(map);
                    self.rules.files.add(&map, Effect::Runtime, Rights::EDIT);
                }
            }
            None => {}
        }
    }

    fn add_section(&mut self, context: Context<'_>, section: &Section, gated: bool) {
        let lists = [
            (&section.read, Rights::VIEW),
            (&section.write, Rights::EDIT),
            (&section.exec, Rights::EXEC),
        ];
        let mut templates = Vec::new();
        for (list, rights) in lists {
            self.rules.is_revocable |= section.is_approval && !list.is_empty();
            let list: Vec<_> = list.iter().filter(|grant| self.may_have(grant, gated)).collect();
            let each = list.into_iter().flat_map(|grant| {
                let mut template = self.template(context, grant, rights);
                template.checkout = section.checkout && rights == Rights::EDIT;
                let viewed = places::take_read_only(&mut template, &grant.value, context);
                [template].into_iter().chain(viewed).map(move |template| (grant, template))
            });
            for (grant, mut template) in each.collect::<Vec<_>>() {
                let rights = template.rights;
                if !gated {
                    self.hold_without_gate(&section.scope, &template, &grant.origin);
                    continue;
                }
                template.project.retain(|_| rights != Rights::EXEC);
                if rights == Rights::EXEC && !std::mem::take(&mut template.roots).is_empty() {
                    self.gap(&grant.origin, "`exec` cannot follow ${roots}: name the folder");
                }
                if section.scope == Scope::Server {
                    for place in std::mem::take(&mut template.places) {
                        self.hold(&place, rights, &grant.origin);
                    }
                }
                for place in &template.places {
                    self.rules.files.add(&place.path, Effect::Anchor, rights);
                }
                if !template.places.is_empty() || template.follows_roots() {
                    templates.push(template);
                }
            }
        }
        let scope = section.scope.clone();
        // What [server] grants on the network is held for life.
        let network = if scope == Scope::Server {
            Default::default()
        } else {
            NetTemplates::of(section, context, &self.passed)
        };
        let is_addition = section.is_addition;
        self.timed.sections.push(TimedSection { scope, is_addition, templates, network });
    }

    fn template(
        &mut self,
        context: Context<'_>,
        grant: &Sourced<Grant<PathSpec>>,
        rights: Rights,
    ) -> Template {
        let (argument, specs) = match &grant.value {
            Grant::Plain(spec) => (None, std::slice::from_ref(spec)),
            Grant::Bound { arg, under } => (Some(arg.clone()), &under[..]),
        };
        let rule = grant.origin.to_string().into();
        let (places, roots, project, checkout) = Default::default();
        let mut template = Template { rights, rule, argument, places, roots, project, checkout };
        for spec in specs {
            match spec {
                PathSpec::Roots { suffix } => template.roots.push(suffix.clone()),
                _ => template.places.extend(self.places(context, spec, rights, &grant.origin)),
            }
            if let PathSpec::Project { suffix } = spec {
                template.project.push(suffix.clone());
            }
        }
        if privacy::is_of_default(&grant.origin) && rights != Rights::EXEC {
            self.drop_too_wide(&mut template, context);
        }
        template
    }

    /// Landlock alone has one set of rights for life, over paths that exist at the launch.
    fn hold_without_gate(&mut self, scope: &Scope, template: &Template, origin: &Origin) {
        if *scope != Scope::Server {
            self.gap(origin, "without a gate, grants for a call or for start-up are held for life");
        }
        if !template.roots.is_empty() {
            self.gap(origin, "without a gate, the client's roots grant nothing");
        }
        let rights = template.rights;
        for place in &template.places {
            let path = place.path.display();
            let writes_file = rights.includes(Rights::WRITE) && !place.path.is_dir();
            let folder = place.path.parent().filter(|folder| folder.is_dir());
            // A server cannot save its own store without making another file beside it.
            let is_argument =
                self.timed.served.iter().any(|it| paths::resolve(it).as_ref() == Some(&place.path));
            let is_store =
                !place.named && (!is_argument || !database::journals(&place.path).is_empty());
            let needs_folder =
                is_store && origin.built_in && builtin::is_in_catalog(&origin.source);
            if let Some(folder) = folder.filter(|_| writes_file && needs_folder) {
                let problem = format!("without a gate, all of {} is writable", folder.display());
                self.gap(origin, &problem);
                self.hold(&Place { path: folder.into(), named: false }, rights, origin);
            } else if place.path.exists() {
                self.hold(place, rights, origin);
            } else if writes_file {
                self.gap(origin, &format!("without a gate, {path} must exist to be granted"));
            }
        }
    }

    fn hold(&mut self, place: &Place, rights: Rights, origin: &Origin) {
        let rule: Arc<str> = origin.to_string().into();
        let effect = Effect::Grant { rule: rule.clone(), named: place.named };
        if rights != Rights::EXEC && !place.path.is_dir() {
            for journal in database::journals(&place.path) {
                self.rules.files.add(&journal, effect.clone(), rights);
            }
        }
        self.rules.files.add(&place.path, effect, rights);
        if let Some(folder) = place.path.parent().filter(|_| rights == Rights::EDIT)
            && !place.path.is_dir()
        {
            // SQLite and others try to open the folder to flush it, and do without.
            self.rules.files.add(folder, Effect::QuietHere, Rights::LIST);
            let target = Target { path: place.path.clone(), kind: TargetKind::File, rule };
            self.rules.targets.push(target);
        }
        let access = if rights == Rights::EDIT { Access::Metadata } else { Access::Read };
        if let Some(denial) =
            self.denial(&place.path, access).filter(|it| *it > Denial::GitSettings)
        {
            let (path, reason) = (place.path.display(), denial.reason());
            self.notes.push(format!("{origin}: {path} stays denied, because {reason}"));
        }
    }

    /// What `spec` names. A program also gets the files that it needs in order to start.
    fn places(
        &mut self,
        context: Context<'_>,
        spec: &PathSpec,
        rights: Rights,
        origin: &Origin,
    ) -> Vec<Place> {
        if rights != Rights::EXEC {
            return places::resolved(spec, context);
        }
        let (programs, libraries) = places::programs(spec, context);
        if let (PathSpec::Program(name), true, false) = (spec, programs.is_empty(), origin.built_in)
        {
            self.notes.push(format!("{origin}: no program named {name:?} is on PATH"));
        }
        for path in programs.iter().map(|program| &program.path).chain(&libraries) {
            // A folder of the user's may hold more than programs, so its reads are not summarised.
            let effect = match self.denial(path, Access::Read) {
                None => continue,
                Some(_) if libraries.contains(path) || !path.is_dir() => Effect::Runtime,
                Some(_) => Effect::Grant { rule: origin.to_string().into(), named: false },
            };
            self.rules.files.add(path, effect, Rights::VIEW);
        }
        programs
    }

    fn denial(&self, path: &Path, access: Access) -> Option<Denial> {
        match self.rules.files.decide(path, access, []) {
            Decision::Denied(denial) => Some(denial),
            _ => None,
        }
    }

    fn gap(&mut self, origin: &Origin, problem: &str) {
        self.gaps.push(Gap { origin: origin.clone(), problem: problem.to_owned() });
    }
}
