//! `serve --http` without a token, and `servers.json`, are for their own user.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use mcpbox_testkit::{Session, User, assert_contains, did_not_run, json, offline};

use crate::stage::{Stage, fails, greet, hello};
use crate::web::{Endpoint, request};

/// The response to `initialize`, which the fixture in `session` sends.
fn knock(mut session: Session, endpoint: &Endpoint) -> String {
    let body = request("initialize", hello()).to_string();
    let text = format!(
        "POST /mcp HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/json\r\n\
         Accept: application/json, text/event-stream\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let (dial, write) = (format!("dial s {}", endpoint.address), hex::encode(text));
    let steps = json!({ "steps": [dial, format!("write-hex s {write}"), "read-all s"] });
    session.call("sockets", steps).value()[2].as_str().unwrap().into()
}

#[test]
fn only_an_unconfined_process_of_the_same_user_gets_in() {
    offline(|| {
        let stage = Stage::with(&["a"]);
        let (world, endpoint) = (&stage.world, Endpoint::without_token(&stage, &[]));
        let mut bare = Session::spawn(world.command(&world.fixture));
        bare.initialize();
        assert_contains(&knock(bare, &endpoint), " 200 OK");

        for engine in ["broker", "landlock"] {
            let launch = world.exec().engine(engine).flag("--connect", &endpoint.address);
            let response = knock(launch.switch("--best-effort").fixture(), &endpoint);
            assert_contains(&response, " 403 ");
            assert_contains(&response, "a confined server");
        }
        let mut bridge = Session::spawn(stage.mcpbox(&["exec", "--url", &endpoint.url()]));
        greet(&mut bridge).ok();

        if User::current() != User::Root {
            return did_not_run("another user's request, which needs root");
        }
        let mut refused = endpoint.initialize(&[]);
        assert_eq!(refused.status, 403);
        assert_contains(&refused.message().to_string(), "another user's");
    });
}

#[test]
fn a_list_of_servers_that_anyone_can_change_is_refused() {
    let stage = Stage::with(&["a"]);
    stage.call("a__release", json!({})).success();
    let file = stage.world.path("home/.config/mcpbox/servers.json");
    fs::set_permissions(file, Permissions::from_mode(0o666)).unwrap();
    for exit in [stage.call("a__release", json!({})), stage.world.run(&["serve"])] {
        fails(&exit, 2, "servers.json: every user can change it");
    }
    assert_eq!(stage.called("a"), ["release"]);
}
