//! What a server gets of the user's desktop, and only by asking.

use mcpbox_testkit::{Exit, assert_contains, json, wait_until};

use crate::{in_lab, is_denied, notes, read, text};

/// The ID in the last command that the text names.
fn pending(stderr: &str) -> &str {
    stderr.rsplit("mcpbox allow ").next().unwrap().get(..8).unwrap()
}

#[test]
fn an_https_link_is_opened_outside_once_the_user_agrees() {
    in_lab(|world, _| {
        let policy = "version = 1\n[server]\nopen_links = true\nexec = ['/bin/sh']";
        let line = "$BROWSER file:///etc/passwd; $BROWSER 'https://login.test/?a=1'; read end";
        let session = notes(world).policy(policy).spawn(&["sh", "-c", line]);
        wait_until("it asks", || session.stderr().contains("mcpbox allow "));
        let (stderr, opened) = (session.stderr(), world.path("outside/opened"));
        assert_contains(&stderr, "no plain https address");

        let browser =
            world.program("browser", format!("#!/bin/sh\necho \"$1\" > {}", text(&opened)));
        let line = format!(
            "BROWSER={} {} allow {}",
            text(&browser),
            text(&world.mcpbox),
            pending(&stderr)
        );
        let allow = |typed: &str| {
            let line = format!("echo {typed} | script -qec '{line}' /dev/null");
            Exit::of(world.command("sh").args(["-c", &line]))
        };
        assert_ne!(allow("n").code, Some(0));
        assert!(!opened.exists());
        allow("y").success();
        let is_open =
            || std::fs::read_to_string(&opened).is_ok_and(|it| it == "https://login.test/?a=1\n");
        wait_until("the browser has the link", is_open);
    });
}

#[test]
fn a_display_takes_one_allow_which_says_what_it_gives_away() {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixListener};

    in_lab(|world, _| {
        let name = SocketAddr::from_abstract_name("/tmp/.X11-unix/X7").unwrap();
        let _display = UnixListener::bind_addr(&name).unwrap();
        let code = "import socket; socket.socket(socket.AF_UNIX).connect('\\0/tmp/.X11-unix/X7')";
        let connect = || Exit::of(&mut notes(world).command(&["python3", "-c", code]));
        let denied = connect();
        assert_eq!(denied.code, Some(1));
        let said = world.on_terminal(&["allow", pending(&denied.stderr)], "y\n").stdout;
        assert_contains(&said, "read your keys");
        connect().success();
    });
}

#[test]
fn create_gives_new_files_of_a_folder_and_none_of_its_old_ones() {
    in_lab(|world, _| {
        let old = world.write("home/Downloads/old", "the user's");
        let mut server =
            notes(world).policy("version = 1\n[server]\ncreate = ['~/Downloads']").fixture();
        let new = old.with_file_name("new");
        server.call("write", json!({ "path": new, "text": "its own" })).ok();
        read(&mut server, &new).ok();
        assert!(is_denied(&read(&mut server, &old)));
        assert!(is_denied(&server.call("write", json!({ "path": old, "text": "gone" }))));
        assert_eq!([new, old].map(|file| world.read(file)), ["its own", "the user's"]);
    });
}
