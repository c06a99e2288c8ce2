//! Calls name the container's paths, and policies and records the host's.

use mcpbox_testkit::{User, assert_contains, json, wait_until};

use crate::engine::{NODE, SHELL, shell, with_podman};

const FILESYSTEM: &str = "/app/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js";
const ENTRY: &str = r#"ENTRYPOINT ["sh", "/server.sh"]"#;

#[test]
fn the_real_filesystem_server_works_by_each_calls_own_grant() {
    with_podman(User::Ordinary, |_, podman| {
        let world = &podman.world;
        podman.build("files:1", NODE, &[&format!(r#"ENTRYPOINT ["/node", "{FILESYSTEM}"]"#)]);
        let note = world.write("project/docs/note.txt", "first");
        let run = podman.run(
            "--network none --mount type=bind,src=@project,dst=/projects/mine files:1 /projects",
        );
        let mut session = podman.exec().flag("--policy", "server-filesystem").server(&run);
        let at = |name| format!("/projects/mine/{name}");
        let edits = json!([{ "oldText": "first", "newText": "second" }]);
        for (tool, arguments, expected) in [
            ("list_directory", json!({ "path": "/projects" }), "mine"),
            ("read_text_file", json!({ "path": at("docs/note.txt") }), "first"),
            (
                "edit_file",
                json!({ "path": at("docs/../docs/note.txt"), "edits": edits }),
                "+second",
            ),
            ("create_directory", json!({ "path": at("a/b") }), "a/b"),
            ("write_file", json!({ "path": at("new"), "content": "new" }), "new"),
            ("move_file", json!({ "source": at("new"), "destination": at("a/b/moved") }), "moved"),
            ("search_files", json!({ "path": at(""), "pattern": "**/m*" }), "a/b/moved"),
            ("directory_tree", json!({ "path": "/projects" }), "note.txt"),
        ] {
            assert_contains(&session.call(tool, arguments).ok()["content"].to_string(), expected);
        }
        session.finish();
        assert_eq!([world.read(&note), world.read("project/a/b/moved")], ["second", "new"]);

        let log = world.log();
        log.assert_nothing_blocked_or_lost();
        let read = log.about(&note)[0];
        assert!(
            read["calls"][0]["tool"] == "read_text_file" && read["attribution"] == "exact",
            "{read}"
        );
        let inspected = podman.command(&["image", "inspect", "files:1"]).output().unwrap().stdout;
        let version = log.start()["package_version"].as_str().unwrap();
        assert_contains(&String::from_utf8(inspected).unwrap(), &format!("files@{version}"));
        assert_eq!(podman.running(), "");
    });
}

#[test]
fn an_image_with_no_libc_is_its_servers_own_and_a_mount_is_not() {
    with_podman(User::Ordinary, |_, podman| {
        let world = &podman.world;
        // Its link would land the mount in the image's own files.
        podman.build(
            "shell:1",
            &format!("{SHELL}; mkdir -p app/real; ln -s /app/real data"),
            &[ENTRY],
        );
        let [named, sibling] =
            ["named", "sibling"].map(|it| world.write(world.project.join(it), it));
        world.write("home/.ssh/id_rsa", "a key");
        world.mkdir("project/.git/hooks");
        let run = podman.run(
            "--network none -v @project:/data -v @home/.ssh:/keys:ro -v @project/.git:/git shell:1",
        );
        let mut session = podman.exec().flag("--policy", "server-filesystem").server(&run);
        for (tool, line, expected) in [
            ("read_text_file", "cat /data/named", "named"),
            ("read_text_file", "echo own > /own; mv /own /tmp; cat /tmp/own", "own"),
            ("read_text_file", "cat /data/sibling", "denied"),
            ("read_text_file", "cat /app/real/sibling", "denied"),
            ("read_text_file", "echo changed > /data/named", "denied"),
            ("read_text_file", "mv /app /moved", "denied"),
            ("read_text_file", "echo 192.0.2.9 a.test >> /etc/hosts", "denied"),
            ("read_text_file", "cat /proc/1/environ", "denied"),
            ("write_file", "echo changed > /data/sibling", "denied"),
            ("write_file", "echo changed > /data/named; cat /data/named", "changed"),
            ("a_newer_tool", "cat /keys/id_rsa", "denied"),
        ] {
            let said = shell(&mut session, tool, "/data/named", line);
            let first = said.lines().next().unwrap_or_default();
            assert!(first.ends_with(expected), "{line}: {said}");
        }
        for hook in ["/git/hooks/pre-commit", "/data/.git/hooks/pre-commit"] {
            assert_contains(
                &shell(&mut session, "write_file", hook, &format!("touch {hook}")),
                "denied",
            );
        }
        assert_eq!([world.read(&named), world.read(&sibling)], ["changed\n", "sibling"]);
        assert!(!world.path("project/.git/hooks/pre-commit").exists());

        let denied = session.call("read_text_file", json!({ "line": "cat /data/sibling" }));
        assert_contains(denied.blocked().unwrap(), sibling.to_str().unwrap());
        world.run(&["allow", &denied.denial(), "--yes"]).success();
        assert_eq!(shell(&mut session, "read_text_file", "", "cat /data/sibling"), "sibling");

        assert_ne!(podman.running(), "");
        session.begin_call("read_text_file", json!({ "line": "sleep 600" }));
        drop(session);
        wait_until("the container ends with mcpbox", || podman.running().is_empty());
    });
}

#[test]
fn under_a_root_engine_it_works_on_the_users_files_as_any_user_of_the_images() {
    with_podman(User::Root, |_, podman| {
        podman.build("shell:1", SHELL, &[ENTRY]);
        let note = podman.world.write("project/note", "");
        std::os::unix::fs::chown(&note, Some(1000), None).unwrap();
        for user in ["0", "1000"] {
            let run =
                podman.run(&format!("--network none -u {user} -w /data -v @project:/data shell:1"));
            let mut session = podman.exec().server(&run);
            assert_eq!(shell(&mut session, "any", "", "id -u >> note; id -u"), user);
            session.finish();
        }
        assert_eq!(podman.world.read(note), "0\n1000\n");
    });
}
