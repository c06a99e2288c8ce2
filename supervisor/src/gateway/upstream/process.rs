//! The `mcpbox exec` that runs one server.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::child::Child;
use super::output::LastWords;
use crate::gateway::config::Entry;
use crate::gateway::hub::Hub;
use crate::pump::{Drain, Outlet, Reader, Writer, outlet};
use crate::relay::Behind;
use crate::tasks::spawn_owned;

/// After its input ends. `exec` passes SIGTERM on, and kills the server's tree within 5 s.
const LADDER: [(Duration, Signal); 2] =
    [(Duration::from_secs(1), Signal::SIGTERM), (Duration::from_secs(10), Signal::SIGKILL)];

/// Dropping it stops the process.
pub struct Process {
    input: Cell<Option<(Outlet, oneshot::Sender<()>)>>,
    /// How it ended, once it is reaped.
    end: watch::Receiver<Option<String>>,
}

impl Process {
    pub fn start(id: &str, entry: &Entry, hub: &Hub) -> Result<(Self, Reader)> {
        let (child, [to_child, from_child, errors]) = Child::launch(id, entry, hub.behind)?;
        let writer = Writer::to_child(to_child)?;
        let reader = Reader::of_child(from_child)?;
        let words = LastWords::follow(id, errors, hub.behind == Behind::Serve)?;

        let ((input, messages), (stop, stopped)) = (outlet(), oneshot::channel());
        let (ended, end) = watch::channel(None);
        let running = hub.count_process();
        spawn_local(async move {
            let status = reap(child, writer, messages, stopped).await;
            ended.send_replace(Some(format!("{status}{}", words.finish().await)));
            drop(running);
        });
        Ok((Self { input: Cell::new(Some((input, stop))), end }, reader))
    }

    /// Gives false if the process has been stopped.
    pub fn with_input(&self, write: impl FnOnce(&Outlet)) -> bool {
        let input = self.input.take();
        let is_open = input.as_ref().map(|(outlet, _)| write(outlet)).is_some();
        self.input.set(input);
        is_open
    }

    pub fn stop(&self) {
        self.input.take();
    }

    /// Waits until it is reaped, and says how it ended.
    pub async fn ended(&self) -> String {
        let mut end = self.end.clone();
        let end = end.wait_for(Option::is_some).await;
        end.ok().and_then(|end| end.clone()).unwrap_or_default()
    }
}

async fn reap(
    mut child: Child,
    writer: Writer,
    messages: Drain,
    stopped: oneshot::Receiver<()>,
) -> String {
    let mut writing = Some(spawn_owned(writer.write_all(messages)));
    tokio::select! {
        _ = child.reaped() => {}
        _ = stopped => {}
    }
    for (wait, signal) in LADDER {
        if timeout(wait, child.reaped()).await.is_ok() {
            break;
        }
        // This closes the pipe even if the server has stopped reading it.
        writing.take();
        child.signal(signal);
    }
    child.reaped().await.into()
}
