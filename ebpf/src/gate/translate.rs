//! Says a launch's grants in the gate's terms.

use std::path::PathBuf;

use mcpbox_decide::files::{
    Effect, FileRules, Lease, LeaseKind, Reach, Rights, Step, Target, TargetKind,
};
use mcpbox_decide::{Lift, Mode};

use crate::gate;

pub fn rules(files: &FileRules, mode: Mode) -> gate::Rules {
    let marks = files.marks().into_iter().filter_map(|(path, mark)| {
        Some(gate::Mark { path, effect: effect(&mark.effect)?, rights: rights(mark.rights) })
    });
    let steps = files.names().steps().iter().map(step).collect();
    let audit = mode == Mode::Audit;
    // The broker makes every connection, so one that reaches the kernel has got round it.
    gate::Rules { marks: marks.collect(), steps, audit, no_connect: true }
}

/// In the order of their worth, since the last are left out of a full gate. The gate notes what
/// the server makes in this run, and is told only of what it `inherited`.
pub fn leases<'a>(
    leases: &'a [Lease],
    targets: &'a [Target],
    inherited: &'a [PathBuf],
) -> Vec<gate::Lease<'a>> {
    let leases = leases.iter().map(|lease| (&lease.path, kind(lease)));
    let is_held = |path: &&PathBuf| targets.iter().any(|target| target.entry(path) == Some(path));
    let made = inherited.iter().filter(is_held).map(|path| (path, gate::LeaseKind::Made));
    let targets = targets.iter().map(|target| match target.kind {
        TargetKind::File => (&target.path, gate::LeaseKind::Target),
        TargetKind::Shared => (&target.path, gate::LeaseKind::Shared),
    });
    leases.chain(targets).chain(made).map(|(path, kind)| gate::Lease { path, kind }).collect()
}

fn kind(lease: &Lease) -> gate::LeaseKind {
    match lease.kind {
        LeaseKind::Tree => gate::LeaseKind::Tree(rights(lease.rights)),
        LeaseKind::Named => gate::LeaseKind::Named(rights(lease.rights)),
        LeaseKind::Parent => gate::LeaseKind::Parent(rights(lease.rights)),
        LeaseKind::Checkout => gate::LeaseKind::Checkout(rights(lease.rights)),
        LeaseKind::Guard(least) => gate::LeaseKind::Guard(lift(least)),
    }
}

fn step(step: &Step) -> gate::Step {
    let Step { from, to, is_suffix, .. } = *step;
    let reach = match step.reach {
        Reach::Tree => gate::Reach::Tree,
        Reach::Folder => gate::Reach::Folder,
        Reach::Place => gate::Reach::Place,
    };
    let lift = lift(step.denial.lift().unwrap_or(Lift::Policy));
    gate::Step { from, to, name: step.name.clone(), is_suffix, reach, lift }
}

fn lift(least: Lift) -> gate::Lift {
    match least {
        Lift::Argument => gate::Lift::Exact,
        Lift::Checkout => gate::Lift::Checkout,
        Lift::Policy => gate::Lift::Named,
    }
}

fn effect(effect: &Effect) -> Option<gate::Effect> {
    Some(match effect {
        Effect::Runtime => gate::Effect::Base,
        Effect::RuntimeHere => gate::Effect::BaseHere,
        Effect::Private => gate::Effect::Private,
        Effect::Grant { named: false, .. } => gate::Effect::Grant,
        Effect::Grant { named: true, .. } => gate::Effect::Named,
        Effect::Deny(denial) => match denial.lift() {
            Some(least) => gate::Effect::Guard(lift(least)),
            None if denial.holds_in_audit() => gate::Effect::Forbid,
            None => gate::Effect::Deny,
        },
        Effect::Quiet => gate::Effect::Quiet,
        Effect::QuietHere => gate::Effect::QuietHere,
        Effect::Anchor => gate::Effect::Anchor,
        // Rules that hide names are the broker's, and so are containers.
        Effect::Installed | Effect::Mount => return None,
    })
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
