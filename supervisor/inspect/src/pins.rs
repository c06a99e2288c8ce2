//! Remembers each tool's definition, and the server's instructions.

mod canonical;
pub mod catalogue;
pub mod diff;
mod fit;
pub mod portable;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
pub use mcpbox_base::store::Owner;
use mcpbox_base::store::{Contents, StoreFile, VERSION};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::stamp::Stamp;
pub use fit::still_fits;

/// What commands, records and `accept` call a server's instructions.
pub const INSTRUCTIONS: &str = "instructions";

/// How many of a tool's earlier pins stay valid.
const MAX_EARLIER: usize = 16;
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
    /// Its definition is an object, with the member `instructions` if the server gave any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    instructions: Option<Tool>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tool {
    pub pinned: Definition,
    /// The last definition seen, if it is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<Definition>,
    /// The hashes of the pins that approvals replaced. Another client may still run that release.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<String>,
    /// The findings for which the latest run hid it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hidden_for: Vec<String>,
}

impl Tool {
    fn new(pinned: Definition) -> Self {
        Self { pinned, pending: None, earlier: Vec::new(), hidden_for: Vec::new() }
    }

    fn accepts(&self, hash: &str) -> bool {
        self.pinned.hash == hash || self.earlier.iter().any(|earlier| earlier == hash)
    }

    /// Also returns whether that changed anything.
    fn take_in(&mut self, seen: &Definition) -> Result<(Status, bool)> {
        if self.accepts(&seen.hash) {
            let is_undone = self.pinned.hash == seen.hash && self.pending.take().is_some();
            return Ok((Status::Unchanged, is_undone));
        }
        let mut fields = Vec::new();
        diff::compare(&self.pinned.value()?, &seen.value()?, &mut |difference| {
            if fields.len() < MAX_FIELDS {
                fields.push(diff::cut(difference.field, MAX_FIELD));
            }
        });
        let is_news = self.pending.as_ref().is_none_or(|pending| pending.hash != seen.hash);
        if is_news {
            self.pending = Some(seen.clone());
        }
        Ok((Status::Changed { pinned: self.pinned.hash.clone(), fields }, is_news))
    }

    /// Returns the tool as it was, if a change was pending.
    fn approve(&mut self) -> Option<Self> {
        let before = self.clone();
        let replaced = std::mem::replace(&mut self.pinned, self.pending.take()?);
        self.earlier.insert(0, replaced.hash);
        self.earlier.truncate(MAX_EARLIER);
        Some(before)
    }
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

    pub fn is_of(&self, definition: &Value) -> bool {
        self.hash == canonical::hash(definition)
    }

    pub fn value(&self) -> Result<Value> {
        serde_json::from_str(self.definition.get()).context("cannot read a stored definition")
    }
}

impl Contents for PinFile {
    const FOLDER: &str = "pins";
    const MAX_BYTES: usize = 64 << 20;

    fn new(id: &str, source: &str) -> Self {
        Self {
            v: VERSION,
            server: id.into(),
            source: source.into(),
            tools: BTreeMap::new(),
            instructions: None,
        }
    }

    fn remedy(key: &str) -> String {
        format!("with `mcpbox tools forget {key}`")
    }

    fn is_sound(&self) -> bool {
        let is_hash = |it: &Definition| hex::decode(&it.hash).is_ok_and(|hash| hash.len() == 32);
        self.tools
            .values()
            .chain(&self.instructions)
            .all(|tool| is_hash(&tool.pinned) && tool.pending.iter().all(is_hash))
    }
}

impl PinFile {
    /// Also returns whether the file needs writing.
    fn take_in(&mut self, page: &[(&str, Definition)]) -> Result<(Vec<Sight>, bool)> {
        let mut changed = false;
        let mut sights = Vec::with_capacity(page.len());
        for (name, seen) in page {
            let (status, is_news) = match self.tools.get_mut(*name) {
                Some(tool) => tool.take_in(seen)?,
                None => {
                    self.tools.insert((*name).into(), Tool::new(seen.clone()));
                    (Status::New, true)
                }
            };
            sights.push(Sight { hash: seen.hash.clone(), status });
            changed |= is_news;
        }
        Ok((sights, changed))
    }

    fn take_in_instructions(&mut self, seen: &Definition) -> Result<(Sight, bool)> {
        let (status, is_news) = match &mut self.instructions {
            Some(known) => known.take_in(seen)?,
            None => {
                self.instructions = Some(Tool::new(seen.clone()));
                (Status::New, true)
            }
        };
        Ok((Sight { hash: seen.hash.clone(), status }, is_news))
    }
}

/// One run's view of its server's pins.
pub struct Pins {
    file: StoreFile<PinFile>,
    known: PinFile,
    /// The file as [`Self::refresh`] last found it.
    stamp: Option<Stamp>,
    /// What this run last saw of each tool. Another run may be seeing something else.
    seen: HashMap<String, Definition>,
    /// A page could not be stored, so the file does not know what was last seen.
    missed_a_page: bool,
    /// They come from a job's pins file, which `mcpbox tools` does not reach.
    pub are_a_jobs: bool,
    /// The paths of this run's temporary folder. A definition may name it, and no other run has it.
    pub temporary: Vec<String>,
}

impl Pins {
    pub fn open(owner: Owner) -> Result<Self> {
        let file = StoreFile::of(owner);
        let (known, seen) = (file.read()?, HashMap::new());
        let (stamp, temporary) = (None, Vec::new());
        Ok(Self { known, file, stamp, seen, missed_a_page: false, are_a_jobs: false, temporary })
    }

    fn definition(&self, value: &Value) -> Result<Definition> {
        let text =
            self.temporary.iter().fold(value.to_string(), |it, path| it.replace(path, "$TMPDIR"));
        Definition::new(&serde_json::from_str(&text)?)
    }

    pub fn is_empty(&self) -> bool {
        self.known.tools.is_empty()
    }

    /// Takes in one page of a list: pins what is new, and keeps a change beside its pin.
    /// After an error, nothing of the page is stored.
    pub fn observe(&mut self, tools: &[(&str, &Value)]) -> Result<Vec<Sight>> {
        let page = tools.iter().map(|(name, value)| Ok((*name, self.definition(value)?)));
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

    /// As `observe`, for a greeting's instructions. That it has none is pinned too.
    pub fn observe_instructions(&mut self, instructions: Option<&str>) -> Result<Sight> {
        let seen =
            self.definition(&instructions.map_or(json!({}), |text| json!({ INSTRUCTIONS: text })))?;
        self.update(|pins| pins.take_in_instructions(&seen))
    }

    pub fn pinned(&self, tool: &str) -> Option<Value> {
        self.known.tools.get(tool)?.pinned.value().ok()
    }

    pub fn pinned_instructions(&self) -> Option<String> {
        let pinned = self.known.instructions.as_ref()?.pinned.value().ok()?;
        pinned[INSTRUCTIONS].as_str().map(Into::into)
    }

    /// Keeps why a tool, or else the instructions, are hidden, for `mcpbox tools list` to show.
    pub fn mark_hidden(&mut self, tool: Option<&str>, categories: &[String]) -> Result<()> {
        let mark = |pins: &mut PinFile| {
            let pin = tool.map_or(pins.instructions.as_mut(), |name| pins.tools.get_mut(name));
            let stale = pin.filter(|pin| pin.hidden_for != categories);
            stale.map(|pin| pin.hidden_for = categories.into()).is_some()
        };
        if mark(&mut self.known) { self.update(|pins| Ok(((), mark(pins)))) } else { Ok(()) }
    }

    /// Reads the file again if it has been written. After an error, what was unapproved stays so.
    pub fn refresh(&mut self) {
        let stamp = Stamp::of(&self.file.path());
        if std::mem::replace(&mut self.stamp, stamp) != stamp
            && let Ok(pins) = self.file.read()
        {
            self.known = pins;
        }
    }

    fn store(&mut self, page: &[(&str, Definition)]) -> Result<Vec<Sight>> {
        self.update(|pins| pins.take_in(page))
    }

    /// `change` also gives whether the file needs writing, and then runs again under the lock.
    fn update<T>(&mut self, change: impl Fn(&mut PinFile) -> Result<(T, bool)>) -> Result<T> {
        let mut pins = self.file.read()?;
        let (mut outcome, changed) = change(&mut pins)?;
        if changed {
            let lock = self.file.lock()?;
            pins = self.file.read()?;
            (outcome, _) = change(&mut pins)?;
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
        Ok(outcome)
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

    /// As `is_unapproved`, by the file as it was last read.
    pub fn lacks_approval(&self, name: &str, hash: Option<&str>) -> bool {
        let is_pending = || self.known.tools.get(name).is_some_and(|tool| tool.pending.is_some());
        match hash.or_else(|| Some(&self.seen.get(name)?.hash)) {
            Some(hash) => !self.known.tools.get(name).is_some_and(|tool| tool.accepts(hash)),
            None => self.missed_a_page || is_pending(),
        }
    }
}

/// Pins the pending definitions of the chosen tools. Returns those tools as they were.
pub fn approve(owner: Owner, is_chosen: impl Fn(&str) -> bool) -> Result<Vec<(String, Tool)>> {
    let file = StoreFile::<PinFile>::of(owner);
    let lock = file.lock()?;
    let mut pins = file.read()?;
    let tools = pins.tools.iter_mut().map(|(name, tool)| (name.as_str(), tool));
    let all = pins.instructions.iter_mut().map(|it| (INSTRUCTIONS, it)).chain(tools);
    let chosen = all.filter(|(name, _)| is_chosen(name));
    let approved: Vec<_> =
        chosen.filter_map(|(name, tool)| Some((name.into(), tool.approve()?))).collect();
    if !approved.is_empty() {
        lock.write(&pins)?;
    }
    Ok(approved)
}

/// Drops a server's pins, damaged ones too. Returns whether it had any.
pub fn forget(owner: Owner) -> Result<bool> {
    StoreFile::<PinFile>::of(owner).lock()?.remove()
}
