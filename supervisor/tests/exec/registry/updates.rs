//! Which release runs, and how a server gets to the next one and back.

use mcpbox_testkit::{assert_contains, json, offline};

use super::notes::{Ecosystem, Notes, OLD, YOUNG, listed, note};
use super::once;

fn with_notes(ecosystem: Ecosystem, test: impl Fn(Notes) + Sync) {
    once(|_, world, registry| test(Notes { world, registry, ecosystem, name: "lab-notes" }));
}

fn with_each(test: impl Fn(Notes) + Sync) {
    [Ecosystem::Npm, Ecosystem::Python].into_iter().for_each(|it| with_notes(it, &test));
}

#[test]
fn only_an_old_release_comes_unasked_and_none_goes_backwards() {
    with_each(|notes| {
        let part = Notes { name: "lab-part", ..notes };
        part.publish("1.0.0", OLD, json!({}));
        part.publish("2.0.0", YOUNG, json!({}));
        notes.publish("1.0.0", OLD, json!({ "needs": "lab-part" }));
        notes.publish("1.2.0", YOUNG, json!({ "tools": { "sync": {} }, "script": "true" }));
        assert_eq!(notes.add("a"), "1.0.0:a");
        assert_contains(&notes.dependencies(), "lab-part@1.0.0");
        assert_contains(&notes.update(&[]).success().stdout, "unless you give --now");

        notes.publish("1.1.0", OLD, json!({ "needs": "lab-part" }));
        assert_eq!(notes.next_day(), "1.0.0:a");
        assert_eq!(notes.add("b"), "1.1.0:ab");

        let declined = notes.world.on_terminal(&["update", notes.name, "--now"], "n\n");
        assert_eq!(declined.code, Some(1), "{declined:?}");
        for part in ["1.1.0 -> 1.2.0, published 2 hours ago", "new: sync", "gone: lab-part 1.0.0"] {
            assert_contains(&declined.stdout, part);
        }
        let has_script = declined.stdout.contains("new in lab-notes postinstall: true");
        assert_eq!(has_script, notes.ecosystem == Ecosystem::Npm, "{declined:?}");
        assert_eq!(notes.add(""), "1.1.0:ab");

        notes.update(&["--now", "--yes"]).success();
        notes.next_day();
        assert_eq!(notes.add("c"), "1.2.0:abc");
    });
}

#[test]
fn a_first_install_an_exact_version_and_a_dateless_registry_take_a_young_release() {
    with_each(|notes| {
        notes.publish("1.0.0", YOUNG, json!({}));
        assert_contains(&notes.start().finish().stderr, "has no releases that are 3 days old");
        notes.publish("1.1.0", YOUNG, json!({}));
        assert_contains(&notes.update(&[]).success().stdout, "up to date at 1.0.0");

        let mut exact = notes.launch().server(&notes.command("@1.1.0"));
        assert_eq!(note(&mut exact, ""), "1.1.0:");
        assert!(!exact.finish().stderr.contains("no releases"));

        let dateless = Notes { name: "lab-dateless", ..notes };
        dateless.publish("1.0.0", None, json!({}));
        assert!(!dateless.start().finish().stderr.contains("no releases"));
        dateless.publish("1.1.0", None, json!({}));
        dateless.next_day();
        assert_eq!(dateless.add(""), "1.1.0:");
    });
}

#[test]
fn without_auto_an_update_waits_and_runs_none_of_its_code() {
    with_notes(Ecosystem::Npm, |notes| {
        let world = notes.world;
        world.write("home/.config/mcpbox/config.toml", "version = 1\n[updates]\nauto = false");
        notes.publish("1.0.0", OLD, json!({}));
        notes.add("a");
        notes.publish("1.1.0", OLD, json!({ "script": "echo > script-has-run" }));
        notes.next_day();
        assert_eq!(notes.add(""), "1.0.0:a");
        for command in [&["status"][..], &["show", notes.name]] {
            assert_contains(&world.run(command).success().stdout, "an update to 1.1.0 waits");
        }
        let has_run =
            || super::files_under(&world.state).iter().any(|it| it.ends_with("script-has-run"));
        assert!(!has_run());
        assert!(notes.records(&["--package", "npm:lab-notes@1.1.0"]).is_empty());

        world.run(&["update", "--yes"]).success();
        assert!(has_run() && notes.add("") == "1.1.0:a");
        assert!(!world.run(&["status"]).stdout.contains("1.1.0 waits"));
    });
}

#[test]
fn an_update_that_fails_to_start_is_rolled_back_under_the_same_client() {
    with_each(|notes| {
        notes.publish("1.0.0", OLD, json!({}));
        notes.add("a");
        notes.publish("1.1.0", OLD, json!({ "crashes": true }));
        notes.next_day();
        let mut session = notes.start();
        let said = session.call("note", json!({})).text();
        assert!(said.starts_with("1.0.0:a"), "{said}");
        assert_contains(&said, "1.1.0 failed to start, so it was rolled back to 1.0.0");
        session.finish();

        notes.next_day();
        assert!(!notes.start().finish().stderr.contains("failed to start"));
        notes.publish("1.2.0", OLD, json!({}));
        notes.next_day();
        assert_eq!(notes.add(""), "1.2.0:a");
    });
}

#[test]
fn a_changed_tool_offers_a_rollback_which_reaches_the_live_run_and_lasts() {
    with_notes(Ecosystem::Npm, |notes| {
        notes.publish("1.0.0", OLD, json!({}));
        notes.add("a");
        assert_contains(&notes.update(&["--rollback"]).stderr, "no earlier installation");
        let needy = json!({ "properties": { "key": { "type": "string" } }, "required": ["key"] });
        notes.publish("1.1.0", OLD, json!({ "tools": { "note": needy } }));
        assert_contains(&notes.update(&["--yes"]).success().stdout, "changed: note");

        let mut session = notes.start();
        let refusal = session.call("note", json!({})).text();
        assert_contains(&refusal, "mcpbox tools approve lab-notes");
        assert_contains(&refusal, "mcpbox update lab-notes --rollback");
        notes.update(&["--rollback", "--yes"]).success();
        let mut session = listed(session);
        assert_eq!(note(&mut session, "b"), "1.0.0:ab");
        session.finish();

        super::notes::pass_a_day(notes.world);
        let before = notes.registry.mock.count();
        assert_eq!((notes.add(""), notes.registry.mock.count()), ("1.0.0:ab".into(), before));
        assert_contains(&notes.world.run(&["status"]).stdout, "rolled back");
    });
}

#[test]
fn a_registry_out_of_reach_delays_no_start_and_is_not_tried_at_each() {
    with_notes(Ecosystem::Npm, |notes| {
        notes.publish("1.0.0", OLD, json!({}));
        notes.add("a");
        offline(|| {
            assert_eq!(notes.next_day(), "1.0.0:a");
            notes.add("");
        });
        let mut ends = notes.records(&["--type", "run_end"]);
        ends.retain(|end| end["status"] != 0);
        assert!(ends.len() == 1 && ends[0]["error"] == "the registry is out of reach", "{ends:?}");
    });
}
