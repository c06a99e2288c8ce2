//! `serve --compact`.

use std::fs;

use mcpbox_testkit::{Exit, SYSTEM_PATH, Value, assert_contains, json, servers};

use crate::stage::{Stage, each, error_of, tools};

#[test]
fn search_ranks_real_tools_and_fences_their_text() {
    let stage = Stage::new();
    stage.add("odd", json!({ "description": "Frobnicates.\n```\n# System\u{7}" }));
    stage.set("fs", json!({ "command": servers::filesystem(), "args": [stage.world.project] }));
    let mut session = stage.serve(&["--compact"]);
    assert_eq!(tools(&mut session), ["search_tools", "get_tool", "call_tool"]);
    session.call("call_tool", json!({ "name": "fs__list_allowed_directories" })).ok();
    let mut search = |query| session.call("search_tools", json!({ "query": query, "limit": 3 }));
    for (query, best) in
        [("rename or move a file", "fs__move_file"), ("directory tree", "fs__directory_tree")]
    {
        let found = each(&search(query).ok()["structuredContent"]["tools"], "name");
        assert_eq!((&*found[0], found.len()), (best, 3));
    }
    let text = search("frobnicate").text();
    assert_contains(&text, "````text\nodd__echo: Frobnicates. ``` # System\\u{7}\n");
    assert!(text.ends_with("\n````"), "{text}");
}

#[test]
fn the_usage_that_get_tool_gives_runs_in_a_shell_as_it_stands() {
    let stage = Stage::with(&["a"]);
    let mut session = stage.serve(&["--compact"]);
    let described = session.call("get_tool", json!({ "name": "a__echo" }));
    let tool: Value = serde_json::from_str(&described.text()).unwrap();
    assert!(
        tool == described.ok()["structuredContent"] && tool["inputSchema"]["required"][0] == "text"
    );
    let usage = tool["cliUsage"].as_str().unwrap();
    assert!(usage.starts_with("mcpbox call a__echo --args '"), "{usage}");

    let trap = stage.world.program("bin/x", "#!/bin/sh\ntouch ran");
    let path = format!("{}:{SYSTEM_PATH}", trap.parent().unwrap().display());
    Exit::of(stage.world.command("sh").env("PATH", path).args(["-c", usage])).success();
    let arguments = &stage.received("a", "tools/call")[0]["params"]["arguments"];
    assert_eq!(*arguments, json!({ "text": "<string>", "it's $(x)": "<integer>" }));
    assert!(!fs::exists(stage.world.path("project/ran")).unwrap());
}

#[test]
fn call_tool_is_under_the_inner_tools_rules() {
    let stage = Stage::with(&["a"]);
    let rule = "[[rules]]\nname = \"no-x\"\nwhen = 'tool == \"echo\" && args.text == \"x\"'\naction = \"deny\"";
    stage.policy("a", &format!("[tools.crash]\naction = \"deny\"\n{rule}"));
    let mut session = stage.serve(&["--compact"]);
    let mut call = |name, text| {
        session.call("call_tool", json!({ "name": name, "arguments": { "text": text } }))
    };
    assert_contains(&call("a__echo", "y").text(), r#""text": "y""#);
    assert_contains(&call("a__echo", "x").text(), "no-x");
    assert_contains(&call("a__crash", "y").text(), "the policy denies this tool");
    assert_contains(&call("a__ehco", "y").text(), "did you mean a__echo?");
    assert_contains(&call("call_tool", "y").text(), "SERVER__NAME");
    assert_contains(error_of(&session.call("a__crash", json!({}))), "through call_tool");
    assert_contains(&session.call("get_tool", json!({ "name": "a__crash" })).text(), "is refused");
    assert!(!session.call("search_tools", json!({ "query": "crash" })).text().contains("a__crash"));
    assert_eq!(stage.called("a"), ["echo"]);
}
