//! Installs or names the system packages that a task needs.

use std::io;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use mcpbox_testkit::{SYSTEM_PATH, User};

/// A Debian or Ubuntu package, and a shell command that succeeds if its job is done, by whatever
/// package. `$SYSTEM_PATH` is where the tests look for programs.
type Need = (&'static str, &'static str);

pub const BUILD: &[Need] = &[
    ("build-essential", "command -v cc && command -v make"),
    ("clang", "command -v clang"),
    ("pkg-config", "command -v pkg-config"),
    ("libelf-dev", "pkg-config --exists libelf"),
    ("zlib1g-dev", "pkg-config --exists zlib"),
];

pub const NODE: &[Need] = &[("nodejs", "command -v node"), ("npm", "command -v npm")];

pub const TESTS: &[Need] = &[
    ("nodejs", "PATH=$SYSTEM_PATH command -v node"),
    ("npm", "PATH=$SYSTEM_PATH command -v npx"),
    ("python3-venv", "PATH=$SYSTEM_PATH python3 -c 'import ensurepip'"),
    ("git", "PATH=$SYSTEM_PATH command -v git"),
    ("openssh-client", "PATH=$SYSTEM_PATH command -v ssh-agent"),
    ("iproute2", "PATH=$SYSTEM_PATH:/usr/sbin:/sbin command -v ip"),
    ("util-linux", "PATH=$SYSTEM_PATH command -v unshare"),
    ("ca-certificates", "test -e /etc/ssl/certs/ca-certificates.crt"),
    ("curl", "PATH=$SYSTEM_PATH command -v curl"),
    ("openssl", "PATH=$SYSTEM_PATH command -v openssl"),
    ("golang-go", "command -v go && command -v gofmt"),
    ("musl-tools", "command -v musl-gcc"),
    ("libbearssl-dev", "test -f /usr/include/bearssl/bearssl.h"),
    ("chromium", "PATH=$SYSTEM_PATH command -v chromium"),
    ("systemd", "command -v systemd-analyze && test -x /lib/systemd/systemd-journald"),
    ("libpython3-dev", "/sbin/ldconfig -p | grep 'libpython3'"),
    ("podman", "PATH=$SYSTEM_PATH command -v podman"),
    ("slirp4netns", "PATH=$SYSTEM_PATH command -v slirp4netns"),
    ("catatonit", "PATH=$SYSTEM_PATH command -v catatonit"),
    ("busybox-static", "test -x /bin/busybox"),
    ("runc", "PATH=$SYSTEM_PATH:/usr/sbin command -v runc"),
    ("tzdata", "test -d /usr/share/zoneinfo"),
];

/// The programs that run bare and confined. DuckDB comes from conda-forge.
pub const PARITY: &[Need] = &[
    ("git", "PATH=$SYSTEM_PATH command -v git"),
    ("git-lfs", "PATH=$SYSTEM_PATH command -v git-lfs"),
    ("sqlite3", "PATH=$SYSTEM_PATH command -v sqlite3"),
    ("rsync", "PATH=$SYSTEM_PATH command -v rsync"),
    ("make", "PATH=$SYSTEM_PATH command -v make"),
    ("python3", "PATH=$SYSTEM_PATH command -v python3"),
    ("default-jdk-headless", "PATH=$SYSTEM_PATH command -v jar"),
];

pub const VM: &[Need] = &[
    ("qemu-system-x86", "command -v qemu-system-x86_64"),
    ("busybox-static", "test -x /bin/busybox"),
    ("cpio", "command -v cpio"),
];

pub const ARM64_VM: &[Need] = &[("qemu-system-arm", "command -v qemu-system-aarch64")];

pub const CROSS: &[Need] = &[
    ("gcc-aarch64-linux-gnu", "command -v aarch64-linux-gnu-gcc"),
    ("libc6-dev-arm64-cross", "test -f /usr/aarch64-linux-gnu/lib/libc.a"),
    ("mmdebstrap", "command -v mmdebstrap"),
];

pub const DIST: &[Need] = &[
    ("dpkg", "command -v dpkg-deb"),
    ("rpm", "command -v rpmbuild"),
    ("python3", "command -v python3"),
];

pub const GUEST: &[Need] =
    &[("mmdebstrap", "command -v mmdebstrap"), ("e2fsprogs", "test -x /sbin/mke2fs")];

pub const BENCH: &[Need] = &[
    ("time", "test -x /usr/bin/time"),
    ("bubblewrap", "PATH=$SYSTEM_PATH command -v bwrap"),
    ("socat", "PATH=$SYSTEM_PATH command -v socat"),
    ("ripgrep", "PATH=$SYSTEM_PATH command -v rg"),
];

pub const LINTERS: &[Need] = &[("shellcheck", "command -v shellcheck")];

pub fn require(needs: &[&[Need]]) -> Result<()> {
    let packages = missing(needs);
    if packages.is_empty() {
        return Ok(());
    }
    let names = packages.join(" ");
    let sudo = if User::current() == User::Root { "" } else { "sudo " };
    let install =
        format!("{sudo}apt-get update && {sudo}apt-get install -y --no-install-recommends {names}");
    ensure!(
        succeeds("command -v apt-get"),
        "install your system's equivalents of these Debian packages, and try again: {names}"
    );
    eprintln!("Installing what is missing: {install}");
    let mut shell = Command::new("sh");
    shell.args(["-c", &install]).env("DEBIAN_FRONTEND", "noninteractive").stdout(io::stderr());
    crate::run(&mut shell).with_context(|| format!("run this, and try again: {install}"))?;
    let packages = missing(needs);
    ensure!(packages.is_empty(), "installed, but still not usable: {}", packages.join(" "));
    Ok(())
}

fn missing(needs: &[&[Need]]) -> Vec<&'static str> {
    let unmet = needs.iter().copied().flatten().filter(|(_, check)| !succeeds(check));
    let mut packages: Vec<_> = unmet.map(|&(package, _)| package).collect();
    packages.sort_unstable();
    packages.dedup();
    packages
}

fn succeeds(check: &str) -> bool {
    let mut shell = Command::new("sh");
    shell.args(["-c", check]).env("SYSTEM_PATH", SYSTEM_PATH);
    shell.stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|status| status.success())
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_each_missing_package_once() {
        let first = [("b", "false"), ("present", "true")];
        let second = [("a", "command -v no-such-program"), ("b", "false")];
        assert_eq!(super::missing(&[&first, &second]), ["a", "b"]);
    }
}
