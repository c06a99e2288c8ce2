//! The job runs as it would without `guard`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

use mcpbox_testkit::{Exit, Session, Signal, User, World, as_root, wait_until};

use crate::{assert_has, assert_was_refused, fixture_server, guard, run};

fn state(pid: &str) -> Option<char> {
    fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

#[test]
fn the_status_comes_through() {
    let world = World::new(User::Ordinary);
    for (line, code) in [("true", 0), ("exit 42", 42), ("kill -SEGV $$", 139), ("kill -40 $$", 168)]
    {
        assert_eq!(run(&world, &[], line).code, Some(code), "{line}");
    }
    assert_eq!(world.run(&["guard", "--", "no-such-job"]).code, Some(127));
    assert_eq!(world.run(&["guard", "--", "/etc/passwd"]).code, Some(126));
    let nested = run(&world, &[], r#""$MCPBOX" guard --fail-on unconfined -- true"#);
    assert_has(&nested.success().stderr, "another job");
}

#[test]
fn input_and_signal_settings_are_inherited() {
    let world = World::new(User::Ordinary);
    let line = r#"trap '' PIPE HUP; show="grep -E ^Sig(Blk|Ign) /proc/self/status"
        $show >bare; "$0" guard -- $show >guarded; echo in | "$0" guard -- cat"#;
    let exit = Exit::of(world.command("bash").args(["-c", line]).arg(&world.mcpbox));
    assert_eq!(exit.success().stdout, "in\n");
    assert_eq!(world.read("project/guarded"), world.read("project/bare"));
}

#[test]
fn signals_reach_the_job_and_suspend_it() {
    let world = World::new(User::Ordinary);
    let line = "trap 'exit 9' TERM; echo $$; kill -STOP $$; echo on; while :; do read -t 0.1; done";
    let mut job = Session::spawn(guard(&world, &[], line));
    let pid = job.receive_line();
    wait_until("the job stops", || matches!(state(pid.trim()), Some('t' | 'T')));
    // A stop for the tracer looks the same, and a SIGCONT that comes too early is lost.
    wait_until("the job goes on", || {
        job.signal(Signal::SIGCONT);
        state(pid.trim()) == Some('S')
    });
    assert_eq!(job.receive_line().trim(), "on");
    job.signal(Signal::SIGTERM);
    assert_eq!(job.wait().code, Some(9));
}

#[test]
fn a_terminal_suspends_the_job_and_interrupts_it_once() {
    let world = World::new(User::Ordinary);
    let job = "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [2]); print('ready', input()); \
        print('resumed', input()); print('sender', s.sigwaitinfo([2]).si_pid); input(); \
        print('more', len(s.sigpending())); print('end')";
    let terminal = r#"
import os, pty, sys
pid, fd = pty.fork()
if not pid:
    os.execvp("bash", ["bash", "-mc", '"$@"; echo suspended; fg >/dev/null', "bash", *sys.argv[1:]])
seen = b""
steps = [(b"a\n", b"ready"), (b"\x1a", b"suspended"), (b"b\n", b"resumed"), (b"\x03", b"sender")]
for keys, answer in [*steps, (b"c\n", b"more "), (b"", b"\nend")]:
    os.write(fd, keys)
    while answer not in seen.replace(b"'" + answer, b""):
        seen += os.read(fd, 999)
os.waitpid(pid, 0)
print(seen.decode())
"#;
    let mut python = world.command("python3");
    python.args(["-c", terminal]).arg(&world.mcpbox).args(["guard", "--", "python3", "-c", job]);
    let shown = Exit::of(&mut python).success().stdout;
    assert_has(&shown, "sender 0");
    assert_has(&shown, "more 0");
}

#[test]
fn what_outlives_the_job_or_guard_is_still_watched() {
    for ending in ["exit", "kill -KILL $PPID; exec sleep 999"] {
        let world = World::new(User::Ordinary);
        fixture_server(&world);
        let later = "read <go; ask ./mcp-server-fixture <read >draft; mv draft answer";
        let exit = run(&world, &[], &format!("mkfifo go; ({later}) >/dev/null 2>&1 & {ending}"));
        fs::write(world.path("project/go"), "\n").unwrap();
        wait_until("the server answers", || world.path("project/answer").exists());
        assert_was_refused(&Exit { stdout: world.read("project/answer"), ..exit });
    }
}

#[test]
fn the_job_does_not_go_on_without_its_tracer() {
    let world = World::new(User::Ordinary);
    let line = "tracer=$(grep TracerPid /proc/$$/status | cut -f2); ((tracer)) && kill -KILL $tracer; sleep 999";
    assert_eq!(run(&world, &[], line).code, Some(137));
}

#[test]
fn setuid_and_file_capabilities_still_work() {
    as_root(|_| {
        let world = World::new(User::Ordinary);
        // Only this world's user can reach them.
        fs::set_permissions(world.path("project"), Permissions::from_mode(0o700)).unwrap();
        let install = |name: &str, from: &str, mode| {
            let path = world.program(format!("project/{name}"), fs::read(from).unwrap());
            chown(&path, Some(0), Some(0)).unwrap();
            fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
            path
        };
        install("setuid", "/usr/bin/id", 0o4755);
        install("unreadable-setuid", "/usr/bin/id", 0o4111);
        install("unreadable", "/usr/bin/id", 0o111);
        // Version 2, effective, and CAP_NET_BIND_SERVICE permitted.
        let mut value = [0; 20];
        value[..8].copy_from_slice(&[1, 0, 0, 2, 0, 4, 0, 0]);
        let (capable, flags) =
            (install("capable", "/bin/grep", 0o755), rustix::fs::XattrFlags::empty());
        rustix::fs::setxattr(capable, "security.capability", &value, flags).unwrap();

        let line = "./setuid -u; ./unreadable-setuid -u; ./unreadable -u; ./capable CapEff /proc/self/status";
        let exit = run(&world, &["--fail-on", "unconfined"], line).success();
        assert_eq!(exit.stdout, "0\n0\n65534\nCapEff:\t0000000000000400\n");
        assert_has(&exit.stderr, "setuid gains privileges");

        install("sudo", "/bin/true", 0o4755);
        let behind_sudo = run(&world, &["--fail-on", "unconfined"], "./sudo -E mcp-server-git");
        assert_eq!(behind_sudo.code, Some(3), "{behind_sudo:?}");
        install("mcp-server-unreadable", "/bin/true", 0o111);
        assert_has(&run(&world, &[], "./mcp-server-unreadable").stderr, "1 run");
    });
}
