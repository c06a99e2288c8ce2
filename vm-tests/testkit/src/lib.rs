//! Runs mcpbox as a client would, in a temporary world, and reads what it recorded.
//!
//! Everything here panics with the facts when it cannot go on, as a test wants.
//! `examples/fixture/main.rs` lists what the fixture server can be asked to do.
//!
//! ```no_run
//! use mcpbox_testkit::{for_each_user, json};
//!
//! for_each_user(|world| {
//!     let note = world.write("outside/note", "private");
//!     let mut session = world.exec().policy("version = 1").fixture();
//!     assert_eq!(session.call("read", json!({ "path": note })).errno(), Some("EACCES"));
//!     session.finish();
//!     if let Some(log) = world.recorded() {
//!         assert_eq!(log.operation("read", &note)["verdict"], "blocked");
//!     }
//! });
//! ```

pub mod agents;
mod authority;
mod binaries;
mod daemon;
pub mod lab;
mod launch;
mod log;
mod network;
pub mod processes;
mod reply;
pub mod servers;
mod session;
mod world;

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use nix::sys::signal::Signal;
pub use serde_json::{Value, json};

pub use authority::{Authority, BEHIND_TLS};
pub use binaries::static_mcpbox;
pub use daemon::Daemon;
pub use launch::Launch;
pub use log::Log;
pub use network::offline;
pub use reply::Reply;
pub use session::{Exit, Session};
pub use world::{SYSTEM_PATH, User, World, as_root, for_each_user};

/// Names a file that gets a line for each skipped test.
pub const SKIPPED_VARIABLE: &str = "MCPBOX_SKIPPED";

/// How long to wait for anything. Only a failing test waits this long, even under emulation.
pub const WAIT_LIMIT: Duration = Duration::from_secs(120);

/// Waits until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + WAIT_LIMIT;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Reports a part of this test as skipped. Under CI that is a failure, since nothing else runs it.
#[track_caller]
pub fn did_not_run(what: &str) {
    assert!(env::var_os("CI").is_none(), "under CI this must run: {what}");
    report_skipped(what);
}

/// Reports a part as skipped that this host cannot run, and that the virtual machines must.
pub fn left_to_vm(what: &str) {
    report_skipped(&format!("{what} (a virtual machine runs it)"));
}

/// Past the test runner's capture of output, and into the list that `cargo xtask test` counts.
fn report_skipped(what: &str) {
    let line = format!("DID NOT RUN: {}: {what}\n", thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).expect("stderr is open");
    if let Some(list) = env::var_os(SKIPPED_VARIABLE) {
        let list = OpenOptions::new().append(true).open(list);
        list.and_then(|mut list| list.write_all(line.as_bytes())).expect("the list is writable");
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text:.4000}");
}
