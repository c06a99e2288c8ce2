//! Builds the static binary, and each package of it.

mod image;
mod materials;
mod system_packages;
pub mod trial;
mod wheel;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::arch::Arch;
use crate::cargo::{self, Profile};
use crate::{run, system};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const SUMMARY: &str = "Sandbox for MCP servers whose rights follow the tool call";
const LICENCE: &str = "MIT OR Apache-2.0";

/// From the repository, and to where under the prefix.
const FILES: [(&str, &str); 9] = [
    ("packaging/systemd", "lib/systemd/system"),
    ("packaging/server-user", "libexec/mcpbox/server-user"),
    ("packaging/config.toml", "share/mcpbox/config.toml"),
    ("packaging/prometheus/alerts.yml", "share/mcpbox/alerts.yml"),
    ("docs", "share/doc/mcpbox/docs"),
    ("README.md", "share/doc/mcpbox/README.md"),
    ("SECURITY.md", "share/doc/mcpbox/SECURITY.md"),
    ("LICENSE-MIT", "share/doc/mcpbox/copyright"),
    ("LICENSE-APACHE", "share/doc/mcpbox/LICENSE-APACHE"),
];

#[derive(clap::Args)]
pub struct Options {
    /// Only this architecture
    #[arg(long)]
    arch: Option<Arch>,
    /// Use a debug build of mcpbox
    #[arg(long)]
    debug: bool,
}

pub struct Packages {
    pub binary: PathBuf,
    pub tarball: PathBuf,
    pub deb: PathBuf,
    pub rpm: PathBuf,
    pub wheel: PathBuf,
    pub image: PathBuf,
}

pub fn run_all(Options { arch, debug }: &Options) -> Result<()> {
    let folder = cargo::target_folder()?.join("dist");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    for arch in
        [Arch::X86, Arch::Arm64].into_iter().filter(|it| arch.is_none_or(|only| only == *it))
    {
        build(arch, Profile::of(*debug))?;
    }
    let mut sums = Vec::new();
    for entry in fs::read_dir(&folder)? {
        let entry = entry?;
        sums.push((entry.file_name(), sha256(&fs::read(entry.path())?)));
    }
    sums.sort();
    let sums =
        String::from_iter(sums.iter().map(|(name, sum)| format!("{sum}  {}\n", name.display())));
    print!("In {}:\n{sums}", folder.display());
    Ok(fs::write(folder.join("SHA256SUMS"), sums)?)
}

pub fn build(arch: Arch, profile: Profile) -> Result<Packages> {
    system::require(&[system::BUILD, system::DIST])?;
    let (built, folder) =
        (cargo::build_static(arch, profile)?, cargo::target_folder()?.join("dist"));
    let (scratch, name) =
        (tempfile::tempdir()?, format!("mcpbox-{VERSION}-{}-linux", arch.machine()));
    let (root, binary) = (scratch.path().join("root"), folder.join(&name));
    copy(&built, &binary)?;
    let bill = folder.join(format!("{name}.cdx.json"));
    fs::write(&bill, format!("{:#}\n", materials::bill(arch)?))?;
    // Only this host's own build can write the man pages.
    let writer = if arch == Arch::HOST { built } else { cargo::build_debug()?[0].clone() };
    lay_out(&binary, &writer, &bill, &root)?;
    let rpm = system_packages::rpm(arch, &root, &folder)?;
    let deb = system_packages::deb(arch, &root, &folder)?;

    // The tarball is for /usr/local, where systemd also looks for units.
    let prefix = scratch.path().join(&name);
    fs::rename(root.join("usr"), &prefix)?;
    for unit in fs::read_dir(prefix.join("lib/systemd/system"))? {
        let unit = unit?.path();
        fs::write(&unit, fs::read_to_string(&unit)?.replace("/usr/", "/usr/local/"))?;
    }
    let tarball = folder.join(format!("{name}.tar.gz"));
    run(tar(scratch.path()).arg("-czf").arg(&tarball).arg(&name))?;
    let (wheel, image) =
        (wheel::build(arch, &binary, &folder)?, folder.join(format!("{name}.oci.tar")));
    image::build(arch, &binary, &image)?;
    Ok(Packages { binary, tarball, deb, rpm, wheel, image })
}

fn lay_out(binary: &Path, writer: &Path, bill: &Path, root: &Path) -> Result<()> {
    let prefix = root.join("usr");
    copy(binary, &prefix.join("bin/mcpbox"))?;
    FILES.iter().try_for_each(|(from, to)| copy(&repository().join(from), &prefix.join(to)))?;
    copy(bill, &prefix.join("share/doc/mcpbox/bom.cdx.json"))?;
    run(Command::new(writer).arg("manual").arg(prefix.join("share")))?;
    run(Command::new("gzip").arg("-9nr").arg(prefix.join("share/man")))?;
    run(Command::new("chmod").args(["-R", "u+w,go=u-w"]).arg(root))
}

fn tar(folder: &Path) -> Command {
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--sort=name"]).current_dir(folder);
    tar
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("no folder")?)?;
    run(Command::new("cp").arg("-rT").args([from, to]))
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}
