//! A run's part in updates: it has one looked for in the background, and undoes one that fails to start.

use std::cell::Cell;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::Result;
use mcpbox_base::dirs::own_program;
use mcpbox_base::stderr::say;
use mcpbox_runtimes::inventory::Inventory;
use mcpbox_runtimes::launcher::{Occasion, Releases};

use super::journal::Journal;
use super::{Run, install};
use crate::control::DESCRIPTOR_VARIABLE;

#[derive(Default)]
pub struct Updates {
    /// This run's own command, as one that only updates. It is a process of its own, so that it
    /// can outlast a short run.
    updater: Cell<Option<Command>>,
    has_rolled_back: Cell<bool>,
}

impl Updates {
    /// It must come before a key on the command line is blanked.
    pub fn in_background() -> Self {
        let mut command = Command::new(own_program());
        command.args(["exec", "--update=background"]).args(std::env::args_os().skip(2));
        command.env_remove(DESCRIPTOR_VARIABLE).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        Self { updater: Some(command).into(), ..Self::default() }
    }
}

impl Run {
    pub(super) fn releases(&self) -> Option<Releases> {
        let is_own = self.engine.is_native() && !self.folders.paths.is_trial;
        is_own.then(|| Releases::open(&self.setup.invocation, &self.folders.paths).ok()?)?
    }

    pub(super) fn has_started(&self) {
        self.updates.has_rolled_back.set(false);
        self.releases().inspect(|releases| releases.prove());
        self.look_for_update();
    }

    /// Once a run, and only if a look is due.
    pub(super) fn look_for_update(&self) {
        let is_due = |_: &Command| install::needed(self, Occasion::Background).unwrap_or(false);
        let Some(mut updater) =
            self.updates.updater.take().filter(|it| self.releases().is_some() && is_due(it))
        else {
            return;
        };
        let started = updater.spawn().and_then(|mut child| {
            std::thread::Builder::new().name("updater".into()).spawn(move || child.wait())
        });
        started.err().inspect(|error| say(format!("cannot look for an update: {error}")));
    }

    /// Gives whether an earlier version has taken the place of the one that failed.
    pub(super) fn failed_to_start(&self, journal: &mut Journal<'_>) -> bool {
        self.roll_back(journal).unwrap_or_else(|error| {
            say(format!("cannot roll the update back: {error:#}"));
            false
        })
    }

    fn roll_back(&self, journal: &mut Journal<'_>) -> Result<bool> {
        let was_blamed = self.updates.has_rolled_back.take();
        if !was_blamed && !self.releases().is_some_and(|it| it.is_unproven()) {
            return Ok(false);
        }
        let lock = self.folders.launcher_lock()?;
        lock.lock()?;
        let Some(releases) = self.releases() else { return Ok(false) };
        if was_blamed {
            say("the version before fails to start too, so the update will be taken again");
            return Ok(releases.forgive().map(|()| false)?);
        }
        // Another run may have done it while this waited for the lock.
        if !releases.is_unproven() {
            return Ok(true);
        }
        let Some(earlier) = releases.earlier() else { return Ok(false) };
        releases.roll_back(true)?;
        let version = |it: Inventory| it.own().map(|release| release.version).unwrap_or_default();
        let cause = format!(
            "the update to {} failed to start, so it was rolled back to {}",
            version(releases.current()),
            version(earlier)
        );
        journal.announce(&cause);
        journal.change("rollback", cause);
        self.updates.has_rolled_back.set(true);
        Ok(true)
    }
}
