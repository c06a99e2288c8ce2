//! The reference servers, recorded under each kind of policy.

use std::fs;

use mcpbox_testkit::servers::{self, installed};
use mcpbox_testkit::{Exit, Launch, Session, User, Value, World, assert_contains, json, lab};

use crate::{auditing, learn, named, ordinary, read, rules, text, under};

#[track_caller]
fn answer(session: &mut Session, tool: &str, arguments: Value) -> String {
    let reply = session.call(tool, arguments);
    reply.ok();
    reply.text()
}

#[track_caller]
fn assert_blocked(session: &mut Session, tool: &str, arguments: Value, hidden: &str) {
    let reply = session.call(tool, arguments);
    assert!(reply.blocked().is_some() && !reply.text().contains(hidden), "{reply:?}");
}

/// Does `work` as `recording` says, and again under what is learned from that.
fn replay(
    world: &World,
    recording: Launch,
    server: &[&str],
    work: impl Fn(&mut Session),
) -> (String, Session) {
    let mut session = recording.server(server);
    work(&mut session);
    session.finish();
    let policy = learn(world);
    assert!(!policy.contains("Not granted") && rules(&policy).lines().count() < 50);
    let mut session = under(world, &policy).server(server);
    work(&mut session);
    world.log().assert_nothing_blocked_or_lost();
    (policy, session)
}

fn filesystem(world: &World, recording: Launch) {
    let [a, b, c, fourth] =
        ["a", "b", "c", "d"].map(|it| world.write(format!("project/docs/{it}.txt"), it.repeat(9)));
    let private = world.write("project/private/plans.txt", "hush");
    let out = world.mkdir("project/out");
    let server = servers::filesystem();
    let (policy, mut session) =
        replay(world, recording, &[text(&server), text(&world.project)], |session| {
            fs::remove_dir_all(&out).unwrap();
            world.mkdir(&out);
            for path in [&a, &b, &c] {
                assert_eq!(
                    answer(session, "read_text_file", json!({ "path": path })),
                    world.read(path)
                );
            }
            let (note, deep) = (out.join("note.txt"), out.join("new/deep"));
            let edits = json!([{ "oldText": "first", "newText": "second" }]);
            for (tool, arguments) in [
                ("list_allowed_directories", json!({})),
                ("read_multiple_files", json!({ "paths": [a, b] })),
                ("read_file", json!({ "path": "docs/a.txt" })),
                ("write_file", json!({ "path": note, "content": "draft" })),
                ("write_file", json!({ "path": note, "content": "first" })),
                ("edit_file", json!({ "path": note, "edits": edits })),
                ("create_directory", json!({ "path": deep })),
                ("move_file", json!({ "source": note, "destination": deep.join("moved.txt") })),
                ("move_file", json!({ "source": out.join("new"), "destination": out.join("old") })),
                ("list_directory", json!({ "path": out.join("old/deep") })),
                ("search_files", json!({ "path": out, "pattern": "**/*.txt" })),
            ] {
                answer(session, tool, arguments);
            }
            assert_eq!(world.read("project/out/old/deep/moved.txt"), "second");
        });
    assert_eq!(answer(&mut session, "read_text_file", json!({ "path": fourth })), "ddddddddd");
    assert_blocked(&mut session, "read_text_file", json!({ "path": private }), "hush");
    assert_blocked(
        &mut session,
        "write_file",
        json!({ "path": a, "content": "x" }),
        "Successfully",
    );
    assert_eq!(world.read(&a), "aaaaaaaaa");

    // The fixture stands for a server that reads what it was not asked to.
    let mut session = under(world, &policy).fixture();
    assert_eq!(session.call("read_text_file", read(&fourth)).value(), "ddddddddd");
    let unasked = json!({ "path": a, "op": "sequence", "ops": [read(&fourth)] });
    assert_eq!(session.call("read_text_file", unasked).value()[0]["errno"], "EACCES");
}

#[test]
fn filesystem_in_audit_mode() {
    let world = ordinary();
    filesystem(&world, auditing(&world).policy("version = 1"));
}

#[test]
fn filesystem_under_its_own_policy() {
    let world = ordinary();
    filesystem(&world, named(&world));
}

#[test]
fn filesystem_under_permissive_with_the_best_recorder() {
    let world = World::new(User::current());
    filesystem(&world, named(&world).flag("--policy", "permissive"));
}

#[test]
fn filesystem_in_the_home_folder_with_overlapping_calls() {
    let world = ordinary();
    let (notes, server) = (world.mkdir("home/notes"), servers::filesystem());
    let server = [text(&server), text(&notes)];
    let recording = named(&world).flag("--policy", "moderate").flag("--env", "HOME");
    let (policy, _) = replay(&world, recording, &server, |session| {
        let mut ids = Vec::new();
        for n in 0..12 {
            world.write(format!("home/notes/in/{n}"), "text");
            let _ = fs::remove_file(notes.join(format!("{n}")));
            let write = json!({ "path": format!("~/notes/{n}"), "content": "text" });
            ids.push(session.begin_call("write_file", write));
            ids.push(session.begin_call("read_text_file", json!({ "path": format!("in/{n}") })));
        }
        for id in ids {
            session.reply(id).ok();
        }
    });
    let grant = r#"read = [{ arg = "path", under = "~/notes" }]"#;
    assert_contains(&policy, &format!("[tools.read_text_file]\n{grant}\n\n"));
}

fn git(world: &World, recording: Launch, args: &[&str]) {
    world.write("home/.gitconfig", "[user]\nname = Tester\nemail = user@example.com\n");
    let git = |args: &[&str]| Exit::of(world.command("git").args(args)).success().stdout;
    for folder in ["project", "outside"] {
        world.write(format!("{folder}/a.txt"), "old\n");
        for args in [&["init", "-b", "main"][..], &["add", "."], &["commit", "-m", folder]] {
            git(&[&["-C", text(&world.path(folder))], args].concat());
        }
    }
    world.program("project/.git/hooks/pre-commit", "#!/usr/bin/env sh\nuname >> hooked\n");
    let server = installed("python/bin/mcp-server-git");
    let server = [&[text(&server)], args].concat();
    let (policy, mut session) = replay(world, recording, &server, |session| {
        let branch = format!("b{}", git(&["rev-list", "--count", "HEAD"]).trim());
        world.write("project/a.txt", &branch);
        for (tool, mut arguments, expected) in [
            ("git_status", json!({}), "a.txt"),
            ("git_diff_unstaged", json!({}), &*branch),
            ("git_add", json!({ "files": ["a.txt"] }), "staged"),
            ("git_commit", json!({ "message": "HEAD" }), "committed"),
            ("git_create_branch", json!({ "branch_name": branch }), "Created"),
            ("git_checkout", json!({ "branch_name": branch }), "Switched"),
            ("git_show", json!({ "revision": "HEAD" }), &*branch),
            ("git_log", json!({}), "project"),
        ] {
            arguments["repo_path"] = json!(world.project);
            assert_contains(&answer(session, tool, arguments), expected);
        }
    });
    assert_eq!(git(&["rev-list", "--count", "HEAD"]), "3\n");
    assert_eq!(world.read("project/hooked"), "Linux\nLinux\n");
    // With --repository, the server refuses another one itself.
    if args.is_empty() {
        assert_blocked(&mut session, "git_log", json!({ "repo_path": world.outside }), "Tester");
    }
    let bound = r#"[{ arg = "repo_path", under = "${project}" }]"#;
    assert_contains(&policy, &format!("[tools.git_log]\nread = {bound}"));
    assert_contains(&policy, &format!("[tools.git_add]\nwrite = {bound}"));
}

#[test]
fn git_in_audit_mode_with_the_best_recorder() {
    let world = World::new(User::current());
    git(&world, auditing(&world), &[]);
}

#[test]
fn git_under_moderate() {
    let world = ordinary();
    git(
        &world,
        named(&world)
            .flag("--policy", "moderate")
            .flag("--write", ".")
            .flag("--exec", ".git/hooks"),
        &[],
    );
}

#[test]
fn git_under_its_own_policy() {
    let world = ordinary();
    git(&world, named(&world), &["--repository", text(&world.project)]);
}

#[test]
fn fetch_on_loopback_and_by_name() {
    lab::run(|lab| {
        lab.http("127.0.0.1:8080", "On loopback.");
        lab.name("wiki.test", &["10.0.0.10"]);
        lab.http("10.0.0.10:80", "By name.");
        let other = lab.http("127.0.0.1:8081", "Elsewhere.");
        let (world, server) = (ordinary(), installed("python/bin/mcp-server-fetch"));
        let server = [text(&server), "--allow-private-ips"];
        let (policy, mut session) = replay(&world, auditing(&world), &server, |session| {
            for (url, page) in [
                ("http://127.0.0.1:8080/a", "On loopback."),
                ("http://localhost:8080/a", "On loopback."),
                ("http://user:hunter22@WIKI.test/", "By name."),
            ] {
                assert_contains(&answer(session, "fetch", json!({ "url": url })), page);
            }
        });
        assert_contains(&policy, "{ arg = \"url\", under = [");
        answer(&mut session, "fetch", json!({ "url": "http://wiki.test/another" }));
        let elsewhere = json!({ "url": "http://127.0.0.1:8081/" });
        assert_blocked(&mut session, "fetch", elsewhere, "Elsewhere.");
        assert_eq!(other.count(), 0);
    });
}

#[test]
fn memory_keeps_its_variable_and_its_file() {
    let (world, server) = (ordinary(), installed("node/node_modules/.bin/mcp-server-memory"));
    let file = world.outside.join("graph.jsonl");
    let remember = |launch: Launch, name: &str| {
        let mut session = launch.env("MEMORY_FILE_PATH", &file).server(&[&server]);
        let before = answer(&mut session, "read_graph", json!({}));
        let entity = json!({ "name": name, "entityType": "thing", "observations": [] });
        answer(&mut session, "create_entities", json!({ "entities": [entity] }));
        session.finish();
        before
    };
    remember(named(&world), "kettle");
    let policy = learn(&world);
    assert_contains(&remember(under(&world, &policy), "teapot"), "kettle");
    assert_contains(&world.read(&file), "teapot");
    assert!(!policy.contains(&format!("{:?}", world.outside)));
}

#[test]
fn a_file_in_the_servers_package_follows_the_package() {
    let world = ordinary();
    let modules = installed("node/node_modules");
    Exit::of(world.command("cp").arg("-R").arg(modules).arg(world.path("server"))).success();
    let server = world.path("server/node_modules/.bin/mcp-server-memory");
    let (policy, _) = replay(&world, named(&world), &[text(&server)], |session| {
        let entity = json!({ "name": "kettle", "entityType": "thing", "observations": [] });
        answer(session, "create_entities", json!({ "entities": [entity] }));
    });
    assert_contains(&policy, "write = [\"${package}/dist/memory.jsonl\"]");
}

#[test]
fn sqlite_keeps_its_journals_for_life() {
    let (world, server) = (ordinary(), installed("sqlite/bin/mcp-server-sqlite"));
    let database = world.outside.join("a.db");
    let server = [text(&server), "--db-path", text(&database)];
    let (policy, _) =
        replay(&world, named(&world).flag("--policy", "permissive"), &server, |session| {
            answer(session, "create_table", json!({ "query": "CREATE TABLE IF NOT EXISTS t (n)" }));
            answer(session, "write_query", json!({ "query": "INSERT INTO t VALUES (77)" }));
            assert_contains(
                &answer(session, "read_query", json!({ "query": "SELECT n FROM t" })),
                "77",
            );
        });
    assert!(policy.contains("a.db-wal") && !policy.contains(&format!("{:?}", world.outside)));
}
