//! Carries the broker's observations to the thread that drains them, without a wake-up for each.

use mcpbox_decide::Observation;
use parking_lot::Mutex;

/// That thread is woken at the first count. Past the second, reports are counted as lost.
const WAKE_AT: usize = 1024;
const CAPACITY: usize = 65_536;

pub struct Report {
    pub seen: Observation,
    /// The thread and its syscall, which tell the probes' event for the same operation.
    pub syscall: Option<(u32, i64)>,
}

pub struct Reports {
    queue: Mutex<Queue>,
    wake: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct Queue {
    reports: Vec<Report>,
    lost: u64,
    wake_on_next: bool,
}

impl Reports {
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self { queue: Mutex::default(), wake: Box::new(wake) }
    }

    pub fn push(&self, report: Report) {
        let mut queue = self.queue.lock();
        if queue.reports.len() == CAPACITY {
            queue.lost += 1;
            return;
        }
        queue.reports.push(report);
        if std::mem::take(&mut queue.wake_on_next) || queue.reports.len() == WAKE_AT {
            (self.wake)();
        }
    }

    /// The reports so far, and how many were lost since the last time.
    pub fn take(&self) -> (Vec<Report>, u64) {
        let mut queue = self.queue.lock();
        (std::mem::take(&mut queue.reports), std::mem::take(&mut queue.lost))
    }

    pub fn wake_on_next(&self) {
        self.queue.lock().wake_on_next = true;
    }
}
