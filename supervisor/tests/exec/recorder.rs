//! What is recorded, and against which call.

use std::collections::HashMap;
use std::net::{TcpListener, UdpSocket};
use std::process::Command;

use mcpbox_testkit::{Session, User, World, as_root, for_each_user, json};

use crate::{WRITE_PROJECT, call_ids, text};

#[test]
fn a_thousand_calls_are_each_linked_to_exactly_their_file() {
    for_each_user(|world| {
        let mut session = world.exec().policy(WRITE_PROJECT).fixture();
        let mut callers = HashMap::new();
        for index in 0..1000 {
            let file = world.write(format!("project/{index}"), index.to_string());
            let reply = session.call("read", json!({ "path": file }));
            assert_eq!(reply.value(), &index.to_string());
            callers.insert(text(&file).to_owned(), reply.0["id"].clone());
        }
        session.finish();
        assert_eq!(world.log().with("outcome", "ok").len(), 1000);

        let log = world.log();
        log.assert_nothing_blocked_or_lost();
        for record in log.with("type", "file").into_iter().filter(|it| it["phase"] == "call") {
            let caller = callers.remove(record["target"].as_str().unwrap());
            assert_eq!(call_ids(record), Vec::from_iter(caller), "{record}");
            assert_eq!(record["attribution"], "exact", "{record}");
        }
        assert!(callers.is_empty(), "{} reads have no record", callers.len());
    });
}

#[test]
fn an_operation_belongs_to_the_calls_in_flight_when_it_happened() {
    for_each_user(|world| {
        let [before, during, after] =
            ["before", "during", "after"].map(|name| world.write(world.project.join(name), ""));
        let mut session = world.exec().policy(WRITE_PROJECT).fixture();
        let ops = json!([
            { "op": "read", "path": before },
            { "op": "wait", "name": "overlap" },
            { "op": "read", "path": after },
        ]);
        let long = session.begin_call("sequence", json!({ "ops": ops }));
        session.reached("overlap");
        let short = session.begin_call("read", json!({ "path": during }));
        session.reply(short).ok();
        session.release("overlap");
        session.reply(long).ok();
        session.finish();

        let log = world.log();
        for (file, calls, attribution) in [
            (before, vec![long], "exact"),
            (during, vec![long, short], "ambiguous"),
            (after, vec![long], "exact"),
        ] {
            let record = log.operation("read", file);
            assert_eq!(call_ids(record), calls, "{record}");
            assert_eq!(record["attribution"], attribution, "{record}");
        }
    });
}

#[test]
fn overlapping_calls_are_never_linked_to_a_wrong_one() {
    for_each_user(|world| {
        let files: Vec<_> = (0..400).map(|n| world.write(format!("project/{n}"), "")).collect();
        let mut session = world.exec().policy(WRITE_PROJECT).fixture();
        let mut ids = Vec::new();
        for wave in files.chunks(8) {
            let begun = ids.len();
            ids.extend(wave.iter().map(|file| session.begin_call("read", json!({ "path": file }))));
            for &id in &ids[begun..] {
                session.reply(id).ok();
            }
        }
        session.finish();

        let log = world.log();
        for (files, wave) in files.chunks(8).zip(ids.chunks(8)) {
            for (file, id) in files.iter().zip(wave) {
                let record = log.operation("read", file);
                let linked = call_ids(record);
                assert!(linked.contains(&json!(id)), "{id} is not in {record}");
                assert!(linked.iter().all(|id| wave.contains(&id.as_u64().unwrap())), "{record}");
                assert_eq!(record["attribution"] == "exact", linked.len() == 1, "{record}");
            }
        }
    });
}

#[test]
fn an_operation_between_calls_is_linked_to_none() {
    for_each_user(|world| {
        let file = world.write("project/file", "");
        let answer = json!({ "jsonrpc": "2.0", "id": "early", "result": { "content": [] } });
        let ops = json!([
            { "op": "raw", "text": format!("{answer}\n") },
            { "op": "wait", "name": "answered" },
            { "op": "read", "path": file },
            { "op": "wait", "name": "read" },
        ]);
        let mut session = world.exec().policy(WRITE_PROJECT).fixture();
        let arguments = json!({ "ops": ops, "answer": false });
        session.send(&crate::relay::call_message("early", "sequence", arguments));
        session.reply("early");
        session.release("answered");
        session.reached("read");
        session.call("echo", json!({})).ok();
        session.finish();

        let log = world.log();
        let record = log.operation("read", &file);
        assert_eq!((&record["phase"], &record["calls"]), (&json!("idle"), &json!([])));
    });
}

#[test]
fn each_file_operation_is_recorded_with_its_resolved_path_and_outcome() {
    for_each_user(|world| {
        let path = |name| world.project.join(name);
        world.write("project/real/old", "");
        std::os::unix::fs::symlink("real", path("alias")).unwrap();
        let steps = [
            (json!({ "op": "read", "path": "alias/../alias/old" }), "read", "real/old", None),
            (json!({ "op": "write", "path": "alias/old", "text": "" }), "write", "real/old", None),
            (json!({ "op": "write", "path": "new", "text": "" }), "create", "new", None),
            (json!({ "op": "mkdir", "path": "alias/sub" }), "create", "real/sub", None),
            (json!({ "op": "chmod", "path": "new", "mode": 0o600 }), "metadata", "new", None),
            (json!({ "op": "link", "path": "new", "to": "twin" }), "link", "new", Some("twin")),
            (
                json!({ "op": "rename", "path": "new", "to": "alias/b" }),
                "rename",
                "new",
                Some("real/b"),
            ),
            (json!({ "op": "delete", "path": "./twin" }), "delete", "twin", None),
        ];
        let mut session = world.exec().policy(WRITE_PROJECT).fixture();
        let replies = steps.each_ref().map(|(arguments, ..)| session.call("t", arguments.clone()));
        let absent = session.call("read", json!({ "path": "absent" }));
        assert_eq!((absent.errno(), absent.blocked()), (Some("ENOENT"), None));
        let repeats = vec![json!({ "op": "list", "path": "real" }); 5];
        session.call("sequence", json!({ "ops": repeats })).ok();
        session.finish();
        assert!(replies.iter().all(|reply| reply.ok().is_object()));

        let log = world.log();
        for ((_, op, target, to), reply) in steps.into_iter().zip(replies) {
            let record = log.operation(op, path(target));
            assert_eq!(record["verdict"], "allowed", "{record}");
            assert_eq!(record["to"], json!(to.map(path)), "{record}");
            assert_eq!(call_ids(record), [reply.0["id"].clone()], "{record}");
        }
        let record = log.operation("read", path("absent"));
        assert_eq!((&record["verdict"], &record["errno"]), (&json!("failed"), &json!("ENOENT")));
        assert_eq!(log.operation("read", path("real"))["count"], 5);
    });
}

#[test]
fn a_path_that_goes_on_past_a_readable_file_is_recorded_as_failed() {
    for_each_user(|world| {
        let file = world.write("project/a.txt", "text");
        let mut session =
            world.exec().policy("version = 1\n[server]\nread = ['project']").fixture();
        session.call("read", json!({ "path": file })).ok();
        assert_eq!(
            session.call("read", json!({ "path": file.join("x") })).errno(),
            Some("ENOTDIR")
        );
        session.finish();
        let log = world.log();
        assert_eq!(log.operation("read", &file)["verdict"], "allowed");
        let record = log.operation("read", file.join("x"));
        assert_eq!((&record["verdict"], &record["errno"]), (&json!("failed"), &json!("ENOTDIR")));
    });
}

#[test]
fn programs_and_sockets_are_recorded() {
    for_each_user(|world| {
        let program = world.program("tools/helper", std::fs::read(&world.fixture).unwrap());
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0"), UdpSocket::bind("127.0.0.1:0"));
        let stream = tcp.as_ref().unwrap().local_addr().unwrap().to_string();
        let datagram = udp.as_ref().unwrap().local_addr().unwrap().to_string();
        let mut session = world.exec().flag("--policy", "permissive").fixture();
        let ran = session.call("exec", json!({ "argv": [program, "--op", "{}"] }));
        let connected = session.call("connect", json!({ "address": stream }));
        let sent = session.call("send", json!({ "address": datagram, "text": "hello" }));
        let listened = session.call("listen", json!({ "address": "127.0.0.1:0" }));
        session.finish();
        assert!([&ran, &connected, &sent, &listened].iter().all(|reply| reply.ok().is_object()));

        let Some(log) = world.recorded() else { return };
        for (kind, op, target, reply) in [
            ("exec", "exec", text(&program), &ran),
            ("net", "connect", &stream, &connected),
            ("net", "send", &datagram, &sent),
            ("net", "listen", listened.value().as_str().unwrap(), &listened),
        ] {
            let record = log.operation(op, target);
            assert_eq!((&record["type"], &record["verdict"]), (&json!(kind), &json!("allowed")));
            assert_eq!(call_ids(record), [reply.0["id"].clone()], "{record}");
        }
    });
}

#[test]
fn no_other_process_is_recorded() {
    for_each_user(|world| {
        let [own, neighbours, tests] =
            ["own", "neighbours", "tests"].map(|name| world.write(world.project.join(name), ""));
        let mut neighbour = world.exec().policy(WRITE_PROJECT).fixture();
        let mut session = world.exec().policy(WRITE_PROJECT).fixture();
        let ops = json!([{ "op": "wait", "name": "others" }, { "op": "read", "path": own }]);
        let id = session.begin_call("sequence", json!({ "ops": ops }));
        session.reached("others");
        neighbour.call("read", json!({ "path": neighbours })).ok();
        world.read(&tests);
        session.release("others");
        session.reply(id).ok();
        session.finish();
        neighbour.finish();

        let log = world.log();
        assert_eq!([own, neighbours, tests].map(|file| log.about(file).len()), [1, 0, 0], "{log}");
    });
}

#[test]
fn a_burst_is_recorded_or_counted_as_lost() {
    const BURST: u64 = 20_000;
    for_each_user(|world| {
        let file = world.write("project/file", "");
        let ops = vec![json!({ "op": "read", "path": "file" }); BURST as usize];
        let mut session = world.exec().policy(WRITE_PROJECT).fixture();
        session.call("sequence", json!({ "ops": ops })).value();
        session.finish();

        let log = world.log();
        let [kept, lost] = [log.about(file), log.with("type", "lost")]
            .map(|records| records.iter().map(|it| it["count"].as_u64().unwrap()).sum::<u64>());
        assert!(kept <= BURST && kept + lost >= BURST, "{kept} kept, {lost} lost");
    });
}

#[test]
fn it_works_as_the_first_process_of_a_pid_namespace() {
    as_root(|world| {
        in_a_pid_namespace(world);
        in_a_pid_namespace(&World::new(User::Ordinary));
    });
}

fn in_a_pid_namespace(world: &World) {
    let (own, private) = (world.write("project/own", ""), world.write("outside/private", ""));
    let exec = world.exec().policy(WRITE_PROJECT).command(&[&world.fixture]);
    let mut unshare = Command::new("unshare");
    unshare.args(["--pid", "--kill-child", "--mount-proc"]);
    unshare.arg(format!("--setuid={}", world.user.uid()));
    unshare.arg(format!("--setgid={}", world.user.gid()));
    unshare.arg(exec.get_program()).args(exec.get_args()).env("HOME", &world.home);
    let mut session = Session::spawn(unshare);
    let pid = session.call("status", json!({})).value()["pid"].clone();
    session.call("read", json!({ "path": own })).ok();
    let denied = session.call("child", json!({ "do": { "op": "read", "path": private } }));
    assert_eq!(denied.errno(), Some("EACCES"));
    session.finish();

    let log = world.log();
    assert_eq!(log.start()["pid"], 1);
    assert_eq!(log.operation("read", &own)["pid"], pid);
    assert_eq!(call_ids(log.operation("read", &private)), [denied.0["id"].clone()]);
}
