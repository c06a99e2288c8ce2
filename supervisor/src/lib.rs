//! mcpbox runs an MCP server in a sandbox, and links what it does to the tool call it is running.

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("mcpbox runs on Linux on x86-64 and arm64");

mod api;
mod approvals;
mod baseline;
mod changes;
mod cli;
mod client_files;
mod clients;
mod container;
mod control;
mod doctor;
mod engine;
mod exporter;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod gateway;
mod grants;
mod job;
mod learn;
mod limits;
mod policy_file;
mod pump;
mod remote;
mod report;
mod run;
mod stores;
mod summary;
mod tasks;
mod telemetry;
mod web;

/// The whole program. Nothing else of this crate is an interface.
#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    if mcpbox_sandbox::linking::is_static() {
        mcpbox_sandbox::linking::keep_to_built_in_name_services();
    }
    cli::run()
}
