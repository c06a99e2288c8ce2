//! Which policy a launch uses, and policies that stop it.

use mcpbox_testkit::{Exit, Launch, World, assert_contains, for_each_user, json};

use crate::{NO_GRANTS, text};

/// Launches a server whose first act is to print `started`.
fn launch_and_close(world: &World, launch: Launch) -> Exit {
    let announce = r#"{"op":"raw","stream":"stderr","text":"fixture: started\n"}"#;
    launch.spawn(&[text(&world.fixture), "--op", announce]).close()
}

#[track_caller]
fn assert_never_started(exit: &Exit) {
    assert_eq!((exit.code, exit.stdout.as_str()), (Some(125), ""), "{exit:?}");
    assert!(!exit.stderr.contains("fixture: started"), "{exit:?}");
}

#[test]
fn a_policy_with_errors_names_them_all_and_stops_the_launch() {
    for_each_user(|world| {
        let control = launch_and_close(world, world.exec().policy(NO_GRANTS));
        assert_contains(&control.stderr, "fixture: started");

        let policy = "version = 1\n[server]\nraed = []\nwrite = 7\n";
        let exit = launch_and_close(world, world.exec().policy(policy));
        assert_never_started(&exit);
        for part in ["policy.toml:3:1", "policy.toml:4:9", "read"] {
            assert_contains(&exit.stderr, part);
        }
    });
}

#[test]
fn a_rule_that_cannot_be_enforced_stops_the_launch_unless_best_effort() {
    for_each_user(|world| {
        let rule = "127.0.0.1:8080";
        let launch = || world.exec().engine("landlock").policy(NO_GRANTS).flag("--connect", rule);
        let exit = launch_and_close(world, launch());
        assert_never_started(&exit);
        assert_contains(&exit.stderr, rule);

        let exit = launch_and_close(world, launch().switch("--best-effort")).success();
        assert_contains(&exit.stderr, rule);
        assert_contains(&world.log().start()["warnings"].to_string(), rule);
    });
}

#[test]
fn the_users_policy_is_found_by_id_and_never_in_the_working_directory() {
    for_each_user(|world| {
        let note = world.write("home/my nötes/note", "note");
        let policy = "\u{feff}version = 1\r\n[server]\r\nread = [\"~/my nötes\"]\r\n";
        let read =
            || world.exec().flag("--name", "notes").fixture().call("read", json!({ "path": note }));
        world.write("project/notes.toml", policy);
        world.write("project/.config/mcpbox/policies/notes.toml", policy);
        assert_eq!(read().errno(), Some("EACCES"));
        world.write("home/.config/mcpbox/policies/notes.toml", policy);
        assert_eq!(read().value(), "note");
    });
}
