//! Builds the `.deb` and the tarball.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::{self, Profile};
use crate::{output, run, system};

const VERSION: &str = env!("CARGO_PKG_VERSION");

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

/// Returns the `.deb`.
pub fn build(profile: Profile) -> Result<PathBuf> {
    system::require(&[system::BUILD, system::DIST])?;
    let (mcpbox, folder) = (cargo::build_mcpbox(profile)?, cargo::target_folder()?.join("dist"));
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    let (root, name) = (folder.join("root"), format!("mcpbox-{VERSION}-x86_64-linux"));
    lay_out(&mcpbox, &root.join("usr"))?;
    let deb = debian_package(&root, &folder)?;

    // The tarball is for /usr/local, where systemd also looks for units.
    let prefix = folder.join(&name);
    fs::rename(root.join("usr"), &prefix)?;
    for unit in fs::read_dir(prefix.join("lib/systemd/system"))? {
        let unit = unit?.path();
        fs::write(&unit, fs::read_to_string(&unit)?.replace("/usr/", "/usr/local/"))?;
    }
    let tarball = folder.join(format!("{name}.tar.gz"));
    run(Command::new("tar")
        .args(["--owner=0", "--group=0", "--sort=name", "-czf"])
        .arg(&tarball)
        .arg(&name)
        .current_dir(&folder))?;
    [root, prefix, folder.join("debian")].iter().try_for_each(fs::remove_dir_all)?;
    println!("{}\n{}", deb.display(), tarball.display());
    Ok(deb)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("no folder")?)?;
    run(Command::new("cp").arg("-rT").args([from, to]))
}

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn lay_out(mcpbox: &Path, prefix: &Path) -> Result<()> {
    copy(mcpbox, &prefix.join("bin/mcpbox"))?;
    FILES.iter().try_for_each(|(from, to)| copy(&repository().join(from), &prefix.join(to)))?;
    run(Command::new(mcpbox).arg("manual").arg(prefix.join("share")))?;
    run(Command::new("gzip").arg("-9nr").arg(prefix.join("share/man")))
}

fn debian_package(root: &Path, folder: &Path) -> Result<PathBuf> {
    // dpkg-shlibdeps runs only in a folder that has this file.
    fs::create_dir(folder.join("debian"))?;
    fs::write(folder.join("debian/control"), "")?;
    let found = output(
        Command::new("dpkg-shlibdeps")
            .arg("-O")
            .arg(root.join("usr/bin/mcpbox"))
            .current_dir(folder),
    )?;
    let libraries =
        found.trim().strip_prefix("shlibs:Depends=").context("dpkg-shlibdeps found nothing")?;
    copy(&repository().join("packaging/debian"), &root.join("DEBIAN"))?;
    let control = format!(
        "Package: mcpbox\nVersion: {VERSION}\nArchitecture: amd64\nMaintainer: The mcpbox project\n\
         Section: admin\nPriority: optional\nDepends: {libraries}\nRecommends: ca-certificates\n\
         Description: sandbox for MCP servers whose rights follow the tool call\n \
         Runs each server inside Landlock and seccomp, links its syscalls to the tool\n \
         call that it is running, and blocks or audits them against a policy.\n"
    );
    fs::write(root.join("DEBIAN/control"), control)?;
    run(Command::new("chmod").args(["-R", "u+w,go=u-w"]).arg(root))?;
    let deb = folder.join(format!("mcpbox_{VERSION}_amd64.deb"));
    output(
        Command::new("dpkg-deb")
            .args(["--root-owner-group", "-Zgzip", "--build"])
            .args([root, &deb]),
    )?;
    Ok(deb)
}
