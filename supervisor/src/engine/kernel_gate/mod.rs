//! The eBPF gate: hands a launch's rules and leases to the kernel, which decides on each operation.

mod ceiling;
pub mod keeper;
mod translate;
mod trial;

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use mcpbox_ebpf::Event;
use mcpbox_ebpf::gate::{Confined, Gate, Hold};
use nix::unistd::Pid;
use parking_lot::Mutex;

use crate::grants::Grants;
use crate::grants::live::{Holder, Mirror};
use crate::grants::timed::Held;
pub use ceiling::ceiling;
use keeper::Keeper;

/// An installer's and a server's.
const TREES: u16 = 2;

pub struct KernelGate {
    gate: Gate,
    /// Dropped after `gate`, so that a keeper is the one that waits for the kernel to detach it.
    keepers: Mutex<Vec<Keeper>>,
}

/// One tree under the gate, with the kernel's copy of what it holds.
pub struct Gated {
    confined: Confined,
    holds: Mutex<HashMap<Holder, Hold>>,
    /// Absent when the gate is the daemon's.
    _owner: Option<Arc<KernelGate>>,
}

/// Succeeds only once the gate has refused one thing and allowed another.
pub fn tried_gate(trees: u16) -> Result<Gate> {
    let gate = Gate::load(trees)?;
    trial::run(&gate).map(|()| gate)
}

impl KernelGate {
    pub fn load() -> Result<Arc<Self>> {
        Ok(Arc::new(Self { gate: tried_gate(TREES)?, keepers: Mutex::default() }))
    }

    /// Confines the tree of a child that leads a process group, and has not run its program yet.
    pub fn confine(self: &Arc<Self>, leader: Pid, grants: &Grants) -> Result<Arc<Gated>> {
        let rules = translate::rules(&grants.files, grants.mode);
        let confined = self.gate.confine(leader.as_raw() as u32, &rules)?;
        let mut keepers = self.keepers.lock();
        keepers.extract_if(.., |keeper| keeper.is_idle()).for_each(Keeper::dismiss);
        let keeper = Keeper::start(self.gate.links(), leader);
        keepers.push(keeper.context("cannot start the eBPF gate's keeper")?);
        Ok(Arc::new(Gated { confined, holds: Mutex::default(), _owner: Some(Arc::clone(self)) }))
    }
}

impl Gated {
    /// For a tree that the daemon has admitted under this generation.
    pub fn lent(maps: [OwnedFd; 3], generation: u64, grants: &Grants) -> Result<Arc<Self>> {
        let rules = translate::rules(&grants.files, grants.mode);
        let confined = Confined::from_descriptors(maps, generation, &rules)?;
        Ok(Arc::new(Self { confined, holds: Mutex::default(), _owner: None }))
    }

    pub fn mirror(self: &Arc<Self>) -> Box<dyn Mirror> {
        Box::new(Arc::clone(self))
    }

    /// Makes the events of refused syscalls name the very object that was refused.
    pub fn correct(&self, events: &mut [Event]) {
        events.iter_mut().for_each(|event| self.confined.correct(event));
    }
}

impl Mirror for Arc<Gated> {
    fn hold(&self, holder: Holder, held: &Held, inherited: &[PathBuf]) {
        let leases = translate::leases(&held.leases, &held.targets, inherited);
        let hold = self.confined.hold(&leases);
        if hold.left_out > 0 {
            let whose = match holder {
                Holder::Life => "the files that the server made".to_owned(),
                Holder::Startup => "start-up".to_owned(),
                Holder::Roots(_) => "the client's roots".to_owned(),
                Holder::Call(n) => format!("call {n}"),
            };
            crate::pump::stderr().say(&format!(
                "mcpbox: the eBPF gate is full, so {} of the {} grants for {whose} are not held; \
                 --engine broker has no such limit",
                hold.left_out,
                leases.len(),
            ));
        }
        if let Some(earlier) = self.holds.lock().insert(holder, hold) {
            self.confined.release(earlier);
        }
    }

    fn release(&self, holder: Holder) {
        if let Some(hold) = self.holds.lock().remove(&holder) {
            self.confined.release(hold);
        }
    }
}
