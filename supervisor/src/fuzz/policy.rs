//! Policy files, host patterns, and the URLs that calls name.

use std::path::Path;

use mcpbox_decide::net::{self, Endpoint, HostPattern};
use mcpbox_policy::{
    Action, Anchors, Diagnostic, Hints, NoFiles, Policy, Source, TargetHost, ToolCall, ToolRules,
    builtin, read_policy,
};

use super::{Target, inputs};

const EXAMPLE: &str = r#"version = 1
extends = "strict"
[server]
read = ["~/a", "${args}"]
connect = ["*.a.test:443", "unix:/run/a"]
deny = ["~/a/.env"]
[tools."get_*"]
write = [{ arg = "a.b", under = ["~/w"] }]
rate = "30/min"
[[rules]]
name = "r"
when = 'tool == "t" && args.force == true'
action = "deny"
priority = 1
"#;

pub const POLICY: Target = Target {
    name: "policy",
    seeds: |_| {
        let built_in = builtin::names().filter_map(builtin::get).map(|it| it.text().to_owned());
        inputs(built_in.chain([EXAMPLE.into()]))
    },
    run: |input, _| {
        let Ok(text) = mcpbox_base::file::decode("p.toml", input) else { return };
        let policy = read(&text);
        if let Err(errors) = &policy {
            assert!(!errors.is_empty());
            let shown = crate::policy_file::Invalid(errors.clone()).to_string();
            assert!(!shown.contains(['\x1b', '\r', '\0']), "{shown:?}");
        }
    },
};

fn read(text: &str) -> Result<Policy, Vec<Diagnostic>> {
    let source = Source::new(Path::new("/conf/p.toml"), text.into());
    read_policy(source, Path::new("/home/u"), &mut NoFiles).map(|(policy, _)| policy)
}

/// A condition in CEL, a line feed, and a call's arguments.
pub const RULES: Target = Target {
    name: "rules",
    seeds: |_| {
        let conditions = [
            r#"tool == "t" && args.force == true || trust < 500"#,
            r#"args.path.startsWith("/w") ? size(args.list) > 1 : !has(args.a.b)"#,
            r#"args.list.exists(x, x in [1, 2.5, "a"]) && args["n"] * 2 - 1 >= -3 % 2"#,
            r#"server.matches("^s.*") && identity != null && int("1") == 1u"#,
        ];
        let args = r#"{"force":true,"path":"/w/\u00e9","list":[1,"a"],"n":7,"a":{"b":null}}"#;
        inputs(conditions.map(|condition| format!("{condition}\n{args}")))
    },
    run: |input, _| {
        let text = String::from_utf8_lossy(input);
        let (condition, args) = text.split_once('\n').unwrap_or((&text, ""));
        let rules = |action: &str| {
            let when = serde_json::Value::from(condition);
            let rule = format!("name = 'r'\nwhen = {when}\naction = '{action}'");
            let policy = read(&format!("version = 1\n[[rules]]\n{rule}"));
            policy.ok().map(|policy| ToolRules::new(&policy))
        };
        let Some(denying) = rules("deny") else { return };
        let (hints, identity) = (Hints::default(), Some("agent"));
        let call =
            ToolCall { tool: "t", is_tool: true, args, server: "s", identity, trust: 800, hints };
        let ruling = denying.decide(&call).map(|ruling| ruling.action);
        assert!(matches!(ruling, None | Some(Action::Deny)));
        assert!(denying.hides("t", hints).is_none() || ruling.is_some(), "hidden, yet allowed");
        let warning = rules("warn").expect("the same condition").decide(&call);
        assert_eq!(warning.is_some(), ruling.is_some(), "the action changes what matches");
    },
};

/// A pattern, a line feed, and an argument.
pub const HOSTS: Target = Target {
    name: "hosts",
    seeds: |_| {
        inputs([
            "*.a.test:443\nhttps://u:p@b.a.test./x?y#z",
            "bücher.test:80-90\nBÜCHER.test:81",
            "192.0.2.0/24:*\nhttp://0xc0.0.2.1",
            "[2001:db8::/32]:22\nssh://[2001:db8::1]:22",
            "public\n::ffff:192.0.2.1",
            "unix:@name\n",
            "8080\n",
        ])
    },
    run: |input, _| {
        let text = String::from_utf8_lossy(input);
        let (pattern, argument) = text.split_once('\n').unwrap_or((&text, ""));
        let anchors = Anchors { home: Path::new("/home/u"), folder: Path::new("/conf") };
        let target = mcpbox_policy::Target::parse(argument);
        if let Some(mcpbox_policy::Target { host: TargetHost::Name(name), .. }) = &target {
            assert!(name.bytes().all(|it| it.is_ascii_graphic() && !it.is_ascii_uppercase()));
        }
        assert!(!mcpbox_policy::parse_listen(pattern, anchors).is_ok_and(|all| all.is_empty()));
        let Ok(under @ Endpoint::Inet { .. }) = &mcpbox_policy::parse_connect(pattern, anchors)
        else {
            return;
        };
        assert_eq!(
            mcpbox_policy::parse_connect(&under.to_string(), anchors).ok().as_ref(),
            Some(under)
        );
        if let Some(permit) = target.and_then(|target| target.under(under, &"rule".into())) {
            assert!(covers(under, &permit.endpoint), "{} is not under {under}", permit.endpoint);
        }
    },
};

fn covers(wide: &Endpoint, narrow: &Endpoint) -> bool {
    use HostPattern::{Addresses, Any, Name, Public, Subdomains};
    let (Endpoint::Inet { host, ports }, Endpoint::Inet { host: one, ports: few }) = (wide, narrow)
    else {
        return false;
    };
    let has_host = match (host, one) {
        (Any, Name(_) | Addresses(_)) | (Public, Name(_)) => true,
        (Public, Addresses(one)) => net::is_public(one.addr()),
        (Name(name), Name(one)) => name == one,
        (Subdomains(parent), Name(one)) => one.ends_with(&format!(".{parent}")),
        (Addresses(range), Addresses(one)) => range.contains(one),
        _ => false,
    };
    has_host && ports.contains(few.start()) && ports.contains(few.end())
}
