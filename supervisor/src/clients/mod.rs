//! MCP clients: their config files, and the servers that they start.

pub mod config;
pub mod detect;
pub mod install;
pub mod running;
pub mod shim;
pub mod unconfined;
