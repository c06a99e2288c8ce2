//! What a server's runs leave for `allow` and `show`: how it was last started, and what it was denied.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use mcpbox_base::stderr::say;
use mcpbox_base::store::{Contents, Owner, StoreFile, VERSION};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Approval;

/// The oldest go first.
const MAX_PENDING: usize = 200;
const ID_BYTES: usize = 4;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ServerFile {
    v: u64,
    pub server: String,
    pub source: String,
    pub launch: Option<Launch>,
    pub pending: Vec<Pending>,
}

/// An `mcpbox exec` command. In a stored one, secrets are masked.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// Those after `exec`.
    pub words: Vec<String>,
    pub cwd: PathBuf,
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub id: String,
    /// What was denied, or the question about a call. Safe to print, line by line.
    pub what: String,
    pub remedy: Remedy,
    /// How many times it has cost trust.
    pub penalties: u32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    Grants {
        approvals: Vec<Approval>,
        /// Why only a person may allow it, if so.
        caution: Option<String>,
    },
    /// A link that the server wants opened in the user's browser.
    Open { url: String },
    /// A call that needs approval. It is known by a hash of its tool and arguments.
    Call { hash: String, is_approved: bool },
}

impl Contents for ServerFile {
    const FOLDER: &str = "servers";
    const MAX_BYTES: usize = 16 << 20;

    fn new(id: &str, source: &str) -> Self {
        Self {
            v: VERSION,
            server: id.into(),
            source: source.into(),
            launch: None,
            pending: Vec::new(),
        }
    }

    fn remedy(_: &str) -> String {
        "by deleting it".into()
    }

    fn is_sound(&self) -> bool {
        true
    }
}

impl ServerFile {
    /// Every server's, by its key. One that cannot be read is named and left out.
    pub fn all(state: &Path) -> Result<BTreeMap<String, Self>> {
        let read = |key: String| {
            let file = StoreFile::of(Owner { state, key: &key, id: "", source: "" }).read();
            Some((key, file.inspect_err(|error| say(format!("{error:#}"))).ok()?))
        };
        Ok(StoreFile::<Self>::keys(state)?.into_iter().filter_map(read).collect())
    }

    /// Writes only if `change` has changed something.
    pub fn change<T>(owner: Owner<'_>, change: impl FnOnce(&mut Self) -> T) -> Result<T> {
        let file = StoreFile::<Self>::of(owner);
        let lock = file.lock()?;
        let before = file.read()?;
        let mut after = before.clone();
        let outcome = change(&mut after);
        after.pending.drain(..after.pending.len().saturating_sub(MAX_PENDING));
        if after != before {
            lock.write(&after)?;
        }
        Ok(outcome)
    }

    /// The first of an ID stays, so that what the user reads is what they allow.
    pub fn add(&mut self, new: Pending) {
        match self.pending.iter_mut().find(|known| known.id == new.id) {
            Some(known) => known.penalties = known.penalties.saturating_add(new.penalties),
            None => self.pending.push(new),
        }
    }
}

/// The same in every run of a server, for the same remedy.
pub fn id_of(key: &str, remedy: &str) -> String {
    hex::encode(
        &Sha256::new().chain_update(key).chain_update([0]).chain_update(remedy).finalize()
            [..ID_BYTES],
    )
}
