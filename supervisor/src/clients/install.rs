//! Wraps the servers in clients' config files, and unwraps them.

pub mod backup;
mod change;
pub mod checks;
mod data;
pub mod diff;
mod needs;
pub mod plan;
pub mod remote;
mod replace;
mod second;
mod splice;
pub mod verify;

use std::cell::OnceCell;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use mcpbox_base::dirs::Dirs;

use super::config::placeholders::Placeholders;
use super::config::places::{self, Place};
use super::config::tree::Document;
use super::config::wrapper::Wrapper;
use super::config::{self, entry, shown};
use backup::{Backup, Record};
use checks::Checks;
pub use needs::assignments;
use plan::{Disposition, Plan, Planner};
pub use verify::commands;

/// How often to start again when the client writes the file meanwhile.
const ATTEMPTS: usize = 5;

pub enum Direction {
    /// With the path of mcpbox to write.
    Install(String),
    Uninstall,
}

pub struct Installer {
    pub dirs: Dirs,
    pub direction: Direction,
    pub dry_run: bool,
    pub wraps_remote: bool,
    cwd: PathBuf,
    of_claude: OnceCell<Checks>,
}

/// What became of one file.
pub struct Done {
    pub before: Document,
    pub plan: Plan,
    pub copy: Option<PathBuf>,
}

impl Installer {
    pub fn new(dirs: Dirs, cwd: PathBuf, direction: Direction, dry_run: bool) -> Self {
        Self { dirs, direction, dry_run, wraps_remote: false, cwd, of_claude: OnceCell::new() }
    }

    /// The files that were named, or else those of the `clients`, or of every client.
    pub fn places(&self, clients: &[String], files: &[PathBuf]) -> Vec<Place> {
        let (home, cwd) = (&self.dirs.home, &self.cwd);
        let mut found = places::existing(home, cwd);
        if !files.is_empty() {
            let client = clients.first().map_or("", String::as_str);
            let place = |file: &PathBuf| {
                let file: PathBuf = cwd.join(file).components().collect();
                let known = found.iter().filter(|place| place.file == file);
                let known: Vec<_> = known.map(|it| Place { refusal: None, ..it.clone() }).collect();
                if known.is_empty() { vec![Place::of(client, file, home, cwd)] } else { known }
            };
            return places::without_repeats(files.iter().flat_map(place).collect());
        }
        if let Direction::Uninstall = self.direction {
            found.retain(|place| place.refusal.is_none());
            // Those of other projects, and those that `--config` named.
            for Record { file, client, wrapped, remote, .. } in Backup::records(&self.dirs.state) {
                let place = Place::of(&client, file.into(), home, cwd);
                found.extend(
                    Some(place).filter(|it| wrapped.len() + remote.len() > 0 && it.file.exists()),
                );
            }
        }
        found.retain(|place| clients.is_empty() || clients.iter().any(|it| it == place.client));
        places::without_repeats(found)
    }

    /// With the user's own entries as this run leaves them, also when it is a dry one.
    fn checks_of_claude(&self, mcpbox: &str) -> Checks {
        let (home, mut wrapped) = (&*self.dirs.home, Vec::new());
        let checks = Checks::read(home, &self.cwd);
        let places = places::existing(home, &self.cwd);
        for place in places.iter().filter(|place| place.file.ends_with(".claude.json")) {
            let document = config::read(&place.file).and_then(|it| config::parse(&place.file, it));
            let (Ok(document), Ok(real)) = (&document, place.file.canonicalize()) else { continue };
            let record = &Backup::of(&self.dirs.state, &real).record().unwrap_or_default();
            let planner = Planner { document, record, place, home, checks: &checks };
            let plan = planner.install(mcpbox, &second::names(document, place, &self.dirs));
            let entries = entry::all(plan.edited.as_ref().unwrap_or(document));
            wrapped.extend(entries.iter().filter(|it| it.project.is_none()).filter_map(|entry| {
                let words = &entry.launch.as_ref()?.words;
                let wrapper = words[..Wrapper::of(words)?.length].to_vec();
                Some((wrapper, config::describe(entry, place, home).command))
            }));
        }
        checks.with_wrapped(wrapped)
    }

    pub fn apply(&self, place: &Place) -> Result<Done> {
        let name = shown(&place.file);
        let real = place.file.canonicalize().with_context(|| format!("cannot read {name}"))?;
        let (backup, mut lock) = (Backup::of(&self.dirs.state, &real), None);
        let checks = match (&self.direction, place.client) {
            (Direction::Install(mcpbox), "claude-code") => {
                self.of_claude.get_or_init(|| self.checks_of_claude(mcpbox))
            }
            _ => &Checks::default(),
        };
        for _ in 0..=ATTEMPTS {
            let before = config::parse(&place.file, config::read(&place.file)?)?;
            let record = backup.record()?;
            let planner = Planner {
                document: &before,
                record: &record,
                place,
                home: &self.dirs.home,
                checks,
            };
            let mut plan = match &self.direction {
                Direction::Install(mcpbox) => {
                    planner.install(mcpbox, &second::names(&before, place, &self.dirs))
                }
                Direction::Uninstall => planner.uninstall(),
            };
            match &self.direction {
                Direction::Install(mcpbox) if self.wraps_remote && place.refusal.is_none() => {
                    remote::wrap(&mut plan, &before, mcpbox)
                }
                Direction::Install(_) => {}
                Direction::Uninstall => remote::unwrap(&mut plan, &before),
            }
            if self.dry_run || (plan.edited.is_none() && plan.record == record) {
                return Ok(Done { before, plan, copy: None });
            }
            // A run that changes nothing leaves no trace, so the first look was without the lock.
            if lock.is_none() {
                lock = Some(backup.lock()?);
                continue;
            }
            plan.record.file = real.to_string_lossy().into_owned();
            if !place.client.is_empty() {
                plan.record.client = place.client.into();
            }
            let mut copy = None;
            if let Some(edited) = &plan.edited {
                copy = Some(backup.copy(&real, &before.text)?);
                // Whenever this is interrupted, the record knows every entry that is wrapped.
                if let Direction::Install(_) = self.direction {
                    backup.save(&plan.record)?;
                }
                let replaced = replace::replace(&real, &before.text, &edited.text);
                if !matches!(replaced, Ok(true)) {
                    backup.save(&record)?;
                    replaced.with_context(|| format!("cannot write {name}"))?;
                    continue;
                }
            }
            backup.save(&plan.record)?;
            let entries = entry::all(&before);
            for outcome in
                plan.outcomes.iter_mut().filter(|it| it.disposition == Disposition::Unwrapped)
            {
                let entry = &entries[outcome.index];
                let placeholders = Placeholders::of(entry, place, &self.dirs.home);
                outcome.notes.extend(data::hand_back(entry, &placeholders, &self.dirs));
            }
            return Ok(Done { before, plan, copy });
        }
        bail!("{name} keeps changing: close its client, and try again")
    }
}

/// This program's absolute path. A link on `PATH` is preferred, since it outlasts an upgrade.
pub fn own_path() -> Result<String> {
    let real = env::current_exe().context("cannot find mcpbox itself")?;
    let is_own = |path: &Path| path.is_absolute() && path.canonicalize().is_ok_and(|it| it == real);
    let search = env::var_os("PATH").unwrap_or_default();
    let link = env::split_paths(&search).map(|it| it.join("mcpbox")).find(|path| is_own(path));
    let path = link.unwrap_or(real).into_os_string().into_string();
    path.ok().context("mcpbox's own path is not UTF-8, so no config can hold it: move mcpbox")
}
