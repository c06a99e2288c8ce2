//! Servers that plugins and extensions bring, and what clients decide by a server's command.

use std::fs;

use mcpbox_testkit::{Exit, Value, World, assert_contains, json};

use crate::world;

/// Each entry that `status --unwrapped` lists under `key`, as `NAME: REASON`.
pub fn unconfined(world: &World, key: &str) -> Vec<String> {
    let found = world.run(&["status", "--unwrapped", "--json"]).success().stdout;
    let found: Value = found.parse().unwrap();
    let line = |it: &Value| {
        format!("{}: {}", it["name"].as_str().unwrap(), it["reason"].as_str().unwrap_or_default())
    };
    found[key].as_array().unwrap().iter().map(line).collect()
}

fn args(world: &World, file: &str, pointer: &str) -> String {
    let config: Value = world.read(file).parse().unwrap();
    let words = config.pointer(pointer).unwrap()["args"].as_array().unwrap().iter();
    words.map(|word| word.as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn geminis_extensions_get_their_settings_and_their_own_folder() {
    let world = &world();
    let manifest = |name: &str| {
        let server = json!({ "command": world.fixture, "args": ["${extensionPath}${/}notes"] });
        json!({ "name": name, "settings": [{ "envVar": "KEY" }], "mcpServers": { "s": server } })
    };
    let files =
        ["home/.gemini/extensions/tides/gemini-extension.json", "outside/gemini-extension.json"];
    let texts = ["tides", "linked"].map(|name| manifest(name).to_string());
    files.iter().zip(&texts).for_each(|(file, text)| _ = world.write(file, text));
    let link = json!({ "type": "link", "source": world.outside });
    world.write("home/.gemini/extensions/linked/.gemini-extension-install.json", link.to_string());
    assert_eq!(unconfined(world, "configured"), ["linked:s: ", "tides:s: "]);

    let said = world.run(&["install", "--verify"]).success().stdout;
    assert_eq!(said.matches("starts, with").count(), 2, "{said}");
    assert_contains(&said, "Updating a plugin or an extension unwraps its servers");
    let wrapper = "exec --name tides-s --env KEY --read ${extensionPath} -- ";
    assert_contains(&args(world, files[0], "/mcpServers/s"), wrapper);
    assert!(unconfined(world, "configured").is_empty());

    assert!(!world.run(&["uninstall"]).success().stdout.contains("your options"));
    assert_eq!(files.map(|file| world.read(file)), texts);
}

#[test]
fn files_above_the_project_count_where_their_client_reads_them() {
    let world = &world();
    let config = |key: &str, name: &str| json!({ key: { name: { "command": "p" } } }).to_string();
    let cwd = world.mkdir("project/repository/a/b");
    world.mkdir("project/repository/.git");
    let files = [
        ("project/.mcp.json", config("mcpServers", "above"), true),
        ("project/repository/a/.mcp.json", config("mcpServers", "between"), true),
        ("project/opencode.json", config("mcp", "above"), true),
        ("home/.config/opencode/config.json", config("mcp", "oldest"), true),
        ("project/.cursor/mcp.json", config("mcpServers", "unread"), false),
    ];
    files.iter().for_each(|(file, text, _)| _ = world.write(file, text));
    Exit::of(world.command(&world.mcpbox).arg("install").current_dir(cwd)).success();
    for (file, text, is_read) in files {
        assert_eq!(world.read(file) != text, is_read, "{file}");
    }
}

#[test]
fn what_cannot_be_confined_is_listed_by_install_status_and_doctor() {
    let world = &world();
    let files = [
        (
            "home/.claude/skills/p/.claude-plugin/plugin.json",
            json!({ "name": "p", "mcpServers": ["./s.mcpb", { "plain": { "command": "p" } }] }),
        ),
        (
            "home/.config/Claude/Claude Extensions/e/manifest.json",
            json!({ "server": { "type": "node", "mcp_config": { "command": "node" } } }),
        ),
        (
            "home/.config/zed/settings.json",
            json!({ "context_servers": { "z": { "settings": {} } } }),
        ),
        (
            "home/.config/goose/config.yaml",
            json!({ "extensions": {
                "developer": { "type": "builtin" },
                "box": { "type": "stdio", "cmd": "docker", "args": ["run", "image"] },
            }}),
        ),
    ];
    files.iter().for_each(|(file, config)| _ = world.write(file, config.to_string()));
    let installed = world.run(&["install"]).success().stdout;
    assert_contains(&installed, "confined        p:plain\n");
    let listed = [unconfined(world, "configured"), unconfined(world, "only_inspected")].concat();
    let expected = [
        ("e:mcp_config", "Claude Desktop starts"),
        ("p:./s.mcpb", "it is a bundle"),
        ("z", "it has no command"),
        ("box", "only a static build of mcpbox"),
    ];
    assert_eq!(listed.len(), expected.len(), "{listed:?}");
    let [status, doctor] = [&["status", "--unwrapped"][..], &["doctor"]]
        .map(|command| world.run(command).success().stdout);
    for (name, reason) in expected {
        for said in [&installed, &listed.join("\n"), &status, &doctor] {
            assert!(said.lines().any(|it| it.contains(name) && it.contains(reason)), "{said}");
        }
    }
    assert_eq!(world.read(files[1].0), files[1].1.to_string());
}

#[test]
fn a_plugins_twin_follows_the_users_wrapper_until_that_entry_is_gone() {
    let world = &world();
    let entry = |variable: &str| json!({ "command": "p", "env": { variable: "1" } });
    let (own, plugin) = ("home/.claude.json", "home/.claude/skills/p/.claude-plugin/plugin.json");
    world.write(own, json!({ "mcpServers": { "mine": entry("MINE") } }).to_string());
    world.write(plugin, json!({ "mcpServers": { "twin": entry("ITS") } }).to_string());
    let twins = || args(world, plugin, "/mcpServers/twin");

    assert!(!world.run(&["install", "--dry-run"]).success().stdout.contains("p-twin"));
    assert_contains(&world.run(&["install"]).success().stdout, "p:twin has the same command");
    assert_eq!(twins(), "exec --name mine --env MINE -- p");

    world.write(own, world.read(own).replace(r#""--","#, r#""--env", "MORE", "--","#));
    world.run(&["install"]).success();
    assert_eq!(twins(), "exec --name mine --env MINE --env MORE -- p");

    fs::remove_file(world.path(own)).unwrap();
    world.run(&["install"]).success();
    assert_contains(&twins(), "--env ITS");
}

#[test]
fn a_check_that_a_wrapper_defeats_is_named() {
    let world = &world();
    let extension = |program| json!({ "type": "stdio", "cmd": program, "args": ["tides-mcp"] });
    let config = json!({ "extensions": { "checked": extension("uvx"), "not": extension("p") } });
    world.write("home/.config/goose/config.yaml", config.to_string());
    let servers = json!({ "mcpServers": { "listed": { "command": "p" } } });
    world.write("home/.claude.json", servers.to_string());
    let settings = json!({ "allowedMcpServers": [{ "serverCommand": ["p"] }] });
    world.write("project/.claude/settings.json", settings.to_string());
    for _ in 0..2 {
        let said = world.run(&["install"]).success().stdout;
        assert_eq!(said.matches("Goose no longer checks").count(), 1, "{said}");
        assert_eq!(said.matches("allowedMcpServers must now").count(), 1, "{said}");
    }
}
