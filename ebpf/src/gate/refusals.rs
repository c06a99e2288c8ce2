//! The objects that the gate has refused, as `probes/gate/report.h` reports them.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::event::{Event, Kind, Path, Presence};
use crate::ring::Ring;

/// More than the ring holds. Only those whose event was lost stay for long.
const MAX_WAITING: usize = 8192;

pub struct Refusals {
    ring: Ring,
    waiting: VecDeque<Refusal>,
}

struct Refusal {
    generation: u64,
    time_ns: u64,
    tid: u64,
    path: Option<PathBuf>,
}

impl Refusals {
    pub fn new(ring: Ring) -> Self {
        Self { ring, waiting: VecDeque::new() }
    }

    pub fn correct(&mut self, generation: u64, event: &mut Event) {
        self.ring.drain(|record| {
            if self.waiting.len() == MAX_WAITING {
                self.waiting.pop_front();
            }
            self.waiting.extend(decode(record));
        });
        // The thread's earlier events have taken theirs, so what is left is this syscall's.
        let is_own = |refusal: &Refusal| {
            (refusal.generation, refusal.tid) == (generation, event.tid.into())
                && refusal.time_ns <= event.time_ns
        };
        let mut last = None;
        while let Some(index) = self.waiting.iter().position(is_own) {
            last = self.waiting.remove(index);
        }
        let Some(refusal) = last.filter(|_| event.errno == libc::EACCES) else { return };
        match (only_path(&mut event.kind), refusal.path) {
            (Some(path), Some(base)) => {
                *path = Path { base, rest: None, truncated: false, presence: Presence::Linked };
            }
            (Some(path), None) => path.truncated = true,
            (None, _) => {}
        }
    }
}

fn only_path(kind: &mut Kind) -> Option<&mut Path> {
    match kind {
        Kind::Open { path, .. }
        | Kind::Create { path }
        | Kind::Symlink { path }
        | Kind::Truncate { path }
        | Kind::Delete { path }
        | Kind::Metadata { path, .. }
        | Kind::Exec { path } => Some(path),
        _ => None,
    }
}

fn decode(record: &[u8]) -> Option<Refusal> {
    let (header, names) = record.as_chunks().0.split_first_chunk()?;
    let [generation, time_ns, tid, has_path] = header.map(u64::from_le_bytes);
    let names = names.as_flattened().split(|byte| *byte == 0).filter(|name| !name.is_empty());
    let path = [OsStr::new("/")].into_iter().chain(names.map(OsStr::from_bytes));
    Some(Refusal { generation, time_ns, tid, path: (has_path != 0).then(|| path.collect()) })
}
