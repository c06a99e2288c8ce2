//! The architectures, and what it takes to build for arm64 on x86-64.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use mcpbox_testkit::servers;

use crate::{cache, cargo, system};

const ARM64: &str = "aarch64-unknown-linux-gnu";
/// The libraries that are linked in, Debian's standard library for Rust, and a guest's programs.
const PACKAGES: &str = "libelf-dev,zlib1g-dev,libstd-rust-web-dev,linux-image-cloud-arm64,\
    busybox-static,bash,dash,coreutils,nodejs,libgcc-s1";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Arch {
    #[value(name = "x86_64")]
    X86,
    #[value(name = "arm64")]
    Arm64,
}

impl Arch {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::X86 };

    /// As the kernel, RPM and Python call it.
    pub fn machine(self) -> &'static str {
        if self == Self::Arm64 { "aarch64" } else { "x86_64" }
    }

    /// As Debian and images call it.
    pub fn platform(self) -> &'static str {
        if self == Self::Arm64 { "arm64" } else { "amd64" }
    }

    /// Also gives the folder that has each profile's.
    pub fn cargo(self) -> Result<(Command, PathBuf)> {
        let (mut cargo, folder) = (cargo::command(), cargo::target_folder()?);
        if self == Self::HOST {
            return Ok((cargo, folder));
        }
        ensure!(self == Self::Arm64, "build for x86-64 on an x86-64 host");
        system::require(&[system::CROSS])?;
        let root = arm64_root()?;
        let mut rustup = Command::new("rustup");
        let listed = rustup.args(["target", "list", "--installed"]).stderr(Stdio::null()).output();
        if !listed.is_ok_and(|it| String::from_utf8_lossy(&it.stdout).contains(ARM64)) {
            cargo.env("RUSTC", debians_compiler()?);
        }
        // A folder of its own, since another compiler would build the host's macros afresh.
        cargo.env("CARGO_BUILD_TARGET", ARM64).env("CARGO_TARGET_DIR", folder.join("arm64"));
        let key = format!("CARGO_TARGET_{}", ARM64.to_uppercase().replace('-', "_"));
        cargo.env(format!("{key}_LINKER"), "aarch64-linux-gnu-gcc").env("CARGO_INCREMENTAL", "0");
        cargo.env(format!("{key}_RUSTFLAGS"), format!("-L{}", root.join("static").display()));
        cargo.env(
            format!("CFLAGS_{ARM64}"),
            format!("-idirafter {}", root.join("usr/include").display()),
        );
        Ok((cargo, folder.join("arm64").join(ARM64)))
    }
}

/// Debian's packages, unpacked. Its folder `static` has the archives to link, and no libc.
pub fn arm64_root() -> Result<PathBuf> {
    cache::fill("arm64", &[PACKAGES], |folder| {
        let options = ["--variant=extract", "--architectures=arm64", "--skip=check/qemu"];
        cache::debian(&options, PACKAGES, folder)?;
        fs::create_dir(folder.join("static"))?;
        let link = |name| {
            symlink(
                format!("../usr/lib/aarch64-linux-gnu/{name}"),
                folder.join("static").join(name),
            )
        };
        Ok(["libelf.a", "libz.a"].into_iter().try_for_each(link)?)
    })?;
    Ok(servers::installed("arm64"))
}

/// For a Debian 12 host whose rustup lacks the target. A standard library fits only its own compiler.
fn debians_compiler() -> Result<PathBuf> {
    let library = arm64_root()?.join("usr/lib/rustlib").join(ARM64);
    cache::fill(
        "rustc",
        &["rustc-web", &fs::read_to_string(arm64_root()?.join(".installed"))?],
        |folder| {
            cache::debian(&["--variant=extract"], "rustc-web", folder)?;
            symlink(&library, folder.join("usr/lib/rustlib").join(ARM64))?;
            let script = "#!/bin/sh\nusr=${0%/*}/usr\nLD_LIBRARY_PATH=$usr/lib:$usr/lib/x86_64-linux-gnu \
            exec \"$usr/bin/rustc\" --sysroot \"$usr\" \"$@\"\n";
            fs::write(folder.join("rustc"), script)?;
            Ok(fs::set_permissions(folder.join("rustc"), Permissions::from_mode(0o755))?)
        },
    )?;
    Ok(servers::installed("rustc/rustc"))
}
