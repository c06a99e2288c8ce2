//! Servers are caught, however they are started.

use std::os::unix::fs::symlink;

use mcpbox_testkit::servers::{filesystem, installed};
use mcpbox_testkit::{Exit, User, World, for_each_user, json};

use crate::{assert_has, assert_was_refused, conversation, fixture_server, guard, run, starts};

#[test]
fn one_real_server_is_confined_in_four_ways() {
    for_each_user(|world| {
        let note = world.write("project/note", "open words");
        let secret = world.write("project/secret", "private words");
        let policy = "version = 1\nextends = 'server-filesystem'\n[server]\ndeny = ['../secret']";
        world.write("project/policies/server-filesystem.toml", policy);
        world
            .write("client/client.py", include_str!("../../../vm-tests/testkit/clients/client.py"));
        world.write(
            "client/client.mjs",
            include_str!("../../../vm-tests/testkit/clients/client.mjs"),
        );
        symlink(installed("node/node_modules"), world.path("client/node_modules")).unwrap();
        let arguments = json!({ "paths": [note, secret] });
        world.write("project/calls", conversation("read_multiple_files", arguments.clone()));
        let line = r#"
            ask "$SERVER" "$PWD" <calls >1
            PATH=${SERVER%/*}:$PATH ask sh -c "bash -c 'cd . && mcp-server-filesystem $PWD'" <calls >2
            "$PYTHON" ../client/client.py read_multiple_files "$ARGS" "$SERVER" "$PWD" >3
            node ../client/client.mjs read_multiple_files "$ARGS" node "$(realpath "$SERVER")" "$PWD" >4
            cat secret; exit 7"#;
        let flags = ["--policy-dir", "policies", "--fail-on", "blocked", "--report", "out/a.sarif"];
        let mut command = guard(world, &flags, line);
        command.env("SERVER", filesystem()).env("PYTHON", installed("python/bin/python"));
        let exit = Exit::of(command.env("ARGS", arguments.to_string()));
        assert_eq!((exit.code, &*exit.stdout), (Some(7), "private words"), "{exit:?}");
        for way in 1..=4 {
            let answer = world.read(format!("project/{way}"));
            assert_has(&answer, "open words");
            assert!(!answer.contains("private words"), "{way}: {answer}");
        }
        let starts = starts(world);
        assert_eq!(starts.len(), 4, "{exit:?}");
        assert!(starts.iter().all(|it| it["job"].is_string() && it["job"] == starts[0]["job"]));
        assert_has(&exit.stderr, "4 runs");
        assert_has(&world.read("project/out/a.sarif"), "project/secret");
    });
}

#[test]
fn threads_spawns_and_descriptors_do_not_hide_a_server() {
    for_each_user(|world| {
        fixture_server(world);
        world.program("project/mcp-server-copy", std::fs::read(&world.fixture).unwrap());
        let ways = [
            "threading.Thread(target=os.execv, args=(s, [s])).start(); threading.Event().wait()",
            "os.waitpid(os.posix_spawn(s, ['other'], {}), 0)",
            "subprocess.run([s] + ['x' * 99] * 3000)",
            "os.execve(os.open('mcp-server-copy', 0), ['other'], {})",
        ];
        for way in ways {
            let code =
                format!("import os, subprocess, threading; s = './mcp-server-fixture'; {way}");
            let mut command =
                guard(world, &["--fail-on", "blocked"], r#"ask python3 -c "$CODE" <read"#);
            let exit = Exit::of(command.env("CODE", code));
            assert_was_refused(&exit);
            assert_eq!(exit.code, Some(3), "{exit:?}");
        }
    });
}

#[test]
fn a_server_keeps_its_words_and_folder_and_gets_the_named_variables() {
    let world = World::new(User::Ordinary);
    let script = "#!/bin/sh\necho \"[$1|$2|$(pwd)|$NAMED|$OTHER]\" >&2\n";
    world.program("project/sub/mcp-server-script", script);
    world.program("project/sub/mcp-server-named", std::fs::read("/bin/cat").unwrap());
    world.write("project/p/mcp-server-script.toml", "version = 1\n[server]\nenv = ['NAMED']");
    let line = r#"cd sub; NAMED=1 OTHER=2 ./mcp-server-script "a b" ""
        (exec -a renamed ./mcp-server-named --no-such-option)"#;
    let exit = run(&world, &["--policy-dir", "p"], line);
    assert_has(&exit.stderr, &format!("[a b||{}/sub|1|]", world.project.display()));
    assert_has(&exit.stderr, "renamed: ");
    assert_eq!(starts(&world).len(), 2);
}

#[test]
fn the_jobs_own_exec_counts_once_with_an_empty_environment() {
    for_each_user(|world| {
        fixture_server(world);
        let line = r#"ask env -i "$MCPBOX" exec -- ./mcp-server-fixture <read"#;
        let exit = run(world, &["--fail-on", "blocked"], line);
        assert_was_refused(&exit);
        assert_eq!((exit.code, starts(world).len()), (Some(3), 1), "{exit:?}");
    });
}

#[test]
fn a_server_that_cannot_be_wrapped_does_not_run() {
    let world = World::new(User::Ordinary);
    world.program("project/mcp-server-touch", "#!/bin/sh\n: >ran\n");
    let exit = run(&world, &[], r#"rm "$MCPBOX"; ./mcp-server-touch"#);
    assert_eq!(exit.code, Some(125), "{exit:?}");
    assert_has(&exit.stderr, "is not started: cannot run");
    assert_has(&exit.stderr, "could not confine it");
    assert!(!world.path("project/ran").exists());
}

#[test]
fn a_container_and_no_engine_count_as_unconfined() {
    let world = World::new(User::Ordinary);
    fixture_server(&world);
    world.program("project/docker", "#!/bin/sh\n");
    let code = |line| run(&world, &["--fail-on", "unconfined,lost"], line).code;
    assert_eq!(code("ask ./mcp-server-fixture <read"), Some(0));
    assert_eq!(code("./docker run -i --rm mcp/time"), Some(3));
    assert_eq!(code(r#""$MCPBOX" exec --engine none -- ./mcp-server-fixture <read"#), Some(3));
}

#[test]
fn the_summary_waits_for_a_server_that_is_still_ending() {
    let world = World::new(User::Ordinary);
    // It ignores the end of its input, so it lasts until `exec` stops it.
    let script = "#!/bin/sh\ntrap 'cat ../outside/note; exit' TERM\necho up >&2\nsleep 99 & wait\n";
    world.program("project/mcp-server-slow", script);
    world.write("outside/note", "private words");
    let line = "grep -q ^up < <(./mcp-server-slow 2>&1 </dev/null)";
    assert_eq!(run(&world, &["--fail-on", "lost"], line).code, Some(0));
    assert_eq!(world.log().with("type", "run_end").len(), 1);
}
