//! How a run ends.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use mcpbox_testkit::{Session, Signal, assert_contains, for_each_user, json, wait_until};
use nix::sys::signal::kill;
use nix::unistd::Pid;

/// The fixture's pid, and that of a daemon which it starts.
fn start_tree(session: &mut Session) -> [u64; 2] {
    let server = session.call("status", json!({})).value()["pid"].as_u64().unwrap();
    let daemon = session.call("daemonise", json!({})).value().as_u64().unwrap();
    assert!(is_running(server) && is_running(daemon));
    [server, daemon]
}

fn is_running(pid: u64) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[track_caller]
fn assert_reaped(tree: [u64; 2]) {
    for pid in tree {
        assert!(!Path::new(&format!("/proc/{pid}")).exists(), "{pid} of {tree:?} is left");
    }
}

#[test]
fn closing_ends_the_server_and_reaps_its_tree() {
    for_each_user(|world| {
        let mut session = world.exec().fixture();
        let tree = start_tree(&mut session);
        assert_eq!(session.finish().stdout, "");
        assert_reaped(tree);
        assert_eq!(world.log().with("type", "run_end")[0]["status"], 0);
    });
}

#[test]
fn a_server_that_outlives_its_input_gets_term_after_three_seconds() {
    for_each_user(|world| {
        let mut session = world.exec().fixture();
        session.call("ignore_eof", json!({})).ok();
        let closed = Instant::now();
        let exit = session.close();
        assert!(closed.elapsed() >= Duration::from_secs(3));
        assert_eq!(exit.code, Some(128 + libc::SIGTERM), "{exit:?}");
    });
}

#[test]
fn a_server_that_ignores_term_is_killed() {
    for_each_user(|world| {
        let mut session = world.exec().fixture();
        let tree = start_tree(&mut session);
        session.call("ignore_eof", json!({})).ok();
        session.call("trap", json!({ "signal": "SIGTERM" })).ok();
        let exit = session.close();
        assert_contains(&exit.stderr, "fixture: got EOF\nfixture: got SIGTERM\n");
        assert_eq!(exit.code, Some(128 + libc::SIGKILL), "{exit:?}");
        assert_reaped(tree);
    });
}

#[test]
fn an_answer_that_comes_after_the_client_closed_is_delivered() {
    for_each_user(|world| {
        let mut session = world.exec().fixture();
        session.call("ignore_eof", json!({})).ok();
        let id = session.begin_call("sleep", json!({ "ms": 50 }));
        session.close_input();
        session.reply(id).ok();
    });
}

#[test]
fn signals_are_passed_on() {
    for_each_user(|world| {
        for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM, Signal::SIGUSR1] {
            let mut session = world.exec().fixture();
            session.call("trap", json!({ "signal": signal.as_str() })).ok();
            session.signal(signal);
            let heard = format!("fixture: got {signal}");
            wait_until(&heard, || session.stderr().contains(&heard));
        }
        let session = world.exec().fixture();
        session.signal(Signal::SIGTERM);
        assert_eq!(session.wait().code, Some(128 + libc::SIGTERM));
    });
}

#[test]
fn a_refused_syscall_is_named_when_the_server_dies_and_not_when_it_ends_well() {
    for_each_user(|world| {
        for status in [3, 0] {
            let mut session = world.exec().fixture();
            let refused = session.call("syscall", json!({ "number": libc::SYS_io_uring_setup }));
            assert_eq!(refused.errno(), Some("ENOSYS"));
            let reply = session.call("exit", json!({ "status": status }));
            assert_contains(&reply.0["error"].to_string(), "io_uring_setup");
            assert_eq!(session.wait().stderr.contains("io_uring_setup"), status != 0);
        }
    });
}

#[test]
fn when_the_server_dies_its_calls_get_errors_and_its_status_is_kept() {
    for_each_user(|world| {
        for (death, status) in [(json!({ "status": 7 }), 7), (json!({ "signal": "SIGKILL" }), 137)]
        {
            let mut session = world.exec().fixture();
            let tree = start_tree(&mut session);
            let waiting = session.begin_call("wait", json!({ "name": "forever" }));
            session.reached("forever");
            let fatal = session.begin_call("exit", death);
            for id in [waiting, fatal] {
                assert!(session.reply(id).0["error"]["code"].is_i64());
            }
            assert_eq!(session.wait().code, Some(status));
            assert_reaped(tree);

            let log = world.log();
            assert_eq!(log.with("outcome", "server_exit").len(), 2, "{log}");
            assert_eq!(log.with("type", "run_end")[0]["status"], status);
        }
    });
}

#[test]
fn nothing_survives_a_kill_of_mcpbox() {
    for_each_user(|world| {
        for engine in ["auto", "landlock"] {
            let mut session = world.exec().engine(engine).fixture();
            let tree = start_tree(&mut session);
            session.call("ignore_eof", json!({})).ok();
            session.call("trap", json!({ "signal": "SIGTERM" })).ok();
            session.signal(Signal::SIGKILL);
            wait_until("the tree is dead", || !tree.into_iter().any(is_running));
        }
    });
}

fn parent_of(pid: u64) -> Pid {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"));
    Pid::from_raw(parent.unwrap().trim().parse().unwrap())
}

#[test]
fn nothing_survives_a_kill_of_the_reaper() {
    for_each_user(|world| {
        for engine in ["auto", "landlock"] {
            let mut session = world.exec().engine(engine).fixture();
            let tree = start_tree(&mut session);
            kill(parent_of(tree[0]), Signal::SIGKILL).unwrap();
            assert_eq!(session.wait().code, Some(128 + libc::SIGKILL));
            assert_reaped(tree);
        }
    });
}

#[test]
fn with_a_broker_nothing_survives_a_kill_of_both() {
    for_each_user(|world| {
        let mut session = world.exec().engine("broker").fixture();
        // Enough for spent tripwires to be looked for, while these groups have lost their leaders.
        let trees = [(); 12].map(|()| start_tree(&mut session));
        let reaper = parent_of(trees[0][0]);
        assert!(trees.as_flattened().iter().all(|&pid| is_running(pid)));
        // Stopped, neither can be what ends the tree.
        for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
            kill(reaper, signal).unwrap();
            session.signal(signal);
        }
        wait_until("the tree is dead", || !trees.as_flattened().iter().any(|&it| is_running(it)));
    });
}

#[test]
fn an_inherited_ignored_sigchld_loses_no_status() {
    for_each_user(|world| {
        let mut session = world.exec().through(&["env", "--ignore-signal=CHLD"]).fixture();
        // The server could not wait for its own child if it had inherited the setting.
        session.call("child", json!({ "do": { "op": "echo" } })).ok();
        session.begin_call("exit", json!({ "status": 7 }));
        assert_eq!(session.wait().code, Some(7));
    });
}
