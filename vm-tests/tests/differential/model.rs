//! What the policy says of an operation.

use std::collections::{HashSet, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mcpbox_decide::files::{Access, FileRules, Lease, Target};
use mcpbox_decide::{Decision, Denial, Mode};

use crate::operation::Kind;

#[derive(Debug)]
pub struct Holder {
    pub leases: Vec<Lease>,
    pub targets: Vec<Target>,
    pub inherited: Vec<PathBuf>,
}

pub struct Model {
    pub files: FileRules,
    pub mode: Mode,
    pub holders: VecDeque<Holder>,
    /// By inode. The guest's tmpfs reuses no number.
    pub made: HashSet<u64>,
    /// The name whose object the operation under way makes the tree's own.
    making: Option<PathBuf>,
}

impl Model {
    pub fn new(files: FileRules, mode: Mode) -> Self {
        Self { files, mode, holders: VecDeque::new(), made: HashSet::new(), making: None }
    }

    /// The errno that the gate must give, or 0.
    pub fn verdict(&mut self, needs: &[(&Path, Access)], kind: Kind) -> i32 {
        let (mut decision, mut claims) = (Decision::Runtime, Vec::new());
        for &(path, access) in needs {
            let leases = self.holders.iter().flat_map(|it| &it.leases).map(|lease| (None, lease));
            let decided = self.files.decide(path, access, leases);
            let entries = self.own_entries(path, access);
            if decided != Decision::Denied(Denial::NoGrant) || entries.is_empty() {
                decision = decision.and(decided);
            } else if entries.contains(&path) {
                claims.push(path);
            }
        }
        let (first, last) = (needs[0].0, needs[needs.len() - 1].0);
        if decision.blocks(self.mode) {
            return libc::EACCES;
        } else if self.files.is_private(first) != self.files.is_private(last) {
            return libc::EXDEV;
        }
        for path in claims {
            match inode(path) {
                _ if path != first => self.made.extend(inode(first)),
                _ if kind == Kind::Exchange => self.made.extend(inode(last)),
                None => self.making = Some(path.into()),
                Some(_) => {}
            }
        }
        0
    }

    /// To be called once the operation is over.
    pub fn settle(&mut self) {
        self.made.extend(self.making.take().as_deref().and_then(inode));
    }

    fn own_entries<'p>(&self, path: &'p Path, access: Access) -> Vec<&'p Path> {
        let mut own = Vec::new();
        for holder in &self.holders {
            let entries =
                holder.targets.iter().filter_map(|it| self.files.made_entry(it, path, access));
            own.extend(entries.filter(|entry| {
                holder.inherited.iter().any(|inherited| inherited == entry)
                    || inode(entry).is_none_or(|inode| self.made.contains(&inode))
            }));
        }
        own
    }
}

fn inode(path: &Path) -> Option<u64> {
    path.symlink_metadata().ok().map(|found| found.ino())
}
