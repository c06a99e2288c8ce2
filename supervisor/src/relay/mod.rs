//! One run of a server: prepares it, starts it confined, relays its messages and logs what it does.

mod advice;
mod binding;
pub mod explain;
mod export;
mod given;
mod install;
mod journal;
mod serve;
pub mod setup;
mod signals;
mod watcher;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use mcpbox_policy::OnLowTrust;
use nix::unistd::geteuid;

use crate::audit::record::{Event, RunEnd, RunStart};
use crate::audit::{Log, LogOptions};
use crate::egress::Proxies;
use crate::engine::{Choice, Engine, Plan};
use crate::grants::{Role, environment};
use crate::inspect::trust::Trust;
use crate::inspect::{Inspector, Profile, RecentCalls, low_trust_warning};
use crate::pump::stderr;
use crate::redact::{Redactor, secret_arguments, secret_values};
use crate::sandbox::private::{PrivateFolders, state_folder};
use crate::sandbox::runtime::{self, Runtime};
use crate::sandbox::tree::Exit;
use crate::settings::Settings;
use advice::Advice;
use journal::Journal;
use setup::{Request, Setup};
use signals::Signals;

/// mcpbox's own failure, as `env` and `timeout` report theirs.
pub const OWN_FAILURE: i32 = 125;

/// The command of mcpbox's own that is this run's client.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Behind {
    Call,
    Serve,
}

pub struct Options {
    pub request: Request,
    pub engine: Choice,
    pub best_effort: bool,
    pub identity: Option<String>,
    pub footer: bool,
    pub survey: bool,
    pub behind: Option<Behind>,
    pub argv0: Option<OsString>,
    pub events_socket: Option<PathBuf>,
}

/// What every step of a run needs.
struct Run {
    setup: Setup,
    engine: Engine,
    folders: PrivateFolders,
    data: install::Keeper,
    proxies: Proxies,
    /// The server's trust is low, and its policy then keeps its secret variables from it.
    withholds_secrets: bool,
    best_effort: bool,
    /// What the job gave as the program's name, in place of its path.
    argv0: Option<OsString>,
}

/// Runs a server to its end, and returns the status to exit with.
pub fn exec(options: Options) -> i32 {
    crate::tasks::run(supervise(options)).unwrap_or_else(|error| {
        say(&format!("{error:#}"));
        stderr().flush();
        failure_status(&error)
    })
}

async fn supervise(options: Options) -> Result<i32> {
    let mut setup = Setup::new(options.request)?;
    let attendance = setup.job.as_ref().map(|job| job.attend(&setup.identity.id)).transpose()?;
    let settings = Settings::load(&setup.dirs)?;
    let state = state_folder(&setup.dirs.state)?;
    setup.dirs.state.clone_from(&state);
    crate::audit::make_room(&state, &setup.identity.id, &settings.log);
    let engine = Engine::select(options.engine, setup.daemon.as_ref());
    setup.daemon_problem.iter().filter(|_| engine.is_err()).for_each(|problem| say(problem));
    let engine = engine?;
    crate::baseline::admit(&setup.policy.policy, engine.rank(), setup.identity.address.as_deref())?;
    let folders = PrivateFolders::create(&state, &setup.identity.key, setup.account.as_ref())?;
    let proxies = Proxies::configured(&setup.invocation.env, &settings.network);
    let (pins, trust) = (setup.pins()?, Trust::open(setup.owner())?);
    let low_trust = low_trust_warning(&setup.identity.id, &trust);
    let on_low_trust = setup.policy.policy.on_low_trust.as_ref().map(|key| key.value);
    let withholds_secrets =
        low_trust.is_some() && on_low_trust == Some(OnLowTrust::WithholdSecrets);
    let run = Run {
        setup,
        engine,
        folders,
        data: install::Keeper::default(),
        proxies,
        withholds_secrets,
        best_effort: options.best_effort,
        argv0: options.argv0,
    };
    let mut signals = Signals::catch()?;

    // The policy is judged before anything is installed, so that a bad one costs no download.
    let installing = install::needed(&run)?;
    let runtime = if installing { Runtime::default() } else { run.discover()? };
    let plan = run.plan(&runtime)?;
    let mut warnings = run.warnings(&runtime, &plan);
    warnings.extend(low_trust);
    warnings.extend(withholds_secrets.then(|| "its secret variables are withheld".to_owned()));
    let taps = export::taps(run.setup.daemon.as_ref(), &settings, &mut warnings)?;
    warnings.iter().for_each(|warning| say(warning));

    let mut secrets = secret_values(&run.environment(&runtime));
    secrets.extend(secret_arguments(&run.setup.invocation.command));
    let log = Log::create(LogOptions {
        state_dir: &state,
        server: &run.setup.identity.id,
        settings: &settings,
        events_socket: options.events_socket.as_deref(),
        taps,
        secrets: secrets.iter().map(|(_, value)| value.clone()).collect(),
    })?;
    attendance.iter().for_each(|attendance| attendance.has_log());
    let start = run.describe(&runtime, &plan, options.identity.clone(), warnings);
    let profile = Profile {
        server: &run.setup.identity.id,
        identity: options.identity.as_deref(),
        policy: &run.setup.policy.policy,
        policy_name: &run.setup.policy.name,
        settings: &settings,
        footer: options.footer.then(|| enforced(&start)),
        survey: options.survey,
        is_behind_gateway: options.behind.is_some(),
        recent_calls: (options.behind == Some(Behind::Call))
            .then(|| RecentCalls::of(run.setup.owner())),
    };
    let mut inspector =
        Inspector::new(profile, &log, pins, trust, Redactor::new(secrets)).sharing_masks_in(&state);
    log.record(SystemTime::now(), Event::RunStart(Box::new(start)));
    let advice = Advice::new(&run.setup.policy.policy, run.engine.is_gated());
    let mut journal = Journal::new(&log, plan.grants.mode, advice);

    let outcome = async {
        if !installing {
            return serve::serve(&run, &runtime, plan, &mut journal, &mut inspector, &mut signals)
                .await;
        }
        if let Some(signal) = install::install(&run, &mut journal, &mut signals).await? {
            return Ok(Exit::Signal(signal as i32));
        }
        let runtime = run.discover()?;
        runtime.notes.iter().for_each(|note| say(note));
        let plan = run.plan(&runtime)?;
        serve::serve(&run, &runtime, plan, &mut journal, &mut inspector, &mut signals).await
    }
    .await;

    run.data.put_away();
    journal.write_all();
    let trust = inspector.finish();
    let end = RunEnd {
        status: outcome.as_ref().map_or_else(failure_status, |exit| exit.status()),
        signal: if let Ok(Exit::Signal(signal)) = outcome { Some(signal) } else { None },
        error: outcome.as_ref().err().map(|error| format!("{error:#}")),
        total_calls: journal.total_calls,
        blocked: journal.blocked,
        runtime: journal.runtime,
    };
    if end.blocked > 0 && end.status != 0 {
        say(&format!("operations were blocked: see `mcpbox log --run {}`", log.run_id()));
    }
    log.record(SystemTime::now(), Event::RunEnd(end));
    log.close();
    let finished = log.finish();
    if let Err(error) = trust.finish() {
        say(&format!("{error:#}"));
    }
    let exit = outcome?;
    finished.map(|()| exit.status())
}

impl Run {
    fn discover(&self) -> Result<Runtime> {
        let mut runtime = self.find_runtime()?;
        // Behind a launcher it is another program that starts, under its own name.
        let is_direct = runtime.argv.get(1..) == self.setup.invocation.command.get(1..);
        if let (Some(name), Some(first), true) = (&self.argv0, runtime.argv.first_mut(), is_direct)
        {
            first.clone_from(name);
        }
        Ok(runtime)
    }

    fn find_runtime(&self) -> Result<Runtime> {
        let invocation = &self.setup.invocation;
        if self.engine.landlock_abi.is_none() {
            return setup::unconfined(invocation);
        }
        let mut runtime = runtime::discover(invocation, &self.folders.paths)?;
        runtime.notes.extend(self.data.bring(self)?);
        Ok(runtime)
    }

    fn plan(&self, runtime: &Runtime) -> Result<Plan> {
        let context = self.setup.context(runtime, &self.folders.paths, Role::Server);
        let mut plan = Plan::new(&self.engine, context, self.best_effort)?;
        if self.engine.landlock_abi.is_some() {
            let mut home = self.folders.home(&self.setup.invocation);
            for (name, contents) in runtime::home_files(&self.setup.invocation) {
                if let Err(error) = home.write(&name, &contents) {
                    say(&format!("cannot write {} in the private home: {error:#}", name.display()));
                }
                home.supplied.push(name);
            }
            plan.warnings.extend(plan.grants.link_home(home));
        }
        Ok(plan)
    }

    fn warnings(&self, runtime: &Runtime, plan: &Plan) -> Vec<String> {
        let all = self
            .setup
            .daemon_problem
            .iter()
            .chain(&self.setup.notes)
            .chain(&self.engine.missing)
            .chain(&runtime.notes)
            .chain(&plan.warnings);
        all.cloned().chain(self.proxies.warning().map(Into::into)).collect()
    }

    fn environment(&self, runtime: &Runtime) -> BTreeMap<OsString, OsString> {
        let mut env = environment(self.setup.context(runtime, &self.folders.paths, Role::Server));
        for value in env.values_mut().filter(|value| *value == self.folders.paths.tmp.as_os_str()) {
            *value = self.folders.short_tmp().into();
        }
        if self.withholds_secrets {
            for (name, _) in secret_values(&env) {
                env.remove(&OsString::from(name));
            }
        }
        env
    }

    fn describe(
        &self,
        runtime: &Runtime,
        plan: &Plan,
        identity: Option<String>,
        warnings: Vec<String>,
    ) -> RunStart {
        let Setup { invocation, policy, account, .. } = &self.setup;
        let text = crate::text::lossless;
        let system = nix::sys::utsname::uname().ok();
        RunStart {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            command: invocation.command.iter().map(|word| text(word)).collect(),
            cwd: text(invocation.cwd.as_os_str()),
            host: system.map(|system| text(system.nodename())).unwrap_or_default(),
            kernel: system.map(|system| text(system.release())).unwrap_or_default(),
            uid: account.as_ref().map_or_else(geteuid, |account| account.user.uid).as_raw(),
            pid: std::process::id(),
            identity,
            job: self.setup.job.as_ref().map(|job| job.id.clone()).or_else(crate::job::label),
            policy: policy.name.clone(),
            policy_hash: policy.hash.clone(),
            baseline_hash: policy.policy.baseline.hash.clone(),
            daemon: self.setup.daemon.is_some(),
            mode: format!("{:?}", plan.grants.mode).to_lowercase(),
            engine: self.engine.name().to_owned(),
            recorder: self.engine.recorder().to_owned(),
            gate: self.engine.gate().to_owned(),
            landlock_abi: self.engine.landlock_abi.unwrap_or(0),
            warnings,
            given: self.given(runtime),
        }
    }
}

/// What a footer says is enforced.
fn enforced(start: &RunStart) -> String {
    let RunStart { mode, landlock_abi, gate, recorder, .. } = start;
    match (landlock_abi, &**gate) {
        (0, _) => format!("mode {mode}; not confined"),
        (_, "none") => {
            format!("mode {mode}; Landlock and seccomp, with no gate, so grants are held for life")
        }
        _ => format!("mode {mode}; Landlock and seccomp, gate {gate}, recorder {recorder}"),
    }
}

/// Tells the user, on stderr.
fn say(message: &str) {
    for (index, line) in message.lines().enumerate() {
        stderr().say(&format!("{}{line}", if index == 0 { "mcpbox: " } else { "" }));
    }
}

fn failure_status(error: &anyhow::Error) -> i32 {
    if let Some(error) = error.downcast_ref::<runtime::Error>() {
        return error.exit_status().into();
    }
    error.downcast_ref::<serve::CannotRun>().map_or(OWN_FAILURE, serve::CannotRun::status)
}
