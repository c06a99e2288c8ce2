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

/// Builds the packages' unit and integration tests, and returns their binaries.
pub fn build_tests(packages: &[&str]) -> Result<Vec<PathBuf>> {
    let mut cargo = command();
    cargo.args(["test", "--no-run", "--message-format=json-render-diagnostics"]);
    cargo.args(packages.iter().flat_map(|package| ["--package", package]));
    let messages = crate::output(&mut cargo)?;
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let tests = messages.filter(|message| message["profile"]["test"] == true);
    Ok(tests.filter_map(|test| test["executable"].as_str().map(PathBuf::from)).collect())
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
