//! Keeps real servers, some of which phone home, off the network.

use std::process::Command;
use std::{panic, thread};

use nix::sched::{CloneFlags, unshare};

use crate::{Exit, SYSTEM_PATH, User, did_not_run};

/// Runs `test`, and all that it starts, in a network namespace that has only loopback.
pub fn offline(test: impl FnOnce() + Send) {
    if User::current() != User::Root {
        did_not_run("the network namespace, which needs root; the test uses the host's network");
        return test();
    }
    // A namespace belongs to a thread, and the test runner may reuse this one.
    let isolated = || {
        unshare(CloneFlags::CLONE_NEWNET).expect("root can make a network namespace");
        let path = format!("{SYSTEM_PATH}:/usr/sbin:/sbin");
        Exit::of(Command::new("ip").env("PATH", path).args(["link", "set", "lo", "up"])).success();
        test();
    };
    thread::scope(|scope| scope.spawn(isolated).join().unwrap_or_else(|e| panic::resume_unwind(e)));
}
