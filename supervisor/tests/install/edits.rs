//! Files that people and clients change between `install` and `uninstall`.

use std::fs;

use mcpbox_testkit::{Value, World, assert_contains, json};

use crate::{CONFIG, run, sides, world};

const ORIGINAL: &str = r#"{
  // mine
  "mcpServers": {
    "a": { "command": "uvx", "args": ["a-mcp", "--slow"], "env": {} },
    "b": { "command": "bare" }
  }
}"#;

fn installed(config: &str) -> World {
    let world = world();
    world.write(CONFIG, config);
    run(&world, "install");
    world
}

#[track_caller]
fn edit(world: &World, old: &str, new: &str) {
    let text = world.read(CONFIG);
    assert_contains(&text, old);
    world.write(CONFIG, text.replacen(old, new, 1));
}

#[test]
fn uninstall_keeps_edits_even_to_a_wrapped_entry() {
    for (old, new) in [
        ("// mine", "// ours"),
        ("\"--slow\"", "\"--fast\", \"2\""),
        ("\"uvx\"", "\"/opt/uvx\""),
        ("\"a-mcp\"", "/* pinned */ \"a-mcp\""),
        ("\"b\": {", "\"renamed\": {"),
        ("\"a\": {", "\"new\": { \"command\": \"p\" },\n    \"a\": {"),
    ] {
        let world = &installed(ORIGINAL);
        edit(world, old, new);
        run(world, "install");
        run(world, "uninstall");
        assert_eq!(world.read(CONFIG), ORIGINAL.replacen(old, new, 1));
    }
}

#[test]
fn options_added_to_the_wrapper_go_with_it_and_are_named() {
    let world = &installed(ORIGINAL);
    edit(world, "\"exec\", ", "\"exec\", \"--read\", \"/srv\", ");
    assert_contains(&run(world, "uninstall"), "go with it: --read /srv");
    assert_eq!(world.read(CONFIG), ORIGINAL);
}

#[test]
fn a_file_that_its_client_rewrote_is_unwrapped() {
    let original = json!({ "mcpServers": {
        "a": { "command": "p", "env": {} }, "b": { "args": [], "command": "q" }
    }});
    let world = &installed(&original.to_string());
    let mut rewritten: Value = world.read(CONFIG).parse().unwrap();
    rewritten.sort_all_objects();
    world.write(CONFIG, format!("{rewritten:#}"));
    run(world, "uninstall");
    assert_eq!(world.read(CONFIG), format!("{original:#}"));

    let world = &installed("extensions:\n  a:\n    args: []\n    cmd: p\n");
    edit(world, r#" ["exec", "--name", "a", "--", p]"#, "\n    - exec\n    - --\n    - p");
    run(world, "uninstall");
    assert_eq!(world.read(CONFIG), "extensions:\n  a:\n    args: []\n    cmd: p\n");
}

#[test]
fn with_no_backup_only_an_empty_args_remains() {
    let world = &installed(ORIGINAL);
    fs::remove_dir_all(&world.state).unwrap();
    run(world, "uninstall");
    assert_eq!(world.read(CONFIG), ORIGINAL.replace("\"bare\"", "\"bare\", \"args\": []"));
}

#[test]
fn what_was_wrapped_by_hand_stays_so() {
    let world = &world();
    let (before, after) = sides(
        world,
        r#"{"mcpServers": {
            "a": {"command": "mcpbox", "args": ["exec", "--policy", "strict", "--", "p"]},
            "b": {"command": "BOX", "args": ["exec", "--", "p"], "env": {"A": "1"}},
            "c": {"command": "sh", "args": ["-c", "cd /srv && mcpbox exec -- p"]},
            "d": {"command": [«"BOX", "exec", "--", »"uvx", "d-mcp"]}}}"#,
    );
    world.write(CONFIG, &before);
    assert_contains(&run(world, "install"), "1 confined, 3 already wrapped.");
    assert_eq!(world.read(CONFIG), after);
    assert_contains(&run(world, "uninstall"), "1 unwrapped, 3 left alone.");
    run(world, "uninstall");
    assert_eq!(world.read(CONFIG), before);
}

#[test]
fn install_again_follows_a_new_variable_a_new_launcher_and_a_moved_mcpbox() {
    let original = "[mcp_servers.a]\ncommand = 'jbang'\nargs = ['a-mcp']\nenv = { A = '1' }\n";
    let world = &installed(original);
    let mcpbox = world.mcpbox.to_str().unwrap();
    edit(world, "'jbang'", "'npx'");
    edit(world, "\"--env\", \"A\", ", "");
    edit(world, "A = '1'", "A = '1', B = '2'");
    edit(world, mcpbox, "/gone/mcpbox");
    assert_contains(&run(world, "install"), "updated         a\n");
    let args = r#"["exec", "--name", "a", "--env", "B", "--", 'npx', 'a-mcp']"#;
    assert_contains(&world.read(CONFIG), &format!("command = \"{mcpbox}\"\nargs = {args}\n"));
    run(world, "uninstall");
    assert_eq!(world.read(CONFIG), original.replace("jbang", "npx").replace("'1'", "'1', B = '2'"));
}
