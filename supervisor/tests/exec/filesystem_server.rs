//! The real filesystem server under its built-in policy.

use std::os::unix::fs::symlink;

use mcpbox_testkit::servers::{self, installed};
use mcpbox_testkit::{Exit, Session, Value, World, assert_contains, for_each_user, json};

use crate::real_servers::{assert_all_tools_were_called, finish_with_no_alarm, tool_names};
use crate::real_servers::{offline_for_each_user, work};
use crate::{call_ids, names_in, text};

const POLICY: &str = "server-filesystem";

/// Calls every tool, and gives their names.
fn use_every_tool(world: &World, mut session: Session) -> Vec<String> {
    let note = world.write("project/note.txt", "first");
    let other = world.write("project/docs/other.txt", "other");
    let picture = world.write("project/dot.png", "abc");
    let (project, folder) = (&world.project, world.project.join("a földer/deeper"));
    let (new, moved) = (project.join("docs/new.txt"), folder.join("moved.txt"));
    let edits = json!([{ "oldText": "first", "newText": "second" }]);
    for (tool, arguments, expected) in [
        ("list_allowed_directories", json!({}), text(project)),
        ("read_file", json!({ "path": note }), "first"),
        ("read_text_file", json!({ "path": "docs/other.txt", "tail": 1 }), "other"),
        ("read_multiple_files", json!({ "paths": [note, other] }), "\nother"),
        ("edit_file", json!({ "path": note, "edits": edits }), "+second"),
        ("write_file", json!({ "path": new, "content": "draft" }), "new.txt"),
        ("write_file", json!({ "path": new, "content": "new" }), "new.txt"),
        ("create_directory", json!({ "path": folder }), "deeper"),
        ("move_file", json!({ "source": new, "destination": moved }), "moved.txt"),
        ("move_file", json!({ "source": "docs", "destination": "papers" }), "papers"),
        ("get_file_info", json!({ "path": moved }), "size: 3"),
        ("list_directory", json!({ "path": "." }), "[DIR] papers"),
        ("list_directory_with_sizes", json!({ "path": folder }), "3 B"),
        ("directory_tree", json!({ "path": project }), "moved.txt"),
        ("search_files", json!({ "path": project, "pattern": "**/m*.txt" }), text(&moved)),
    ] {
        assert_contains(&work(&mut session, tool, arguments), expected);
    }
    let media = session.call("read_media_file", json!({ "path": picture }));
    assert_eq!(media.ok()["content"][0]["data"], "YWJj");
    let missing = session.call("read_text_file", json!({ "path": "papers/missing" }));
    assert_contains(&missing.text(), "ENOENT");
    let tools = tool_names(&mut session);
    finish_with_no_alarm(world, session);

    assert_eq!([world.read(&note), world.read(moved)], ["second", "new"]);
    assert_eq!(names_in(project), ["a földer", "dot.png", "note.txt", "papers"]);
    assert_eq!(names_in(&project.join("papers")), ["other.txt"]);
    tools
}

#[test]
fn every_tool_works_by_its_own_rule() {
    offline_for_each_user(|world| {
        let session = world.exec().server(&[&servers::filesystem(), &world.project]);
        let tools = use_every_tool(world, session);
        assert_all_tools_were_called(world, &tools);

        let (log, policy) = (world.log(), world.run(&["policy", "show", POLICY]).success().stdout);
        assert_eq!(log.start()["server"], POLICY);
        let mut records = log.with("verdict", "allowed");
        records.retain(|it| it["target"].as_str().is_some_and(|it| it.contains("/project")));
        assert!(records.len() > tools.len(), "{log}");
        for record in records {
            let line = record["rule"].as_str().unwrap().strip_prefix("server-filesystem:").unwrap();
            let rule = policy.lines().nth(line.parse::<usize>().unwrap() - 1).unwrap();
            assert!(rule.contains("arg = ") && record["attribution"] == "exact", "{record}");
        }
    });
}

#[test]
fn every_tool_works_under_landlock_alone() {
    offline_for_each_user(|world| {
        let launch = world.exec().engine("landlock");
        use_every_tool(world, launch.server(&[&servers::filesystem(), &world.project]));
        assert_contains(&world.log().start()["warnings"].to_string(), "held for life");
    });
}

#[test]
fn overlapping_calls_raise_no_alarm() {
    offline_for_each_user(|world| {
        let mut session = world.exec().server(&[&servers::filesystem(), &world.project]);
        let mut ids = Vec::new();
        for n in 0..30 {
            let [read, old, source] = ["read", "old", "source"]
                .map(|name| world.write(format!("project/{n}/{name}"), name));
            let [new, moved] = ["new", "moved"].map(|name| format!("{n}/{name}"));
            ids.extend([
                session.begin_call("read_text_file", json!({ "path": read })),
                session.begin_call("write_file", json!({ "path": old, "content": "changed" })),
                session.begin_call("write_file", json!({ "path": new, "content": "new" })),
                session.begin_call("move_file", json!({ "source": source, "destination": moved })),
                session.begin_call("list_directory", json!({ "path": n.to_string() })),
            ]);
        }
        for id in ids {
            session.reply(id).ok();
        }
        finish_with_no_alarm(world, session);
        for folder in (0..30).map(|n| world.project.join(n.to_string())) {
            assert_eq!(names_in(&folder), ["moved", "new", "old", "read"]);
            assert_eq!(world.read(folder.join("old")), "changed");
        }
    });
}

#[test]
fn a_whole_home_is_open_by_tilde_but_not_its_keys() {
    offline_for_each_user(|world| {
        world.write("home/.ssh/id_ed25519", "secret");
        world.write("home/notes/note", "note");
        let mut session = world.exec().server(&[text(&servers::filesystem()), "~"]);
        assert_eq!(work(&mut session, "read_text_file", json!({ "path": "~/notes/note" })), "note");
        let reply = session.call("read_text_file", json!({ "path": "~/.ssh/id_ed25519" }));
        assert_contains(&reply.text(), "EACCES");
        assert_contains(reply.blocked().unwrap(), "secrets");
    });
}

/// The fixture stands for a server that has been tricked into doing more than it was asked.
#[test]
fn a_call_reaches_only_the_file_that_it_names() {
    for_each_user(|world| {
        let [named, sibling] =
            ["named", "sibling"].map(|it| world.write(world.project.join(it), it));
        let launch = world.exec().flag("--policy", POLICY);
        let mut session = launch.server(&[&world.fixture, &world.project]);
        let read = |path| json!({ "op": "read", "path": path });
        let write = |path| json!({ "op": "write", "path": path, "text": "changed" });
        for (tool, op, errno) in [
            ("read_text_file", read(&named), None),
            ("read_text_file", read(&sibling), Some("EACCES")),
            ("read_text_file", write(&named), Some("EACCES")),
            ("list_allowed_directories", read(&named), Some("EACCES")),
            ("write_file", write(&sibling), Some("EACCES")),
            ("write_file", write(&named), None),
            ("a_newer_tool", read(&sibling), None),
        ] {
            let reply = session.call(tool, json!({ "path": named, "op": "child", "do": op }));
            assert_eq!(
                (reply.errno(), reply.blocked().is_some()),
                (errno, errno.is_some()),
                "{op}"
            );
        }
        assert_eq!([world.read(&named), world.read(&sibling)], ["changed", "sibling"]);
    });
}

#[test]
fn the_typescript_clients_roots_are_followed() {
    offline_for_each_user(|world| {
        let script = world
            .write("client/roots.mjs", include_str!("../../../vm-tests/testkit/clients/roots.mjs"));
        symlink(installed("node/node_modules"), world.path("client/node_modules")).unwrap();
        let roots = ["first", "the sécond"].map(|name| world.mkdir(name));
        let mut node = world.command("node");
        node.arg(script).args(&roots).arg(&world.mcpbox).args(["exec", "--"]);
        let report = Exit::of(node.arg(servers::filesystem())).success().stdout;
        assert_eq!(serde_json::from_str::<Value>(&report).unwrap(), json!(roots));

        let log = world.log();
        log.assert_nothing_blocked_or_lost();
        for root in roots {
            assert_eq!(world.read(root.join("note")), text(&root));
            assert_eq!(call_ids(log.operation("read", root.join("note"))).len(), 1);
        }
    });
}
