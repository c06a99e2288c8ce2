//! What only prepares a server is read, and the server itself is confined.

use std::fs;

use mcpbox_testkit::{Exit, User, World, assert_contains};

use crate::runtimes::system_program;

const SERVER: &str = "const { execPath, env, argv } = process;
    let key = 'closed';
    try { key = require('fs').readFileSync(env.KEY_FILE, 'utf8') } catch {}
    console.error(`ran ${execPath} ${env.MODE} ${argv.slice(2)} ${key}.`)";
const NVM_NODE: &str = "home/.nvm/versions/node/v20.1.0/bin/node";

fn world() -> World {
    let world = World::new(User::Ordinary);
    world.write("project/server.js", SERVER);
    world.program(NVM_NODE, fs::read(system_program(&world, "node")).unwrap());
    world.write("home/.nvm/nvm.sh", "");
    world
}

#[track_caller]
fn stderr_of(world: &World, words: &[&str]) -> String {
    let key = world.write("outside/key", "open");
    let launch = world.exec().env("KEY_FILE", key).flag("--env", "KEY_FILE");
    Exit::of(&mut launch.env("WITHHELD", "a secret").command(words)).stderr
}

#[test]
fn a_script_that_loads_nvm_and_a_dotenv_starts_its_server() {
    let world = &world();
    world.write("project/.env", "MODE=fast\r\n");
    let script = r#"#!/bin/bash
        set -e
        export NVM_DIR="$HOME/.nvm"
        [ -s "$NVM_DIR/nvm.sh" ] && . "$NVM_DIR/nvm.sh"
        nvm use 20 >/dev/null
        cd "$(dirname "$0")"
        set -a; source .env; set +a
        echo starting >&2
        exec node server.js "$@"
    "#;
    world.program("project/start", script);
    let node = world.path(NVM_NODE);
    assert_contains(
        &stderr_of(world, &["./start", "a"]),
        &format!("ran {} fast a closed.", node.display()),
    );
}

#[test]
fn a_login_shell_and_mise_choose_the_runtime() {
    let world = &world();
    let node = world.path(NVM_NODE);
    world.write("home/.profile", format!("PATH={}:$PATH", node.with_file_name("").display()));
    assert_contains(
        &stderr_of(world, &["bash", "-lc", "node server.js"]),
        &format!("ran {} ", node.display()),
    );

    let other = world
        .program("home/.local/share/mise/installs/node/18.2.0/bin/node", fs::read(node).unwrap());
    let stderr = stderr_of(world, &["mise", "exec", "node@18", "--", "node", "server.js"]);
    assert_contains(&stderr, &format!("ran {} ", other.display()));
}

#[test]
fn a_projects_script_runs_and_gets_no_withheld_variable() {
    let world = &world();
    let manifest =
        r#"{"scripts": {"a": "MODE=slow node server.js -x", "b": "node server.js $WITHHELD"}}"#;
    world.write("project/package.json", manifest);
    assert_contains(&stderr_of(world, &["npm", "run", "-s", "a", "--", "y"]), " slow -x,y closed.");
    let refused = stderr_of(world, &["npm", "run", "b"]);
    assert!(refused.contains("WITHHELD") && !refused.contains("a secret"), "{refused}");
}

#[test]
fn a_script_that_writes_a_file_is_left_to_the_shell() {
    let world = &world();
    world.program("project/start", "#!/bin/sh\necho up > state\nexec true\n");
    let launch = world.exec().policy(crate::WRITE_PROJECT);
    Exit::of(&mut launch.command(&["./start"]));
    assert_eq!(world.read("project/state"), "up\n");
}

#[test]
fn a_granted_folder_of_the_home_can_be_made() {
    let world = &world();
    let policy = "version = 1\n[server]\nwrite = ['~/.notes', '~/.vendor/notes']";
    let code = "import pathlib\nfor it in ('.notes/a', '.vendor/notes/b', '.own/c'): \
                (pathlib.Path.home() / it).mkdir(parents=True)";
    Exit::of(&mut world.exec().policy(policy).engine("broker").command(&["python3", "-c", code]))
        .success();
    let are_real = [".notes/a", ".vendor/notes/b", ".own"].map(|it| world.home.join(it).exists());
    assert_eq!(are_real, [true, true, false]);
}
