//! What a server says and is asked, from end to end: rules, pins, the scan, redaction and trust.

mod agents;
mod asking;
mod hold;
mod lists;
mod notes;
mod pins;
mod poison;
mod redaction;
mod requests;
mod rules;
mod scripted;
mod sdk;
mod trust;

use mcpbox_testkit::{Reply, User, Value, World, json};

/// The guard is the same on every engine, so most tests need only one user.
fn world() -> World {
    World::new(User::Ordinary)
}

/// A policy under which the server can write the project, so that only the guard stops a call.
/// Its second line is the first of `keys`.
fn policy(keys: &str) -> String {
    format!(
        "version = 1\n{keys}\n[server]\nwrite = ['project']\nenv = ['SERVICE_TOKEN', 'REGION']\n"
    )
}

/// The facts of a refusal that came as a result.
#[track_caller]
fn refusal(reply: &Reply) -> &Value {
    let result = &reply.0["result"];
    let facts = &result["_meta"]["mcpbox/verdict"];
    assert!(result["isError"] == true && facts["verdict"] == "blocked", "not refused: {}", reply.0);
    facts
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not a string: {value}"))
}

/// One field of each item.
fn each<'a>(items: impl IntoIterator<Item = &'a Value>, field: &str) -> Value {
    items.into_iter().map(|item| item[field].clone()).collect()
}

/// The servers in `mcpbox tools list`.
fn stored(world: &World) -> Value {
    let listing = world.run(&["tools", "list", "--json"]).success().stdout;
    serde_json::from_str::<Value>(&listing).unwrap()["servers"].take()
}

fn tool(name: &str, description: &str) -> Value {
    json!({ "name": name, "description": description, "inputSchema": { "type": "object" } })
}
