//! What is never granted, whatever the server did.

use std::os::unix::fs::symlink;

use mcpbox_testkit::{assert_contains, json, lab};

use crate::logs::{append, idle};
use crate::{auditing, doing, learn, named, ordinary, perform, read, replayed};
use crate::{rules, under, write};

#[test]
fn secrets_the_home_folder_and_what_is_above_it_are_only_listed() {
    let world = ordinary();
    let key = world.write("home/.ssh/id_ed25519", "key");
    let loose = ["a", "b", "c", "d"].map(|it| world.write(format!("home/{it}"), it));
    let inner = world.write("home/papers/a", "a");
    let start_up = world.write("home/.bashrc", "");
    let wide = "version = 1\nextends = 'permissive'\n[server]\nwrite = ['~/.ssh', '~/.bashrc']";
    let mut session = named(&world).policy(wide).fixture();
    for path in loose[..3].iter().chain([&key]) {
        session.call("read", read(path)).value();
    }
    session.call("write", write(&start_up)).value();
    for folder in world.home.ancestors() {
        session.call("list", json!({ "path": folder })).value();
    }
    let ops = json!([{ "op": "list", "path": world.home }, read(&inner)]);
    perform(&mut session, "search", doing(&world, ops, json!({ "in": "~" })));
    session.finish();

    let policy = learn(&world);
    let grant = r#"read = [{ arg = "path", under = ["~/a", "~/b", "~/c"] }]"#;
    assert_eq!(rules(&policy).trim(), format!("version = 1\n\n[tools.read]\n{grant}"));
    for listed in ["holds secrets:\n#   read \"~/.ssh/id_ed25519\"", "read \"/\"", "~/.bashrc"] {
        assert_contains(&policy, listed);
    }
    let mut session = under(&world, &policy).fixture();
    assert_eq!(session.call("read", read(&loose[0])).value(), "a");
    for path in [&key, &loose[3]] {
        assert_eq!(session.call("read", read(path)).errno(), Some("EACCES"));
    }
}

#[test]
fn what_was_blocked_stays_blocked_inside_a_learned_folder() {
    for mode in ["enforce", "audit"] {
        let world = ordinary();
        let [open, closed] = ["a", ".env"].map(|it| world.write(format!("project/{it}"), it));
        let given = "version = 1\n[server]\nread = ['project']\ndeny = ['project/.env']";
        let mut session = under(&world, given).flag("--mode", mode).fixture();
        session.call("read", read(&open)).value();
        session.call("read", read(&closed));
        session.finish();

        let policy = learn(&world);
        assert_contains(&policy, &format!("#   read {closed:?} in \"read\""));
        let mut session = under(&world, &policy).fixture();
        assert_eq!(session.call("read", read(&open)).value(), "a");
        assert_eq!(session.call("read", read(&closed)).errno(), Some("EACCES"));
    }
}

#[test]
fn a_block_teaches_nothing_until_a_later_run_allows_it() {
    let world = ordinary();
    let note = world.write("outside/note", "text");
    let mut session = named(&world).fixture();
    assert_eq!(session.call("read", read(&note)).errno(), Some("EACCES"));
    assert_eq!(session.call("read", read(world.path("outside/gone"))).errno(), Some("ENOENT"));
    session.finish();
    assert_eq!(rules(&learn(&world)).trim(), "version = 1");
    replayed(&world, auditing(&world), |session| {
        assert_eq!(session.call("read", read(&note)).value(), "text");
    });
}

#[test]
fn a_servers_text_stays_text() {
    let world = ordinary();
    let odd = world.write("outside/${args} $HOME \"q\" \\ [a] {b} \u{202e}/a", "odd");
    let unspellable = ["*", "x\n[server]\nwrite = ['~']\u{1b}[2J"];
    let unspellable = unspellable.map(|it| world.write(format!("outside/{it}/a"), ""));
    let beside = world.write("outside/beside", "");
    let key = "a\"\n]";
    let mut session = auditing(&world).fixture();
    perform(&mut session, "get.one", doing(&world, json!([read(&odd)]), json!({ key: odd })));
    for path in &unspellable {
        session.call("read", read(path)).value();
    }
    session.call("*", read(&beside));
    session.call("]\n[server]", read(&beside));
    session.finish();

    let policy = learn(&world);
    assert!(!policy.contains(['\u{1b}', '\u{202e}']));
    assert_eq!(rules(&policy).lines().filter(|line| !line.is_empty()).count(), 5);
    let mut session = under(&world, &policy).fixture();
    let mut naming = read(&odd);
    naming[key] = json!(odd);
    assert_eq!(session.call("get.one", naming).value(), "odd");
    assert_eq!(session.call("*", read(&beside)).errno(), None);
    assert_eq!(session.call("read", read(&beside)).errno(), Some("EACCES"));
}

#[test]
fn a_link_planted_since_the_run_is_not_followed() {
    let world = ordinary();
    let note = world.write("project/docs/note", "");
    let mut session = auditing(&world).fixture();
    session.call("read", read(&note)).value();
    session.finish();
    assert_contains(&rules(&learn(&world)), "${project}/docs");
    std::fs::remove_dir_all(world.path("project/docs")).unwrap();
    symlink(&world.home, world.path("project/docs")).unwrap();
    assert_eq!(rules(&learn(&world)).trim(), "version = 1");
}

#[test]
fn the_look_up_before_a_blocked_connection_earns_nothing() {
    lab::run(|lab| {
        lab.name("api.test", &["192.0.2.10"]);
        lab.echo("192.0.2.10:444");
        let world = ordinary();
        let mut session = under(&world, "version = 1").flag("--connect", "api.test:443").fixture();
        let reply = session.call("connect", json!({ "address": "api.test:444" }));
        assert_eq!(reply.errno(), Some("EACCES"));
        session.finish();
        let policy = learn(&world);
        assert_eq!(rules(&policy).trim(), "version = 1");
        assert_contains(&policy, "#   connect \"api.test:444\"");
    });
}

#[test]
fn a_move_onto_the_home_folder_does_not_lift_a_grant_to_it() {
    let world = ordinary();
    let note = world.write("home/notes/a", "");
    let mut session = auditing(&world).fixture();
    session.call("read", read(&note)).value();
    session.finish();
    let mut moved = idle("file", "rename", "/srv/x");
    moved["to"] = json!(world.home);
    append(&world, [moved]);
    assert_contains(&rules(&learn(&world)), "under = \"~/notes\"");
}
