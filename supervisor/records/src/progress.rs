//! Shows on a terminal how far a long log has been read.

use std::io::{self, IsTerminal, Stderr, Write};

/// A fraction of a second's work, so a shorter log shows nothing.
const STEP_BYTES: u64 = 32 << 20;

/// Its line is wiped when it is dropped.
pub struct Progress<W: Write = Stderr> {
    out: W,
    doing: &'static str,
    total: u64,
    steps_shown: u64,
}

impl Progress {
    pub fn on_terminal(doing: &'static str, total: u64) -> Option<Self> {
        let out = io::stderr();
        out.is_terminal().then(|| Self { out, doing, total, steps_shown: 0 })
    }
}

impl<W: Write> Progress<W> {
    pub fn reach(&mut self, offset: u64) {
        if offset / STEP_BYTES > self.steps_shown {
            self.steps_shown = offset / STEP_BYTES;
            // A live log outgrows its first size.
            let percent = offset.saturating_mul(100) / self.total.max(offset);
            let _ = write!(self.out, "\rmcpbox: {} a long log: {percent}%", self.doing);
        }
    }
}

impl<W: Write> Drop for Progress<W> {
    fn drop(&mut self) {
        if self.steps_shown > 0 {
            let _ = write!(self.out, "\r{:40}\r", "");
        }
    }
}

#[test]
fn only_a_long_log_shows_its_progress_and_wipes_it() {
    let shown = |total: u64| {
        let mut out = Vec::new();
        let mut progress = Progress { out: &mut out, doing: "reading", total, steps_shown: 0 };
        (0..=total).step_by(1 << 20).for_each(|offset| progress.reach(offset));
        drop(progress);
        String::from_utf8(out).unwrap()
    };
    assert_eq!(shown(STEP_BYTES - 1), "");
    let long = shown(2 * STEP_BYTES);
    let lines: Vec<_> = long.split('\r').map(str::trim).collect();
    assert_eq!(
        lines,
        ["", "mcpbox: reading a long log: 50%", "mcpbox: reading a long log: 100%", "", ""]
    );
}
