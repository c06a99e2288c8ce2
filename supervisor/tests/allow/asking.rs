//! Asking the person: in the client where it has elicitation, and on a terminal where not.

use std::path::Path;

use mcpbox_testkit::{Reply, Session, User, Value, World, assert_contains, json};

use crate::{is_denied, notes, read};

fn with_elicitation(world: &World) -> Session {
    let mut server = notes(world).spawn(&[&world.fixture]);
    server.initialize_with(json!({ "elicitation": {} }));
    server
}

/// Gives the question, and the call's result.
fn read_and_answer(server: &mut Session, path: &Path, content: Value) -> (String, Reply) {
    let call = server.begin_call("read", json!({ "path": path }));
    let question = server.receive(|message| message["method"] == "elicitation/create");
    let result = json!({ "action": "accept", "content": content });
    server.send(&json!({ "jsonrpc": "2.0", "id": question["id"], "result": result }));
    (question["params"]["message"].as_str().unwrap().into(), server.reply(call))
}

#[test]
fn each_answer_lasts_as_long_as_it_says_and_there_are_three_questions_at_most() {
    let world = World::new(User::Ordinary);
    let [no, run, always, fourth] =
        ["a", "b", "c", "d"].map(|it| world.write(format!("outside/{it}/file"), ""));
    let mut server = with_elicitation(&world);
    for (path, answer) in [(&no, "no"), (&run, "for this run"), (&always, "always")] {
        let (question, reply) = read_and_answer(&mut server, path, json!({ "allow": answer }));
        assert_contains(&question, path.to_str().unwrap());
        assert_eq!(reply.errno(), Some("EACCES"));
        assert_eq!(reply.text().contains("make it again"), answer != "no");
    }
    let is_open = |server: &mut Session| {
        [&no, &run, &always, &fourth].map(|it| !is_denied(&read(server, it)))
    };
    assert_eq!(is_open(&mut server), [false, true, true, false]);
    assert!(!server.call("history", json!({})).value().to_string().contains("for this run"));
    assert!(!server.finish().stdout.contains("elicitation/create"));
    assert_eq!(is_open(&mut notes(&world).fixture()), [false, false, true, false]);
}

#[test]
fn the_target_is_resolved_and_escaped_and_an_empty_form_is_a_no() {
    let world = World::new(User::Ordinary);
    let real = world.write("outside/re\u{202e}al/file", "");
    std::os::unix::fs::symlink(&real, world.path("project/harmless")).unwrap();
    let mut server = with_elicitation(&world);
    let (question, _) = read_and_answer(&mut server, "harmless".as_ref(), json!({}));
    assert!(question.contains("outside/re") && !question.contains('\u{202e}'), "{question}");
    assert!(is_denied(&read(&mut server, real)));
}

#[test]
fn nobody_is_asked_about_a_secret_or_a_call_that_worked() {
    let world = World::new(User::Ordinary);
    let mut server = with_elicitation(&world);
    assert!(is_denied(&read(&mut server, world.write("project/.env", ""))));
    assert!(is_denied(
        &server.call("write", json!({ "path": world.write("home/.bashrc", ""), "text": "" }))
    ));
    let ops = json!([{ "op": "read", "path": world.write("outside/a", "") }]);
    assert!(server.call("sequence", json!({ "ops": ops })).blocked().is_some());
    assert!(!server.finish().stdout.contains("elicitation/create"));
}

#[test]
fn without_elicitation_a_terminal_lets_that_one_call_through() {
    let world = World::new(User::Ordinary);
    let policy = "version = 1\nserver.write = ['project']\ntools.write.action = 'ask'";
    let mut server = notes(&world).policy(policy).fixture();
    let mut write = |text| server.call("write", json!({ "path": "a", "text": text }));
    let id = write("one").denial();
    assert_ne!(world.run(&["allow", &id, "--yes"]).code, Some(0));
    assert_contains(&world.on_terminal(&["allow", &id], "y\n").success().stdout, "\"one\"");
    write("two").denial();
    assert!(!world.path("project/a").exists());
    write("one").ok();
    assert_eq!(world.read("project/a"), "one");
    assert_eq!(write("one").denial(), id);
}
