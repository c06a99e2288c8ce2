//! The bill of materials, in CycloneDX: every crate and C library that is linked in.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use super::{LICENCE, VERSION};
use crate::arch::Arch;
use crate::{cargo, output};

/// Each with its Debian package and its licence.
const LIBRARIES: [(&str, &str, &str); 3] = [
    ("glibc", "libc6-dev", "LGPL-2.1-or-later"),
    ("libelf", "libelf-dev", "LGPL-3.0-or-later OR GPL-2.0-or-later"),
    ("zlib", "zlib1g-dev", "Zlib"),
];

pub fn bill(arch: Arch) -> Result<Value> {
    let mut tree = cargo::command();
    tree.args([
        "tree",
        "--package",
        "mcpbox",
        "--edges",
        "normal,no-proc-macro",
        "--prefix",
        "none",
    ]);
    tree.args([
        "--format",
        "{p}|{l}",
        "--target",
        &format!("{}-unknown-linux-gnu", arch.machine()),
    ]);
    let tree = output(&mut tree)?;
    let crates = BTreeSet::from_iter(tree.lines().filter_map(|line| {
        let (package, licence) = line.trim_end_matches(" (*)").split_once('|')?;
        let (name, rest) = package.split_once(" v").filter(|_| !package.starts_with("mcpbox"))?;
        Some((name, rest.split(' ').next()?, licence.replace('/', " OR ")))
    }));
    let component = |name: &str, version: &str, licence: &str, place: String| {
        let (purl, licences) = (
            format!("pkg:{place}@{}", version.replace('+', "%2B")),
            [json!({ "expression": licence })],
        );
        json!({ "type": "library", "name": name, "version": version, "purl": purl, "licenses": licences })
    };
    let each = crates
        .iter()
        .map(|(name, version, licence)| component(name, version, licence, format!("cargo/{name}")));
    let mut components = Vec::from_iter(each);
    for (name, package, licence) in LIBRARIES {
        let package =
            if arch != Arch::HOST && name == "glibc" { "libc6-dev-arm64-cross" } else { package };
        let version = output(Command::new("dpkg-query").args([
            "--show",
            "--showformat=${Version}",
            package,
        ]))?;
        components.push(component(name, &version, licence, format!("deb/debian/{package}")));
    }
    let own = json!({ "type": "application", "name": "mcpbox", "version": VERSION, "licenses": [{ "expression": LICENCE }] });
    Ok(json!({
        "bomFormat": "CycloneDX", "specVersion": "1.5", "version": 1,
        "metadata": { "component": own }, "components": components,
    }))
}
