//! The gate: programs on the kernel's security hooks that hold a tree of processes to [`Rules`],
//! and to [`Lease`]s that come and go. A refusal is EACCES.

mod confined;
mod hooks;
mod layout;
mod maps;
mod mirror;
mod refusals;
mod rules;
mod space;
pub mod translate;
mod trial;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use libbpf_rs::{Link, MapHandle};
use parking_lot::Mutex;

use crate::error::{Cause, Error};
use crate::maps::{copies, named};
use crate::probes::open_child;
pub use confined::{Confined, Hold};
pub use maps::GateMaps;
pub use mirror::Mirrored;
pub use rules::{
    EXEC, Effect, LIST, Lease, LeaseKind, Lift, Mark, READ, Reach, Rules, Step, WRITE,
};

/// The attached gate. It detaches, and so lets everything through, once this, every [`GateMaps`] and
/// every copy of its [`links`](Self::links) are gone.
pub struct Gate(Arc<Attached>);

struct Attached {
    links: Vec<Link>,
    members: MapHandle,
    /// The maps of each tree's memory, the objects that it made, and its refusals.
    tables: [MapHandle; 3],
    free_indexes: Mutex<Vec<u32>>,
    /// None is given out twice, and none is 0.
    generations: AtomicU64,
}

impl Gate {
    /// Makes room for `trees` trees at a time.
    pub fn load(trees: u16) -> Result<Self, Error> {
        let (object, links) = hooks::attach(trees.into())?;
        let table = |name| named(&object, name);
        Ok(Self(Arc::new(Attached {
            links,
            members: table("members")?,
            tables: [table("trees")?, table("made")?, table("refusals")?],
            free_indexes: Mutex::new((0..trees.into()).collect()),
            generations: AtomicU64::new(1),
        })))
    }

    /// The same, but only once the gate has refused one thing and allowed another.
    pub fn load_and_try(trees: u16) -> anyhow::Result<Self> {
        anyhow::ensure!(cfg!(target_arch = "x86_64"), "it is tested only on x86-64");
        let gate = Self::load(trees)?;
        trial::run(&gate).map(|()| gate)
    }

    /// The descriptors that keep the gate attached.
    pub fn links(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.links.iter().map(Link::as_fd)
    }

    /// Takes 3.8 MiB, and milliseconds while the kernel waits for running programs.
    pub fn reserve(&self) -> Result<GateMaps, Error> {
        GateMaps::new(Arc::clone(&self.0))
    }

    /// Confines a child of this process at once, with the threads and descendants that it starts
    /// from now on. It should have one thread, and wait until this returns.
    pub fn confine(&self, pid: u32, rules: &Rules) -> Result<Confined, Error> {
        let child = open_child(pid).map_err(|error| Cause::Process(pid, error))?;
        let gate_maps = self.reserve()?;
        let generation = gate_maps.admit(child.as_fd())?;
        let mut confined =
            Confined::from_descriptors(copies(gate_maps.descriptors())?, generation, rules)?;
        confined.gate_maps = Some(gate_maps);
        Ok(confined)
    }
}
