//! A job's pins file: definitions alone, sorted, so that it can be committed and reviewed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mcpbox_base::file::{is_absent, read_trusted};
use mcpbox_base::text::{printable, printable_json};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Contents, Definition, INSTRUCTIONS, Owner, PinFile, Pins, StoreFile, Tool, canonical};

const VERSION: u64 = 1;

/// By server, then by tool.
type Servers<T = Value> = BTreeMap<String, BTreeMap<String, T>>;

#[derive(Debug, Default, PartialEq)]
pub struct Pinned {
    servers: Servers,
    /// Null for a server that gives none. A server that is absent has had none pinned.
    instructions: BTreeMap<String, Option<String>>,
}

pub struct Portable {
    pub path: PathBuf,
    /// Absent if there was no file.
    bytes: Option<String>,
    pinned: Pinned,
}

impl Portable {
    pub fn read(path: PathBuf) -> Result<Self> {
        let read = || {
            let bytes = read_if_there(&path)?;
            anyhow::Ok((parse(bytes.as_deref().unwrap_or_default())?, bytes))
        };
        let failure = || format!("cannot use the pins in {}", path.display());
        let (pinned, bytes) = read().with_context(failure)?;
        Ok(Self { path, bytes, pinned })
    }

    /// Copies the pins into a job's folder, where its runs read them and add to them.
    pub fn lend(&self, folder: &Path) -> Result<()> {
        let Pinned { servers, instructions } = &self.pinned;
        for server in BTreeSet::from_iter(servers.keys().chain(instructions.keys())) {
            let file = StoreFile::<PinFile>::of(owner(folder, server, &key(server)));
            let mut pins = file.fresh();
            for (name, value) in servers.get(server).into_iter().flatten() {
                pins.tools.insert(name.clone(), Tool::new(Definition::new(value)?));
            }
            if let Some(text) = instructions.get(server) {
                let value = text.as_ref().map_or(json!({}), |text| json!({ INSTRUCTIONS: text }));
                pins.instructions = Some(Tool::new(Definition::new(&value)?));
            }
            file.lock()?.write(&pins)?;
        }
        Ok(())
    }

    /// Takes in what the job pinned, and returns how many pins are new or different. Those that
    /// were lent are never different. Without `is_update`, instructions alone cause no writing.
    pub fn take_back(mut self, folder: &Path, is_update: bool) -> Result<u64> {
        let (mut tools, mut texts) = (0, 0);
        for key in StoreFile::<PinFile>::keys(folder)? {
            let pins = StoreFile::<PinFile>::of(owner(folder, "", &key)).read()?;
            for (name, tool) in pins.tools {
                let known = self.pinned.servers.entry(pins.server.clone()).or_default();
                let value = tool.pinned.value()?;
                if known.get(&name).is_none_or(|it| canonical::hash(it) != tool.pinned.hash) {
                    known.insert(name, value);
                    tools += 1;
                }
            }
            if let Some(seen) = pins.instructions {
                let text = seen.pinned.value()?[INSTRUCTIONS].as_str().map(String::from);
                let before = self.pinned.instructions.insert(pins.server, text.clone());
                texts += u64::from(before != Some(text));
            }
        }
        if tools == 0 && self.bytes.is_some() && !(is_update && texts > 0) {
            return Ok(0);
        }
        self.write().with_context(|| format!("cannot add pins to {}", self.path.display()))?;
        Ok(tools + texts)
    }

    fn write(&self) -> Result<()> {
        ensure!(read_if_there(&self.path)? == self.bytes, "it changed while the job ran");
        let text = print(&self.pinned);
        ensure!(text.len() <= PinFile::MAX_BYTES, "it would pass the limit of 64 MiB");
        let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        let folder = path.parent().context("it is a folder")?;
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(text.as_bytes())?;
        let mode = path.metadata().map_or(0o644, |file| file.permissions().mode());
        draft.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
        draft.as_file().sync_data()?;
        draft.persist(path)?;
        Ok(())
    }
}

/// One run's view of the pins that were lent to its job.
pub fn open(folder: &Path, server: &str) -> Result<Pins> {
    Ok(Pins { are_a_jobs: true, ..Pins::open(owner(folder, server, &key(server)))? })
}

pub fn parse(text: &str) -> Result<Pinned> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u64,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Whole {
        #[serde(rename = "v")]
        _version: u64,
        /// Raw, so that a definition may be nested as deeply as it could be in a message.
        servers: Servers<Box<RawValue>>,
        #[serde(default)]
        instructions: BTreeMap<String, Option<String>>,
    }
    let json = text.as_bytes();
    if json.trim_ascii().is_empty() {
        return Ok(Pinned::default());
    }
    let damaged = |error: serde_json::Error| {
        anyhow::anyhow!("{}. Mend it, or delete it to pin afresh", printable(&error.to_string()))
    };
    let Versioned { v } = serde_json::from_slice(json).map_err(damaged)?;
    ensure!(
        v == VERSION,
        "it has version {v}, and this mcpbox reads version {VERSION}. Upgrade mcpbox"
    );
    let mut servers = Servers::new();
    let whole: Whole = serde_json::from_slice(json).map_err(damaged)?;
    for (server, tools) in whole.servers {
        let known = servers.entry(server).or_default();
        for (name, raw) in tools {
            known.insert(name, serde_json::from_str(raw.get()).map_err(damaged)?);
        }
    }
    Ok(Pinned { servers, instructions: whole.instructions })
}

pub fn print(Pinned { servers, instructions }: &Pinned) -> String {
    let mut servers = json!(servers);
    servers.sort_all_objects();
    let mut whole = json!({ "v": VERSION, "servers": servers });
    if !instructions.is_empty() {
        whole[INSTRUCTIONS] = json!(instructions);
    }
    printable_json(&format!("{whole:#}\n"))
}

fn key(server: &str) -> String {
    hex::encode(Sha256::digest(server))
}

fn owner<'a>(folder: &'a Path, server: &'a str, key: &'a str) -> Owner<'a> {
    Owner { state: folder, key, id: server, source: "" }
}

fn read_if_there(path: &Path) -> Result<Option<String>> {
    (!is_absent(path)).then(|| read_trusted(path, PinFile::MAX_BYTES)).transpose()
}
