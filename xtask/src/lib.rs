//! `cargo xtask`. It depends on nothing that needs a C toolchain, so that it can name what is missing.

mod arch;
mod bench;
mod budget;
mod cache;
mod cargo;
mod catalog;
mod demo;
mod dist;
mod fuzz;
mod system;
mod vm;

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use mcpbox_testkit::{SKIPPED_VARIABLE, servers};

use cargo::Profile;

/// Development commands. Each installs or names what it needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the real filesystem server through an allowed and a blocked call, and show the log
    Demo,
    /// Run every test: on this host and, unless arguments are given, in the virtual machines
    Test {
        /// Passed to `cargo test`, such as a part of a test's name
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Run the behavioural suite and the probes' tests on Debian's kernels, in qemu
    Vm(vm::Options),
    /// Time mcpbox beside a bare server, a byte relay and other sandboxes
    Bench {
        /// Few rounds: shows that the benchmark works, but gives rough figures
        #[arg(long)]
        quick: bool,
        /// Only these parts
        parts: Vec<bench::Part>,
    },
    /// Do real work with each server of the catalog, bare and confined, and compare
    Catalog(catalog::Options),
    /// Count the trusted core's lines and dependencies, and fail if they are over budget
    Budget,
    /// Run tests on Debian's arm64 kernel, in qemu
    Arm64(vm::arm64::Options),
    /// Build a static mcpbox and its packages in target/dist
    Dist(dist::Options),
    /// Install each package in a clean root, and run a real server with it
    Packages(dist::trial::Options),
    /// Install the .deb in a virtual machine that boots systemd, and use its units
    Systemd {
        /// Use a debug build of mcpbox
        #[arg(long)]
        debug: bool,
    },
    /// Fuzz the parsers, guided by coverage
    Fuzz(fuzz::Options),
    /// Install what the tests need, and print the folder that holds the real servers
    Setup {
        /// Also install the linters that CI runs
        #[arg(long)]
        linters: bool,
    },
}

pub fn main() -> Result<()> {
    fuzz::wrap_rustc()?;
    match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test { args } => test(&args),
        Task::Vm(options) => vm::run(&options),
        Task::Bench { quick, parts } => bench::run(quick, &parts),
        Task::Catalog(options) => catalog::run(&options),
        Task::Budget => budget::check(),
        Task::Arm64(options) => vm::arm64::run_tests(&options),
        Task::Dist(options) => dist::run_all(&options),
        Task::Packages(options) => dist::trial::run_all(&options),
        Task::Systemd { debug } => vm::run_guest(Profile::of(debug)),
        Task::Fuzz(options) => fuzz::run(&options),
        Task::Setup { linters } => {
            set_up_tests()?;
            if linters {
                system::require(&[system::LINTERS])?;
                cache::virtualenv(
                    "linters",
                    &["ruff==0.17.8", "mypy==2.5.0", "kubernetes-validate==1.37.0"],
                )?;
                cache::conda("actionlint", "actionlint==1.7.12")?;
                cache::conda("cargo-deny", "cargo-deny 0.*")?;
            }
            println!("{}", servers::cache().display());
            Ok(())
        }
    }
}

fn set_up_tests() -> Result<()> {
    system::require(&[system::BUILD, system::NODE, system::TESTS, system::PARITY])?;
    cache::node()?;
    cache::duckdb()?;
    cache::npm("gateway", servers::GATEWAY)?;
    // The conformance suite needs a newer Node.js than Debian's.
    cache::conda("node22", "nodejs 22.*")?;
    cache::conda("prometheus", "prometheus==2.34.0")?;
    cache::conda("collector", "otel-tui==0.7.1")?;
    cache::conda("postgresql", "postgresql 17.*")?;
    cache::conda("redis", "redis-server")?;
    cache::npm("popular", servers::POPULAR)?;
    cache::npm("report", servers::REPORT_READERS)?;
    cache::npm("agents", servers::AGENTS)?;
    servers::VIRTUALENVS.iter().try_for_each(|(name, packages)| cache::virtualenv(name, packages))
}

fn test(args: &[String]) -> Result<()> {
    set_up_tests()?;
    cargo::build_static(arch::Arch::HOST, Profile::Debug)?;
    let (mut tests, [_, fixture]) = (cargo::command(), cargo::built_with_tests()?);
    tests.args(["test", "--workspace", "--no-fail-fast"]).args(args).env("MCPBOX_FIXTURE", fixture);
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        // Many tests wait for a timer.
        let threads = 2 * std::thread::available_parallelism()?.get();
        tests.env("RUST_TEST_THREADS", threads.to_string());
    }
    let skipped = tempfile::NamedTempFile::new()?;
    let on_host = run(tests.env(SKIPPED_VARIABLE, skipped.path()));
    let skipped = std::fs::read_to_string(skipped)?;
    eprintln!("{skipped}Skipped on this host: {}", skipped.lines().count());
    if !args.is_empty() {
        return on_host;
    }
    let of_catalog = catalog::run(&catalog::Options { ci: true, ..Default::default() });
    let in_guests = vm::run(&vm::Options::quick());
    on_host.and(of_catalog).and(in_guests).and(vm::arm64::run_tests(&Default::default()))
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed: {status}");
    Ok(())
}
