//! A server's score follows its calls, and a policy can act on a low one.

use mcpbox_testkit::{World, assert_contains, for_each_user, json};

use crate::scripted::{Era, Scripted, called, offer_say};
use crate::{policy, refusal, stored, world};

const WARNING: &str = "the trust score of notes is 490, below 500";

/// Takes the score from 800 to 490.
fn lose_trust(world: &World) {
    offer_say(world);
    let mut server = Scripted::start(world, Era::Legacy, "tools.drop.action = 'deny'");
    for score in (490..800).step_by(10).rev() {
        assert_eq!(refusal(&server.call("drop"))["trust"], score);
    }
    let stderr = server.finish().stderr;
    assert_contains(&stderr, WARNING);
    assert_eq!(stderr.matches("the trust score").count(), 1, "{stderr}");
    assert_eq!(world.log().with("category", "trust").len(), 1);
    assert_eq!(stored(world)[0]["trust"], 490);
}

#[test]
fn a_clean_call_earns_one_and_a_blocked_operation_costs_ten() {
    for_each_user(|world| {
        let note = world.write("outside/note", "private");
        let mut session = world.exec().policy("version = 1").fixture();
        for _ in 0..3 {
            session.call("echo", json!({})).ok();
        }
        session.finish();
        assert_eq!(stored(world)[0]["trust"], 803);

        let mut session = world.exec().policy("version = 1").fixture();
        assert_eq!(session.call("read", json!({ "path": note })).errno(), Some("EACCES"));
        session.finish();
        // Without a recorder, mcpbox does not learn of the denial.
        assert_eq!(stored(world)[0]["trust"], if world.recorded().is_some() { 793 } else { 804 });
    });
}

#[test]
fn low_trust_only_warns_by_default() {
    let world = world();
    lose_trust(&world);
    let mut server = Scripted::start(&world, Era::Legacy, "");
    server.call("say").ok();
    assert_contains(&server.finish().stderr, WARNING);
}

#[test]
fn low_trust_refuses_calls_until_it_is_reset() {
    let world = world();
    lose_trust(&world);
    let run = || {
        let mut server = Scripted::start(&world, Era::Legacy, "on_low_trust = 'deny'");
        let reply = server.call("say");
        server.finish();
        reply
    };
    let reply = run();
    refusal(&reply);
    assert_contains(&reply.text(), "mcpbox tools reset-trust notes");
    assert_eq!(called(&world), json!([]));

    world.run(&["tools", "reset-trust", "notes"]).success();
    run().ok();
    assert_eq!(stored(&world)[0]["trust"], 801);
}

#[test]
fn low_trust_withholds_secrets_until_it_is_reset() {
    let world = world();
    lose_trust(&world);
    let run = || {
        let keys = "on_low_trust = 'withhold_secrets'\ntools.say.redact = false";
        let launch = world.exec().policy(&policy(keys));
        let launch = launch.env("SERVICE_TOKEN", "q7w2m9x4k1v8z3n6").env("REGION", "north");
        let mut server = Scripted::launch(&world, Era::Legacy, launch);
        let content = json!([{ "type": "text", "text": "$SERVICE_TOKEN $REGION" }]);
        let reply =
            server.call_with("say", json!({ "reply": { "result": { "content": content } } }));
        server.finish();
        reply.text()
    };
    assert_eq!(run(), "$SERVICE_TOKEN north");
    world.run(&["tools", "reset-trust", "notes"]).success();
    assert_eq!(run(), "q7w2m9x4k1v8z3n6 north");
}
