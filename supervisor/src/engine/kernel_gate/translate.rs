//! Says a launch's grants in the gate's terms.
//!
//! The differential test in `vm-tests` includes this file, so it uses nothing of this crate.

use mcpbox_ebpf::gate;
use mcpbox_policy::files::{
    CODE_NAMES, CODE_PAIRS, Effect, FileRules, GIT_CODE_NAMES, Lease, LeaseKind, Rights,
};
use mcpbox_policy::{Denial, Mode};

const RESERVED: gate::Reserved = gate::Reserved {
    names: CODE_NAMES,
    pairs: CODE_PAIRS,
    repository: ".git",
    nests: &["modules", "worktrees"],
    nested_names: GIT_CODE_NAMES,
};

pub fn rules(files: &FileRules, mode: Mode) -> gate::Rules {
    let marks = files.marks().into_iter().map(|(path, mark)| gate::Mark {
        path,
        effect: effect(&mark.effect),
        rights: rights(mark.rights),
    });
    let audit = mode == Mode::Audit;
    // The broker makes every connection, so one that reaches the kernel has got round it.
    gate::Rules { marks: marks.collect(), reserved: RESERVED, audit, no_connect: true }
}

/// Targets come last, so they are the first to be left out of a full gate.
pub fn leases<'a>(leases: &'a [Lease], targets: &'a [Lease]) -> Vec<gate::Lease<'a>> {
    let targets = targets.iter().map(|target| (target, gate::LeaseKind::Target));
    let leases = leases.iter().filter_map(|lease| Some((lease, kind(lease)?)));
    leases.chain(targets).map(|(lease, kind)| gate::Lease { path: &lease.path, kind }).collect()
}

fn kind(lease: &Lease) -> Option<gate::LeaseKind> {
    match lease.kind {
        LeaseKind::Tree => Some(gate::LeaseKind::Tree(rights(lease.rights))),
        LeaseKind::Named => Some(gate::LeaseKind::Named(rights(lease.rights))),
        LeaseKind::Parent => Some(gate::LeaseKind::Parent(rights(lease.rights))),
        // The gate notes these itself, as it sees each file made.
        LeaseKind::Temporary => None,
    }
}

fn effect(effect: &Effect) -> gate::Effect {
    match effect {
        Effect::Runtime => gate::Effect::Base,
        Effect::RuntimeHere => gate::Effect::BaseHere,
        Effect::Private => gate::Effect::Private,
        Effect::Grant { named: false, .. } => gate::Effect::Grant,
        Effect::Grant { named: true, .. } => gate::Effect::Named,
        Effect::Deny(Denial::Secrets | Denial::RunsCode) => gate::Effect::Guard,
        Effect::Deny(denial) if denial.holds_in_audit() => gate::Effect::Forbid,
        Effect::Deny(_) => gate::Effect::Deny,
        Effect::Quiet => gate::Effect::Quiet,
        Effect::QuietHere => gate::Effect::QuietHere,
        Effect::Anchor => gate::Effect::Anchor,
    }
}

fn rights(rights: Rights) -> u8 {
    let bits = [
        (Rights::READ, gate::READ),
        (Rights::LIST, gate::LIST),
        (Rights::WRITE, gate::WRITE),
        (Rights::EXEC, gate::EXEC),
    ];
    bits.into_iter().filter(|(right, _)| rights.includes(*right)).map(|(_, bit)| bit).sum()
}
