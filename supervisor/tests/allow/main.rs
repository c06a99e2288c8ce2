//! The default policy, and changing what a running server may do.

mod asking;
mod default;
mod desktop;
mod live;
mod offers;
mod real_servers;
mod show;

use std::path::Path;

use mcpbox_testkit::lab::{self, Lab};
use mcpbox_testkit::{Launch, Reply, Session, User, World, json};

/// As an ordinary user, on a network of the test's own.
fn in_lab(test: impl FnOnce(&World, &Lab) + Send) {
    lab::run(|lab| test(&World::new(User::Ordinary), lab));
}

/// A launch of the server with the ID `notes`.
fn notes(world: &World) -> Launch<'_> {
    world.exec().flag("--name", "notes")
}

#[track_caller]
fn read(session: &mut Session, path: impl AsRef<Path>) -> Reply {
    session.call("read", json!({ "path": path.as_ref() }))
}

#[track_caller]
fn connect(session: &mut Session, address: &str) -> Reply {
    session.call("connect", json!({ "address": address, "text": "hello" }))
}

/// Runs the command that a result names, and gives what it printed.
#[track_caller]
fn allow(world: &World, denied: &Reply) -> String {
    world.run(&["allow", &denied.denial(), "--yes"]).success().stdout
}

#[track_caller]
fn is_denied(reply: &Reply) -> bool {
    reply.0["result"]["isError"] == true && reply.blocked().is_some()
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}
