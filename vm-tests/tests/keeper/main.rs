//! The process that keeps the eBPF gate attached until a server's tree is empty.

use std::fs;

use mcpbox_testkit::{Session, Signal, as_root, json, left_to_vm, wait_until};
use nix::sys::signal::kill;
use nix::unistd::{Pid, getsid};

/// Runs `test` with the keeper, and a process of the tree that has left its parent.
fn with_keeper(test: impl FnOnce(Session, Pid, Pid)) {
    as_root(|world| {
        let mut session = world.exec().policy("version = 1").fixture();
        let orphan = session.call("daemonise", json!({})).value().as_i64().unwrap();
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", session.pid()));
        let children = children.unwrap();
        let mut children =
            children.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap()));
        match children.find(|pid| stat(*pid).contains("(mcpbox-keeper)")) {
            Some(keeper) => test(session, keeper, Pid::from_raw(orphan as i32)),
            None => {
                session.finish();
                assert_ne!(world.log().start()["gate"], "ebpf");
                left_to_vm("it needs the eBPF gate");
            }
        }
    });
}

fn stat(pid: Pid) -> String {
    fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default()
}

fn has_ended(pid: Pid) -> bool {
    stat(pid).rsplit_once(") ").is_none_or(|(_, rest)| rest.starts_with('Z'))
}

fn descriptors(pid: impl std::fmt::Display) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    entries.filter_map(|it| Some(it.path().read_link().ok()?.display().to_string())).collect()
}

#[test]
fn keeper_shares_only_links_and_tripwires_and_leaves_after_a_normal_exit() {
    with_keeper(|session, keeper, _| {
        assert_eq!(getsid(Some(keeper)), Ok(keeper));
        let of_mcpbox = descriptors(session.pid());
        let mut shared = descriptors(keeper);
        shared.retain(|it| of_mcpbox.contains(it));
        shared.dedup();
        // A tripwire of the tree lies on each side of the links.
        let kinds = Vec::from_iter(shared.iter().map(|it| it.split(":[").next().unwrap()));
        assert_eq!(kinds, ["pipe", "anon_inode:bpf_link", "pipe"]);
        session.finish();
        wait_until("the keeper has left", || has_ended(keeper));
    });
}

#[test]
fn keeper_outlives_the_tree_when_mcpbox_is_killed() {
    with_keeper(|session, keeper, orphan| {
        assert!(!has_ended(orphan));
        session.signal(Signal::SIGKILL);
        wait_until("the keeper has left", || has_ended(keeper));
        assert!(has_ended(orphan));
    });
}

#[test]
fn keeper_takes_the_tree_with_it_when_it_is_killed() {
    with_keeper(|session, keeper, orphan| {
        // Stopped, mcpbox cannot be what ends the tree.
        session.signal(Signal::SIGSTOP);
        assert!(!has_ended(orphan));
        kill(keeper, Signal::SIGKILL).unwrap();
        wait_until("the tree has died", || has_ended(orphan));
        session.signal(Signal::SIGCONT);
        session.wait();
    });
}

#[test]
fn keeper_and_gate_are_not_all_that_stands_before_a_writable_root() {
    as_root(|world| {
        let gate = |policy: &str| {
            world.exec().policy(&format!("version = 1\n{policy}")).fixture().finish();
            world.log().start()["gate"].clone()
        };
        if gate("[server]\nwrite = ['project']") != "ebpf" {
            return left_to_vm("it needs the eBPF gate");
        }
        assert_eq!(gate("[server]\nwrite = ['${roots}']"), "broker");
        assert_eq!(gate("[server]\nwrite = ['/missing-at-the-top']"), "broker");
        assert_eq!(gate("[server]\nwrite = ['/']"), "ebpf");
        assert_eq!(gate("mode = 'audit'"), "ebpf");
    });
}
