//! A grant that is held for a while.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Access, Rights};
use crate::Lift;

#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Lease {
    pub path: PathBuf,
    pub rights: Rights,
    pub kind: LeaseKind,
    pub rule: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum LeaseKind {
    /// The path and all beneath it.
    Tree,
    /// The same, for a path that the policy spells out.
    Named,
    /// Only making or listing this folder: a parent of a missing file that an argument names.
    Parent,
    /// Like `Tree`, for a work tree whose files may all be changed, also those that run code.
    Checkout,
    /// Grants nothing. It denies writing a file that runs code and was found after the launch.
    Guard(Lift),
}

impl Lease {
    pub(super) fn covers(&self, path: &Path, access: Access) -> bool {
        match self.kind {
            LeaseKind::Parent => {
                matches!(access, Access::MakeFolder | Access::List)
                    && self.rights.includes(access.right())
                    && path == self.path
            }
            // Replacing a folder on the way would get round it.
            LeaseKind::Guard(_) => {
                (access.right() == Rights::WRITE && path.starts_with(&self.path))
                    || (access.replaces() && self.path.starts_with(path))
            }
            _ => self.rights.includes(access.right()) && path.starts_with(&self.path),
        }
    }
}
