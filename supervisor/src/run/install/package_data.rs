//! When a run looks after the files that its server writes beside its code.

use std::cell::RefCell;

use anyhow::Result;
use mcpbox_base::stderr::say_lines;
use mcpbox_runtimes::launcher::PackageData;

use super::super::Run;

#[derive(Default)]
pub struct PackageFiles(RefCell<Option<PackageData>>);

impl PackageFiles {
    /// Before the server starts, and before its grants look for those files.
    pub fn bring(&self, run: &Run) -> Result<Vec<String>> {
        // A rollback may have changed the installation since the last instance.
        let mut held = self.0.borrow_mut();
        *held = PackageData::open(&run.setup.invocation, &run.folders.paths)?;
        let Some(data) = held.as_ref() else { return Ok(Vec::new()) };
        let mut notes = data.settle()?;
        notes.extend(data.reminder());
        Ok(notes)
    }

    /// After a call, for a server of another version that is running too.
    pub fn share(&self) {
        self.0.borrow().as_ref().map(PackageData::share).into_iter().for_each(tell);
    }

    /// Once the server has ended, since its next start may be without mcpbox.
    pub fn put_away(&self) {
        self.0.borrow().as_ref().map(PackageData::settle).into_iter().for_each(tell);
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
