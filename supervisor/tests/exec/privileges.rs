//! What `/proc` shows of each process and thread of a root run, and of the daemon.

use std::fs;

use mcpbox_testkit::processes::{children, family, name, status, threads};
use mcpbox_testkit::{Daemon, as_root, json};

use crate::NO_GRANTS;

const DAC_READ_SEARCH: u64 = 1 << 2;
const BPF: u64 = 1 << 39;
/// CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID and SYS_PTRACE.
const FOR_ANOTHER_USER: u64 = 0b1110_1011 | 1 << 19;

#[track_caller]
fn assert_has_at_most(process: u32, allowed: u64) {
    assert!(!threads(process).is_empty());
    for status in threads(process).into_iter().map(status).filter(|it| !it.is_empty()) {
        for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
            let held = u64::from_str_radix(&status[set], 16).unwrap();
            assert_eq!(held & !allowed, 0, "{set} of {} in {}", status["Name"], name(process));
        }
        assert_eq!(status["NoNewPrivs"], "1", "{}", status["Name"]);
    }
}

#[test]
fn a_root_run_keeps_only_what_it_needs_on_every_thread() {
    as_root(|world| {
        for (engine, user, allowed) in [
            ("landlock", "root", DAC_READ_SEARCH),
            ("broker", "root", DAC_READ_SEARCH),
            ("ebpf", "root", DAC_READ_SEARCH | BPF),
            ("broker", "nobody", DAC_READ_SEARCH | FOR_ANOTHER_USER),
        ] {
            let mut session =
                world.exec().engine(engine).flag("--user", user).policy(NO_GRANTS).fixture();
            session.call("read", json!({ "path": "/dev/null" })).ok();
            assert!(threads(session.pid()).len() > 3);
            for process in family(session.pid()) {
                let is_supervisor = ["mcpbox", "mcpbox-reaper"].contains(&&*name(process));
                assert_has_at_most(process, if is_supervisor { allowed } else { 0 });
            }
            session.finish();
        }
    });
}

#[test]
fn the_daemons_process_with_a_capability_has_no_network_socket() {
    as_root(|_| {
        let daemon = Daemon::start(&[(
            "config.toml",
            "version = 1\n[telemetry]\nprometheus = '127.0.0.1:0'",
        )]);
        let (own, user) = (daemon.process().pid(), daemon.user());
        let session = user.exec().policy(NO_GRANTS).fixture();
        let tcp = fs::read_to_string("/proc/net/tcp").unwrap();
        let has_tcp = |process: u32| {
            let open = fs::read_dir(format!("/proc/{process}/fd")).unwrap().flatten();
            let mut links = open.filter_map(|it| it.path().read_link().ok());
            let inodes: Vec<_> =
                tcp.lines().filter_map(|it| it.split_whitespace().nth(9)).collect();
            links.any(|link| inodes.iter().any(|it| link.as_os_str() == &*format!("socket:[{it}]")))
        };
        assert_has_at_most(own, BPF);
        assert!(!has_tcp(own));
        let mut others: Vec<_> =
            children(own).into_iter().map(|it| (name(it), has_tcp(it))).collect();
        others.sort();
        assert_eq!(others, [("mcpbox-exporter".into(), true), ("mcpbox-keeper".into(), false)]);
        children(own).into_iter().for_each(|child| assert_has_at_most(child, 0));
        session.finish();
    });
}
