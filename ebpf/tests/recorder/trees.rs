use std::io::{Read, Write, pipe};

use libc::*;
use mcpbox_ebpf::Probes;

use crate::harness::{
    Child, PROBES, drain, exec, fork, load, mark, marks, on_thread, record, record_with, wait,
};

fn now() -> u64 {
    let mut time = timespec { tv_sec: 0, tv_nsec: 0 };
    sys!(SYS_clock_gettime, CLOCK_MONOTONIC, &mut time);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[test]
fn threads_and_descendants_are_followed_but_not_the_setup() {
    let setup = || {
        mark(c"setup");
        wait(fork(|| mark(c"setup's child")));
    };
    let (child, events) = record(setup, |()| {
        mark(c"main");
        on_thread(|| mark(c"thread"));
        wait(fork(|| wait(fork(|| mark(c"grandchild")))));
    });
    let [main, ("thread", pid, tid), ("grandchild", far_pid, far_tid)] = marks(&events)[..] else {
        panic!("{events:?}");
    };
    assert_eq!(main, ("main", child.pid, child.pid));
    assert!(pid == child.pid && tid != pid);
    assert!(far_pid != child.pid && far_tid == far_pid);
}

#[test]
fn trees_keep_apart_and_a_neighbour_is_not_recorded() {
    let probes = load();
    let mut children = [c"first", c"second", c"neighbour"]
        .map(|name| Child::new(|| (), |()| (0..2000).for_each(|_| mark(name))));
    let mut watches = [0, 1].map(|at| probes.watch(children[at].pid).unwrap());
    drop(probes);
    children.iter_mut().for_each(Child::release);
    children.iter().for_each(|child| wait(child.pid));
    for (at, name) in ["first", "second"].into_iter().enumerate() {
        let pid = children[at].pid;
        assert_eq!(marks(&drain(&mut watches[at])), vec![(name, pid, pid); 2000]);
    }
}

#[test]
fn a_tree_that_outlives_its_watch_stays_out_of_the_next() {
    let probes = load();
    // The first watch's slot is never reused, but the second's is.
    for _ in 0..2 {
        let (mut started, mut start) = pipe().unwrap();
        let (mut resumed, mut resume) = pipe().unwrap();
        let mut old = Child::new(
            || (),
            |()| {
                start.write_all(&[0]).unwrap();
                resumed.read_exact(&mut [0]).unwrap();
                mark(c"old");
                wait(fork(|| exec(c"/bin/true")));
            },
        );
        let watch = probes.watch(old.pid).unwrap();
        old.release();
        started.read_exact(&mut [0]).unwrap();
        drop(watch);

        let mut new = Child::new(|| (), |()| mark(c"new"));
        let mut watch = probes.watch(new.pid).unwrap();
        resume.write_all(&[0]).unwrap();
        wait(old.pid);
        new.run();
        let pids: Vec<_> = drain(&mut watch).iter().map(|event| event.pid).collect();
        assert_eq!(pids, [new.pid; 2]);
    }
}

#[test]
fn ids_and_times_are_those_of_the_watchers_namespaces() {
    let watcher = || {
        assert_eq!(std::process::id(), 1);
        let probes = load();
        let before = now();
        let (child, events) = record_with(
            &probes,
            || (),
            |()| {
                mark(c"child");
                assert_eq!(sys!(SYS_unshare, CLONE_NEWPID), 0);
                wait(fork(|| mark(c"nested")));
            },
        );
        assert_eq!(child.pid, 2);
        assert_eq!(marks(&events), [("child", 2, 2), ("nested", 3, 3)]);
        assert!(events.iter().all(|event| (before..now()).contains(&event.time_ns)));
    };
    // Says so here if this cannot run, since a child's panic may not be shown.
    drop(load());
    wait(fork(|| {
        assert_eq!(sys!(SYS_unshare, CLONE_NEWPID | CLONE_NEWTIME), 0);
        std::fs::write("/proc/self/timens_offsets", "monotonic 86400 5000").unwrap();
        wait(fork(watcher));
    }));
}

#[test]
fn only_a_child_can_be_watched() {
    for pid in [std::process::id(), 0, u32::MAX] {
        let error = PROBES.watch(pid).err().unwrap();
        assert!(error.to_string().starts_with(&format!("cannot watch process {pid}: ")));
        assert!(!error.is_permission());
    }
}

#[test]
fn an_ordinary_user_is_told_what_is_missing() {
    drop(load());
    wait(fork(|| {
        assert_eq!(sys!(SYS_setresuid, 65534, 65534, 65534), 0);
        let error = Probes::load().err().unwrap();
        assert!(error.is_permission() && error.to_string().contains("CAP_BPF"));
    }));
}
