//! eBPF probes that record what a tree of processes does to files, programs and sockets.
//!
//! [`Probes::load`] attaches them, and [`Probes::watch`] follows one tree. The [`gate`]
//! refuses operations too. This crate knows numbers and paths, and nothing of MCP or policy files.
//! [`RecorderMaps`] and [`gate::GateMaps`] lend one tree's maps to a process without privileges.
//! Its README lists the limits.

mod decode;
mod error;
mod event;
pub mod gate;
mod mapping;
mod maps;
mod probes;
mod ring;
mod slots;
mod watch;

pub use error::Error;
pub use event::{Address, Event, Kind, Path, Presence};
pub use probes::{Probes, RecorderMaps};
pub use watch::Watch;
