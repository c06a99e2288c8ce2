//! Decisions on the network, from grants as a policy writes them.

use std::path::Path;

use mcpbox_decide::net::*;
use mcpbox_policy::{Anchors, Target};

fn endpoint(text: &str) -> Endpoint {
    let anchors = Anchors { home: Path::new("/h"), folder: Path::new("/w") };
    mcpbox_policy::parse_connect(text, anchors).unwrap()
}

fn rules(grants: &[&str], private_ranges: &[&str]) -> NetRules {
    let permit =
        |text: &&str| Permit { endpoint: endpoint(text), usage: Usage::Connect, rule: "ok".into() };
    let private_ranges = private_ranges.iter().map(|range| range.parse().unwrap()).collect();
    NetRules { permits: grants.iter().map(permit).collect(), private_ranges, ..NetRules::default() }
}

fn connect(rules: &NetRules, name: Option<&str>, to: &str) -> String {
    rules.decide(Request::Connect { name, to: to.parse().unwrap() }, []).rule().to_owned()
}

#[test]
fn a_wildcard_covers_subdomains_only() {
    let rules = rules(&["*.example.com:443"], &[]);
    let resolve = |name| rules.decide(Request::Resolve(name), []).rule().to_owned();
    assert_eq!([resolve("a.example.com"), resolve("a.b.example.com")], ["ok", "ok"]);
    for name in ["example.com", "badexample.com", ".example.com", "a.example.com.evil.test"] {
        assert_eq!(resolve(name), "no-grant", "{name}");
    }
}

#[test]
fn a_name_grants_its_own_addresses_on_its_own_port() {
    let rules = rules(&["a.test:443", "10.0.0.0/8:5432"], &["192.168.1.0/24"]);
    for (name, to, expected) in [
        (Some("a.test"), "203.0.113.1:443", "ok"),
        (Some("a.test"), "203.0.113.1:80", "no-grant"),
        (Some("b.test"), "203.0.113.1:443", "no-grant"),
        (None, "203.0.113.1:443", "no-grant"),
        (Some("a.test"), "127.0.0.1:443", "private-address"),
        (Some("a.test"), "[::ffff:10.0.0.1]:443", "private-address"),
        (Some("a.test"), "[64:ff9b::a00:1]:443", "private-address"),
        (Some("a.test"), "192.168.1.9:443", "ok"),
        (None, "192.168.1.9:443", "no-grant"),
        (None, "10.1.2.3:5432", "ok"),
        (None, "[::ffff:10.1.2.3]:5432", "ok"),
    ] {
        assert_eq!(connect(&rules, name, to), expected, "{name:?} {to}");
    }
}

#[test]
fn public_stops_at_private_addresses() {
    let rules = rules(&["public"], &[]);
    assert_eq!(connect(&rules, None, "203.0.113.1:22"), "ok");
    assert_eq!(connect(&rules, None, "169.254.169.254:80"), "no-grant");
    assert_eq!(connect(&rules, Some("rebound.test"), "127.0.0.1:80"), "private-address");
    assert_eq!(rules.decide(Request::Listen("0.0.0.0:80".parse().unwrap()), []).rule(), "no-grant");
}

#[test]
fn an_argument_is_read_as_a_client_reads_it() {
    let bound = |argument, under| {
        let permit = Target::parse(argument)?.under(&endpoint(under), &"ok".into())?;
        Some(permit.endpoint.to_string())
    };
    for (argument, under, expected) in [
        ("https://Docs.Python.org./3/", "*.python.org:443", Some("docs.python.org:443")),
        ("https://u:p@docs.python.org/", "*.python.org:443", Some("docs.python.org:443")),
        ("https://docs.python.org@evil.test/", "*.python.org:443", None),
        ("https://evil.test/docs.python.org", "*.python.org:443", None),
        ("http://docs.python.org/", "*.python.org:443", None),
        ("https://docs.python.org:8443/", "*.python.org:443", None),
        ("https://b\u{fc}cher.test/", "public", Some("xn--bcher-kva.test:443")),
        ("DB.corp.test", "*.corp.test:5432", Some("db.corp.test:5432")),
        ("db.corp.test:6000", "*.corp.test:*", Some("db.corp.test:6000")),
        ("postgres://DB.corp.test/main", "*.corp.test:5432", Some("db.corp.test:5432")),
        ("http://2130706433/", "public", None),
        ("http://[::ffff:127.0.0.1]/", "public", None),
        ("http://10.0.0.7:8080/", "10.0.0.0/8:8080", Some("10.0.0.7:8080")),
        ("file:///etc/passwd", "public", None),
        ("", "public", None),
    ] {
        assert_eq!(bound(argument, under).as_deref(), expected, "{argument}");
    }
}
