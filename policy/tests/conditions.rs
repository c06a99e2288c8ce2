//! The language of `when`.

mod common;

use fastrand::Rng;
use mcpbox_policy::{Action, Condition, Diagnostic, Hints, ToolCall, ToolRules};

const ARGS: &str = r#"{"force": true, "n": 3, "x": 2.0, "big": 9007199254740993, "path": "/étc/a",
    "none": null, "paths": ["a", "b"], "mixed": [1, "b"], "o": {"k": 1}, "a-b": 1}"#;

fn policy(when: &str) -> String {
    format!("version = 1\n[[rules]]\nname = 'r'\naction = 'warn'\nwhen = '''{when}'''")
}

fn rules(when: &str) -> ToolRules {
    ToolRules::new(&common::read(policy(when), &[]).unwrap_or_else(|e| panic!("{when}: {e:?}")))
}

/// Whether the one rule matches, or why it cannot be evaluated.
fn outcome(rules: &ToolRules, args: &str) -> Result<bool, String> {
    let (tool, server, hints) = ("git_push", "git", Hints::default());
    let args = &args.replace('\n', " ");
    let call = ToolCall { tool, is_tool: true, args, server, identity: None, trust: 800, hints };
    match rules.decide(&call) {
        Some(ruling) if ruling.action == Action::Deny => Err(ruling.reason),
        ruling => Ok(ruling.is_some()),
    }
}

fn assert_fails(when: &str, args: &str, cause: &str) {
    let reason = outcome(&rules(when), args).expect_err(when);
    assert!(reason.contains(cause), "{when}: {reason}");
}

fn only_error(text: String) -> Diagnostic {
    let mut errors = common::read(&text, &[]).expect_err(&text);
    assert_eq!(errors.len(), 1, "{errors:?}");
    errors.remove(0)
}

#[test]
fn true_conditions_match_and_their_opposites_do_not() {
    for when in [
        "tool == 'git_push' && args.force == true",
        "server == 'git' && identity == '' && trust >= 500",
        "has(args.force) && !has(args.gone) && has(args.o.k) && has(args.none)",
        "tool in ['a', 'git_push'] && 'k' in args.o && args.x in [1, 2]",
        r"args.path.matches(r'^/.tc/\w$') && tool.startsWith('git_') && tool.endsWith('sh')",
        "args.path.contains('é') && size(args.path) == 6 && 'AÉ'.lowerAscii() == 'aÉ'",
        "args.x == 2 && args.x < 3 && args.n > 2.5 && args.x * args.n == 6",
        "args.big > 9007199254740992 && args.big > 9007199254740992.0",
        "args.paths.all(p, size(p) == 1) && args.paths.exists_one(p, p == 'b')",
        "args.paths.map(p, p != 'a', p + p) == ['bb'] && args.o.filter(k, true) == ['k']",
        "args.paths.all(p, args.paths.exists(q, q != p)) && [1].all(tool, tool == 1)",
        "args.mixed.exists(m, m.startsWith('b'))",
        "args['a-b'] == 1 && args.none == null && args.o == {'k': 1.0}",
        "int('3') == args.n && string(args.n) == '3' && type(args.path) == string",
        "args.force != 'true' // it's (((((((((((((( a comment\n",
        "(args.force ? 1 : args.gone) == 1",
        "args.gone == 1 || args.force",
        "args.path > 1 || args.force",
    ] {
        assert_eq!(outcome(&rules(&format!("({when})")), ARGS), Ok(true), "{when}");
        assert_eq!(outcome(&rules(&format!("!({when})")), ARGS), Ok(false), "{when}");
    }
}

#[test]
fn an_absent_argument_does_not_match() {
    for when in ["args.gone", "!args.gone", "args.gone != 1", "args.o.a.b || false", "args['g']"] {
        assert_eq!(outcome(&rules(when), ARGS), Ok(false), "{when}");
    }
    for none in ["", "null", " {} "] {
        assert_eq!(outcome(&rules("size(args) == 0"), none), Ok(true));
    }
}

#[test]
fn any_other_failure_denies() {
    for (when, cause) in [
        ("args.path > 1", "`>` does not apply to types string and int"),
        ("args.gone || args.path > 1", "`>`"),
        ("args.path > 1 && args.gone", "`>`"),
        ("args.n", "true or false"),
        ("args.none.k == 1", "null_type"),
        ("args.paths.matches('a')", "`matches`"),
        ("args.n.all(n, true)", "`all`"),
        ("args.paths[2] == 1", "index"),
        ("args.paths[-1] == 1", "index"),
        ("{'a': true}[tool]", "lacks a key"),
        ("args.n % 0 == 1", "zero"),
        ("args.big * args.big == 1", "overflows"),
        ("-9223372036854775808 / -1 == 1", "overflows"),
        ("int(1e300) == 1", "overflows"),
        ("double('NaN') > 1", "NaN"),
    ] {
        assert_fails(when, ARGS, cause);
    }
}

#[test]
fn unreadable_arguments_deny_only_where_they_are_needed() {
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    let wide = format!("{{\"a\":[{}0]}}", "0,".repeat(1_000_000));
    let repeated = r#"{"a":1,"\u0061":2}"#;
    for args in [r#"{"a":"\ud800"}"#, r#"{"a":1e999}"#, repeated, "[]", "{} 1", &deep, &wide] {
        assert_fails("args.a == 1", args, "the arguments cannot be read");
        assert_eq!(outcome(&rules("tool == 'other' && args.a == 1"), args), Ok(false));
    }
}

#[test]
fn work_and_memory_are_bounded() {
    let args = format!("{{\"l\":[{}0],\"s\":\"{}\"}}", "0,".repeat(20_000), "a".repeat(100_000));
    assert_eq!(outcome(&rules("args.l.all(a, a == 0)"), &args), Ok(true));
    let doubling = format!("size([args.s]{}) == 1", ".map(s, s + s + s + s)".repeat(20));
    for when in ["args.l.all(a, args.l.all(b, args.l.all(c, args.l == args.l)))", &doubling] {
        assert_fails(when, &args, "too many steps");
    }
}

#[test]
fn mistakes_are_placed_and_explained() {
    for (when, at, expected) in [
        ("tol == 'a' ", "tol", "did you mean `tool`?"),
        ("'éé' == arg.x", "arg.x", "did you mean `args`?"),
        ("true &&\n  tool.startswith('a')", "startswith", "did you mean `startsWith`?"),
        ("[1].all(p, true) && p", "p'''", "unknown variable `p`"),
        ("tool.contains()", "contains", "write it like"),
        ("has(tool)", "has", "has(args.force)"),
        ("tool.matches('(')", "'('", "unclosed group"),
        ("tool.matches(args.p)", ".p", "not a string"),
        ("tool.matches('(a{999}){999}')", "'(a", "too large"),
        ("tool = 1", "= 1", "`==`"),
        ("'éé' == tool and true", "and", "`&&`"),
        ("true &&\n  true or false", "or", "`||`"),
        (r"tool.matches('\d')", r"'\d", "raw string"),
        ("tool == \"a", "\"a", "not closed"),
        ("(tool == 1", "'''", "ends too soon"),
        ("trust == 1u", "1u", "kind of value"),
    ] {
        for newline in ["\n", "\r\n"] {
            let error = only_error(policy(when).replace('\n', newline));
            assert!(error.problem.to_string().contains(expected), "{when}: {error:?}");
            assert!(error.excerpt.1.starts_with(at), "{when}: {error:?}");
            assert_eq!(error.line, 4 + when.lines().count());
        }
    }
    let error = only_error(policy("?").replace("'''?'''", r#""\"a\" == tol""#));
    assert_eq!((error.line, error.column), (5, 18));
}

#[test]
fn nesting_and_length_are_bounded() {
    // A main thread's stack. Without optimisation, the parser needs more than a test's.
    let thread = std::thread::Builder::new().stack_size(8 << 20);
    thread.spawn(check_bounds).unwrap().join().unwrap();
}

fn check_bounds() {
    // The lexer gives up on a bad string and reads the rest of it as code.
    assert!(Condition::parse(&format!(r"'\d{}'", "a.b(".repeat(1000))).is_err());
    let nested = [("(", ")"), ("[", "]"), ("{1:", "}"), ("size(", ")"), ("1?1:", ""), ("- ", "")];
    let chained = [("", "+1"), ("", ".a"), ("", "[0]"), ("", ".size()"), ("", "<1")];
    for (open, close) in nested.into_iter().chain(chained) {
        let text = |n| format!("{}args{}", open.repeat(n), close.repeat(n));
        assert!(Condition::parse(&text(12)).is_ok(), "{}", text(12));
        let most = 4090 / (open.len() + close.len());
        for (n, end, expected) in [(most, "", "deeply"), (most, "@", ""), (100_000, "", "longer")] {
            let (_, problem) = Condition::parse(&(text(n) + end)).unwrap_err();
            assert!(problem.message.contains(expected), "{open}{close}: {problem}");
        }
    }
    let long = format!("{}true", "trust == 1 || ".repeat(290));
    assert_eq!(outcome(&rules(&long), "{}"), Ok(true));
}

#[test]
fn scrambled_text_never_panics() {
    let pieces: Vec<_> = r#"( ) [ ] { } . , : ? ! - + == && || in ' " ''' \ r b ` // é 😀 args tool
        has all 1 0x 1u 1e999 99999999999999999999 'é' '\u12' '\ud800' "\777" b'é' .a (1) null"#
        .split_whitespace()
        .chain([" ", "\n", "\r", "\0"])
        .collect();
    let mut valid = 0;
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let mut text = if rng.bool() { boolean(&mut rng, 1) } else { String::new() };
        for _ in 0..rng.usize(1..6) {
            let at = text.floor_char_boundary(rng.usize(..=text.len()));
            text.insert_str(at, pieces[rng.usize(..pieces.len())]);
        }
        match std::panic::catch_unwind(|| Condition::parse(&text).map(drop)).expect(&text) {
            Ok(()) => valid += 1,
            Err((offset, _)) => assert!(text.is_char_boundary(offset), "{text:?}"),
        }
    }
    assert!(valid > 20, "{valid}");
}

fn pick<'a>(rng: &mut Rng, of: &[&'a str]) -> &'a str {
    of[rng.usize(..of.len())]
}

fn integer(rng: &mut Rng, depth: u8) -> String {
    if depth == 0 || rng.bool() {
        let limits = ["9223372036854775807", "-9223372036854775808"];
        let plain = ["0", "-1", "3", "args.n", "args.gone", "args.o.k", "size(args.paths)"];
        return pick(rng, &[&limits[..], &plain, &plain].concat()).to_owned();
    }
    let (a, b) = (integer(rng, depth - 1), integer(rng, depth - 1));
    match pick(rng, &["+", "-", "*", "/", "%", "[", "?"]) {
        "[" => format!("[7, {a}][{b}]"),
        "?" => format!("({} ? {a} : {b})", boolean(rng, depth - 1)),
        operator => format!("({a} {operator} {b})"),
    }
}

fn boolean(rng: &mut Rng, depth: u8) -> String {
    let Some(depth) = depth.checked_sub(1) else {
        let leaves = ["true", "false", "args.force", "args.gone", "has(args.a)", "args.path > 1"];
        return pick(rng, &leaves).to_owned();
    };
    let (a, b) = (boolean(rng, depth), boolean(rng, depth));
    let (m, n) = (integer(rng, depth), integer(rng, depth));
    match rng.u8(..7) {
        0 => format!("({a} && {b})"),
        1 => format!("({a} || {b})"),
        2 => format!("!({a})"),
        3 => format!("({m} in [{n}, 3])"),
        4 => format!("[0, {m}].{}(i, 3 / i > {n})", pick(rng, &["all", "exists", "exists_one"])),
        _ => format!("({m} {} {n})", pick(rng, &["==", "!=", "<", "<=", ">", ">="])),
    }
}

#[test]
fn evaluation_agrees_with_the_cel_crate() {
    let env = cel::Env::stdlib();
    let mut context = cel::Context::default();
    let args = "{'force': true, 'n': 3, 'path': 'a', 'paths': ['a', 'b'], 'o': {'k': 1}}";
    let args = env.compile(args).unwrap().execute(&context).unwrap();
    context.add_variable_from_value("args", args);
    let mut decided = 0;
    for seed in 0..250 {
        let when = boolean(&mut Rng::with_seed(seed), 3);
        // Only the pair tells false from an absent argument.
        let ours = [&when, &format!("!({when})")].map(|when| outcome(&rules(when), ARGS));
        match env.compile(&when).unwrap().execute(&context) {
            Ok(cel::Value::Bool(truth)) => {
                assert_eq!(ours, [Ok(truth), Ok(!truth)], "{when}");
                decided += 1;
            }
            fault => assert!(!ours.contains(&Ok(true)), "{when}: {fault:?}"),
        }
    }
    assert!(decided > 50, "{decided}");
}
