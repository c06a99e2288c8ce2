//! The `.deb` and the `.rpm`. They share their files and their scripts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{LICENCE, SUMMARY, VERSION, copy, repository};
use crate::arch::Arch;
use crate::{output, run};

const DESCRIPTION: &str =
    "Runs each server inside Landlock and seccomp, links its syscalls to the tool
call that it is running, and blocks or audits them against a policy.";

pub fn deb(arch: Arch, root: &Path, folder: &Path) -> Result<PathBuf> {
    copy(&repository().join("packaging/debian"), &root.join("DEBIAN"))?;
    let (platform, description) = (arch.platform(), DESCRIPTION.replace('\n', "\n "));
    let control = format!(
        "Package: mcpbox\nVersion: {VERSION}\nArchitecture: {platform}\nMaintainer: The mcpbox project\n\
         Section: admin\nPriority: optional\nRecommends: ca-certificates\n\
         Description: {SUMMARY}\n {description}\n"
    );
    fs::write(root.join("DEBIAN/control"), control)?;
    run(Command::new("chmod").args(["-R", "u+w,go=u-w"]).arg(root.join("DEBIAN")))?;
    let deb = folder.join(format!("mcpbox_{VERSION}_{platform}.deb"));
    output(
        Command::new("dpkg-deb")
            .args(["--root-owner-group", "-Zgzip", "--build"])
            .args([root, &deb]),
    )?;
    Ok(deb)
}

pub fn rpm(arch: Arch, root: &Path, folder: &Path) -> Result<PathBuf> {
    let script = |name| fs::read_to_string(repository().join("packaging/debian").join(name));
    let (after, before_removal, after_removal) =
        (script("postinst")?, script("prerm")?, script("postrm")?);
    // RPM's scripts are told how many copies will be left, and Debian's what is being done.
    let spec = format!(
        "Name: mcpbox\nVersion: {VERSION}\nRelease: 1\nSummary: {SUMMARY}\nLicense: {LICENCE}\n\
         AutoReqProv: no\nRecommends: ca-certificates\n%description\n{DESCRIPTION}\n\
         %install\ncp -a '{}/usr' %{{buildroot}}\n\
         %post\nset -- configure\n{after}\n%preun\n[ $1 != 0 ] || set -- remove\n{before_removal}\n\
         %postun\n{after_removal}\n\
         %files\n/usr/bin/mcpbox\n/usr/lib/systemd/system/*\n/usr/libexec/mcpbox\n/usr/share/mcpbox\n\
         /usr/share/doc/mcpbox\n/usr/share/man/man1/*\n/usr/share/bash-completion/completions/*\n\
         /usr/share/fish/*/*\n/usr/share/zsh/*/*\n",
        root.display()
    );
    let (scratch, name) =
        (tempfile::tempdir()?, format!("mcpbox-{VERSION}-1.{}.rpm", arch.machine()));
    fs::write(scratch.path().join("mcpbox.spec"), spec)?;
    let mut rpmbuild = Command::new("rpmbuild");
    rpmbuild
        .args(["--quiet", "-bb", "--target", arch.machine()])
        .arg(scratch.path().join("mcpbox.spec"));
    for definition in [
        format!("_topdir {}", scratch.path().display()),
        format!("_rpmdir {}", folder.display()),
        format!("_rpmfilename {name}"),
        "_buildhost localhost".into(),
        "_binary_payload w6.gzdio".into(),
        "_build_id_links none".into(),
        "__os_install_post %{nil}".into(),
    ] {
        rpmbuild.args(["--define", &definition]);
    }
    output(&mut rpmbuild).map(|_| folder.join(name))
}
