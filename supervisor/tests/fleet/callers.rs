//! What the daemon gives its callers, and what it refuses them.

use std::fs;
use std::io::{IoSlice, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;

use mcpbox_testkit::{
    Exit, Session, Signal, User, Value, World, assert_contains, json, wait_until,
};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::with_daemon;

const NOBODY: u32 = 65534;
const STRANGER: u32 = 65533;
const RESERVE: &[u8] = b"\x08\x02\x1a\x00";
const ATTACH: &[u8] = b"\x08\x02\x22\x00";

fn framed(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u32).to_be_bytes(), message].concat()
}

fn response(mut stream: &UnixStream) -> String {
    let mut length = [0; 4];
    stream.read_exact(&mut length).unwrap();
    let mut body = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut body).unwrap();
    String::from_utf8_lossy(&body).into_owned()
}

/// Only this thread becomes the user, and only while it connects.
#[allow(unsafe_code)]
fn connect_as(uid: u32, world: &World) -> UnixStream {
    std::thread::scope(|scope| {
        let connect = || {
            for call in [libc::SYS_setresgid, libc::SYS_setresuid] {
                // SAFETY: these take only integers. libc's wrappers would change every thread.
                assert_eq!(unsafe { libc::syscall(call, uid, uid, uid) }, 0);
            }
            UnixStream::connect(&world.socket).unwrap()
        };
        scope.spawn(connect).join().unwrap()
    })
}

fn ask(mut stream: &UnixStream, message: &[u8]) -> String {
    stream.write_all(&framed(message)).unwrap();
    response(stream)
}

fn runs(command: &mut std::process::Command) -> Vec<Value> {
    let status = Exit::of(command.args(["status", "--json"])).success().stdout;
    serde_json::from_str::<Value>(&status).unwrap()["runs"].as_array().unwrap().clone()
}

#[test]
fn an_ordinary_user_gets_the_probes_and_only_root_sees_the_run() {
    with_daemon(&[], |daemon, world| {
        let (note, secret) = (world.write("project/a", "a"), world.write("outside/b", "b"));
        let mut session = world.exec().flag("--read", &world.project).fixture();
        assert_eq!(session.call("read", json!({ "path": note })).value(), "a");
        assert_eq!(session.call("read", json!({ "path": secret })).errno(), Some("EACCES"));

        let of_root = || runs(&mut daemon.world.command(&world.mcpbox));
        wait_until("root sees both calls", || {
            of_root().first().is_some_and(|run| run["calls"] == 2 && run["blocked"] == 1)
        });
        let run = &of_root()[0];
        assert!(
            run["uid"] == NOBODY && run["engine"] == "ebpf" && run["pid"] == session.pid(),
            "{run}"
        );
        assert_eq!(runs(&mut world.command(&world.mcpbox)).len(), 1);
        let mut stranger = daemon.world.command(&world.mcpbox);
        assert!(runs(stranger.uid(STRANGER).gid(STRANGER)).is_empty());
        let of_run = [
            b"\x08\x02\x3a\x20\x0a\x1a",
            run["run"].as_str().unwrap().as_bytes(),
            b"\x10\xfe\xff\x03",
        ]
        .concat();
        assert_contains(&ask(&connect_as(STRANGER, &world), &of_run), "another user's run");
        assert!(ask(&connect_as(NOBODY, &world), &of_run).len() > 64);

        session.finish();
        let log = world.log();
        assert!(
            log.start()["recorder"] == "ebpf" && log.start()["daemon"] == true,
            "{}",
            log.start()
        );
        assert_eq!(log.operation("read", &note)["verdict"], "allowed");
        wait_until("the run is over", || of_root().is_empty());

        for (pid, capabilities) in [(daemon.process().pid(), 1_u64 << 39), (daemon.keeper(), 0)] {
            assert_contains(
                &fs::read_to_string(format!("/proc/{pid}/status")).unwrap(),
                &format!("CapPrm:\t{capabilities:016x}"),
            );
        }
    });
}

#[test]
fn only_a_child_that_has_and_can_gain_no_other_right_is_taken() {
    with_daemon(&[], |_daemon, world| {
        let child = |uid: u32, flag: &str| {
            let mut command = world.command("setpriv");
            command.uid(uid).gid(uid).process_group(0).args([flag, "cat"]);
            let mut child = Session::spawn(command);
            child.send(&json!(1));
            child.receive_line();
            child
        };
        let attach = |caller: u32, pid: u32| {
            let stream = connect_as(caller, &world);
            ask(&stream, RESERVE);
            let pidfd =
                pidfd_open(Pid::from_raw(pid as i32).unwrap(), PidfdFlags::empty()).unwrap();
            let rights = [ControlMessage::ScmRights(&[pidfd.as_raw_fd()])];
            sendmsg::<()>(
                stream.as_raw_fd(),
                &[IoSlice::new(&framed(ATTACH))],
                &rights,
                MsgFlags::empty(),
                None,
            )
            .unwrap();
            response(&stream)
        };
        let mut run = world.exec().fixture();
        let server = run.call("status", json!({})).value()["pid"].as_u64().unwrap();
        assert_contains(&attach(STRANGER, server as u32), "not the caller's child");
        assert_contains(&attach(STRANGER, child(NOBODY, "--nnp").pid()), "other credentials");
        assert_contains(
            &attach(STRANGER, child(STRANGER, "--").pid()),
            "can still gain privileges",
        );
        assert!(!attach(STRANGER, child(STRANGER, "--nnp").pid()).contains("process"));
        run.call("echo", json!({})).ok();
    });
}

#[test]
fn bad_requests_get_errors_and_the_daemon_goes_on() {
    with_daemon(
        &[("config.toml", "version = 1\n[daemon]\nsandboxes_per_user = 2")],
        |_daemon, world| {
            let sent = |bytes: &[u8]| {
                let mut stream = connect_as(STRANGER, &world);
                stream.write_all(bytes).unwrap();
                stream
            };
            let stalled = [sent(b""), sent(b"\0\0"), sent(b"\0\0\0\x09\x08")];
            for (bytes, cause) in [
                (framed(b"\xff\xff\xff"), "malformed"),
                (b"GET / HTTP/1.1\r\n".into(), "longer than the limit"),
                (framed(b"\x08\x07\x12\x00"), "speaks protocol 2, and the caller speaks 7"),
                (framed(b"\x08\x02"), "unknown"),
                (framed(ATTACH), "one pidfd"),
                (framed(b"\x08\x02\x2a\x04\x0a\x02{}"), "a record is malformed"),
                (framed(b"\x08\x02\x3a\x0a\x0a\x04../x\x10\xfd\xff\x03"), "no run's ID"),
            ] {
                assert_contains(&response(&sent(&bytes)), cause);
            }
            stalled.iter().for_each(|stream| assert_contains(&response(stream), "stalled"));

            let sandboxes = [(); 3].map(|()| sent(&framed(RESERVE)));
            assert_eq!(
                sandboxes.iter().filter(|it| response(it).contains("limit of 2 sandboxes")).count(),
                1
            );
            let crowd = [(); 40].map(|()| connect_as(STRANGER, &world));
            assert_contains(&response(&crowd[39]), "limit of 36 connections");
            world.exec().engine("ebpf").fixture().finish();
        },
    );
}

#[test]
fn a_flood_is_counted_in_its_own_run_and_costs_another_nothing() {
    with_daemon(&[], |daemon, flooder| {
        let neighbour = daemon.user();
        let policy = "version = 1\n[server]\nwrite = ['project']";
        let start = |world: &World| world.exec().engine("ebpf").policy(policy).fixture();
        let (mut flood, mut quiet) = (start(&flooder), start(&neighbour));
        let (file, note) = (flooder.write("project/a", "a"), neighbour.write("project/a", "a"));
        let server = flood.call("status", json!({})).value()["pid"].clone();
        let open =
            json!({ "number": libc::SYS_openat, "args": [libc::AT_FDCWD, file, libc::O_WRONLY] });
        let fd = flood.call("syscall", open).value().clone();
        // With its supervisor stopped, nothing empties the ring. The broker has no part in these.
        let cut = json!({ "op": "syscall", "number": libc::SYS_ftruncate, "args": [fd, 0] });
        let ops = [vec![json!({ "op": "wait", "name": "go" })], vec![cut; 40_000]].concat();
        flood.begin_call("sequence", json!({ "ops": ops }));
        flood.reached("go");
        let request =
            json!({ "jsonrpc": "2.0", "method": "fixture/release", "params": { "name": "go" } });
        flood.signal(Signal::SIGSTOP);
        let pipe = |number| format!("/proc/{server}/fd/{number}");
        fs::write(pipe(0), format!("{request}\n")).unwrap();
        (0..20).for_each(|_| assert_eq!(quiet.call("read", json!({ "path": note })).value(), "a"));
        fs::File::open(pipe(1)).unwrap().read_exact(&mut [0]).unwrap();
        flood.signal(Signal::SIGCONT);
        flood.finish();
        quiet.finish();

        let total = |records: Vec<&Value>| {
            records.iter().map(|it| it["count"].as_u64().unwrap()).sum::<u64>()
        };
        let (flooded, spared) = (flooder.log(), neighbour.log());
        let lost = total(flooded.with("type", "lost"));
        assert!(lost > 0 && lost + total(flooded.about(&file)) >= 40_000, "{lost} lost");
        assert_eq!((total(spared.about(&note)), spared.about(&file).len()), (20, 0));
        spared.assert_nothing_blocked_or_lost();
    });
}

#[test]
fn a_log_that_its_user_has_rewritten_no_longer_matches_the_daemon() {
    with_daemon(&[], |mut daemon, world| {
        let mut session = world.exec().fixture();
        session.call("echo", json!({})).ok();
        let file = |folder: &str| {
            fs::read_dir(world.state.join(folder)).unwrap().next().unwrap().unwrap().path()
        };
        wait_until("the daemon has a checkpoint", || {
            world.run(&["log", "verify"]).stdout.contains("checkpoint")
        });
        // The head first, since a log only ever runs ahead of it.
        let early = ["heads", "logs"].map(|folder| (file(folder), fs::read(file(folder)).unwrap()));
        session.call("read", json!({ "path": world.write("outside/b", "b") }));
        session.finish();
        assert_contains(&world.run(&["log", "verify"]).success().stdout, "matches the daemon's");

        // Putting back a log and its signed head hides the rest from the user's own files.
        early.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
        let verified = world.run(&["log", "verify"]);
        assert!(
            verified.code == Some(1) && verified.stdout.contains("the daemon saw record"),
            "{verified:?}"
        );
        assert_ne!(
            Exit::of(world.command("ls").arg(daemon.world.path("state/checkpoints"))).code,
            Some(0)
        );
        early.iter().for_each(|(path, _)| fs::remove_file(path).unwrap());
        let verified = world.run(&["log", "verify"]);
        assert!(verified.code == Some(1) && verified.stdout.contains("is gone"), "{verified:?}");
        early.iter().for_each(|(path, bytes)| drop(world.write(path, bytes)));
        daemon.stop(Some(Signal::SIGTERM)).success();
        world.run(&["log", "verify"]).success();
    });
}

#[test]
fn no_grant_lets_a_server_reach_the_daemon() {
    with_daemon(&[], |daemon, world| {
        let other = daemon.world.path("other.sock");
        let _listener = UnixListener::bind(&other).unwrap();
        world.give_to_user(&other);
        let folder = format!("unix:{}", daemon.world.path("").display());
        let mut session = world.exec().flag("--mode", "audit").flag("--connect", folder).fixture();
        let mut connect = |path: &std::path::Path| {
            session.call("connect", json!({ "address": format!("unix:{}", path.display()) }))
        };
        connect(&other).ok();
        assert_eq!(connect(&world.socket).errno(), Some("EACCES"));
    });
}

#[test]
fn a_daemon_that_is_not_roots_or_speaks_another_protocol_is_not_used() {
    mcpbox_testkit::as_root(|_| {
        let world = World::new(User::Ordinary);
        let listener = UnixListener::bind(&world.socket).unwrap();
        world.give_to_user(&world.socket);
        let newer = std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            response(&stream);
            stream.write_all(&framed(b"\x08\x07")).unwrap();
        });
        assert_contains(
            &world.exec().fixture().finish().stderr,
            "it speaks protocol 7, and this mcpbox speaks 2",
        );
        newer.join().unwrap();
        fs::remove_file(&world.socket).unwrap();

        let script = "import socket, sys; s = socket.socket(1); s.bind(sys.argv[1]); s.listen(); print(flush=True); input()";
        let mut python = world.command("python3");
        python.args(["-c", script]).arg(&world.socket);
        let mut impostor = Session::spawn(python);
        impostor.receive_line();
        assert_contains(
            &world.exec().fixture().finish().stderr,
            "belongs to user 65534, and not to root",
        );
        assert_eq!(world.log().start()["engine"], "broker");
        assert_contains(&world.run(&["daemon"]).stderr, "must run as root");
    });
}
