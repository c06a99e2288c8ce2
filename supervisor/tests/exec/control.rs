//! A run's control channel: who may use it, and what it can ask.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use mcpbox_testkit::processes::{family, name};
use mcpbox_testkit::{Session, Value, World, assert_contains, for_each_user, json};

use crate::{NO_GRANTS, names_in, text};

fn socket(world: &World) -> PathBuf {
    let folder = world.state.join("runs");
    folder.join(&names_in(&folder)[0])
}

fn ask(world: &World, request: Value) -> Value {
    let mut stream = UnixStream::connect(socket(world)).unwrap();
    writeln!(stream, "{request}").unwrap();
    serde_json::from_str(&io::read_to_string(stream).unwrap()).unwrap()
}

fn server_of(session: &Session) -> u32 {
    family(session.pid()).into_iter().find(|it| name(*it) == "fixture").unwrap()
}

#[test]
fn a_server_starts_again_inside_its_run_once_its_calls_have_ended() {
    for_each_user(|world| {
        let note = world.write("project/note", "kept");
        let policy = "version = 1\n[tools.read]\nread = [{ arg = 'path', under = 'project' }]";
        let mut session = world.exec().policy(policy).fixture();
        let first = server_of(&session);
        let open = session.begin_call("wait", json!({ "name": "open" }));
        session.reached("open");
        assert_eq!(ask(world, json!({ "request": "restart" }))["reply"], "done");
        session.release("open");
        session.reply(open).ok();

        assert_eq!(session.call("read", json!({ "path": note })).value(), "kept");
        assert_ne!(server_of(&session), first);
        assert_eq!(
            session.call("other", json!({ "op": "read", "path": note })).errno(),
            Some("EACCES")
        );
        session.finish();
        let log = world.log();
        assert_eq!((log.with("type", "run_start").len(), log.with("type", "call").len()), (1, 3));
        assert!(names_in(&world.state.join("runs")).is_empty());
    });
}

#[test]
fn a_stopped_servers_client_is_told_why() {
    for_each_user(|world| {
        let mut session = world.exec().policy(NO_GRANTS).fixture();
        let open = session.begin_call("wait", json!({ "name": "open" }));
        session.reached("open");
        assert_eq!(ask(world, json!({ "request": "sleep" }))["reply"], "refused");
        assert_eq!(ask(world, json!({ "request": "stop", "why": "a drill" }))["reply"], "done");
        assert_contains(&session.reply(open).0["error"].to_string(), "stopped the server: a drill");
        assert_contains(&session.wait().stderr, "a drill");
    });
}

#[test]
fn a_server_is_never_served() {
    const STOP: &str = "import socket, sys
s = socket.socket(socket.AF_UNIX)
s.connect(sys.argv[1])
s.sendall(b'{\"request\": \"stop\", \"why\": \"\"}\\n')
print(s.recv(999), file=sys.stderr)";
    for_each_user(|world| {
        let mut target = world.exec().policy(NO_GRANTS).fixture();
        let socket = socket(world);
        let command = ["python3", "-c", STOP, text(&socket)];
        for engine in ["broker", "landlock"] {
            let open =
                world.exec().engine(engine).policy("version = 1\n[server]\nconnect = ['unix:/']");
            let stderr = open.spawn(&command).wait().stderr;
            assert!(stderr.contains("Error") || stderr.contains("may not control"), "{stderr}");
            target.call("echo", json!({})).ok();
        }
        let by_the_user = mcpbox_testkit::Exit::of(world.command(command[0]).args(&command[1..]));
        assert_contains(&by_the_user.stderr, "done");
        target.wait();
    });
}
