use std::io::{Read, Write, pipe};
use std::os::fd::{AsFd, AsRawFd};

use libc::*;
use mcpbox_ebpf::Watch;

use crate::harness::{Child, PROBES, drain, mark, marks, wait};

const DEADLINE_MS: i32 = 60_000;

/// An edge-triggered wait, which unlike `poll` shows whether the probes sent a wake-up.
struct Waiter(i32);

impl Waiter {
    fn new(watch: &Watch) -> Self {
        let (epoll, fd) = (sys!(SYS_epoll_create1, EPOLL_CLOEXEC), watch.as_fd().as_raw_fd());
        let interest = epoll_event { events: (EPOLLIN | EPOLLET) as u32, u64: 0 };
        assert_eq!(sys!(SYS_epoll_ctl, epoll, EPOLL_CTL_ADD, fd, &interest), 0);
        Self(epoll)
    }

    fn woken(&self, timeout_ms: i32) -> bool {
        sys!(SYS_epoll_wait, self.0, &mut epoll_event { events: 0, u64: 0 }, 1, timeout_ms) == 1
    }
}

#[test]
fn with_the_reader_stalled_every_event_is_delivered_or_counted() {
    const MARKS: usize = 50_000;
    let mut child = Child::new(|| (), |()| (0..MARKS).for_each(|_| mark(c"mark")));
    let mut watch = PROBES.watch(child.pid).unwrap();
    let waiter = Waiter::new(&watch);
    child.run();
    assert!(waiter.woken(DEADLINE_MS));
    let (delivered, lost) = (drain(&mut watch).len(), watch.lost() as usize);
    assert!(delivered > 8000 && lost > 0, "{delivered} delivered, {lost} lost");
    assert_eq!(delivered + lost, MARKS + 1);
}

#[test]
fn records_stay_whole_and_in_order_as_the_ring_wraps() {
    const ROUNDS: usize = 6;
    const MARKS: usize = 1000;
    let name = |at: usize| format!("{at}{}", "/x".repeat(at % 997));
    let (mut finished, mut finish) = pipe().unwrap();
    let (mut resumed, mut resume) = pipe().unwrap();
    let mut child = Child::new(
        || (),
        |()| {
            for round in 0..ROUNDS {
                for at in round * MARKS..(round + 1) * MARKS {
                    std::fs::remove_file(name(at)).unwrap_err();
                }
                finish.write_all(&[0]).unwrap();
                resumed.read_exact(&mut [0]).unwrap();
            }
        },
    );
    let mut watch = PROBES.watch(child.pid).unwrap();
    child.release();
    let mut events = Vec::new();
    for _ in 0..ROUNDS {
        finished.read_exact(&mut [0]).unwrap();
        events.extend(drain(&mut watch));
        resume.write_all(&[0]).unwrap();
    }
    wait(child.pid);
    assert!(marks(&events).iter().map(|mark| mark.0).eq((0..ROUNDS * MARKS).map(name)));
}

#[test]
fn an_event_wakes_the_reader_only_when_asked_and_only_once() {
    let (mut finished, mut finish) = pipe().unwrap();
    let (mut resumed, mut resume) = pipe().unwrap();
    let mut child = Child::new(
        || (),
        |()| {
            for _ in 0..3 {
                resumed.read_exact(&mut [0]).unwrap();
                mark(c"mark");
                finish.write_all(&[0]).unwrap();
            }
        },
    );
    let mut watch = PROBES.watch(child.pid).unwrap();
    let waiter = Waiter::new(&watch);
    child.release();
    for asked in [false, true, false] {
        // Asked before the child is resumed, so the wake-up can only be the mark's.
        if asked {
            watch.wake_on_next();
        }
        resume.write_all(&[0]).unwrap();
        finished.read_exact(&mut [0]).unwrap();
        assert_eq!(waiter.woken(if asked { DEADLINE_MS } else { 20 }), asked);
        assert_eq!(marks(&drain(&mut watch)).len(), 1);
    }
    wait(child.pid);
}

#[test]
fn a_restarted_syscall_is_recorded_once() {
    let setup = || assert_eq!(sys!(SYS_mknod, c"fifo", (S_IFIFO | 0o600) as i32), 0);
    let mut child = Child::new(setup, |()| assert!(sys!(SYS_open, c"fifo", O_RDONLY) >= 0));
    let mut watch = PROBES.watch(child.pid).unwrap();
    child.release();
    let (pid, opening) = (child.pid as i32, format!("{SYS_open} "));
    while !std::fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap().starts_with(&opening) {
        std::thread::yield_now();
    }
    sys!(SYS_kill, pid, SIGSTOP);
    assert_eq!(sys!(SYS_wait4, pid, 0, WUNTRACED), pid);
    sys!(SYS_kill, pid, SIGCONT);
    std::fs::write(child.dir.join("fifo"), "").unwrap();
    wait(child.pid);
    let seen: Vec<_> = drain(&mut watch).iter().map(|event| (event.syscall, event.errno)).collect();
    assert_eq!(seen, [(SYS_execve, ENOENT), (SYS_open, 0)]);
}
