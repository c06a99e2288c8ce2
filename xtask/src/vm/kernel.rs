//! Unpacks Debian's kernels into the cache. Nothing is installed.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::{cache, output, run};

#[derive(Clone, Copy)]
pub struct Series {
    pub name: &'static str,
    pub landlock_abi: u32,
}

pub const SERIES: [Series; 2] =
    [Series { name: "6.1", landlock_abi: 2 }, Series { name: "6.12", landlock_abi: 6 }];

/// Each depends on the current kernel of one series.
const META_PACKAGES: [&str; 2] = ["linux-image-cloud-amd64", "linux-image-6.12-cloud-amd64"];

pub struct Kernel {
    pub series: Series,
    pub image: PathBuf,
    /// The RAM disk's driver.
    pub module: PathBuf,
}

impl Kernel {
    /// Takes `package`, else apt's current kernel, else the one that is already in the cache.
    pub fn fetch(series: &Series, package: Option<&Path>) -> Result<Self> {
        let name = format!("linux-{}", series.name);
        if let Some(package) = package {
            let version = output(Command::new("dpkg-deb").arg("--show").arg(package))?;
            cache::fill(&name, &[version.trim()], |folder| unpack(package, folder))?;
        } else if let Some(current) = current_package(series) {
            cache::fill(&name, &[&current], |folder| download(&current, folder))?;
        }
        let folder = mcpbox_testkit::servers::cache().join(name);
        let (Ok(image), Ok(module)) = (find(&folder, "vmlinuz-"), find(&folder, "brd.ko")) else {
            bail!(
                "apt has no Debian {0} cloud kernel. On Debian 12, run `apt-get update`. Elsewhere, \
                 download linux-image-{0}.*-cloud-amd64 from Debian 12 and run this once: \
                 cargo xtask vm --kernel {0} --package FILE.deb",
                series.name
            );
        };
        Ok(Self { series: *series, image, module })
    }
}

fn current_package(series: &Series) -> Option<String> {
    let listing = Command::new("apt-cache").arg("depends").args(META_PACKAGES).output().ok()?;
    let prefix = format!("linux-image-{}.", series.name);
    let listing = String::from_utf8_lossy(&listing.stdout);
    listing.split_whitespace().find(|word| word.starts_with(&prefix)).map(str::to_owned)
}

fn download(package: &str, folder: &Path) -> Result<()> {
    let mut apt = Command::new("apt-get");
    run(apt.args(["download", "-qq", package]).current_dir(folder).stdout(io::stderr()))
        .context("run `apt-get update`, and try again")?;
    let file = find(folder, package)?;
    unpack(&file, folder)?;
    Ok(fs::remove_file(file)?)
}

fn unpack(package: &Path, folder: &Path) -> Result<()> {
    let script = r#"dpkg-deb --fsys-tarfile "$1" |
        tar -x -C "$2" --transform 's,.*/,,' --wildcards '*/vmlinuz-*' '*/brd.ko*'"#;
    run(Command::new("sh").args(["-c", script, "sh"]).args([package, folder]))
}

pub fn find(folder: &Path, prefix: &str) -> Result<PathBuf> {
    let mut entries = fs::read_dir(folder)?.flatten();
    let found = entries.find(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    Ok(found.with_context(|| format!("no {prefix}* in {folder:?}"))?.path())
}
