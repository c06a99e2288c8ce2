//! Runs a job, and confines the servers that it starts.

mod catch;
mod imports;
mod member;
mod registration;
mod select;
mod signals;
pub mod stand_in;
mod wanted;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use caps::{CapSet, Capability};
use mcpbox_base::dirs::{Dirs, state_folder};
use mcpbox_base::settings::Settings;
use mcpbox_base::text::{plural, printable};
use mcpbox_decide::Mode;
use mcpbox_inspect::pins::portable::Portable;
use mcpbox_records::jobs::{self, Folder, Job, Note, Pinning, Unconfined};
use mcpbox_tracer::{Failure, Inherited};
use nix::unistd::Pid;

use crate::clients::detect::Detector;
use crate::policy_file::Frozen;
use crate::report::{self, Format, Summary};
use catch::Catcher;
pub use member::{Membership, label};
use member::{TERMS, Terms};
use select::{Selection, Selector};
use wanted::Wanted;

const JOB: &str = "MCPBOX_JOB";

pub struct Options {
    pub command: Vec<OsString>,
    pub policy_dir: Option<PathBuf>,
    pub servers: Vec<String>,
    pub expected: Vec<String>,
    pub pins: Option<PathBuf>,
    pub new_pins: NewPins,
    pub report: Option<PathBuf>,
    pub mode: Option<Mode>,
}

/// What a job makes of a definition that is not in its pins.
#[derive(Clone, Copy, PartialEq)]
pub enum NewPins {
    /// A new tool is pinned.
    Add,
    /// A new tool counts as a change, and the file stays as it is.
    Refuse,
    /// A changed tool is pinned too.
    Update,
}

impl Options {
    fn pinning(&self) -> Pinning {
        let pins = self.pins.as_deref().unwrap_or("pins.json".as_ref());
        let policies =
            self.policy_dir.iter().map(|folder| ["--policy-dir".as_ref(), folder.as_ref()]);
        let servers = self.servers.iter().map(|pattern| ["--server", pattern].map(OsStr::new));
        let expected = self.expected.iter().map(|name| ["--expect", name].map(OsStr::new));
        let pairs = [["mcpbox", "guard"].map(OsStr::new)].into_iter().chain(policies);
        let last = [["--pins".as_ref(), pins.as_ref()], ["--update-pins", "--"].map(OsStr::new)];
        let words = pairs.chain(servers).chain(expected).chain(last).flatten();
        // A command that has been masked, cut or escaped would do something else.
        let shown = masked(&self.command);
        let is_whole =
            self.command.iter().map(|it| it.to_str()).eq(shown.iter().map(|it| Some(&**it)))
                && shown.iter().all(|word| printable(word) == **word);
        let job = if is_whole { shown } else { vec!["JOB".into()] };
        Pinning {
            has_file: self.pins.is_some(),
            is_required: self.new_pins == NewPins::Refuse,
            update: words.map(|word| word.to_string_lossy().into_owned()).chain(job).collect(),
        }
    }
}

/// A job that is ready to start: whatever it cannot change has been read.
pub struct Guard {
    command: Vec<OsString>,
    dirs: Dirs,
    selector: Selector,
    wanted: Wanted,
    folder: Folder,
    job: Job,
    pins: Option<Portable>,
    new_pins: NewPins,
    report: Option<PathBuf>,
}

pub struct Outcome {
    pub status: i32,
    pub summary: Option<Summary>,
    /// The expected servers that did not run.
    pub missing: Vec<String>,
    /// What could not be done after the job.
    pub errors: Vec<anyhow::Error>,
}

impl Guard {
    pub fn prepare(options: Options) -> Result<Self> {
        let (mut dirs, pinning, new_pins) =
            (Dirs::from_env()?, options.pinning(), options.new_pins);
        let cwd = std::env::current_dir().context("cannot find the working directory")?;
        let absolute = |path: Option<PathBuf>| path.map(path::absolute).transpose();
        let (policy_dir, report) = (absolute(options.policy_dir)?, absolute(options.report)?);
        let policies = Frozen::read(&dirs, policy_dir.as_deref())?;
        let pins = absolute(options.pins)?.map(Portable::read).transpose()?;
        if let Some(pins) = pins.as_ref().filter(|_| new_pins == NewPins::Refuse) {
            ensure!(
                pins.path.exists(),
                "--fail-on changed has nothing to compare with, since there is no {}. Run the job \
                 once with --update-pins, read that file, and commit it",
                pins.path.display()
            );
        }
        let is_the_jobs = |file: &Path| file.parent() == policy_dir.as_deref();
        let own = policies.files().filter(|(_, file)| is_the_jobs(file));
        let wanted = Wanted {
            expected: options.expected,
            patterns: options.servers,
            policies: own.map(|(_, file)| file.into()).collect(),
        };
        // An installed policy is often named after a client's entry, as a tool of the job may be.
        let selecting =
            policies.files().filter(|(name, file)| is_the_jobs(file) || name.contains('.'));
        let selection = Selection {
            patterns: wanted.patterns.clone(),
            names: selecting.map(|(name, _)| name.into()).chain(wanted.expected.clone()).collect(),
            input: select::input_of(std::process::id().cast_signed()),
        };
        let selector = Selector::new(Detector::load(&dirs, &cwd)?, selection.clone(), &cwd)?;
        if let Some(report) = &report {
            ensure!(
                !report.is_dir(),
                "--report needs a file, and {} is a folder",
                report.display()
            );
        }
        dirs.state = state_folder(&dirs.state)?;
        jobs::remove_older(&dirs.state, Settings::load(&dirs)?.log.max_age);

        let job = Job {
            id: ulid::Ulid::generate().to_string(),
            command: masked(&options.command),
            cwd: cwd.to_string_lossy().into_owned(),
            started: jiff::Timestamp::now(),
            status: None,
            pinning,
            warnings: Vec::new(),
            unconfined: Vec::new(),
            joined: Vec::new(),
            matched: BTreeSet::new(),
            missing: Vec::new(),
        };
        let folder = Folder::create(&dirs.state, &job.id)?;
        pins.iter()
            .filter(|_| new_pins != NewPins::Update)
            .try_for_each(|it| it.lend(&folder.0))?;
        let protected = [policy_dir, pins.as_ref().map(|pins| pins.path.clone()), report.clone()];
        // A stream such as /dev/stdout is another file in each process.
        let protected = protected.into_iter().flatten().filter(|it| !it.starts_with("/dev"));
        let (home, config, has_pins) = (dirs.home.clone(), dirs.config.clone(), pins.is_some());
        let protected = protected.collect();
        let is_audit = options.mode.map(|mode| mode == Mode::Audit);
        let terms = Terms { home, config, cwd, policies, selection, has_pins, protected, is_audit };
        folder.write(TERMS, &terms)?;
        folder.remember(&job)?;
        let command = options.command;
        Ok(Self { command, dirs, selector, wanted, folder, job, pins, new_pins, report })
    }

    /// Runs the job to its end. `say` is for what the user should know at once.
    pub fn run(mut self, say: &dyn Fn(&str)) -> Result<Outcome> {
        let status = match self.start(say)? {
            Ok((job, tracer)) => {
                let (exit, lost_tracer) = signals::wait(job, tracer)?;
                if lost_tracer {
                    let warning = "the tracer was killed, and the job's processes with it";
                    self.folder.note(&Note::Warning(warning.into()))?;
                }
                exit.status()
            }
            Err(error) => {
                say(&format!("cannot run {}: {error}", self.command[0].to_string_lossy()));
                if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
            }
        };
        self.job.status = Some(status);
        Ok(self.finish(status, say))
    }

    /// Gives the job's process and the tracer's, or why the job's command cannot be run.
    fn start(&self, say: &dyn Fn(&str)) -> Result<io::Result<(Pid, Option<Pid>)>> {
        let mcpbox = std::env::current_exe().context("cannot find mcpbox itself")?;
        let variables =
            [(JOB, self.job.id.as_ref()), ("MCPBOX_STATE_DIR", self.dirs.state.as_ref())];
        let inherited = Inherited::take(&signals::caught())?;
        let command = || {
            let mut command = Command::new(&self.command[0]);
            inherited.pass_to(&mut command).args(&self.command[1..]).envs(variables);
            command
        };
        let may_trace_all = caps::has_cap(None, CapSet::Effective, Capability::CAP_SYS_PTRACE);
        let catcher = Catcher {
            selector: &self.selector,
            folder: &self.folder,
            home: &self.dirs.home,
            mcpbox: &mcpbox,
            variables,
            keeps_privileges: may_trace_all.unwrap_or(false),
        };
        let refusal = match mcpbox_tracer::start(command(), &catcher) {
            Ok((job, tracer)) => return Ok(Ok((job, Some(tracer)))),
            Err(Failure::CannotRun(error)) => return Ok(Err(error)),
            Err(Failure::CannotTrace(refusal)) => refusal,
        };
        let reason = format!(
            "tracing is refused here ({refusal}), so servers are caught only by stand-ins on PATH. \
             One that is started by its path, through /bin/sh or with another PATH slips past"
        );
        say(&reason);
        let any = Unconfined { server: "*".into(), command: Vec::new(), reason };
        self.folder.note(&Note::Unconfined(any))?;
        let path = stand_in::install(&self.folder, &mcpbox, &self.selector, &self.dirs)?;
        let job = command().env("PATH", path).spawn();
        Ok(job.map(|job| (Pid::from_raw(job.id().cast_signed()), None)))
    }

    /// Each step is tried, whatever became of the one before.
    fn finish(self, status: i32, say: &dyn Fn(&str)) -> Outcome {
        let Self { dirs, wanted, folder, job, pins, new_pins, report, .. } = self;
        let warnings = registration::wait(&folder).into_iter();
        let mut steps: Vec<_> = warnings.map(|it| folder.note(&Note::Warning(it))).collect();
        steps.push(folder.remember(&job));
        let unmet = wanted.unmet(&dirs.state, &job.id).map_err(|it| steps.push(Err(it)));
        let mut missing = Vec::new();
        for note in unmet.unwrap_or_default() {
            steps.push(folder.note(&note));
            if let Note::Missing(server) = note {
                missing.push(server);
            }
        }
        if let Some(pins) = pins.filter(|_| new_pins != NewPins::Refuse) {
            let path = pins.path.display().to_string();
            match pins.take_back(&folder.0, new_pins == NewPins::Update) {
                Ok(0) => {}
                Ok(added) => {
                    say(&format!("wrote {} to {path}: review and commit it", plural(added, "pin")))
                }
                Err(error) if new_pins == NewPins::Update => steps.push(Err(error)),
                // The pins that were there have done their work, as in a read-only checkout.
                Err(error) => steps.push(folder.note(&Note::Warning(format!("{error:#}")))),
            }
        }
        steps.extend(report.map(|path| {
            write_report(&dirs.state, &job.id, &path)
                .with_context(|| format!("cannot write {}", path.display()))
        }));
        let summary = Summary::of_job(&dirs.state, &job.id).map_err(|it| steps.push(Err(it))).ok();
        let errors = steps.into_iter().filter_map(Result::err).collect();
        Outcome { status, summary, missing, errors }
    }
}

fn write_report(state: &Path, job: &str, path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    report::write(state, &report::of_job(job), Format::of_file(path), &mut File::create(path)?)
}

fn masked(words: &[OsString]) -> Vec<String> {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    mcpbox_records::masked_command(&words)
}
