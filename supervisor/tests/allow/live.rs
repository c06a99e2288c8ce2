//! Taking rights back, and editing a policy, while the server runs.

use mcpbox_testkit::{Session, User, World, assert_contains, for_each_user, json, wait_until};

use crate::{allow, connect, in_lab, is_denied, notes, read, text};

const POLICY: &str = "home/.config/mcpbox/policies/notes.toml";

fn pid(server: &mut Session) -> u64 {
    server.call("status", json!({})).value()["pid"].as_u64().unwrap()
}

#[test]
fn an_approval_reaches_every_live_run_and_revoke_takes_it_from_them() {
    for_each_user(|world| {
        let (file, kept) = (world.write("outside/a/file", ""), world.write("outside/b/file", ""));
        let mut servers = [(); 2].map(|()| notes(world).fixture());
        let before = servers.each_mut().map(pid);
        allow(world, &read(&mut servers[0], &file));
        allow(world, &read(&mut servers[0], &kept));
        // One that starts with an approval must be able to lose it too.
        let mut later = notes(world).fixture();
        for server in servers.iter_mut().chain([&mut later]) {
            read(server, &file).ok();
        }
        world
            .run(&["revoke", "--server", "notes", "--read", text(file.parent().unwrap())])
            .success();
        for server in servers.iter_mut().chain([&mut later]) {
            assert!(is_denied(&read(server, &file)));
            read(server, &kept).ok();
        }
        assert_eq!(servers.each_mut().map(pid), before);
    });
}

#[test]
fn revoke_ends_the_connections_that_lose_their_grant() {
    in_lab(|world, lab| {
        let api = lab.echo("127.0.0.1:3000");
        let mut server = notes(world).fixture();
        allow(world, &connect(&mut server, "127.0.0.1:3000"));
        let steps = json!({ "steps": ["dial s 127.0.0.1:3000", "write s one", "read s"] });
        assert_eq!(server.call("sockets", steps).value()[2], "one");
        world.run(&["revoke", "--server", "notes", "--all"]).success();
        assert_eq!(api.finished(0).bytes, b"one");
        assert!(is_denied(&connect(&mut server, "127.0.0.1:3000")) && api.count() == 1);
    });
}

#[test]
fn once_lasts_for_the_live_runs_and_a_tools_grant_for_its_calls() {
    let world = World::new(User::Ordinary);
    let file = world.write("outside/a", "");
    let mut server = notes(&world).fixture();
    let id = read(&mut server, &file).denial();
    world.run(&["allow", &id, "--once", "--yes"]).success();
    read(&mut server, &file).ok();

    let mut later = notes(&world).fixture();
    assert!(is_denied(&read(&mut later, &file)));
    world
        .run(&["allow", "--server", "notes", "--tool", "read", "--read", text(&file), "--yes"])
        .success();
    read(&mut later, &file).ok();
    assert!(is_denied(&later.call("another", json!({ "op": "read", "path": file }))));
}

#[test]
fn an_edit_is_taken_up_and_a_bad_or_deleted_file_changes_nothing() {
    let world = World::new(User::Ordinary);
    let (old, new) = (world.write("outside/old", ""), world.write("outside/new", ""));
    let granting = |path| format!("version = 1\ntools.read.read = ['{}']", text(path));
    world.write(POLICY, granting(&old));
    let mut server = notes(&world).fixture();
    read(&mut server, &old).ok();

    world.write(POLICY, granting(&new));
    wait_until("the edit holds", || read(&mut server, &new).errno().is_none());
    assert!(is_denied(&read(&mut server, &old)));

    world.write(POLICY, "version = 1\n[server\n");
    wait_until("it is said", || server.stderr().contains("the policy stays as it was"));
    read(&mut server, &new).ok();
    std::fs::remove_file(world.path(POLICY)).unwrap();
    wait_until("it is said", || server.stderr().contains("is gone"));
    read(&mut server, &new).ok();
    assert!(is_denied(&read(&mut server, world.write("project/a", ""))));
}

#[test]
fn a_restart_needs_agreement_and_repeats_no_call() {
    let world = World::new(User::Ordinary);
    let mut server = notes(&world).env("NOTES_THEME", "dark").fixture();
    let before = pid(&mut server);
    let words = ["allow", "--server", "notes", "--env", "NOTES_THEME"];
    assert_contains(&world.on_terminal(&words, "y\nn\n").stdout, "loses what it has in memory");
    assert_eq!(pid(&mut server), before);

    world.on_terminal(&["allow", "--server", "notes", "--restart"], "y\n").success();
    assert_eq!(server.call("env", json!({})).value()["NOTES_THEME"], "dark");
    let history = server.call("history", json!({})).value().to_string();
    assert!(
        history.contains("notifications/initialized") && !history.contains("status"),
        "{history}"
    );
}

#[test]
fn a_job_has_no_approvals() {
    let world = World::new(User::Ordinary);
    let file = world.write("outside/a", "");
    allow(&world, &read(&mut notes(&world).fixture(), &file));
    read(&mut notes(&world).fixture(), &file).ok();
    let mut guarded = notes(&world).through(&[text(&world.mcpbox), "guard", "--"]).fixture();
    let denied = read(&mut guarded, &file);
    assert_contains(denied.blocked().unwrap(), "[[grants]]");
}
