//! Works out the file rights that Landlock holds. It can only add up rights over whole trees, so
//! a grant with a denial inside is split, or left to the gate.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use mcpbox_policy::files::{Access, Effect, FileRules, Rights};
use mcpbox_policy::{Decision, Denial, Mode};

use crate::grants::Grants;

#[derive(Default)]
pub struct Ceiling {
    pub rules: BTreeMap<PathBuf, Rights>,
    /// Granted folders that were replaced by their entries.
    pub split: Vec<PathBuf>,
}

impl Ceiling {
    /// With no gate, Landlock holds everything that is granted.
    pub fn alone(grants: &Grants) -> Self {
        let mut ceiling = Self::default();
        for (path, effect, right) in granted(&grants.files) {
            // Landlock cannot grant one listing without those beneath, and a split would not help.
            let here = *effect == Effect::RuntimeHere;
            if here && has_denial_beneath(&grants.files, &path, right, Mode::Enforce) {
                continue;
            }
            let was_split = ceiling.carve(&grants.files, &path, right, Mode::Enforce);
            let reported = ceiling.split.last() == Some(&path);
            if was_split && matches!(effect, Effect::Grant { .. }) && !reported {
                ceiling.split.push(path);
            }
        }
        ceiling
    }

    /// With the broker, Landlock holds only what is safe whatever a syscall's memory is changed to.
    pub fn under_broker(grants: &Grants) -> Self {
        let (files, mut ceiling) = (&grants.files, Self::default());
        for (path, effect, right) in granted(files) {
            let by_policy = matches!(effect, Effect::Grant { .. });
            if right == Rights::EXEC || *effect == Effect::Runtime {
                ceiling.carve(files, &path, right, Mode::Enforce);
                continue;
            }
            // Any folder of the user's may come to hold a .git/config.
            if by_policy && right == Rights::WRITE {
                continue;
            }
            let whole = !has_denial_beneath(files, &path, right, Mode::Enforce);
            // A rule on a file would be lost when the file is replaced.
            if whole && path.is_dir() && *effect != Effect::RuntimeHere {
                ceiling.carve(files, &path, right, Mode::Enforce);
            }
        }
        // The broker cannot run a program for the server, so Landlock holds every one.
        for template in grants.timed.templates() {
            for place in template.places.iter().filter(|_| template.rights == Rights::EXEC) {
                ceiling.carve(files, &place.path, Rights::EXEC, Mode::Enforce);
            }
        }
        // Nor does it open other processes' entries, which Landlock guards and it does not.
        let proc = Path::new("/proc");
        let audit = grants.mode == Mode::Audit;
        if audit || !files.decide(proc, Access::Read, []).blocks(Mode::Enforce) {
            for right in [Rights::READ, Rights::LIST] {
                ceiling.carve(files, proc, right, grants.mode);
            }
        }
        if audit {
            ceiling.carve(files, Path::new("/"), Rights::EXEC, Mode::Audit);
        }
        ceiling
    }

    /// Whether a rule covers `path`.
    pub fn covers(&self, path: &Path, right: Rights) -> bool {
        path.ancestors().any(|at| self.rules.get(at).is_some_and(|held| held.includes(right)))
    }

    fn add(&mut self, path: &Path, right: Rights) {
        // Landlock runs only what it may also read.
        let right = if right == Rights::EXEC { right | Rights::READ } else { right };
        let held = self.rules.entry(path.to_owned()).or_default();
        *held = *held | right;
    }

    /// Adds as much of `path` as holds no denial. Returns whether it had to be split.
    fn carve(&mut self, files: &FileRules, path: &Path, right: Rights, mode: Mode) -> bool {
        let refused = match files.decide(path, probe(right), []) {
            // The caller knows of a grant, which may be a call's or a device's.
            Decision::Denied(Denial::NoGrant | Denial::Quiet) => false,
            decision => decision.blocks(mode),
        };
        if refused {
            return false;
        }
        if !has_denial_beneath(files, path, right, mode) {
            self.add(path, right);
            return false;
        }
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            // A symlink's target is granted, or not, where it really is.
            if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
                self.carve(files, &entry.path(), right, mode);
            }
        }
        true
    }
}

/// Each single right that is granted for life.
fn granted(files: &FileRules) -> impl Iterator<Item = (PathBuf, &Effect, Rights)> {
    files.marks().into_iter().flat_map(|(path, mark)| {
        let grants = mark.effect.grants();
        let rights =
            Rights::EACH.into_iter().filter(move |&one| grants && mark.rights.includes(one));
        rights.map(move |right| (path.clone(), &mark.effect, right))
    })
}

fn has_denial_beneath(files: &FileRules, path: &Path, right: Rights, mode: Mode) -> bool {
    files.denials_beneath(path, right).into_iter().any(|(beneath, denial)| match denial {
        // Splitting for these would stop git from creating its lock files beside them.
        _ if denial.guards_code() => false,
        // A denied file has no entries to hide.
        _ if right == Rights::LIST && !beneath.is_dir() => false,
        denial => mode == Mode::Enforce || denial.holds_in_audit(),
    })
}

fn probe(right: Rights) -> Access {
    match right {
        Rights::READ => Access::Read,
        Rights::LIST => Access::List,
        Rights::EXEC => Access::Exec,
        _ => Access::MakeFolder,
    }
}
