//! Actions, rates and the other keys that govern tools.

mod common;

use std::time::{Duration, Instant};

use fastrand::Rng;
use mcpbox_policy::Action::{Allow, Ask, Deny, Warn};
use mcpbox_policy::{Hints, OnFinding, OnLowTrust, Permission, Policy, ToolCall, ToolRules};

fn policy(body: &str) -> Policy {
    common::read(format!("version = 1\n{body}"), &[]).unwrap()
}

fn rules(body: &str) -> ToolRules {
    ToolRules::new(&policy(body))
}

fn rule(name: &str, when: &str, action: &str, priority: i8) -> String {
    format!("[[rules]]\nname='{name}'\nwhen=\"{when}\"\naction='{action}'\npriority={priority}\n")
}

fn call<'a>(tool: &'a str, args: &'a str) -> ToolCall<'a> {
    let hints = Hints::default();
    ToolCall { tool, is_tool: true, args, server: "s", identity: None, trust: 800, hints }
}

#[test]
fn top_level_keys_are_read_and_overridden() {
    assert!(policy("extends = 'strict'").read_only.unwrap().value);
    assert_eq!(policy("extends = 'permissive'").on_finding.unwrap().value, OnFinding::Warn);
    let own = policy(
        "extends = 'strict'\nread_only = false\nsampling = 'deny'\nelicitation = 'allow'\n\
         on_low_trust = 'withhold_secrets'",
    );
    assert_eq!(ToolRules::new(&own).decide(&call("write_file", "{}")), None);
    assert_eq!(own.sampling.unwrap().value, Permission::Deny);
    assert_eq!(own.elicitation.unwrap().value, Permission::Allow);
    assert_eq!(own.on_low_trust.unwrap().value, OnLowTrust::WithholdSecrets);
    for (body, expected) in [
        ("read_only = 'true'", "without quotes"),
        ("tools.a.accept = ['lookalike']", "`look_alike`"),
        ("server.redact = false", "[tools.NAME]"),
        ("server.checkout = true", "[tools.NAME]"),
        ("redact = false", "in quotes"),
        ("source = ['notes']", "`npm:NAME`"),
    ] {
        let errors = common::read(format!("version = 1\n{body}"), &[]).unwrap_err();
        assert!(errors[0].problem.help.contains(expected), "{errors:?}");
    }
}

#[test]
fn a_source_is_not_inherited_and_a_checkout_is() {
    let base = ("/conf/base.toml", "version = 1\nsource = ['pypi:b']\ntools.a.checkout = true");
    let read = |body| common::read(format!("version = 1\nextends = 'base.toml'\n{body}"), &[base]);
    assert_eq!(read("").unwrap().source, []);
    let own = read("source = ['npm:@a/b', '~/s.py']\nother_tools.checkout = false").unwrap();
    let sources: Vec<_> = own.source.iter().map(|source| &*source.value).collect();
    assert_eq!(sources, ["npm:@a/b", "/home/u/s.py"]);
    assert_eq!(Vec::from_iter(own.sections.iter().map(|it| it.checkout)), [true, false]);
}

#[test]
fn the_strictest_of_the_sections_and_the_first_rule_wins() {
    let rules = rules(
        &[
            "tools.'a*'.action = 'warn'\ntools.ab.action = 'ask'\ntools.plain.read = []\n\
             other_tools.action = 'deny'\n",
            &rule("low", "args.n > 0", "deny", -1),
            &rule("first", "args.n > 1", "allow", 0),
            &rule("second", "args.n > 1", "deny", 0),
            &rule("high", "args.n > 2", "ask", 1),
        ]
        .concat(),
    );
    for (tool, n, expected) in [
        ("plain", 0, None),
        ("plain", 1, Some((Deny, "low"))),
        ("plain", 2, Some((Allow, "first"))),
        ("plain", 3, Some((Ask, "high"))),
        ("a", 2, Some((Warn, "/conf/p.toml:2"))),
        ("a", 3, Some((Ask, "high"))),
        ("ab", 0, Some((Ask, "/conf/p.toml:3"))),
        ("unnamed", 2, Some((Deny, "/conf/p.toml:5"))),
    ] {
        let ruling = rules.decide(&call(tool, &format!("{{\"n\":{n}}}")));
        assert_eq!(ruling.as_ref().map(|r| (r.action, &*r.rule)), expected, "{tool} {n}");
    }
}

#[test]
fn a_tool_is_hidden_only_if_every_call_is_denied() {
    let hidden = |body: &[String]| rules(&body.concat()).hides("a", Hints::default()).is_some();
    let deny = rule("d", "tool.startsWith('a') || args.x", "deny", 0);
    assert!(hidden(&[rule("e", "args.x", "deny", 1), deny.clone()]));
    assert!(hidden(&[rule("e", "args.x && tool == 'b'", "allow", 1), deny.clone()]));
    assert!(!hidden(&[rule("e", "args.x", "allow", 1), deny]));

    let terms = ["tool == 'a'", "tool == 'b'", "args.x", "!has(args.x)", "trust < 500", "tool > 1"];
    let mut seen = 0;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut pick = |of: &[&'static str]| of[rng.usize(..of.len())];
        let body = ["p", "q", "r"].map(|name| {
            let when = [pick(&terms), pick(&["&&", "||"]), pick(&terms)].join(" ");
            rule(name, &when, pick(&["allow", "ask", "deny"]), 0)
        });
        if hidden(&body) {
            seen += 1;
            let rules = rules(&body.concat());
            for args in ["{}", r#"{"x":true}"#, r#"{"x":false}"#, r#"{"x":1}"#, "["] {
                for trust in [0, 800] {
                    let ruling = rules.decide(&ToolCall { trust, ..call("a", args) });
                    assert_eq!(ruling.map(|r| r.action), Some(Deny), "{body:?} {args}");
                }
            }
        }
    }
    assert!(seen > 20, "{seen}");
}

#[test]
fn read_only_judges_names_and_annotations_only_narrow() {
    let rules = rules("extends = 'strict'\ntools.'*'.action = 'allow'");
    let refused = |tool: &str, read_only, destructive| {
        let hints = Hints { read_only, destructive };
        let denied = rules.decide(&ToolCall { hints, ..call(tool, "{}") }).unwrap().action == Deny;
        assert_eq!(rules.hides(tool, hints).is_some(), denied);
        denied
    };
    let writes = "write_file deleteItem fs.move git-commit HTTPDelete DROP_TABLE writefile rm \
        get_or_create search_replace list_append run_query update_list mark_read s3PutObject";
    for tool in writes.split(' ') {
        assert!(refused(tool, Some(true), Some(false)), "{tool}");
    }
    let reads = "get_commit list_updates git_log getUpdate show_create_table commit_list settings \
        list_merge_requests list_deleted_items address_lookup read_file created_at é";
    for tool in reads.split(' ') {
        assert!(!refused(tool, None, None), "{tool}");
        assert!(refused(tool, Some(false), None) && refused(tool, Some(true), Some(true)));
    }
    let hints = Hints { read_only: Some(false), destructive: None };
    let resource = ToolCall { is_tool: false, hints, ..call("resources/read", "{}") };
    assert_eq!(rules.decide(&resource).unwrap().action, Allow);
}

#[test]
fn redaction_and_findings_are_set_per_tool() {
    let rules =
        rules("[tools.'a*']\nredact = false\naccept = ['custom']\n[tools.ab]\nredact = true");
    assert_eq!(["a", "ab", "b"].map(|tool| rules.redacts(tool)), [false, true, true]);
    assert!(rules.accepts("ab", "custom"));
    assert!(!rules.accepts("b", "custom") && !rules.accepts("a", "exfiltration"));
}

#[test]
fn every_rate_holds_and_a_refused_call_does_not_count() {
    let mut rules = rules("tools.'*'.rate = '2/min'\ntools.a.rate = '1/s'");
    let start = Instant::now();
    let mut wait = |tool, ms| {
        let refusal = rules.admit(tool, start + Duration::from_millis(ms)).err();
        refusal.map(|refusal| refusal.retry_after.as_millis())
    };
    let waits = [0, 400, 1000, 1500, 60_000, 60_500].map(|ms| wait("a", ms));
    assert_eq!(waits, [None, Some(600), None, Some(58_500), None, Some(500)]);
    assert_eq!(wait("b", 60_500), None);
}

#[test]
fn no_window_ever_holds_more_than_the_rate() {
    let second = Duration::from_secs(1);
    for (seed, limit) in (0..).zip([1, 7, 256, 257, 2000]) {
        let (mut rng, mut now) = (Rng::with_seed(seed), Instant::now());
        let mut rules = rules(&format!("other_tools.rate = '{limit}/s'"));
        let slack = if limit > 256 { second / 256 } else { Duration::ZERO };
        let mut admitted: Vec<Instant> = Vec::new();
        for _ in 0..10_000 {
            now += Duration::from_micros(rng.u64(..1_000_000 / limit as u64));
            let within = |span| admitted.len() - admitted.partition_point(|&at| at + span <= now);
            if let Err(refusal) = rules.admit("a", now) {
                assert!(within(second + slack) >= limit, "{limit}");
                now += refusal.retry_after;
                rules.admit("a", now).unwrap();
            } else {
                assert!(within(second) < limit, "{limit}");
            }
            admitted.push(now);
        }
    }
}

#[test]
fn a_flood_of_names_resets_no_limit() {
    let (mut rules, now) = (rules("other_tools.rate = '1/min'"), Instant::now());
    assert!((0..10_000).all(|n| rules.admit(&n.to_string(), now).is_ok()));
    assert!(rules.admit("new", now).unwrap_err().reason.contains("too many different tools"));
    assert!(rules.admit("0", now).unwrap_err().reason.contains("1 call a minute"));
    assert_eq!(rules.admit("new", now + Duration::from_secs(60)), Ok(()));
}
