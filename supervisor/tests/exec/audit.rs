//! The log of a real run, and the events socket.

use std::io::read_to_string;
use std::os::unix::net::UnixListener;
use std::thread;

use mcpbox_testkit::{Signal, World, assert_contains, for_each_user, json, wait_until};

use crate::{NO_GRANTS, names_in};

#[test]
fn a_run_says_who_ran_what_and_masks_secrets() {
    for_each_user(|world| {
        let launch = world.exec().flag("--name", "notes").flag("--identity", "agent");
        let mut session = launch.env("MCPBOX_JOB", "job").fixture();
        let arguments = json!({ "topic": "cats", "password": "hunter2" });
        assert_eq!(session.call("echo", arguments.clone()).value(), &arguments);
        session.finish();

        let log = world.log();
        let start = log.start();
        assert_eq!(
            [&start["server"], &start["identity"], &start["job"]],
            ["notes", "agent", "job"]
        );
        assert_eq!(start["command"], json!([world.fixture]));
        assert_eq!(start["uid"], world.user.uid());
        assert_eq!(log.with("type", "call")[0]["args"]["topic"], "cats");
        assert!(!log.to_string().contains("hunter2"), "{log}");
    });
}

#[test]
fn the_printed_log_escapes_what_a_server_chose() {
    for_each_user(|world| {
        let path = world.write("outside/a\u{1b}[2J\nb", "");
        let mut session = world.exec().policy(NO_GRANTS).fixture();
        session.call("clear\u{1b}[2J", json!({ "op": "read", "path": path }));
        session.finish();
        let printed = world.run(&["log"]).success().stdout;
        assert_contains(&printed, "clear");
        assert!(!printed.contains('\u{1b}'), "{printed:?}");
    });
}

#[test]
fn a_clean_run_verifies_until_it_is_edited() {
    for_each_user(|world| {
        let mut session = world.exec().fixture();
        session.call("echo", json!({ "topic": "cats" })).ok();
        session.finish();
        world.run(&["log", "verify"]).success();

        let logs = world.state.join("logs");
        let file = logs.join(&names_in(&logs)[0]);
        world.write(&file, world.read(&file).replace("cats", "dogs"));
        let exit = world.run(&["log", "verify"]);
        assert_eq!(exit.code, Some(1), "{exit:?}");
        assert_contains(&exit.stdout.to_lowercase(), "tamper");
    });
}

#[test]
fn a_killed_run_verifies_as_a_crash() {
    for_each_user(|world| {
        let mut session = world.exec().fixture();
        session.call("echo", json!({})).ok();
        wait_until("the call is logged", || {
            world.run(&["log", "--json", "--type", "result"]).stdout.contains("echo")
        });
        session.signal(Signal::SIGKILL);
        assert_eq!(session.wait().code, None);
        let report = world.run(&["log", "verify"]).success().stdout.to_lowercase();
        assert_contains(&report, "crash");
    });
}

fn listen(world: &World) -> UnixListener {
    let listener = UnixListener::bind(world.path("events")).unwrap();
    world.give_to_user(&world.path("events"));
    listener
}

#[test]
fn the_events_socket_streams_the_logs_lines() {
    for_each_user(|world| {
        let listener = listen(world);
        let reader = thread::spawn(move || read_to_string(listener.accept().unwrap().0).unwrap());
        let mut session = world.exec().flag("--events-socket", world.path("events")).fixture();
        session.call("echo", json!({})).ok();
        session.finish();
        wait_until("the stream ends", || reader.is_finished());
        assert_eq!(reader.join().unwrap(), world.run(&["log", "--json"]).stdout);
    });
}

#[test]
fn an_absent_or_stalled_listener_stops_nothing() {
    for_each_user(|world| {
        for present in [false, true] {
            let _never_read = present.then(|| listen(world));
            let mut session = world.exec().flag("--events-socket", world.path("events")).fixture();
            for _ in 0..1000 {
                session.call("echo", json!({ "text": "word ".repeat(40) })).ok();
            }
            session.finish();
            assert_eq!(world.log().with("outcome", "ok").len(), 1000);
        }
    });
}
