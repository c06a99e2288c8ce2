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
mod reply;
pub mod servers;
mod session;
mod world;

use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

pub use authority::{Authority, BEHIND_TLS};
pub use daemon::Daemon;
pub use launch::Launch;
pub use log::Log;
pub use network::offline;
pub use nix::sys::signal::Signal;
pub use reply::Reply;
pub use serde_json::{Value, json};
pub use session::{Exit, Session};
pub use world::{SYSTEM_PATH, User, World, as_root, for_each_user};

/// How long to wait for anything. Only a failing test waits this long, even under emulation.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Waits until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Says that a part of this test did not run, past the test runner's capture of output.
pub fn did_not_run(what: &str) {
    let line = format!("DID NOT RUN: {}: {what}\n", thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).expect("stderr is open");
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text:.4000}");
}
