//! The life of the server itself, from its launch to the last process of its tree.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use mcpbox_policy::Concurrency;
use nix::fcntl::OFlag;
use nix::sys::signal::Signal;
use nix::unistd::{fchown, pipe2};
use tokio::time::{Instant, sleep_until};

use super::Run;
use super::journal::Journal;
use super::signals::Signals;
use super::watcher::Watcher;
use crate::engine::{Plan, Session};
use crate::inspect::Inspector;
use crate::protocol;
use crate::pump::{Event, Pump};
use crate::sandbox::launch::Launch;
use crate::sandbox::runtime::Runtime;
use crate::sandbox::tree::Exit;
use crate::tasks::when_woken;

/// Once the conversation is over, how long the server has before each signal.
const LADDER: [(Duration, Signal); 2] =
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

enum Wake {
    Pump(Event),
    Records,
    Signal(Signal),
    /// The next of the [`LADDER`] is due.
    Step,
    LogFailed(String),
}

pub async fn serve<'log>(
    run: &Run,
    runtime: &Runtime,
    plan: Plan,
    journal: &mut Journal<'log>,
    inspector: &mut Inspector<'log>,
    signals: &mut Signals,
) -> Result<Exit> {
    let (stdin, to_server) = pipe2(OFlag::O_CLOEXEC)?;
    let (from_server, stdout) = pipe2(OFlag::O_CLOEXEC)?;
    let (errors, stderr) = pipe2(OFlag::O_CLOEXEC)?;
    let account = run.setup.account.as_ref();
    if let Some(account) = account {
        // Otherwise that user could not open /dev/stderr.
        for pipe in [&stdin, &stdout, &stderr] {
            fchown(pipe, Some(account.user.uid), None)?;
        }
    }
    let launch = Launch {
        program: &runtime.program,
        argv: &runtime.argv,
        env: &run.environment(runtime),
        cwd: &runtime.cwd,
        stdio: [stdin, stdout, stderr],
        account,
        layers: None,
    };
    let (session, mut tree, exec_error) = Session::start(&run.engine, plan, &run.proxies, launch)?;
    let errors = inspector.pass_on_stderr(errors)?;
    let log = journal.log;
    let share = || run.data.share();
    let mut watcher = Watcher::new(session, journal, Some(inspector));
    watcher.after_call = Some(&share);
    let conversation = match run.setup.policy.policy.concurrency.as_ref().map(|key| key.value) {
        Some(Concurrency::Serial) => protocol::Session::serial(),
        Some(Concurrency::Parallel) | None => protocol::Session::default(),
    };
    let mut pump = Pump::new(conversation, [to_server, from_server], errors)?;

    let mut failure = exec_error.map(|error| CannotRun(runtime.program.clone(), error).into());
    let mut ladder = LADDER.into_iter();
    let mut stopping = false;
    let mut next_step = None;
    let mut climb = || ladder.next().map(|(wait, signal)| (Instant::now() + wait, signal));
    watcher.end_startup_within(STARTUP_LIMIT);
    let exit = loop {
        let due = watcher.due();
        let (step_at, step) = next_step.unwrap_or((Instant::now(), Signal::SIGKILL));
        let aside = when_woken(async {
            tokio::select! {
                () = due => Wake::Records,
                signal = signals.next() => Wake::Signal(signal),
                () = async { sleep_until(step_at).await }, if next_step.is_some() => Wake::Step,
                cause = log.failed(), if failure.is_none() => Wake::LogFailed(cause),
            }
        });
        let wake = tokio::select! {
            event = pump.next(&mut watcher) => Wake::Pump(event),
            wake = aside => wake,
        };
        match wake {
            // Either side has closed, and the pump closes the server's stdin after the client's.
            Wake::Pump(_) if !std::mem::replace(&mut stopping, true) => next_step = climb(),
            // Each call that had to wait gets the time that it would have had at once.
            Wake::Pump(Event::LateCall) if step == LADDER[0].1 => {
                next_step = Some((Instant::now() + LADDER[0].0, step));
            }
            Wake::Pump(_) => {}
            Wake::Records => watcher.collect(),
            Wake::Signal(Signal::SIGCHLD) => {
                if let Some(exit) = tree.reap() {
                    break exit;
                }
            }
            Wake::Signal(signal) => tree.signal_leader(signal),
            Wake::Step => {
                tree.signal_all(step);
                next_step = climb();
            }
            Wake::LogFailed(cause) => {
                failure =
                    Some(anyhow!("stopped the server, which must not run unrecorded: {cause}"));
                tree.signal_all(Signal::SIGKILL);
            }
        }
    };

    if exit == Exit::Signal(Signal::SIGKILL as i32) && tree.is_untied() {
        failure.get_or_insert(anyhow!(
            "stopped the server, since the daemon's probes were about to detach"
        ));
    }
    let why = match (&failure, exit) {
        (Some(failure), _) => failure.to_string(),
        (None, Exit::Code(code)) => format!("the server exited with status {code}"),
        (None, Exit::Signal(signal)) => format!("the server was killed by signal {signal}"),
    };
    let why = watcher.explain_exit(why, exit);
    pump.finish(&mut watcher, &why).await;
    watcher.drain();
    failure.map_or(Ok(exit), Err)
}
