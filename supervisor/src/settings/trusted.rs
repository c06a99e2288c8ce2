//! The one check on every file that decides what mcpbox runs or allows.

use std::fs::OpenOptions;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

/// Reads at most one byte past `limit`, from a file that strangers cannot have written.
pub fn read_trusted(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    // Opening a FIFO would otherwise wait for a writer.
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = OpenOptions::new().read(true).custom_flags(flags).open(path)?;
    let metadata = file.metadata()?;
    let refuse = |reason: &str| Err(io::Error::other(reason));
    if metadata.is_dir() {
        return refuse("it is a folder");
    }
    if !metadata.is_file() {
        return refuse("it is not a regular file");
    }
    if metadata.mode() & libc::S_IWOTH != 0 {
        return refuse("every user can change it (`chmod o-w` stops that)");
    }
    if ![0, nix::unistd::geteuid().as_raw()].contains(&metadata.uid()) {
        let owner = metadata.uid();
        return refuse(&format!("it belongs to user {owner}, and must belong to you or to root"));
    }
    let mut bytes = Vec::new();
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
