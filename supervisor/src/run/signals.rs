//! The signals that a run waits for.

use std::task::Poll;

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};
use tokio::signal::unix::{SignalKind, signal};

pub const CAUGHT: [Signal; 7] = [
    Signal::SIGCHLD,
    Signal::SIGTERM,
    Signal::SIGINT,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

pub struct Signals(Vec<(Signal, tokio::signal::unix::Signal)>);

impl Signals {
    /// Also undoes an inherited mask or an ignored SIGCHLD, which would lose the exit status.
    pub fn catch() -> Result<Self> {
        let streams = CAUGHT.map(|kind| Ok((kind, signal(SignalKind::from_raw(kind as i32))?)));
        let streams = streams.into_iter().collect::<Result<_>>()?;
        SigSet::from_iter(CAUGHT).thread_unblock()?;
        Ok(Self(streams))
    }

    pub async fn next(&mut self) -> Signal {
        std::future::poll_fn(|context| {
            let mut streams = self.0.iter_mut();
            let arrived = streams
                .find_map(|(kind, stream)| stream.poll_recv(context).is_ready().then_some(*kind));
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
