//! When a run looks after the files that its server writes beside its code.

use std::cell::OnceCell;

use anyhow::Result;
use mcpbox_base::stderr::say_lines;
use mcpbox_runtimes::launcher::PackageData;

use super::super::Run;

#[derive(Default)]
pub struct PackageFiles(OnceCell<PackageData>);

impl PackageFiles {
    /// Before the server starts, and before its grants look for those files.
    pub fn bring(&self, run: &Run) -> Result<Vec<String>> {
        let data = PackageData::open(&run.setup.invocation, &run.folders.paths)?;
        let Some(data) = data.map(|data| self.0.get_or_init(|| data)) else {
            return Ok(Vec::new());
        };
        let mut notes = data.settle()?;
        notes.extend(data.reminder());
        Ok(notes)
    }

    /// After a call, for a server of another version that is running too.
    pub fn share(&self) {
        self.0.get().map(PackageData::share).into_iter().for_each(tell);
    }

    /// Once the server has ended, since its next start may be without mcpbox.
    pub fn put_away(&self) {
        self.0.get().map(PackageData::settle).into_iter().for_each(tell);
    }
}

/// Once a new installation is in use.
pub(super) fn clear_up(run: &Run) -> Result<()> {
    if let Some(data) = PackageData::open(&run.setup.invocation, &run.folders.paths)? {
        tell(Ok(data.settle()?));
        data.prune();
    }
    Ok(())
}

fn tell(outcome: Result<Vec<String>>) {
    outcome.unwrap_or_else(|error| vec![format!("{error:#}")]).iter().for_each(say_lines);
}
