//! Gives a guest the host's real programs, for the suite that runs them bare and confined.

use std::env;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use mcpbox_testkit::{SYSTEM_PATH, servers};

use crate::{output, run};

const PROGRAMS: &str = "bash git git-lfs jar make python3 rsync sqlite3 tar timeout";

/// Large, and of no use to a program that runs.
const LEFT_OUT: &str = "jmods src.zip ct.sym classes_nocoops.jsa test config-3.*";

/// Copies each to the place that it has on the host. Returns the binaries, for their libraries.
pub fn copy_programs(root: &Path) -> Result<Vec<PathBuf>> {
    let mut binaries = vec![servers::installed("duckdb/bin/duckdb")];
    for name in PROGRAMS.split(' ') {
        let (found, real) = find(name)?;
        let link = root.join(found.strip_prefix("/")?);
        if found != real {
            fs::create_dir_all(link.with_file_name(""))?;
            symlink(&real, link)?;
        }
        binaries.push(real);
    }
    let ask = |program, args: &[&str]| -> Result<PathBuf> {
        Ok(output(Command::new(find(program)?.0).args(args))?.trim_end().into())
    };
    let python = ask("python3", &["-c", "import os; print(os.path.dirname(os.__file__))"])?;
    let java = find("jar")?.1.ancestors().nth(2).context("jar is in no JDK")?.to_owned();
    let mut trees = vec![ask("git", &["--exec-path"])?, python.clone(), java.clone()];
    let settings = entries(Path::new("/etc"))?.into_iter();
    trees.extend(settings.filter(|path| path.to_string_lossy().starts_with("/etc/java")));

    let mut copy = Command::new("rsync");
    // It must keep the guest's link `/usr/bin`.
    copy.args(["--archive", "--hard-links", "--relative", "--no-implied-dirs"]);
    copy.args(LEFT_OUT.split(' ').map(|name| format!("--exclude={name}")));
    run(copy.args(&binaries).args(&trees).arg(root))?;

    binaries.extend(entries(&python.join("lib-dynload"))?);
    binaries.extend(["lib/server/libjvm.so", "lib/libzip.so"].map(|library| java.join(library)));
    Ok(binaries)
}

/// Where the tests find a program, and its real path.
fn find(name: &str) -> Result<(PathBuf, PathBuf)> {
    let mut places = env::split_paths(SYSTEM_PATH).map(|folder| folder.join(name));
    let found = places.find(|path| path.exists()).with_context(|| format!("{name} is missing"))?;
    Ok((found.clone(), found.canonicalize()?))
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}
