//! Each kind of denial offers a command that mends it in the same run, and opens no neighbour.

use mcpbox_testkit::{Session, User, Value, World, assert_contains, for_each_user, json};

use crate::{allow, in_lab, is_denied, notes, read, text};

#[track_caller]
fn mended_by(
    session: &mut Session,
    op: &str,
    [wanted, neighbour]: [Value; 2],
    mend: impl FnOnce(&str),
) {
    let denied = session.call(op, wanted.clone());
    assert!(is_denied(&denied), "{}", denied.0);
    mend(&denied.denial());
    session.call(op, wanted).ok();
    let beside = session.call(op, neighbour);
    assert!(is_denied(&beside), "{}", beside.0);
}

#[track_caller]
fn mends(world: &World, session: &mut Session, op: &str, arguments: [Value; 2]) {
    mended_by(session, op, arguments, |id| drop(world.run(&["allow", id, "--yes"]).success()));
}

/// No script may give it, and a person is warned.
#[track_caller]
fn mends_with_care(world: &World, session: &mut Session, op: &str, arguments: [Value; 2]) {
    mended_by(session, op, arguments, |id| {
        assert_ne!(world.run(&["allow", id, "--yes"]).code, Some(0));
        assert_contains(&world.on_terminal(&["allow", id], "y\ny\n").success().stdout, "Warning");
    });
}

#[test]
fn files() {
    for_each_user(|world| {
        let paths = |names: [&str; 2]| {
            names.map(|name| json!({ "path": world.write(name, "old"), "text": "new" }))
        };
        let mut server = notes(world).fixture();
        mends(world, &mut server, "read", paths(["home/notes/a.md", "home/notes-2/a.md"]));
        read(&mut server, world.write("home/notes/deep/b.md", "")).ok();
        mends(world, &mut server, "read", paths(["home/todo.txt", "home/diary.txt"]));
        mends(world, &mut server, "write", paths(["outside/out/a", "outside/a"]));
        assert_eq!([world.read("outside/out/a"), world.read("outside/a")], ["new", "old"]);

        let code = world.write("outside/repo/src/a.rs", "");
        mends(world, &mut server, "read", paths(["outside/repo/.git/objects/3f/a9", "outside/b"]));
        read(&mut server, code).ok();

        mends_with_care(world, &mut server, "read", paths(["project/.env", "project/api/.env"]));
        mends_with_care(
            world,
            &mut server,
            "read",
            paths(["home/.ssh/config", "home/.ssh/id_rsa"]),
        );
        mends_with_care(world, &mut server, "write", paths(["home/.bashrc", "home/.profile"]));
        server.finish();
        assert!(world.log().with("change", "restart").is_empty());
    });
}

#[test]
fn a_program_takes_a_new_instance_and_the_client_stays() {
    for_each_user(|world| {
        let run = |name| json!({ "argv": [world.program(name, "#!/bin/sh\necho ran")] });
        let (tool, sibling, other) =
            (run("outside/kit/bin/a"), run("outside/kit/bin/b"), run("outside/c"));
        let mut server = notes(world).fixture();
        mends(world, &mut server, "exec", [tool, other]);
        assert_eq!(server.call("exec", sibling).value()["stdout"], "ran\n");
        server.finish();
        assert_eq!(world.log().with("change", "restart").len(), 1);
    });
}

#[test]
fn the_network() {
    in_lab(|world, lab| {
        lab.name("api.test", &["192.0.2.10"]);
        lab.name("wiki.corp.test", &["10.1.0.5"]);
        let sockets = ["a", "b"].map(|name| format!("unix:{}/{name}", text(&world.outside)));
        let closed =
            ["192.0.2.10:22", "10.1.0.5:22", "127.0.0.1:3001", &sockets[1]].map(|it| lab.echo(it));
        let open = ["192.0.2.10:443", "10.1.0.5:443", "127.0.0.1:3000", &sockets[0]]
            .map(|it| lab.echo(it));
        let datagrams = lab.datagrams("192.0.2.12:8125", |_| vec![]);
        let to =
            |addresses: [&str; 2]| addresses.map(|it| json!({ "address": it, "text": "hello" }));

        let mut server = notes(world).fixture();
        mends(world, &mut server, "connect", to(["wiki.corp.test:443", "wiki.corp.test:22"]));
        mends(world, &mut server, "connect", to(["api.test:443", "api.test:22"]));
        mends(world, &mut server, "connect", to(["127.0.0.1:3000", "127.0.0.1:3001"]));
        mends(world, &mut server, "send", to(["192.0.2.12:8125", "192.0.2.12:53"]));
        mends(world, &mut server, "listen", to(["127.0.0.1:7000", "127.0.0.1:7002"]));
        mends_with_care(world, &mut server, "connect", to([&sockets[0], &sockets[1]]));
        assert_eq!((open.map(|it| it.count()), closed.map(|it| it.count())), ([1; 4], [0; 4]));
        mcpbox_testkit::wait_until("the datagram has come", || datagrams.count() == 1);
    });
}

#[test]
fn nothing_is_offered_for_the_home_mcpboxs_files_or_a_deny() {
    let world = World::new(User::Ordinary);
    let denied = world.write("outside/private/a", "");
    let mut server =
        notes(&world).policy("version = 1\nserver.deny = ['outside/private']").fixture();
    let own = world.write("home/.config/mcpbox/config.toml", "version = 1");
    for (op, path) in [("list", &world.home), ("read", &own), ("read", &denied)] {
        let reply = server.call(op, json!({ "path": path }));
        assert!(!reply.blocked().unwrap().contains("mcpbox allow"), "{}", reply.0);
        assert_ne!(
            world.run(&["allow", "--server", "notes", "--read", text(path), "--yes"]).code,
            Some(0)
        );
    }
    world.run(&["allow", "--server", "notes", "--read", text(&world.outside), "--yes"]).success();
    read(&mut server, world.write("outside/b", "")).ok();
    assert!(is_denied(&read(&mut server, denied)));
}

#[test]
fn without_a_person_nothing_is_granted_and_no_way_round_is_named() {
    let world = World::new(User::Ordinary);
    let file = world.write("outside/a", "");
    let mut server = notes(&world).fixture();
    let denied = read(&mut server, &file);
    let refused = world.run(&["allow", &denied.denial()]);
    assert_ne!(refused.code, Some(0));
    assert!(
        ![refused.stdout, refused.stderr, denied.text(), server.stderr()]
            .concat()
            .contains("--yes")
    );
    for words in [
        &["--yes"][..],
        &["--server", "notes", "--yes"],
        &["--server", "notes", "--connect", "public", "--yes"],
    ] {
        assert_ne!(world.run(&[&["allow"], words].concat()).code, Some(0), "{words:?}");
    }
    world.on_terminal(&["allow", &denied.denial()], "n\n");
    assert!(is_denied(&read(&mut server, &file)));

    assert_contains(&world.run(&["allow"]).success().stdout, &denied.denial());
    world.on_terminal(&["allow"], "1\ny\n").success();
    read(&mut server, &file).ok();
}

#[test]
fn the_id_is_everywhere_and_allowing_gives_the_trust_back() {
    let world = World::new(User::Ordinary);
    let mut server = notes(&world).env("MCPBOX_JOB", "nightly").fixture();
    let denied = read(&mut server, world.write("outside/a", ""));
    let command = format!("mcpbox allow {}", denied.denial());
    assert_contains(&server.finish().stderr, &command);
    for words in [&["log"][..], &["report"], &["show", "notes"]] {
        assert_contains(&world.run(words).success().stdout, &command);
    }
    assert_eq!(world.log().with("type", "result")[0]["trust"], 790);

    assert_contains(&allow(&world, &denied), &format!("read all in \"{}\"", text(&world.outside)));
    let mut server = notes(&world).fixture();
    read(&mut server, world.path("outside/a")).ok();
    server.finish();
    assert_eq!(world.log().with("type", "result")[0]["trust"], 801);
}

#[test]
fn a_fix_works_when_it_is_added_to_the_file_that_it_names() {
    for policy in
        [None, Some("version = 1\n[server]\nread = ['${project}']\n[tools.read]\nread = []\n")]
    {
        let world = World::new(User::Ordinary);
        policy.map(|text| world.write("home/.config/mcpbox/policies/notes.toml", text));
        let odd = world.write("outside/a \"b\" $c \u{e9}/d", "");
        let mut server = notes(&world).fixture();
        assert!(is_denied(&read(&mut server, &odd)));
        server.finish();
        let log = world.log();
        let [file, fix] =
            ["fix_file", "fix"].map(|key| log.operation("read", &odd)[key].as_str().unwrap());
        world.write(file, format!("{}{fix}\n", policy.unwrap_or_default()));

        let mut server = notes(&world).fixture();
        read(&mut server, &odd).ok();
        read(&mut server, world.write("project/still-open", "")).ok();
    }
}
