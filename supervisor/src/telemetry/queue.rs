//! What waits for one exporter, bounded in bytes.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Notify;

/// What an item counts for beside its length.
const ITEM_BYTES: usize = 64;
const BATCH_BYTES: usize = 512 << 10;

pub struct Queue {
    state: Mutex<State>,
    limit: usize,
    is_shared: bool,
    pub dropped: Counter,
    filled: Notify,
    hurried: Notify,
    emptied: Condvar,
}

#[derive(Default)]
struct State {
    /// With their users. An item stays until it has been sent.
    items: VecDeque<(u32, Bytes)>,
    bytes: usize,
    by_user: HashMap<u32, usize>,
    is_hurried: bool,
}

impl Queue {
    pub fn new(limit: usize, is_shared: bool, dropped: Counter) -> Self {
        let (state, filled, hurried, emptied) = Default::default();
        Self { state, limit, is_shared, dropped, filled, hurried, emptied }
    }

    /// Gives false if it was dropped: a flood loses its own newest items, and not others' older ones.
    pub fn push(&self, user: u32, item: Vec<u8>) -> bool {
        let (mut state, size) = (self.state.lock(), item.len() + ITEM_BYTES);
        let own = state.by_user.get(&user).copied().unwrap_or(0);
        let room = self.limit.saturating_sub(state.bytes - own);
        if own + size > if self.is_shared { room / 2 } else { room } {
            self.dropped.inc();
            return false;
        }
        state.bytes += size;
        state.by_user.insert(user, own + size);
        state.items.push_back((user, item.into_boxed_slice().into()));
        self.filled.notify_one();
        true
    }

    pub async fn wait_for_items(&self) {
        while self.state.lock().items.is_empty() {
            self.filled.notified().await;
        }
    }

    /// The oldest items, which `remove` takes out once they are sent.
    pub fn batch(&self) -> Vec<Bytes> {
        let mut bytes = 0;
        let mut batch = Vec::new();
        for (_, item) in &self.state.lock().items {
            if bytes >= BATCH_BYTES {
                break;
            }
            bytes += item.len();
            batch.push(item.clone());
        }
        batch
    }

    pub fn remove(&self, count: usize) {
        let State { items, bytes, by_user, .. } = &mut *self.state.lock();
        for (user, item) in items.drain(..count) {
            *bytes -= item.len() + ITEM_BYTES;
            by_user.entry(user).and_modify(|own| *own -= item.len() + ITEM_BYTES);
        }
        by_user.retain(|_, own| *own > 0);
        self.emptied.notify_all();
    }

    /// Lets items gather, unless there are plenty or the process is about to end.
    pub async fn gather(&self, time: Duration) {
        let is_due =
            |state: &State| state.is_hurried || state.bytes >= BATCH_BYTES.min(self.limit / 4);
        if !is_due(&self.state.lock()) {
            self.pause(time).await;
        }
    }

    /// The process's end cuts one pause short.
    pub async fn pause(&self, time: Duration) {
        let _ = tokio::time::timeout(time, self.hurried.notified()).await;
    }

    pub fn hurry(&self) {
        self.state.lock().is_hurried = true;
        self.hurried.notify_one();
    }

    pub fn left_at(&self, deadline: Instant) -> usize {
        let mut state = self.state.lock();
        self.emptied.wait_while_until(&mut state, |state| !state.items.is_empty(), deadline);
        state.items.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_leaves_room_for_other_users_and_is_counted() {
        let queue = Queue::new(8 * 100, true, Counter::default());
        let taken = |user| (0..10).filter(|_| queue.push(user, vec![0; 100 - ITEM_BYTES])).count();
        assert_eq!([taken(1), taken(2), taken(3)], [4, 2, 1]);
        assert_eq!((queue.dropped.get(), queue.batch().len()), (23, 7));
        queue.remove(7);
        assert_eq!(taken(3), 4);
    }
}
