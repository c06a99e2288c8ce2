//! Secrets are masked wherever a server puts them.

use mcpbox_testkit::{assert_contains, json};

use crate::scripted::{Era, Scripted, offer};
use crate::sdk::{Client, Plan};
use crate::{each, policy, text, tool, world};

const SECRET: &str = "key-q7w2m9x4k1v8z3n6b5c0r2t7";
const REGION: &str = "eu-central-1";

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
    let (said, masked) = ("$SERVICE_TOKEN in $REGION", format!("[masked] in {REGION}"));
    let saying = |text: &str| {
        let content = json!([{ "type": "text", "text": text }]);
        json!({ "reply": { "result": { "content": content, "structuredContent": { "a": [text] } } } })
    };

    let reply = server.call_with("say", saying(said));
    assert_eq!(reply.ok(), &saying(&masked)["reply"]["result"]);
    let error = |text: &str| json!({ "code": 1, "message": text, "data": { "a": text } });
    let reply = server.call_with("say", json!({ "reply": { "error": error(said) } }));
    assert_eq!(reply.0["error"], error(&masked));
    // In two parts, so that no secret scanner takes this file for a leak.
    let well_known = ["ghp", "u8Jq2LmX4vB7nK1cR9tY5wZ3aD6fH0sGe2Pi"].join("_");
    assert_eq!(server.call_with("say", saying(&well_known)).text(), "[masked]");
    server.call_with("say", json!({ "stderr": said, "note": SECRET })).ok();
    assert_eq!(server.call_with("reveal", saying(said)).text(), format!("{SECRET} in {REGION}"));

    let stderr = server.finish().stderr;
    assert_contains(&stderr, &masked);
    let whole_log = world.run(&["log", "--json"]).success().stdout;
    for output in [stderr, whole_log] {
        assert!(!output.contains(SECRET) && !output.contains(&well_known), "{output}");
    }
    let log = world.log();
    let records = log.with("category", "redaction");
    assert_eq!(each(records.clone(), "tool"), json!(["say", "say", "say", null]));
    assert_eq!(records[0]["detail"], "masked 2: SERVICE_TOKEN");
    assert_eq!(records[3]["detail"], "masked 1 on stderr: SERVICE_TOKEN");
}
