//! `mcpbox show`, and its short form in `install`.

use mcpbox_testkit::{User, Value, World, assert_contains, json};

use crate::{allow, notes, read, text};

fn shown(world: &World, words: &[&str]) -> Value {
    serde_json::from_str(&world.run(&[&["show", "--json"], words].concat()).success().stdout)
        .unwrap()
}

#[test]
fn a_command_is_shown_without_being_started() {
    let world = World::new(User::Ordinary);
    let words = ["--", text(&world.fixture), "redis://localhost", text(&world.outside)];
    let screen = world.run(&[&["show"], &words[..]].concat()).success().stdout;
    for part in
        ["policy default", "localhost:6379", text(&world.outside), text(&world.project), "**/.env"]
    {
        assert_contains(&screen, part);
    }
    assert!(screen.lines().count() < 24, "{screen}");
    assert_eq!(shown(&world, &words)["tainted"], Value::Null);
    assert!(!world.state.join("homes").exists());
}

#[test]
fn a_server_is_shown_with_its_approvals_its_taint_and_what_is_pending() {
    let world = World::new(User::Ordinary);
    let mut server = notes(&world).fixture();
    let file = world.write("outside/a/file", "");
    allow(&world, &read(&mut server, &file));
    read(&mut server, &file).ok();
    let pending = read(&mut server, world.write("outside/b/file", "")).denial();

    let shown = shown(&world, &["notes"]);
    let approval =
        json!({ "key": "read", "targets": [file.parent()], "when": null, "from": "approval" });
    assert!(shown["rights"].as_array().unwrap().contains(&approval), "{shown}");
    assert_eq!(shown["tainted"], format!("it opened {}", text(&file)));
    assert_eq!(shown["pending"][0]["denial"], pending);
    assert!(!shown.to_string().contains("public"), "{shown}");
    assert_contains(&world.run(&["show", "note"]).stderr, "did you mean notes?");
}

#[test]
fn install_says_what_a_server_may_do_and_offers_what_it_was_denied() {
    let world = World::new(User::Ordinary);
    let settings = world.write("outside/settings/a", "");
    let script = format!(
        "#!/usr/bin/python3\nimport os\ntry: open({settings:?})\nexcept OSError: pass\nos.execv({0:?}, [{0:?}])",
        world.fixture
    );
    let policy =
        format!("version = 1\nextends = 'default'\n[server]\nexec = [{:?}]", world.fixture);
    world.write("home/.config/mcpbox/policies/notes.toml", policy);
    let entry =
        json!({ "command": world.program("server/notes", script), "args": ["redis://localhost"] });
    world.write("home/.cursor/mcp.json", json!({ "mcpServers": { "notes": entry } }).to_string());
    assert_contains(&world.run(&["install"]).success().stdout, "reaches localhost:6379");
    assert_contains(&world.run(&["show", "notes"]).success().stdout, "localhost:6379");

    let screen = world.on_terminal(&["install", "--verify"], "1\ny\n").stdout;
    assert_contains(&screen, "Allowed.");
    assert!(!world.run(&["install", "--verify"]).stdout.contains(text(&settings)));
}
