//! Moves a server between the installations of its package: on to an update, or back.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::super::command::Command;
use super::super::inventory::Inventory;
use super::super::{Error, Invocation, Private};
use super::cache::{self, Failed, Slot};
use super::memory::Memory;
use super::{Package, Plan};

/// As they were when it was opened. Whoever changes them holds the launcher's lock from before that.
pub struct Releases {
    package: Package,
    command: Command,
    slot: Slot,
    current: PathBuf,
}

impl Releases {
    /// `None` unless mcpbox has installed what the command runs.
    pub fn open(inv: &Invocation, private: &Private) -> Result<Option<Self>, Error> {
        let Plan { command, package: Some(package), .. } = Plan::of(inv)? else { return Ok(None) };
        if !private.launcher.is_dir() {
            return Ok(None);
        }
        let answer = package.answer(&command, &Memory::of(private))?.unwrap_or_default();
        let slot = Slot::open(private, &package.0.request())?;
        let current = slot.current().filter(|_| package.0.own_copy(&answer, &command).is_none());
        Ok(current.map(|current| Self { package, command, slot, current }))
    }

    /// Whether its entry leaves the version to the registry.
    pub fn can_change(&self) -> bool {
        !self.package.0.is_pinned() && !self.package.0.is_local()
    }

    pub fn current(&self) -> Inventory {
        self.package.0.inventory(&self.current)
    }

    /// An update that is installed and not in use, and when it was published.
    pub fn waiting(&self) -> Option<(Inventory, Option<SystemTime>)> {
        let published = self.slot.updates().waiting?.published;
        Some((self.package.0.inventory(&self.slot.waiting_tree()?), published))
    }

    pub fn take_waiting(&self) -> Result<(), Error> {
        let gone = || Error::Launcher("the update no longer waits".into());
        self.slot.adopt(&self.slot.waiting_tree().ok_or_else(gone)?)
    }

    /// What a rollback would go to.
    pub fn earlier(&self) -> Option<Inventory> {
        self.earlier_tree().map(|tree| self.package.0.inventory(&tree))
    }

    fn earlier_tree(&self) -> Option<PathBuf> {
        let mut trees = self.slot.earlier().filter(|_| self.can_change());
        trees.find(|tree| self.package.is_usable(tree, &self.command))
    }

    /// After a failed start only that update is passed over. Otherwise all are, until one is asked for.
    pub fn roll_back(&self, has_failed: bool) -> Result<(), Error> {
        let none = || Error::Launcher("no earlier installation is kept".into());
        let failed = has_failed.then(|| Failed {
            version: self.current().own().map(|it| it.version).unwrap_or_default(),
            contents: self.package.fingerprint(&self.current).unwrap_or_default(),
        });
        self.slot.roll_back(&self.earlier_tree().ok_or_else(none)?, failed)
    }

    /// The update that failed to start was not at fault, and may be taken again.
    pub fn forgive(&self) -> Result<(), Error> {
        self.slot.forgive()
    }

    /// Whether the current installation is an update that has never started.
    pub fn is_unproven(&self) -> bool {
        self.slot.is_unproven()
    }

    pub fn prove(&self) {
        self.slot.prove();
    }
}

/// What keeps the server with this launcher cache from its updates, a line each.
pub fn update_notes(cache: &Path, id: &str) -> Vec<String> {
    let (updates, command) = (cache::latest_updates(cache), format!("`mcpbox update {id}`"));
    let waiting = updates.waiting.map(|it| match &*it.version {
        "" => format!("an update may be waiting, which takes a build to tell: {command}"),
        version => format!("an update to {version} waits for {command}"),
    });
    let held = updates.is_held.then(|| format!("it was rolled back, and stays so until {command}"));
    let failed =
        updates.failed.map(|it| format!("{} failed to start, and was rolled back", it.version));
    [waiting, held, failed].into_iter().flatten().collect()
}
