//! Tool rules, as the official SDKs' clients meet them.

use mcpbox_testkit::{Value, assert_contains, for_each_user, json};

use crate::sdk::{Client, Plan, mark, marks, write_file};
use crate::{each, refusal, text, world};

const ACTIONS: &str = r#"tools.get_plain.action = "allow"
tools.get_loud.action = "warn"
tools."drop_*".action = "deny"
tools.get_often.rate = "2/hour""#;

#[test]
fn actions_globs_and_rates() {
    for client in [Client::PythonLegacy, Client::PythonModern] {
        let world = world();
        let steps = [
            mark("get_plain", "allowed"),
            mark("get_loud", "warned"),
            mark("drop_one", "one"),
            mark("drop_all", "all"),
            mark("get_often", "first"),
            mark("get_often", "second"),
            mark("get_often", "third"),
            mark("push", "unruled"),
        ];
        let report = Plan::new(client, ACTIONS).run(&world, &steps);
        assert_eq!(marks(&world), ["allowed", "first", "second", "unruled", "warned"]);
        assert!(report.lists("get_loud") && !report.lists("drop_one") && !report.lists("drop_all"));
        assert_contains(&report.stderr, "warning: get_loud was called");
        assert_eq!(report.outcomes[0].text(), "done");

        let facts = refusal(&report.outcomes[2]);
        assert_eq!((text(&facts["server"]), text(&facts["tool"])), ("marks", "drop_one"));
        assert_eq!(facts["policy"], json!(world.path("policy.toml")));
        assert_eq!(facts["trust"], 792);
        assert_contains(text(&facts["rule"]), "policy.toml:4");
        for part in [text(&facts["reason"]), text(&facts["rule"]), "trust 792"] {
            assert_contains(&report.outcomes[2].text(), part);
        }

        let wait = refusal(&report.outcomes[6])["retry_after_ms"].as_u64().unwrap();
        assert!((3_000_000..=3_600_001).contains(&wait), "{wait}");
        assert_contains(&report.outcomes[6].text(), "Retry in 3");

        let log = world.log();
        let verdicts =
            json!(["allowed", "warned", "blocked", "blocked", null, null, "blocked", null]);
        assert_eq!(each(log.with("type", "call"), "verdict"), verdicts);
        assert_eq!(log.with("outcome", "refused").len(), 3);
    }
}

const CONDITIONS: &str = r#"rules = [
  { name = "no-force", when = 'tool == "push" && args.force == true', action = "deny", priority = 1 },
  { name = "drafts", when = 'tool == "push" && args.mark.startsWith("draft")', action = "allow", priority = 2 },
  { name = "small", when = 'args.size > 10', action = "deny" },
  { name = "interns", when = 'identity == "intern" && server == "marks" && args.mark == "intern"', action = "deny" },
  { name = "admins", when = 'identity == "admin"', action = "deny" },
  { name = "trusted", when = 'tool == "get_loud" && trust < 800', action = "deny" },
]"#;

#[test]
fn conditions() {
    let world = world();
    let push = |arguments: Value| json!({ "tool": "push", "arguments": arguments });
    let steps = [
        mark("get_loud", "trusted"),
        push(json!({ "mark": "absent" })),
        push(json!({ "mark": "gentle", "force": false, "size": 10 })),
        push(json!({ "mark": "draft", "force": true })),
        json!({ "tool": "get_plain", "arguments": { "mark": "other", "force": true } }),
        push(json!({ "mark": "forced", "force": true })),
        push(json!({ "mark": "large", "size": 11 })),
        push(json!({ "mark": "mistyped", "size": "11" })),
        mark("get_plain", "intern"),
        mark("get_loud", "distrusted"),
    ];
    let plan =
        Plan { flags: &["--identity", "intern"], ..Plan::new(Client::PythonModern, CONDITIONS) };
    let report = plan.run(&world, &steps);
    assert_eq!(marks(&world), ["absent", "draft", "gentle", "other", "trusted"]);
    let rules = each(report.outcomes[5..].iter().map(refusal), "rule");
    assert_eq!(rules, json!(["no-force", "small", "small", "interns", "trusted"]));
    assert_contains(&report.outcomes[7].text(), "cannot be evaluated because");
    assert!(report.lists("push"));
}

#[test]
fn a_refusal_as_an_error() {
    let policy = r#"refusal = "error"
rules = [{ name = "no-logs", when = 'args.path.endsWith(".log")', action = "deny" }]"#;
    for_each_user(|world| {
        let steps = [write_file(world, "a.log"), write_file(world, "a.txt")];
        let report = Plan::new(Client::TypeScript, policy).run(world, &steps);
        assert_eq!(marks(world), ["a.txt"]);
        let error = &report.outcomes[0].0["error"];
        assert_eq!(error["code"], -32001);
        assert_contains(text(&error["message"]), "mcpbox refused the call to write_file");
        let facts = &error["data"]["mcpbox"];
        assert_eq!((&facts["rule"], &facts["trust"]), (&json!("no-logs"), &json!(790)));
        assert_eq!(facts["policy"], json!(world.path("policy.toml")));
    });
}

#[test]
fn strict_refuses_what_writes_and_annotations_only_narrow() {
    let world = world();
    let tools = ["get_plain", "push", "get_destructive", "write_harmless"];
    let steps = tools.map(|tool| mark(tool, tool));
    let report = Plan::new(Client::PythonModern, "extends = 'strict'").run(&world, &steps);
    assert_eq!(marks(&world), ["get_plain"]);
    assert_eq!(tools.map(|tool| report.lists(tool)), [true, false, false, false]);
    for (outcome, why) in report.outcomes[1..].iter().zip(["`push`", "destructive", "`write`"]) {
        assert_contains(text(&refusal(outcome)["reason"]), why);
    }
}

#[test]
fn strict_leaves_the_filesystem_server_its_reading_tools() {
    let world = world();
    let note = world.write("project/note", "kept");
    let read = json!({ "tool": "read_text_file", "arguments": { "path": note } });
    let steps = [write_file(&world, "note"), read];
    let report = Plan::new(Client::TypeScript, "extends = 'strict'").run(&world, &steps);
    refusal(&report.outcomes[0]);
    assert_eq!(report.outcomes[1].text(), "kept");
    for tool in ["write_file", "edit_file", "move_file", "create_directory"] {
        assert!(!report.lists(tool), "{tool}");
    }
    assert!(report.lists("list_directory") && report.lists("search_files"));
}

#[test]
fn audit_mode_records_what_it_would_refuse() {
    let world = world();
    let policy = format!("mode = 'audit'\n{ACTIONS}\ntools.get_asked.action = 'ask'");
    let tools = ["drop_one", "get_asked", "get_often", "get_often", "get_often"];
    let names = ["a", "b", "c", "d", "e"];
    let steps: Vec<_> = tools.iter().zip(names).map(|(tool, name)| mark(tool, name)).collect();
    let report = Plan::new(Client::PythonModern, &policy).run(&world, &steps);
    assert_eq!(marks(&world), names);
    assert!(report.lists("drop_one"));
    assert_eq!(report.outcomes[1].0["questions"], json!([]));
    let verdicts = each(world.log().with("type", "call"), "verdict");
    assert_eq!(verdicts, json!(["audited", "audited", null, null, "audited"]));
}

#[test]
fn the_footer_ends_each_result() {
    let world = world();
    let flags = &["--footer", "--identity", "reviewer"];
    let plan = Plan { flags, ..Plan::new(Client::PythonModern, ACTIONS) };
    let report = plan.run(&world, &[mark("get_plain", "allowed"), mark("drop_one", "denied")]);
    assert_eq!(marks(&world), ["allowed"]);
    let gate = format!("gate {}", text(&world.log().start()["gate"]));
    for (outcome, score) in report.outcomes.iter().zip([801, 791]) {
        let blocks = outcome.0["result"]["content"].as_array().unwrap();
        assert_eq!(blocks.len(), 2, "{blocks:?}");
        let start = format!("mcpbox: trust {score}/1000; identity reviewer; policy ");
        for part in [&*start, "policy.toml", &gate] {
            assert_contains(text(&blocks[1]["text"]), part);
        }
    }
}
