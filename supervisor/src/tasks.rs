//! Tasks that share one thread, and so need no locks.

use anyhow::Result;
use futures_util::future::{LocalBoxFuture, Shared};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::task::{JoinHandle, spawn_local};

/// Runs `work`, and the tasks that it spawns for as long as it lasts.
pub fn run<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build_local(Default::default())?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    mcpbox_base::stderr::flush();
    outcome
}

/// A task that ends when this is dropped.
pub struct Owned(JoinHandle<()>);

pub fn spawn_owned(task: impl Future<Output = ()> + 'static) -> Owned {
    Owned(spawn_local(task))
}

impl Owned {
    pub async fn ended(mut self) {
        let _ = (&mut self.0).await;
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The outcome of work that is done once, however many wait for it or stop waiting.
pub type Joint<T> = Shared<LocalBoxFuture<'static, T>>;

pub fn spawn_joint<T: Clone + 'static>(work: impl Future<Output = T> + 'static) -> Joint<T> {
    let joint = work.boxed_local().shared();
    spawn_local(joint.clone());
    joint
}

/// Polls `rare` only when it has been woken, where `select!` would at each message of a neighbour.
pub async fn when_woken<T>(rare: impl Future<Output = T>) -> T {
    FuturesUnordered::from_iter([rare]).select_next_some().await
}
