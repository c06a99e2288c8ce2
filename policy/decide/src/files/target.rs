//! Where a server may make new names, outside its grants, and then use what it made.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Access, FileRules, Lease, LeaseKind, Rights};
use crate::{Decision, Denial};

#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Target {
    pub path: PathBuf,
    pub kind: TargetKind,
    pub rule: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum TargetKind {
    /// A writable file. New names beside it must be named after it.
    File,
    /// A folder that all programs share. Any new name may be made in it.
    Shared,
}

impl Target {
    /// The name of this target's that `path` is, or lies beneath.
    pub fn entry<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        match self.kind {
            TargetKind::File => path.ancestors().find(|entry| is_named_after(entry, &self.path)),
            TargetKind::Shared => path.ancestors().find(|entry| entry.parent() == Some(&self.path)),
        }
    }
}

impl FileRules {
    /// The entry of `target` that would allow an access which no grant does, if the server made it.
    pub fn made_entry<'p>(
        &self,
        target: &Target,
        path: &'p Path,
        access: Access,
    ) -> Option<&'p Path> {
        let entry = target.entry(path)?;
        // A symlink here could mislead the user's programs, and a moved folder is not new.
        if access == Access::Place && entry == path {
            return None;
        }
        let (rights, kind, rule) = (Rights::EDIT, LeaseKind::Tree, target.rule.clone());
        let lease = Lease { path: entry.into(), rights, kind, rule };
        let opens = self.decide(path, access, []) == Decision::Denied(Denial::NoGrant)
            && matches!(self.decide(path, access, [(None, &lease)]), Decision::Granted { .. });
        opens.then_some(entry)
    }
}

/// Whether `sibling` is beside `file` and named after it, as `a.txt.3f9c.tmp` and `.a.txt.swp` are
/// after `a.txt`.
pub fn is_named_after(sibling: &Path, file: &Path) -> bool {
    let (Some(target), Some(name)) = (file.file_name(), sibling.file_name().map(OsStr::as_bytes))
    else {
        return false;
    };
    let follows_target = |name: &[u8]| {
        name.strip_prefix(target.as_bytes())
            .and_then(<[u8]>::first)
            .is_some_and(|separator| b".-_~".contains(separator))
    };
    sibling.parent() == file.parent()
        && (follows_target(name) || name.strip_prefix(b".").is_some_and(follows_target))
}
