//! What a tree may do, as the caller states it.

use std::path::{Path, PathBuf};

pub const READ: u8 = 1;
pub const LIST: u8 = 2;
pub const WRITE: u8 = 4;
pub const EXEC: u8 = 8;

/// What holds for a tree's whole life. Paths are absolute and resolved, and a process's own entry
/// in `/proc` is `/proc/self`.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub marks: Vec<Mark>,
    pub reserved: Reserved,
    /// Refuse only what is guarded or forbidden, or has no path.
    pub audit: bool,
    /// Refuse every `connect` but netlink's.
    pub no_connect: bool,
}

#[derive(Clone, Debug)]
pub struct Mark {
    pub path: PathBuf,
    pub effect: Effect,
    pub rights: u8,
}

/// What a mark does to its path and all beneath. No symlink or existing folder may be put at a
/// marked path or its ancestors, and the ancestors of a denial may not be moved or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// A grant that no lease from above adds to. Its `WRITE` covers contents only.
    Base,
    /// Like `Base`, for this path alone.
    BaseHere,
    /// A grant that no mark or lease from above reaches into. A rename or link between a private
    /// path and any other fails with EXDEV.
    Private,
    Grant,
    /// A grant that lifts the guards at and above it.
    Named,
    /// A denial that a `Named` mark or lease can lift.
    Guard,
    /// A denial that only audit mode lifts.
    Deny,
    /// A denial that nothing lifts.
    Forbid,
    /// No `Target`, `Shared` or `Made` lease applies here.
    Quiet,
    /// Like `Quiet`, for this path alone.
    QuietHere,
    /// Only marks the path.
    Anchor,
}

/// Names that guard against writing in any folder that is not private. They match in any ASCII case.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reserved {
    pub names: &'static [&'static str],
    /// A folder's name, which may not be moved or replaced, and its guarded entries.
    pub pairs: &'static [(&'static str, &'static [&'static str])],
    /// No symlink or existing folder may be put beneath a folder of this name.
    pub repository: &'static str,
    /// Entries of a repository, beneath which `nested_names` are guarded at any depth.
    pub nests: &'static [&'static str],
    pub nested_names: &'static [&'static str],
}

/// A grant that is held for a while.
#[derive(Clone, Copy, Debug)]
pub struct Lease<'a> {
    pub path: &'a Path,
    pub kind: LeaseKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseKind {
    /// These rights over the path and all beneath.
    Tree(u8),
    /// The same, and lifts the guards at and above the path.
    Named(u8),
    /// Only making this folder, with `WRITE`, or listing it, with `LIST`.
    Parent(u8),
    /// Making a new name beside the path, and using whatever the tree has made under such a name,
    /// with all beneath it. The name is an optional dot, the path's last name, one of `.-_~`, and
    /// anything.
    Target,
    /// The same for any name in this folder.
    Shared,
    /// Using the path as if the tree had made it.
    Made,
}
