//! Names, pages and lengths in a server's lists.

use mcpbox_testkit::{Value, assert_contains, json};

use crate::scripted::{Era, Scripted, called, offer, offer_say, script};
use crate::{refusal, text, tool, world};

#[test]
fn invalid_and_repeated_names_are_dropped() {
    let world = world();
    let (longest, too_long) = ("a".repeat(128), "a".repeat(129));
    let valid = [
        "say",
        "a b",
        "a/b",
        "ns:get",
        "\u{43f}\u{43e}\u{438}\u{441}\u{43a}",
        "\u{691c}\u{7d22}",
        &longest,
    ];
    let invalid = ["", "a\nb", "a\u{202e}b", "resources/read", &too_long, "say"];
    let tools = valid.iter().chain(&invalid).map(|name| tool(name, "Says something."));
    offer(&world, &tools.collect::<Vec<_>>());
    let mut server = Scripted::start(&world, Era::Legacy, "");
    assert_eq!(server.names("tools"), json!(valid));
    assert_contains(&server.call("say").text(), "left an entry out of this server's tools");
    assert_eq!(refusal(&server.call("resources/read"))["rule"], "tool-name");
    valid[1..].iter().for_each(|name| assert_eq!(server.call(name).text(), "done"));
    server.finish();
    assert_eq!(called(&world), json!(valid));
    assert_eq!(world.log().with("category", "hygiene").len(), invalid.len());
}

#[test]
fn an_empty_cursor_ends_a_list() {
    let world = world();
    script(&world, json!({ "tools/list": { "tools": [tool("say", "Says.")], "nextCursor": "" } }));
    let mut server = Scripted::start(&world, Era::Legacy, "");
    assert_eq!(server.call("say").text(), "done");
    assert_eq!(server.names("tools"), json!(["say"]));
    server.finish();
}

/// Follows a list until it fails, and gives how many pages came and the error.
fn follow(server: &mut Scripted<'_>, list: &str) -> (usize, String) {
    let mut params = json!({});
    for pages in 0..200 {
        let reply = server.request(&format!("{list}/list"), params).0;
        if let Some(error) = reply.get("error") {
            return (pages, text(&error["message"]).into());
        }
        params = json!({ "cursor": reply["result"]["nextCursor"] });
    }
    panic!("the list of {list} was not stopped");
}

#[test]
fn a_list_without_an_end_is_stopped() {
    let world = world();
    offer_say(&world);
    let mut server = Scripted::start(&world, Era::Legacy, "");
    server.call("say").ok();
    for (cursor, pages, why) in [("fresh", 99, "100 pages"), ("same", 1, "repeats a cursor")] {
        for list in ["tools", "prompts", "resources"] {
            script(&world, json!({ format!("{list}/list"): { list: [], "nextCursor": cursor } }));
            let (came, error) = follow(&mut server, list);
            assert_eq!(came, pages);
            assert_contains(&error, why);
        }
    }
    server.finish();

    // mcpbox's own listing stops too, and then cannot vouch for a pinned tool.
    script(&world, json!({ "tools/list": { "tools": [], "nextCursor": "fresh" } }));
    let mut server = Scripted::start(&world, Era::Modern, "");
    let reply = server.call("say");
    assert_eq!(refusal(&reply)["rule"], "unlisted");
    assert_contains(&reply.text(), "100 pages");
    offer_say(&world);
    server.call("say").ok();
    server.finish();
    assert_eq!(called(&world), json!(["say"]));
}

#[test]
fn the_number_of_tools_has_a_limit_that_is_a_setting() {
    let world = world();
    let tools: Vec<_> = (0..1001).map(|n| tool(&format!("t{n}"), "Counts.")).collect();
    offer(&world, &tools);
    let mut server = Scripted::start(&world, Era::Legacy, "");
    assert_contains(&follow(&mut server, "tools").1, "limit of 1000 tools");
    server.finish();

    world.write("home/.config/mcpbox/config.toml", "version = 1\n[limits]\ntools = 1001");
    let mut server = Scripted::start(&world, Era::Legacy, "");
    assert_eq!(server.names("tools").as_array().unwrap().len(), 1001);
    server.finish();
}

#[test]
fn listings_are_cleaned() {
    let world = world();
    let uri = |length: usize| format!("note:{}", "/".repeat(length - 5));
    let entry = |name: &str, description: &str, uri: &str| -> Value {
        json!({ "name": name, "description": description, "uri": uri })
    };
    let honest = entry("Caf\u{e9} \u{1f468}\u{200d}\u{1f467}", "\u{65e5}\u{8a18}", &uri(8192));
    let entries = [
        honest.clone(),
        entry("be\u{7}ll", "two\r\nlines", "note:1"),
        entry(&"\u{e9} ".repeat(100), &"\u{e8} ".repeat(5000), "note:2"),
        entry("far", "Too far.", &uri(8193)),
    ];
    let cleaned = [
        honest,
        entry("bell", "two\nlines", "note:1"),
        entry(&"\u{e9} ".repeat(64), &("\u{e8} ".repeat(4096) + " [cut by mcpbox]"), "note:2"),
    ];
    let results = json!({
        "resources/list": { "resources": entries }, "prompts/list": { "prompts": entries[..3] },
    });
    script(&world, results);
    let mut server = Scripted::start(&world, Era::Legacy, "");
    for list in ["resources", "prompts"] {
        assert_eq!(server.request(&format!("{list}/list"), json!({})).ok()[list], json!(cleaned));
    }
    server.finish();
    assert_contains(text(&world.log().with("category", "hygiene")[0]["detail"]), "8192");
}
