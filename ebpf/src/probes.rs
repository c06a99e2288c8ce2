//! Loads the probes and watches process trees with them.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use libbpf_rs::libbpf_sys::bpf_map_create_opts;
use libbpf_rs::{Link, MapCore, MapFlags, MapHandle, MapType, Object, ObjectBuilder};
use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions, pidfd_open, waitid};

use crate::decode::decode;
use crate::error::{Cause, Error};
use crate::event::Event;
use crate::ring::Ring;
use crate::slots::{self, Slots, Ticket};

/// libelf reads the object's structures in place.
#[repr(align(8))]
pub(crate) struct Aligned<T: ?Sized>(pub T);

static OBJECT: &Aligned<[u8]> =
    &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/recorder.bpf.o")));

/// The attached probes. They detach once this and every [`Watch`] are gone.
pub struct Probes(Arc<Attached>);

struct Attached {
    _links: Vec<Link>,
    slots: Slots,
    roots: MapHandle,
    first_ring: MapHandle,
    rings: MapHandle,
}

/// The events of one process tree, in a ring of its own. Dropping it ends the recording.
///
/// Its descriptor wakes a waiter when the ring is a quarter full, or as
/// [`wake_on_next`](Self::wake_on_next) asks. A fresh `poll` finds it readable whenever the ring
/// holds anything.
pub struct Watch {
    claim: Claim,
    ring: Ring,
    malformed: u64,
}

/// Gives its slot back when dropped.
struct Claim {
    probes: Arc<Attached>,
    ticket: Ticket,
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
        Ok(Self(Arc::new(Attached {
            _links: links.map_err(Cause::from_load)?,
            slots: Slots::new(&map(&object, "slots")?).map_err(Cause::Memory)?,
            roots: map(&object, "roots")?,
            first_ring: map(&object, "first_ring")?,
            rings: map(&object, "rings")?,
        })))
    }

    /// Follows a child of this process, and the threads and descendants that it starts from now on.
    ///
    /// Recording begins with the child's next `execve`, even one that fails, so the child should
    /// wait until this returns. Each watch after the first can take milliseconds to start and to
    /// drop, while the kernel waits for running probes.
    pub fn watch(&self, pid: u32) -> Result<Watch, Error> {
        let child = open_child(pid).map_err(|error| Cause::Process(pid, error))?;
        let ticket = self.0.slots.claim().ok_or(Cause::Full)?;
        let claim = Claim { probes: Arc::clone(&self.0), ticket };
        let ring = self.0.ring_for(ticket.slot).map_err(Cause::Map)?;
        let ring = Ring::new(ring).map_err(Cause::Memory)?;
        let key = child.as_raw_fd().to_ne_bytes();
        self.0.roots.update(&key, &ticket.to_bytes(), MapFlags::ANY).map_err(Cause::Map)?;
        Ok(Watch { claim, ring, malformed: 0 })
    }
}

impl Attached {
    fn ring_for(&self, slot: u32) -> libbpf_rs::Result<MapHandle> {
        if slot == slots::FIRST {
            return MapHandle::try_from(&self.first_ring);
        }
        let options =
            bpf_map_create_opts { sz: size_of::<bpf_map_create_opts>() as _, ..Default::default() };
        let size = self.first_ring.max_entries();
        let ring = MapHandle::create(MapType::RingBuf, Some("mcpbox_ring"), 0, 0, size, &options)?;
        let fd = ring.as_fd().as_raw_fd();
        self.rings.update(&slot.to_ne_bytes(), &fd.to_ne_bytes(), MapFlags::ANY)?;
        Ok(ring)
    }
}

impl Watch {
    /// Passes on the event of every syscall that has returned. Makes no syscall if there is none.
    pub fn drain(&mut self, mut each: impl FnMut(Event)) {
        self.ring.drain(|record| match decode(record) {
            Some(event) => each(event),
            None => self.malformed += 1,
        });
    }

    /// How many events were dropped so far, plus one for each task that there was no room to
    /// follow. Makes no syscall.
    pub fn lost(&self) -> u64 {
        self.claim.probes.slots.lost(self.claim.ticket) + self.malformed
    }

    /// Has the next event wake whoever waits on the descriptor, once. Makes no syscall.
    ///
    /// Call this, then [`drain`](Self::drain), then wait if that gave nothing: in that order no
    /// event is left waiting.
    pub fn wake_on_next(&self) {
        self.claim.probes.slots.request_wake(self.claim.ticket);
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Self { probes, ticket } = self;
        probes.slots.revoke(*ticket);
        if ticket.slot != slots::FIRST {
            // Deleting waits for the probes that may have seen the old generation. It fails only
            // if the slot never got its ring, and then no task had the ticket.
            let _ = probes.rings.delete(&ticket.slot.to_ne_bytes());
            probes.slots.recycle(*ticket);
        }
    }
}

pub(crate) fn map(object: &Object, name: &'static str) -> Result<MapHandle, Cause> {
    let map = object.maps().find(|map| map.name() == name).ok_or(Cause::NoMap(name))?;
    MapHandle::try_from(&map).map_err(Cause::Map)
}

/// A pidfd, or ECHILD for a process that is not ours to watch.
pub(crate) fn open_child(pid: u32) -> io::Result<OwnedFd> {
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(rustix::io::Errno::SRCH)?;
    let child = pidfd_open(pid, PidfdFlags::empty())?;
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    waitid(WaitId::PidFd(child.as_fd()), peek)?;
    Ok(child)
}
