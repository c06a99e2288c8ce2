//! Builds the workspace's programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

#[derive(Clone, Copy)]
pub enum Profile {
    Debug,
    Release,
}

impl Profile {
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

pub fn build_fixture(profile: Profile) -> Result<PathBuf> {
    let target = ["--package", "mcpbox-testkit", "--example", "fixture"];
    Ok(build(profile, &target)?.join("examples/fixture"))
}

/// Builds every test, and returns the binaries of those in these folders. Building fewer would
/// change the crates' features, and so compile them all again.
pub fn build_tests(folders: &[&str]) -> Result<Vec<PathBuf>> {
    let mut cargo = command();
    cargo.args(["test", "--workspace", "--no-run", "--message-format=json-render-diagnostics"]);
    let messages = crate::output(&mut cargo)?;
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let tests = messages.filter(|message| {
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
    let folder = if matches!(profile, Profile::Debug) { "debug" } else { profile.name() };
    Ok(target_folder()?.join(folder))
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
