//! The folders that all programs share, in which a server may make new names.

use std::path::PathBuf;

use mcpbox_decide::files::{Target, TargetKind};
use mcpbox_sandbox::paths::Snapshot;
use nix::unistd::{User, geteuid};

const FOLDERS: [&str; 2] = ["/tmp", "/dev/shm"];

/// The rule of each record about a name there.
pub const RULE: &str = "new-name";

/// Names in `/tmp` that programs outside the sandbox load code from, or keep their own data under.
/// A server that made one first would own it. `#` is the user's number, and `@` the user's name.
const TRUSTED: &str = "
    node_modules package.json node-compile-cache v8-compile-cache-# tsx-# jest_@ go.mod go.work
    Cargo.toml .cargo pyproject.toml conftest.py pytest-of-@ torchinductor_@ hsperfdata_@
    tmux-# emacs# nvim.@ runtime-@ krb5cc_# claude claude-# .X11-unix .ICE-unix";

pub fn targets(disk: &mut Snapshot) -> Vec<Target> {
    let folders = FOLDERS.iter().filter_map(|folder| disk.resolve(folder.as_ref()));
    let folders = folders.filter(|folder| folder.is_dir());
    folders.map(|path| Target { path, kind: TargetKind::Shared, rule: RULE.into() }).collect()
}

pub fn trusted_names(disk: &mut Snapshot) -> Vec<PathBuf> {
    let Some(folder) = disk.resolve(FOLDERS[0].as_ref()) else { return Vec::new() };
    let name = User::from_uid(geteuid()).ok().flatten().map(|user| user.name).unwrap_or_default();
    let names = TRUSTED.replace('#', &geteuid().to_string()).replace('@', &name);
    names.split_whitespace().map(|name| folder.join(name)).collect()
}
