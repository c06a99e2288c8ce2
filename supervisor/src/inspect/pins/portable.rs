//! A job's pins file: definitions alone, sorted, so that it can be committed and reviewed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Contents, Definition, Owner, PinFile, Pins, StoreFile, Tool};
use crate::text::{printable, printable_json};

const VERSION: u64 = 1;

/// By server, then by tool.
type Servers<T = Value> = BTreeMap<String, BTreeMap<String, T>>;

pub struct Portable {
    pub path: PathBuf,
    /// Absent if there was no file.
    bytes: Option<Vec<u8>>,
    servers: Servers,
}

impl Portable {
    pub fn read(path: PathBuf) -> Result<Self> {
        let read = || {
            let bytes = read_if_there(&path)?;
            anyhow::Ok((parse(bytes.as_deref().unwrap_or_default())?, bytes))
        };
        let failure = || format!("cannot use the pins in {}", path.display());
        let (servers, bytes) = read().with_context(failure)?;
        Ok(Self { path, bytes, servers })
    }

    /// Copies the pins into a job's folder, where its runs read them and add to them.
    pub fn lend(&self, folder: &Path) -> Result<()> {
        for (server, tools) in &self.servers {
            let file = StoreFile::<PinFile>::of(owner(folder, server, &key(server)));
            let mut pins = file.fresh();
            for (name, value) in tools {
                pins.tools.insert(name.clone(), Tool::new(Definition::new(value)?));
            }
            file.lock()?.write(&pins)?;
        }
        Ok(())
    }

    /// Adds the tools that the job saw for the first time, and returns how many. No pin changes.
    pub fn take_back(mut self, folder: &Path) -> Result<u64> {
        let mut added = 0;
        for key in StoreFile::<PinFile>::keys(folder)? {
            let pins = StoreFile::<PinFile>::of(owner(folder, "", &key)).read()?;
            for (name, tool) in pins.tools {
                let known = self.servers.entry(pins.server.clone()).or_default();
                if let std::collections::btree_map::Entry::Vacant(entry) = known.entry(name) {
                    entry.insert(tool.pinned.value()?);
                    added += 1;
                }
            }
        }
        if added > 0 || self.bytes.is_none() {
            self.write().with_context(|| format!("cannot add pins to {}", self.path.display()))?;
        }
        Ok(added)
    }

    fn write(&self) -> Result<()> {
        ensure!(read_if_there(&self.path)? == self.bytes, "it changed while the job ran");
        let text = print(&self.servers);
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

pub fn parse(bytes: &[u8]) -> Result<Servers> {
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
    }
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    if json.trim_ascii().is_empty() {
        return Ok(Servers::new());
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
    for (server, tools) in serde_json::from_slice::<Whole>(json).map_err(damaged)?.servers {
        let known = servers.entry(server).or_default();
        for (name, raw) in tools {
            known.insert(name, serde_json::from_str(raw.get()).map_err(damaged)?);
        }
    }
    Ok(servers)
}

pub fn print(servers: &Servers) -> String {
    let mut servers = json!(servers);
    servers.sort_all_objects();
    printable_json(&format!("{:#}\n", json!({ "v": VERSION, "servers": servers })))
}

fn key(server: &str) -> String {
    hex::encode(Sha256::digest(server))
}

fn owner<'a>(folder: &'a Path, server: &'a str, key: &'a str) -> Owner<'a> {
    Owner { state: folder, key, id: server, source: "" }
}

fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>> {
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => return Ok(None),
        found => ensure!(found?.is_file(), "it is not a regular file"),
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(PinFile::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= PinFile::MAX_BYTES, "it is over the limit of 64 MiB");
    Ok(Some(bytes))
}
