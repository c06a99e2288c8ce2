//! Reads a BPF ring buffer.
//!
//! libbpf's reader maps the data twice so that no record wraps, which doubles the resident memory.
//! This one maps it once and copies each record out.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering, fence};

use libbpf_rs::libbpf_sys::{BPF_RINGBUF_BUSY_BIT, BPF_RINGBUF_DISCARD_BIT};

use crate::mapping::{Mapping, page_size};

pub struct Ring {
    map: OwnedFd,
    /// One page, which starts with the reader's position.
    consumer: Mapping,
    /// One page, which starts with the writers' position, and then the data.
    producer: Mapping,
    record: Vec<u8>,
}

impl Ring {
    /// What the ring holds already is an earlier reader's, and is skipped.
    pub fn new(map: OwnedFd, size: usize) -> io::Result<Self> {
        let consumer = Mapping::writable(map.as_fd(), 0, page_size())?;
        let producer = Mapping::read_only(map.as_fd(), page_size(), page_size() + size)?;
        consumer.words()[0].store(acquire(&producer.words()[0]), Ordering::Release);
        Ok(Self { map, consumer, producer, record: Vec::new() })
    }

    /// Passes on every record begun before this call. Later ones wait, so a flood cannot hold it.
    pub fn drain(&mut self, mut each: impl FnMut(&[u8])) {
        let consumed = &self.consumer.words()[0];
        let data = &self.producer.words()[page_size() / 8..];
        let word = |position: u64| &data[(position / 8) as usize & (data.len() - 1)];
        let end = acquire(&self.producer.words()[0]);
        let mut position = consumed.load(Ordering::Relaxed);
        while position < end {
            let header = acquire(word(position)) as u32;
            if header & BPF_RINGBUF_BUSY_BIT != 0 {
                // A probe is copying it in. Finished records may lie behind it, so wait.
                std::thread::yield_now();
                continue;
            }
            let len = header & !BPF_RINGBUF_DISCARD_BIT;
            let next = position + 8 + u64::from(len).next_multiple_of(8);
            self.record.clear();
            for at in (position + 8..next).step_by(8) {
                self.record.extend_from_slice(&word(at).load(Ordering::Relaxed).to_ne_bytes());
            }
            position = next;
            consumed.store(position, Ordering::Release);
            if header & BPF_RINGBUF_DISCARD_BIT == 0 {
                each(&self.record[..len as usize]);
            }
        }
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}

/// An acquiring load that Rust allows on read-only memory.
fn acquire(word: &AtomicU64) -> u64 {
    let value = word.load(Ordering::Relaxed);
    fence(Ordering::Acquire);
    value
}
