//! What is known of a server before anything is started: who it is, and under which policy.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use mcpbox_base::dirs::{self, Dirs};
use mcpbox_daemon::Daemon;
use mcpbox_egress::proxy::settings::ProxySettings;
use mcpbox_inspect::pins::{Owner, Pins};
use mcpbox_policy::{OnChange, Origin, Policy, Section, Sourced, builtin};
use mcpbox_runtimes::container::Container;
use mcpbox_runtimes::{Command, Identity, Invocation, Private, Runtime};
use mcpbox_sandbox::account::Account;
use mcpbox_sandbox::paths;

use crate::approvals::Approvals;
use crate::approvals::offer::Offers;
use crate::baseline;
use crate::control::DESCRIPTOR_VARIABLE;
use crate::grants::{Context, Role};
use crate::job::Membership;
use crate::policy_file::{self, Flags, Loaded};
use crate::remote::Remote;

#[derive(Default)]
pub struct Request {
    /// The folder and the variables that another process started it with. Nothing is then stored.
    pub elsewhere: Option<(PathBuf, BTreeMap<OsString, OsString>)>,
    pub command: Vec<OsString>,
    /// In place of a command.
    pub remote: Option<Remote>,
    pub name: Option<String>,
    pub policy: Option<String>,
    pub flags: Flags,
    pub user: Option<String>,
    pub is_confined: bool,
}

pub struct Setup {
    pub dirs: Dirs,
    pub invocation: Invocation,
    pub identity: Identity,
    pub policy: Loaded,
    pub account: Option<Account>,
    pub container: Option<Container>,
    pub job: Option<Membership>,
    pub daemon: Option<Daemon>,
    /// Why a daemon that seems to be there is not used.
    pub daemon_problem: Option<String>,
    /// Warnings of one line each.
    pub notes: Vec<String>,
    pub homes: Vec<PathBuf>,
    /// A variable that the server's script would hand it, and that its policy does not pass.
    pub withheld: Option<String>,
    /// What `--policy` chose, and the flags that add to it.
    choice: Option<String>,
    flags: Flags,
    is_elsewhere: bool,
}

impl Setup {
    pub fn new(request: Request) -> Result<Self> {
        let own_dirs = Dirs::from_env()?;
        let job = Membership::find(&own_dirs)?;
        let dirs = job.as_ref().map_or(&own_dirs, |job| &job.dirs).clone();
        let is_elsewhere = request.elsewhere.is_some();
        let (cwd, env) = match request.elsewhere {
            Some(given) => given,
            None => {
                let cwd = std::env::current_dir().context("cannot find the working directory")?;
                (cwd, std::env::vars_os().collect())
            }
        };
        let flags = Flags { folder: Some(cwd.clone()), ..request.flags };
        let mut invocation =
            Invocation { command: request.command, cwd, env, home: own_dirs.home.clone() };
        invocation.env.remove(OsStr::new(DESCRIPTOR_VARIABLE));
        if let Some(job) = &job {
            job.hide_stand_ins(&mut invocation);
        }
        let name = request.name.as_deref();
        let mut identity = match &request.remote {
            Some(remote) => {
                remote.put_bridge_in(&mut invocation, name, &dirs.state);
                Identity::of_remote(&remote.address(), &remote.shown(), name)?
            }
            None => mcpbox_runtimes::identify(&invocation, name)?,
        };
        let has_policy = |id: &str| has_policy(&dirs, job.as_ref(), id);
        let notes = Vec::from_iter(identity.inherit(&invocation, &dirs.state, has_policy)?);
        let account = request.user.as_deref().map(Account::find).transpose()?.flatten();
        let container =
            Container::of(&Command::unwrapped(&invocation)).filter(|_| request.is_confined);
        let container = container.transpose().map_err(|why| {
            anyhow!("cannot confine this container: {why}. `--engine none` still checks and logs its calls")
        })?;
        if let Some(Container { mounts, variables, .. }) = &container {
            ensure!(account.is_none(), "give --user to the container's engine, and not to mcpbox");
            identity.path_args = mounts.0.iter().map(|it| it.host.clone()).collect();
            let read_only = mounts.0.iter().filter(|it| it.is_read_only);
            identity.read_only_args = read_only.map(|it| it.host.clone()).collect();
            // The engine's other variables are not the server's, whatever its policy would pass.
            invocation.env.retain(|name, _| ProxySettings::is_variable(name));
            invocation.env.extend(variables.clone());
        }

        let mut homes = vec![dirs.home.clone(), own_dirs.home];
        homes.extend(dirs::account_home());
        homes.extend(account.iter().map(|account| account.user.dir.clone()));
        homes.dedup();

        let found = Daemon::find();
        let daemon_problem = found.as_ref().err().map(|error| format!("{error:#}"));
        let daemon = found.unwrap_or(None);
        let (policy, choice) = (Loaded::default(), request.policy);
        let mut setup = Self {
            dirs,
            invocation,
            identity,
            policy,
            account,
            container,
            job,
            daemon,
            daemon_problem,
            notes,
            homes,
            withheld: None,
            choice,
            flags,
            is_elsewhere,
        };
        let (mut policy, note) = setup.load_policy()?;
        setup.notes.extend(note);
        if !is_elsewhere {
            setup.identity.check_copy(&setup.dirs.state, policy.lists(&setup.identity))?;
        }
        let patterns = || policy.policy.sections.iter().flat_map(|it| &it.env).map(|it| &it.value);
        let is_passed = |name: &&String| {
            patterns().any(|it| {
                it == *name || it.strip_suffix('*').is_some_and(|it| name.starts_with(it))
            })
        };
        setup.withheld = setup.identity.expanded.iter().find(|name| !is_passed(name)).cloned();
        policy.policy.baseline = baseline::current(setup.daemon.as_ref(), &setup.homes)?;
        Ok(Self { policy, ..setup })
    }

    /// The server's policy as its files now are, with its approvals and without the baseline. The
    /// text says why a file that might be thought its own is not.
    pub fn load_policy(&self) -> Result<(Loaded, Option<String>)> {
        let Self { dirs, identity, job, flags, .. } = self;
        let load = |choice: Option<&str>| match job {
            Some(job) => job.policy(choice, identity, flags),
            None => {
                policy_file::load(dirs, choice, &identity.id, identity.catalog.as_deref(), flags)
            }
        };
        let bind = |policy: &Loaded| policy.bind(dirs, identity, !self.is_elsewhere);
        let (mut policy, mut note) = (load(self.choice.as_deref())?, None);
        if self.choice.is_none() {
            if let Some(conflict) = bind(&policy)? {
                bail!("{conflict}. If not, give the server another ID with `--name`");
            }
            let own =
                identity.unnamed_id.as_deref().filter(|id| has_policy(dirs, job.as_ref(), id));
            if let Some(id) = own.filter(|_| !Path::new(&policy.name).is_absolute()) {
                let own = load(Some(id))?;
                note = bind(&own)?;
                if note.is_none() {
                    policy = own;
                }
            }
        }
        if identity.is_copy && self.choice.is_none() && builtin::is_in_catalog(&policy.name) {
            // An entry's `[[grants]]` are the shell's variables and the saved logins.
            policy.policy.sections.retain(|section| !section.is_addition);
        }
        match self.approvals() {
            Some(approvals) => policy.policy.sections.extend(approvals.sections()?),
            None => {
                // Nobody is there to review a change, so a job does not work on with one.
                let origin = Origin { source: "guard".into(), line: None, built_in: true };
                policy.policy.on_change.get_or_insert(Sourced { value: OnChange::Deny, origin });
            }
        }
        Ok((policy, note))
    }

    /// Leaves it only what a server needs to list its tools: its variables and its programs.
    pub fn isolate(&mut self) {
        let Policy { sections, credentials, baseline, .. } =
            std::mem::take(&mut self.policy.policy);
        let kept = |Section { scope, env, set_env, exec, .. }| Section {
            scope,
            env,
            set_env,
            exec,
            ..Section::default()
        };
        let keys =
            credentials.into_iter().map(|it| Sourced { value: it.value.name, origin: it.origin });
        let keys = Section { env: keys.collect(), ..Section::default() };
        let sections = sections.into_iter().map(kept).chain([keys]).collect();
        self.policy.policy = Policy { sections, baseline, ..Policy::default() };
    }

    /// A job has none: it gets what its policies say, and no more.
    pub fn approvals(&self) -> Option<Approvals> {
        self.job.is_none().then(|| Approvals::of(&self.dirs, &self.identity.key))
    }

    /// Where a grant can be added. A new file among the policies would replace a built-in one.
    pub fn file_for_grants(&self) -> Option<PathBuf> {
        self.policy.files.first().cloned().or_else(|| Some(self.approvals()?.path))
    }

    pub fn offers(&self, policy: &Policy, gated: bool) -> Offers {
        Offers::new(policy, gated, &self.homes, &self.invocation)
    }

    /// The folders and the runtime that a launch would have, found without making or installing anything.
    pub fn as_if_launched(&self) -> Result<(Private, Result<Runtime, mcpbox_runtimes::Error>)> {
        let state = paths::resolve(&self.dirs.state).context("cannot find the state folder")?;
        let private = Private::of(&state, &self.identity.key, state.join("tmp/run"));
        let runtime = match &self.container {
            Some(container) => Ok(crate::container::engine::outline(container, &self.invocation)),
            None => mcpbox_runtimes::discover(&self.invocation, &private),
        };
        Ok((private, runtime))
    }

    /// For a server that is not installed yet.
    pub fn system_runtime(&self) -> Runtime {
        Runtime { cwd: self.invocation.cwd.clone(), ..mcpbox_runtimes::system::runtime() }
    }

    pub fn pins(&self) -> Result<Pins> {
        let of_job = self.job.as_ref().and_then(|job| job.pins(&self.identity));
        of_job.unwrap_or_else(|| Pins::open(self.owner()))
    }

    /// Whose pins and trust score these are.
    pub fn owner(&self) -> Owner<'_> {
        let Identity { id, key, source, .. } = &self.identity;
        Owner { state: &self.dirs.state, key, id, source: &source.name }
    }

    pub fn context<'a>(
        &'a self,
        runtime: &'a Runtime,
        private: &'a Private,
        role: Role,
    ) -> Context<'a> {
        Context {
            policy: &self.policy.policy,
            policy_files: &self.policy.files,
            dirs: &self.dirs,
            homes: &self.homes,
            invocation: &self.invocation,
            identity: &self.identity,
            runtime,
            private,
            role,
            mounts: self.container.as_ref().map(|it| &it.mounts),
            registries: &[],
            closed: &[],
        }
    }
}

fn has_policy(dirs: &Dirs, job: Option<&Membership>, id: &str) -> bool {
    job.map_or_else(|| dirs.has_policy(id), |job| job.has_policy(id))
}

/// The command as it would run without mcpbox.
pub fn unconfined(invocation: &Invocation) -> Result<Runtime> {
    let name = invocation.command.first().context("no command was given")?;
    let search = invocation.env.get(OsStr::new("PATH"));
    let on_path =
        search.into_iter().flat_map(std::env::split_paths).map(|folder| folder.join(name));
    let program = if name.as_encoded_bytes().contains(&b'/') {
        Some(name.into())
    } else {
        on_path.into_iter().find(|path| path.is_file())
    };
    let not_found = || super::instance::CannotRun(name.into(), std::io::ErrorKind::NotFound.into());
    Ok(Runtime {
        program: program.ok_or_else(not_found)?,
        argv: invocation.command.clone(),
        cwd: invocation.cwd.clone(),
        env: invocation.env.clone(),
        ..Runtime::default()
    })
}
