//! One run of a server: prepares it, starts it confined, relays its messages and logs what it does.

mod advice;
mod binding;
mod calls;
mod collector;
mod denials;
pub mod explain;
pub mod export;
mod given;
mod install;
mod instance;
mod journal;
mod links;
mod login;
mod privileges;
mod reporter;
pub mod setup;
mod signals;
mod updates;
mod watch;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context as _, Result, anyhow};
use mcpbox_base::dirs::state_folder;
use mcpbox_base::settings::{NetworkSettings, Settings, UpdateSettings};
use mcpbox_base::stderr::{self, say, say_lines};
use mcpbox_base::text::lossless;
use mcpbox_egress::Proxies;
use mcpbox_egress::proxy::settings::ProxySettings;
use mcpbox_inspect::trust::Trust;
use mcpbox_inspect::{Inspector, Profile, RecentCalls, low_trust_warning};
use mcpbox_mask::{Masker, secret_arguments, secret_values};
use mcpbox_mcp::{Params, Session};
use mcpbox_package::Release;
use mcpbox_policy::{Concurrency, OnLowTrust, Policy};
use mcpbox_records::record::{Event, RunEnd, RunStart};
use mcpbox_records::{Log, LogOptions};
use mcpbox_runtimes::Runtime;
use mcpbox_runtimes::inventory::Inventory;
use mcpbox_runtimes::launcher::Occasion;
use mcpbox_runtimes::private::PrivateFolders;
use mcpbox_sandbox::TaintFile;
use mcpbox_sandbox::tree::Exit;
use nix::unistd::geteuid;

use crate::approvals::Approval;
use crate::approvals::pending::Pending;
use crate::baseline;
use crate::control::{Control, Gateway, News};
use crate::engine::{Choice, Engine, Plan};
use crate::grants::{Context, Role, environment};
use crate::limits::Scope;
use crate::policy_file::Loaded;
use crate::pump::Pump;
use crate::tasks::{Owned, spawn_owned};
use denials::Denials;
use instance::{Ending, Inputs, Instance};
use journal::Journal;
pub use login::log_in_first;
use setup::{Request, Setup};
pub use signals::CAUGHT;
use signals::Signals;
use updates::Updates;

/// mcpbox's own failure, as `env` and `timeout` report theirs.
pub const OWN_FAILURE: i32 = 125;

/// The command of mcpbox's own that is this run's client.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Behind {
    Call,
    Serve,
}

/// What a run is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Serve,
    /// Installs the package if the registry answers, and starts nothing.
    Prefetch,
    /// Looks for an update, and starts nothing.
    Update(Occasion),
    /// Starts the update that waits, with nothing of the user's, to have its tools listed.
    Trial,
}

pub struct Options {
    pub request: Request,
    pub engine: Choice,
    pub best_effort: bool,
    pub identity: Option<String>,
    pub footer: bool,
    pub survey: bool,
    pub purpose: Purpose,
    pub behind: Option<Behind>,
    pub argv0: Option<OsString>,
    pub events_socket: Option<PathBuf>,
}

/// What lasts from one instance of the server to the next, beside the log and the client.
struct Run {
    setup: Setup,
    /// As it now is. The setup has it as it was at the launch.
    policy: RefCell<Rc<Loaded>>,
    /// Approvals that last as long as this run.
    once: RefCell<Vec<Approval>>,
    /// What the person has been asked to allow, each with its call's number.
    asked: RefCell<Vec<(u64, Pending)>>,
    /// The client's, and whether the server has asked for them.
    roots: RefCell<(Vec<String>, bool)>,
    taint: Arc<TaintFile>,
    engine: Engine,
    folders: PrivateFolders,
    scope: Option<Scope>,
    data: install::PackageFiles,
    updates: Updates,
    update_settings: UpdateSettings,
    gateway: Option<Gateway>,
    proxies: Proxies,
    /// The server's trust is low, and its policy then keeps its secret variables from it.
    withholds_secrets: bool,
    best_effort: bool,
    /// What the job gave as the program's name, in place of its path.
    argv0: Option<OsString>,
}

/// Runs a server to its end, and returns the status to exit with.
pub fn exec(options: Options) -> i32 {
    let gateway = Gateway::inherited();
    if let Some(gateway) = gateway.clone() {
        stderr::copy_to(move |line| gateway.tell(&News::Said { line: line.into() }));
    }
    crate::tasks::run(supervise(options, gateway)).unwrap_or_else(|error| {
        say_lines(&error);
        failure_status(&error)
    })
}

async fn supervise(options: Options, gateway: Option<Gateway>) -> Result<i32> {
    let (mut setup, purpose) = (Setup::new(options.request)?, options.purpose);
    let (occasion, starts_server) = match purpose {
        Purpose::Serve | Purpose::Trial => (Occasion::Start, true),
        Purpose::Prefetch => (Occasion::Start, false),
        Purpose::Update(occasion) => (occasion, false),
    };
    if purpose == Purpose::Trial {
        setup.isolate();
    }
    if !starts_server && mcpbox_runtimes::launcher::Plan::of(&setup.invocation)?.package.is_none() {
        return Ok(0);
    }
    if let Some(name) = &setup.withheld {
        anyhow::bail!(
            "the script that starts this server uses ${name}: give `--env {name}` to pass it on"
        );
    }
    let registration =
        setup.job.as_ref().map(|job| job.register(&setup.identity.id)).transpose()?;
    let settings = Settings::load(&setup.dirs)?;
    let state = state_folder(&setup.dirs.state)?;
    setup.dirs.state.clone_from(&state);
    mcpbox_records::make_room(&state, &setup.identity.id, &settings.log);
    let mut choice = options.engine;
    if occasion == Occasion::Background {
        // It has a run's lack of capabilities, and must not slow the server down.
        choice = if choice == Choice::Ebpf { Choice::Auto } else { choice };
        let _ = rustix::process::nice(10);
    }
    let is_native = choice != Choice::None && setup.container.is_none();
    let scope = is_native.then(Scope::enter).and_then(Result::ok);
    let engine = match setup.container {
        Some(_) => Engine::for_container(choice).map(|engine| (engine, None)),
        None => Engine::select(choice, setup.daemon.as_ref()),
    };
    setup.daemon_problem.iter().filter(|_| engine.is_err()).for_each(say_lines);
    let (engine, lack) = engine?;
    setup.notes.extend(lack);
    let telemetry = export::prepare(setup.daemon.as_ref(), &settings);
    privileges::drop(&engine, setup.account.is_some(), options.events_socket.is_some())?;
    stderr::queue();
    let folders = PrivateFolders::create(&state, &setup.identity.key, setup.account.as_ref())?;
    let folders = if purpose == Purpose::Trial { folders.for_trial()? } else { folders };
    // A job is to run what it finds.
    let may_update = purpose == Purpose::Serve && !options.survey && setup.job.is_none();
    let proxies =
        proxies(ProxySettings::from_environment(&setup.invocation.env), &settings.network);
    let (mut pins, trust) = (setup.pins()?, Trust::open(setup.owner())?);
    pins.temporary =
        [&folders.paths.tmp, folders.short_tmp()].map(|it| it.display().to_string()).into();
    let low_trust = low_trust_warning(&setup.identity.id, &trust);
    let on_low_trust = setup.policy.policy.on_low_trust.as_ref().map(|key| key.value);
    let withholds_secrets =
        low_trust.is_some() && on_low_trust == Some(OnLowTrust::WithholdSecrets);
    let taint = folders.paths.taint();
    let taint =
        TaintFile::open(&taint).with_context(|| format!("cannot open {}", taint.display()))?;
    let (once, asked, roots) = Default::default();
    let run = Run {
        policy: Rc::new(setup.policy.clone()).into(),
        once,
        asked,
        roots,
        taint: taint.into(),
        setup,
        engine,
        folders,
        scope,
        data: install::PackageFiles::default(),
        updates: if may_update { Updates::in_background() } else { Updates::default() },
        update_settings: settings.updates,
        gateway,
        proxies,
        withholds_secrets,
        best_effort: options.best_effort,
        argv0: options.argv0,
    };
    let mut signals = Signals::catch()?;

    // The policy is judged before anything is installed, so that a bad one costs no download.
    let installing = install::needed(&run, occasion)?;
    let is_needless = match purpose {
        Purpose::Serve | Purpose::Trial => false,
        Purpose::Prefetch => !(installing && install::can_prefetch(&run).await?),
        Purpose::Update(Occasion::Background) => {
            !installing || run.folders.launcher_lock()?.try_lock().is_err()
        }
        Purpose::Update(_) => !installing,
    };
    if is_needless {
        return Ok(0);
    }
    let runtime = if installing { Runtime::default() } else { run.discover()? };
    let plan = run.plan(&runtime).inspect_err(|_| run.look_for_update())?;
    crate::api::hide_on_command_line(&plan.grants.api);
    let mut warnings = run.warnings(&runtime, &plan);
    warnings.extend(low_trust);
    warnings.extend(withholds_secrets.then(|| "its secret variables are withheld".to_owned()));
    let taps = export::taps(run.setup.daemon.as_ref(), &state, telemetry, &mut warnings)?;
    warnings.iter().for_each(say_lines);

    let mut secrets = secret_values(&run.environment(&runtime));
    secrets.extend(secret_arguments(&run.setup.invocation.command));
    secrets.extend(plan.grants.api.secrets());
    let masker = Arc::new(Masker::new(secrets));
    let log = Log::create(LogOptions {
        state_dir: &state,
        server: &run.setup.identity.id,
        settings: &settings,
        events_socket: options.events_socket.as_deref(),
        taps,
        masker: masker.clone(),
    })?;
    log.hold();
    registration.iter().for_each(|registration| registration.has_log());
    let start = run.describe(&runtime, &plan, options.identity.clone(), purpose, warnings);
    let denials = run.setup.job.is_none().then(|| Denials::new(run.setup.owner()));
    let ask_elsewhere = denials
        .as_ref()
        .map(|denials| |call: &Params<'_>, question: &str| denials.ask(call, question));
    let profile = Profile {
        ask_elsewhere: ask_elsewhere.as_ref().map(|ask| ask as _),
        server: &run.setup.identity.id,
        identity: options.identity.as_deref(),
        policy: run.setup.policy.policy.clone(),
        policy_name: run.setup.policy.name.clone(),
        settings: &settings,
        footer: options.footer.then(|| enforced(&start)),
        survey: options.survey,
        is_behind_gateway: options.behind.is_some(),
        can_roll_back: run.releases().is_some_and(|it| it.earlier().is_some()),
        recent_calls: (options.behind == Some(Behind::Call))
            .then(|| RecentCalls::of(run.setup.owner())),
    };
    let mut inspector =
        Inspector::new(profile, &log, pins, trust, masker.clone()).sharing_masks_in(&state);
    let offers = run.setup.offers(&run.setup.policy.policy, run.engine.is_gated());
    let fix_file = run.setup.file_for_grants().map(|file| lossless(file.as_os_str()));
    let mut journal =
        Journal::new(&log, plan.grants.rules.mode, offers, fix_file, denials.as_ref());
    journal.start = Some((SystemTime::now(), start));
    if denials.is_some() && !options.survey && occasion == Occasion::Start {
        run.store_launch(&masker, &runtime);
    }

    let outcome = async {
        let control = Control::listen(&state, log.run_id(), &run.setup.identity.key)?;
        let (edited, baseline) = Default::default();
        let mut inputs = Inputs { signals: &mut signals, control, edited, baseline };
        let _watching = run.watch(&inputs);
        let mut first = (runtime, plan);
        if installing {
            if let Some(signal) =
                install::install(&run, occasion, &mut journal, &mut inputs).await?
            {
                return Ok(Exit::Signal(signal as i32));
            }
            if !starts_server {
                return Ok(Exit::Code(0));
            }
            first = run.prepare()?;
            first.0.notes.iter().for_each(say);
        }
        journal.begin(&first.0.inventory.of_server(&run.setup.identity));
        run.serve(first, &mut journal, &mut inspector, &mut inputs).await
    }
    .await;

    journal.begin(&Inventory::Unknown);
    run.look_for_update();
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
        say(format!("operations were blocked: see `mcpbox log --run {}`", log.run_id()));
    }
    log.record(SystemTime::now(), Event::RunEnd(end));
    log.close();
    let finished = log.finish();
    if let Err(error) = trust.finish() {
        say(format!("{error:#}"));
    }
    let exit = outcome?;
    finished.map(|()| exit.status())
}

/// What is given, and else what the settings say.
fn proxies(given: ProxySettings, settings: &NetworkSettings) -> Proxies {
    Proxies(given.or(settings.proxy.as_deref(), settings.no_proxy.as_deref()))
}

impl Run {
    /// Serves the client with one instance after another, until one ends unreplaced.
    async fn serve<'log>(
        &self,
        mut next: (Runtime, Plan),
        journal: &mut Journal<'log>,
        inspector: &mut Inspector<'log>,
        inputs: &mut Inputs<'_>,
    ) -> Result<Exit> {
        let mut client = None::<Pump>;
        let links = links::is_wanted(&self.setup.policy.policy) && self.engine.is_native();
        let links = links.then(|| links::listen(&self.folders.paths.tmp, self.setup.owner()));
        let _listening = links.transpose()?.map(spawn_owned);
        loop {
            let (mut instance, pipes) = Instance::start(self, next, journal, inspector)?;
            let mut pump = match client {
                Some(mut pump) => pump.adopt(pipes, &mut instance.calls).map(|()| pump)?,
                None => Pump::new(self.session(), pipes)?,
            };
            let Ending { outcome, why } = instance.relay(&mut pump, inputs).await;
            let (outcome, why) = match outcome.ok_or_else(|| self.prepare()) {
                Ok(outcome) => (outcome, why),
                Err(Ok(prepared)) => {
                    (client, next) = (Some(pump), prepared);
                    continue;
                }
                Err(Err(error)) => {
                    let why = format!("{error:#}");
                    (Err(error), why)
                }
            };
            pump.finish(&mut instance.calls, &why).await;
            return outcome;
        }
    }

    fn watch(&self, inputs: &Inputs<'_>) -> Owned {
        let (files, edited) = (self.editable_files(), inputs.edited.clone());
        let (file, changed) =
            (baseline::file_to_watch(self.setup.daemon.as_ref()), inputs.baseline.clone());
        spawn_owned(async move {
            tokio::join!(watch::watch(files, &edited), watch::watch_appearing(file, &changed));
        })
    }

    /// Refuses what the policy's baseline rules out.
    fn admit(&self, policy: &Policy, runtime: &Runtime) -> Result<()> {
        let identity = &self.setup.identity;
        baseline::admit(policy, self.engine.rank(), identity.address.as_deref())?;
        // Where nothing is confined, the launcher chooses the version unseen.
        let named = Release { package: identity.source.name.clone(), version: String::new() };
        let is_known = self.engine.landlock_abi().is_some();
        let is_denied = policy
            .baseline
            .packages
            .iter()
            .any(|it| it.value.covers(&named) && (!is_known || it.value.has_every_version()));
        baseline::admit_releases(policy, is_denied.then_some(named))?;
        baseline::admit_packages(policy, &runtime.inventory).map_err(|error| {
            match self.releases().and_then(|it| it.earlier()) {
                Some(_) => anyhow!(
                    "{error}. `mcpbox update {} --rollback` goes back to the version before",
                    identity.id
                ),
                None => error,
            }
        })
    }

    fn tell_of_stop(&self, why: &str) {
        self.gateway.iter().for_each(|gateway| gateway.tell(&News::Stopped { why: why.into() }));
    }

    fn session(&self) -> Session {
        let policy = &self.setup.policy.policy;
        let mut session = match policy.concurrency.as_ref().map(|key| key.value) {
            Some(Concurrency::Serial) => Session::serial(),
            Some(Concurrency::Parallel) | None => Session::default(),
        };
        session.wants_roots = self.engine.is_gated() && policy.has_project();
        session
    }

    fn policy(&self) -> Rc<Loaded> {
        self.policy.borrow().clone()
    }

    fn context<'a>(&'a self, policy: &'a Loaded, runtime: &'a Runtime) -> Context<'a> {
        let at_launch = self.setup.context(runtime, &self.folders.paths, Role::Server);
        Context { policy: &policy.policy, policy_files: &policy.files, ..at_launch }
    }

    /// Those whose edits are taken up. A job has none.
    fn editable_files(&self) -> Vec<PathBuf> {
        let Some(approvals) = self.setup.approvals() else { return Vec::new() };
        let name = format!("{}.toml", self.setup.identity.id);
        let by_id = self.setup.dirs.policy_folders().map(|folder| folder.join(&name));
        self.setup.policy.files.iter().cloned().chain(by_id).chain([approvals.path]).collect()
    }

    fn prepare(&self) -> Result<(Runtime, Plan)> {
        let runtime = self.discover()?;
        self.plan(&runtime).map(|plan| (runtime, plan))
    }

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
        if let Some(container) = &self.setup.container {
            return crate::container::engine::runtime(container, invocation);
        }
        if self.engine.landlock_abi().is_none() {
            return setup::unconfined(invocation);
        }
        let mut runtime = mcpbox_runtimes::discover(invocation, &self.folders.paths)?;
        if !self.folders.paths.is_trial {
            runtime.notes.extend(self.data.bring(self)?);
        }
        Ok(runtime)
    }

    fn plan(&self, runtime: &Runtime) -> Result<Plan> {
        self.admit(&self.policy().policy, runtime)?;
        let mut plan =
            Plan::new(&self.engine, self.context(&self.policy(), runtime), self.best_effort)?;
        plan.grants.rules.limits.data.take_if(|_| self.scope.is_some());
        if self.engine.is_native() {
            let mut home = self.folders.home(&self.setup.invocation);
            for (name, contents) in mcpbox_runtimes::home_files(&self.setup.invocation) {
                if let Err(error) = home.write(&name, &contents) {
                    say(format!("cannot write {} in the private home: {error:#}", name.display()));
                }
                home.supplied.push(name);
            }
            if links::is_wanted(&self.setup.policy.policy) {
                home.write(links::OPENER.as_ref(), links::SCRIPT.as_bytes())?;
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
            .chain(&runtime.notes)
            .chain(&plan.warnings);
        all.cloned().chain(self.proxies.warning().map(Into::into)).collect()
    }

    fn environment(&self, runtime: &Runtime) -> BTreeMap<OsString, OsString> {
        let mut env = environment(self.context(&self.policy(), runtime));
        if links::is_wanted(&self.setup.policy.policy) && self.engine.is_native() {
            env.insert("BROWSER".into(), self.folders.paths.home.join(links::OPENER).into());
        }
        // mcpbox takes the server's connections to the proxy, and would not let it go there itself.
        if self.engine.is_gated()
            && self.policy().policy.sections.iter().any(|it| !it.connect_entry.is_empty())
        {
            env.retain(|name, _| !ProxySettings::is_variable(name));
        }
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
        purpose: Purpose,
        warnings: Vec<String>,
    ) -> RunStart {
        let Setup { invocation, policy, account, .. } = &self.setup;
        let text = mcpbox_base::text::lossless;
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
            purpose: match purpose {
                Purpose::Serve => None,
                Purpose::Prefetch => Some("install".into()),
                Purpose::Update(_) => Some("update".into()),
                Purpose::Trial => Some("trial".into()),
            },
            policy: policy.name.clone(),
            policy_hash: policy.hash.clone(),
            baseline_hash: policy.policy.baseline.hash.clone(),
            daemon: self.setup.daemon.is_some(),
            mode: format!("{:?}", plan.grants.rules.mode).to_lowercase(),
            engine: self.engine.name().to_owned(),
            recorder: self.engine.recorder().to_owned(),
            gate: plan.gate().to_owned(),
            landlock_abi: self.engine.landlock_abi().unwrap_or(0),
            warnings,
            given: self.given(runtime, &plan.grants.api),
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

fn failure_status(error: &anyhow::Error) -> i32 {
    if let Some(error) = error.downcast_ref::<mcpbox_runtimes::Error>() {
        return error.exit_status().into();
    }
    error.downcast_ref::<instance::CannotRun>().map_or(OWN_FAILURE, instance::CannotRun::status)
}
