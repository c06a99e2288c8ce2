//! Decides which steps install or refresh a package. The caller runs them.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use mcpbox_egress::proxy::settings::ProxySettings;

use super::super::command::Command;
use super::super::{Error, Invocation, Private, environment, system};
use super::cache::{Need, Slot, failed};
use super::memory::Memory;
use super::step::{self, Install, Reach, Stage, Step};
use super::{Package, Plan};

/// Each source package may take a few rounds of downloading and building.
const MAX_FAILURES: usize = 60;

pub struct Installation {
    package: Package,
    command: Command,
    private: Private,
    slot: Slot,
    memory: Memory,
    is_gated: bool,
    is_refresh: bool,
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
    pub fn due(inv: &Invocation, private: &Private, is_gated: bool) -> Result<Option<Self>, Error> {
        let Plan { command, package: Some(package), .. } = Plan::of(inv)? else { return Ok(None) };
        let (slot, memory) = (Slot::open(private, &package.0.request())?, Memory::of(private));
        let need = package.need(&slot, &command);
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
            is_gated,
            is_refresh: need != Need::Install,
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

    pub fn needs_registry(&self) -> bool {
        !self.package.0.is_local()
    }

    /// Such as `pkg@1 with npm`.
    pub fn what(&self) -> String {
        let is_python = self.stages.front() == Some(&Stage::DownloadPython);
        format!("{}{}", if is_python { "a Python for " } else { "" }, self.package.0.what())
    }

    /// Sets up the next step, in an empty temporary folder. The launcher's lock must be held.
    pub fn prepare(&self) -> Result<Option<Install>, Error> {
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
        self.prepared(stage).map(Some)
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
            is_gated: self.is_gated,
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
        Install { runtime, registries: Vec::new(), reach, read_only: Vec::new(), proxy }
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
        let more = if !has_succeeded {
            let words = output.split_whitespace().filter(|word| !word.contains("/.tmp"));
            let output = Vec::from_iter(words).join(" ");
            let repeats = self.failures.iter().filter(|earlier| **earlier == output).count();
            let failure = Failure { stage: &stage, output: &output, repeats };
            let remedy = launcher.remedy(&failure, &self.command);
            self.failures.push(output);
            remedy.filter(|_| self.failures.len() < MAX_FAILURES)
        } else if stage.is_download() {
            let fresh = self.slot.finished_attempt()?;
            let is_known = self.old().is_some_and(|old| self.is_same(&old, &fresh));
            let stages = launcher.after_download(&fresh, &self.command);
            Some(if is_known { Vec::new() } else { stages })
        } else {
            Some(Vec::new())
        };
        let Some(more) = more else { return Ok(false) };
        self.stages = more.into_iter().chain(self.stages.drain(..)).collect();
        Ok(true)
    }

    /// Puts the installation to use, once no step is left.
    pub fn finish(self) -> Result<(), Error> {
        let fresh = self.slot.finished_attempt()?;
        match (self.package.0.entry_point(&fresh, &self.command), self.old()) {
            (Err(error), None) => Err(error),
            (Err(_), Some(_)) => self.slot.keep_current(),
            (Ok(_), Some(old)) if self.is_same(&old, &fresh) => self.slot.keep_current(),
            (Ok(_), _) => self.slot.adopt_attempt(),
        }?;
        self.package.0.remember(&self.command, &self.memory)
    }

    fn old(&self) -> Option<PathBuf> {
        self.slot.current().filter(|old| self.package.is_usable(old, &self.command))
    }

    fn is_same(&self, old: &Path, fresh: &Path) -> bool {
        let launcher = &self.package.0;
        let contents = launcher.contents(old);
        !launcher.is_local() && contents.is_some() && contents == launcher.contents(fresh)
    }
}
