//! Secrets are masked wherever a server puts them.

use mcpbox_testkit::{Reply, Value, assert_contains, json};

use crate::scripted::{Era, Scripted, called, command, offer, offer_say};
use crate::sdk::{Client, Plan};
use crate::{each, policy, refusal, stored, text, tool, world};

const SECRET: &str = "key-q7w2m9x4k1v8z3n6b5c0r2t7";
const REGION: &str = "eu-central-1";

/// In two parts, so that no secret scanner takes this file for a leak.
fn well_known() -> String {
    ["ghp", "u8Jq2LmX4vB7nK1cR9tY5wZ3aD6fH0sGe2Pi"].join("_")
}

fn saying(text: &str) -> Value {
    let content = json!([{ "type": "text", "text": text }]);
    json!({ "reply": { "result": { "content": content, "structuredContent": { "a": [text] } } } })
}

fn first_block(reply: &Reply) -> &str {
    text(&reply.ok()["content"][0]["text"])
}

#[test]
fn a_mask_is_refused_in_a_call_to_any_server() {
    let world = world();
    offer_say(&world);
    let launch = world.exec().policy(&policy("mode = 'audit'")).flag("--name", "other");
    let mut other = launch.server(&command(&world));
    let mut server = Scripted::start(&world, Era::Legacy, "redact = 'formats'");
    let reply = server.call_with("say", saying(&well_known()));
    let edit = |mask: &str| json!({ "file": { "text": format!("port = 1\nkey = {mask}\n") } });
    let masked = edit(first_block(&reply));
    for reply in [server.call_with("say", masked.clone()), other.call("say", masked)] {
        assert_eq!(refusal(&reply)["rule"], "mask");
        assert_contains(&reply.text(), "would destroy the real value");
    }
    other.call("say", edit("[masked:example] [masked]")).ok();
    other.finish();
    server.finish();
    assert_eq!(called(&world), json!(["say", "say"]));
    assert_eq!(each(stored(&world).as_array().unwrap(), "trust"), json!([801, 801]));
}

#[test]
fn a_masked_result_still_fits_its_schema() {
    let world = world();
    let env = &[("SERVICE_TOKEN", SECRET), ("REGION", REGION)];
    let plan = Plan { env, ..Plan::new(Client::PythonModern, "") };
    // The client checks the token against the schema's pattern, and fails if it does not fit.
    let report = plan.run(&world, &[json!({ "tool": "get_account", "arguments": {} })]);
    let result = report.outcomes[0].ok();
    assert!(!result.to_string().contains(&SECRET[4..]), "{result}");
    assert_eq!(text(&result["structuredContent"]["token"]).len(), SECRET.len());
    assert_eq!(result["structuredContent"]["region"], REGION);
    assert_contains(&report.outcomes[0].text(), REGION);
}

#[test]
fn results_errors_stderr_and_the_log() {
    let world = world();
    offer(&world, &[tool("say", "Says something."), tool("reveal", "Says anything.")]);
    let launch = world.exec().policy(&policy("tools.reveal.redact = false"));
    let launch = launch.env("SERVICE_TOKEN", SECRET).env("REGION", REGION);
    let mut server = Scripted::launch(&world, Era::Legacy, launch);
    let said = "$SERVICE_TOKEN in $REGION";
    let reply = server.call_with("say", saying(said));
    let masked = first_block(&reply);
    let mask = masked.strip_suffix(&format!(" in {REGION}")).unwrap();
    assert!(mask.starts_with("[masked:") && mask.len() == "[masked:a1b2c3]".len(), "{mask}");
    assert_eq!(reply.ok()["structuredContent"]["a"], json!([masked]));
    assert_contains(&reply.text(), "masked a secret in this result (SERVICE_TOKEN)");
    let error = |text: &str| json!({ "code": 1, "message": text, "data": { "a": text } });
    let reply = server.call_with("say", json!({ "reply": { "error": error(said) } }));
    assert_eq!(reply.0["error"]["data"], error(masked)["data"]);
    assert_contains(text(&reply.0["error"]["message"]), &format!("{masked}\nmcpbox masked"));
    let well_known = well_known();
    assert_eq!(server.call_with("say", saying(&well_known)).text(), well_known);
    server.call_with("say", json!({ "stderr": said, "note": SECRET })).ok();
    assert_eq!(server.call_with("reveal", saying(said)).text(), format!("{SECRET} in {REGION}"));

    let stderr = server.finish().stderr;
    assert_contains(&stderr, &format!("[masked] in {REGION}"));
    let whole_log = world.run(&["log", "--json"]).success().stdout;
    for output in [stderr, whole_log] {
        assert!(!output.contains(SECRET) && !output.contains(&well_known), "{output}");
    }
    let log = world.log();
    let records = log.with("category", "redaction");
    assert_eq!(each(records.clone(), "tool"), json!(["say", "say", null]));
    assert_eq!(records[0]["detail"], "masked 2: SERVICE_TOKEN");
    assert_eq!(records[2]["detail"], "masked 1 on stderr: SERVICE_TOKEN");
}
