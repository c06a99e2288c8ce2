//! Memory shared with the kernel.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicU64;

pub use rustix::param::page_size;

/// Part of a BPF map, seen only as atomic words because the probes write to it at any time.
pub struct Mapping {
    start: *mut libc::c_void,
    len: usize,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: it is reached only through atomics.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn writable(map: BorrowedFd, offset: usize, len: usize) -> io::Result<Self> {
        Self::new(map, offset, len, libc::PROT_READ | libc::PROT_WRITE)
    }

    /// Its words allow only relaxed loads.
    pub fn read_only(map: BorrowedFd, offset: usize, len: usize) -> io::Result<Self> {
        Self::new(map, offset, len, libc::PROT_READ)
    }

    fn new(map: BorrowedFd, offset: usize, len: usize, access: i32) -> io::Result<Self> {
        let (anywhere, offset) = (std::ptr::null_mut(), offset as libc::off_t);
        // SAFETY: the kernel picks the address, so no memory in use is replaced.
        let start =
            unsafe { libc::mmap(anywhere, len, access, libc::MAP_SHARED, map.as_raw_fd(), offset) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { start, len })
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: `len` bytes from the page-aligned `start` stay mapped as long as `self` lives,
        // and atomics are valid with any bits and may change behind a shared reference.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.len / 8) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and no borrow of it outlives `self`.
        unsafe { libc::munmap(self.start, self.len) };
    }
}
