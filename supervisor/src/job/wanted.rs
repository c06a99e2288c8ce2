//! What a job's options asked for, and nothing in the job turned out to be.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mcpbox_records::jobs::{self, Note};

use crate::report;

pub(super) struct Wanted {
    pub expected: Vec<String>,
    pub patterns: Vec<String>,
    /// The files in `--policy-dir`.
    pub policies: Vec<PathBuf>,
}

impl Wanted {
    pub fn unmet(&self, state: &Path, id: &str) -> Result<Vec<Note>> {
        let job = jobs::read(state, id)?.context("the job's record was removed")?;
        let logged = report::servers_of(state, id)?;
        let ran = job.joined.iter().filter(|server| logged.contains(&server.id));
        let names: BTreeSet<_> = ran.flat_map(|server| &server.names).collect();
        let real = |path: &PathBuf| path.canonicalize().unwrap_or_else(|_| path.clone());
        let used: BTreeSet<_> = job.joined.iter().flat_map(|it| &it.policies).map(real).collect();

        let missing = self.expected.iter().filter(|name| !names.contains(name));
        let patterns = self.patterns.iter().filter(|pattern| !job.matched.contains(*pattern));
        let policies = self.policies.iter().filter(|path| !used.contains(&real(path)));
        let unmatched = (patterns.map(|pattern| format!("--server {pattern}")))
            .chain(policies.map(|path| format!("the policy {}", path.display())))
            .map(|what| Note::Warning(format!("{what} matched no server")));
        Ok(missing.cloned().map(Note::Missing).chain(unmatched).collect())
    }
}
