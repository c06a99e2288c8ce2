//! Fills the cache of real servers and tools.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use mcpbox_testkit::{SYSTEM_PATH, servers};

use crate::run;

pub fn node() -> Result<()> {
    npm("node", servers::NODE)
}

pub fn duckdb() -> Result<()> {
    conda("duckdb", "duckdb-cli==1.5.1")
}

pub fn npm(name: &str, packages: &[&str]) -> Result<()> {
    fill(name, packages, |folder| {
        run(Command::new("npm")
            .args(["install", "--save-exact", "--ignore-scripts", "--no-audit", "--no-fund"])
            .args(["--loglevel", "error", "--prefix"])
            .arg(folder)
            .args(packages)
            .stdout(io::stderr()))
    })
}

pub fn virtualenv(name: &str, packages: &[&str]) -> Result<()> {
    fill(name, packages, |folder| {
        // The system's Python, because an ordinary user cannot run one in root's home.
        run(Command::new("python3").env("PATH", SYSTEM_PATH).args(["-m", "venv"]).arg(folder))?;
        run(Command::new(folder.join("bin/pip"))
            .args(["install", "--quiet", "--disable-pip-version-check"])
            .args(packages)
            .stdout(io::stderr()))
    })
}

/// For a program that neither Debian nor its makers' own npm or PyPI package has.
pub fn conda(name: &str, package: &str) -> Result<()> {
    virtualenv("rattler", &["py-rattler==0.30.0"])?;
    fill(name, &[package], |folder| {
        run(Command::new(servers::installed("rattler/bin/python"))
            .args(["-c", include_str!("conda_install.py")])
            .arg(folder)
            .arg(package)
            .stdout(io::stderr()))
    })
}

/// Makes a root of Debian 12 in a folder or an archive.
pub fn debian(options: &[&str], packages: &str, target: &Path) -> Result<()> {
    let mut bootstrap = Command::new("mmdebstrap");
    bootstrap.arg("--quiet").args(options).args(["--include", packages, "bookworm"]);
    // A Debian host's own mirror, else the default one.
    let sources =
        Some(Path::new("/etc/apt/sources.list.d/debian.sources")).filter(|it| it.exists());
    run(bootstrap.arg(target).args(sources))
}

/// Installs into an empty folder, unless a finished install of the same packages is there.
pub fn fill(
    name: &str,
    packages: &[&str],
    install: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let cache = servers::cache();
    fs::create_dir_all(&cache).with_context(|| {
        format!("cannot make {cache:?}: set MCPBOX_TEST_CACHE to another folder")
    })?;
    let lock = File::open(&cache)?;
    lock.lock()?;

    let folder = cache.join(name);
    let (stamp, wanted) = (folder.join(".installed"), packages.join(" "));
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    eprintln!("Installing into {}: {wanted}", folder.display());
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    install(&folder)?;
    run(Command::new("chmod").args(["-R", "a+rX"]).arg(&folder))?;
    run(Command::new("chmod")
        .arg("a+rX")
        .args(folder.ancestors().take_while(|it| it.starts_with(&cache))))?;
    Ok(fs::write(stamp, wanted)?)
}
