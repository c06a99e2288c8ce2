//! Joins the broker's reports and the probes' events into one account of a sandbox.

use std::collections::{HashMap, VecDeque};

use mcpbox_ebpf::Event;

use mcpbox_sandbox::Report;

/// A report whose event was lost is forgotten once this many threads have one waiting.
const MAX_THREADS: usize = 4096;

/// The probes also see the end of each syscall that the broker answered. The broker's report is
/// the better one, because it names the very object, so that event is dropped.
#[derive(Default)]
pub struct Answered(HashMap<u32, VecDeque<(u64, i64)>>);

impl Answered {
    pub fn expect(&mut self, report: &Report) {
        let Some((tid, syscall)) = report.syscall else { return };
        if self.0.len() == MAX_THREADS {
            self.0.clear();
        }
        let answered = (report.seen.judgement.time, syscall);
        self.0.entry(tid).or_default().push_back(answered);
    }

    /// A thread makes one syscall at a time, so its first event after a report is that syscall's.
    pub fn is_repeat(&mut self, event: &Event) -> bool {
        let Some(waiting) = self.0.get_mut(&event.tid) else { return false };
        let mut last = None;
        while let Some((_, syscall)) = waiting.pop_front_if(|(time, _)| *time <= event.time_ns) {
            last = Some(syscall);
        }
        if waiting.is_empty() {
            self.0.remove(&event.tid);
        }
        last == Some(event.syscall)
    }
}
