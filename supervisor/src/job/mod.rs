//! Runs a job, and confines the servers that it starts.

mod attendance;
mod catch;
mod member;
mod signals;
pub mod stand_in;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use caps::{CapSet, Capability};
use nix::unistd::Pid;

use crate::audit::jobs::{self, Folder, Job, Note, Unconfined};
use crate::clients::detect::Detector;
use crate::dirs::Dirs;
use crate::inspect::pins::portable::Portable;
use crate::policy_file::Frozen;
use crate::report::{self, Format, Summary};
use crate::sandbox::private::state_folder;
use crate::sandbox::trace::{self, Failure, Inherited};
use crate::settings::Settings;
use crate::text::plural;
use catch::Catcher;
pub use member::{Membership, label};
use member::{TERMS, Terms};

const JOB: &str = "MCPBOX_JOB";

pub struct Options {
    pub command: Vec<OsString>,
    pub policy_dir: Option<PathBuf>,
    pub pins: Option<PathBuf>,
    pub report: Option<PathBuf>,
}

/// A job that is ready to start: whatever it cannot change has been read.
pub struct Guard {
    command: Vec<OsString>,
    dirs: Dirs,
    detector: Detector,
    folder: Folder,
    job: Job,
    pins: Option<Portable>,
    report: Option<PathBuf>,
}

pub struct Outcome {
    pub status: i32,
    pub summary: Option<Summary>,
    /// What could not be done after the job.
    pub errors: Vec<anyhow::Error>,
}

impl Guard {
    pub fn prepare(options: Options) -> Result<Self> {
        let mut dirs = Dirs::from_env()?;
        let cwd = std::env::current_dir().context("cannot find the working directory")?;
        let absolute = |path: Option<PathBuf>| path.map(path::absolute).transpose();
        let (policy_dir, report) = (absolute(options.policy_dir)?, absolute(options.report)?);
        let policies = Frozen::read(&dirs, policy_dir.as_deref())?;
        let pins = absolute(options.pins)?.map(Portable::read).transpose()?;
        let detector = Detector::load(&dirs, &cwd)?;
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
            warnings: Vec::new(),
            unconfined: Vec::new(),
        };
        let folder = Folder::create(&dirs.state, &job.id)?;
        pins.iter().try_for_each(|pins| pins.lend(&folder.0))?;
        let protected = [policy_dir, pins.as_ref().map(|pins| pins.path.clone()), report.clone()];
        // A stream such as /dev/stdout is another file in each process.
        let protected = protected.into_iter().flatten().filter(|it| !it.starts_with("/dev"));
        let (home, config, has_pins) = (dirs.home.clone(), dirs.config.clone(), pins.is_some());
        let terms = Terms { home, config, cwd, policies, has_pins, protected: protected.collect() };
        folder.write(TERMS, &terms)?;
        folder.remember(&job)?;
        Ok(Self { command: options.command, dirs, detector, folder, job, pins, report })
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
            detector: &self.detector,
            folder: &self.folder,
            home: &self.dirs.home,
            mcpbox: &mcpbox,
            variables,
            keeps_privileges: may_trace_all.unwrap_or(false),
        };
        let refusal = match trace::start(command(), &catcher) {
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
        let path = stand_in::install(&self.folder, &mcpbox, &self.detector, &self.dirs)?;
        let job = command().env("PATH", path).spawn();
        Ok(job.map(|job| (Pid::from_raw(job.id().cast_signed()), None)))
    }

    /// Each step is tried, whatever became of the one before.
    fn finish(self, status: i32, say: &dyn Fn(&str)) -> Outcome {
        let Self { dirs, folder, job, pins, report, .. } = self;
        let warnings = attendance::wait(&folder).into_iter();
        let mut steps: Vec<_> = warnings.map(|it| folder.note(&Note::Warning(it))).collect();
        steps.push(folder.remember(&job));
        if let Some(pins) = pins {
            let path = pins.path.display().to_string();
            match pins.take_back(&folder.0) {
                Ok(0) => {}
                Ok(added) => {
                    say(&format!("pinned {} in {path}: commit it", plural(added, "new tool")))
                }
                // The pins that were there have done their work, as in a read-only checkout.
                Err(error) => steps.push(folder.note(&Note::Warning(format!("{error:#}")))),
            }
        }
        steps.extend(report.map(|path| {
            write_report(&dirs.state, &job.id, &path)
                .with_context(|| format!("cannot write {}", path.display()))
        }));
        let summary = Summary::of_job(&dirs.state, &job.id).map_err(|it| steps.push(Err(it))).ok();
        Outcome { status, summary, errors: steps.into_iter().filter_map(Result::err).collect() }
    }
}

fn write_report(state: &Path, job: &str, path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    report::write(state, job, Format::of_file(path), &mut File::create(path)?)
}

fn masked(words: &[OsString]) -> Vec<String> {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    crate::audit::masked_command(&words)
}
