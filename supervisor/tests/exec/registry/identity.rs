//! Homes and policy files stay with the server whose they are.

use mcpbox_testkit::{Exit, User, Value, World, assert_contains, for_each_user, json};
use sha2::{Digest, Sha256};

use super::choice::saying;
use super::{npm, once};

const POLICIES: &str = "home/.config/mcpbox/policies";

fn policy_of_last_run(world: &World) -> String {
    world.log().start()["policy"].as_str().unwrap().rsplit('/').next().unwrap().to_owned()
}

#[test]
fn a_look_alike_gets_no_policy_and_a_renamed_package_keeps_its_own() {
    once(|_, world, registry| {
        for name in ["@acme/notes", "acme-notes", "mcp-server-git"] {
            registry.add_npm("", json!({ "name": name }), &saying(name));
        }
        npm(world, registry, "");
        let run = |line: &str| world.run(&Vec::from_iter(line.split(' ')));
        world.write(format!("{POLICIES}/acme-notes.toml"), "version = 1");
        for line in ["exec -- npx @acme/notes", "exec --name other -- npx @acme/notes"] {
            run(line).success();
            assert_eq!(policy_of_last_run(world), "acme-notes.toml");
        }
        assert_eq!(world.log().start()["source"], "npm:@acme/notes");
        let exit = run("exec -- npx acme-notes");
        assert_eq!(exit.code, Some(125));
        assert_contains(&exit.stderr, "policy of npm:@acme/notes, and not of npm:acme-notes");
        for line in ["exec --name other -- npx acme-notes", "exec -- npx mcp-server-git"] {
            run(line).success();
            assert_eq!(policy_of_last_run(world), mcpbox_policy::builtin::DEFAULT);
        }
    });
}

#[test]
fn a_policy_file_is_bound_to_its_first_source_or_to_those_that_it_lists() {
    for_each_user(|world| {
        let [own, cloned] =
            ["home/own.sh", "project/cloned.sh"].map(|it| world.program(it, "#!/bin/sh"));
        let run = |script: &std::path::Path, flags: &[&str]| {
            let mut command = world.command(&world.mcpbox);
            command.args(["exec", "--name", "github"]).args(flags).arg("--").arg(script);
            Exit::of(command.arg(flags.len().to_string())).code
        };
        world.write(format!("{POLICIES}/github.toml"), "version = 1");
        assert_eq!([run(&own, &[]), run(&cloned, &[])], [Some(0), Some(125)]);
        assert_eq!(run(&cloned, &["--policy", "github"]), Some(0));
        assert_eq!(run(&own, &["--env", "A"]), Some(0));
        world.write(
            format!("{POLICIES}/github.toml"),
            format!("version = 1\nsource = [{cloned:?}]"),
        );
        assert_eq!([run(&own, &[]), run(&cloned, &[])], [Some(125), Some(0)]);
    });
}

#[test]
fn install_names_each_further_entry_of_a_package() {
    let world = World::new(User::Ordinary);
    let install = |file: &str, entries: &[(&str, &str)]| {
        let entry = |url: &str| json!({ "command": "npx", "args": ["-y", "mcp-remote", url] });
        let entries = Value::from_iter(entries.iter().map(|(name, url)| (*name, entry(url))));
        let path = world.write(file, format!("{:#}", json!({ "mcpServers": entries })));
        let names = || {
            world.run(&["install", "--config", crate::text(&path)]).success();
            let config: Value = world.read(&path).parse().unwrap();
            let entries = config["mcpServers"].as_object().unwrap().values();
            let name =
                |args: &Value| if args[1] == "--name" { args[2].clone() } else { Value::Null };
            Value::from_iter(entries.map(|entry| name(&entry["args"])))
        };
        let first = names();
        assert_eq!(names(), first);
        first
    };
    let first = install("home/a.json", &[("a", "1"), ("b", "2"), ("mcp-remote", "3")]);
    assert_eq!(first, json!([null, "b", "mcp-remote-2"]));
    // The same server in another client shares its login.
    assert_eq!(
        install("home/b.json", &[("b", "4"), ("x", "1"), ("y", "2")]),
        json!(["b-2", null, "b"])
    );
}

/// The key is made here as mcpbox 0.1 made it, and the files are that release's own.
#[test]
fn what_the_first_release_stored_stays_in_use() {
    for_each_user(|world| {
        let hash = Sha256::digest(crate::text(&world.fixture));
        let key = format!("notes-{}", hex::encode(&hash[..8]));
        let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/release/samples/1/state");
        for folder in ["pins", "trust", "rates"] {
            let text = world.read(format!("{samples}/{folder}/notes-98d446422050aa59.json"));
            world.write(world.state.join(format!("{folder}/{key}.json")), text);
        }
        let login = world.write(world.state.join(format!("homes/{key}/home/login")), "kept");
        let mut session = world.exec().flag("--name", "notes").fixture();
        assert_eq!(session.call("read", json!({ "path": login })).value(), "kept");
        session.finish();
        assert_eq!(world.log().start()["server_key"], key);
        let list = world.run(&["tools", "list", "--json"]).success().stdout;
        let servers = list.parse::<Value>().unwrap()["servers"].take();
        assert_eq!((servers[0]["key"].as_str(), &servers[1]), (Some(&*key), &Value::Null));
        assert!(servers[0]["trust"].as_u64().unwrap() < 800, "{servers}");
    });
}
