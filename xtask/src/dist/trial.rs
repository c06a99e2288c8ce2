//! Installs each package in a clean Debian root that has no compiler, and runs a real server with it.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use mcpbox_testkit::{User, servers};

use super::{copy, repository};
use crate::arch::Arch;
use crate::cargo::{self, Profile};
use crate::{cache, run, system};

const PACKAGES: &str = "nodejs,npm,pipx,rpm,libelf1,iproute2,passwd";

#[derive(clap::Args)]
pub struct Options {
    /// Use a debug build of mcpbox
    #[arg(long)]
    debug: bool,
    /// Also try `cargo install --git` of the last commit, which is another whole build
    #[arg(long)]
    git: bool,
}

pub fn run_all(Options { debug, git }: &Options) -> Result<()> {
    ensure!(User::current() == User::Root, "entering a root needs root");
    system::require(&[system::NODE, system::GUEST])?;
    cache::node()?;
    cache::virtualenv("python", servers::PYTHON)?;
    cache::fill("clean-root", &[PACKAGES], |folder| {
        cache::debian(&["--variant=essential"], PACKAGES, folder)
    })?;
    let (built, given) = (super::build(Arch::HOST, Profile::of(*debug))?, tempfile::tempdir()?);
    let give = |from: &Path, name: &str| copy(from, &given.path().join(name));
    for package in [&built.tarball, &built.deb, &built.rpm, &built.wheel, &built.image] {
        give(package, &package.file_name().unwrap_or_default().to_string_lossy())?;
    }
    give(&built.binary, "binary")?;
    give(&servers::installed("node/node_modules"), "node_modules")?;
    give(&servers::installed("python/bin/uv"), "uv")?;
    give(&repository().join("vm-tests/packages.sh"), "packages.sh")?;
    let mut kinds = vec!["binary", "tarball", "deb", "rpm", "uv", "pipx", "image"];
    if *git {
        let mut install = cargo::command();
        let url = format!("file://{}", fs::canonicalize(repository())?.display());
        install
            .args(["install", "--locked", "--git", &url, "--root"])
            .arg(given.path().join("cargo"));
        run(install
            .args(debug.then_some("--debug"))
            .env("CARGO_TARGET_DIR", cargo::target_folder()?))?;
        kinds.push("cargo");
    }
    run(Command::new("chmod").args(["-R", "a+rX"]).arg(given.path()))?;
    for kind in kinds {
        // Each gets the root afresh, and leaves nothing in it.
        let script = r#"mount -t tmpfs none "$3"; mkdir "$3/upper" "$3/work" "$3/root"
            mount -t overlay -o "lowerdir=$1,upperdir=$3/upper,workdir=$3/work" overlay "$3/root"
            mount --bind "$2" "$3/root/mnt"; mount --rbind /dev "$3/root/dev"; mount -t proc proc "$3/root/proc"
            exec env -i /usr/sbin/chroot "$3/root" /mnt/packages.sh "$4""#;
        let (scratch, mut shell) = (tempfile::tempdir()?, Command::new("unshare"));
        shell.args(["--mount", "--net", "--pid", "--fork", "sh", "-ec", script, "sh"]);
        run(shell
            .args([&servers::installed("clean-root"), given.path(), scratch.path()])
            .arg(kind))?;
        eprintln!("Passed: {kind}");
    }
    Ok(())
}
