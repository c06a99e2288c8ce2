//! A server's runtime is found before it is confined, wherever its user keeps it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use mcpbox_testkit::{
    Exit, Launch, SYSTEM_PATH, User, World, assert_contains, for_each_user, json,
};

use crate::{NO_GRANTS, text};

/// Each of these scripts prints its interpreter's path, which mcpbox passes to stderr.
const NODE_SCRIPT: &str = "#!/usr/bin/env node\nconsole.log(require('./helper.js').where);\n";
const PYTHON_SCRIPT: &str = "#!/usr/bin/env python3\nimport helper\nprint(helper.where)\n";

pub fn system_program(world: &World, name: &str) -> PathBuf {
    let found = Exit::of(world.command("sh").args(["-c", "command -v \"$0\"", name])).success();
    Path::new(found.stdout.trim()).canonicalize().unwrap()
}

/// Copies the system's Python into `prefix`, and returns the copy.
fn install_python(world: &World, prefix: &str) -> PathBuf {
    let system = system_program(world, "python3");
    let version = system.file_name().unwrap();
    let library = system.parent().unwrap().with_file_name("lib").join(version);
    let copy = world.mkdir(format!("{prefix}/lib"));
    Exit::of(world.command("cp").arg("-R").arg(library).arg(copy)).success();
    let bin = world.mkdir(format!("{prefix}/bin"));
    world.program(bin.join(version), fs::read(&system).unwrap());
    symlink(version, bin.join("python3")).unwrap();
    bin.join("python3")
}

fn python_script(world: &World) -> PathBuf {
    world.write("home/server/helper.py", "import json, sys\nwhere = sys.executable\n");
    world.program("home/server/main.py", PYTHON_SCRIPT)
}

#[track_caller]
fn assert_runs_with(world: &World, script: &Path, first_on_path: &Path, interpreter: &Path) {
    let path = format!("{}:{SYSTEM_PATH}", first_on_path.display());
    let exit = world.exec().policy(NO_GRANTS).env("PATH", path).spawn(&[script]).wait().success();
    assert!(exit.stderr.contains(text(interpreter)), "{interpreter:?} did not run: {exit:?}");
    world.log().assert_nothing_blocked_or_lost();
}

#[test]
fn a_node_from_nvm() {
    for_each_user(|world| {
        let bin = world.mkdir("home/.nvm/versions/node/v20.0.0/bin");
        let node =
            world.program(bin.join("node"), fs::read(system_program(world, "node")).unwrap());
        world.write("home/server/helper.js", "exports.where = process.execPath;\n");
        assert_runs_with(world, &world.program("home/server/main.js", NODE_SCRIPT), &bin, &node);
    });
}

#[test]
fn a_python_behind_a_pyenv_shim() {
    for_each_user(|world| {
        let python = install_python(world, "home/.pyenv/versions/3.99.0");
        world.write("home/.pyenv/version", "3.99.0\n");
        let shim = format!("#!/bin/sh\nexec {} \"$@\"\n", python.display());
        world.program("home/.pyenv/shims/python3", shim);
        assert_runs_with(world, &python_script(world), &world.path("home/.pyenv/shims"), &python);
    });
}

#[test]
fn a_python_from_conda() {
    for_each_user(|world| {
        let python = install_python(world, "home/miniconda3/envs/work");
        world.write("home/miniconda3/envs/work/conda-meta/history", "");
        assert_runs_with(world, &python_script(world), python.parent().unwrap(), &python);
    });
}

#[test]
fn a_python_from_a_virtualenv() {
    for_each_user(|world| {
        let venv = world.home.join("my venv");
        Exit::of(world.command("python3").args(["-m", "venv", "--without-pip"]).arg(&venv))
            .success();
        assert_runs_with(
            world,
            &python_script(world),
            &venv.join("bin"),
            &venv.join("bin/python3"),
        );
    });
}

#[test]
fn a_static_binary() {
    for_each_user(|world| {
        let source = world.write("server/static.c", "int main(void) { return 7; }\n");
        let binary = source.with_extension("");
        Exit::of(world.command("cc").args(["-static", "-o"]).arg(&binary).arg(source)).success();
        assert_eq!(world.exec().policy(NO_GRANTS).spawn(&[binary]).wait().code, Some(7));
    });
}

#[test]
fn a_safety_switch_arrives_and_what_is_withheld_is_named() {
    for_each_user(|world| {
        let launch = world.exec().env("READ_ONLY", "true").env("ALLOW_WRITES", "true");
        let mut session = launch.env("READ_ONLY_TOKEN", "canary").fixture();
        let reply = session.call("env", json!({}));
        session.finish();
        let names = ["READ_ONLY", "PYTHONHASHSEED", "ALLOW_WRITES", "READ_ONLY_TOKEN"];
        let values = names.map(|name| reply.value()[name].as_str());
        assert_eq!(values, [Some("true"), Some("0"), None, None]);
        let withheld = json!(["ALLOW_WRITES", "MCPBOX_SOCKET", "READ_ONLY_TOKEN"]);
        assert_eq!(world.log().start()["withheld_env"], withheld);
    });
}

#[test]
fn java_has_its_settings_and_temporary_files_on_every_engine() {
    let source = "class Main { public static void main(String[] args) throws Exception {
        java.io.File.createTempFile(java.util.UUID.randomUUID().toString(), null);
        System.exit(7); } }";
    let world = &World::new(User::Ordinary);
    let main = world.write("project/Main.java", source);
    for engine in ["broker", "landlock"] {
        let exit = world.exec().engine(engine).spawn(&["java", text(&main), "."]).wait();
        assert_eq!(exit.code, Some(7), "{exit:?}");
        world.log().assert_nothing_blocked_or_lost();
    }
}

#[test]
fn npm_runs_a_script_with_no_alarm() {
    let world = &World::new(User::Ordinary);
    world.write("home/.npmrc", "update-notifier=false\n");
    world.write("project/package.json", r#"{"scripts": {"greet": "echo hello > said"}}"#);
    let mut session = world.exec().server(&[&world.fixture, &world.project]);
    let argv = ["npm", "run", "--no-update-notifier", "greet"];
    session.call("exec", json!({ "argv": argv })).ok();
    session.finish();
    assert_eq!(world.read("project/said"), "hello\n");
}

#[test]
fn an_option_gives_no_more_than_it_means() {
    for_each_user(|world| {
        let [data, settings, private] = ["data/a", "conf.json", "private/a"]
            .map(|it| world.write(world.outside.join(it), "old"));
        let args =
            ["../outside/data", "--config", text(&settings), "--exclude", "../outside/private"];
        let mut session = world.exec().server(&[&[text(&world.fixture)], &args[..]].concat());
        for (path, reads, writes) in
            [(data, true, true), (settings, true, false), (private, false, false)]
        {
            let mut works =
                |op| session.call(op, json!({ "path": path, "text": "new" })).errno().is_none();
            assert_eq!([works("read"), works("write")], [reads, writes], "{path:?}");
            assert_eq!(world.read(&path) == "new", writes);
        }
    });
}

#[test]
fn a_secret_among_a_projects_code_needs_a_grant() {
    let world = &World::new(User::Ordinary);
    world.write("project/package.json", "{}");
    world.write("project/src/schema.json", "{}");
    let secret = world.write("project/src/.env", "canary");
    let script = "require('./schema.json'); console.error(fs.readFileSync('src/.env', 'utf8'))";
    world.write("project/src/index.js", format!("const fs = require('fs'); {script}"));
    for engine in ["landlock", "broker"] {
        let run = |launch: Launch| launch.engine(engine).spawn(&["node", "src/index.js"]).wait();
        assert_contains(&run(world.exec().flag("--read", "src/.env")).success().stderr, "canary");
        assert_contains(&run(world.exec()).stderr, "EACCES");
    }
    assert_eq!(world.log().operation("read", &secret)["verdict"], "blocked");
}
