//! Boots Debian with systemd, where `vm-tests/systemd.sh` installs and uses the package.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use mcpbox_testkit::{User, servers};

use super::kernel::{Kernel, SERIES};
use super::qemu;
use crate::arch::Arch;
use crate::cargo::{self, Profile};
use crate::{cache, dist, run, system};

const PACKAGES: &str = "systemd,systemd-sysv,dbus,dbus-user-session,libpam-systemd,curl";
const UNIT: &str = "[Unit]\nAfter=multi-user.target\n[Service]\nExecStart=/opt/systemd.sh\n";
const SECONDS: u32 = 900;

pub fn run_guest(profile: Profile) -> Result<()> {
    ensure!(User::current() == User::Root, "making the guest's file system needs root");
    system::require(&[system::VM, system::GUEST])?;
    let (deb, fixture) = (dist::build(Arch::HOST, profile)?.deb, cargo::build_debug()?[1].clone());
    let kernel = Kernel::fetch(&SERIES[0], None)?;
    cache::fill("debian", &[PACKAGES], |folder| {
        cache::debian(&["--variant=essential"], PACKAGES, &folder.join("root.tar"))
    })?;

    let folder = cargo::target_folder()?.join("vm");
    let (root, disk, console) =
        (folder.join("debian"), folder.join("debian.img"), folder.join("systemd.log"));
    let _ = (fs::remove_dir_all(&root), fs::remove_file(&disk));
    fs::create_dir_all(&root)?;
    run(Command::new("tar")
        .arg("-xf")
        .arg(servers::installed("debian/root.tar"))
        .arg("-C")
        .arg(&root))?;
    fs::copy(deb, root.join("opt/mcpbox.deb"))?;
    fs::copy(fixture, root.join("opt/fixture"))?;
    fs::copy(
        concat!(env!("CARGO_MANIFEST_DIR"), "/../vm-tests/systemd.sh"),
        root.join("opt/systemd.sh"),
    )?;
    let units = root.join("etc/systemd/system");
    fs::write(units.join("trial.service"), UNIT)?;
    symlink("../trial.service", units.join("multi-user.target.wants/trial.service"))?;
    run(Command::new("/sbin/mke2fs")
        .args(["-q", "-t", "ext4", "-d"])
        .args([&root, &disk])
        .arg("1G"))?;
    fs::remove_dir_all(root)?;

    eprintln!("Booting systemd; its console is {}", console.display());
    let settings = "quiet mitigations=off root=/dev/nvme0n1 rw rootwait systemd.mask=serial-getty@ttyS0.service";
    let mut qemu = qemu::command(
        Arch::X86,
        &kernel.image,
        qemu::accelerator(&kernel.image),
        SECONDS,
        settings,
    );
    qemu.arg("-drive").arg(format!("file={},format=raw,if=none,id=root", disk.display()));
    qemu.args(["-device", "nvme,drive=root,serial=root"]).stdout(File::create(&console)?);
    let status = qemu.status().context("cannot run qemu")?;
    fs::remove_file(disk)?;
    let console = String::from_utf8_lossy(&fs::read(console)?).into_owned();
    qemu::judge(&console)
        .with_context(|| format!("{console}\nthe guest failed (qemu: {status})"))?;
    eprintln!("The package passed under systemd");
    Ok(())
}
