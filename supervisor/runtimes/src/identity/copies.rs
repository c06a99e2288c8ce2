//! Keeps a new copy in a project from running in place of a package, with its variables.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail};
use mcpbox_base::dirs::state_folder;
use mcpbox_base::store::{Contents, Owner, StoreFile, VERSION};
use mcpbox_base::text::{lossless, printable};
use serde::{Deserialize, Serialize};

use super::super::shown;
use super::Identity;

/// The registry's package, or the user's global one.
const NO_COPY: &str = "registry";

#[derive(Serialize, Deserialize)]
struct Copies {
    v: u64,
    /// For each package, with any `--name`: the programs that have run as it.
    ran: BTreeMap<String, BTreeSet<String>>,
}

impl Contents for Copies {
    const FOLDER: &str = "identities";
    const MAX_BYTES: usize = 16 << 20;

    fn new(_: &str, _: &str) -> Self {
        Self { v: VERSION, ran: BTreeMap::new() }
    }

    fn remedy(_: &str) -> String {
        "by deleting it".into()
    }

    fn is_sound(&self) -> bool {
        true
    }
}

impl Identity {
    /// Notes what npx runs for this entry. `is_accepted` lets a new copy through.
    pub fn check_copy(&self, state: &Path, is_accepted: bool) -> Result<()> {
        let Some(choice) = &self.choice else { return Ok(()) };
        let state = &state_folder(state)?;
        let file = StoreFile::<Copies>::of(Owner { state, key: "copies", id: "", source: "" });
        let name = self.unnamed_id.as_ref().map_or(String::new(), |_| format!(" as {}", self.id));
        let entry = format!("npm:{}{name}", choice.package);
        let place = choice.copy.as_ref().map_or(NO_COPY.into(), |copy| lossless(copy.as_os_str()));
        let ran = file.read()?.ran.remove(&entry).unwrap_or_default();
        if ran.contains(&place) {
            return Ok(());
        }
        let replaces = ran.contains(NO_COPY) || self.follows_registry;
        if let Some(copy) = choice.copy.as_ref().filter(|_| replaces && !is_accepted) {
            let (package, copy) = (printable(&choice.package), shown(copy));
            bail!(
                "npm:{package} has run until now, and npx would run the project's {copy} in its \
                 place. To keep the package, remove that copy or write `{package}@latest`. To run \
                 the copy, give its path as the command, or add {:?} to the policy's `source`",
                printable(&self.source.to_string()),
            );
        }
        let lock = file.lock()?;
        let mut copies = file.read()?;
        copies.ran.entry(entry).or_default().insert(place);
        lock.write(&copies)
    }
}
