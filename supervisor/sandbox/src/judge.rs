//! Judges operations on files: the grant clock, with the disk's word on who made an object.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mcpbox_decide::files::Access;
use mcpbox_decide::{Clock, Held, Holder, Judgement, Mirror, Op, Rules};
use nix::time::{ClockId, clock_gettime};

use crate::TaintFile;
use crate::made::{Claims, Made, Object};

/// Nanoseconds on the clock that the probes use.
pub fn now() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

pub struct Judge {
    pub clock: Arc<Clock>,
    pub made: Made,
}

/// One path that an operation needs.
#[derive(Clone, Copy)]
pub struct Need<'a> {
    pub path: &'a Path,
    pub access: Access,
    pub object: Object<'a>,
}

impl Judge {
    pub fn new(
        rules: Rules,
        markers: PathBuf,
        mirror: Option<Arc<dyn Mirror>>,
        taint: Arc<TaintFile>,
    ) -> Self {
        let made = Made::new(markers);
        // This also drops the markers of files that are gone.
        made.inherited();
        Self { clock: Arc::new(Clock::new(rules, now, mirror, taint)), made }
    }

    pub fn grant(&self, holder: Holder, held: Held) {
        self.clock.grant(holder, held, || self.made.inherited());
    }

    /// Judges an operation as of `time`, or else now.
    pub fn objects<'a>(&'a self, needs: &[Need<'a>], time: Option<u64>) -> (Judgement, Claims<'a>) {
        let paths: Vec<_> = needs.iter().map(|need| (need.path, need.access)).collect();
        let has_made = |index: usize, name: &Path| {
            self.made.owns(name, needs[index].path, needs[index].object)
        };
        let (judgement, paths) = self.clock.judge_files(&paths, time, has_made);
        (judgement, Claims { made: &self.made, paths })
    }

    /// The same for a path alone. Another object may be there by the time of the operation, so a
    /// gate may act on this only where Landlock holds that operation too.
    pub fn path(&self, path: &Path, access: Access) -> Judgement {
        self.objects(&[Need { path, access, object: Object::Unseen }], None).0
    }
}

/// Whether a rename or link of `path` needs [`Access::Place`] at its new name.
pub fn moves_folder_or_link(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir() || metadata.is_symlink())
}

/// What an open with these flags does. `creates` is set when the file was not there before.
pub fn classify_open(flags: i32, creates: bool, folder: bool) -> (Op, Access) {
    if creates {
        (Op::Create, Access::Write)
    } else if flags & libc::O_ACCMODE != libc::O_RDONLY || flags & libc::O_TRUNC != 0 {
        (Op::Write, Access::Write)
    } else {
        (Op::Read, if folder { Access::List } else { Access::Read })
    }
}
