//! Works out what a call, or the client's roots, hold.
//!
//! That resolves paths that the model chose, and a path may lead into a mount that never answers.
//! So a run leaves it to a [`Worker`], and waits only so long.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::Result;
use mcpbox_decide::files::FileRules;
use mcpbox_decide::{Clock, Held, Rules};
use mcpbox_policy::Scope;
use mcpbox_sandbox::paths;

use super::home::LinkedHome;
use super::projects::Projects;
use super::timed::{Roots, Timed};
use super::{Grants, arguments};

/// Further roots are refused.
const MAX_ROOTS: usize = 256;
pub const RESOLVE_LIMIT: Duration = Duration::from_secs(5);
/// A thread that waits for a mount cannot be stopped, so each is left behind.
const MAX_THREADS: usize = 32;

pub struct Granter {
    pub(super) timed: Timed,
    pub(super) projects: Projects,
    home: Option<LinkedHome>,
    rules: Arc<Rules>,
}

#[derive(Default)]
pub struct OverRoots {
    pub roots: Roots,
    /// Those that count for nothing: the home, and the folders above it.
    pub too_wide: Vec<PathBuf>,
    pub held: Held,
}

impl Grants {
    /// `start` makes a sandbox of the rules, start-up's grants and the markers, and gives its clock.
    pub fn start<T>(
        self,
        start: impl FnOnce(Rules, Held, PathBuf) -> Result<(T, Arc<Clock>)>,
    ) -> Result<(T, Granter)> {
        let Self { rules, timed, markers, projects, home, .. } = self;
        let (started, clock) =
            start(rules, timed.outside_calls(&Scope::Startup, &Roots::default()), markers)?;
        Ok((started, Granter { timed, projects, home, rules: clock.rules() }))
    }
}

impl Granter {
    pub fn for_call(&self, tool: &str, arguments: &str, roots: &Roots) -> Held {
        if let Some(home) = &self.home {
            home.refresh();
        }
        let mut held = self.timed.for_call(tool, arguments, roots);
        self.guard_leases(&mut held);
        held.leases.extend(self.named_files(arguments, &roots.paths));
        held
    }

    pub fn for_roots(&self, uris: &[String], server_asked: bool) -> OverRoots {
        let roots = uris.iter().filter_map(|uri| arguments::path(uri, &self.timed.home));
        let roots = roots.filter(|root| root.is_absolute()).take(MAX_ROOTS);
        // Clients give the home when no folder is open, which is no choice of the user's.
        let home = paths::resolve(&self.timed.home).unwrap_or_default();
        let (too_wide, paths): (Vec<_>, Vec<_>) =
            roots.filter_map(|root| paths::resolve(&root)).partition(|root| home.starts_with(root));
        let roots = Roots { paths, server_asked };
        let mut held = self.timed.outside_calls(&Scope::Server, &roots);
        self.guard_leases(&mut held);
        OverRoots { roots, too_wide, held }
    }

    pub(super) fn files(&self) -> &FileRules {
        &self.rules.files
    }
}

type Job<S> = Box<dyn FnOnce(&S) + Send>;

/// Runs jobs on a thread, and takes another when one is stuck.
pub struct Worker<S = Granter> {
    shared: Arc<S>,
    jobs: Option<Sender<Job<S>>>,
}

pub struct Pending<T>(Receiver<T>);

impl<S: Send + Sync + 'static> Worker<S> {
    pub fn new(shared: S) -> Self {
        Self { shared: Arc::new(shared), jobs: None }
    }

    pub fn begin<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&S) -> T + Send + 'static,
    ) -> Pending<T> {
        if self.jobs.is_none() && Arc::strong_count(&self.shared) <= MAX_THREADS {
            let ((jobs, queue), shared) = (mpsc::channel::<Job<S>>(), self.shared.clone());
            let work = move || queue.into_iter().for_each(|job| job(&shared));
            self.jobs =
                std::thread::Builder::new().name("paths".into()).spawn(work).ok().map(|_| jobs);
        }
        let (done, outcome) = mpsc::sync_channel(1);
        if let Some(jobs) = &self.jobs {
            let _ = jobs.send(Box::new(move |shared| drop(done.send(job(shared)))));
        }
        Pending(outcome)
    }

    pub fn wait<T>(&mut self, Pending(outcome): Pending<T>, limit: Duration) -> Option<T> {
        outcome.recv_timeout(limit).inspect_err(|_| self.jobs = None).ok()
    }
}

#[test]
fn a_job_that_is_stuck_holds_up_no_other() {
    let (mut worker, (release, stuck)) = (Worker::new(7), mpsc::channel::<()>());
    let first = worker.begin(move |_| stuck.recv());
    assert_eq!(worker.wait(first, Duration::from_millis(1)), None);
    let second = worker.begin(|shared| *shared);
    assert_eq!(worker.wait(second, Duration::MAX), Some(7));
    drop(release);
}
