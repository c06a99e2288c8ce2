//! Builds the workspace's programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::arch::Arch;

const TESTS: [&str; 3] = ["test", "--workspace", "--no-run"];
const STATIC: [&str; 2] = ["-C", "target-feature=+crt-static"];

#[derive(Clone, Copy)]
pub enum Profile {
    Debug,
    Release,
}

impl Profile {
    pub fn of(is_debug: bool) -> Self {
        if is_debug { Self::Debug } else { Self::Release }
    }

    fn folder(self) -> &'static str {
        if matches!(self, Self::Debug) { "debug" } else { self.name() }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Debug => "dev",
            Self::Release => "release",
        }
    }
}

pub fn command() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    cargo
}

pub fn build_mcpbox(profile: Profile) -> Result<PathBuf> {
    Ok(build(profile, &["--package", "mcpbox"])?.join("mcpbox"))
}

/// Only the last link differs from an ordinary build.
pub fn build_static(arch: Arch, profile: Profile) -> Result<PathBuf> {
    if arch == Arch::HOST && matches!(profile, Profile::Debug) {
        return link_static_for_tests();
    }
    let (mut cargo, folder) = arch.cargo()?;
    cargo.args([
        "rustc",
        "--locked",
        "--package",
        "mcpbox",
        "--bin",
        "mcpbox",
        "--profile",
        profile.name(),
    ]);
    crate::run(cargo.arg("--").args(STATIC))?;
    Ok(folder.join(profile.folder()).join("mcpbox"))
}

/// From the libraries that the tests were built with. `cargo rustc` takes one package, so it would
/// choose other features and compile them all again.
fn link_static_for_tests() -> Result<PathBuf> {
    let (messages, folder) = (messages(command().args(TESTS))?, target_folder()?.join("debug"));
    let is_library = |it: &&Value| it["target"]["name"] == "mcpbox" && it["executable"].is_null();
    let library = messages.iter().find(is_library).and_then(|it| it["filenames"][0].as_str());
    let mut rustc = Command::new("rustc");
    rustc.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../supervisor/src/main.rs"));
    rustc.args(["--edition=2024", "-Cstrip=symbols"]).args(STATIC);
    rustc.arg(format!("--extern=mcpbox={}", library.context("mcpbox was not built")?));
    rustc.arg(format!("-Ldependency={}", folder.join("deps").display()));
    let native = messages.iter().filter_map(|it| it["linked_paths"].as_array()).flatten();
    rustc.args(native.filter_map(Value::as_str).map(|path| format!("-L{path}")));
    crate::run(rustc.arg("-o").arg(folder.join("mcpbox-static")))?;
    Ok(folder.join("mcpbox-static"))
}

fn messages(cargo: &mut Command) -> Result<Vec<Value>> {
    let lines = crate::output(cargo.arg("--message-format=json-render-diagnostics"))?;
    Ok(lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
}

pub fn build_fixture(profile: Profile) -> Result<PathBuf> {
    let target = ["--package", "mcpbox-testkit", "--example", "fixture"];
    Ok(build(profile, &target)?.join("examples/fixture"))
}

/// Builds every test, and returns the binaries of those in these folders. Building fewer would
/// change the crates' features, and so compile them all again.
pub fn build_tests(folders: &[&str]) -> Result<Vec<PathBuf>> {
    test_binaries(command().args(TESTS), folders)
}

pub fn test_binaries(cargo: &mut Command, folders: &[&str]) -> Result<Vec<PathBuf>> {
    let tests = messages(cargo)?.into_iter().filter(|message| {
        let manifest = Path::new(message["manifest_path"].as_str().unwrap_or_default());
        let is_in = |folder: &&str| manifest.ends_with(Path::new(folder).join("Cargo.toml"));
        message["profile"]["test"] == true && folders.iter().any(is_in)
    });
    Ok(tests.filter_map(|test| test["executable"].as_str().map(PathBuf::from)).collect())
}

/// mcpbox and the fixture, as building the tests leaves them.
pub fn built_with_tests() -> Result<[PathBuf; 2]> {
    let folder = target_folder()?.join("debug");
    Ok(["mcpbox", "examples/fixture"].map(|program| folder.join(program)))
}

pub fn target_folder() -> Result<PathBuf> {
    // This program is TARGET/PROFILE/examples/xtask, wherever cargo's settings put TARGET.
    let xtask = env::current_exe()?;
    Ok(xtask.ancestors().nth(3).context("run this through `cargo xtask`")?.to_owned())
}

/// Returns the profile's output folder.
fn build(profile: Profile, target: &[&str]) -> Result<PathBuf> {
    crate::run(command().args(["build", "--profile", profile.name()]).args(target))?;
    Ok(target_folder()?.join(profile.folder()))
}

/// mcpbox and the fixture, with the features that the tests have, so that nothing is built twice.
pub fn build_debug() -> Result<[PathBuf; 2]> {
    crate::run(command().args([
        "build",
        "--workspace",
        "--bin",
        "mcpbox",
        "--example",
        "fixture",
    ]))?;
    built_with_tests()
}
