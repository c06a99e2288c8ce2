//! Unusual lists, and what mcpbox adds to a result, through `call` and `serve`.

use mcpbox_testkit::{Exit, Value, assert_contains, json};

use crate::stage::{Stage, tools};

const NAMES: [&str; 6] = ["repo/list", "ns:get", "two words", "検索", "it's \"so\"", "any*"];

#[test]
fn any_name_can_be_listed_and_called() {
    let stage = Stage::new();
    stage.add("a", json!({ "tools": NAMES }));
    let (mut session, mut compact) = (stage.serve(&[]), stage.serve(&["--compact"]));
    let listed = tools(&mut session);
    for name in NAMES.map(|name| format!("a__{name}")) {
        assert!(listed.contains(&name), "{name} is not in {listed:?}");
        session.call(&name, json!({})).ok();
        let described = compact.call("get_tool", json!({ "name": name }));
        let usage = described.ok()["structuredContent"]["cliUsage"].as_str().unwrap();
        let script = usage.replacen("mcpbox", "\"$0\"", 1);
        Exit::of(stage.world.command("sh").args(["-c", &script]).arg(&stage.world.mcpbox))
            .success();
    }
    assert_eq!(stage.called("a"), NAMES.map(|name| [name; 2]).concat());

    let rules = stage.world.run(&["tools", "permissions"]).success().stdout;
    assert_contains(&rules, "Bash(mcpbox call a__repo/list:*)");
    assert_contains(&rules, "Bash(mcpbox call 'a__two words':*)");
    assert!(!rules.contains("any*"), "{rules}");
}

#[test]
fn an_empty_cursor_ends_a_list() {
    let stage = Stage::new();
    stage.add("a", json!({ "empty_cursor": true }));
    let listed = stage.serve(&[]).request("tools/list", json!({}));
    assert_eq!(listed.ok()["tools"][0]["name"], "a__echo");
    assert_eq!(listed.ok()["nextCursor"], Value::Null);
    assert_eq!(stage.received("a", "tools/list").len(), 1);
    stage.call("a__release", json!({})).success();
}

#[test]
fn a_long_name_is_cut_to_what_clients_accept_and_can_be_called() {
    let (stage, names) = (Stage::new(), ["read", "write"].map(|end| "x".repeat(70) + end));
    stage.add("a", json!({ "tools": names }));
    let mut listed = tools(&mut stage.serve(&[]));
    listed.retain(|name| name.starts_with("a__x"));
    assert_eq!(Vec::from_iter(listed.iter().map(String::len)), [64, 64]);

    // A client may keep the names from an earlier run.
    let mut later = stage.serve(&[]);
    listed.iter().for_each(|name| _ = later.call(name, json!({})).ok());
    assert_eq!(stage.called("a"), names);
}
