//! mcpbox runs an MCP server in a sandbox, and links what it does to the tool call it is running.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("mcpbox runs on Linux on x86-64");

mod audit;
mod baseline;
mod category;
mod cli;
mod client_files;
mod clients;
mod control;
mod daemon;
mod dirs;
mod doctor;
mod egress;
mod engine;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod gateway;
mod grants;
mod inspect;
mod job;
mod learn;
mod observation;
mod paths;
mod policy_file;
mod protocol;
mod pump;
mod redact;
mod relay;
mod remote;
mod report;
mod sandbox;
mod secrets;
mod settings;
mod store;
mod tasks;
mod telemetry;
mod text;
mod variables;
mod web;

/// The whole program. Nothing else of this crate is an interface.
#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    cli::run()
}
