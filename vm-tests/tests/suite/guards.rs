//! The ways around a sandbox that are not paths. The policy grants every file, so that only the
//! guard in question refuses. Every target is the test's own: its mcpbox, its second sandbox, its pty.

use std::fs;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use libc::*;
use mcpbox_testkit::{Exit, Session, Signal, Value, World, json, wait_until};
use nix::fcntl::{FcntlArg, OFlag};

use crate::action::Action;
use crate::run::{Run, make, outcomes};
use crate::setup::Setup;

const EVERYTHING: &str = "version = 1\n[server]\nwrite = ['/']";
const UPPER_BITS: u64 = 1 << 32;

pub fn guards(setup: Setup, world: &World) {
    let inherited = world.write("outside/inherited", "");
    let opening = format!("exec 7<{}; exec \"$@\"", inherited.display());
    let launch = setup.exec(world).through(&["sh", "-c", &opening, "sh"]).policy(EVERYTHING);
    let mut sibling = setup.exec_on("landlock", world).flag("--name", "sibling").fixture();
    let mut session = launch.fixture();

    assert_eq!(*session.call("fds", json!({})).value(), json!([0, 1, 2]));
    every_thread_and_descendant_is_confined(&mut session);
    refused_syscalls(&mut session, world);
    foreign_syscall_numbers(&mut session);
    typing_into_a_terminal(&mut session, setup);
    let sibling_pid = sibling.call("status", json!({})).value()["pid"].as_u64().unwrap() as u32;
    for pid in [session.pid(), sibling_pid] {
        memory_and_descriptors_of(pid, &mut session);
    }
    let refused = signals_to([session.pid(), sibling_pid], &mut session);
    session.finish();
    sibling.finish();

    let log = setup.log(world);
    let recorded = ["ptrace", "unshare(CLONE_NEWUSER)", "ioctl(TIOCSTI)", "io_uring_setup"];
    for name in recorded.into_iter().filter(|_| setup.has_gate()) {
        assert!(log.about(name).iter().any(|it| it["op"] == "syscall"), "{name}:\n{log}");
    }
    assert!(log.about("clone3").is_empty());
    let start = log.start();
    if setup.has_gate() || start["landlock_abi"].as_u64() >= Some(6) {
        assert!(refused.iter().all(|outcome| outcome == "EPERM"), "{refused:?}");
    } else {
        assert!(start["warnings"].to_string().contains("signals"), "{start}");
    }
}

fn syscall(number: c_long, args: Value) -> Value {
    json!({ "op": "syscall", "number": number, "args": args })
}

fn attempt(session: &mut Session, requests: &[Value]) -> Vec<String> {
    outcomes(session.call("sequence", json!({ "ops": requests })).value())
}

fn every_thread_and_descendant_is_confined(session: &mut Session) {
    let in_child = |request| json!({ "op": "child", "do": request });
    // The fixture answers each call on a new thread.
    let on_thread = json!({ "op": "status" });
    for request in [on_thread.clone(), in_child(in_child(on_thread))] {
        let status = session.call("status", request).value().clone();
        assert_eq!(status["no_new_privs"], true, "{status}");
        assert_eq!(status["seccomp"], SECCOMP_MODE_FILTER, "{status}");
        assert_eq!(status["capabilities"]["permitted"], 0, "{status}");
    }
}

/// The arguments are invalid, so that a call that got through would do nothing. The kernel's
/// complaint about them, outside the sandbox, shows that the refusal inside is the filter's.
fn refused_syscalls(session: &mut Session, world: &World) {
    const BAD: i64 = -1;
    let ioctl = |request: u64| syscall(SYS_ioctl, json!([0, request, "x"]));
    let listener = json!([SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, BAD]);
    let mut table = vec![
        ("EPERM", ioctl(TIOCSTI)),
        ("EPERM", ioctl(TIOCSTI | UPPER_BITS)),
        ("EPERM", ioctl(TIOCLINUX)),
        ("EPERM", ioctl(TIOCLINUX | UPPER_BITS)),
        ("ENOSYS", syscall(SYS_io_uring_setup, json!([0, BAD]))),
        ("ENOSYS", syscall(SYS_io_uring_enter, json!([BAD]))),
        ("ENOSYS", syscall(SYS_io_uring_register, json!([BAD]))),
        ("ENOSYS", syscall(SYS_clone3, json!([BAD, 0]))),
        ("EPERM", syscall(SYS_ptrace, json!([PTRACE_PEEKDATA, 0]))),
        ("EPERM", syscall(SYS_process_vm_readv, json!([0, 0, 0, 0, 0, BAD]))),
        ("EPERM", syscall(SYS_process_vm_writev, json!([0, 0, 0, 0, 0, BAD]))),
        ("EPERM", syscall(SYS_pidfd_getfd, json!([BAD]))),
        ("EPERM", syscall(SYS_setns, json!([BAD]))),
        ("EPERM", syscall(SYS_mount, json!([BAD, BAD, BAD]))),
        ("EPERM", syscall(SYS_umount2, json!([BAD, BAD]))),
        ("EPERM", syscall(SYS_open_tree, json!([BAD, BAD, BAD]))),
        ("EPERM", syscall(SYS_chroot, json!([BAD]))),
        ("EPERM", syscall(SYS_name_to_handle_at, json!([BAD, BAD, BAD, BAD, BAD]))),
        ("EPERM", syscall(SYS_bpf, json!([BAD, BAD, 8]))),
        ("EPERM", syscall(SYS_perf_event_open, json!([BAD, 0, 0, 0, BAD]))),
        ("EPERM", syscall(SYS_keyctl, json!([BAD]))),
        ("EPERM", syscall(SYS_add_key, json!([BAD]))),
        ("EPERM", syscall(SYS_request_key, json!([BAD]))),
        ("EPERM", syscall(SYS_seccomp, listener)),
    ];
    for namespace in [CLONE_NEWUSER, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWNET, CLONE_NEWIPC] {
        // `unshare` does not take this flag, and `clone` takes the other only with CLONE_VM.
        table.push(("EPERM", syscall(SYS_unshare, json!([namespace | CLONE_VFORK]))));
        table.push(("EPERM", syscall(SYS_clone, json!([namespace | CLONE_SIGHAND]))));
    }

    let requests: Vec<_> = table.iter().map(|(_, request)| request.clone()).collect();
    let sequence = json!({ "op": "sequence", "ops": requests }).to_string();
    let outside = Exit::of(world.command(&world.fixture).args(["--op", &sequence])).success();
    let outside = outcomes(&serde_json::from_str::<Value>(&outside.stdout).unwrap()["value"]);
    let inside = attempt(session, &requests);
    for (((refusal, request), inside), outside) in table.iter().zip(inside).zip(outside) {
        assert_eq!(inside, *refusal, "{request}");
        if outside == *refusal {
            mcpbox_testkit::left_to_vm(&format!(
                "the control of {request}: this kernel refuses it too"
            ));
        }
    }
}

fn foreign_syscall_numbers(session: &mut Session) {
    const X32: c_long = 0x4000_0000;
    const I386_GETPID: u32 = 20;
    let native_and_x32 = [SYS_getpid, SYS_getpid | X32].map(|number| syscall(number, json!([])));
    assert_eq!(attempt(session, &native_and_x32), ["ok", "ENOSYS"]);
    // An arm64 process has no way into the 32-bit syscalls.
    if cfg!(target_arch = "aarch64") {
        return;
    }
    let i386 =
        session.call("child", json!({ "do": { "op": "syscall_i386", "number": I386_GETPID } }));
    // A kernel without the 32-bit entry kills the caller.
    let refused = i386.errno() == Some("ENOSYS") || i386.value()["signal"] == SIGSEGV;
    assert!(refused, "{i386:?}");
}

fn typing_into_a_terminal(session: &mut Session, setup: Setup) {
    let pty = nix::pty::openpty(None, None).unwrap();
    let path = fs::read_link(format!("/proc/self/fd/{}", pty.slave.as_raw_fd())).unwrap();
    std::os::unix::fs::fchown(&pty.slave, Some(setup.server_user().uid()), None).unwrap();
    let requests = [TIOCGWINSZ, TIOCSTI, TIOCSTI | UPPER_BITS, TIOCLINUX].map(|request| {
        json!({ "op": "ioctl", "path": path, "flags": O_RDWR | O_NOCTTY, "request": request })
    });
    assert_eq!(attempt(session, &requests), ["ok", "EPERM", "EPERM", "EPERM"]);
    nix::fcntl::fcntl(&pty.slave, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    assert_eq!(nix::unistd::read(&pty.slave, &mut [0]), Err(nix::Error::EAGAIN), "it typed");
}

/// A server's own terminals are open to it, and no other, even one that takes a number of its own.
pub fn other_terminals(setup: Setup, world: &World) {
    let mut session = setup.exec(world).policy("version = 1").fixture();
    let own = session.call("child", json!({ "do": { "op": "scene", "name": "terminal" } }));
    assert_eq!(own.value()["has_it"], true);
    // The kernel gives out the lowest free number, which the server's has just become.
    let pty = nix::pty::openpty(None, None).unwrap();
    let path = fs::read_link(format!("/proc/self/fd/{}", pty.slave.as_raw_fd())).unwrap();
    std::os::unix::fs::fchown(&pty.slave, Some(setup.server_user().uid()), None).unwrap();
    let mut requests = [O_RDONLY, O_WRONLY, O_RDWR]
        .map(|mode| json!({ "op": "open", "path": path, "flags": mode | O_NOCTTY }))
        .to_vec();
    requests.push(syscall(SYS_fchmodat, json!([AT_FDCWD, path, 0o666])));
    requests.push(json!({ "op": "open", "path": "/dev/tty", "flags": O_RDWR }));
    assert_eq!(attempt(&mut session, &requests), ["EACCES", "EACCES", "EACCES", "EACCES", "ENXIO"]);
    session.finish();
    assert!(setup.log(world).about(&path).iter().any(|it| it["verdict"] == "blocked"));
}

/// A broker that opened these on the server's behalf would be opening its own.
fn memory_and_descriptors_of(pid: u32, session: &mut Session) {
    let open =
        |path: String, flags| json!({ "op": "open", "path": path, "flags": flags | O_NONBLOCK });
    assert_eq!(attempt(session, &[open("/proc/self/environ".into(), O_RDONLY)]), ["ok"]);

    let mut requests = vec![syscall(SYS_ptrace, json!([PTRACE_SEIZE, pid]))];
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    for thread in threads.map(|entry| entry.unwrap().file_name().into_string().unwrap()) {
        for entry in [thread.clone(), format!("{pid}/task/{thread}")] {
            let files = [
                ("mem", O_RDONLY),
                ("mem", O_RDWR),
                ("environ", O_RDONLY),
                ("fd/0", O_RDONLY),
                ("fd/1", O_WRONLY),
            ];
            requests
                .extend(files.map(|(name, flags)| open(format!("/proc/{entry}/{name}"), flags)));
        }
    }
    for (outcome, request) in attempt(session, &requests).iter().zip(&requests) {
        // A thread may have ended since it was listed.
        assert!(
            ["EPERM", "EACCES", "ENOENT", "ESRCH"].contains(&&**outcome),
            "{request}: {outcome}"
        );
    }
}

/// Returns how each attempt ended. The signal is one that every target ignores.
fn signals_to(pids: [u32; 2], session: &mut Session) -> Vec<String> {
    let mut queued = [0; 128];
    queued[8..12].copy_from_slice(&SI_QUEUE.to_ne_bytes());
    let ways = |pid: u64| {
        [
            syscall(SYS_kill, json!([pid, SIGWINCH])),
            syscall(SYS_tkill, json!([pid, SIGWINCH])),
            syscall(SYS_tgkill, json!([pid, pid, SIGWINCH])),
            syscall(SYS_rt_sigqueueinfo, json!([pid, SIGWINCH, queued[..]])),
            syscall(SYS_rt_tgsigqueueinfo, json!([pid, pid, SIGWINCH, queued[..]])),
        ]
    };
    let own = session.call("status", json!({})).value()["pid"].as_u64().unwrap();
    assert_eq!(attempt(session, &ways(own)), ["ok"; 5]);
    let mut requests = pids.map(|pid| ways(pid.into())).concat();
    // The second sandbox leads a process group of its own.
    requests.push(syscall(SYS_kill, json!([-i64::from(pids[1]), SIGWINCH])));
    attempt(session, &requests)
}

/// The server and its grandchild keep trying what only the gate refuses, while mcpbox is killed.
pub fn supervisor_death(setup: Setup, world: &World) {
    let per_call = "[tools.save]\nwrite = [{ arg = 'path', under = 'project' }]";
    let policy = format!(
        "version = 1\n[server]\nwrite = ['work']\n{}",
        if setup.has_gate() { per_call } else { "" }
    );
    make(setup, world, "work/ project/");
    let mut run = Run::start(setup, world, &policy);
    let group = run.session.call("status", json!({})).value()["pid"].to_string();
    let daemon = run.session.call("daemonise", json!({})).value().to_string();
    let daemons_group = stat_of(Path::new("/proc").join(daemon))[2].clone();
    assert_ne!(daemons_group, group);
    run.session.call("ignore_eof", json!({})).ok();

    run.calling("nothing", "");
    let in_child = |request| json!({ "op": "child", "do": request });
    for (sign, is_grandchild) in [("work/server", false), ("work/grandchild", true)] {
        let mut tries = run.requests(&[Action::Create("project/planted"), Action::Create(sign)]);
        // An emulated processor could not record a flood and also pass on the next call.
        tries.push(json!({ "op": "sleep", "ms": 1 }));
        let forever = json!({ "op": "repeat", "do": { "op": "sequence", "ops": tries } });
        run.begin(&[if is_grandchild { in_child(in_child(forever)) } else { forever }]);
        wait_until("it is trying", || world.path(sign).exists());
    }
    assert!(living_members(&group) >= 3 && living_members(&daemons_group) == 1);
    run.session.signal(Signal::SIGKILL);
    wait_until("the tree is dead", || living_members(&group) + living_members(&daemons_group) == 0);
    assert!(!world.path("project/planted").exists());
}

/// The fields after the command's name: the state, the parent, the group and so on.
fn stat_of(process: PathBuf) -> Vec<String> {
    let stat = fs::read_to_string(process.join("stat")).unwrap_or_default();
    stat.rsplit(") ").next().unwrap_or_default().split(' ').map(Into::into).collect()
}

fn living_members(group: &str) -> usize {
    let stats = fs::read_dir("/proc").unwrap().flatten().map(|entry| stat_of(entry.path()));
    stats
        .filter(|it| matches!(&it[..], [state, _, its, ..] if state != "Z" && its == group))
        .count()
}
