//! Turns rules and leases into the words that `probes/gate/tree.h` describes.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::rules::{Effect, Lease, LeaseKind, Mark, Rules, Step};

// `struct tree`, in words.
pub const GENERATION: usize = 0;
pub const FLAGS: usize = 1;
pub const HOLDERS_USED: usize = 2;
pub const HOLDERS: usize = 3;
pub const MAX_HOLDERS: usize = 1024;
pub const WORDS: usize = HOLDERS + MAX_HOLDERS * HOLDER_SIZE;
pub const TREE_WORDS: usize = 1 << 18;
pub const TREE_SIZE: usize = WORDS + TREE_WORDS;

// `struct holder`.
pub const STAMP: usize = 0;
pub const LEASES: usize = 1;
pub const HOLDER_SIZE: usize = 2;

/// `struct identity`.
pub const IDENTITY_WORDS: usize = 3;
pub const MAX_MADE: usize = 16384;
pub const REFUSALS_BYTES: usize = 256 << 10;

const NODE_WORDS: usize = 3;
const STEP_WORDS: usize = 2;
const LEASE_WORDS: usize = 2;
const STEPS: usize = NODE_WORDS;

const IS_PRIVATE: u64 = 1 << 60;
const HOLDS_DENIED: u64 = 1 << 61;
const HOLDS_FORBIDDEN: u64 = 1 << 62;

#[derive(Default)]
struct Node {
    children: BTreeMap<Vec<u8>, Node>,
    marks: u64,
}

pub fn flags(rules: &Rules) -> u64 {
    u64::from(rules.audit) | u64::from(rules.no_connect) << 1
}

/// The words that a tree's memory begins with, or `None` if they do not fit.
pub fn rules(rules: &Rules) -> Option<Vec<u64>> {
    let mut root = Node::default();
    rules.marks.iter().for_each(|mark| root.add(mark));
    let mut words = vec![0; STEPS + 1];
    push_steps(&mut words, &rules.steps)?;
    let mut pending = vec![(0, &root)];
    while let Some((at, node)) = pending.pop() {
        let first = words.len();
        words.resize(first + node.children.len() * NODE_WORDS, 0);
        words[at + 1] = span(first, node.children.len());
        words[at + 2] = node.marks;
        for (at, (name, child)) in (first..).step_by(NODE_WORDS).zip(&node.children) {
            words[at] = span(words.len(), name_size(name));
            push_name(&mut words, name);
            pending.push((at, child));
        }
    }
    (words.len() <= TREE_WORDS).then_some(words)
}

/// How many words a lease takes.
pub fn size(lease: &Lease) -> usize {
    LEASE_WORDS + names(lease.path).map(name_size).sum::<usize>()
}

/// The words of one holder's leases, for the place `start`.
pub fn leases(leases: &[Lease], start: usize) -> Vec<u64> {
    let mut words = vec![0; leases.len() * LEASE_WORDS];
    for (at, lease) in (0..).step_by(LEASE_WORDS).zip(leases) {
        let first = words.len();
        names(lease.path).for_each(|name| push_name(&mut words, name));
        let mut count = words.len() - first;
        let mut depth = names(lease.path).count();
        let terms = match lease.kind {
            LeaseKind::Tree(rights) => [0, rights, 0, 0],
            LeaseKind::Named(rights) => [1, rights, 0, 0],
            LeaseKind::Parent(rights) => [2, rights, 0, 0],
            LeaseKind::Checkout(rights) => [3, rights, 0, 0],
            LeaseKind::Guard(lift) => [4, lift as u8, 0, 0],
            LeaseKind::Target => {
                let name = names(lease.path).last();
                count -= name.map_or(0, name_size);
                // A length of 0 matches nothing.
                [5, 0, name.and_then(|name| name.len().try_into().ok()).unwrap_or(0), 0]
            }
            LeaseKind::Shared => {
                depth += 1;
                [6, 0, 0, 0]
            }
            LeaseKind::Made => [7, 0, 0, 0],
        };
        words[at] = span(start + first, count);
        words[at + 1] = span(u32::from_le_bytes(terms) as usize, depth);
    }
    words
}

pub fn span(start: usize, count: usize) -> u64 {
    start as u64 | (count as u64) << 32
}

impl Node {
    fn add(&mut self, mark: &Mark) {
        let holds = match mark.effect {
            Effect::Deny => HOLDS_DENIED,
            Effect::Guard(_) | Effect::Forbid => HOLDS_FORBIDDEN,
            _ => 0,
        };
        let node = names(&mark.path).fold(self, |node, name| {
            node.marks |= holds;
            node.children.entry(name.to_vec()).or_default()
        });
        // `enum mark`.
        let shift = 4 * match mark.effect {
            Effect::Base => 0,
            Effect::BaseHere => 1,
            Effect::Private => 2,
            Effect::Grant => 3,
            Effect::Named => 4,
            Effect::Deny => 5,
            Effect::Forbid => 6,
            Effect::Quiet => 7,
            Effect::QuietHere => 8,
            Effect::Guard(lift) => 8 + lift as u32,
            Effect::Anchor => return,
        };
        if mark.effect == Effect::Private {
            node.marks = node.marks & !(0xf << shift) | IS_PRIVATE;
        }
        node.marks |= u64::from(mark.rights & 0xf) << shift;
    }
}

fn push_steps(words: &mut Vec<u64>, steps: &[Step]) -> Option<()> {
    let first = words.len();
    words[STEPS] = span(first, steps.len());
    words.resize(first + steps.len() * STEP_WORDS, 0);
    for (at, step) in (first..).step_by(STEP_WORDS).zip(steps) {
        let Step { from, to, is_suffix, reach, lift, .. } = *step;
        let length = step.name.len().try_into().ok()?;
        let terms = [from, to, length, is_suffix.into(), reach as u8, lift as u8, 0, 0];
        words[at] = words.len() as u64;
        words[at + 1] = u64::from_le_bytes(terms);
        push_name(words, step.name.as_bytes());
    }
    Some(())
}

fn names(path: &Path) -> impl Iterator<Item = &[u8]> {
    path.iter().skip(1).map(OsStrExt::as_bytes)
}

fn name_size(name: &[u8]) -> usize {
    name.len() / 8 + 1
}

fn push_name(words: &mut Vec<u64>, name: &[u8]) {
    let (whole, rest) = name.as_chunks();
    let mut last = [0; 8];
    last[..rest.len()].copy_from_slice(rest);
    words.extend(whole.iter().chain([&last]).copied().map(u64::from_le_bytes));
}
