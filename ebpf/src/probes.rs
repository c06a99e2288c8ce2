//! Loads the probes and follows process trees with them.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use libbpf_rs::libbpf_sys::BPF_F_MMAPABLE;
use libbpf_rs::{Link, MapCore, MapFlags, MapHandle, MapType, ObjectBuilder};
use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions, pidfd_open, waitid};

use crate::error::{Cause, Error};
use crate::maps::{self, named};
use crate::slots::{self, Slots};
use crate::watch::{CONTROL_BYTES, RING_BYTES, Watch};

/// libelf reads the object's structures in place.
#[repr(align(8))]
pub(crate) struct Aligned<T: ?Sized>(pub T);

static OBJECT: &Aligned<[u8]> =
    &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/recorder.bpf.o")));

/// The attached probes. They detach once this and every [`Watch`] are gone.
pub struct Probes(Arc<Attached>);

struct Attached {
    links: Vec<Link>,
    slots: Slots,
    roots: MapHandle,
    /// A ring and its control: the first slot's, and the tables of the others'.
    first: [MapHandle; 2],
    tables: [MapHandle; 2],
}

/// Records one tree at a time. Whoever has had its [`descriptors`](Self::descriptors) can read the
/// events of every tree that it ever follows.
pub struct RecorderMaps {
    claim: Claim,
    maps: [MapHandle; 2],
}

/// Gives its slot back when dropped.
struct Claim {
    probes: Arc<Attached>,
    slot: u32,
}

impl Probes {
    pub fn load() -> Result<Self, Error> {
        libbpf_rs::set_print(None);
        let object = ObjectBuilder::default()
            .open_memory(&OBJECT.0)
            .and_then(|object| object.load())
            .map_err(Cause::from_load)?;
        let links: Result<_, _> = object.progs_mut().map(|program| program.attach()).collect();
        // The links and handles keep everything alive in the kernel, so libbpf's copy can go.
        let map = |name| named(&object, name);
        Ok(Self(Arc::new(Attached {
            links: links.map_err(Cause::from_load)?,
            slots: Slots::new(&map("slots")?).map_err(Cause::Memory)?,
            roots: map("roots")?,
            first: [map("first_ring")?, map("first_control")?],
            tables: [map("rings")?, map("controls")?],
        })))
    }

    /// The descriptors that keep the probes attached.
    pub fn links(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.links.iter().map(Link::as_fd)
    }

    /// Each after the first takes 2 MiB, and milliseconds while the kernel waits for running probes.
    pub fn reserve(&self) -> Result<RecorderMaps, Error> {
        let slot = self.0.slots.claim().ok_or(Cause::Full)?;
        let claim = Claim { probes: Arc::clone(&self.0), slot };
        if slot == slots::FIRST {
            let [ring, control] =
                self.0.first.each_ref().map(|it| MapHandle::try_from(it).map_err(Cause::Map));
            return Ok(RecorderMaps { claim, maps: [ring?, control?] });
        }
        let maps = [
            maps::create(MapType::RingBuf, [0, 0, RING_BYTES], 0)?,
            maps::create(MapType::Array, [4, CONTROL_BYTES, 1], BPF_F_MMAPABLE)?,
        ];
        maps::install(slot, self.0.tables.iter().zip(&maps))?;
        Ok(RecorderMaps { claim, maps })
    }

    /// Follows a child or grandchild, and the threads and descendants that it starts from now on.
    ///
    /// Recording begins with the child's next `execve`, even one that fails, so the child should
    /// wait until this returns.
    pub fn watch(&self, pid: u32) -> Result<Watch, Error> {
        let child = open_child(pid).map_err(|error| Cause::Process(pid, error))?;
        let recorder_maps = self.reserve()?;
        let mut watch = Watch::from_descriptors(maps::copies(recorder_maps.descriptors())?)?;
        recorder_maps.follow(child.as_fd())?;
        watch.recorder_maps = Some(recorder_maps);
        Ok(watch)
    }
}

impl RecorderMaps {
    /// For [`Watch::from_descriptors`].
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        self.maps.each_ref().map(AsFd::as_fd)
    }

    /// Records this process's tree from its next `execve`, in place of any earlier tree.
    pub fn follow(&self, pidfd: BorrowedFd<'_>) -> Result<(), Error> {
        let Claim { probes, slot } = &self.claim;
        let (key, ticket) = (pidfd.as_raw_fd().to_ne_bytes(), probes.slots.issue(*slot));
        Ok(probes.roots.update(&key, &ticket, MapFlags::ANY).map_err(Cause::Map)?)
    }

    /// Ends the recording, and waits for the probes that may still be adding to it.
    pub fn stop(&self) -> Result<(), Error> {
        let Claim { probes, slot } = &self.claim;
        probes.slots.revoke(*slot);
        Ok(maps::install(*slot, probes.tables.iter().zip(&self.maps).take(1))?)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Self { probes, slot } = self;
        probes.slots.revoke(*slot);
        if *slot != slots::FIRST {
            // Deleting waits for the probes that may have seen the old generation. It fails only
            // if the slot never got its ring, and then no task had the ticket.
            let _ = probes.tables[0].delete(&slot.to_ne_bytes());
            probes.slots.recycle(*slot);
        }
    }
}

/// A pidfd, or ECHILD for a process that is neither our child nor our grandchild.
pub(crate) fn open_child(pid: u32) -> io::Result<OwnedFd> {
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(rustix::io::Errno::SRCH)?;
    let process = pidfd_open(pid, PidfdFlags::empty())?;
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    waitid(WaitId::PidFd(process.as_fd()), peek)
        .or_else(|errno| waitid(WaitId::Pid(parent_of(pid).ok_or(errno)?), peek))?;
    Ok(process)
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let status = std::fs::read(format!("/proc/{}/status", pid.as_raw_nonzero())).ok()?;
    let status = String::from_utf8_lossy(&status);
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    Pid::from_raw(parent.trim().parse().ok()?)
}
