//! What mcpbox has learned of a server's launcher. It is kept beside the cache, where no step writes.

use std::collections::BTreeMap;

use mcpbox_base::store::{Contents, Owner, StoreFile, VERSION};
use serde::{Deserialize, Serialize};

use super::super::{Error, Private};

#[derive(Serialize, Deserialize)]
struct Facts {
    v: u64,
    facts: BTreeMap<String, String>,
}

impl Contents for Facts {
    const FOLDER: &str = "launcher-facts";
    const MAX_BYTES: usize = 16 << 20;

    fn new(_: &str, _: &str) -> Self {
        Self { v: VERSION, facts: BTreeMap::new() }
    }

    fn remedy(_: &str) -> String {
        "by deleting it".into()
    }

    fn is_sound(&self) -> bool {
        true
    }
}

pub struct Memory(StoreFile<Facts>);

impl Memory {
    pub fn of(private: &Private) -> Self {
        let state = private.launcher.parent().unwrap_or(&private.launcher);
        Self(StoreFile::of(Owner { state, key: "facts", id: "", source: "" }))
    }

    pub fn get(&self, key: &str) -> Result<Option<String>, Error> {
        Ok(self.0.read().map_err(failed)?.facts.remove(key))
    }

    /// The first value stays.
    pub fn keep(&self, key: &str, value: String) -> Result<(), Error> {
        let keep = || {
            let lock = self.0.lock()?;
            let mut all = self.0.read()?;
            all.facts.entry(key.to_owned()).or_insert(value);
            lock.write(&all)
        };
        keep().map_err(failed)
    }
}

fn failed(error: anyhow::Error) -> Error {
    Error::Launcher(format!("{error:#}"))
}
