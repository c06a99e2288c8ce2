//! What policy files mean, and what their mistakes are told.

mod common;

use std::path::Path;
use std::time::Duration;

use mcpbox_decide::Mode;
use mcpbox_policy::*;

use common::{FILE, HOME, read};

fn anchors() -> Anchors<'static> {
    Anchors { home: Path::new(HOME), folder: Path::new("/conf") }
}

fn valid(body: &str) -> Policy {
    read(format!("version = 1\n{body}"), &[]).unwrap()
}

fn only_error(result: Result<Policy, Vec<Diagnostic>>) -> Diagnostic {
    let mut errors = result.unwrap_err();
    assert_eq!(errors.len(), 1, "{errors:#?}");
    errors.remove(0)
}

#[track_caller]
fn assert_says(problem: &Problem, expected: &str) {
    assert!(problem.to_string().contains(expected), "{problem} lacks {expected}");
}

fn path(text: &str) -> PathSpec {
    PathSpec::Path(text.into())
}

#[test]
fn the_reference_example_is_valid() {
    let docs = include_str!("../../docs/policy/reference.md");
    let example = docs.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let policy = read(example, &[]).unwrap();
    let section = |name| {
        let named = |s: &&Section| matches!(&s.scope, Scope::Tool(tool) if tool.matches(name));
        policy.sections.iter().find(named).unwrap()
    };
    assert_eq!(
        section("read_text_file").read[0].value,
        Grant::Bound { arg: vec!["path".into()], under: vec![path("/home/u/project")] }
    );
    assert_eq!(section("delete_all").action.as_ref().unwrap().value, Action::Deny);
    let rate = section("fetch").rate.as_ref().unwrap().value;
    assert_eq!(rate, Rate { calls: 30, per: Duration::from_secs(60) });
    assert_eq!(policy.rules[0].value.priority, 100);
}

#[test]
fn paths_are_anchored_but_not_folded() {
    for (text, expected) in [
        ("~", "/home/u"),
        ("~//etc/", "/home/u/etc"),
        ("./a b/é", "/conf/a b/é"),
        ("../x/../y", "/conf/../x/../y"),
        ("/app/[id]/$$id", "/app/[id]/$id"),
        ("/a~/5$", "/a~/5$"),
    ] {
        assert_eq!(anchors().resolve(text).unwrap().to_str(), Some(expected));
    }
}

#[test]
fn only_a_bare_name_under_exec_is_a_program() {
    let program = |text| PathSpec::parse_program(text, anchors()).unwrap();
    assert_eq!(program("git"), PathSpec::Program("git".into()));
    assert_eq!(program("./git"), path("/conf/git"));
    assert_eq!(program("~"), path(HOME));
    assert_eq!(program("${args}"), PathSpec::Args { suffix: String::new() });
    assert_eq!(PathSpec::parse("git", anchors()), Ok(path("/conf/git")));
}

#[test]
fn paths_that_would_match_nothing_are_refused() {
    for (text, expected) in [
        ("*.env", "globs are not supported"),
        ("${roots}/**/.env", "globs are not supported"),
        ("$HOME/.ssh", "start the path with `~`"),
        ("${HOME}/.ssh", "start the path with `~`"),
        ("/home/$USER/x", "`${env:USER}`"),
        ("~root/x", "`~user` is not supported"),
        ("/x/${args}", "only at the start"),
        ("${args}${roots}", "only at the start"),
        ("${root}", "did you mean `roots`?"),
        ("${args", "not closed"),
        ("${env:}", "not a variable's name"),
        ("file:///x", "remove `file://`"),
        ("/a\0b", "control character"),
        ("", "empty"),
        (&"a/".repeat(3000), "longer than"),
    ] {
        assert_says(&PathSpec::parse(text, anchors()).unwrap_err(), expected);
    }
}

#[test]
fn endpoints_are_normalised() {
    for (text, shown) in [
        ("API.Example.COM.:443", "api.example.com:443"),
        ("*.Bücher.example:80-90", "*.xn--bcher-kva.example:80-90"),
        ("db:*", "db:*"),
        ("192.0.2.1/32:1", "192.0.2.1:1"),
        ("10.0.0.0/8:5432", "10.0.0.0/8:5432"),
        ("[0::1]:80", "[::1]:80"),
        ("[::ffff:192.0.2.1]:80", "192.0.2.1:80"),
        ("[FD00::/8]:443", "[fd00::/8]:443"),
        ("public:*", "public"),
        ("public:443", "public:443"),
        ("*", "*"),
        ("*:443", "*:443"),
        ("unix:~/s", "unix:/home/u/s"),
        ("unix:s", "unix:/conf/s"),
        ("unix:@bus", "unix:@bus"),
    ] {
        let endpoint = mcpbox_policy::parse_connect(text, anchors()).unwrap();
        assert_eq!(endpoint.to_string(), shown);
        assert_eq!(mcpbox_policy::parse_connect(shown, anchors()), Ok(endpoint));
    }
}

#[test]
fn bad_endpoints_get_a_remedy() {
    for (text, expected) in [
        ("example.com", "`example.com:443`"),
        ("[::1]", "`[::1]:443`"),
        ("https://me:pw@example.com/a", "write `example.com:443`"),
        ("http://example.com:8080/", "write `example.com:8080`"),
        ("::1:80", "brackets"),
        ("443", "host is missing"),
        ("a:0", "port 0"),
        ("a:65536", "not a port"),
        ("a:9-1", "`1-9`"),
        ("a.*.com:1", "leading labels"),
        ("a..b:1", "not a host name"),
        ("a b:1", "not a host name"),
        ("0x7f.1:1", "four decimal numbers"),
        ("010.0.0.0/8:1", "not an address"),
        ("10.1.2.3/8:1", "`10.0.0.0/8`"),
        ("Public:1", "lower case"),
        ("Unix:1", "lower case"),
        ("/run/s", "`unix:/run/s`"),
        ("unix:/run/*", "globs"),
        ("unix:@", "no name"),
    ] {
        assert_says(&mcpbox_policy::parse_connect(text, anchors()).unwrap_err(), expected);
    }
}

#[test]
fn a_bare_port_listens_on_loopback() {
    let policy = valid("[server]\nlisten = [80, '0', '0.0.0.0:0']");
    let shown: Vec<_> = policy.sections[0].listen.iter().map(|l| l.value.to_string()).collect();
    assert_eq!(shown, ["127.0.0.1:80", "[::1]:80", "127.0.0.1:0", "[::1]:0", "0.0.0.0:0"]);
}

#[test]
fn each_mistake_has_a_place_and_a_remedy() {
    for (body, column, expected) in [
        ("[sever]", 2, "did you mean `server`?"),
        ("mode = 'audti'", 8, "did you mean `audit`?"),
        ("mode = true", 8, "must be a string"),
        ("read = []", 1, "under `[server]`"),
        ("extends = 'strikt'", 11, "did you mean `strict`?"),
        ("extends = 'gone.toml'", 11, "no such file"),
        ("[[server]]", 1, "write it as `[server]`"),
        ("[server]\nraed = []", 1, "did you mean `read`?"),
        ("[server]\nread = '~/a'", 8, "put it in a list: `read = ['~/a']`"),
        ("[server]\nread = ['é日', 3]", 15, "expected a string"),
        ("[server]\nread = [“a”]", 9, "curly quotes"),
        ("[server]\nmode = 'audit'", 1, "above the first section"),
        ("[server]\nrate = '1/s'", 1, "under `[tools.NAME]`"),
        ("[server]\nenv = ['A=b']", 8, "`set_env`"),
        ("[server]\nenv = { A = 'b' }", 7, "`set_env`"),
        ("[server]\nset_env = { A = 1 }", 17, "must be a string"),
        ("[server]\nlisten = [70000]", 11, "not a port"),
        ("[server]\nprivate_ranges = ['lan']", 19, "not an address"),
        ("[startup]\nread = [{ arg = 'p', under = '/' }]", 9, "only during a call"),
        ("[tools.a]\ndeny = []", 1, "under `[server]`"),
        ("[tools.a]\nread = [{ arg = 'p' }]", 9, "`under` is missing"),
        ("[tools.a]\nread = [{ arg = 'p.', under = '/' }]", 17, "does not name an argument"),
        ("[tools.a]\nrate = '0/min'", 8, "action = \"deny\""),
        ("[tools.a]\nrate = '5/m'", 8, "not a rate"),
        ("[tools.a.b]", 10, "[tools.\"a.b\"]"),
        ("[tools.'a[']", 8, "not a tool's name"),
        ("[tools]\naction = 'deny'", 10, "for every tool"),
        ("rules = [{ name = 'a', when = 'true' }]", 10, "`action` is missing"),
        ("[rules]", 1, "`[[rules]]`"),
    ] {
        let error = only_error(read(format!("version = 1\n{body}\n"), &[]));
        assert_says(&error.problem, expected);
        let place = (error.file.as_str(), error.line, error.column);
        assert_eq!(place, (FILE, 1 + body.lines().count(), column), "{body}");
    }
}

#[test]
fn syntax_errors_do_not_hide_the_others() {
    let text = "version = one\nmode = audit\n[server]\nraed = []\nenv = []\nenv = []\n";
    let lines: Vec<_> = read(text, &[]).unwrap_err().iter().map(|error| error.line).collect();
    assert_eq!(lines, [1, 2, 4, 6]);
}

#[test]
fn the_version_is_required_and_a_newer_one_is_the_only_error() {
    assert_says(&only_error(read("", &[])).problem, "`version = 1`");
    assert_says(&only_error(read("version = '1'", &[])).problem, "without quotes");
    assert_says(&only_error(read("new = 1\nversion = 2\n[more]", &[])).problem, "upgrade");
}

#[test]
fn limits_hold() {
    let nested = format!("version = 1\nx = {}", "[".repeat(100_000));
    assert_says(&only_error(read(nested, &[])).problem, "invalid TOML");
    let tools: String = (0..1001).map(|n| format!("[tools.t{n}]\n")).collect();
    assert_says(&only_error(read(format!("version = 1\n{tools}"), &[])).problem, "1000 tool");
    let errors = read(format!("version = 1\nserver.read = [{}]", "1,".repeat(500)), &[]);
    assert_says(&errors.unwrap_err()[100].problem, "too many errors");
}

#[test]
fn extends_overrides_scalars_and_adds_the_rest() {
    let rule = "[[rules]]\nname = 'r'\nwhen = 'true'\naction = 'warn'";
    let base = format!(
        "version = 1\nextends = 'strict'\nmode = 'audit'\nrefusal = 'error'\nserver.read = ['b']\n{rule}"
    );
    let top = format!(
        "version = 1\nextends = '~/base.toml'\nmode = 'enforce'\nserver.read = ['t']\n{rule}"
    );
    let policy = read(top, &[("/home/u/base.toml", &base)]).unwrap();
    assert_eq!(policy.mode.unwrap().value, Mode::Enforce);
    assert_eq!(policy.refusal.unwrap().origin.to_string(), "/home/u/base.toml:4");
    assert_eq!(policy.rules.len(), 2);
    let reads: Vec<_> = policy.sections.iter().map(|section| &section.read[0]).collect();
    assert_eq!((&*reads[0].origin.source, reads[0].origin.built_in), ("strict", true));
    assert_eq!(reads[1].value, Grant::Plain(path("/home/u/b")));
    assert_eq!(reads[2].value, Grant::Plain(path("/conf/t")));
    assert!(!reads[1].origin.built_in);
}

#[test]
fn errors_come_from_every_file_of_a_chain() {
    let base = ("/conf/b.toml", "version = 1\n\nextends = 'p.toml'");
    let errors = read("version = 1\nextends = 'b.toml'\nx = 1", &[base]).unwrap_err();
    let places: Vec<_> = errors.iter().map(|error| (error.file.as_str(), error.line)).collect();
    assert_eq!(places, [(FILE, 3), ("/conf/b.toml", 3)]);
    assert_says(&errors[1].problem, "cycle");
}

#[test]
fn a_chain_holds_eight_policies() {
    let link = |n: usize| format!("version = 1\nextends = '{n}.toml'");
    let mut files: Vec<_> = (1..9).map(|n| (format!("/conf/{n}.toml"), link(n + 1))).collect();
    files[7].1 = "version = 1".into();
    let files: Vec<_> = files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
    assert!(read(link(2), &files).is_ok());
    assert_says(&only_error(read(link(1), &files)).problem, "more than 8");
}

#[test]
fn built_ins_are_valid_and_found_by_package() {
    for name in builtin::names() {
        let policy = valid(&format!("extends = '{name}'"));
        assert_eq!(policy.hints(|_| true), [""; 0]);
    }
    assert_eq!(builtin::for_package("MCP_server_fetch"), Some("mcp-server-fetch"));
    assert_eq!(builtin::for_package("@modelcontextprotocol/server-memory"), Some("server-memory"));
    assert_eq!(builtin::for_package("server-memory"), None);
    assert_eq!(builtin::for_package("permissive"), None);
}

#[test]
fn hints_name_missing_paths_and_uncovered_parents() {
    let policy =
        valid("[server]\ndeny = ['/here', '/gone']\nconnect = ['*.a.b:1', '*.c.d:1', 'c.d:1']");
    let hints = policy.hints(|path| path == Path::new("/gone"));
    assert_eq!(hints.len(), 2, "{hints:?}");
    assert_eq!(hints[0], "/conf/p.toml:3: /gone does not exist");
    assert!(hints[1].contains("`*.a.b` does not cover `a.b`"));
}
