//! `mcpbox exec` from end to end, as root and as an ordinary user.

mod audit;
mod back_pressure;
mod client_files;
mod clients;
mod confinement;
mod control;
mod conversation;
mod doctor;
mod fetch_server;
mod filesystem_server;
mod git_server;
mod launch;
mod launchers;
mod lifecycle;
mod limits;
mod namespaces;
mod policy;
mod privileges;
mod real_servers;
mod recorder;
mod registry;
mod relay;
mod resources;
mod runtimes;
mod web_clients;
mod wrappers;

use std::fs;
use std::path::Path;

use mcpbox_testkit::Value;

/// Grants the runtime and nothing else.
const NO_GRANTS: &str = "version = 1";
const WRITE_PROJECT: &str = "version = 1\n[server]\nwrite = ['project']";

/// The JSON-RPC ids of the calls that a record is linked to.
fn call_ids(record: &Value) -> Vec<Value> {
    let calls = record["calls"].as_array().into_iter().flatten();
    calls.map(|call| call["id"].clone()).collect()
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}
