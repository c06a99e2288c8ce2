//! Keeps the kernel's copy of a tree's grants in step with its grant clock.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use mcpbox_decide::{Held, Holder, Mirror};
use parking_lot::Mutex;

use super::{Confined, Hold, translate};

pub struct Mirrored {
    pub confined: Confined,
    holds: Mutex<HashMap<Holder, Hold>>,
    left_out: AtomicUsize,
}

impl Mirrored {
    pub fn new(confined: Confined) -> Self {
        Self { confined, holds: Mutex::default(), left_out: AtomicUsize::new(0) }
    }

    /// How many grants have not fitted, and so were not held, since this was last asked.
    pub fn take_left_out(&self) -> usize {
        self.left_out.swap(0, Relaxed)
    }
}

impl Mirror for Mirrored {
    fn hold(&self, holder: Holder, held: &Held, inherited: &[PathBuf]) {
        let hold = self.confined.hold(&translate::leases(&held.leases, &held.targets, inherited));
        self.left_out.fetch_add(hold.left_out, Relaxed);
        // Only now, so that a grant that stays is never missing.
        if let Some(earlier) = self.holds.lock().insert(holder, hold) {
            self.confined.release(earlier);
        }
    }

    fn release(&self, holder: Holder) {
        if let Some(hold) = self.holds.lock().remove(&holder) {
            self.confined.release(hold);
        }
    }
}
