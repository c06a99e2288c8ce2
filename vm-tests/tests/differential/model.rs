//! What the policy says of an operation.

use std::collections::VecDeque;
use std::path::Path;

use mcpbox_policy::files::{Access, FileRules, Lease, LeaseKind};
use mcpbox_policy::{Decision, Denial, Mode};

#[derive(Debug)]
pub struct Holder {
    pub leases: Vec<Lease>,
    pub targets: Vec<Lease>,
}

pub struct Model {
    pub files: FileRules,
    pub mode: Mode,
    pub holders: VecDeque<Holder>,
    pub temporaries: u32,
}

impl Model {
    pub fn new(files: FileRules, mode: Mode) -> Self {
        Self { files, mode, holders: VecDeque::new(), temporaries: 0 }
    }

    /// The errno that the gate must give, or 0. `may_create` is set for an open with `O_CREAT`.
    pub fn verdict(&mut self, needs: &[(&Path, Access)], may_create: bool) -> i32 {
        let leases = || self.holders.iter().flat_map(|it| &it.leases).map(|lease| (None, lease));
        let decisions =
            needs.iter().map(|(path, access)| self.files.decide(path, *access, leases()));
        let decision = decisions.fold(Decision::Runtime, Decision::and);
        let (first, last) = (needs[0].0, needs[needs.len() - 1].0);
        let is_new = may_create && !first.exists();
        if is_new && decision == Decision::Denied(Denial::NoGrant) && self.claim(first) {
            0
        } else if decision.blocks(self.mode) {
            libc::EACCES
        } else if self.files.is_private(first) != self.files.is_private(last) {
            libc::EXDEV
        } else {
            0
        }
    }

    /// Returns whether any holder took the new file as its temporary.
    fn claim(&mut self, path: &Path) -> bool {
        let mut claimed = false;
        for holder in &mut self.holders {
            if let Some(target) = holder.targets.iter().find(|it| it.names_temporary(path)) {
                let kind = LeaseKind::Temporary;
                holder.leases.push(Lease { path: path.into(), kind, ..target.clone() });
                claimed = true;
            }
        }
        self.temporaries += u32::from(claimed);
        claimed
    }
}
