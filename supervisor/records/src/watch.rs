//! Waits for logs to appear or grow.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};

use super::store::{self, LOG_SUFFIX, Store};

pub struct Watch<'a> {
    store: &'a Store,
    inotify: Inotify,
    /// `None` while the folder of logs does not exist.
    logs: Option<WatchDescriptor>,
}

#[derive(Default)]
pub struct Changes {
    /// Runs whose log appeared, grew or went.
    pub runs: BTreeSet<String>,
    /// Those of them whose writer is gone.
    pub closed: BTreeSet<String>,
}

impl<'a> Watch<'a> {
    pub fn new(store: &'a Store) -> Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC)
            .context("cannot watch for records (see the sysctl fs.inotify.max_user_instances)")?;
        let mut watch = Self { store, inotify, logs: None };
        watch.arm()?;
        Ok(watch)
    }

    /// Watches each folder on the way down, so that none can appear unseen.
    fn arm(&mut self) -> Result<()> {
        let appear = Flags::IN_CREATE | Flags::IN_MOVED_TO;
        let change = appear | Flags::IN_MODIFY | Flags::IN_CLOSE_WRITE | Flags::IN_DELETE;
        let logs = &self.store.logs;
        if !logs.exists() {
            let missing = logs.ancestors().take_while(|folder| !folder.exists()).count();
            let parents: Vec<_> = logs.ancestors().skip(1).take(missing.max(1)).collect();
            for parent in parents.into_iter().rev() {
                self.add(parent, appear)?;
            }
        }
        self.logs = self.add(logs, change | Flags::IN_MOVE_SELF)?;
        Ok(())
    }

    fn add(&self, folder: &Path, events: Flags) -> Result<Option<WatchDescriptor>> {
        match self.inotify.add_watch(folder, events) {
            Err(Errno::ENOENT) => Ok(None),
            added => added.map(Some).with_context(|| format!("cannot watch {}", folder.display())),
        }
    }

    /// Returns `None` once nobody reads `output` any more.
    pub fn wait(&mut self, output: BorrowedFd, limit: Option<Duration>) -> Result<Option<Changes>> {
        let timeout = limit.map_or(Ok(PollTimeout::NONE), PollTimeout::try_from)?;
        let mut ready = [
            PollFd::new(self.inotify.as_fd(), PollFlags::POLLIN),
            PollFd::new(output, PollFlags::empty()),
        ];
        let mut changes = Changes::default();
        match poll(&mut ready, timeout) {
            Ok(0) | Err(Errno::EINTR) => return Ok(Some(changes)),
            outcome => outcome?,
        };
        if ready[1].any() == Some(true) {
            return Ok(None);
        }
        let mut start_over = self.logs.is_none();
        for event in self.inotify.read_events()? {
            let lost_track = Flags::IN_Q_OVERFLOW | Flags::IN_IGNORED | Flags::IN_MOVE_SELF;
            start_over |= event.mask.intersects(lost_track);
            let name = event.name.filter(|_| Some(event.wd) == self.logs).unwrap_or_default();
            if let Some(run) = store::run_named(Path::new(&name), LOG_SUFFIX) {
                changes.runs.insert(run.to_owned());
                if event.mask.contains(Flags::IN_CLOSE_WRITE) {
                    changes.closed.insert(run.to_owned());
                }
            }
        }
        if start_over {
            self.arm()?;
            changes.runs.extend(self.store.runs()?);
        }
        Ok(Some(changes))
    }
}
