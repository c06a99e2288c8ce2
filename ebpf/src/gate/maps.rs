//! The gate's maps for one tree at a time.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use libbpf_rs::libbpf_sys::BPF_F_MMAPABLE;
use libbpf_rs::{ErrorKind, MapCore, MapFlags, MapHandle, MapType};

use super::Attached;
use super::layout::{GENERATION, IDENTITY_WORDS, MAX_MADE, REFUSALS_BYTES, TREE_SIZE};
use crate::error::{Cause, Error};
use crate::mapping::{Mapping, page_size};
use crate::maps;

/// Whoever has had its [`descriptors`](Self::descriptors) can rule every tree that it ever admits.
pub struct GateMaps {
    place: Place,
    maps: [MapHandle; 3],
    header: Mapping,
}

/// Gives its index back when dropped. The next gate_maps there replaces the maps.
struct Place {
    gate: Arc<Attached>,
    index: u32,
}

impl GateMaps {
    pub(super) fn new(gate: Arc<Attached>) -> Result<Self, Error> {
        let index = gate.free_indexes.lock().pop().ok_or(Cause::Full)?;
        let place = Place { gate, index };
        let maps = [
            maps::create(MapType::Array, [4, TREE_SIZE * 8, 1], BPF_F_MMAPABLE)?,
            maps::create(MapType::LruHash, [IDENTITY_WORDS * 8, 1, MAX_MADE], 0)?,
            maps::create(MapType::RingBuf, [0, 0, REFUSALS_BYTES], 0)?,
        ];
        maps::install(index, place.gate.tables.iter().zip(&maps))?;
        let header = Mapping::writable(maps[0].as_fd(), 0, page_size()).map_err(Cause::Memory)?;
        Ok(Self { place, maps, header })
    }

    /// For [`Confined::from_descriptors`](super::Confined::from_descriptors).
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 3] {
        self.maps.each_ref().map(AsFd::as_fd)
    }

    /// Refuses this process everything until its rules are written, and gives their generation.
    pub fn admit(&self, pidfd: BorrowedFd<'_>) -> Result<u64, Error> {
        let Place { gate, index } = &self.place;
        let generation = gate.generations.fetch_add(1, SeqCst);
        // `struct member`.
        let member = [u64::from(*index), generation, 0, 0, 0, 0, 0].map(u64::to_ne_bytes).concat();
        match gate.members.update(&pidfd.as_raw_fd().to_ne_bytes(), &member, MapFlags::NO_EXIST) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(Cause::Confined.into()),
            outcome => Ok(outcome.map(|()| generation).map_err(Cause::Map)?),
        }
    }

    /// Refuses everything to what is left of its tree.
    pub fn shut(&self) {
        self.header.words()[GENERATION].store(0, SeqCst);
    }
}

impl Drop for GateMaps {
    fn drop(&mut self) {
        self.shut();
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.gate.free_indexes.lock().push(self.index);
    }
}
