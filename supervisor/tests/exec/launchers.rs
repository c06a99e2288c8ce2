//! npx and uvx, cold and warm. These are the only tests that reach a real package registry.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mcpbox_testkit::servers::{self, installed};
use mcpbox_testkit::{
    Exit, Launch, SYSTEM_PATH, Session, User, Value, World, assert_contains, for_each_user, json,
    offline,
};

use crate::real_servers::{convert_time, finish_with_no_alarm, work};
use crate::{names_in, text};

fn launch(world: &World) -> Launch<'_> {
    servers::registry_settings().fold(world.exec(), |launch, (name, value)| launch.env(name, value))
}

/// A `PATH` with only uv's own programs added, as its installer leaves them.
pub fn path_with_uv(world: &World) -> String {
    let tools = world.mkdir("tools");
    for name in ["uv", "uvx"].into_iter().filter(|name| !tools.join(name).exists()) {
        world.program(tools.join(name), fs::read(installed("python/bin").join(name)).unwrap());
    }
    format!("{}:{SYSTEM_PATH}", tools.display())
}

fn folders_named(name: &str, under: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(under).unwrap().map(Result::unwrap);
    let folders = entries.filter(|entry| entry.file_type().unwrap().is_dir()).map(|it| it.path());
    folders
        .flat_map(|path| if path.ends_with(name) { vec![path] } else { folders_named(name, &path) })
        .collect()
}

/// Runs a server cold, then warm with no network, and checks where the launcher put `package`.
fn cold_then_warm(world: &World, package: &str, run: impl Fn() -> Session + Sync) {
    let before = names_in(&world.project);
    let installed_copies = || {
        let copies = folders_named(package, &world.state).into_iter();
        copies.map(|path| (path.metadata().unwrap().ino(), path)).collect::<Vec<_>>()
    };
    finish_with_no_alarm(world, run());
    let cold = installed_copies();
    offline(|| finish_with_no_alarm(world, run()));
    assert!(!cold.is_empty() && installed_copies() == cold, "the cache was not used: {cold:?}");
    assert_eq!(names_in(&world.project), before);
    assert_eq!(names_in(&world.home), [".local"]);

    let mut other = world.exec().flag("--policy", "permissive").fixture();
    for (_, copy) in cold {
        let planted = copy.join("planted");
        let reply = other.call("write", json!({ "path": planted, "text": "" }));
        assert!(reply.errno() == Some("EACCES") && !planted.exists(), "{reply:?}");
    }
}

#[test]
fn npx() {
    for_each_user(|world| {
        let note = world.write("project/note", "note");
        cold_then_warm(world, "server-filesystem", || {
            let command = ["npx", "-y", servers::FILESYSTEM, text(&world.project)];
            let mut session = launch(world).server(&command);
            assert_eq!(work(&mut session, "read_text_file", json!({ "path": note })), "note");
            session
        });
    });
}

#[test]
fn uvx() {
    for_each_user(|world| {
        let path = path_with_uv(world);
        cold_then_warm(world, "mcp_server_time", || {
            let command = ["uvx", "--with", servers::PYTHON_SDK, servers::TIME];
            let mut session = launch(world).env("PATH", &path).server(&command);
            assert_contains(&work(&mut session, "convert_time", convert_time()), "T21:00:00+09:00");
            session
        });
    });
}

/// Starts a reference server by its package, and checks that it gets its built-in policy.
fn reference_server(world: &World, name: &str) -> Session {
    let package = format!("@modelcontextprotocol/{name}@2026.8.31");
    let session = launch(world).server(&["npx", "-y", &package]);
    assert_eq!(world.log().start()["policy"], name);
    session
}

#[test]
fn the_everything_server() {
    for_each_user(|world| {
        let mut session = reference_server(world, "server-everything");
        assert_contains(&work(&mut session, "get-sum", json!({ "a": 20, "b": 22 })), "42");
        let data = json!({ "data": "data:text/plain,hello", "outputType": "resource" });
        let packed = session.call("gzip-file-as-resource", data);
        assert_contains(&packed.ok().to_string(), "H4sI");
        let listing = session.request("resources/list", json!({}));
        let document = session.request("resources/read", listing.ok()["resources"][0].clone());
        assert_contains(&document.ok().to_string(), "# Everything Server");
        finish_with_no_alarm(world, session);
    });
}

#[test]
fn the_sequential_thinking_server() {
    for_each_user(|world| {
        let mut session = reference_server(world, "server-sequential-thinking");
        let thought = json!({
            "thought": "Begin.", "thoughtNumber": 1, "totalThoughts": 1, "nextThoughtNeeded": false,
        });
        let reply = session.call("sequentialthinking", thought);
        assert_eq!(reply.ok()["structuredContent"]["thoughtHistoryLength"], 1);
        finish_with_no_alarm(world, session);
    });
}

#[test]
fn the_memory_server_keeps_its_graph_through_install_another_version_and_uninstall() {
    let world = World::new(User::Ordinary);
    let config = world.path("home/mcp.json");
    let command = |words: &[Value]| {
        let mut command = world.command(words[0].as_str().unwrap());
        command.args(words[1..].iter().filter_map(Value::as_str));
        command.envs(servers::registry_settings());
        command
    };
    let mcpbox = |verb| {
        let words = [json!(world.mcpbox), json!(verb), json!("--config"), json!(config)];
        Exit::of(&mut command(&words)).success();
    };
    let mut names = Vec::new();
    let mut remember = |name: &'static str| {
        let entry = world.read(&config).parse::<Value>().unwrap()["mcpServers"]["memory"].take();
        let words = [&[entry["command"].clone()], &entry["args"].as_array().unwrap()[..]].concat();
        let mut session = Session::spawn(command(&words));
        session.initialize();
        let entities = json!([{ "name": name, "entityType": "fact", "observations": [] }]);
        session.call("create_entities", json!({ "entities": entities })).ok();
        let graph = session.call("read_graph", json!({})).text();
        names.push(name);
        names.iter().for_each(|name| assert_contains(&graph, name));
        session.finish();
    };
    let package = "@modelcontextprotocol/server-memory@2026.8.31";
    let entry = json!({ "command": "npx", "args": ["-y", package] });
    world.write(&config, json!({ "mcpServers": { "memory": entry } }).to_string());
    remember("before");
    mcpbox("install");
    remember("confined");
    world.write(&config, world.read(&config).replace("@2026", "@~2026"));
    remember("raised");
    mcpbox("uninstall");
    remember("after");
}
