//! Runs the fuzz targets under libFuzzer, on the stable toolchain.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use anyhow::{Context, Result, ensure};

use crate::{cargo, system};

/// Set while cargo runs this program in front of rustc.
const WRAPPING: &str = "MCPBOX_FUZZ_WRAPPING";
const FLAGS: &[&str] = &[
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=4",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
    "-Cdebug-assertions=on",
    "-Coverflow-checks=on",
];

#[derive(clap::Args)]
pub struct Options {
    /// Only this target
    target: Option<String>,
    /// How long each target runs
    #[arg(long, default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// How many targets run at once
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// Optimise: a long build, and then many more runs a second
    #[arg(long)]
    release: bool,
}

/// Becomes rustc if cargo started this program for that. Unlike `RUSTFLAGS`, a wrapper leaves the
/// dependencies as they are built already, and the coverage that guides the search is mcpbox's own.
pub fn wrap_rustc() -> Result<()> {
    if env::var_os(WRAPPING).is_none() {
        return Ok(());
    }
    let mut args = env::args_os().skip(1);
    let mut rustc = Command::new(args.next().context("cargo named no compiler")?);
    let is_ours = env::var("CARGO_CRATE_NAME")
        .is_ok_and(|name| name.starts_with("mcpbox") && name != "mcpbox_testkit");
    Err(rustc.args(args).args(if is_ours { FLAGS } else { &[] }).exec()).context("cannot run rustc")
}

pub fn run(options: &Options) -> Result<()> {
    let program = &build(options.release)?;
    // Not `crate::output`, which would show libFuzzer's warnings that there is no sanitizer.
    let listing = Command::new(program).env_remove("MCPBOX_FUZZ_TARGET").output()?;
    ensure!(listing.status.success(), "{} failed: {}", program.display(), listing.status);
    let names = String::from_utf8(listing.stdout)?;
    let mut targets: Vec<_> = names.lines().collect();
    if let Some(wanted) = &options.target {
        ensure!(targets.contains(&&**wanted), "no target {wanted}: use {}", targets.join(", "));
        targets = vec![wanted];
    }
    let mut failed = Vec::new();
    for batch in targets.chunks(options.jobs.into()) {
        thread::scope(|scope| {
            let start = |target| scope.spawn(move || fuzz(program, target, options.seconds));
            let running: Vec<_> = batch.iter().copied().map(start).collect();
            for (target, thread) in batch.iter().zip(running) {
                match thread.join().expect("the thread does not panic") {
                    Ok(summary) => println!("{target:<10} {summary}"),
                    Err(error) => {
                        println!("{target:<10} FAILED: {error:#}");
                        failed.push(*target);
                    }
                }
            }
        });
    }
    ensure!(failed.is_empty(), "these targets failed: {}", failed.join(", "));
    Ok(())
}

fn build(release: bool) -> Result<PathBuf> {
    system::require(&[system::BUILD])?;
    let mut cargo = cargo::command();
    cargo.args(["build", "--package=mcpbox-fuzz", "--example=fuzz", "--features=libfuzzer"]);
    cargo.args(release.then_some("--release"));
    crate::run(cargo.env("RUSTC_WORKSPACE_WRAPPER", env::current_exe()?).env(WRAPPING, "1"))?;
    let profile = if release { "release" } else { "debug" };
    Ok(cargo::target_folder()?.join(profile).join("examples/fuzz"))
}

/// The corpus, the output and failing inputs stay in `target/fuzz/TARGET`.
fn fuzz(program: &Path, target: &str, seconds: u32) -> Result<String> {
    let kept = cargo::target_folder()?.join("fuzz").join(target);
    let (corpus, log) = (kept.join("corpus"), kept.join("log"));
    fs::create_dir_all(&corpus)?;
    let scratch = tempfile::tempdir()?;
    let mut artifacts = OsString::from("-artifact_prefix=");
    artifacts.push(kept.join(""));
    let status = Command::new(program)
        .env("MCPBOX_FUZZ_TARGET", target)
        .env("MCPBOX_FUZZ_FOLDER", scratch.path())
        .args([format!("-max_total_time={seconds}").into(), artifacts])
        .args(["-timeout=30", "-max_len=8192", "-print_final_stats=1"])
        .args([corpus, scratch.path().join("seeds")])
        .stderr(File::create(&log)?)
        .status()?;
    ensure!(status.success(), "see {}", log.display());
    let output = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
    let after = |label| output.rsplit_once(label)?.1.split_whitespace().next();
    let figures = after("number_of_executed_units:").zip(after(" cov: "));
    let (runs, edges) = figures.with_context(|| format!("no figures in {}", log.display()))?;
    Ok(format!("{runs} runs in {seconds} s, {edges} edges"))
}
