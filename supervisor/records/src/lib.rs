//! The log of a run: its records, the hash chain over them, and reading them back.

mod args;
mod chain;
pub mod evicted;
mod file;
pub mod filter;
mod head;
pub mod jobs;
mod key;
mod line;
mod log;
mod masking;
mod progress;
mod queue;
pub mod reader;
pub mod record;
pub mod releases;
mod retention;
mod room;
mod sink;
pub mod store;
mod tap;
#[cfg(test)]
mod tests;
pub mod verify;
pub mod watch;
pub mod words;
mod writer;

pub use log::{Log, LogOptions};
pub use room::make_room;
pub use tap::Tap;

/// The version of records, heads and keys that this mcpbox writes, and the newest that it reads.
const VERSION: u64 = 1;
/// No line of a log is longer, so a reader need hold no more.
const MAX_LINE: usize = 16 << 20;

/// A command's words as the log would show them.
pub fn masked_command(words: &[String]) -> Vec<String> {
    args::command(words, &mcpbox_mask::Masker::new(Vec::new()))
}
