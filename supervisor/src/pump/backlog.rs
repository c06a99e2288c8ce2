//! Counts bytes that are on their way through several queues, so that their source can wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Notify;

const LIMIT: usize = 16 << 20;

/// What one message costs besides its text: its task, and its place in the queues.
const OVERHEAD: usize = 4 << 10;

#[derive(Clone, Default)]
pub struct Backlog(Arc<Count>);

#[derive(Default)]
struct Count {
    bytes: AtomicUsize,
    has_room: Notify,
}

/// One message's share of a backlog, until this is dropped.
pub struct Charge(Backlog, usize);

impl Backlog {
    /// No message counts for more than a quarter, so one that is stuck holds up nothing else.
    pub fn charge(&self, bytes: usize) -> Charge {
        let bytes = bytes.saturating_add(OVERHEAD).min(LIMIT / 4);
        self.0.bytes.fetch_add(bytes, Ordering::Relaxed);
        Charge(self.clone(), bytes)
    }

    pub async fn room(&self) {
        while self.0.bytes.load(Ordering::Relaxed) >= LIMIT {
            self.0.has_room.notified().await;
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let Self(Backlog(count), bytes) = self;
        let before = count.bytes.fetch_sub(*bytes, Ordering::Relaxed);
        if before >= LIMIT && before - *bytes < LIMIT {
            count.has_room.notify_waiters();
        }
    }
}
