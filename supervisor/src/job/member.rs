//! What `exec` takes from the job that it runs in.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mcpbox_base::dirs::Dirs;
use mcpbox_decide::Mode;
use mcpbox_inspect::pins::{Pins, portable};
use mcpbox_records::jobs::{Folder, Joined, Note};
use mcpbox_runtimes::{Identity, Invocation};
use serde::{Deserialize, Serialize};

use super::registration::Registration;
use super::select::{self, Selection, Selector};
use super::stand_in;
use crate::clients::detect::Detector;
use crate::policy_file::{Flags, Frozen, Loaded};

pub(super) const TERMS: &str = "terms.json";

/// Fixed before the job starts.
#[derive(Serialize, Deserialize)]
pub(super) struct Terms {
    pub home: PathBuf,
    pub config: PathBuf,
    pub cwd: PathBuf,
    pub policies: Frozen,
    #[serde(default)]
    pub selection: Selection,
    pub has_pins: bool,
    /// No server may write these: the policy folder, the pins and the report.
    pub protected: Vec<PathBuf>,
    /// What `--mode` said, which beats a policy's mode and an entry's.
    pub is_audit: Option<bool>,
}

pub struct Membership {
    pub id: String,
    /// The job's, whatever environment a client passed on.
    pub dirs: Dirs,
    pub(super) folder: Folder,
    terms: Terms,
}

/// The job's name in the environment, which need not be one of `guard`'s.
pub fn label() -> Option<String> {
    env::var_os(super::JOB).filter(|job| !job.is_empty()).map(|job| job.to_string_lossy().into())
}

impl Membership {
    /// The tracer names the job in the environment. Without it, clients still pass on `PATH`.
    pub fn find(own: &Dirs) -> Result<Option<Self>> {
        let path = env::var_os("PATH").unwrap_or_default();
        let on_path = env::split_paths(&path).filter_map(|folder| stand_in::job_of(&folder));
        for (state, id) in label().map(|id| (own.state.clone(), id)).into_iter().chain(on_path) {
            let Some(folder) = Folder::of(&state, &id) else { continue };
            let terms = folder.read::<Terms>(TERMS).context(
                "cannot join the job, whose servers must start as the user who runs `mcpbox guard`",
            )?;
            if let Some(terms) = terms {
                let dirs = Dirs { home: terms.home.clone(), config: terms.config.clone(), state };
                return Ok(Some(Self { id, dirs, folder, terms }));
            }
        }
        Ok(None)
    }

    pub fn hide_stand_ins(&self, invocation: &mut Invocation) {
        if let Some(path) = invocation.env.get_mut(OsStr::new("PATH")) {
            *path = stand_in::without_stand_ins(path);
        }
    }

    pub(super) fn selector(&self, detector: Detector) -> Result<Selector> {
        Selector::new(detector, self.terms.selection.clone(), &self.terms.cwd)
    }

    pub fn register(&self, server: &str) -> Result<Registration> {
        Registration::begin(&self.folder, server)
    }

    pub fn has_policy(&self, name: &str) -> bool {
        self.terms.policies.has(name)
    }

    pub fn policy(&self, choice: Option<&str>, server: &Identity, flags: &Flags) -> Result<Loaded> {
        let policies = &self.terms.policies;
        let mode = self.terms.is_audit.map(|it| if it { Mode::Audit } else { Mode::Enforce });
        let flags = &Flags { mode: mode.or(flags.mode), ..flags.clone() };
        let names = select::names(server, &self.terms.cwd);
        let name = names.iter().find(|name| policies.has(name)).unwrap_or(&server.id);
        let mut loaded =
            policies.load(&self.dirs, choice, name, server.catalog.as_deref(), flags)?;
        let joined = Joined { id: server.id.clone(), names, policies: loaded.files.clone() };
        self.folder.note(&Note::Joined(joined))?;
        loaded.files.extend(self.terms.protected.iter().cloned());
        Ok(loaded)
    }

    /// `None` if the job has no pins file.
    pub fn pins(&self, server: &Identity) -> Option<Result<Pins>> {
        let file = server.file.as_deref().and_then(|file| {
            let inside = file.strip_prefix(&self.terms.cwd).ok().map(Path::as_os_str);
            Some(inside.or(file.file_name())?.to_string_lossy())
        });
        let name = file.as_deref().unwrap_or(&server.id);
        self.terms.has_pins.then(|| portable::open(&self.folder.0, name))
    }
}
