//! Finds mcpbox and the fixture, and puts them where any user can run them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, ffi::OsStr};

pub static MCPBOX: LazyLock<PathBuf> = LazyLock::new(|| {
    env::var_os("MCPBOX_BIN").map_or_else(|| profile_dir().join("mcpbox"), PathBuf::from)
});

pub static FIXTURE: LazyLock<PathBuf> =
    LazyLock::new(|| env::var_os("MCPBOX_FIXTURE").map_or_else(build_fixture, PathBuf::from));

/// The same build, as `cargo xtask test` links it for containers.
pub fn static_mcpbox() -> Option<PathBuf> {
    let (path, age) = (profile_dir().join("mcpbox-static"), |it: &Path| {
        it.metadata().and_then(|it| it.modified()).ok()
    });
    let is_current = age(&path) >= age(&MCPBOX);
    if !is_current {
        crate::did_not_run("it needs the static build that `cargo xtask test` makes");
    }
    is_current.then_some(path)
}

/// `target/debug`, for a test in `target/debug/deps`.
fn profile_dir() -> PathBuf {
    let test = env::current_exe().expect("the test's own path is known");
    test.ancestors().nth(2).unwrap_or(Path::new("/")).to_owned()
}

/// `cargo test` does not build another package's example, and a stale fixture would mislead.
fn build_fixture() -> PathBuf {
    let profile = profile_dir();
    if let Some(cargo) = env::var_os("CARGO") {
        let output = Command::new(cargo)
            .args(["build", "--quiet", "--package", "mcpbox-testkit", "--example", "fixture"])
            .args(profile.ends_with("release").then_some("--release"))
            .output()
            .expect("cargo starts");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    profile.join("examples/fixture")
}

pub fn install(binary: &Path, to: &Path) {
    assert!(binary.is_file(), "{binary:?} is missing: set MCPBOX_BIN and MCPBOX_FIXTURE");
    // Copying in this process would let another test's fork hold the file open for writing, and
    // running it would then fail with ETXTBSY.
    if fs::hard_link(binary, to).is_err() {
        let copied = Command::new("cp").args([OsStr::new(binary), OsStr::new(to)]).status();
        assert!(copied.is_ok_and(|status| status.success()), "cannot copy {binary:?} to {to:?}");
    }
    if fs::metadata(to).is_ok_and(|file| file.permissions().mode() & 0o005 != 0o005) {
        fs::set_permissions(to, Permissions::from_mode(0o755)).expect("the binary is ours");
    }
}
