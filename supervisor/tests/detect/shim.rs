use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use mcpbox_testkit::{Exit, SYSTEM_PATH, Session, User, World, for_each_user, json, servers};

use crate::runs;

/// Says on stderr how it was started.
const SHOW: &str = "#!/bin/sh\nprintf '[%s]' \"$(pwd -P)\" \"$A\" \"$@\" >&2\nexit 7\n";

fn install(world: &World) {
    world.run(&["shim", "install", "../it's shims"]).success();
    world.program("server/show-mcp", SHOW);
}

/// A shell as an agent starts it: through `PATH`, which has the shims twice or not at all.
fn shell(world: &World, is_shimmed: bool, words: &[&str]) -> Command {
    let shims = format!("{0}:{0}/.:", world.path("it's shims").display());
    let first = if is_shimmed { &shims } else { "" };
    let mut command = world.command(words[0]);
    let path = format!("{first}{}:{SYSTEM_PATH}", world.path("server").display());
    command.args(&words[1..]).env("PATH", path).env("DIR", "sub folder");
    command
}

#[track_caller]
fn assert_same_as_real(world: &World, words: &[&str]) -> Exit {
    let [real, shimmed] = [false, true].map(|it| Exit::of(&mut shell(world, it, words)));
    let seen = |exit: &Exit| {
        let stderr = exit.stderr.lines().filter(|line| !line.starts_with("mcpbox: "));
        (exit.code, exit.stdout.clone(), stderr.collect::<String>())
    };
    assert_eq!(seen(&shimmed), seen(&real), "{words:?}: {}", shimmed.stderr);
    shimmed
}

#[test]
fn a_real_server_is_confined_and_the_rest_of_the_line_is_not() {
    for_each_user(|world| {
        install(world);
        let inside = world.write("project/sub folder/a", "inside");
        let outside = world.write("outside/b", "outside");
        let policy = format!("version = 1\n[server]\nread = [{:?}]", world.project);
        world.write("home/.config/mcpbox/policies/server-filesystem.toml", policy);
        let server = servers::filesystem();
        let line =
            format!("cat ../outside/b >copy; cd \"$DIR\" && exec {server:?} . ../../outside");
        let mut session = Session::spawn(shell(world, true, &["bash", "-ec", &line]));
        session.initialize();
        assert_eq!(session.call("read_text_file", json!({ "path": inside })).text(), "inside");
        let refused = session.call("read_text_file", json!({ "path": outside }));
        assert!(refused.text().contains("EACCES"), "{}", refused.text());
        assert_eq!(world.log().start()["pid"], session.pid());
        session.finish();
        assert_eq!(world.read("project/copy"), "outside");
        assert_eq!(runs(world).len(), 1);
    });
}

#[test]
fn a_line_with_a_server_keeps_its_meaning() {
    let world = World::new(User::Ordinary);
    install(&world);
    world.mkdir("project/sub folder");
    let cases: [&[&str]; 14] = [
        &["sh", "-c", r#"cd "$DIR" && A='b c' show-mcp "a  b" $DIR \$x '' ~ su*; echo $?"#],
        &["sh", "-ec", "export A=$(echo é)\nexec show-mcp ${UNSET:-a}\necho never"],
        &["bash", "-lc", "2>log ../server/show-mcp {a,b}; tail -1 log"],
        &["sh", "-c", r#"exec "$0" "$@""#, "show-mcp", "a b", "-c"],
        &["sh", "-c", "true | show-mcp 2>&1 | tail -1"],
        &["sh", "-c", r#"echo "<$(show-mcp 2>&1 | tail -1)>""#],
        &["sh", "-c", "echo `show-mcp 2>&1 | tail -1`"],
        &["sh", "-c", "env -C / A=1 timeout 100 show-mcp"],
        &["sh", "-c", "env -i A=1 ../server/show-mcp"],
        &["sh", "-c", "HOME=/missing show-mcp"],
        &["sh", "-c", r#"A=1 /bin/bash -c 'show-mcp "$0" $A' zero"#],
        &["bash", "-c", r#"eval 'A=1 show-mcp "$1"' '|| echo $DIR' </dev/null"#, "zero", "one"],
        &["bash", "-o", "pipefail", "-c", "f() { ! command show-mcp; }; false && show-mcp; f"],
        &["sh", "../server/show-mcp", "a"],
    ];
    for (before, words) in cases.into_iter().enumerate() {
        assert_same_as_real(&world, words);
        let runs = runs(&world);
        assert_eq!(runs.len(), before + 1, "{words:?}");
        assert_eq!(runs[before]["server"], "show-mcp", "{words:?}");
    }
}

#[test]
fn any_other_command_reaches_the_real_shell_as_it_is() {
    let world = World::new(User::Ordinary);
    install(&world);
    world.write("project/script", "echo $0 $1 >&2; exit 3");
    let own_state = "cat /proc/$$/cmdline; grep '^Sig[IB]' /proc/self/status; ls /proc/$$/fd";
    let with_odd_start =
        format!("trap '' PIPE HUP; exec sh -c \"{}\" <&- 5>&1", own_state.replace('$', "\\$"));
    let cases: [&[&str]; 10] = [
        &["sh", "-c", own_state],
        &["/bin/sh", "-c", &with_odd_start],
        &["bash", "-c", "env | grep -v ^PATH=; echo $0 $- $#"],
        &["sh", "-c", "kill -TERM $$"],
        &["sh", "-c", "echo show-mcp | sh -c 'cat; exit 9'"],
        &["sh", "-c", "X=show-mcp; . /dev/stdin <<E\nX=echo\nE\n$X a"],
        &["sh", "-c", "echo 'unclosed"],
        &["sh", "script", "-c"],
        &["/bin/sh", "-c", "echo 'echo from input' | bash"],
        &["bash", "--version"],
    ];
    for words in cases {
        assert!(!assert_same_as_real(&world, words).stderr.contains("mcpbox"));
    }
    let renamed = Exit::of(shell(&world, true, &["sh", "-c", "echo $0"]).arg0("other"));
    assert_eq!(renamed.success().stdout, "other\n");
    assert!(runs(&world).is_empty());
}

#[test]
fn a_server_that_runs_a_shell_is_wrapped_once() {
    let world = World::new(User::Ordinary);
    install(&world);
    world.program(
        "server/outer-mcp",
        "#!/usr/bin/env bash\nsh -c 'echo inner | cat >&2; show-mcp'\n",
    );
    let show = world.path("server/show-mcp");
    let policy = format!("version = 1\nextends = 'moderate'\n[server]\nexec = [{show:?}]");
    world.write("home/.config/mcpbox/policies/outer-mcp.toml", policy);
    let by_hand = format!("{} exec -- sh -c outer-mcp", world.mcpbox.display());
    for (before, line) in ["outer-mcp", &by_hand].into_iter().enumerate() {
        let exit = Exit::of(&mut shell(&world, true, &["sh", "-c", line]));
        assert!(exit.code == Some(7) && exit.stderr.contains("inner"), "{exit:?}");
        assert_eq!(runs(&world).len(), before + 1);
        assert!(world.log().about(&world.mcpbox).is_empty());
    }
}

#[test]
fn a_container_is_relayed() {
    let world = World::new(User::Ordinary);
    install(&world);
    world.program("server/podman", SHOW);
    assert_same_as_real(&world, &["sh", "-c", "podman run -i mcp/notes"]);
    let log = world.log();
    assert_eq!([&log.start()["server"], &log.start()["engine"]], ["mcp-notes", "none"]);
}

#[test]
fn broken_settings_leave_the_shell_working_and_start_no_server() {
    let world = World::new(User::Ordinary);
    install(&world);
    world.write("home/.config/mcpbox/config.toml", "[detect");
    let exit = Exit::of(&mut shell(&world, true, &["sh", "-c", "echo a; show-mcp"]));
    assert_eq!((exit.code, &*exit.stdout), (Some(125), "a\n"));
    assert!(exit.stderr.contains("config.toml:1:"), "{exit:?}");
}

#[test]
fn only_a_stand_in_is_replaced() {
    let world = World::new(User::current());
    let own = world.write("project/taken/bash", "mine");
    let exit = world.run(&["shim", "install", "taken"]);
    assert!(exit.code == Some(2) && exit.stderr.contains("is no stand-in"), "{exit:?}");
    assert_eq!(world.read(own), "mine");
    assert!(!world.path("project/taken/sh").exists());

    let stale = world.mkdir("project/stale").join("sh");
    std::os::unix::fs::symlink("/moved/mcpbox", &stale).unwrap();
    for _ in 0..2 {
        world.run(&["shim", "install", "stale"]).success();
        assert_eq!(stale.read_link().unwrap(), world.mcpbox);
        assert_eq!(fs::read_dir(world.path("project/stale")).unwrap().count(), 2);
    }
}
