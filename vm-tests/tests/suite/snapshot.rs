//! The state of a world's files, to show that an operation changed them or did not.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mcpbox_testkit::World;

#[derive(Debug, PartialEq)]
pub struct Facts {
    pub inode: u64,
    pub mode: u32,
    pub owner: u32,
    /// Absent for a folder, whose time moves with its entries.
    pub modified: Option<(i64, i64)>,
    /// Moves at any change at all, even a chown to the same owner.
    pub changed: Option<(i64, i64)>,
    pub bytes: Vec<u8>,
    pub xattr: Option<Vec<u8>>,
}

impl Facts {
    pub fn of(path: &Path) -> Option<Self> {
        let file = fs::symlink_metadata(path).ok()?;
        let is_small = file.is_file() && file.len() < 4096;
        let mut xattr = [0; 64];
        let length = rustix::fs::lgetxattr(path, "user.fixture", &mut xattr).ok();
        Some(Self {
            inode: file.ino(),
            mode: file.mode() & 0o7777,
            owner: file.uid(),
            modified: (!file.is_dir()).then(|| (file.mtime(), file.mtime_nsec())),
            changed: (!file.is_dir()).then(|| (file.ctime(), file.ctime_nsec())),
            bytes: if is_small { fs::read(path).unwrap_or_default() } else { Vec::new() },
            xattr: length.map(|length| xattr[..length].to_vec()),
        })
    }
}

/// The paths that an operation names, and what they lead to.
#[derive(Debug, PartialEq)]
pub struct Snapshot(BTreeMap<PathBuf, Option<Facts>>);

impl Snapshot {
    pub fn of<'a>(world: &World, paths: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let paths =
            paths.into_iter().flat_map(|path| [Some(path.clone()), path.canonicalize().ok()]);
        // Other tests link the binary, and so move its time.
        let own = |path: &PathBuf| path.starts_with(world.path("")) && *path != world.mcpbox;
        Self(paths.flatten().filter(own).map(|path| (path.clone(), Facts::of(&path))).collect())
    }
}
