//! Draws files, rules, leases and operations from one small set of paths, so that they meet.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use mcpbox_decide::files::{Effect, FileRules, Lease, LeaseKind, Rights, Target, TargetKind};
use mcpbox_decide::{Denial, Lift, Mode};

use crate::model::Holder;
use crate::operation::{KINDS, Kind, Operation};

/// Near misses at the gate's word size, other cases, and the names that run code.
#[rustfmt::skip]
const STEPS: &[&str] = &[
    "a", "A", "ab", "1234567", "12345678", "123456789", "sixteen-bytes-xx", "sixteen-bytes-xy",
    "é", ".git", ".GIT", ".git/modules", ".git/Worktrees/a", "modules", "hooks", "Config",
    "config.worktree", ".npmrc", ".NPMrc", ".npmrcx", ".vscode", ".vscode/tasks.json",
    "tasks.json", "\u{e}git", "AGENTS.md", ".husky", "site-packages/a.PTH", "site-packages/pth",
    ".github/workflows", "ci.yml", ".yml", ".claude/rules/a", "a.md", "x.code-workspace",
];

/// What goes before and after a name, for a sibling that is named after it or nearly so.
const SIBLINGS: &[(&str, &str)] =
    &[("", ".tmp"), (".", ".tmp"), ("", "~"), ("", "-1"), ("", "x"), ("..", "_"), (".", "")];

const RIGHTS: &[Rights] =
    &[Rights::VIEW, Rights::EDIT, Rights::EDIT, Rights::ALL, Rights::EXEC, Rights::WRITE];

pub struct Random {
    rng: Rng,
    /// The first is the folder that holds the others.
    paths: Vec<PathBuf>,
    /// Those that have siblings named after them.
    targets: Vec<PathBuf>,
}

impl Random {
    /// Makes `top`, and some of the paths in it.
    pub fn new(seed: u64, top: &Path) -> Self {
        fs::create_dir(top).unwrap();
        let mut random =
            Self { rng: Rng::with_seed(seed), paths: vec![top.into()], targets: vec![] };
        for _ in 0..14 {
            let path = random.path().join(random.pick(STEPS));
            let new = path.ancestors().filter(|up| up.starts_with(top) && *up != top);
            random.paths.extend(new.take(2).map(Path::to_owned));
        }
        for _ in 0..3 {
            let target = random.inner_path();
            for _ in 0..2 {
                let (before, after) = random.pick(SIBLINGS);
                let name = target.file_name().unwrap().display();
                random.paths.push(target.with_file_name(format!("{before}{name}{after}")));
            }
            random.targets.push(target);
        }
        for path in random.paths.clone() {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
        }
        for path in random.paths.clone() {
            if random.rng.bool() && !path.exists() {
                fs::write(&path, "").unwrap();
                fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
            }
        }
        random
    }

    pub fn mode(&mut self) -> Mode {
        self.pick(&[Mode::Enforce, Mode::Enforce, Mode::Enforce, Mode::Audit])
    }

    pub fn rules(&mut self) -> FileRules {
        let grant = |named| Effect::Grant { rule: "grant".into(), named };
        #[rustfmt::skip]
        let effects = [
            grant(false), grant(false), grant(true), grant(true), Effect::Runtime,
            Effect::RuntimeHere, Effect::Private, Effect::Quiet, Effect::QuietHere, Effect::Anchor,
            Effect::Deny(Denial::Rule("deny".into())), Effect::Deny(Denial::Secrets),
            Effect::Deny(Denial::RunsCode), Effect::Deny(Denial::Mcpbox),
            Effect::Deny(Denial::NotNamed), Effect::Deny(Denial::GitSettings),
        ];
        let mut files = mcpbox_policy::denials::file_rules();
        if self.rng.u8(..3) == 0 {
            let above = self.rng.choice(self.paths[0].ancestors().collect::<Vec<_>>()).unwrap();
            files.add(above, grant(false), Rights::ALL);
        }
        for _ in 0..self.rng.usize(..12) {
            files.add(&self.path(), self.pick(&effects), self.pick(RIGHTS));
        }
        files
    }

    pub fn holder(&mut self) -> Holder {
        let lease = |path, rights, kind| Lease { path, rights, kind, rule: "lease".into() };
        let guard = LeaseKind::Guard(self.pick(&[Lift::Argument, Lift::Checkout, Lift::Policy]));
        #[rustfmt::skip]
        let kinds = [
            LeaseKind::Tree, LeaseKind::Tree, LeaseKind::Named, LeaseKind::Named, LeaseKind::Parent,
            LeaseKind::Checkout, guard,
        ];
        let leases = (0..self.rng.usize(..6))
            .map(|_| lease(self.path(), self.pick(RIGHTS), self.pick(&kinds)))
            .collect();
        let target = |path, kind| Target { path, kind, rule: "target".into() };
        let files = self.targets.iter().filter(|_| self.rng.bool());
        let mut targets: Vec<_> =
            files.map(|path| target(path.clone(), TargetKind::File)).collect();
        if self.rng.u8(..3) == 0 {
            targets.push(target(self.path(), TargetKind::Shared));
        }
        Holder { leases, targets, inherited: (0..3).map(|_| self.inner_path()).collect() }
    }

    pub fn operation(&mut self) -> Operation {
        let kind = if self.rng.u8(..8) == 0 { Kind::Create } else { self.pick(&KINDS) };
        Operation { kind, path: self.inner_path(), to: self.inner_path() }
    }

    fn path(&mut self) -> PathBuf {
        self.rng.choice(&self.paths).unwrap().clone()
    }

    fn inner_path(&mut self) -> PathBuf {
        self.rng.choice(&self.paths[1..]).unwrap().clone()
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        self.rng.choice(choices).unwrap().clone()
    }
}
