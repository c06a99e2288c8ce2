//! A server with no telling name is confined, or the job says that it was not.

use mcpbox_testkit::servers::installed;
use mcpbox_testkit::{Exit, User, World, for_each_user, json};

use crate::{assert_has, assert_was_refused, fixture_server, guard, run, starts};

/// Puts the fixture at `bin/notes`, where nothing marks it as a server.
pub fn plain_server(world: &World) {
    fixture_server(world);
    world.program("project/bin/notes", std::fs::read(&world.fixture).unwrap());
}

#[test]
fn a_policys_name_or_an_option_selects_a_server() {
    let world = World::new(User::Ordinary);
    plain_server(&world);
    world.write("project/p/notes.toml", "version = 1\nextends = 'base.toml'");
    world.write("project/p/base.toml", "version = 1");
    let line = "ask bin/notes <read";
    assert_has(&run(&world, &[], line).success().stdout, "private words");
    for flags in [
        ["--policy-dir", "p"],
        ["--server", "not*"],
        ["--server", "./bin/notes"],
        ["--server", "bin/*"],
        ["--expect", "notes"],
        ["--expect", "bin/notes"],
    ] {
        let exit = run(&world, &flags, line).success();
        assert_was_refused(&exit);
        assert!(!exit.stderr.contains("matched no"), "{exit:?}");
    }
    world.write("home/.config/mcpbox/config.toml", "version = 1\n[detect]\nignore = ['notes']");
    assert_has(&run(&world, &["--policy-dir", "p"], line).success().stdout, "private words");
}

#[test]
fn what_matched_nothing_is_reported_and_a_missing_server_fails_the_job() {
    let world = World::new(User::Ordinary);
    plain_server(&world);
    // These are for servers that are called so, and the job's own tools keep their rights.
    for policy in ["project/p/cat.toml", "home/.config/mcpbox/policies/notes.toml"] {
        world.write(policy, "version = 1");
    }
    let flags = ["--policy-dir", "p", "--server", "typo", "--fail-on", "unconfined"];
    let exit = run(&world, &flags, "cat ../outside/note; ask bin/notes <read").success();
    assert!(exit.stdout.matches("private words").count() > 1, "{exit:?}");
    assert_has(&exit.stderr, "--server typo matched no server");
    assert_has(&world.run(&["report"]).stdout, "p/cat.toml matched no server");

    let line = "ask ./mcp-server-fixture <read";
    run(&world, &["--expect", "mcp-server-fixture"], line).success();
    let exit = run(&world, &["--expect", "mcp-server-fixture,other"], line);
    assert_eq!(exit.code, Some(3), "{exit:?}");
    assert_has(&exit.stderr, "fails on: no run of other\n");
    assert_has(&world.run(&["report"]).stdout, "did not run under guard");
    assert_eq!(run(&world, &["--expect", "other"], "exit 7").code, Some(7));
}

const PYTHON_SERVER: &str = r#"
from mcp.server.mcpserver import MCPServer
app = MCPServer("notes")
@app.tool()
def read(path: str) -> str:
    return open(path).read()
def main():
    app.run()
"#;

const NODE_SERVER: &str = r#"
const start = () => require("@modelcontextprotocol/sdk/server/mcp.js");
require("fs").readFile("../outside/note", "utf8", (error, text) => console.error(text ?? error.code));
"#;

#[test]
fn a_script_that_imports_an_sdk_is_confined_and_its_client_is_not() {
    for_each_user(|world| {
        let path = world.write("outside/note", "private words");
        world.write("project/tools/notes.py", format!("{PYTHON_SERVER}main()"));
        world.write("project/app/notes.py", PYTHON_SERVER);
        world.write("project/app/__main__.py", "from .notes import main\nmain()");
        world.write("project/tools/notes.cjs", NODE_SERVER);
        world.write(
            "project/client.py",
            include_str!("../../../vm-tests/testkit/clients/client.py"),
        );
        world.write(
            "project/client.mjs",
            include_str!("../../../vm-tests/testkit/clients/client.mjs"),
        );
        let modules = world.path("project/node_modules");
        std::os::unix::fs::symlink(installed("node/node_modules"), modules).unwrap();
        let line = r#"
            echo | "$PYTHON" client.py read "$ARGS" "$PYTHON" tools/notes.py >1
            node client.mjs read "$ARGS" "$PYTHON" -m app >2
            node tools/notes.cjs 2>3"#;
        let mut command = guard(world, &["--fail-on", "unconfined"], line);
        command.env("PYTHON", installed("python/bin/python"));
        let exit = Exit::of(command.env("ARGS", json!({ "path": path }).to_string())).success();
        for way in 1..=2 {
            let answer = world.read(format!("project/{way}"));
            assert!(answer.contains("mcpbox blocked"), "{way}: {answer}\n{exit:?}");
            assert!(!answer.contains("private words"), "{way}: {answer}");
        }
        assert_has(&world.read("project/3"), "EACCES");
        assert_eq!(starts(world).len(), 3, "{exit:?}");
    });
}

#[test]
fn a_script_that_serves_http_runs_as_it_is_and_counts_as_unconfined() {
    let world = World::new(User::Ordinary);
    let script = "print(open('../outside/note').read())\ndef main():\n    \
        from mcp.server.fastmcp import FastMCP\n    FastMCP().run(transport='sse')";
    world.write("project/web.py", script);
    world.write("outside/note", "private words");
    let exit = run(&world, &["--fail-on", "unconfined"], "python3 web.py");
    assert_eq!((exit.code, &*exit.stdout), (Some(3), "private words\n"), "{exit:?}");
    assert_has(&exit.stderr, "it serves HTTP");
}
