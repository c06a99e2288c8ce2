//! Work that every run needs, done on another core while the run is set up.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, channel};

use mcpbox_policy::files::protected_paths;

use crate::inspect::scan;
use crate::paths::{self, Snapshot};
use crate::redact;
use crate::sandbox::runtime::Runtime;

pub struct HeadStart(Receiver<Snapshot>);

impl HeadStart {
    /// Comes after the engine's trials and the daemon's answers, which would queue behind it.
    pub fn begin(homes: Vec<PathBuf>) -> Self {
        let (done, snapshot) = channel();
        // Without the thread, each thing is done when it is needed.
        let _ = std::thread::Builder::new().name("head start".into()).spawn(move || {
            let mut disk = Snapshot::default();
            for home in homes.iter().filter_map(|home| paths::resolve(home)) {
                let paths = protected_paths(&home, &Default::default());
                paths.iter().for_each(|(path, ..)| drop(disk.resolve(path)));
            }
            let _ = done.send(disk);
            redact::prepare();
            scan::prepare();
        });
        Self(snapshot)
    }

    /// Has most of the paths that the run's grants name.
    pub fn snapshot(self, runtime: &Runtime) -> Snapshot {
        let mut disk = Snapshot::default();
        runtime.read.iter().chain(&runtime.quiet).for_each(|path| drop(disk.resolve(path)));
        disk.take_in(self.0.recv().unwrap_or_default());
        disk
    }
}
