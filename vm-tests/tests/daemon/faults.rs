use std::fs;

use mcpbox_testkit::{Daemon, Exit, Session, Signal, World, as_root, json, wait_until};
use nix::sys::signal::kill;
use nix::unistd::Pid;

const POLICY: &str = "version = 1\n[tools.read]\nread = [{ arg = 'path', under = 'project' }]";

fn with_daemon(settings: &str, test: impl FnOnce(Daemon, World)) {
    as_root(|_| {
        let daemon = Daemon::start(&[("config.toml", &format!("version = 1\n{settings}"))]);
        let world = daemon.user();
        world.write("project/a", "granted");
        test(daemon, world);
    });
}

fn start(world: &World) -> Session {
    world.exec().engine("ebpf").policy(POLICY).fixture()
}

/// Landlock's ceiling may hold the file, so only a gate refuses it to another tool.
#[track_caller]
fn assert_gated(session: &mut Session, world: &World) {
    let read = json!({ "op": "read", "path": world.path("project/a") });
    assert_eq!(session.call("read", read.clone()).value(), "granted");
    let refused = session.call("other", read);
    assert!(refused.errno() == Some("EACCES") && refused.blocked().is_some(), "{refused:?}");
}

fn has_ended(pid: impl std::fmt::Display) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_none_or(|(_, rest)| rest.starts_with('Z'))
}

#[test]
fn a_run_stays_gated_and_recorded_while_the_daemon_is_killed_and_replaced() {
    with_daemon("", |mut daemon, world| {
        let (mut session, keeper) = (start(&world), daemon.keeper());
        assert_gated(&mut session, &world);
        daemon.stop(Some(Signal::SIGKILL));
        assert_gated(&mut session, &world);
        assert_eq!(session.call("exec", json!({ "argv": ["/bin/true"] })).errno(), Some("EACCES"));

        daemon.resume();
        assert_gated(&mut session, &world);
        wait_until("the run reports again", || {
            daemon.world.run(&["status"]).stdout.contains("ebpf")
        });
        assert!(!has_ended(keeper));
        session.finish();
        wait_until("the old keeper has left", || has_ended(keeper));

        let log = world.log();
        let gate = std::env::var("MCPBOX_EXPECT_GATE").ok();
        assert!(gate.is_none_or(|gate| log.start()["gate"] == gate), "{}", log.start());
        assert_eq!(
            (log.about(world.path("project/a")).len(), log.with("type", "lost").len()),
            (6, 0)
        );
        assert!(log.with("category", "telemetry")[0]["detail"].to_string().contains("lost touch"));
        assert_gated(&mut start(&world), &world);
    });
}

#[test]
fn the_keepers_death_stops_every_tree_while_the_probes_still_hold() {
    with_daemon("", |mut daemon, world| {
        let mut session = start(&world);
        let orphan = session.call("daemonise", json!({})).value().clone();
        // Stopped, neither of these can be what ends the tree.
        [&session, daemon.process()].iter().for_each(|it| it.signal(Signal::SIGSTOP));
        assert!(!has_ended(&orphan));
        kill(Pid::from_raw(daemon.keeper() as i32), Signal::SIGKILL).unwrap();
        wait_until("the tree has died", || has_ended(&orphan));
        [&session, daemon.process()].iter().for_each(|it| it.signal(Signal::SIGCONT));

        let exit = session.wait();
        assert!(exit.code == Some(125) && exit.stderr.contains("about to detach"), "{exit:?}");
        assert!(world.log().with("type", "run_end")[0]["error"].is_string());
        assert!(daemon.stop(None).stderr.contains("has died"));
    });
}

#[test]
fn a_killed_supervisor_frees_its_sandbox_and_leaves_no_grant_in_it() {
    with_daemon("[daemon]\nsandboxes_per_user = 1", |_daemon, world| {
        let mut first = start(&world);
        let held = json!({ "op": "wait", "name": "w", "path": world.path("project/a") });
        first.begin_call("read", held);
        first.reached("w");
        let once = || Exit::of(&mut world.exec().engine("ebpf").command(&[&world.fixture]));
        assert!(once().stderr.contains("limit of 1 sandboxes"));
        world.exec().fixture().finish();
        assert_eq!(world.log().start()["engine"], "broker");

        first.signal(Signal::SIGKILL);
        let is_free = || world.run(&["doctor", "--json"]).stdout.contains("lent its probes");
        wait_until("the sandbox is free", is_free);
        let mut second = None;
        wait_until("a run has the sandbox", || {
            let mut session = world.exec().policy(POLICY).fixture();
            assert_gated(&mut session, &world);
            session.finish();
            second = Some(world.log()).filter(|log| log.start()["engine"] == "ebpf");
            second.is_some()
        });
        assert_eq!(second.unwrap().about(world.path("project/a")).len(), 2);
    });
}
