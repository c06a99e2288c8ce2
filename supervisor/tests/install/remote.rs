//! Entries that are a URL, and what counts as unconfined.

use mcpbox_testkit::{Value, assert_contains, json, lab};

use crate::{CONFIG, run, world};

#[test]
fn a_url_is_wrapped_only_on_request_and_comes_back_as_it_was() {
    lab::run(|lab| {
        let (world, server) = (&world(), lab.http("127.0.0.1:8000", "{}"));
        let original = r#"{"mcpServers": {
            "a": { "type": "http",  "url": "http://127.0.0.1:8000/mcp", "headers": {"X-Key": "k1"} },
            "own": { "url": "https://own.test/", "oauth": {} }}}"#;
        world.write(CONFIG, original);
        run(world, "install");
        assert_eq!(world.read(CONFIG), original);

        world.run(&["install", "--remote", "--strict", "--config", "config"]).success();
        let servers = &serde_json::from_str::<Value>(&world.read(CONFIG)).unwrap()["mcpServers"];
        assert_eq!(servers["own"], json!({ "url": "https://own.test/", "oauth": {} }));
        assert!(!servers["a"]["args"].to_string().contains("k1"));
        world.run(&["install", "--verify", "--config", "config"]);
        assert_contains(&server.texts().concat().to_lowercase(), "x-key: k1");

        run(world, "uninstall");
        assert_eq!(world.read(CONFIG), original);
    });
}

#[test]
fn strict_fails_for_a_local_server_that_stays_unconfined() {
    let world = &world();
    let strict = |servers: Value| {
        world.write(CONFIG, json!({ "mcpServers": servers }).to_string());
        world.run(&["install", "--strict", "--config", "config"])
    };
    strict(json!({ "plain": { "command": world.fixture } })).success();
    let exit = strict(json!({ "admin": { "command": "sudo", "args": [world.fixture] } }));
    assert_eq!(exit.code, Some(1));
    assert_eq!(exit.stdout.lines().last(), Some("Left unconfined: 1 local server (admin)."));
}
