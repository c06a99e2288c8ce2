//! A wheel whose one script is the binary, for `uv tool install` and `pipx`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use super::{LICENCE, SUMMARY, VERSION, copy, repository};
use crate::arch::Arch;
use crate::run;

pub fn build(arch: Arch, binary: &Path, folder: &Path) -> Result<PathBuf> {
    let scratch = tempfile::tempdir()?;
    let [data, info] = ["data", "dist-info"].map(|kind| format!("mcpbox-{VERSION}.{kind}"));
    // It needs no libc, so it fits either kind of system.
    let platforms =
        ["manylinux_2_17", "musllinux_1_1"].map(|it| format!("{it}_{}", arch.machine()));
    let tags = platforms.each_ref().map(|it| format!("Tag: py3-none-{it}\n")).concat();
    let mut files = vec![format!("{data}/scripts/mcpbox")];
    copy(binary, &scratch.path().join(&files[0]))?;
    for licence in ["LICENSE-MIT", "LICENSE-APACHE"] {
        files.push(format!("{info}/licenses/{licence}"));
        copy(&repository().join(licence), &scratch.path().join(&files[files.len() - 1]))?;
    }
    let about = format!(
        "Name: mcpbox\nVersion: {VERSION}\nSummary: {SUMMARY}\nLicense-Expression: {LICENCE}"
    );
    for (name, text) in [
        ("METADATA", format!("Metadata-Version: 2.4\n{about}\n")),
        ("WHEEL", format!("Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\n{tags}")),
    ] {
        fs::write(scratch.path().join(&info).join(name), text)?;
        files.push(format!("{info}/{name}"));
    }
    let mut record = String::new();
    for file in files {
        let bytes = fs::read(scratch.path().join(&file))?;
        record += &format!(
            "{file},sha256={},{}\n",
            URL_SAFE_NO_PAD.encode(Sha256::digest(&bytes)),
            bytes.len()
        );
    }
    fs::write(scratch.path().join(&info).join("RECORD"), format!("{record}{info}/RECORD,,\n"))?;
    let wheel = folder.join(format!("mcpbox-{VERSION}-py3-none-{}.whl", platforms.join(".")));
    let mut zip = Command::new("python3");
    run(zip.args(["-m", "zipfile", "-c"]).arg(&wheel).args([data, info]).current_dir(&scratch))?;
    Ok(wheel)
}
