//! The files that belong to a database, whoever made them.

use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::places::with_suffix;

/// SQLite's three, and DuckDB's.
const JOURNALS: [&str; 4] = ["-journal", "-wal", "-shm", ".wal"];

/// A new or an encrypted database has only its name to go by.
const EXTENSIONS: [&str; 7] = ["db", "db3", "s3db", "sqlite", "sqlite3", "duckdb", "ddb"];

/// The journals that `file` has or may come to have. They hold committed rows, so a database is
/// not whole without them.
pub fn journals(file: &Path) -> Vec<PathBuf> {
    let by_name =
        file.extension().is_some_and(|it| EXTENSIONS.iter().any(|db| it.eq_ignore_ascii_case(db)));
    if !by_name && !has_header(file) {
        return Vec::new();
    }
    let journals = JOURNALS.iter().map(|suffix| with_suffix(file, suffix));
    journals.filter(|path| path.symlink_metadata().ok().is_none_or(|it| it.is_file())).collect()
}

fn has_header(file: &Path) -> bool {
    let mut header = [0; 16];
    let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW | libc::O_NOCTTY;
    let open = || OpenOptions::new().read(true).custom_flags(flags).open(file);
    // Opening a FIFO or a device, or reading the kernel's files, can have effects.
    file.metadata().is_ok_and(|it| it.is_file() && it.len() >= 512)
        && !file.starts_with("/proc")
        && open().and_then(|mut file| file.read_exact(&mut header)).is_ok()
        && (header == *b"SQLite format 3\0" || header[8..12] == *b"DUCK")
}
