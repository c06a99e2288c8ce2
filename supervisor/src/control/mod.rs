//! The daemon's socket: its messages, and a supervisor's side of it.

pub mod channel;
mod client;
pub mod messages;
mod reporter;

use std::path::PathBuf;

pub use client::{Berth, Daemon};
pub use reporter::Reporter;

pub const DEFAULT_SOCKET: &str = "/run/mcpbox/daemon.sock";

pub fn socket_path() -> PathBuf {
    crate::dirs::path_variable("MCPBOX_SOCKET").unwrap_or(DEFAULT_SOCKET.into())
}
