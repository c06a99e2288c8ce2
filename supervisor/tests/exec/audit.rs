//! The log of a real run, and the events socket.

use std::fs;
use std::io::read_to_string;
use std::os::unix::net::UnixListener;
use std::thread;

use mcpbox_testkit::{
    Signal, User, Value, World, assert_contains, for_each_user, json, wait_until,
};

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

#[test]
fn a_quiet_denial_is_recorded_and_named_only_in_a_failure() {
    for_each_user(|world| {
        let netrc = world.write("home/.netrc", "machine example.com");
        let netrc = crate::text(&netrc);
        let mut session = world.exec().policy(NO_GRANTS).fixture();
        let probe = json!({ "op": "read", "path": netrc });
        let shrugged = session.call("sequence", json!({ "ops": [probe, probe] }));
        assert_eq!(shrugged.ok()["structuredContent"]["value"][0]["errno"], "EACCES");
        assert!(!shrugged.text().contains("mcpbox"), "{shrugged:?}");
        let unrelated = session.call("read", json!({ "path": "/usr/lib/no-such-file" }));
        assert!(!unrelated.text().contains(netrc), "{unrelated:?}");
        let failed = session.call("read", probe);
        assert_contains(&failed.text(), &format!("why it failed:\n- read \"{netrc}\""));
        assert!(!session.finish().stderr.contains(netrc));

        let log = world.log();
        log.assert_nothing_blocked_or_lost();
        assert!(log.about(netrc).iter().all(|record| record["verdict"] == "quiet"));
        assert_eq!(log.about(netrc).iter().filter_map(|it| it["count"].as_u64()).sum::<u64>(), 3);
        assert_contains(&world.run(&["log"]).stdout, &format!("quiet   read     {netrc}"));
    });
}

#[test]
fn a_refused_syscall_is_recorded_and_named_when_a_call_fails() {
    const NAMED: &str = "syscall \"io_uring_setup\": the sandbox refuses it";
    let world = World::new(User::Ordinary);
    let mut session = world.exec().policy(NO_GRANTS).fixture();
    session.call("syscall", json!({ "number": libc::SYS_getpid })).ok();
    assert_contains(
        &session.call("syscall", json!({ "number": libc::SYS_io_uring_setup })).text(),
        NAMED,
    );
    session.finish();
    let log = world.log();
    log.assert_nothing_blocked_or_lost();
    let [record] = &log.with("type", "syscall")[..] else { panic!("not one record") };
    assert!(record["verdict"] == "quiet" && record["rule"] == "seccomp", "{record}");
}

#[test]
fn a_root_that_is_the_home_is_said_to_grant_nothing() {
    let world = World::new(User::Ordinary);
    let (file, home) = (world.write("home/note", "words"), world.path("home"));
    let mut session = world.exec().flag("--policy", "strict").fixture();
    for _ in 0..2 {
        let call = session.begin_call("request", json!({ "id": "q", "method": "roots/list" }));
        let request = session.receive(|message| message["method"] == "roots/list");
        let roots = json!({ "roots": [{ "uri": format!("file://{}", home.display()) }] });
        session.send(&json!({ "jsonrpc": "2.0", "id": request["id"], "result": roots }));
        session.reply(call).ok();
    }
    let said = format!("root {home:?} grants nothing");
    assert_contains(&session.call("read", json!({ "path": file })).text(), &said);
    let elsewhere = session.call("read", json!({ "path": world.write("outside/note", "") }));
    assert!(elsewhere.blocked().is_some() && !elsewhere.text().contains(&said), "{elsewhere:?}");
    assert_eq!(session.finish().stderr.matches(&said).count(), 1);
}

#[test]
fn names_that_are_not_utf8_stay_apart_and_their_folder_is_offered() {
    let world = World::new(User::Ordinary);
    let script = r#"for name in 'caf\351' 'caf\350'; do echo > "$(printf "$name")"; done"#;
    let policy = "version = 1\n[server]\nexec = ['/bin/sh']";
    for mode in ["enforce", "audit"] {
        let launch = world.exec().flag("--name", "shell").flag("--mode", mode);
        let mut session = launch.env("MCPBOX_JOB", mode).policy(policy).fixture();
        let reply = session.call("exec", json!({ "argv": ["/bin/sh", "-c", script] }));
        session.finish();
        let log = world.log();
        let report = world.run(&["report", "--job", mode]).success().stdout;
        for name in ["caf\u{fffd}E9", "caf\u{fffd}E8"] {
            let fix = format!("[[grants]]\nwrite = [{:?}]", world.project);
            assert_eq!(log.operation("create", world.project.join(name))["fix"], fix);
            assert_contains(&report, name);
            assert_eq!(reply.blocked().is_some_and(|note| note.contains(name)), mode == "enforce");
        }
    }
    let learned = world.run(&["learn", "--server", "shell"]).success().stdout;
    assert_contains(&learned, "a policy cannot spell its name");
    assert!(learned.lines().all(|line| line.starts_with('#') || !line.contains("caf")));
}

#[test]
fn a_record_names_few_of_many_open_calls_and_each_is_told() {
    const OPEN: usize = 200;
    let world = World::new(User::Ordinary);
    let (file, secret) = (world.write("project/a", "a"), world.write("home/.ssh/id_rsa", "key"));
    let mut session =
        world.exec().flag("--name", "busy").flag("--mode", "audit").policy(NO_GRANTS).fixture();
    let ids: Vec<_> = (0..OPEN)
        .map(|at| {
            let tool = if at == OPEN / 2 { "rare" } else { "usual" };
            session.begin_call(tool, json!({ "op": "echo", "answer": false }))
        })
        .collect();
    assert_eq!(session.call("read", json!({ "path": file })).value(), "a");
    assert_eq!(session.call("read", json!({ "path": secret })).errno(), Some("EACCES"));
    session.begin_call("exit", json!({ "status": 3 }));
    // This call is in the middle of the crowd, where no record names it.
    assert_contains(&session.reply(ids[OPEN / 4]).0.to_string(), "id_rsa");
    session.wait();

    let log = world.log();
    let record = log.operation("read", &file);
    let named = record["calls"].as_array().unwrap();
    assert_eq!((named.len(), &record["more_calls"]), (16, &Value::from(OPEN + 1 - 16)));
    assert_contains(&world.run(&["log", "--tool", "rare"]).stdout, &format!("… of {}", OPEN + 1));
    let learned = world.run(&["learn", "--server", "busy"]).success().stdout;
    assert_contains(&learned, "[tools.read]\nread = [{ arg = \"path\"");
}

#[test]
fn an_evicted_denial_is_still_shown_and_reported() {
    let world = World::new(User::Ordinary);
    let secret = world.write("home/.ssh/id_rsa", "key");
    world.write("home/.config/mcpbox/config.toml", "version = 1\n[log]\nmax_total_size = '64KB'");
    let mut session = world.exec().flag("--name", "loud").env("MCPBOX_JOB", "j").fixture();
    assert!(session.call("read", json!({ "path": secret })).blocked().is_some());
    for _ in 0..80 {
        session.call("echo", json!({ "text": "word ".repeat(200) })).ok();
    }
    session.finish();
    let run = world.log().start()["run"].as_str().unwrap().to_owned();
    world.exec().flag("--name", "loud").fixture().finish();
    assert_eq!(names_in(&world.state.join("logs")).len(), 1);

    let denial = format!("blocked read     {}  (tool: read; rule: secrets)", secret.display());
    for filter in [["--server", "loud"], ["--verdict", "blocked"], ["--job", "j"], ["--run", &run]]
    {
        let shown = world.run(&[&["log"][..], &filter].concat()).success().stdout;
        assert_contains(&shown, &denial);
        assert_contains(&shown, "over max_total_size");
    }
    assert_eq!(world.run(&["log", "--server", "other"]).success().stdout, "");
    assert_contains(&world.run(&["report", "--job", "j"]).stdout, "1 blocked, 1 lost");
    world.run(&["log", "verify"]).success();
}

#[test]
fn a_state_folder_that_vanishes_stops_the_server() {
    let world = World::new(User::Ordinary);
    let mut session = world.exec().fixture();
    session.call("echo", json!({})).ok();
    wait_until("the call is logged", || {
        world.run(&["log", "--type", "result"]).stdout.contains("echo")
    });
    fs::remove_dir_all(&world.state).unwrap();
    session.begin_call("wait", json!({ "name": "never" }));
    let exit = session.wait();
    assert_eq!(exit.code, Some(125));
    assert_contains(&exit.stderr, "it was removed or moved");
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
