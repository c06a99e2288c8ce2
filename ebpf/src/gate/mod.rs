//! The gate: programs on the kernel's security hooks that hold a tree of processes to [`Rules`],
//! and to [`Lease`]s that come and go. A refusal is EACCES.

mod hooks;
mod layout;
mod refusals;
mod rules;
mod space;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Release, SeqCst};

use libbpf_rs::{Link, MapCore, MapFlags, MapHandle};
use parking_lot::Mutex;

use crate::error::{Cause, Error};
use crate::event::Event;
use crate::mapping::Mapping;
use crate::probes::{map, open_child};
use crate::ring::Ring;
use layout::{
    FLAGS, GENERATION, HOLDER_SIZE, HOLDERS, HOLDERS_USED, LEASES, STAMP, TEMPORARIES, TREE_SIZE,
    WORDS,
};
use refusals::Refusals;
pub use rules::{EXEC, Effect, LIST, Lease, LeaseKind, Mark, READ, Reserved, Rules, WRITE};
use space::Space;

/// The attached gate. It detaches, and so lets everything through, once this, every [`Confined`]
/// and every copy of its [`links`](Self::links) are gone.
pub struct Gate(Arc<Attached>);

struct Attached {
    links: Vec<Link>,
    members: MapHandle,
    temporaries: MapHandle,
    memory: Mapping,
    refusals: Mutex<Refusals>,
    free_trees: Mutex<Vec<usize>>,
    /// Generations and stamps. None is given out twice, and none is 0.
    serials: AtomicU64,
}

/// One tree of processes. Once this is dropped, the gate refuses them everything.
pub struct Confined {
    gate: Arc<Attached>,
    tree: usize,
    space: Mutex<Space>,
}

/// Leases that are in force until this is passed to [`Confined::release`].
#[must_use]
pub struct Hold {
    holder: Option<usize>,
    /// How many of the last leases did not fit, and so grant nothing.
    pub left_out: usize,
}

impl Gate {
    /// Makes room for `trees` trees at a time, at 2 MiB each.
    pub fn load(trees: u16) -> Result<Self, Error> {
        let (object, links) = hooks::attach(trees.into())?;
        let (memory, size) = (map(&object, "trees")?, usize::from(trees) * TREE_SIZE * 8);
        let ring = Ring::new(map(&object, "refusals")?).map_err(Cause::Memory)?;
        Ok(Self(Arc::new(Attached {
            links,
            members: map(&object, "members")?,
            temporaries: map(&object, "temporaries")?,
            memory: Mapping::writable(memory.as_fd(), 0, size).map_err(Cause::Memory)?,
            refusals: Mutex::new(Refusals::new(ring)),
            free_trees: Mutex::new((0..trees.into()).collect()),
            serials: AtomicU64::new(1),
        })))
    }

    /// The descriptors that keep the gate attached.
    pub fn links(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.links.iter().map(Link::as_fd)
    }

    /// Confines a child of this process at once, with the threads and descendants that it starts
    /// from now on. It should have one thread, and wait until this returns.
    pub fn confine(&self, pid: u32, rules: &Rules) -> Result<Confined, Error> {
        let child = open_child(pid).map_err(|error| Cause::Process(pid, error))?;
        let words = layout::rules(rules).ok_or(Cause::TooManyRules)?;
        let tree = self.0.free_trees.lock().pop().ok_or(Cause::Full)?;
        let space = Mutex::new(Space::new(words.len()));
        let confined = Confined { gate: Arc::clone(&self.0), tree, space };
        let generation = self.0.serials.fetch_add(1, SeqCst);
        confined.write(WORDS, &words);
        confined.write(FLAGS, &[layout::flags(rules)]);
        confined.write(GENERATION, &[generation]);
        // `struct member`.
        let member = [tree as u64, generation, 0, 0, 0, 0].map(u64::to_ne_bytes).concat();
        let key = child.as_raw_fd().to_ne_bytes();
        self.0.members.update(&key, &member, MapFlags::NO_EXIST).map_err(Cause::Map)?;
        Ok(confined)
    }
}

impl Confined {
    /// Puts as many of `leases` in force as fit, from the first on. Makes no syscall.
    pub fn hold(&self, leases: &[Lease]) -> Hold {
        let mut space = self.space.lock();
        let gap = space.gap(leases.iter().map(layout::size).sum());
        let ends = leases.iter().scan(0, |end, lease| {
            *end += layout::size(lease);
            Some(*end)
        });
        let count = ends.take_while(|end| *end <= gap.len()).count();
        let words = layout::leases(&leases[..count], gap.start);
        let holder = (count > 0).then(|| space.take(gap.start..gap.start + words.len())).flatten();
        let Some(index) = holder else { return Hold { holder, left_out: leases.len() } };
        self.write(WORDS + gap.start, &words);
        self.write(field(index, LEASES), &[layout::span(gap.start, count)]);
        self.write(field(index, TEMPORARIES), &[0]);
        // Last, so that the gate reads nothing that is half written.
        self.write(field(index, STAMP), &[self.gate.serials.fetch_add(1, SeqCst)]);
        self.words()[HOLDERS_USED].store(space.holders_used() as u64, SeqCst);
        Hold { holder, left_out: leases.len() - count }
    }

    /// Ends a hold of this tree's. Makes no syscall, unless temporary files were made under it,
    /// and then none that waits.
    pub fn release(&self, hold: Hold) {
        let Some(index) = hold.holder else { return };
        let mut space = self.space.lock();
        self.end(index);
        space.give_back(index);
        self.write(HOLDERS_USED, &[space.holders_used() as u64]);
    }

    /// If the gate refused this event's one path, puts the very object in place of the syscall's
    /// text. Pass each of the tree's events, in order. Makes no syscall.
    pub fn correct(&self, event: &mut Event) {
        self.gate.refusals.lock().correct(self.words()[GENERATION].load(SeqCst), event);
    }

    fn end(&self, holder: usize) {
        let was_held = self.words()[field(holder, STAMP)].swap(0, SeqCst) != 0;
        if was_held && self.words()[field(holder, TEMPORARIES)].load(SeqCst) != 0 {
            self.gate.forget_temporaries();
        }
    }

    fn words(&self) -> &[AtomicU64] {
        &self.gate.memory.words()[self.tree * TREE_SIZE..][..TREE_SIZE]
    }

    fn write(&self, start: usize, values: &[u64]) {
        let words = self.words()[start..].iter();
        words.zip(values).for_each(|(word, value)| word.store(*value, Release));
    }
}

impl Drop for Confined {
    fn drop(&mut self) {
        self.words()[GENERATION].store(0, SeqCst);
        (0..self.space.lock().holders_used()).for_each(|holder| self.end(holder));
        self.write(HOLDERS_USED, &[0]);
        self.gate.free_trees.lock().push(self.tree);
    }
}

impl Attached {
    /// Frees the entries of holders that have ended. Their stamps already keep them from matching.
    fn forget_temporaries(&self) {
        let is_stale = |key: &Vec<u8>| {
            // `struct temporary` begins with the stamp, the tree and the holder.
            let [stamp, place, ..] = key.as_chunks().0 else { return false };
            let place = u64::from_le_bytes(*place) as usize;
            let at = (place & 0xffff_ffff) * TREE_SIZE + field(place >> 32, STAMP);
            let current = self.memory.words().get(at).map(|word| word.load(SeqCst));
            current != Some(u64::from_le_bytes(*stamp))
        };
        for key in self.temporaries.keys().filter(is_stale).collect::<Vec<_>>() {
            // It fails only if another thread was first.
            let _ = self.temporaries.delete(&key);
        }
    }
}

fn field(holder: usize, field: usize) -> usize {
    HOLDERS + holder * HOLDER_SIZE + field
}
