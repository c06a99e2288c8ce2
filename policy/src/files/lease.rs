//! A grant that is held for a while.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Access, Rights};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub path: PathBuf,
    pub rights: Rights,
    pub kind: LeaseKind,
    pub rule: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseKind {
    /// The path and all beneath it.
    Tree,
    /// The same, for a path that the policy spells out.
    Named,
    /// Only making or listing this folder: a parent of a missing file that an argument names.
    Parent,
    /// Only this file, which the call has made beside its target.
    Temporary,
}

impl Lease {
    pub(super) fn covers(&self, path: &Path, access: Access) -> bool {
        match self.kind {
            LeaseKind::Parent => {
                matches!(access, Access::MakeFolder | Access::List)
                    && self.rights.includes(access.right())
                    && path == self.path
            }
            LeaseKind::Temporary => {
                let as_a_file =
                    !matches!(access, Access::Exec | Access::MakeFolder | Access::Place);
                as_a_file && path == self.path
            }
            _ => self.rights.includes(access.right()) && path.starts_with(&self.path),
        }
    }

    /// Whether `path` is a sibling named after this lease's file, as `a.txt.3f9c.tmp` and
    /// `.a.txt.tmp` are after `a.txt`.
    pub fn names_temporary(&self, path: &Path) -> bool {
        let (Some(target), Some(name)) = (self.path.file_name(), path.file_name()) else {
            return false;
        };
        let follows_target = |name: &[u8]| {
            name.strip_prefix(target.as_bytes())
                .and_then(<[u8]>::first)
                .is_some_and(|separator| b".-_~".contains(separator))
        };
        let name = name.as_bytes();
        path.parent() == self.path.parent()
            && (follows_target(name) || name.strip_prefix(b".").is_some_and(follows_target))
    }
}
