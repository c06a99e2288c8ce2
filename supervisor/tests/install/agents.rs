//! After `install`, the real Claude Code and Codex start the servers that they did before, and no
//! others, and each is confined.

use std::collections::BTreeSet;

use mcpbox_testkit::agents::{self, Agent, Call, Client};
use mcpbox_testkit::{Exit, Value, World, assert_contains, json};

use crate::plugins::unconfined;

const SECRET: &str = "what only a bare server reads";

fn server(world: &World, word: &str) -> Value {
    json!({ "command": world.fixture, "args": [word] })
}

#[track_caller]
fn client(agent: &Agent, args: &[&str]) {
    Exit::of(agent.command().args(args)).success();
}

/// Exactly these servers are offered to the model, and each is asked to read a file.
#[track_caller]
fn assert_servers(agent: &Agent, servers: &[&str], are_confined: bool) {
    let path = agent.world.write("home/private/note", SECRET);
    let read = |server: &&str| Call::new(server, "read", json!({ "path": path }));
    let model = agent.turn(&servers.iter().map(read).collect::<Vec<_>>());
    let tools = model.tools();
    let offered: BTreeSet<_> = tools.iter().filter_map(|it| it.strip_suffix("__read")).collect();
    assert_eq!(offered, servers.iter().copied().collect());
    for result in model.results() {
        assert_contains(&result, if are_confined { "rule no-grant" } else { SECRET });
    }
}

/// Plugins that declare a server in each of the ways that there are. The last is in a repository, and
/// so runs from the client's cache.
fn marketplace(world: &World) -> String {
    let write = |file: &str, json: Value| world.write(format!("outside/{file}"), json.to_string());
    let manifest = |name: &str, json| write(&format!("{name}/.claude-plugin/plugin.json"), json);
    manifest("twin", json!({ "name": "twin", "mcpServers": { "s": server(world, "same") } }));
    let both = json!(["./more.json", { "inline": server(world, "inline") }]);
    manifest("many", json!({ "name": "many", "mcpServers": both }));
    write("many/more.json", json!({ "mcpServers": { "file": server(world, "file") } }));
    world.write("outside/listed/README", "");
    manifest("cached", json!({ "name": "cached", "version": "1.0.0" }));
    let own = json!({ "command": world.fixture, "env": { "HERE": "${CLAUDE_PLUGIN_ROOT}" } });
    write("cached/.mcp.json", json!({ "s": own }));
    let commit =
        "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a";
    Exit::of(world.command("sh").args(["-c", commit]).current_dir(world.outside.join("cached")))
        .success();
    let repository = format!("file://{}/cached", world.outside.display());
    let plugins = json!([
        { "name": "twin", "source": "./twin" },
        { "name": "many", "source": "./many" },
        { "name": "listed", "source": "./listed", "strict": false,
          "mcpServers": { "s": server(world, "listed") } },
        { "name": "unwanted", "source": "./listed", "strict": false,
          "mcpServers": { "s": server(world, "unwanted") } },
        { "name": "cached", "source": { "source": "url", "url": repository } },
    ]);
    let listing = json!({ "name": "shop", "owner": { "name": "a" }, "plugins": plugins });
    write(".claude-plugin/marketplace.json", listing);
    world.outside.display().to_string()
}

#[test]
fn claude_code_starts_no_server_outside_the_sandbox() {
    agents::run(Client::ClaudeCode, |agent| {
        let world = &agent.world;
        let fixture = world.fixture.to_str().unwrap();
        agent.add_server("mine", &[fixture, "same"]);
        agent.add_server("denied", &[fixture, "denied"]);
        let settings = json!({
            "enableAllProjectMcpServers": true,
            "deniedMcpServers": [{ "serverCommand": [fixture, "denied"] }],
        });
        world.write("home/.claude/settings.json", settings.to_string());
        world.mkdir("project/.git");
        let above = json!({ "mcpServers": { "above": server(world, "above") } });
        world.write(".mcp.json", above.to_string());
        let skill = json!({ "name": "skill", "mcpServers": { "s": server(world, "skill") } });
        world.write("home/.claude/skills/skill/.claude-plugin/plugin.json", skill.to_string());
        client(agent, &["plugin", "marketplace", "add", &marketplace(world)]);
        for plugin in ["twin", "many", "listed", "cached"] {
            client(agent, &["plugin", "install", &format!("{plugin}@shop")]);
        }
        #[rustfmt::skip]
        let servers = [
            "mine", "above", "plugin_skill_s", "plugin_many_inline", "plugin_many_file",
            "plugin_listed_s", "plugin_cached_s",
        ];
        assert_servers(agent, &servers, false);

        assert!(!world.run(&["install"]).success().stdout.contains("unwanted"));
        assert_servers(agent, &servers, true);
        let left = unconfined(world, "configured");
        assert!(left.len() == 1 && left[0].contains("deniedMcpServers"), "{left:?}");

        let plugins = world.path("home/.claude/plugins");
        let manifest = plugins.join("cache/shop/cached/1.0.0/.claude-plugin/plugin.json");
        let kept = plugins.join("data/cached-shop/kept");
        let model = agent.turn(&[
            Call::new("plugin_cached_s", "read", json!({ "path": manifest })),
            Call::new("plugin_cached_s", "write", json!({ "path": kept, "text": "its own" })),
        ]);
        assert_contains(&model.results()[0], "1.0.0");
        assert_eq!(world.read(kept), "its own");

        world.run(&["uninstall"]).success();
        assert_servers(agent, &servers, false);
    });
}

#[test]
fn codex_starts_its_plugins_servers_confined() {
    agents::run(Client::Codex, |agent| {
        let world = &agent.world;
        client(agent, &["plugin", "marketplace", "add", &marketplace(world)]);
        client(agent, &["plugin", "add", "twin@shop"]);
        assert_servers(agent, &["s"], false);
        world.run(&["install"]).success();
        assert_servers(agent, &["s"], true);
    });
}
