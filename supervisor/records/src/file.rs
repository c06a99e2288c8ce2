//! The file of one run: whole lines only, with room kept for the records that close it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::resource::{Resource, getrlimit};

use super::room::Room;
use super::store;

/// Holds a `lost` record for each reason and the longest `run_end`.
pub const RESERVE: u64 = 32 << 10;
const ALLOCATION_STEP: u64 = 64 << 10;

pub struct LogFile {
    file: File,
    len: u64,
    allocated: u64,
    limit: u64,
    limit_name: &'static str,
    room: Room,
    /// Evicting did not help the last time, so more of it would only lose logs.
    is_refused: bool,
}

impl LogFile {
    pub fn new(file: File, max_size: u64, room: Room) -> io::Result<Self> {
        file.lock()?;
        let (process_limit, _) = getrlimit(Resource::RLIMIT_FSIZE)?;
        let (limit, limit_name) = if process_limit < max_size {
            (process_limit, "this process's file size limit")
        } else {
            (max_size, "max_run_size")
        };
        let mut log =
            Self { file, len: 0, allocated: 0, limit, limit_name, room, is_refused: false };
        log.check_limit(RESERVE)?;
        log.grow(RESERVE, 0)?;
        Ok(log)
    }

    /// Makes sure that `bytes` more can be written.
    pub fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        let end = self.len + bytes;
        self.check_limit(end)?;
        if end <= self.allocated {
            return Ok(());
        }
        self.grow(end, ALLOCATION_STEP)
    }

    /// Allocates up to `end`, and `ahead` more if it can.
    fn grow(&mut self, end: u64, ahead: u64) -> io::Result<()> {
        let (lacking, may_evict) = (end - self.allocated, !self.is_refused);
        if may_evict {
            self.room.keep(lacking + ahead);
        }
        let mut outcome =
            self.allocate((end + ahead).min(self.limit)).or_else(|_| self.allocate(end));
        if outcome.is_err() && may_evict {
            self.room.free_after_refusal(lacking);
            outcome = self.allocate(end);
        }
        self.is_refused = outcome.is_err();
        outcome
    }

    pub fn is_at(&self, path: &Path) -> bool {
        store::is_at(&self.file, path)
    }

    fn check_limit(&self, end: u64) -> io::Result<()> {
        if end <= self.limit {
            return Ok(());
        }
        let message = format!("it reached {} ({} bytes)", self.limit_name, self.limit);
        Err(io::Error::new(io::ErrorKind::FileTooLarge, message))
    }

    fn allocate(&mut self, end: u64) -> io::Result<()> {
        let (start, len) = (self.allocated as i64, (end - self.allocated) as i64);
        match fallocate(&self.file, FallocateFlags::FALLOC_FL_KEEP_SIZE, start, len) {
            Err(full @ (Errno::ENOSPC | Errno::EDQUOT)) => return Err(full.into()),
            // Where room cannot be reserved, a full disk shows as a failed write.
            _ => self.allocated = end,
        }
        Ok(())
    }

    pub fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        if let Err(error) = self.file.write_all_at(lines, self.len) {
            self.release_spare_room();
            return Err(error);
        }
        self.len += lines.len() as u64;
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.release_spare_room();
        self.file.sync_data()
    }

    fn release_spare_room(&mut self) {
        let _ = self.file.set_len(self.len);
        self.allocated = self.len;
    }
}

impl Drop for LogFile {
    /// Closing would not be enough while a forked child still has a copy of the descriptor.
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}
