//! A server's taint, as a file that all of its runs have open. It is set once it is not empty.
//!
//! Each send asks the file, and not a copy in memory, so no run can send after another has read.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use mcpbox_decide::{Observation, Op, Taint};
use parking_lot::Mutex;

#[derive(Default)]
pub struct TaintFile {
    /// Without one, nothing is stored.
    file: Option<File>,
    /// Set only once the file is.
    is_known: AtomicBool,
    news: Mutex<Option<String>>,
}

impl TaintFile {
    /// The broker's threads may be another user's, so it is opened for them. The sandbox must not be
    /// able to reach it.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        options.write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        options.open(path).map(Self::of)
    }

    pub fn of(file: File) -> Self {
        Self { file: Some(file), ..Self::default() }
    }

    pub fn file(&self) -> Option<&File> {
        self.file.as_ref()
    }

    /// `cause` follows the word "it", as in "it read /a". The first one stays.
    pub fn set_because(&self, cause: String) -> io::Result<()> {
        let mut news = self.news.lock();
        if self.is_set() {
            return Ok(());
        }
        if let Some(file) = &self.file {
            file.write_all_at(cause.as_bytes(), 0)?;
            // The private home may reach the disk with what was read, so this must be there first.
            file.sync_data()?;
        }
        self.is_known.store(true, SeqCst);
        *news = Some(cause);
        Ok(())
    }

    /// The cause, once, if it was this run that set it.
    pub fn take_news(&self) -> Option<String> {
        self.news.lock().take()
    }
}

impl Taint for TaintFile {
    fn is_set(&self) -> bool {
        let is_stored = |file: &File| !file.metadata().is_ok_and(|stored| stored.len() == 0);
        let is_set = self.is_known.load(SeqCst) || self.file.as_ref().is_some_and(is_stored);
        self.is_known.fetch_or(is_set, SeqCst);
        is_set
    }

    fn set(&self, cause: &Observation) -> bool {
        let did = match cause.op {
            Op::Connect | Op::Send => "connected to",
            Op::Listen => "listened on",
            _ => "opened",
        };
        self.set_because(format!("{did} {}", cause.target.display())).is_ok()
    }
}
