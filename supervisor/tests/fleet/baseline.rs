//! A host's baseline: no policy or flag widens it.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};

use mcpbox_testkit::{Exit, Launch, Signal, World, as_root, assert_contains, json, lab, offline};

use crate::with_daemon;

const DENIALS: &str = "\u{feff}version = 1\r\n[deny]\r\npaths = ['~/work/hr']\r\n\
    hosts = ['*.paste.test', '127.0.0.2']\r\ntools = ['dele*']\r\n";

#[track_caller]
fn stops(world: &World, launch: Launch<'_>, cause: &str) {
    let exit = Exit::of(&mut launch.switch("--best-effort").command(&[&world.fixture]));
    assert!(exit.code == Some(125) && exit.stderr.contains(cause), "{exit:?}");
}

#[test]
fn its_denials_hold_against_the_widest_policy_and_audit_mode() {
    offline(|| {
        with_daemon(&[("baseline.toml", DENIALS)], |_daemon, world| {
            let (open, closed) =
                (world.write("home/work/a", "a"), world.write("home/work/hr/b", "b"));
            let peers =
                ["127.0.0.1:0", "127.0.0.2:0"].map(|address| TcpListener::bind(address).unwrap());
            for (engine, mode) in [("ebpf", "enforce"), ("broker", "audit")] {
                let launch =
                    world.exec().engine(engine).flag("--mode", mode).flag("--policy", "permissive");
                let mut session =
                    launch.flag("--read", &closed).flag("--connect", "127.0.0.2:*").fixture();
                assert_eq!(session.call("read", json!({ "path": open })).value(), "a");
                let refused = session.call("read", json!({ "path": closed }));
                assert_eq!(refused.errno(), Some("EACCES"));
                assert_contains(refused.blocked().unwrap(), "baseline.toml:3");

                let mut connect =
                    |address: String| session.call("connect", json!({ "address": address }));
                connect(peers[0].local_addr().unwrap().to_string()).ok();
                assert_contains(
                    connect(peers[1].local_addr().unwrap().to_string()).blocked().unwrap(),
                    "baseline.toml:4",
                );
                assert_contains(
                    connect("a.paste.test:443".into()).blocked().unwrap(),
                    "baseline.toml:4",
                );
                assert_contains(
                    &session.call("delete", json!({ "path": open })).text(),
                    "baseline denies this tool",
                );
                assert!(open.exists());
                session.finish();
                assert!(world.log().start()["baseline_hash"].is_string());
            }
            peers[1].set_nonblocking(true).unwrap();
            assert_eq!(peers[1].accept().unwrap_err().kind(), ErrorKind::WouldBlock);
            stops(&world, world.exec().engine("landlock"), "needs the broker engine");
            assert_contains(
                &world.run(&["exec", "--url", "http://127.0.0.2:1/mcp"]).stderr,
                "baseline denies http://127.0.0.2",
            );
        });
    });
}

#[test]
fn a_reload_takes_a_good_file_and_keeps_the_old_one_over_a_bad_one() {
    let strict = "version = 1\nmin_engine = 'ebpf'\nallow_audit = false\nallow_remote = false";
    with_daemon(&[("baseline.toml", strict)], |daemon, world| {
        let assert_strict =
            || stops(&world, world.exec().engine("broker"), "needs the ebpf engine");
        assert_strict();
        stops(&world, world.exec().flag("--mode", "audit"), "does not allow audit mode");
        assert_contains(
            &world.run(&["exec", "--url", "http://127.0.0.1:1"]).stderr,
            "does not allow remote",
        );
        world.exec().fixture().finish();

        let file = daemon.world.path("etc/baseline.toml");
        for (text, mode, owner, cause) in [
            ("version = 1\nmin_engin = 'none'", 0o644, 0, "did you mean `min_engine`"),
            ("version = 1\n[deny]\nhosts = ['a.test:443']", 0o644, 0, "on every port"),
            ("version = 1", 0o664, 0, "others than root can change it"),
            ("version = 1", 0o644, 65534, "must belong to root"),
            ("version = 1", 0o644, 0, "reloaded the baseline"),
        ] {
            assert_strict();
            fs::write(&file, text).unwrap();
            fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
            chown(&file, Some(owner), None).unwrap();
            let checked = Exit::of(daemon.command().arg("--check"));
            assert_eq!(checked.code == Some(0), cause.starts_with("reloaded"), "{checked:?}");
            daemon.process().signal(Signal::SIGHUP);
            daemon.says(cause);
        }
        world.exec().engine("broker").flag("--mode", "audit").fixture().finish();
    });
}

#[test]
fn a_new_denial_ends_a_live_runs_connections_and_closes_the_names_address() {
    lab::run(|lab| {
        with_daemon(&[], |daemon, world| {
            lab.name("paste.test", &["192.0.2.10"]);
            lab.name("api.test", &["192.0.2.20"]);
            let [paste, _api] = ["192.0.2.10:80", "192.0.2.20:80"].map(|at| lab.echo(at));
            let mut session = world.exec().flag("--policy", "permissive").fixture();
            let mut steps =
                |steps: &[&str]| session.call("sockets", json!({ "steps": steps })).value().clone();
            assert_eq!(steps(&["dial a paste.test:80", "write a one", "read a"])[2], "one");
            steps(&["dial b api.test:80"]);

            let denial = "version = 1\n[deny]\nhosts = ['paste.test']";
            fs::write(daemon.world.path("etc/baseline.toml"), denial).unwrap();
            daemon.process().signal(Signal::SIGHUP);
            assert_eq!(paste.finished(0).bytes, b"one");
            assert_eq!(steps(&["write b two", "read b"])[1], "two");

            let mut fresh = world.exec().flag("--policy", "permissive").fixture();
            let mut connect = |address| fresh.call("connect", json!({ "address": address }));
            assert_contains(connect("192.0.2.10:80").blocked().unwrap(), "baseline.toml:3");
            connect("192.0.2.20:80").ok();
            assert_eq!(paste.count(), 1);
        });
    });
}

#[test]
fn without_a_daemon_the_file_itself_binds_and_a_bad_one_stops_the_launch() {
    as_root(|world| {
        // Only these launches see the file in /etc.
        let script = format!(
            "mount -t overlay -o lowerdir={}:/etc overlay /etc && exec \"$@\"",
            world.mkdir("etc").display()
        );
        let launch = || world.exec().through(&["unshare", "--mount", "sh", "-c", &script, "sh"]);
        world.write("etc/mcpbox/baseline.toml", "version = 1\nmin_engine = 'landlock'");
        stops(world, launch().engine("none"), "/etc/mcpbox/baseline.toml:2");
        launch().engine("landlock").fixture().finish();
        world.write("etc/mcpbox/baseline.toml", "version = 2");
        stops(world, launch(), "upgrade mcpbox");
    });
}
