use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use libc::*;
use mcpbox_ebpf::{Event, Kind, Path};

use crate::harness::{exec, fork, object, on_thread, open, record, wait};

/// Makes `d/script` and a symlink to a real program, `l`.
fn programs() {
    fs::create_dir("d").unwrap();
    fs::write("d/script", "#!/bin/true\n").unwrap();
    fs::set_permissions("d/script", fs::Permissions::from_mode(0o700)).unwrap();
    symlink("/bin/true", "l").unwrap();
}

fn true_program() -> Path {
    object(fs::canonicalize("/bin/true").unwrap())
}

fn execs(events: &[Event]) -> Vec<(i64, i32, Path)> {
    let execs = events.iter().filter_map(|event| match &event.kind {
        Kind::Exec { path } => Some((event.syscall, event.errno, path.clone())),
        _ => None,
    });
    execs.collect()
}

#[test]
fn an_exec_names_the_program_or_the_script() {
    let (child, events) = record(programs, |()| {
        let arguments = [c"name".as_ptr(), std::ptr::null()];
        let exec_at = |base, name: &std::ffi::CStr| {
            wait(fork(|| {
                let fd = sys!(SYS_fcntl, open(base, O_PATH), F_DUPFD, 100);
                sys!(SYS_execveat, fd, name, &arguments, 0, AT_EMPTY_PATH);
            }));
        };
        wait(fork(|| exec(c"l")));
        wait(fork(|| exec(c"d/script")));
        exec(c"d");
        exec_at(c"l", c"");
        exec_at(c"d", c"script");
        exec_at(c"d/script", c"");
        exec_at(c"d", c"gone");
    });
    let expected = [
        (SYS_execve, 0, true_program()),
        (SYS_execve, 0, child.text("d/script")),
        (SYS_execve, EACCES, child.text("d")),
        (SYS_execveat, 0, true_program()),
        (SYS_execveat, 0, child.text_in("d", "script")),
        (SYS_execveat, 0, child.real("d/script")),
        (SYS_execveat, ENOENT, child.text_in("d", "gone")),
    ];
    assert_eq!(execs(&events), expected);
}

#[test]
fn a_second_thread_that_execs_is_still_followed() {
    let (child, events) = record(
        || (),
        |()| {
            on_thread(|| {
                let script = c": >after";
                let arguments = [c"sh".as_ptr(), c"-c".as_ptr(), script.as_ptr(), std::ptr::null()];
                sys!(SYS_execve, c"/bin/sh", &arguments);
            });
        },
    );
    assert_eq!(execs(&events).len(), 1);
    let last = events.last().unwrap();
    assert!(matches!(&last.kind, Kind::Open { path, .. } if *path == child.real("after")));
    assert_eq!((last.pid, last.tid), (child.pid, child.pid));
}

#[test]
fn a_vforked_child_is_followed() {
    extern "C" fn run(_: *mut c_void) -> c_int {
        exec(c"/bin/true");
        1
    }
    let (child, events) = record(
        || (),
        |()| {
            let mut stack = vec![0_u128; 4096];
            let (top, flags) = (stack.as_mut_ptr_range().end, CLONE_VM | CLONE_VFORK | SIGCHLD);
            // SAFETY: the child has a stack of its own, and this thread sleeps until it has exec'd.
            wait(unsafe { clone(run, top.cast(), flags, std::ptr::null_mut()) } as u32);
        },
    );
    assert_eq!(execs(&events), [(SYS_execve, 0, true_program())]);
    assert_ne!(events[0].pid, child.pid);
}
