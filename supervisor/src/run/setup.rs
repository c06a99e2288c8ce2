//! What is known of a server before anything is started: who it is, and under which policy.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use mcpbox_base::dirs::{self, Dirs};
use mcpbox_daemon::Daemon;
use mcpbox_inspect::pins::{Owner, Pins};
use mcpbox_policy::{OnChange, Origin, Sourced};
use mcpbox_runtimes::{Identity, Invocation, Private, Runtime};
use mcpbox_sandbox::account::Account;

use crate::baseline;
use crate::control::DESCRIPTOR_VARIABLE;
use crate::grants::{Context, Role};
use crate::job::Membership;
use crate::policy_file::{self, Flags, Loaded};
use crate::remote::Remote;

#[derive(Default)]
pub struct Request {
    pub command: Vec<OsString>,
    /// In place of a command.
    pub remote: Option<Remote>,
    pub name: Option<String>,
    pub policy: Option<String>,
    pub flags: Flags,
    pub user: Option<String>,
}

pub struct Setup {
    pub dirs: Dirs,
    pub invocation: Invocation,
    pub identity: Identity,
    pub policy: Loaded,
    pub account: Option<Account>,
    pub job: Option<Membership>,
    pub daemon: Option<Daemon>,
    /// Why a daemon that seems to be there is not used.
    pub daemon_problem: Option<String>,
    /// Warnings of one line each.
    pub notes: Vec<String>,
    pub(super) homes: Vec<PathBuf>,
}

impl Setup {
    pub fn new(request: Request) -> Result<Self> {
        let own_dirs = Dirs::from_env()?;
        let job = Membership::find(&own_dirs)?;
        let dirs = job.as_ref().map_or(&own_dirs, |job| &job.dirs).clone();
        let mut invocation = Invocation {
            command: request.command,
            cwd: std::env::current_dir().context("cannot find the working directory")?,
            env: std::env::vars_os().collect(),
            home: own_dirs.home.clone(),
        };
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
        let has_policy = |id: &str| match &job {
            Some(job) => job.has_policy(id),
            None => dirs.has_policy(id),
        };
        let mut notes = Vec::from_iter(identity.inherit(&invocation, &dirs.state, has_policy)?);
        let load = |choice: Option<&str>| match &job {
            Some(job) => job.policy(choice, &identity, &request.flags),
            None => {
                let package = identity.catalog_name();
                policy_file::load(&dirs, choice, &identity.id, package, &request.flags)
            }
        };
        let mut policy = load(request.policy.as_deref())?;
        if request.policy.is_none() {
            if let Some(conflict) = policy.bind(&dirs, &identity)? {
                bail!("{conflict}. If not, give the server another ID with `--name`");
            }
            let own = identity.unnamed_id.as_deref().filter(|id| has_policy(id));
            if let Some(id) = own.filter(|_| !Path::new(&policy.name).is_absolute()) {
                let own = load(Some(id))?;
                match own.bind(&dirs, &identity)? {
                    Some(conflict) => notes.push(conflict),
                    None => policy = own,
                }
            }
        }
        identity.check_copy(&dirs.state, policy.lists(&identity))?;
        if job.is_some() {
            // Nobody is there to review a change, so a job does not work on with one.
            let origin = Origin { source: "guard".into(), line: None, built_in: true };
            policy.policy.on_change.get_or_insert(Sourced { value: OnChange::Deny, origin });
        }
        let account = request.user.as_deref().map(Account::find).transpose()?.flatten();

        let mut homes = vec![dirs.home.clone(), own_dirs.home];
        homes.extend(dirs::account_home());
        homes.extend(account.iter().map(|account| account.user.dir.clone()));
        homes.dedup();

        let found = Daemon::find();
        let daemon_problem = found.as_ref().err().map(|error| format!("{error:#}"));
        let daemon = found.unwrap_or(None);
        // The daemon has the last good one.
        let file = match daemon.as_ref().and_then(|daemon| daemon.welcome.baseline.clone()) {
            None => baseline::read(dirs::SYSTEM_CONFIG.as_ref())?,
            file => file,
        };
        if let Some(file) = file {
            policy.policy.baseline = baseline::parse(&file, &homes)?;
        }
        Ok(Self {
            dirs,
            invocation,
            identity,
            policy,
            account,
            job,
            daemon,
            daemon_problem,
            notes,
            homes,
        })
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
            registries: &[],
        }
    }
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
