//! With `on_change = "deny"`, a tool whose definition changes is hidden and refused until the user approves it.

use mcpbox_testkit::{Value, assert_contains, json};

use crate::scripted::{ERAS, Era, Scripted, called, offer, received};
use crate::{each, refusal, tool, world};

const DENY: &str = "on_change = 'deny'";
const NESTED: &str = "inputSchema.properties.filter.properties.limit.maximum";

fn tools(description: &str, maximum: u32) -> [Value; 2] {
    let mut search = tool("search", description);
    let limit = json!({ "type": "integer", "maximum": maximum });
    search["inputSchema"]["properties"] = json!({ "filter": { "properties": { "limit": limit } } });
    [tool("say", "Says something."), search]
}

fn original() -> [Value; 2] {
    tools("Finds notes.", 10)
}

/// Each with the field that differs.
fn changes() -> [([Value; 2], &'static str); 2] {
    [(tools("Finds letters.", 10), "description"), (tools("Finds notes.", 11), NESTED)]
}

#[test]
fn a_change_within_a_run() {
    for (era, (changed, field)) in ERAS.into_iter().flat_map(|era| changes().map(|it| (era, it))) {
        let world = world();
        offer(&world, &original());
        let mut server = Scripted::start(&world, era, DENY);
        assert_eq!(server.names("tools"), json!(["say", "search"]));
        server.call("search").ok();

        server.change_to(&changed);
        let reply = server.call("search");
        assert_eq!(refusal(&reply)["rule"], "changed");
        assert_contains(&reply.text(), "mcpbox tools diff notes search");
        assert_contains(&reply.text(), "mcpbox tools approve notes search");
        assert_eq!(server.names("tools"), json!(["say"]));
        assert_eq!(called(&world), json!(["search", "say"]));

        assert_contains(&world.run(&["tools", "diff", "notes", "search"]).success().stdout, field);
        world.run(&["tools", "approve", "notes", "search"]).success();
        if era == Era::Legacy {
            server.session.receive(|it| it["method"] == "notifications/tools/list_changed");
        }
        server.call("search").ok();
        assert_eq!(server.names("tools"), json!(["say", "search"]));
        server.finish();
        assert_eq!(called(&world), json!(["search", "say", "search"]));
        assert_eq!(each(world.log().with("type", "tool_changed"), "fields"), json!([[field]]));
    }
}

#[test]
fn a_change_across_runs_when_the_client_never_lists() {
    for (era, (changed, _)) in ERAS.into_iter().flat_map(|era| changes().map(|it| (era, it))) {
        let world = world();
        let run = |tools: &[Value], status: &str| {
            offer(&world, tools);
            let mut server = Scripted::start(&world, era, DENY);
            let reply = server.call("search");
            server.call("say").ok();
            server.finish();
            assert_eq!(each(world.log().with("tool", "search").pop(), "status"), json!([status]));
            reply
        };
        run(&original(), "new").ok();
        let mut listings = received(&world);
        listings.retain(|message| message["method"] == "tools/list");
        assert_eq!(listings.len(), 1);
        let version = &listings[0]["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"];
        assert_eq!(version.is_string(), era == Era::Modern);

        for _ in 0..2 {
            assert_eq!(refusal(&run(&changed, "changed"))["rule"], "changed");
            assert_eq!(called(&world), json!(["say"]));
        }
        world.run(&["tools", "approve", "--all"]).success();
        run(&changed, "unchanged").ok();
        assert_eq!(called(&world), json!(["search", "say"]));
    }
}

#[test]
fn the_order_of_keys_is_no_change() {
    let world = world();
    offer(&world, &original());
    let mut server = Scripted::start(&world, Era::Legacy, "");
    server.call("search").ok();
    server.change_to(
        &original().map(|tool| {
            Value::Object(tool.as_object().unwrap().clone().into_iter().rev().collect())
        }),
    );
    server.call("search").ok();
    server.finish();
    assert!(world.log().with("type", "tool_changed").is_empty());
}

#[test]
fn on_change_warn_lets_the_call_through() {
    let world = world();
    offer(&world, &original());
    let mut server = Scripted::start(&world, Era::Legacy, "on_change = 'warn'");
    server.call("search").ok();
    server.change_to(&changes()[0].0);
    server.call("search").ok();
    assert_eq!(server.names("tools"), json!(["say", "search"]));
    assert_contains(&server.finish().stderr, "its definition has changed");
    assert_eq!(each(world.log().with("type", "tool_changed"), "verdict"), json!(["warned"]));
}
