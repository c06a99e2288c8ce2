//! Packs the guest's whole file system.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::kernel::Kernel;
use super::parity;
use crate::cargo::{self, Profile};
use crate::{output, run};

const PASSWD: &str = "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n";
const GROUP: &str = "root:x:0:\nnogroup:x:65534:\n";

/// Tests run `sh` and `true` under other names, which busybox would not answer to.
const HOST_PROGRAMS: [&str; 3] = ["/bin/busybox", "/bin/sh", "/bin/true"];

/// Each program's place in the guest, and on the host.
pub struct Programs(Vec<(PathBuf, PathBuf)>);

impl Programs {
    /// The tests themselves mostly wait, so they are never optimised.
    pub fn build(is_release: bool) -> Result<Self> {
        let tests = cargo::build_tests(&["ebpf", "vm-tests"])?;
        let [mcpbox, fixture] = match is_release {
            true => {
                [cargo::build_mcpbox(Profile::Release)?, cargo::build_fixture(Profile::Release)?]
            }
            false => cargo::built_with_tests()?,
        };
        let mut programs = vec![("opt/mcpbox".into(), mcpbox), ("opt/fixture".into(), fixture)];
        for test in tests {
            programs.push((Path::new("tests").join(test.file_name().unwrap_or_default()), test));
        }
        programs.extend(HOST_PROGRAMS.map(|path| (path[1..].into(), path.into())));
        Ok(Self(programs))
    }
}

/// Returns the archive, which it makes in `folder`.
pub fn pack(folder: &Path, kernel: &Kernel, programs: &Programs) -> Result<PathBuf> {
    let root = folder.join("root");
    if root.exists() {
        fs::remove_dir_all(&root)?;
    }
    for empty in ["dev", "etc", "proc", "root", "sys", "tmp", "usr"] {
        fs::create_dir_all(root.join(empty))?;
    }
    fs::create_dir(root.join("bin"))?;
    symlink("../bin", root.join("usr/bin"))?;
    let add = |from: &Path, to: &Path| -> Result<()> {
        let to = root.join(to);
        fs::create_dir_all(to.parent().unwrap_or(&root))?;
        fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {from:?}"))
    };
    let mut binaries = parity::copy_programs(&root)?;
    for (place, program) in &programs.0 {
        add(program, place)?;
        binaries.push(program.clone());
    }
    for library in libraries(&binaries)? {
        add(&library, library.strip_prefix("/")?)?;
    }
    add(&kernel.module, Path::new(kernel.module.file_name().unwrap_or_default()))?;
    let archive = folder.join(format!("{}.cpio", kernel.series.name));
    finish(&root, File::create(&archive)?)?;
    fs::remove_dir_all(root)?;
    Ok(archive)
}

/// Adds what every guest has, and packs the root.
pub fn finish(root: &Path, archive: File) -> Result<()> {
    fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("../vm-tests/init"), root.join("init"))?;
    for applet in output(Command::new("/bin/busybox").arg("--list"))?.lines() {
        let link = root.join("bin").join(applet);
        if !link.exists() {
            symlink("busybox", link)?;
        }
    }
    fs::write(root.join("etc/passwd"), PASSWD)?;
    fs::write(root.join("etc/group"), GROUP)?;
    let script = "chmod -R a+rX . && find . | cpio --quiet -o -H newc -R 0:0";
    run(Command::new("sh").args(["-c", script]).current_dir(root).stdout(archive))
}

fn libraries(binaries: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
    // It fails for a static program, which needs none.
    let listing = Command::new("ldd").args(binaries).output().context("cannot run ldd")?;
    let listing = String::from_utf8_lossy(&listing.stdout);
    let words = listing.lines().filter(|line| line.contains("(0x")).flat_map(str::split_whitespace);
    Ok(words.filter(|word| word.starts_with('/')).map(Into::into).collect())
}
