//! The eBPF gate against `FileRules::decide`, on random rules, leases and operations.
//!
//! `MCPBOX_SEED` names the first seed. A failure names its own.
#![allow(unsafe_code)]

#[path = "../../../ebpf/tests/gate/child.rs"]
mod child;
mod model;
mod operation;
mod random;

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Write};
use std::path::Path;

use mcpbox_ebpf::gate::{Gate, translate};

use child::{Child, with_gate};
use model::Model;
use operation::{KINDS, Kind};
use random::Random;

const SEEDS: u64 = 40;
const OPERATIONS: u8 = 200;
const HOLDERS: usize = 3;

/// How often each kind of operation ended in each errno.
type Tally = BTreeMap<(Kind, i32), u32>;

#[test]
fn gate_agrees_with_the_policy() {
    with_gate(|gate, dir| {
        let first = std::env::var("MCPBOX_SEED").map_or(0, |seed| seed.parse().unwrap());
        let (mut tally, mut made) = (Tally::new(), 0);
        for seed in first..first + SEEDS {
            made += compare(gate, &dir.join(seed.to_string()), seed, &mut tally);
        }
        for kind in KINDS {
            let both = [0, libc::EACCES].map(|errno| tally.contains_key(&(kind, errno)));
            assert_eq!(both, [true; 2], "{kind:?} was not both allowed and refused");
        }
        assert!(tally.contains_key(&(Kind::Rename, libc::EXDEV)) && made > 0);
        let total: u32 = tally.values().sum();
        let refused: u32 = KINDS.iter().map(|kind| tally[&(*kind, libc::EACCES)]).sum();
        let note = format!("{total} verdicts agreed: {refused} refusals, {made} objects made");
        writeln!(io::stderr(), "NOTE: {note}").unwrap();
    });
}

/// Returns how many objects the tree made its own.
fn compare(gate: &Gate, top: &Path, seed: u64, tally: &mut Tally) -> usize {
    let mut random = Random::new(seed, top);
    let mut model = Model::new(random.rules(), random.mode());
    let operations: Vec<_> = (0..OPERATIONS).map(|_| random.operation()).collect();
    let performers: Vec<_> = operations.iter().map(|operation| || operation.perform()).collect();
    let performers: Vec<_> = performers.iter().map(|it| it as child::Operation).collect();
    let rules = translate::rules(&model.files, model.mode);
    let (child, confined) = Child::confined(gate, &rules, &performers);

    let mut holds = VecDeque::new();
    for (index, operation) in (0..).zip(&operations) {
        if index % 16 == 0 {
            if holds.len() == HOLDERS {
                confined.release(holds.pop_front().unwrap());
                model.holders.pop_front();
            }
            let held = random.holder();
            let leases = translate::leases(&held.leases, &held.targets, &held.inherited);
            holds.push_back(confined.hold(&leases));
            model.holders.push_back(held);
        }
        let Some(needs) = operation.needs() else { continue };
        let expected = model.verdict(&needs, operation.kind);
        // Any other error comes from the file system, after the gate has let the operation pass.
        let errno = Some(child.run(index)).filter(|it| [libc::EACCES, libc::EXDEV].contains(it));
        model.settle();
        assert_eq!(
            errno.unwrap_or(0),
            expected,
            "seed {seed}: {operation:?} needs {needs:?}, in {:?} mode, under {:?} and {:?}",
            model.mode,
            model.files.marks(),
            model.holders,
        );
        *tally.entry((operation.kind, expected)).or_default() += 1;
    }
    std::fs::remove_dir_all(top).unwrap();
    model.made.len()
}
