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
    /// An automaton over a path's names, which guards against writing outside private folders.
    pub steps: Vec<Step>,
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
    /// A denial that can be lifted.
    Guard(Lift),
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

/// The least that lifts a guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lift {
    /// A `Tree` or `Named` lease of that very path, whatever its rights.
    Exact = 1,
    Checkout,
    /// A `Named` mark or lease.
    Named,
}

/// What a name does after names that led to the state `from`. State 0 always holds.
#[derive(Clone, Debug)]
pub struct Step {
    /// Both are below 64.
    pub from: u8,
    pub to: u8,
    /// In lower case. It matches in any ASCII case.
    pub name: String,
    pub is_suffix: bool,
    pub reach: Reach,
    pub lift: Lift,
}

/// What a step guards against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Writing this path and all beneath it.
    Tree,
    /// Moving or replacing it.
    Folder,
    /// Putting a symlink or an existing folder here.
    Place,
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
    /// Like `Tree`, and lifts guards up to `Lift::Checkout`.
    Checkout(u8),
    /// Guards the path against writing, and its ancestors against being moved or replaced.
    /// No `Named` lease lifts it.
    Guard(Lift),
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
