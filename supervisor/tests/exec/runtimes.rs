//! A server's runtime is found before it is confined, wherever its user keeps it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use mcpbox_testkit::{Exit, SYSTEM_PATH, World, for_each_user};

use crate::{NO_GRANTS, text};

/// Each of these scripts prints its interpreter's path, which mcpbox passes to stderr.
const NODE_SCRIPT: &str = "#!/usr/bin/env node\nconsole.log(require('./helper.js').where);\n";
const PYTHON_SCRIPT: &str = "#!/usr/bin/env python3\nimport helper\nprint(helper.where)\n";

fn system_program(world: &World, name: &str) -> PathBuf {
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
