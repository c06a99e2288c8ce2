//! Keeps room on the state folder's disk, at the cost of old logs.

use std::path::{Path, PathBuf};

use mcpbox_base::settings::LogSettings;
use nix::sys::statvfs::statvfs;
use nix::unistd::geteuid;

use super::retention::{self, Space};
use super::store::Store;

/// Left free for a run's folders, pins and trust.
const SPARE: Space = Space { bytes: 128 << 10, files: 32 };

pub struct Room {
    state: PathBuf,
    server: String,
    settings: LogSettings,
}

/// For a launch, before anything else is written to the state folder.
pub fn make_room(state: &Path, server: &str, settings: &LogSettings) {
    Room::new(state, server, settings).keep(0);
}

impl Room {
    pub fn new(state: &Path, server: &str, settings: &LogSettings) -> Self {
        Self { state: state.into(), server: server.into(), settings: settings.clone() }
    }

    /// Evicts logs if the disk is short of `bytes` and some to spare.
    pub fn keep(&self, bytes: u64) {
        let Ok(disk) = statvfs(&self.state) else { return };
        let blocks = if geteuid().is_root() { disk.blocks_free() } else { disk.blocks_available() };
        // A file system that does not count one of these gives 0 for its total.
        let lack =
            |total, free, wanted: u64| if total > 0 { wanted.saturating_sub(free) } else { 0 };
        let free = blocks.saturating_mul(disk.fragment_size());
        self.free(Space {
            bytes: lack(disk.blocks(), free, bytes + SPARE.bytes),
            files: lack(disk.files(), disk.files_available(), SPARE.files),
        });
    }

    /// For a refusal that the disk's figures did not foretell, as under a quota.
    pub fn free_after_refusal(&self, bytes: u64) {
        self.free(Space { bytes: bytes + SPARE.bytes, files: 0 });
    }

    fn free(&self, space: Space) {
        if !space.is_none() {
            retention::free(&Store::new(&self.state), &self.settings, &self.server, space);
        }
    }
}
