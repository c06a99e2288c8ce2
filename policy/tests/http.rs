//! `http` rules and credentials, as they are read and matched.

use std::path::Path;

use mcpbox_policy::{HttpPath, HttpRule, NoFiles, Source, read_policy};

fn covers(rule: &str, base: &str, path: &str, value: &str) -> bool {
    let base = Vec::from_iter(base.split('/').skip(1).map(String::from));
    let rule = HttpRule::parse(&format!("GET a.test{rule}")).unwrap();
    HttpPath::parse(path).is_some_and(|it| rule.has_path(&it, &base, &|_| vec![value.into()]))
}

#[test]
fn each_kind_of_segment_covers_what_it_says() {
    for (rule, value, covered, not_covered) in [
        ("/a/", "", &["/a", "/a/", "/%61"][..], &["/", "/A", "/a/b", "//a", "/a;b"][..]),
        (
            "/a/*",
            "",
            &["/a/b"],
            &["/a", "/a//", "/a/b/c", "/a/b%2Fc", "/a/b%252Fc", "/a/b%5Cc", "/a/b%00"],
        ),
        ("/a/{*}", "", &["/a/b%2Fc"], &["/a/b/c", "/a/b%2F..%2Fc"]),
        (
            "/a/**",
            "",
            &["/a", "/a/b//c%2Fd"],
            &["/ab", "/a/../b", "/a/%2e%2e", "/a/b%2F..", "/a/..;/b"],
        ),
        ("/{n}/x", "g/p", &["/g%2Fp/x"], &["/g/p/x", "/g/x"]),
        ("/{n}", "g%2Fp", &["/g%2Fp", "/g%252Fp"], &["/g"]),
        ("/{n}", "..", &[], &["/..", "/%2e%2e"]),
        ("/{n}", "*", &["/*"], &["/b"]),
        ("/v{n}.json", "2", &["/v2.json"], &["/v3.json", "/v2"]),
        (
            "/c/{n**}",
            "/s/a b",
            &["/c/s/a%20b", "/c//s/a%20b", "/c/s%2Fa%20b"],
            &["/c/s", "/c/s/a%20b/c"],
        ),
        ("/c/{n**}/raw", "", &["/c/raw", "/c//raw"], &["/c/x/raw"]),
    ] {
        covered.iter().for_each(|path| assert!(covers(rule, "", path, value), "{rule} {path}"));
        not_covered
            .iter()
            .for_each(|path| assert!(!covers(rule, "", path, value), "{rule} {path}"));
    }
}

#[test]
fn a_service_beneath_a_path_has_its_rules_there() {
    assert!(covers("/rest/**", "/jira", "/jira/rest/a", ""));
    assert!(!covers("/rest/**", "/jira", "/rest/a", ""));
    assert!(covers("/api/graphql", "/gitlab/api/v4", "/gitlab/api/graphql", ""));
}

#[test]
fn a_path_as_it_is_spelled_covers_itself_and_no_other() {
    let mut random = fastrand::Rng::with_seed(18);
    let mut path = || {
        let mut part =
            || *random.choice(&["a", "*", "**", "{n}", "$", "%2F", "%2A", ":", "/b"]).unwrap();
        format!("/{}{}{}", part(), part(), part())
    };
    for _ in 0..5000 {
        let (own, other) = (path(), path());
        let rule = HttpPath::spelled(&own);
        assert!(covers(&rule, "", &own, "a"), "{own}");
        assert_eq!(
            covers(&rule, "", &other, "a"),
            HttpPath::parse(&own) == HttpPath::parse(&other)
        );
    }
}

#[test]
fn each_mistake_is_named() {
    for (text, problem) in [
        ("[server]\nhttp = ['a.test/x']", "is not a request"),
        ("[server]\nhttp = ['GET a.test']", "has no path"),
        ("[server]\nhttp = ['GET a.test/x?y=1']", "has a query"),
        ("[server]\nhttp = ['GET a.test/**/x']", "goes on after"),
        ("[server]\nhttp = ['GET a.test/x*']", "is not a segment"),
        ("[server]\nhttp = ['GET public/x']", "is not one service"),
        ("[startup]\nhttp = ['GET a.test/{id}']", "only during a call"),
        ("[credentials.A]", "`hosts` is missing"),
        ("[credentials.A]\nhosts = ['*.herokuapp.com:443']", "anyone with a name"),
        ("[credentials.A]\nhosts = ['a.test']\nheader = 'A: b'", "no header"),
        ("[credentials.A]\nhosts = ['a.test']\nwhen = 'calls'", "unknown `when`"),
    ] {
        let source = Source::new(Path::new("/p.toml"), format!("version = 1\n{text}"));
        let errors = read_policy(source, Path::new("/h"), &mut NoFiles).unwrap_err();
        assert!(errors[0].to_string().contains(problem), "{text}: {}", errors[0]);
    }
}
