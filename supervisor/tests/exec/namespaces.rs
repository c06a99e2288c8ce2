//! With `namespaces = true` a server builds a sandbox of its own, and gains nothing by it.

use std::os::unix::fs::symlink;

use mcpbox_testkit::{Exit, User, World, assert_contains, wait_until};

const POLICY: &str =
    "version = 1\n[server]\nnamespaces = true\nread = ['project/open', 'project/jail/open']";
/// A user namespace, and one for process IDs that the next child starts.
const UNSHARE: &str = "
import ctypes, os, sys, time
libc = ctypes.CDLL(None)
if libc.unshare(0x30000000): sys.exit('no namespace')
";

#[test]
fn a_path_is_judged_under_the_servers_own_root() {
    let world = World::new(User::Ordinary);
    let open = world.write("project/open", "outer");
    world.write("project/jail/open", "inner");
    // Under the new root, the granted file's path leads to one that is not granted.
    world.write(format!("project/jail{}", open.display()), "closed");
    symlink("/../open", world.path("project/jail/link")).unwrap();
    let code = format!(
        "{UNSHARE}
mounted = libc.mount(b'jail', b'jail', None, 4096, None) == 0
os.chroot('jail')
def read(path):
    try: return open(path).read()
    except PermissionError: return 'denied'
print(mounted, *map(read, ['/open', '/../open', '/link', {open:?}]), file=sys.stderr)"
    );
    let run = |policy| {
        Exit::of(&mut world.exec().policy(policy).command(&["python3", "-c", &code])).stderr
    };
    assert_contains(&run(POLICY), "False inner inner inner denied");
    assert_contains(&run(crate::NO_GRANTS), "no namespace");
}

#[test]
fn nothing_in_a_namespace_outlives_mcpbox() {
    let world = World::new(User::Ordinary);
    let code = format!(
        "{UNSHARE}
if os.fork() == 0:
    os.setsid()
    print('child', os.readlink('/proc/self'), file=sys.stderr, flush=True)
time.sleep(600)"
    );
    let session = world.exec().policy(POLICY).spawn(&["python3", "-c", &code]);
    wait_until("the child runs", || {
        session.stderr().contains("child ") && session.stderr().ends_with('\n')
    });
    let child = format!("/proc/{}/exe", session.stderr().split_whitespace().last().unwrap());
    assert!(std::fs::read_link(&child).is_ok(), "{}", session.stderr());
    session.signal(nix::sys::signal::Signal::SIGKILL);
    wait_until("the child has ended", || std::fs::read_link(&child).is_err());
}

#[test]
fn a_host_without_them_is_named() {
    let world = World::new(User::Ordinary);
    let said = |limit: u32| {
        let line = format!("echo {limit} > /proc/sys/user/max_user_namespaces && exec \"$@\"");
        let launch = world.exec().policy(POLICY).engine("broker");
        Exit::of(
            &mut launch.through(&["unshare", "-Ur", "sh", "-c", &line, "sh"]).command(&["true"]),
        )
        .stderr
    };
    assert_contains(&said(0), "setuid helper");
    assert!(!said(10).contains("setuid helper"));
}
