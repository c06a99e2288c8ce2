//! The privileged half of `mcpbox daemon`: one set of probes, and the baseline, for every user.
//!
//! It is on no call's path. A supervisor gets its own sandbox's maps, and reads events and writes
//! grants there itself. This process holds CAP_BPF, so it reads nothing of a caller's but short
//! protobuf messages. Records pass through it unread, to an [`exporter`] that has no capabilities.

#![forbid(unsafe_code)]

mod caller;
pub mod channel;
mod client;
mod connection;
pub mod exporter;
pub mod messages;
mod server;
mod slots;

use std::path::PathBuf;

pub use client::{Connection, Daemon, Slot};
pub use server::{Options, Server};

pub const DEFAULT_SOCKET: &str = "/run/mcpbox/daemon.sock";

pub fn socket_path() -> PathBuf {
    std::env::var_os("MCPBOX_SOCKET")
        .filter(|it| !it.is_empty())
        .unwrap_or(DEFAULT_SOCKET.into())
        .into()
}

/// An empty file that the daemon writes when its baseline may have changed, for runs to watch.
pub fn baseline_signal(socket: &std::path::Path) -> PathBuf {
    socket.with_added_extension("reloaded")
}
