//! Takes a copy of a log's lines elsewhere.

/// Its methods run on the log's thread, and only `finish` may wait, briefly.
pub trait Tap: Send {
    /// Whole lines, once they are in the file.
    fn send(&mut self, lines: &[u8]);

    /// What the log should say of a break in the copying.
    fn take_outage(&mut self) -> Option<String> {
        None
    }

    /// How many records it has had to drop since it was last asked.
    fn take_dropped(&mut self) -> u64 {
        0
    }

    /// The log is closed by then, so what went wrong is for stderr.
    fn finish(self: Box<Self>) -> Option<String>;
}
