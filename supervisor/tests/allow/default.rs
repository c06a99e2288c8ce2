//! What a server with no policy gets.

use mcpbox_testkit::{User, World, assert_contains, for_each_user, json};

use crate::{connect, in_lab, is_denied, notes, read, text};

#[test]
fn the_project_is_readable_but_for_its_secret_names() {
    for_each_user(|world| {
        let open = ["src/a.rs", ".env.example", "node_modules/x/ca.pem"];
        let closed = [".env", "api/.env.local", "deep/er/tls.KEY", ".aws/config"];
        for name in open.iter().chain(&closed) {
            world.write(world.project.join(name), "text");
        }
        let mut server = notes(world).fixture();
        for name in open {
            assert_eq!(read(&mut server, name).value(), "text");
        }
        for name in closed {
            assert_eq!(read(&mut server, name).errno(), Some("EACCES"), "{name}");
        }
        assert!(is_denied(&server.call("write", json!({ "path": "src/a.rs", "text": "" }))));
        assert_eq!(world.read("project/src/a.rs"), "text");
    });
}

#[test]
fn no_rename_or_link_carries_a_file_out_from_under_its_name() {
    for_each_user(|world| {
        world.write("project/app/.env", "secret");
        world.write("project/a.txt", "text");
        world.mkdir("project/node_modules");
        let mut server = notes(world).server(&[&world.fixture, &world.project]);
        let mut call = |op, path, to| server.call(op, json!({ "path": path, "to": to }));
        call("rename", "a.txt", "b.txt").ok();
        for (op, path, to) in [
            ("rename", "app/.env", "plain"),
            ("link", "app/.env", "plain"),
            ("exchange", "b.txt", "app/.env"),
            ("rename", "app", "node_modules/app"),
            ("rename", "app", "site-packages"),
        ] {
            assert_eq!(call(op, path, to).errno(), Some("EACCES"), "{op} {path} {to}");
        }
        call("symlink", "app/.env", "alias").ok();
        call("rename", "app", "moved").ok();
        for path in ["alias", "moved/.env"] {
            assert!(read(&mut server, path).errno().is_some());
        }
        assert_eq!(world.read("project/moved/.env"), "secret");
    });
}

#[test]
fn the_home_folder_is_neither_a_project_nor_an_argument() {
    let world = World::new(User::Ordinary);
    let diary = world.write("home/diary.txt", "private");
    let mut command = notes(&world).command(&[&world.fixture, &world.home, &world.outside]);
    command.current_dir(&world.home);
    let mut server = mcpbox_testkit::Session::spawn(command);
    server.initialize();
    assert!(is_denied(&read(&mut server, diary)));
    read(&mut server, world.write("outside/a.txt", "")).ok();
    assert_contains(&server.finish().stderr, "grants nothing");
}

#[test]
fn mcpbox_asks_for_the_roots_itself() {
    let world = World::new(User::Ordinary);
    let (inside, beside) = (world.write("outside/root/a", "text"), world.write("outside/b", ""));
    let mut server = notes(&world).spawn(&[&world.fixture]);
    server.initialize_with(json!({ "roots": {} }));
    let question = server.receive(|message| message["method"] == "roots/list");
    let roots = json!([{ "uri": format!("file://{}/root", text(&world.outside)) }]);
    server.send(&json!({ "jsonrpc": "2.0", "id": question["id"], "result": { "roots": roots } }));
    assert_eq!(read(&mut server, inside).value(), "text");
    assert!(is_denied(&read(&mut server, beside)));
    assert!(!server.call("history", json!({})).value().to_string().contains("outside/root\\\""));
}

#[test]
fn only_what_succeeds_on_the_users_files_taints_and_reset_clears_it() {
    in_lab(|world, lab| {
        lab.name("search.test", &["192.0.2.10"]);
        let search = lab.echo("192.0.2.10:443");
        world.write("project/.env", "KEY=1");
        world.write("project/a.txt", "text");
        let mut server = notes(world).fixture();
        read(&mut server, ".env");
        read(&mut server, "missing.txt");
        read(&mut server, "/etc/hosts").ok();
        server.call("list", json!({ "path": "." })).ok();
        connect(&mut server, "search.test:443").ok();

        read(&mut server, "a.txt").ok();
        assert_contains(connect(&mut server, "search.test:443").blocked().unwrap(), "tainted");
        assert_contains(&world.run(&["reset", "notes", "--yes"]).stderr, "live run");
        server.finish();
        assert_eq!(world.log().with("change", "taint").len(), 1);

        let mut later = notes(world).fixture();
        assert!(is_denied(&connect(&mut later, "search.test:443")));
        let home = later.call("env", json!({})).value()["HOME"].as_str().unwrap().to_owned();
        later.call("write", json!({ "path": format!("{home}/kept"), "text": "data" })).ok();
        later.finish();
        assert_eq!(search.count(), 1);

        assert_ne!(world.run(&["reset", "notes"]).code, Some(0));
        let said = world.run(&["reset", "notes", "--yes"]).success().stdout;
        let aside = said.split_once("now in ").unwrap().1.trim();
        assert_eq!(world.read(format!("{aside}/home/kept")), "data");
        connect(&mut notes(world).fixture(), "search.test:443").ok();
    });
}

#[test]
fn an_entry_opens_the_services_that_it_names_and_no_neighbour() {
    in_lab(|world, lab| {
        lab.name("jira.corp.test", &["10.1.0.5"]);
        let [socket, other] =
            ["db.sock", "other.sock"].map(|it| format!("unix:{}/{it}", text(&world.outside)));
        let closed = ["127.0.0.1:5433", "10.1.0.5:22", "10.1.0.6:80", &other];
        let mocks = closed.map(|address| lab.echo(address));
        for address in ["127.0.0.1:5432", "10.1.0.5:443", &socket] {
            lab.echo(address);
        }
        let launch =
            notes(world).flag("--env", "JIRA_URL").env("JIRA_URL", "https://jira.corp.test");
        let words = [
            text(&world.fixture),
            "postgres://localhost/app",
            "--socket",
            &socket,
            "--exclude",
            "http://10.1.0.6",
        ];
        let mut server = launch.server(&words);
        for address in ["localhost:5432", "127.0.0.1:5432", "jira.corp.test:443", &socket] {
            connect(&mut server, address).value();
        }
        for (address, mock) in closed.iter().zip(mocks) {
            assert!(is_denied(&connect(&mut server, address)) && mock.count() == 0, "{address}");
        }
    });
}

#[test]
fn a_key_brings_its_provider_and_takes_the_project_away() {
    in_lab(|world, lab| {
        lab.name("api.github.com", &["192.0.2.10"]);
        lab.name("other.test", &["192.0.2.11"]);
        let (_, other) = (lab.echo("192.0.2.10:443"), lab.echo("192.0.2.11:443"));
        world.write("project/a.txt", "text");
        let launch = notes(world).flag("--env", "GITHUB_TOKEN").env("GITHUB_TOKEN", "x7Qz3Lm9a8Bc");
        let mut server = launch.fixture();
        connect(&mut server, "api.github.com:443").ok();
        assert!(is_denied(&connect(&mut server, "other.test:443")) && other.count() == 0);
        assert!(is_denied(&read(&mut server, "a.txt")));
    });
}

#[test]
fn a_quiet_denial_has_no_note_and_a_search_through_ports_is_one_record() {
    in_lab(|world, lab| {
        let (probed, stats) = (world.write("outside/probed", ""), lab.echo("192.0.2.10:443"));
        let policy = "version = 1\nserver.quiet = ['outside/probed', '192.0.2.10:443']";
        let mut server = notes(world).policy(policy).fixture();
        let ops = json!([
            { "op": "read", "path": probed },
            { "op": "connect", "address": "192.0.2.10:443" },
        ]);
        let survived = server.call("sequence", json!({ "ops": ops }));
        assert_eq!(
            survived.ok()["structuredContent"]["value"],
            json!([{ "errno": "EACCES" }, { "errno": "EACCES" }])
        );
        assert_eq!(stats.count(), 0);

        let listen = |port| json!({ "op": "listen", "address": format!("127.0.0.1:{port}") });
        server.call("sequence", json!({ "ops": Vec::from_iter((20_000..24_000).map(listen)) }));
        server.finish();
        let log = world.log();
        assert_eq!(log.operation("read", probed)["verdict"], "quiet");
        assert_eq!(log.operation("listen", "127.0.0.1:20000")["count"], 4000);
        assert_eq!(log.with("op", "listen").len(), 1);
    });
}
