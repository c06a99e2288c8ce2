//! Holds the trusted core to a size that one person can read. A commit that raises a limit says why.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::{cargo, output};

struct Part {
    name: &'static str,
    folders: &'static [&'static str],
    package: &'static str,
    max_lines: usize,
    /// Other people's crates, direct or not, that end up in the binary.
    max_dependencies: usize,
}

const PARTS: [Part; 2] = [
    Part {
        name: "core",
        folders: &["policy/decide/src", "supervisor/sandbox/src", "supervisor/egress/src"],
        package: "mcpbox-sandbox",
        max_lines: 8900,
        max_dependencies: 71,
    },
    Part {
        name: "eBPF",
        folders: &["ebpf/src", "ebpf/probes"],
        package: "mcpbox-ebpf",
        max_lines: 3400,
        max_dependencies: 18,
    },
];

/// The core knows nothing of MCP, JSON or the log, so it may use no other crate of mcpbox's.
const OWN_CRATES: [&str; 4] = ["mcpbox-decide", "mcpbox-ebpf", "mcpbox-egress", "mcpbox-sandbox"];

pub fn check() -> Result<()> {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for Part { name, folders, package, max_lines, max_dependencies } in PARTS {
        let mut lines = 0;
        for folder in folders {
            let count = code_lines(&repository.join(folder))?;
            println!("{count:6} lines in {folder}");
            lines += count;
        }
        let mut others = dependencies(package)?;
        others.retain(|name| !OWN_CRATES.contains(&&**name));
        let count = others.len();
        println!(
            "{name}: {lines} of {max_lines} lines, {count} of {max_dependencies} dependencies"
        );
        let is_foreign = |name: &&String| name.starts_with("mcpbox") || name.starts_with("serde");
        let foreign = Vec::from_iter(others.iter().filter(is_foreign));
        ensure!(foreign.is_empty(), "{package} must not depend on {foreign:?}");
        ensure!(lines <= max_lines && count <= max_dependencies, "the {name} part is over budget");
    }
    Ok(())
}

/// Without blank lines, comments and tests. A file's tests come last in it, or are in a `tests.rs`.
fn code_lines(path: &Path) -> Result<usize> {
    if path.is_dir() {
        return fs::read_dir(path)?.map(|entry| code_lines(&entry?.path())).sum();
    } else if path.ends_with("tests.rs") {
        return Ok(0);
    }
    let text = fs::read_to_string(path)?;
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    let is_comment = |line: &str| ["//", "/*", "* ", "*/"].iter().any(|it| line.starts_with(it));
    Ok(code.lines().map(str::trim).filter(|line| !line.is_empty() && !is_comment(line)).count())
}

fn dependencies(package: &str) -> Result<BTreeSet<String>> {
    let mut tree = cargo::command();
    tree.args([
        "tree",
        "--locked",
        "--edges=normal,no-proc-macro",
        "--prefix=none",
        "--package",
        package,
    ]);
    Ok(output(&mut tree)?
        .lines()
        .filter_map(|line| line.split(' ').next())
        .map(Into::into)
        .collect())
}
