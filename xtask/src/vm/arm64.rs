//! Runs the tests on Debian's arm64 kernel, under emulation.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use mcpbox_testkit::servers;

use super::kernel::{Kernel, SERIES, find};
use super::qemu::Boot;
use super::{initramfs, passes};
use crate::arch::{Arch, arm64_root};
use crate::{cache, cargo, run, system};

/// The tests' binaries: the behavioural suite, and those with the real filesystem server and `guard`.
const TESTS: [&str; 4] = ["suite", "network", "exec", "job"];

/// The broker, the recorder, egress and `guard`.
const SOME: &str = "broker_user::guards broker_user::network_records servers::the_jobs_own_exec \
    filesystem_server::every_tool_works_by";
/// With those, all that needs no program of the host's.
const REST: &str = "ebpf_root:: ebpf_user:: daemon_user:: broker_ landlock_user:: hosts:: filesystem_server::a_call_";

#[derive(clap::Args, Default)]
pub struct Options {
    /// Run the whole behavioural suite
    #[arg(long)]
    full: bool,
    /// Run only the tests whose names contain one of these
    filter: Vec<String>,
}

pub fn run_tests(Options { full, filter }: &Options) -> Result<()> {
    system::require(&[system::BUILD, system::NODE, system::VM, system::ARM64_VM])?;
    cache::node()?;
    let (mut build, built) = Arch::Arm64.cargo()?;
    build.args([
        "build",
        "--package",
        "mcpbox",
        "--package",
        "mcpbox-vm-tests",
        "--package",
        "mcpbox-testkit",
    ]);
    build.args(["--example", "fixture"]).args(TESTS.iter().flat_map(|name| ["--test", name]));
    let tests = cargo::test_binaries(&mut build, &["supervisor", "vm-tests"])?;

    let (source, folder) = (arm64_root()?, cargo::target_folder()?.join("vm"));
    let root = tempfile::tempdir()?;
    let script = r#"mkdir -p bin dev etc proc root sys tmp opt tests lib usr/lib usr/share; ln -s ../bin usr/bin
        cp -a "$1"/lib/ld-* "$1/lib/aarch64-linux-gnu" lib
        cp -a "$1/usr/share/nodejs" usr/share; cp -a "$1/usr/lib/aarch64-linux-gnu" usr/lib
        rm -rf usr/lib/*/*.a usr/lib/*/libstd-* usr/lib/*/perl* usr/lib/*/gconv
        cp "$1/bin/busybox" "$1/bin/bash" "$1/bin/true" "$1/usr/bin/node" "$1/usr/bin/env" bin; cp "$1/bin/dash" bin/sh
        cp "$(find "$1/lib/modules" -name brd.ko)" .
        cp -a --parents "$2" .
        cp "$3/debug/mcpbox" "$3/debug/examples/fixture" opt; shift 3; cp "$@" tests
        aarch64-linux-gnu-strip opt/* tests/*"#;
    let mut shell = Command::new("sh");
    shell.args(["-ec", script, "sh"]).args([&source, &servers::installed("node"), &built]);
    run(shell.args(tests).current_dir(&root))?;
    fs::create_dir_all(&folder)?;
    let archive = folder.join("arm64.cpio");
    initramfs::finish(root.path(), File::create(&archive)?)?;

    let image = find(&source.join("boot"), "vmlinuz-")?;
    let kernel = Kernel { series: SERIES[0], image, module: Path::new("brd.ko").into() };
    let chosen = if *full { format!("{SOME} {REST}") } else { SOME.into() };
    let boot = Boot {
        arch: Arch::Arm64,
        kernel: &kernel,
        initramfs: archive,
        accelerator: "tcg",
        bpf_lsm: false,
        gate: "broker",
        is_full: false,
        filter: if filter.is_empty() {
            chosen.split_whitespace().map(Into::into).collect()
        } else {
            filter.clone()
        },
        console: folder.join("arm64.log"),
    };
    passes(&boot).then_some(()).context("the arm64 guest failed")
}
