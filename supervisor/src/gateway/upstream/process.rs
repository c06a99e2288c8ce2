//! The `mcpbox exec` that runs one server.

use std::cell::Cell;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::child::Child;
use super::news::RunNews;
use super::output::LastWords;
use crate::gateway::hub::Hub;
use crate::pump::{Reader, Receiver, Sender, Writer, channel};
use crate::run::{Behind, OWN_FAILURE};
use crate::tasks::spawn_owned;

/// After its input ends. `exec` passes SIGTERM on, and kills the server's tree within 5 s.
const ESCALATION: [(Duration, Signal); 2] =
    [(Duration::from_secs(1), Signal::SIGTERM), (Duration::from_secs(10), Signal::SIGKILL)];

/// Dropping it stops the process.
pub struct Process {
    pub pid: Pid,
    pub news: Rc<RunNews>,
    input: Cell<Option<(Sender, oneshot::Sender<()>)>>,
    /// Its status and how it ended, once it is reaped.
    end: watch::Receiver<Option<(Option<i32>, String)>>,
}

impl Process {
    pub fn start(id: &str, command: Command, hub: &Hub) -> Result<(Self, Reader)> {
        let (child, [to_child, from_child, errors, control]) = Child::launch(command)?;
        let writer = Writer::to_child(to_child)?;
        let reader = Reader::of_child(from_child)?;
        let words = LastWords::follow(id, errors, hub.behind == Some(Behind::Serve))?;
        // `call` keeps the server's stderr out of sight, and not what mcpbox has to say.
        let news = RunNews::follow(control, (hub.behind == Some(Behind::Call)).then_some(id))?;
        let (pid, last_news) = (child.pid, news.clone());

        let ((input, messages), (stop, stopped)) = (channel(), oneshot::channel());
        let (ended, end) = watch::channel(None);
        let running = hub.count_process();
        spawn_local(async move {
            let status = reap(child, writer, messages, stopped).await;
            let _ = last_news.read();
            let how = status.map_or("was killed".into(), |it| format!("exited with status {it}"));
            ended.send_replace(Some((status, format!("it {how}{}", words.finish().await))));
            drop(running);
        });
        Ok((Self { pid, news, input: Cell::new(Some((input, stop))), end }, reader))
    }

    /// Gives false if the process has been stopped.
    pub fn with_input(&self, write: impl FnOnce(&Sender)) -> bool {
        let input = self.input.take();
        let is_open = input.as_ref().map(|(sender, _)| write(sender)).is_some();
        self.input.set(input);
        is_open
    }

    pub fn stop(&self) {
        self.input.take();
    }

    /// Waits until it is reaped, and says how it ended.
    pub async fn ended(&self) -> String {
        self.end().await.1
    }

    /// Waits likewise, and says whether mcpbox itself failed, as when an installation does.
    pub async fn is_own_failure(&self) -> bool {
        self.end().await.0 == Some(OWN_FAILURE)
    }

    async fn end(&self) -> (Option<i32>, String) {
        let mut end = self.end.clone();
        let end = end.wait_for(Option::is_some).await;
        end.ok().and_then(|end| end.clone()).unwrap_or_default()
    }
}

async fn reap(
    mut child: Child,
    writer: Writer,
    messages: Receiver,
    stopped: oneshot::Receiver<()>,
) -> Option<i32> {
    let mut writing = Some(spawn_owned(writer.write_all(messages)));
    tokio::select! {
        _ = child.reaped() => {}
        _ = stopped => {}
    }
    for (wait, signal) in ESCALATION {
        if timeout(wait, child.reaped()).await.is_ok() {
            break;
        }
        // This closes the pipe even if the server has stopped reading it.
        writing.take();
        child.signal(signal);
    }
    child.reaped().await
}
