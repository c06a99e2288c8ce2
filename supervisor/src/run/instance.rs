//! One process tree of the server: its sandbox and its pipes. A run may have several, in turn.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use mcpbox_base::stderr;
use mcpbox_base::text::printable;
use mcpbox_inspect::Inspector;
use mcpbox_mask::secret_values;
use mcpbox_runtimes::Runtime;
use mcpbox_sandbox::Program;
use mcpbox_sandbox::tree::Exit;
use nix::fcntl::OFlag;
use nix::sys::signal::Signal;
use nix::unistd::{fchown, pipe2};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until};

use super::Run;
use super::calls::Calls;
use super::collector::Collector;
use super::journal::Journal;
use super::signals::Signals;
use crate::api::{Hidden, hide_on_command_line};
use crate::control::{Control, Reply, Request};
use crate::engine::{Monitor, Plan};
use crate::pump::{Event, Pump, ServerPipes, ServerStderr};
use crate::tasks::when_woken;

/// Once its input is closed, how long the server has before each signal.
const ESCALATION: [(Duration, Signal); 2] =
    [(Duration::from_secs(3), Signal::SIGTERM), (Duration::from_secs(2), Signal::SIGKILL)];

/// `[startup]` grants end at the server's first response, or after this long.
const STARTUP_LIMIT: Duration = Duration::from_secs(60);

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
    Control(Request, oneshot::Sender<Reply>),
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
        let hidden = Hidden::new(&plan.grants.api, &run.folders, &mut env, &mut argv)?;
        let program = Program {
            path: &runtime.program,
            argv: &argv,
            env: &env,
            cwd: &runtime.cwd,
            stdio: [stdin, stdout, stderr],
            account,
        };
        let (mut monitor, granter) = Monitor::start(
            &run.engine,
            plan,
            run.proxies.clone(),
            (program, hidden),
            run.taint.clone(),
        )?;
        let failure =
            monitor.failure.take().map(|error| CannotRun(runtime.program.clone(), error).into());
        let (masker, on_masked) = inspector.stderr_masking();
        let errors = ServerStderr::follow(errors, stderr::queue(), masker, on_masked)?;
        let mut collector = Collector::new(monitor, journal, run.taint.clone());
        collector.end_startup_within(STARTUP_LIMIT);
        let mut calls = Calls::new(run, collector, granter, inspector, runtime, is_brokered);
        calls.grant_over_roots();
        Ok((Self { calls, failure }, ServerPipes { input, output, errors }))
    }

    /// Relays until the last process of the tree is gone, and the open requests have their errors.
    pub async fn relay(
        &mut self,
        pump: &mut Pump,
        signals: &mut Signals,
        control: &mut Control,
        edited: &Notify,
    ) -> Ending {
        let Self { calls, failure } = self;
        let log = calls.collector.journal.log;
        let mut escalation = ESCALATION.into_iter();
        let mut escalate =
            || escalation.next().map(|(wait, signal)| (Instant::now() + wait, signal));
        let (mut next_step, mut is_stopping, mut is_replaced) = (None, false, false);
        let exit = loop {
            let due = calls.collector.due();
            let (step_at, step) = next_step.unwrap_or((Instant::now(), Signal::SIGKILL));
            let aside = when_woken(async {
                tokio::select! {
                    () = due => Wake::Records,
                    () = edited.notified() => Wake::Edited,
                    signal = signals.next() => Wake::Signal(signal),
                    Some((request, reply)) = control.next() => Wake::Control(request, reply),
                    () = async { sleep_until(step_at).await }, if next_step.is_some() => Wake::Step,
                    cause = log.failed(), if failure.is_none() => Wake::LogFailed(cause),
                }
            });
            let wake = tokio::select! {
                event = pump.next(calls) => Wake::Pump(event),
                wake = aside => wake,
            };
            let tree = &mut calls.collector.monitor.sandbox.tree;
            match wake {
                // A side has closed, and the pump closes the server's stdin after the client's.
                Wake::Pump(event) if !is_stopping => {
                    (is_stopping, is_replaced) = (true, event == Event::Retired);
                    next_step = escalate();
                }
                // Each call that had to wait gets the time that it would have had at once.
                Wake::Pump(Event::LateCall) if step == ESCALATION[0].1 => {
                    next_step = Some((Instant::now() + ESCALATION[0].0, step));
                }
                Wake::Pump(event) => is_replaced &= event != Event::ClientClosed,
                Wake::Records => calls.collector.collect(),
                Wake::Signal(Signal::SIGCHLD) => {
                    if let Some(exit) = tree.reap() {
                        break exit;
                    }
                }
                Wake::Signal(signal) => {
                    is_replaced = false;
                    tree.signal_leader(signal);
                }
                Wake::Edited => calls.take_up_edit(),
                Wake::Control(request, reply) => {
                    let _ = reply.send(match request {
                        Request::Allow { once, cause } => calls.allow(once, cause),
                        Request::Revoke { meant } => calls.revoke(&meant),
                        Request::Restart => {
                            pump.retire_server();
                            calls
                                .collector
                                .journal
                                .change("restart", "the user asked for it".into());
                            Reply::Done
                        }
                        Request::Stop { why } => {
                            *failure = Some(anyhow!("stopped the server: {}", printable(&why)));
                            tree.signal_all(Signal::SIGKILL);
                            calls.collector.journal.change("stop", why);
                            Reply::Done
                        }
                    });
                }
                Wake::Step => {
                    tree.signal_all(step);
                    next_step = escalate();
                }
                Wake::LogFailed(cause) => {
                    *failure =
                        Some(anyhow!("stopped the server, which must not run unrecorded: {cause}"));
                    tree.signal_all(Signal::SIGKILL);
                }
            }
        };
        let ending = self.ending(exit, is_replaced);
        pump.server_ended(&mut self.calls, &ending.why);
        self.calls.collector.monitor.interception.ledger.settle(None);
        self.calls.collector.drain();
        ending
    }

    fn ending(&mut self, exit: Exit, is_replaced: bool) -> Ending {
        let collector = &mut self.calls.collector;
        let mut failure = self.failure.take();
        if exit == Exit::Signal(Signal::SIGKILL as i32)
            && collector.monitor.sandbox.tree.is_untied()
        {
            failure.get_or_insert(anyhow!(
                "stopped the server, since the probes were about to detach"
            ));
        }
        let why = match (&failure, exit) {
            (Some(failure), _) => failure.to_string(),
            _ if is_replaced => {
                return Ending { outcome: None, why: "it was started again".into() };
            }
            (None, Exit::Code(code)) => format!("the server exited with status {code}"),
            (None, Exit::Signal(signal)) => format!("the server was killed by signal {signal}"),
        };
        Ending {
            outcome: Some(failure.map_or(Ok(exit), Err)),
            why: collector.explain_exit(why, exit),
        }
    }
}
