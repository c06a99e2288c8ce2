//! One process tree of the server: its sandbox and its pipes. A run may have several, in turn.

use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use mcpbox_base::stderr;
use mcpbox_base::text::printable;
use mcpbox_inspect::Inspector;
use mcpbox_mask::secret_values;
use mcpbox_runtimes::{CERTIFICATE_FILES, Runtime};
use mcpbox_sandbox::Program;
use mcpbox_sandbox::tree::Exit;
use nix::fcntl::OFlag;
use nix::sys::signal::Signal;
use nix::unistd::{fchown, pipe2};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::Run;
use super::calls::Calls;
use super::collector::Collector;
use super::journal::Journal;
use super::signals::Signals;
use crate::api::{Hidden, hide_on_command_line};
use crate::container::{Door, Guest, engine};
use crate::control::{Asked, Control, Reply, Request};
use crate::engine::{Monitor, Plan};
use crate::limits::Wanted;
use crate::pump::{Event, Pump, ServerPipes, ServerStderr};
use crate::tasks::when_woken;

/// Once its input is closed, how long the server has before each signal.
const ESCALATION: [(Duration, Signal); 2] =
    [(Duration::from_secs(3), Signal::SIGTERM), (Duration::from_secs(2), Signal::SIGKILL)];

/// `[startup]` grants end at the server's first response, or after this long.
const STARTUP_LIMIT: Duration = Duration::from_secs(60);

/// A server that has not answered for this long when its client gives up has failed to start.
const HANG_LIMIT: Duration = Duration::from_secs(8);
const REPLACE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("cannot run {}: {}", .0.display(), .1)]
pub struct CannotRun(pub PathBuf, pub io::Error);

impl CannotRun {
    /// As a shell reports it.
    pub fn status(&self) -> i32 {
        if self.1.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

pub struct Instance<'a, 'log> {
    pub calls: Calls<'a, 'log>,
    failure: Option<anyhow::Error>,
    /// The signal that the tree gets next, and when.
    next_step: Option<(Instant, Signal)>,
    is_stopping: bool,
    /// Another instance is to take its place.
    is_replaced: bool,
    has_client_left: bool,
    /// mcpbox has passed a signal on to it.
    was_signalled: bool,
    _certificates: Vec<tempfile::TempPath>,
}

/// What reaches a run from outside the conversation.
pub struct Inputs<'a> {
    pub signals: &'a mut Signals,
    pub control: Control,
    /// A policy or the approvals were edited.
    pub edited: Rc<Notify>,
    pub baseline: Rc<Notify>,
}

pub struct Ending {
    /// `None` if another instance is to take its place.
    pub outcome: Option<Result<Exit>>,
    /// For the client.
    pub why: String,
}

enum Wake {
    Pump(Event),
    Records,
    Signal(Signal),
    Edited,
    Baseline,
    Control(Asked),
    /// The next signal of the [`ESCALATION`] is due.
    Step,
    LogFailed(String),
}

impl<'a, 'log> Instance<'a, 'log> {
    pub fn start(
        run: &'a Run,
        (runtime, plan): (Runtime, Plan),
        journal: &'a mut Journal<'log>,
        inspector: &'a mut Inspector<'log>,
    ) -> Result<(Self, ServerPipes)> {
        run.scope.iter().try_for_each(|scope| scope.limit(Wanted::of(&run.policy().policy)))?;
        let (stdin, input) = pipe2(OFlag::O_CLOEXEC)?;
        let (output, stdout) = pipe2(OFlag::O_CLOEXEC)?;
        let (errors, stderr) = pipe2(OFlag::O_CLOEXEC)?;
        let account = run.setup.account.as_ref();
        if let Some(account) = account {
            // Otherwise that user could not open /dev/stderr.
            for pipe in [&stdin, &stdout, &stderr] {
                fchown(pipe, Some(account.user.uid), None)?;
            }
        }
        if let Some(cause) = plan.grants.taint.clone() {
            run.taint.set_because(cause).context("cannot store the server's taint")?;
        }
        let (mut env, is_brokered) = (run.environment(&runtime), plan.gate() == "broker");
        let mut secrets = secret_values(&env);
        secrets.extend(
            plan.grants
                .passed
                .values
                .iter()
                .flat_map(|(name, value)| secret_values(&[(name.into(), value.into())].into())),
        );
        secrets.extend(plan.grants.api.secrets());
        inspector.add_secrets(secrets);
        hide_on_command_line(&plan.grants.api);
        let mut argv = runtime.argv.clone();
        let tmp = &run.folders.paths.tmp;
        let door = run.setup.container.as_ref().map(|_| Door::open(tmp)).transpose()?;
        let (folder, shown) = match &door {
            Some(door) => (door.folder(), door.shared()),
            None => (&**tmp, run.folders.short_tmp().into()),
        };
        if let Some(container) = &run.setup.container
            && !plan.grants.api.sites.is_empty()
        {
            // The interceptor runs out here, so it needs the roots that the user has named here.
            let outside = |name: &str| container.engine_env.get_key_value(OsStr::new(name));
            let named = CERTIFICATE_FILES.into_iter().filter_map(outside);
            env.extend(named.map(|(name, file)| (name.clone(), file.clone())));
        }
        let (hidden, _certificates) =
            Hidden::new(&plan.grants.api, &run.folders, (folder, &shown), &mut env, &mut argv)?;
        let (mut cwd, mut guest) = (&runtime.cwd, None);
        if let Some((container, door)) = run.setup.container.as_ref().zip(door) {
            let argv = std::mem::replace(&mut argv, engine::command(container, &runtime, &door)?);
            let env = std::mem::replace(&mut env, container.engine_env.clone());
            guest = Some(Guest { door, mounts: container.mounts.clone(), argv, env });
            cwd = &run.setup.invocation.cwd;
        }
        let program = Program {
            path: &runtime.program,
            argv: &argv,
            env: &env,
            cwd,
            stdio: [stdin, stdout, stderr],
            account,
            capabilities: &[],
        };
        let (mut monitor, granter) = Monitor::start(
            &run.engine,
            plan,
            run.proxies.clone(),
            (program, hidden, guest),
            run.taint.clone(),
        )?;
        let name = if run.setup.container.is_some() {
            runtime.argv[0].as_ref()
        } else {
            &*runtime.program
        };
        let failure = monitor.failure.take().map(|error| CannotRun(name.into(), error).into());
        let (masker, on_masked) = inspector.stderr_masking();
        let errors = ServerStderr::follow(errors, stderr::queue(), masker, on_masked)?;
        journal.packages(&runtime.inventory.of_server(&run.setup.identity), false);
        let mut collector = Collector::new(monitor, journal, run.taint.clone());
        collector.end_startup_within(STARTUP_LIMIT);
        let mut calls = Calls::new(run, collector, granter, inspector, runtime, is_brokered);
        calls.grant_over_roots();
        let [is_stopping, is_replaced, has_client_left, was_signalled] = [false; 4];
        let this = Self {
            calls,
            failure,
            next_step: None,
            is_stopping,
            is_replaced,
            has_client_left,
            was_signalled,
            _certificates,
        };
        Ok((this, ServerPipes { input, output, errors }))
    }

    /// Relays until the last process of the tree is gone, and the open requests have their errors.
    pub async fn relay(&mut self, pump: &mut Pump, inputs: &mut Inputs<'_>) -> Ending {
        let (log, began) = (self.calls.collector.journal.log, Instant::now());
        let exit = loop {
            let due = self.calls.collector.due();
            let (step_at, step) = self.next_step.unwrap_or((Instant::now(), Signal::SIGKILL));
            let (has_step, has_failed) = (self.next_step.is_some(), self.failure.is_some());
            let aside = when_woken(async {
                tokio::select! {
                    () = due => Wake::Records,
                    () = inputs.edited.notified() => Wake::Edited,
                    () = inputs.baseline.notified() => Wake::Baseline,
                    signal = inputs.signals.next() => Wake::Signal(signal),
                    Some(asked) = inputs.control.next() => Wake::Control(asked),
                    () = async { sleep_until(step_at).await }, if has_step => Wake::Step,
                    cause = log.failed(), if !has_failed => Wake::LogFailed(cause),
                }
            });
            let wake = tokio::select! {
                event = pump.next(&mut self.calls) => Wake::Pump(event),
                wake = aside => wake,
            };
            let tree = &mut self.calls.collector.monitor.sandbox.tree;
            match wake {
                Wake::Pump(event) => self.follow(event),
                Wake::Records => {
                    self.calls.collector.collect();
                    self.calls.collector.bomb().into_iter().for_each(|why| self.stop(why));
                }
                Wake::Signal(Signal::SIGCHLD) => {
                    if let Some(exit) = tree.reap() {
                        break exit;
                    }
                }
                Wake::Signal(signal) => {
                    (self.is_replaced, self.was_signalled) = (false, true);
                    tree.signal_leader(signal);
                }
                Wake::Edited => self.calls.take_up_edit(),
                Wake::Baseline => match self.calls.take_up_baseline() {
                    Ok(true) => self.replace_soon(pump, "the baseline denies more paths"),
                    Ok(false) => {}
                    Err(error) => self.stop(format!("{error:#}")),
                },
                Wake::Control(Asked { request, by, reply }) => {
                    let _ = reply.send(self.carry_out(request, by, pump));
                }
                Wake::Step => {
                    tree.signal_all(step);
                    self.next_step =
                        ESCALATION.into_iter().skip_while(|it| it.1 != step).nth(1).map(from_now);
                }
                Wake::LogFailed(cause) => {
                    self.failure =
                        Some(anyhow!("stopped the server, which must not run unrecorded: {cause}"));
                    tree.signal_all(Signal::SIGKILL);
                }
            }
        };
        pump.server_ended(&mut self.calls);
        let has_hung = pump.is_awaited() && began.elapsed() >= HANG_LIMIT;
        let starts_over = self.judge_start(exit, has_hung);
        let ending = self.ending(exit);
        pump.fail_open(&mut self.calls, &ending.why, starts_over);
        self.calls.collector.monitor.interception.ledger.settle(None);
        self.calls.collector.drain();
        ending
    }

    fn follow(&mut self, event: Event) {
        self.has_client_left |= event == Event::ClientClosed;
        match (event, self.next_step) {
            // A side has closed, and the pump closes the server's stdin after the client's.
            _ if !self.is_stopping => {
                self.is_replaced =
                    event == Event::Retired || self.is_replaced && !self.has_client_left;
                (self.is_stopping, self.next_step) = (true, Some(from_now(ESCALATION[0])));
            }
            // Each call that had to wait gets the time that it would have had at once.
            (Event::LateCall, Some((_, step))) if step == ESCALATION[0].1 => {
                self.next_step = Some(from_now(ESCALATION[0]));
            }
            _ => self.is_replaced &= !self.has_client_left,
        }
    }

    fn carry_out(&mut self, request: Request, by: String, pump: &mut Pump) -> Reply {
        self.calls.collector.journal.asker = Some(by);
        let reply = match request {
            Request::Allow { once, cause } => self.calls.allow(once, cause),
            Request::Revoke { meant } => self.calls.revoke(&meant),
            Request::Restart => {
                pump.retire_server();
                self.calls.collector.journal.change("restart", "the user asked for it".into());
                Reply::Done
            }
            Request::Replace { why } => {
                self.replace_soon(pump, &why);
                Reply::Done
            }
            Request::Stop { why } => {
                self.calls.run.tell_of_stop(&why);
                self.stop(why);
                Reply::Done
            }
        };
        self.calls.collector.journal.asker = None;
        reply
    }

    /// Between calls if that is soon, since a hostile server need never finish one.
    fn replace_soon(&mut self, pump: &mut Pump, why: &str) {
        if !self.is_stopping {
            pump.retire_server();
            self.is_replaced = true;
            self.next_step.get_or_insert(from_now((REPLACE_LIMIT, Signal::SIGKILL)));
            self.calls.collector.journal.change("restart", why.into());
        }
    }

    fn stop(&mut self, why: String) {
        self.calls.collector.monitor.sandbox.tree.signal_all(Signal::SIGKILL);
        if self.failure.is_none() {
            self.failure = Some(anyhow!("stopped the server: {}", printable(&why)));
            self.calls.collector.journal.change("stop", why);
        }
    }

    /// Rolls back an update that has failed to start. Gives whether the earlier version takes over now.
    fn judge_start(&mut self, exit: Exit, has_hung: bool) -> bool {
        let is_its_own = self.failure.as_ref().is_none_or(anyhow::Error::is::<CannotRun>);
        let has_died =
            !self.was_signalled && (!self.has_client_left || matches!(exit, Exit::Code(1..)));
        if self.calls.is_ready || self.is_replaced || !is_its_own || !(has_died || has_hung) {
            return false;
        }
        let starts_over = self.calls.run.failed_to_start(self.calls.collector.journal) && has_died;
        if starts_over {
            (self.is_replaced, self.failure) = (true, None);
        }
        starts_over
    }

    fn ending(&mut self, exit: Exit) -> Ending {
        let limit = self
            .calls
            .limit_note(exit != Exit::Code(0) && !self.was_signalled && !self.has_client_left);
        let collector = &mut self.calls.collector;
        let mut failure = self.failure.take();
        if exit == Exit::Signal(Signal::SIGKILL as i32)
            && collector.monitor.sandbox.tree.is_untied()
        {
            failure.get_or_insert(anyhow!(
                "stopped the server, since the probes were about to detach"
            ));
        }
        let mut why = match (&failure, exit) {
            (Some(failure), _) => failure.to_string(),
            _ if self.is_replaced => {
                return Ending { outcome: None, why: "it was started again".into() };
            }
            (None, Exit::Code(code)) => format!("the server exited with status {code}"),
            (None, Exit::Signal(signal)) => format!("the server was killed by signal {signal}"),
        };
        if let Some(limit) = limit.filter(|_| failure.is_none()) {
            why = format!("{why}: {limit}");
            stderr::say(&why);
        }
        Ending {
            outcome: Some(failure.map_or(Ok(exit), Err)),
            why: collector.explain_exit(why, exit),
        }
    }
}

fn from_now((wait, signal): (Duration, Signal)) -> (Instant, Signal) {
    (Instant::now() + wait, signal)
}
