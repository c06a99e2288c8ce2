//! Boots one guest, and judges what its console shows.

use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::kernel::Kernel;
use crate::arch::Arch;

const BOOT_SECONDS: u32 = 1500;
const TRIAL_SECONDS: u32 = 4;
const TIMED_OUT: i32 = 124;

/// Debian's list, less `bpf` and what its kernels lack.
const LSMS: &str = "landlock,lockdown,yama,integrity,apparmor";

/// What `vm-tests/init` prints last if every test binary passed.
const PASSED: &str = "mcpbox-vm: passed";

/// Any of these on the console fails the boot, whatever the tests said.
const ALARMS: [&str; 5] = ["DID NOT RUN", "Kernel panic", "BUG: ", "Oops: ", "WARNING: CPU"];

pub struct Boot<'a> {
    pub arch: Arch,
    pub kernel: &'a Kernel,
    pub initramfs: PathBuf,
    pub accelerator: &'static str,
    pub bpf_lsm: bool,
    /// The gate that `--engine ebpf` must get.
    pub gate: &'a str,
    pub is_full: bool,
    pub filter: Vec<String>,
    pub console: PathBuf,
}

impl Boot<'_> {
    /// Returns how many tests passed.
    pub fn run(&self) -> Result<u32> {
        let lsms = format!("{LSMS}{}", if self.bpf_lsm { ",bpf" } else { "" });
        // The kernel hands init what it does not know: NAME=VALUE as variables, the rest as words.
        let settings = format!(
            "quiet loglevel=5 mitigations=off lsm={lsms} MCPBOX_EXPECT_BPF_LSM={} MCPBOX_EXPECT_ABI={} \
             MCPBOX_EXPECT_GATE={} MCPBOX_VM={} MCPBOX_VM_FULL={} MCPBOX_TEST_CACHE={:?} -- {}",
            self.bpf_lsm,
            self.kernel.series.landlock_abi,
            self.gate,
            self.accelerator,
            self.is_full,
            mcpbox_testkit::servers::cache(),
            self.filter.join(" "),
        );
        let console = File::create(&self.console)?;
        let seconds = if self.arch == Arch::Arm64 { 4 * BOOT_SECONDS } else { BOOT_SECONDS };
        let mut qemu = command(self.arch, &self.kernel.image, self.accelerator, seconds, &settings);
        qemu.arg("-initrd").arg(&self.initramfs).stderr(console.try_clone()?).stdout(console);
        let status = qemu.status().context("cannot run qemu")?;
        ensure!(status.code() != Some(TIMED_OUT), "timed out");
        ensure!(status.success(), "qemu failed: {status}");
        judge(&String::from_utf8_lossy(&fs::read(&self.console)?))
    }
}

impl fmt::Display for Boot<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let with = if self.bpf_lsm { "with" } else { "without" };
        let (series, machine) = (self.kernel.series.name, self.arch.machine());
        write!(out, "Linux {series} on {machine} {with} the bpf LSM ({})", self.accelerator)
    }
}

/// KVM if a kernel gets as far as looking for its root under it. Inside another virtual machine,
/// `/dev/kvm` can exist and still hang.
pub fn accelerator(image: &Path) -> &'static str {
    let booted = |console: &[u8]| String::from_utf8_lossy(console).contains("Unable to mount root");
    let works = File::options().write(true).open("/dev/kvm").is_ok()
        && command(Arch::X86, image, "kvm", TRIAL_SECONDS, "quiet")
            .output()
            .is_ok_and(|it| booted(&it.stdout));
    if works { "kvm" } else { "tcg" }
}

pub fn command(
    arch: Arch,
    image: &Path,
    accelerator: &str,
    seconds: u32,
    settings: &str,
) -> Command {
    let mut qemu = Command::new("timeout");
    qemu.args(["--foreground", "--kill-after=5", &seconds.to_string()])
        .arg(format!("qemu-system-{}", arch.machine()));
    let console = if arch == Arch::Arm64 { "ttyAMA0" } else { "ttyS0" };
    if arch == Arch::Arm64 {
        qemu.args(["-machine", "virt", "-cpu", "cortex-a72"]);
    }
    // An emulated CPU can run a stale translation of code that another patches, unless they take
    // turns, and then a busy one holds up each wake-up on the other.
    let cpus = if accelerator == "tcg" { "1" } else { "2" };
    qemu.args(["-accel", accelerator, "-smp", cpus, "-m", "3072", "-no-reboot"]);
    qemu.args(["-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio"]);
    qemu.arg("-kernel").arg(image).stdin(Stdio::null());
    qemu.arg("-append").arg(format!("console={console} panic=-1 {settings}"));
    qemu
}

pub fn judge(console: &str) -> Result<u32> {
    if let Some(line) = console.lines().find(|line| ALARMS.iter().any(|it| line.contains(it))) {
        bail!("the console says: {}", line.trim());
    }
    ensure!(console.lines().any(|line| line.trim() == PASSED), "the guest did not report a pass");
    let count =
        |line: &str| line.split_once("test result: ok. ")?.1.split(' ').next()?.parse().ok();
    let passed = console.lines().filter_map::<u32, _>(count).sum();
    ensure!(passed > 0, "no test ran");
    Ok(passed)
}

#[cfg(test)]
mod tests {
    use super::judge;

    #[test]
    fn only_a_clean_pass_of_some_tests_counts() {
        let tests =
            "test result: ok. 3 passed; 0 failed\r\ntest result: ok. 4 passed; 0 failed\r\n";
        let verdict = "mcpbox-vm: passed\r\n";
        assert_eq!(judge(&format!("{tests}{verdict}")).unwrap(), 7);
        for console in [
            tests.to_owned(),
            format!("{tests}mcpbox-vm: failed\r\n"),
            format!("test result: ok. 0 passed; 0 failed\r\n{verdict}"),
            format!("DID NOT RUN: a test\r\n{tests}{verdict}"),
            format!("{tests}{verdict}[ 9.1] Kernel panic - not syncing\r\n"),
        ] {
            assert!(judge(&console).is_err(), "{console}");
        }
    }
}
