//! Remembers each tool's definition.

mod canonical;
pub mod catalogue;
pub mod diff;
pub mod portable;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

pub use crate::store::Owner;
use crate::store::{Contents, StoreFile, VERSION};

const MAX_TOOLS: usize = 20_000;
const MAX_FIELDS: usize = 32;
const MAX_FIELD: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sight {
    pub hash: String,
    pub status: Status,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    New,
    Unchanged,
    /// The pin's hash, and the first few fields that differ.
    Changed {
        pinned: String,
        fields: Vec<String>,
    },
}

#[derive(Serialize, Deserialize)]
struct PinFile {
    v: u64,
    server: String,
    source: String,
    tools: BTreeMap<String, Tool>,
}

#[derive(Serialize, Deserialize)]
pub struct Tool {
    pub pinned: Definition,
    /// The last definition seen, if it is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<Definition>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Definition {
    pub hash: String,
    /// When it was first seen.
    pub time: String,
    /// Raw, so that one nested as deeply as a parser allows still fits inside the file.
    definition: Box<RawValue>,
}

impl Definition {
    fn new(value: &Value) -> Result<Self> {
        let time = format!("{:.0}", jiff::Timestamp::now());
        Ok(Self { hash: canonical::hash(value), time, definition: to_raw_value(value)? })
    }

    pub fn value(&self) -> Result<Value> {
        serde_json::from_str(self.definition.get()).context("cannot read a stored definition")
    }
}

impl Contents for PinFile {
    const FOLDER: &str = "pins";
    const MAX_BYTES: usize = 64 << 20;

    fn new(id: &str, source: &str) -> Self {
        Self { v: VERSION, server: id.into(), source: source.into(), tools: BTreeMap::new() }
    }

    fn remedy(key: &str) -> String {
        format!("with `mcpbox tools forget {key}`")
    }

    fn is_sound(&self) -> bool {
        let is_hash = |it: &Definition| hex::decode(&it.hash).is_ok_and(|hash| hash.len() == 32);
        self.tools.values().all(|tool| is_hash(&tool.pinned) && tool.pending.iter().all(is_hash))
    }
}

impl PinFile {
    /// Returns whether that changed anything.
    fn note(&mut self, name: &str, seen: &Definition) -> bool {
        let Some(tool) = self.tools.get_mut(name) else {
            self.tools.insert(name.into(), Tool { pinned: seen.clone(), pending: None });
            return true;
        };
        let pending = (tool.pinned.hash != seen.hash).then_some(seen);
        let is_news = tool.pending.as_ref().map(|it| &it.hash) != pending.map(|it| &it.hash);
        if is_news {
            tool.pending = pending.cloned();
        }
        is_news
    }

    fn is_pinned(&self, name: &str, hash: &str) -> bool {
        self.tools.get(name).is_some_and(|tool| tool.pinned.hash == hash)
    }

    fn status(&self, name: &str, seen: &Definition) -> Result<Status> {
        let Some(Tool { pinned, .. }) = self.tools.get(name) else { return Ok(Status::New) };
        if pinned.hash == seen.hash {
            return Ok(Status::Unchanged);
        }
        let mut fields = Vec::new();
        diff::compare(&pinned.value()?, &seen.value()?, &mut |difference| {
            if fields.len() < MAX_FIELDS {
                fields.push(diff::cut(difference.field, MAX_FIELD));
            }
        });
        Ok(Status::Changed { pinned: pinned.hash.clone(), fields })
    }

    /// Also returns whether the file needs writing.
    fn take_in(&mut self, page: &[(&str, Definition)]) -> Result<(Vec<Sight>, bool)> {
        let mut changed = false;
        let mut sights = Vec::with_capacity(page.len());
        for (name, seen) in page {
            sights.push(Sight { hash: seen.hash.clone(), status: self.status(name, seen)? });
            changed |= self.note(name, seen);
        }
        Ok((sights, changed))
    }
}

/// One run's view of its server's pins.
pub struct Pins {
    file: StoreFile<PinFile>,
    known: PinFile,
    /// What this run last saw of each tool. Another run may be seeing something else.
    seen: HashMap<String, Definition>,
    /// A page could not be stored, so the file does not know what was last seen.
    missed_a_page: bool,
    /// They come from a job's pins file, which `mcpbox tools` does not reach.
    pub are_a_jobs: bool,
}

impl Pins {
    pub fn open(owner: Owner) -> Result<Self> {
        let file = StoreFile::of(owner);
        let (known, seen) = (file.read()?, HashMap::new());
        Ok(Self { known, file, seen, missed_a_page: false, are_a_jobs: false })
    }

    pub fn is_empty(&self) -> bool {
        self.known.tools.is_empty()
    }

    /// Takes in one page of a list: pins what is new, and keeps a change beside its pin.
    /// After an error, nothing of the page is stored.
    pub fn observe(&mut self, tools: &[(&str, &Value)]) -> Result<Vec<Sight>> {
        let page = tools.iter().map(|(name, value)| Ok((*name, Definition::new(value)?)));
        let page = page.collect::<Result<Vec<_>>>()?;
        let sights = self.store(&page).inspect_err(|_| {
            self.missed_a_page = true;
            for (name, _) in &page {
                self.seen.remove(*name);
            }
        })?;
        self.seen.extend(page.into_iter().map(|(name, seen)| (name.to_owned(), seen)));
        Ok(sights)
    }

    fn store(&mut self, page: &[(&str, Definition)]) -> Result<Vec<Sight>> {
        let mut pins = self.file.read()?;
        let (mut sights, changed) = pins.take_in(page)?;
        if changed {
            let lock = self.file.lock()?;
            pins = self.file.read()?;
            (sights, _) = pins.take_in(page)?;
            ensure!(
                pins.tools.len() <= MAX_TOOLS,
                "{} would pass its limit of {MAX_TOOLS} tools. Start afresh with `mcpbox tools \
                 forget {}`",
                self.file.path().display(),
                pins.server,
            );
            lock.write(&pins)?;
        }
        self.known = pins;
        Ok(sights)
    }

    /// Whether the definition with this hash, or else the last one seen, still lacks approval.
    /// Before it says so it reads the file again, so an approval reaches a running server.
    pub fn is_unapproved(&mut self, tool: &str, hash: Option<&str>) -> bool {
        if !self.lacks_approval(tool, hash) {
            return false;
        }
        // Another run may have cleared this run's change, which the user could then not approve.
        let seen = self.seen.get(tool).filter(|seen| hash.is_none_or(|hash| hash == seen.hash));
        let page: Vec<_> = seen.map(|seen| (tool, seen.clone())).into_iter().collect();
        self.store(&page).is_err() || self.lacks_approval(tool, hash)
    }

    fn lacks_approval(&self, name: &str, hash: Option<&str>) -> bool {
        let is_pending = || self.known.tools.get(name).is_some_and(|tool| tool.pending.is_some());
        match hash.or_else(|| Some(&self.seen.get(name)?.hash)) {
            Some(hash) => !self.known.is_pinned(name, hash),
            None => self.missed_a_page || is_pending(),
        }
    }
}

/// Pins the pending definitions of the chosen tools. Returns those tools as they were.
pub fn approve(owner: Owner, is_chosen: impl Fn(&str) -> bool) -> Result<Vec<(String, Tool)>> {
    let file = StoreFile::<PinFile>::of(owner);
    let lock = file.lock()?;
    let mut pins = file.read()?;
    let mut approved = Vec::new();
    for (name, tool) in pins.tools.iter_mut().filter(|(name, _)| is_chosen(name)) {
        if let Some(pinned) = tool.pending.clone() {
            approved.push((name.clone(), std::mem::replace(tool, Tool { pinned, pending: None })));
        }
    }
    if !approved.is_empty() {
        lock.write(&pins)?;
    }
    Ok(approved)
}

/// Drops a server's pins, damaged ones too. Returns whether it had any.
pub fn forget(owner: Owner) -> Result<bool> {
    StoreFile::<PinFile>::of(owner).lock()?.remove()
}
