//! Makes the maps that one tree has for itself, and finds the shared ones.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::thread;

use libbpf_rs::libbpf_sys::bpf_map_create_opts;
use libbpf_rs::{MapCore, MapFlags, MapHandle, MapType, Object};

use crate::error::Cause;

pub fn named(object: &Object, name: &'static str) -> Result<MapHandle, Cause> {
    let map = object.maps().find(|map| map.name() == name).ok_or(Cause::NoMap(name))?;
    MapHandle::try_from(&map).map_err(Cause::Map)
}

/// `sizes` are the key's, the value's, and the number of entries.
pub fn create(kind: MapType, sizes: [usize; 3], map_flags: u32) -> Result<MapHandle, Cause> {
    let sz = size_of::<bpf_map_create_opts>() as _;
    let [key, value, entries] = sizes.map(|size| size as u32);
    let options = bpf_map_create_opts { sz, map_flags, ..Default::default() };
    MapHandle::create(kind, Some("mcpbox_tree"), key, value, entries, &options).map_err(Cause::Map)
}

/// Puts each map at `index` in its table. When this returns, every program that was running has
/// ended: each update waits for that, so they are made side by side.
pub fn install<'a>(
    index: u32,
    pairs: impl Iterator<Item = (&'a MapHandle, &'a MapHandle)>,
) -> Result<(), Cause> {
    thread::scope(|scope| {
        let updates = pairs.map(|(table, map)| {
            let (key, fd) = (index.to_ne_bytes(), map.as_fd().as_raw_fd().to_ne_bytes());
            thread::Builder::new()
                .spawn_scoped(scope, move || table.update(&key, &fd, MapFlags::ANY))
        });
        for update in updates.collect::<Result<Vec<_>, _>>().map_err(Cause::Memory)? {
            update.join().map_err(|_| Cause::Full)?.map_err(Cause::Map)?;
        }
        Ok(())
    })
}

pub fn copies<const N: usize>(maps: [BorrowedFd<'_>; N]) -> Result<[OwnedFd; N], Cause> {
    let copies = maps.iter().map(BorrowedFd::try_clone_to_owned);
    let copies = copies.collect::<Result<Vec<_>, _>>().map_err(Cause::Memory)?;
    copies.try_into().map_err(|_| Cause::Full)
}
