//! Works out the ceiling: the file rights that Landlock holds, and that nothing can raise later.
//!
//! Landlock can only add up rights over whole trees. So a grant with a denial inside is split into
//! its entries, or left to the gate.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use mcpbox_decide::files::{Access, Effect, FileRules, Rights};
use mcpbox_decide::{Decision, Denial, Mode, Rules};

use crate::Gate;
use crate::paths::PROC_SELF;

#[derive(Default)]
pub struct Ceiling {
    pub rules: BTreeMap<PathBuf, Rights>,
    /// Granted folders that were replaced by their entries.
    pub split: Vec<PathBuf>,
}

pub fn of(rules: &Rules, gate: &Gate) -> Ceiling {
    let (files, mut ceiling) = (&rules.files, Ceiling::default());
    for (path, effect, right) in granted(files) {
        let by_policy = matches!(effect, Effect::Grant { .. });
        let is_whole = || !has_denial_beneath(files, &path, right, Mode::Enforce);
        match gate {
            // Landlock cannot grant one listing without those beneath, and a split would not help.
            Gate::None { .. } if *effect == Effect::RuntimeHere && !is_whole() => {}
            // It is all there is, so it holds everything that is granted.
            Gate::None { .. } => {
                let was_split = ceiling.carve(files, &path, right, Mode::Enforce);
                if was_split && by_policy && ceiling.split.last() != Some(&path) {
                    ceiling.split.push(path);
                }
            }
            // A syscall that continues may act on any path, whatever the broker judged. So Landlock
            // holds only what is safe for life: never writing a folder of the user's, which may come
            // to hold a .git/config, nor a file, whose rule is lost when it is replaced. Nor
            // reading, if each read must be seen or the grant may be taken back.
            Gate::Broker => {
                let is_brokered =
                    right == Rights::WRITE || rules.needs_every_read() || rules.is_revocable;
                let is_own_entry = right == Rights::WRITE && path.starts_with(PROC_SELF);
                let is_image = *effect == Effect::Private && path == Path::new("/");
                let is_safe = right == Rights::EXEC
                    || is_image
                    || (*effect == Effect::Runtime && !is_own_entry)
                    || (!(by_policy && is_brokered)
                        && *effect != Effect::RuntimeHere
                        && path.is_dir()
                        && is_whole());
                if is_safe {
                    ceiling.carve(files, &path, right, Mode::Enforce);
                }
            }
            // That gate can only narrow, so Landlock holds all that it could ever allow.
            Gate::Ebpf if by_policy => ceiling.add_lasting(&path, right),
            Gate::Ebpf => ceiling.add(tree_of(&path), right),
        }
    }
    match gate {
        Gate::None { .. } => {}
        Gate::Broker => ceiling.add_unbrokered(rules),
        Gate::Ebpf => ceiling.add_later(rules),
    }
    ceiling
}

/// Whether the eBPF gate can enforce these rules, from the launch to the end.
pub fn suits_ebpf(rules: &Rules) -> bool {
    let needs_broker = rules.needs_every_read() || rules.is_revocable || rules.has_namespaces;
    !needs_broker && !is_too_wide_for_ebpf(rules)
}

/// Whether the eBPF gate would be all that keeps a sandbox from writing every file, though its rules
/// neither grant that nor audit. The broker's gate must be used then.
fn is_too_wide_for_ebpf(rules: &Rules) -> bool {
    let root = Path::new("/");
    let is_everything =
        |path: &Path, rights: Rights| path == root && rights.includes(Rights::WRITE);
    let is_asked_for = rules.mode == Mode::Audit
        || granted(&rules.files).any(|(path, _, right)| is_everything(&path, right))
        || (rules.later.iter())
            .any(|later| later.under.as_ref().is_some_and(|it| is_everything(it, later.rights)));
    !is_asked_for && of(rules, &Gate::Ebpf).covers(root, Rights::WRITE)
}

impl Ceiling {
    /// Whether a rule covers `path`.
    pub fn covers(&self, path: &Path, right: Rights) -> bool {
        path.ancestors().any(|at| self.rules.get(at).is_some_and(|held| held.includes(right)))
    }

    /// Whether it covers all that `other` does, of these rights.
    pub fn has_all(&self, other: &Self, rights: Rights) -> bool {
        other.rules.iter().all(|(path, held)| {
            let mut each =
                Rights::EACH.into_iter().filter(|&it| rights.includes(it) && held.includes(it));
            each.all(|right| self.covers(path, right))
        })
    }

    /// What the broker cannot do in a sandbox's place.
    fn add_unbrokered(&mut self, Rules { files, mode, later, .. }: &Rules) {
        // Nobody can run a program for another process.
        for later in later.iter().filter(|later| later.rights == Rights::EXEC) {
            if let Some(path) = &later.under {
                self.carve(files, path, Rights::EXEC, Mode::Enforce);
            }
        }
        if *mode == Mode::Audit {
            self.carve(files, Path::new("/"), Rights::EXEC, Mode::Audit);
        }
        // Landlock keeps other processes' entries closed, and the broker is outside it.
        let proc = Path::new("/proc");
        if *mode == Mode::Audit || !files.decide(proc, Access::Read, []).blocks(Mode::Enforce) {
            self.carve(files, proc, Rights::READ, *mode);
            self.carve(files, proc, Rights::LIST, *mode);
        }
    }

    /// All that the eBPF gate may come to allow.
    fn add_later(&mut self, rules: &Rules) {
        if rules.mode == Mode::Audit {
            self.add(Path::new("/"), Rights::ALL);
        }
        for target in &rules.targets {
            self.add_lasting(&target.path, Rights::EDIT);
        }
        for later in &rules.later {
            self.add_lasting(later.under.as_deref().unwrap_or(Path::new("/")), later.rights);
        }
    }

    /// Landlock ties a rule to an inode, so it can have none for a missing path, and would lose one
    /// with a file that is replaced. The nearest folder stands for those.
    fn add_lasting(&mut self, path: &Path, rights: Rights) {
        let path = tree_of(path);
        let stays = path.metadata().is_ok_and(|found| !found.is_file() || rights == Rights::EXEC);
        let lasting = path.ancestors().find(|folder| stays || folder.is_dir());
        self.add(lasting.unwrap_or(path), rights);
    }

    fn add(&mut self, path: &Path, rights: Rights) {
        // Landlock runs only what it may also read.
        let rights = if rights.includes(Rights::EXEC) { rights | Rights::READ } else { rights };
        let held = self.rules.entry(path.to_owned()).or_default();
        *held = *held | rights;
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
            if entry.file_type().is_ok_and(|kind| !kind.is_symlink())
                && !files.is_mount(&entry.path())
            {
                self.carve(files, &entry.path(), right, mode);
            }
        }
        true
    }
}

/// Each process of a tree has its own entry in `/proc`, so no narrower rule covers them all.
fn tree_of(path: &Path) -> &Path {
    if path.starts_with(PROC_SELF) { Path::new("/proc") } else { path }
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
