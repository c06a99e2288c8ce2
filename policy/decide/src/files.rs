//! Decides on file operations. Every path here is absolute and already resolved.
//!
//! [`FileRules`] is what holds for a server's whole life. A [`Lease`] is a grant that comes and
//! goes: a call's, start-up's, or one over the client's roots.

mod hidden;
mod lease;
mod names;
mod target;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::BitOr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use hidden::Hidden;
pub use lease::{Lease, LeaseKind};
pub use names::{Names, Reach, Step};
pub use target::{Target, TargetKind, is_named_after};

use crate::{Decision, Denial, Lift};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Rights(u8);

impl Rights {
    pub const NONE: Self = Self(0);
    pub const READ: Self = Self(1);
    pub const LIST: Self = Self(2);
    pub const WRITE: Self = Self(4);
    pub const EXEC: Self = Self(8);
    /// What a policy's `read` gives.
    pub const VIEW: Self = Self(1 | 2);
    /// What a policy's `write` gives.
    pub const EDIT: Self = Self(1 | 2 | 4);
    pub const ALL: Self = Self(15);
    pub const EACH: [Self; 4] = [Self::READ, Self::LIST, Self::WRITE, Self::EXEC];

    pub fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn bits(self) -> u8 {
        self.0
    }
}

impl BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What an operation does to one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    List,
    Exec,
    /// Creates a file, or changes what it holds.
    Write,
    /// Either name in a rename or a link.
    Move,
    /// Puts a symlink or an existing folder here, which decides what the paths beneath lead to.
    Place,
    MakeFolder,
    Remove,
    Metadata,
}

impl Access {
    pub fn right(self) -> Rights {
        match self {
            Self::Read => Rights::READ,
            Self::List => Rights::LIST,
            Self::Exec => Rights::EXEC,
            _ => Rights::WRITE,
        }
    }

    /// Whether, done to a folder, it changes what the paths beneath lead to.
    fn replaces(self) -> bool {
        matches!(self, Self::Write | Self::Move | Self::Place)
    }
}

/// What a rule does to a path and, unless it says otherwise, to everything beneath.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Effect {
    /// Granted to every server, and summarised in the log.
    Runtime,
    /// Like `Runtime`, for this folder alone.
    RuntimeHere,
    /// One of the server's own folders. No rule from above reaches into it.
    Private,
    /// `named` is set when the policy spells the path out, which lifts the built-in denials at and
    /// above it.
    Grant {
        rule: Arc<str>,
        named: bool,
    },
    Deny(Denial),
    /// A harmless probe: denied like any other path, without an alarm.
    Quiet,
    /// Like `Quiet`, for this folder alone.
    QuietHere,
    /// Grants nothing, but a lease starts here, so no symlink may take its place.
    Anchor,
    /// Grants nothing. No [`Hidden`] name applies at or beneath it.
    Installed,
    /// Files from elsewhere. No rule from above reaches into them, not even a private folder's.
    Mount,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Mark {
    pub effect: Effect,
    pub rights: Rights,
}

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct FileRules {
    root: Node,
    names: Names,
    pub hidden: Hidden,
}

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
struct Node {
    /// Boxed, since a map takes room for eleven and most have one.
    children: BTreeMap<OsString, Box<Node>>,
    marks: Vec<Mark>,
    /// The firmest denial of anything further down.
    holds: Option<Denial>,
}

/// The rules that bear on one access to one path. Depths count path components.
#[derive(Default)]
struct Standing<'a> {
    grant: Option<(usize, &'a Effect)>,
    /// The firmest built-in denial that could still be lifted, and the depth of the deepest.
    guard: Option<Denial>,
    guard_depth: usize,
    /// A denial that nothing lifts.
    firm: Option<Denial>,
    private: Option<usize>,
    quiet: bool,
    /// Hidden names do not apply from here down.
    installed: bool,
    /// The sandbox would have this access under any policy.
    own: bool,
}

impl FileRules {
    pub fn add(&mut self, path: &Path, effect: Effect, rights: Rights) {
        let mut node = &mut self.root;
        for name in names(path) {
            if let Some(denial) = effect.denial() {
                node.holds = node.holds.take().max(Some(denial.clone()));
            }
            node = node.children.entry(name.to_owned()).or_default();
        }
        let mark = Mark { effect, rights };
        if !node.marks.contains(&mark) {
            node.marks.push(mark);
            node.marks.sort_by_key(|mark| mark.effect.order());
        }
    }

    /// Denies writing what matches a [pattern](names), in any folder that is not private.
    pub fn guard_name(&mut self, pattern: &str, denial: &Denial) {
        self.names.add(pattern, denial);
    }

    pub fn names(&self) -> &Names {
        &self.names
    }

    /// Whether some rule is about this very path.
    pub fn has_mark(&self, path: &Path) -> bool {
        self.node(path).is_some_and(|node| !node.marks.is_empty())
    }

    pub fn is_mount(&self, path: &Path) -> bool {
        self.node(path).is_some_and(|node| node.marks.iter().any(|it| it.effect == Effect::Mount))
    }

    /// Only the rules that go by name.
    pub fn without_marks(&self) -> Self {
        Self { root: Node::default(), names: self.names.clone(), hidden: self.hidden.clone() }
    }

    /// The marks that would give a [mount](Effect::Mount) of `path` the standing that `path` has here.
    pub fn inherited(&self, path: &Path) -> Vec<Mark> {
        let mut marks = Vec::new();
        for access in [Access::Read, Access::List, Access::Exec, Access::MakeFolder] {
            let Standing { grant, guard, firm, quiet, installed, .. } = self.standing(path, access);
            let grant = grant.map(|(_, effect)| match effect {
                Effect::Grant { rule, .. } => Effect::Grant { rule: rule.clone(), named: false },
                other => other.clone(),
            });
            // Under another name, the folder would no longer lead to the names that are guarded in it.
            let is_on_the_way = access.right() == Rights::WRITE && self.names.leads_on(path);
            let denials = [guard, firm, is_on_the_way.then_some(Denial::GitSettings)];
            let effects =
                [grant, quiet.then_some(Effect::Quiet), installed.then_some(Effect::Installed)];
            let effects = effects.into_iter().chain(denials.map(|it| it.map(Effect::Deny)));
            marks.extend(effects.flatten().map(|effect| Mark { effect, rights: access.right() }));
        }
        marks
    }

    /// Every rule, parents before children.
    pub fn marks(&self) -> Vec<(PathBuf, &Mark)> {
        let mut marks = Vec::new();
        self.root.collect(&mut PathBuf::from("/"), &mut marks);
        marks
    }

    /// The denials of `right` that lie strictly beneath `path`.
    pub fn denials_beneath(&self, path: &Path, right: Rights) -> Vec<(PathBuf, &Denial)> {
        let mut marks = Vec::new();
        if let Some(node) = self.node(path).filter(|node| node.holds.is_some()) {
            node.collect(&mut path.to_owned(), &mut marks);
        }
        marks
            .into_iter()
            .filter(|(beneath, mark)| beneath != path && mark.rights.includes(right))
            .filter_map(|(beneath, mark)| Some((beneath, mark.effect.denial()?)))
            .collect()
    }

    /// Whether `path` lies in one of the server's own folders.
    pub fn is_private(&self, path: &Path) -> bool {
        self.standing(path, Access::Read).private.is_some()
    }

    /// Whether `path` is the runtime's or the server's own, so that reading it shows nothing of the user's.
    pub fn is_own(&self, path: &Path, access: Access) -> bool {
        self.standing(path, if access == Access::List { access } else { Access::Read }).own
    }

    /// Whether moving a folder between these would carry a hidden name to where it is not hidden.
    pub fn would_unhide(&self, from: &Path, to: &Path) -> bool {
        let is_exempt = |path| self.standing(path, Access::Read).installed;
        !self.hidden.is_empty() && is_exempt(to) && !is_exempt(from)
    }

    /// `leases` pairs each lease in force with the call that holds it, if a call does.
    pub fn decide<'a>(
        &self,
        path: &Path,
        access: Access,
        leases: impl IntoIterator<Item = (Option<u64>, &'a Lease)>,
    ) -> Decision {
        let standing = self.standing(path, access);
        let (mut guard, mut found_later, mut lifted) = (standing.guard, None, None);
        let mut leased = None;
        let mut calls = Vec::new();
        for (call, lease) in leases {
            let depth = names(&lease.path).count();
            // A wide lease must not claim the runtime's files, nor reach into a private folder.
            let shadowed = standing.private.is_some_and(|at| at > depth)
                || matches!(standing.grant, Some((at, effect))
                    if at > depth && !matches!(effect, Effect::Grant { .. }));
            if shadowed {
                continue;
            }
            let is_tree = matches!(lease.kind, LeaseKind::Tree | LeaseKind::Named);
            if is_tree && lease.path == path {
                lifted = lifted.max(Some(Lift::Argument));
            }
            if !lease.covers(path, access) {
                continue;
            }
            match lease.kind {
                LeaseKind::Guard(lift) => {
                    found_later = found_later.max(Some(lift));
                    continue;
                }
                LeaseKind::Named if depth >= standing.guard_depth => guard = None,
                LeaseKind::Checkout => lifted = Some(Lift::Checkout),
                _ => {}
            }
            leased.get_or_insert(&lease.rule);
            calls.extend(call.filter(|call| calls.last() != Some(call)));
        }
        guard = guard.max(found_later.map(Lift::of_code)).filter(|it| it.lift() > lifted);
        if guard == Some(Denial::Secrets) && standing.quiet {
            guard = Some(Denial::SecretProbe);
        }
        if let Some(denial) = standing.firm.max(guard) {
            return Decision::Denied(denial);
        }
        match (leased, standing.grant) {
            // Any call could have done what is granted for life, so a lease proves nothing then.
            (_, Some((_, Effect::Grant { rule, .. }))) => Decision::granted(rule),
            (Some(rule), Some(_)) => Decision::granted(rule),
            (Some(rule), None) => Decision::Granted { rule: rule.clone(), calls },
            (None, Some(_)) => Decision::Runtime,
            (None, None) if standing.quiet => Decision::Denied(Denial::Quiet),
            (None, None) => Decision::Denied(Denial::NoGrant),
        }
    }

    fn standing(&self, path: &Path, access: Access) -> Standing<'_> {
        let last = names(path).count();
        let mut standing = Standing::default();
        let (mut node, mut states, mut of_folder) = (Some(&self.root), 0, None);
        standing.apply(&self.root, access, 0, last);
        for (depth, name) in (1..).zip(names(path)) {
            if access.right() == Rights::WRITE && standing.private.is_none() {
                for step in self.names.taken(std::mem::take(&mut states), name) {
                    states |= 1 << step.to;
                    match step.reach {
                        Reach::Tree => standing.add_guard(&step.denial, depth),
                        _ if depth < last => {}
                        Reach::Place if access != Access::Place => {}
                        _ => of_folder = of_folder.max(Some(&step.denial)),
                    }
                }
            }
            node = node.and_then(|node| node.child(name));
            standing.installed |=
                hidden::holds_packages(name) || node.is_some_and(Node::is_installed);
            match (!standing.installed).then(|| self.hidden.denial(name)).flatten() {
                Some(denial) if denial.lift().is_some() => standing.add_guard(denial, depth),
                denial => standing.firm = standing.firm.take().max(denial.cloned()),
            }
            if let Some(node) = node {
                standing.apply(node, access, depth, last);
            }
        }
        // Replacing or moving a folder on the way to a denied path would get round the denial.
        if access.replaces() {
            if let Some(denial) = of_folder.filter(|_| standing.private.is_none()) {
                // It is about what lies beneath, so a grant that names the folder lifts nothing.
                standing.add_guard(denial, last + 1);
            }
            let held = node.and_then(|node| node.holds.clone());
            let anchor = (access == Access::Place && node.is_some()).then_some(Denial::Anchor);
            standing.firm = standing.firm.max(held).max(anchor);
        }
        standing
    }

    fn node(&self, path: &Path) -> Option<&Node> {
        names(path).try_fold(&self.root, |node, name| node.child(name))
    }
}

impl<'a> Standing<'a> {
    fn add_guard(&mut self, denial: &Denial, depth: usize) {
        self.guard = self.guard.take().max(Some(denial.clone()));
        self.guard_depth = self.guard_depth.max(depth);
    }

    fn apply(&mut self, node: &'a Node, access: Access, depth: usize, last: usize) {
        for mark in &node.marks {
            if mark.effect == Effect::Private {
                *self =
                    Self { private: Some(depth), installed: true, own: true, ..Self::default() };
            } else if mark.effect == Effect::Mount {
                *self = Self::default();
            }
            if !mark.rights.includes(access.right()) {
                continue;
            }
            match &mark.effect {
                Effect::RuntimeHere | Effect::QuietHere if depth != last => {}
                // A device such as /dev/null may be written to, but not changed or replaced.
                Effect::Runtime if access.right() == Rights::WRITE && access != Access::Write => {}
                Effect::Runtime | Effect::RuntimeHere | Effect::Private => {
                    (self.grant, self.own) = (Some((depth, &mark.effect)), true);
                }
                Effect::Grant { named, .. } => {
                    self.grant = Some((depth, &mark.effect));
                    self.guard.take_if(|_| *named);
                }
                Effect::Deny(denial) if denial.lift().is_some() => self.add_guard(denial, depth),
                Effect::Deny(denial) => self.firm = self.firm.take().max(Some(denial.clone())),
                Effect::Quiet | Effect::QuietHere => self.quiet = true,
                Effect::Anchor | Effect::Installed | Effect::Mount => {}
            }
        }
    }
}

impl Effect {
    pub fn grants(&self) -> bool {
        matches!(self, Self::Runtime | Self::RuntimeHere | Self::Private | Self::Grant { .. })
    }

    /// What it means to a rule or a move that would take in the folder above.
    fn denial(&self) -> Option<&Denial> {
        match self {
            Self::Deny(denial) => Some(denial),
            Self::Mount => Some(&Denial::Anchor),
            _ => None,
        }
    }

    /// The order in which the marks of one path apply.
    fn order(&self) -> u8 {
        match self {
            Self::Private | Self::Mount => 0,
            Self::Deny(_) | Self::Quiet | Self::QuietHere | Self::Anchor | Self::Installed => 1,
            Self::Runtime | Self::RuntimeHere => 2,
            Self::Grant { .. } => 3,
        }
    }
}

impl Node {
    fn is_installed(&self) -> bool {
        self.marks.iter().any(|mark| mark.effect == Effect::Installed)
    }

    fn child(&self, name: &OsStr) -> Option<&Self> {
        self.children.get(name).map(Box::as_ref)
    }

    fn collect<'a>(&'a self, path: &mut PathBuf, marks: &mut Vec<(PathBuf, &'a Mark)>) {
        marks.extend(self.marks.iter().map(|mark| (path.clone(), mark)));
        for (name, child) in &self.children {
            path.push(name);
            child.collect(path, marks);
            path.pop();
        }
    }
}

fn names(path: &Path) -> impl Iterator<Item = &OsStr> {
    path.iter().skip(1)
}
