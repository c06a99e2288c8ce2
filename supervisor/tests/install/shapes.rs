//! The many ways to write one entry.

use mcpbox_testkit::assert_contains;

use crate::{CONFIG, run, sides, world};

/// `WRAP` is short for the words that go before the program `p` of a server named `a`.
const WRAPPED: &[&str] = &[
    r#"{"servers":{"a":{"command":«"p"¦"BOX", "args":[WRAP, "p"]»}}}"#,
    r#"{"servers": {"a": {"args": «null¦[WRAP, "p"]», "command": «"p"¦"BOX"»}}}"#,
    r#"{"servers": {"a": {"command": «"\u0070"¦"BOX"», "args": [«WRAP, "\u0070"» /* none */ ]}}}"#,
    r#"{"servers": {"a": {"command": «"p"¦"BOX"», "args": [«WRAP, "p", »8080, true, ""]}}}"#,
    r#"{"servers": {"a": {"command": «"/opt/My Tools/p"¦"BOX"», "args": [«WRAP, "/opt/My Tools/p"»]}}}"#,
    r#"{"servers": {"a": {"command": «"p --stdio"¦"BOX"», "args": [«WRAP, "p", "--stdio", »"x"]}}}"#,
    r#"{"servers": {"a": {"command": [«"BOX", WRAP, »"p"]}, "a": {"command": [«"BOX", WRAP, »"q"]}}}"#,
    r#"{"mcp": {"servers": {"a": {"command": «"p"¦"BOX"», "args": [«WRAP, "p"»]}}}}"#,
    r#"{"a": {"command": «"p"¦"BOX"», "args": [«WRAP, "p"»]}}"#,
    r#"{"a": {"command": «"p"¦"BOX"», "args": [«WRAP, "p", »"/src/mcpbox", "serve"]}}"#,
    r#"{"cut": "\ud83d\ude00 \\ud83d \ud83d", "servers": {"a": {"command": [«"BOX", WRAP, »"p"]}}}"#,
    r#"{"name": "a", "command": «"p"¦"BOX"», "args": [«WRAP, "p"»]}"#,
    "[mcp_servers]\na = { command = «\"p\"¦\"BOX\", args = [WRAP, \"p\"]», enabled = true }\n",
    "[mcp_servers.a]\n  command=«'''p'''¦\"BOX\"» # why«\n  args=[WRAP, '''p''']»",
    "mcp_servers.a.command = «\"p\"¦\"BOX\"\nmcp_servers.a.args = [WRAP, \"p\"]»\nx = 1\n",
    "mcpServers:\n- command: «p¦BOX\n  args: [WRAP, p]»\n  name: a\n",
    "extensions:\n  a:\n    args:« [WRAP, p]» # none\n    cmd: «p¦BOX»\n",
    "extensions:\n  a:\n    cmd: «'p''s'¦BOX» # it's\n    args: «~¦[WRAP, 'p''s']»\n",
    "---\nextensions: {a: {cmd: «p¦\"BOX\"», args: [«WRAP, p, »x]}}\n...\n",
    "extensions:\n  a:\n    cmd: «${{ secrets.P }}¦BOX»\n    args: [«WRAP, \"${{ secrets.P }}\"»]\n",
    "base: &base {timeout: 3}\nextensions:\n  a:\n    <<: *base\n    cmd: «p¦BOX»\n    args: &own [«WRAP, p, »x]\n",
    "tool: &tool p\nextensions:\n  a:\n    cmd: «*tool¦BOX»\n    args: [«WRAP, \"p\"»]\n",
];

#[test]
fn only_the_command_changes_and_it_comes_back() {
    let world = &world();
    for marked in WRAPPED {
        let marked = marked.replace("WRAP", r#""exec", "--name", "a", "--""#);
        let (before, after) = sides(world, &marked);
        world.write(CONFIG, &before);
        let said = run(world, "install");
        assert_eq!(world.read(CONFIG), after, "{said}");
        run(world, "uninstall");
        assert_eq!(world.read(CONFIG), before);
    }
}

#[test]
fn what_cannot_be_edited_safely_is_left_alone_with_the_reason() {
    let world = &world();
    for (config, reason) in [
        (r#"{"servers": {"a": {"command": "p", "command": "q"}}}"#, "twice"),
        (r#"{"servers": {"a": {"command": "p", "args": "-v"}}}"#, "not a list"),
        (r#"{"servers": {"a": {"command": "p", "args": [{}]}}}"#, "not text"),
        (r#"{"servers": {"a": {"command": "cd x && p"}}}"#, "a line for a shell"),
        (r#"{"servers": {"a": {"command": "p", "sandboxEnabled": true}}}"#, "own sandbox"),
        ("base: &base {cmd: p}\nextensions:\n  a: {<<: *base, args: []}\n", "YAML anchor"),
    ] {
        world.write(CONFIG, config);
        let said = run(world, "install");
        assert_contains(&said, "left alone      a: ");
        assert_contains(&said, reason);
        assert_eq!(world.read(CONFIG), config);
    }
}

#[test]
fn entries_that_share_an_anchor_do_not_hold_the_others_back() {
    let world = &world();
    let (before, after) = sides(
        world,
        "extensions:
  a: {cmd: p, args: &same [x]}
  b: {cmd: q, args: *same}
  c: {cmd: «uvx¦\"BOX\"», args: [«\"exec\", \"--\", uvx, »c-mcp]}
",
    );
    world.write(CONFIG, before);
    assert_contains(&run(world, "install"), "1 confined, 2 left alone.");
    assert_eq!(world.read(CONFIG), after);
}

#[test]
fn a_broken_file_is_named_with_its_line_and_the_others_are_done() {
    let world = &world();
    let bomb: String =
        (1..30).map(|n| format!("k{n}: &k{n} [*k{0}, *k{0}, *k{0}]\n", n - 1)).collect();
    let bomb = format!("k0: &k0 x\n{bomb}");
    let (before, after) = sides(
        world,
        r#"{"mcpServers": {"a": {"command": [«"BOX", "exec", "--", »"uvx", "a-mcp"]}}}"#,
    );
    for (config, place) in [
        (&b"{\n \"servers\": {\n  \"a\": {\"command\": \"p\"\n \"args\": []}}}"[..], ":3:"),
        (b"\xef\xbb\xbf[mcp_servers.a]\r\ncommand = p\r\n", ":2:11: invalid TOML"),
        (b"extensions:\n  a:\n    cmd: p\n   args: []\n", ":4:"),
        (b"{\n// caf\xe9\n}", ":2:7: this is not UTF-8"),
        (b"{\0}\0", ":1:2: this is not UTF-8"),
        (b"a: 1\n---\nb: 2\n", ":3:1: a config holds one"),
        (b"\nsome words\n", ":2:1: this is no JSON"),
        (bomb.as_bytes(), ":11:"),
    ] {
        let broken = world.write("home/.claude.json", config);
        world.write("home/.cursor/mcp.json", &before);
        let exit = world.run(&["install"]);
        assert_eq!(exit.code, Some(2));
        assert_contains(&exit.stderr, &format!("{}{place}", broken.display()));
        assert_eq!(std::fs::read(broken).unwrap(), config);
        assert_eq!(world.read("home/.cursor/mcp.json"), after);
    }
}

#[test]
fn what_a_server_may_lack_is_said() {
    let world = &world();
    world.program("project/start.sh", "#!/bin/sh\n");
    world.write("project/app/dist/index.js", "");
    world.write("project/app/.env", "");
    let config = r#"{"mcpServers": {
        "db\u001b[2J": {"command": "./start", "args": ["postgres://me:pw@localhost:5432/db"],
                        "env": {"DATA": "~", "A B": "1"}, "envFile": "missing.env"},
        "app": {"command": "node", "args": ["app/dist/index.js"]}}}"#;
    world.write(CONFIG, config);
    let said = run(world, "install");
    for note in [
        "db\\u{1b}[2J",
        "the path in DATA",
        "\"A B\" is no variable's name",
        "envFile missing.env cannot be read",
        "app/.env, add `--read`",
    ] {
        assert_contains(&said, note);
    }
}
