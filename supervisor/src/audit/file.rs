//! The file of one run: whole lines only, with room kept for the records that close it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::resource::{Resource, getrlimit};

/// Holds a `lost` record for each reason and the longest `run_end`.
pub const RESERVE: u64 = 32 << 10;
const ALLOCATION_STEP: u64 = 256 << 10;

pub struct LogFile {
    file: File,
    len: u64,
    allocated: u64,
    limit: u64,
    limit_name: &'static str,
}

impl LogFile {
    pub fn new(file: File, max_size: u64) -> io::Result<Self> {
        file.lock()?;
        let (process_limit, _) = getrlimit(Resource::RLIMIT_FSIZE)?;
        let (limit, limit_name) = if process_limit < max_size {
            (process_limit, "this process's file size limit")
        } else {
            (max_size, "max_run_size")
        };
        let mut log = Self { file, len: 0, allocated: 0, limit, limit_name };
        log.check_limit(RESERVE)?;
        log.allocate(RESERVE)?;
        Ok(log)
    }

    /// Makes sure that `bytes` more can be written.
    pub fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        let end = self.len + bytes;
        self.check_limit(end)?;
        if end <= self.allocated {
            return Ok(());
        }
        self.allocate((end + ALLOCATION_STEP).min(self.limit)).or_else(|_| self.allocate(end))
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
