//! What packages carry. `cargo xtask systemd` runs the units themselves.

use std::fs;
use std::os::unix::net::UnixDatagram;

use mcpbox_testkit::{Exit, Session, Signal, User, WAIT_LIMIT, World, as_root, assert_contains};

#[test]
fn the_units_pass_systemds_own_check() {
    let world = World::new(User::current());
    for unit in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/systemd"))
        .unwrap()
        .flatten()
    {
        let text = fs::read_to_string(unit.path())
            .unwrap()
            .replace("/usr/bin/mcpbox", world.mcpbox.to_str().unwrap())
            .replace("/usr/libexec/mcpbox", concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging"));
        world.write(world.project.join(unit.file_name()), text);
    }
    let mut verify = world.command("systemd-analyze");
    verify.args(["verify", "--man=no", "./mcpbox.service", "./mcpbox-server@notes.service"]);
    let exit = Exit::of(&mut verify).success();
    assert!(!exit.stderr.contains("mcpbox"), "{}", exit.stderr);
}

#[test]
fn the_daemon_tells_systemd_that_it_is_ready_alive_and_stopping() {
    as_root(|world| {
        let systemd = UnixDatagram::bind(world.path("notify")).unwrap();
        systemd.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
        let start = || {
            let mut command = world.command("sh");
            command
                .args(["-c", "WATCHDOG_PID=$$ exec \"$0\" daemon --config . --state state"])
                .arg(&world.mcpbox);
            command.env("NOTIFY_SOCKET", world.path("notify")).env("WATCHDOG_USEC", "300000");
            Session::spawn(command)
        };
        let mut told = std::iter::repeat_with(|| {
            let mut buffer = [0; 64];
            let length = systemd.recv(&mut buffer).unwrap();
            String::from_utf8_lossy(&buffer[..length]).trim().to_owned()
        });
        let daemon = start();
        assert!(told.by_ref().take(3).eq(["READY=1", "WATCHDOG=1", "WATCHDOG=1"]));
        assert_contains(&start().wait().stderr, "another daemon is running");
        daemon.signal(Signal::SIGTERM);
        assert!(told.any(|state| state == "STOPPING=1"));
        daemon.wait().success();
        assert!(!world.socket.exists());
    });
}

#[test]
fn man_pages_and_completions_cover_the_commands() {
    let world = World::new(User::current());
    world.run(&["manual", "share"]).success();
    assert_contains(&world.read("project/share/man/man1/mcpbox-daemon.1"), "baseline");
    let script =
        "source share/bash-completion/completions/mcpbox; COMP_WORDS=(mcpbox dae); COMP_CWORD=1
        _mcpbox mcpbox dae mcpbox; echo ${COMPREPLY[@]}";
    assert_eq!(Exit::of(world.command("bash").args(["-c", script])).success().stdout, "daemon\n");
}
