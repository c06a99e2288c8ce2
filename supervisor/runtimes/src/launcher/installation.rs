//! Decides which steps install or refresh a package. The caller runs them.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use mcpbox_base::settings::UpdateSettings;
use mcpbox_base::text::age;
use mcpbox_egress::proxy::settings::ProxySettings;

use super::super::command::Command;
use super::super::inventory::Inventory;
use super::super::{Error, Invocation, Private, environment, files, system};
use super::cache::{Need, Slot, Waiting, failed};
use super::memory::Memory;
use super::step::{self, Cutoff, Install, Reach, Stage, Step};
use super::{Package, Plan};

/// Each source package may take a few rounds of downloading and building.
const MAX_FAILURES: usize = 60;

/// Why a package is looked at.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occasion {
    /// Only what the server cannot start without is installed.
    Start,
    /// The daily look for an update.
    Background,
    /// The user has asked for an update, which then waits for their word.
    Asked,
    /// The same, of any age.
    AskedNow,
}

#[derive(Clone, Copy)]
pub struct Terms {
    pub occasion: Occasion,
    pub settings: UpdateSettings,
    pub is_gated: bool,
}

pub struct Installation {
    package: Package,
    command: Command,
    private: Private,
    slot: Slot,
    memory: Memory,
    terms: Terms,
    is_refresh: bool,
    cutoff: Option<Cutoff>,
    /// The step that was prepared last had the cutoff.
    is_aged: bool,
    /// Nothing met the cutoff, so it was dropped. The release is young, or has no date.
    missed: Option<Timestamp>,
    published: Option<Timestamp>,
    /// Set once it is known that the download is not to be used, to what then waits for the user.
    ended_early: Option<Option<Waiting>>,
    /// The first is the one that runs.
    stages: VecDeque<Stage>,
    failures: Vec<String>,
}

/// How a step failed.
pub struct Failure<'a> {
    pub stage: &'a Stage,
    /// With single spaces between its words, since launchers wrap their lines.
    pub output: &'a str,
    /// How often a step has failed with this very output before.
    pub repeats: usize,
}

impl Installation {
    /// What has to be done before the server can start, if anything. It changes nothing.
    pub fn due(inv: &Invocation, private: &Private, terms: Terms) -> Result<Option<Self>, Error> {
        let Plan { command, package: Some(package), .. } = Plan::of(inv)? else { return Ok(None) };
        let (slot, memory) = (Slot::open(private, &package.0.request())?, Memory::of(private));
        let need = match (package.need(&slot, &command), terms.occasion) {
            (Need::Install, _) => Need::Install,
            (need, Occasion::Start) if package.0.is_local() => need,
            _ if package.0.is_local() || package.0.is_pinned() => Need::Nothing,
            (_, Occasion::Start) => Need::Nothing,
            (need, Occasion::Background) => need,
            (_, Occasion::Asked | Occasion::AskedNow) => Need::Refresh,
        };
        let UpdateSettings { min_age, is_for_private, .. } = terms.settings;
        let is_aged =
            !package.0.is_pinned() && terms.occasion != Occasion::AskedNow && !min_age.is_zero();
        let time = Timestamp::now().checked_sub(min_age).unwrap_or(Timestamp::UNIX_EPOCH);
        let time = Timestamp::from_second(time.as_second().max(0)).unwrap_or(time);
        let first = match package.answer(&command, &memory)? {
            None => Stage::Ask,
            Some(answer) if package.0.own_copy(&answer, &command).is_some() => return Ok(None),
            Some(_) if need == Need::Nothing => return Ok(None),
            Some(_) => Stage::Download,
        };
        Ok(Some(Self {
            package,
            command,
            private: private.clone(),
            slot,
            memory,
            terms,
            is_refresh: need != Need::Install,
            cutoff: is_aged.then_some(Cutoff { time, is_for_private }),
            is_aged: false,
            missed: None,
            published: None,
            ended_early: None,
            stages: [first].into(),
            failures: Vec::new(),
        }))
    }

    /// Whether it only asks the launcher, after which another may be due.
    pub fn is_question(&self) -> bool {
        self.stages.front() == Some(&Stage::Ask)
    }

    /// Whether there is an installed copy, which runs if this fails.
    pub fn is_refresh(&self) -> bool {
        self.is_refresh
    }

    /// Whether the next step prints only an answer for mcpbox.
    pub fn is_silent(&self) -> bool {
        matches!(self.stages.front(), Some(Stage::Ask | Stage::Date(_)))
    }

    /// What has been downloaded, once nothing is left but to run its code or to put it to use.
    pub fn downloaded(&self) -> Option<Inventory> {
        let is_due = self.stages.front().is_none_or(|stage| !stage.has_credentials());
        let tree =
            self.slot.finished_attempt().ok().filter(|_| is_due && self.ended_early.is_none());
        Some(self.package.0.inventory(&tree?)).filter(|it| it.own().is_some())
    }

    /// Gives up, and leaves the next try for later.
    pub fn abandon(&self) {
        if self.is_refresh && self.needs_registry() {
            self.slot.postpone_refresh();
        }
    }

    pub fn needs_registry(&self) -> bool {
        !self.package.0.is_local()
    }

    /// Such as `pkg@1 with npm`.
    pub fn what(&self) -> String {
        let is_python = self.stages.front() == Some(&Stage::DownloadPython);
        format!("{}{}", if is_python { "a Python for " } else { "" }, self.package.0.what())
    }

    /// Sets up the next step, in an empty temporary folder. The launcher's lock must be held.
    pub fn prepare(&mut self) -> Result<Option<Install>, Error> {
        let Some(stage) = self.stages.front() else { return Ok(None) };
        let (launcher, tree) = (&self.package.0, self.slot.attempt());
        if stage.is_download() || matches!(stage, Stage::Build { .. }) {
            step::remove(&tree).map_err(failed(&tree))?;
        }
        let is_seeded = stage.is_download() && self.is_refresh && !launcher.is_local();
        if let Some(lock) = launcher.lock_file().filter(|_| is_seeded) {
            self.slot.seed(lock)?;
        }
        if *stage == Stage::Download && !self.is_refresh && self.failures.is_empty() {
            launcher.copy_downloads(&self.command, self.slot.cache());
        }
        let install = self.prepared(stage)?;
        self.is_aged = install.is_aged;
        Ok(Some(install))
    }

    /// What a download would be given, to see its hosts.
    pub fn as_download(&self) -> Result<Install, Error> {
        self.prepared(&Stage::Download)
    }

    fn prepared(&self, stage: &Stage) -> Result<Install, Error> {
        let (launcher, tree) = (&self.package.0, self.slot.attempt());
        let mut step = Step {
            stage,
            command: &self.command,
            cache: self.slot.cache(),
            tree: &tree,
            tmp: &self.private.tmp,
            answer: &self.package.answer(&self.command, &self.memory)?.unwrap_or_default(),
            memory: &self.memory,
            is_refresh: self.is_refresh,
            is_gated: self.terms.is_gated,
            cutoff: self.cutoff,
            install: self.blank(stage),
        };
        launcher.prepare(&mut step)?;
        let mut install = step.install;
        if install.reach == Reach::Nothing || launcher.is_offline(&self.command) {
            (install.reach, install.registries) = (Reach::Nothing, Vec::new());
        }
        install.runtime = install.runtime.tidied();
        Ok(install)
    }

    fn blank(&self, stage: &Stage) -> Install {
        let Self { command, private, .. } = self;
        let mut runtime = system::runtime();
        // What the command assigns is meant for the server, and may be its secret.
        let bare = Command { assigned: Default::default(), ..command.clone() };
        // In a lasting home, a script could leave settings for a later step that has credentials.
        runtime.env = environment::base(&bare, &private.tmp.join("home"), &private.tmp);
        environment::add_certificates(command, &mut runtime);
        runtime.exec.extend(system::build_tools());
        runtime.cwd = private.tmp.clone();
        let reach = match stage {
            Stage::Ask | Stage::Compile => Reach::Nothing,
            _ if stage.has_credentials() => Reach::Public,
            _ => Reach::Policy,
        };
        let proxy = ProxySettings::from_variables(|name| command.text_variable(name));
        Install {
            runtime,
            registries: Vec::new(),
            reach,
            read_only: Vec::new(),
            closed: self.slot.others(),
            is_aged: false,
            proxy,
        }
    }

    /// Takes the outcome of the prepared step. Returns whether to go on.
    pub fn ended(&mut self, has_succeeded: bool, output: &str) -> Result<bool, Error> {
        let Some(stage) = self.stages.pop_front() else { return Ok(false) };
        let launcher = &self.package.0;
        if stage == Stage::Ask {
            let answer = launcher.read_answer(has_succeeded, output, &self.private.tmp);
            let Some((key, answer)) = self.package.question(&self.command).zip(answer) else {
                return Ok(false);
            };
            return self.memory.keep(&key, answer).map(|()| true);
        }
        let more = if let Stage::Date(_) = stage {
            self.dated(has_succeeded, output)
        } else if !has_succeeded {
            let words = output.split_whitespace().filter(|word| !word.contains("/.tmp"));
            let output = Vec::from_iter(words).join(" ");
            let repeats = self.failures.iter().filter(|earlier| **earlier == output).count();
            let failure = Failure { stage: &stage, output: &output, repeats };
            let mut remedy = launcher.remedy(&failure, &self.command);
            if remedy.is_none() && self.is_aged && launcher.finds_no_release(&output) {
                self.missed = self.cutoff.take().map(|cutoff| cutoff.time);
                remedy = Some(vec![stage]);
            }
            self.failures.push(output);
            remedy.filter(|_| self.failures.len() < MAX_FAILURES)
        } else if stage.is_download() {
            let fresh = self.slot.finished_attempt()?;
            let stages = launcher.after_download(&fresh, &self.command);
            Some(self.consider(&fresh).into_iter().chain(stages).collect())
        } else if matches!(stage, Stage::Build { .. }) {
            Some(Vec::from_iter(self.consider(&self.slot.finished_attempt()?)))
        } else {
            Some(Vec::new())
        };
        let Some(more) = more else { return Ok(false) };
        self.stages = more.into_iter().chain(self.stages.drain(..)).collect();
        let is_unasked =
            self.terms.occasion == Occasion::Background && !self.terms.settings.is_auto;
        if is_unasked
            && self.is_refresh
            && self.stages.front().is_none_or(|it| !it.has_credentials())
        {
            self.ended_early.get_or_insert(Some(self.waiting(None)));
        }
        if self.ended_early.is_some() {
            self.stages.clear();
        }
        Ok(true)
    }

    /// Ends an update that brings nothing to take. Gives the stage that finds its date, if that matters.
    fn consider(&mut self, fresh: &Path) -> Option<Stage> {
        let launcher = &self.package.0;
        if launcher.is_local() {
            return None;
        }
        let is_background = self.terms.occasion == Occasion::Background;
        let failed = self.slot.updates().failed.filter(|_| is_background).map(|it| it.contents);
        let has_failed = failed.is_some() && failed == self.package.fingerprint(fresh);
        if self.old().is_some_and(|old| has_failed || !self.is_newer(&old, fresh)) {
            self.ended_early = Some(None);
        }
        let is_asked = matches!(self.terms.occasion, Occasion::Asked | Occasion::AskedNow);
        let matters =
            (self.missed.is_some() || is_asked) && self.package.0.subject().package.is_some();
        launcher.inventory(fresh).own().filter(|_| matters).map(Stage::Date)
    }

    fn dated(&mut self, has_succeeded: bool, output: &str) -> Option<Vec<Stage>> {
        let mut words = output.split(|it: char| it.is_whitespace() || ",'\"".contains(it));
        self.published = words.find_map(|word| word.parse().ok()).filter(|_| has_succeeded);
        if let Some(cutoff) = self.missed.filter(|_| self.is_refresh) {
            // Without an answer, a young release would pass for one that has no date.
            has_succeeded.then_some(())?;
            if self.published > Some(cutoff) {
                self.ended_early = Some(None);
            }
        }
        Some(Vec::new())
    }

    fn waiting(&self, tree: Option<String>) -> Waiting {
        let own = self.package.0.inventory(&self.slot.attempt()).own();
        let version = own.map(|release| release.version).unwrap_or_default();
        Waiting { version, published: self.published.and_then(|it| it.try_into().ok()), tree }
    }

    /// Puts the installation to use, once no step is left. Gives what the user should hear.
    pub fn finish(&self) -> Result<Option<String>, Error> {
        if let Some(waiting) = &self.ended_early {
            return self.slot.keep_current(waiting.clone()).map(|()| None);
        }
        let fresh = self.slot.finished_attempt()?;
        let is_asked = matches!(self.terms.occasion, Occasion::Asked | Occasion::AskedNow);
        match (self.package.0.entry_point(&fresh, &self.command), self.old()) {
            (Err(error), _) => Err(error),
            (Ok(_), Some(old)) if !self.is_newer(&old, &fresh) => self.slot.keep_current(None),
            (Ok(_), Some(_)) if is_asked => {
                self.slot.keep_current(Some(self.waiting(Some(files::name(&fresh).into()))))
            }
            (Ok(_), _) => self.slot.adopt(&fresh),
        }?;
        // A folder of the user's is installed at each start, and has no release to go back to.
        if self.package.0.is_local() {
            Slot::open(&self.private, &self.package.0.request())?.prove();
        }
        self.package.0.remember(&self.command, &self.memory)?;
        let note = |published: Timestamp| {
            format!(
                "{} has no releases that are {} old, so it has younger ones: its own is {} old",
                self.what(),
                age(self.terms.settings.min_age),
                age(Timestamp::now().duration_since(published).unsigned_abs()),
            )
        };
        Ok(self.missed.and(self.published).filter(|_| !self.is_refresh).map(note))
    }

    fn old(&self) -> Option<PathBuf> {
        self.slot.current().filter(|old| self.package.is_usable(old, &self.command))
    }

    /// A registry may hold back a release that is installed already, which is no reason to lose it.
    fn is_newer(&self, old: &Path, fresh: &Path) -> bool {
        let (launcher, fingerprint) = (&self.package.0, self.package.fingerprint(old));
        if launcher.is_local() || fingerprint.is_none() {
            return true;
        }
        let [before, after] = [old, fresh].map(|tree| launcher.inventory(tree));
        let is_behind = || {
            let (before, after) = (before.all(), after.all());
            let mut added = after.iter().filter(|it| !before.contains(it));
            added.any(|new| {
                let mut dropped = before.iter().filter(|it| !after.contains(it));
                dropped.any(|old| new.release.compare(&old.release) == Some(Ordering::Less))
            })
        };
        match after.own().zip(before.own()).and_then(|(new, old)| new.compare(&old)) {
            Some(Ordering::Less) => false,
            Some(Ordering::Greater) => true,
            _ => fingerprint != self.package.fingerprint(fresh) && !is_behind(),
        }
    }
}
