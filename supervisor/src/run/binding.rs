//! Keeps a policy file that is found by ID for the server that it was written for.
//!
//! An ID is only a name: `@acme/notes` and `acme-notes` share one, and an entry can choose any.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use mcpbox_base::dirs::{Dirs, state_folder};
use mcpbox_base::store::{Contents, Owner, StoreFile, VERSION};
use mcpbox_base::text::{lossless, printable};
use mcpbox_runtimes::Identity;
use serde::{Deserialize, Serialize};

use crate::policy_file::Loaded;

#[derive(Serialize, Deserialize)]
struct Bindings {
    v: u64,
    /// For each file, the sources that have used it, the first first.
    files: BTreeMap<String, Vec<String>>,
}

impl Contents for Bindings {
    const FOLDER: &str = "identities";
    const MAX_BYTES: usize = 16 << 20;

    fn new(_: &str, _: &str) -> Self {
        Self { v: VERSION, files: BTreeMap::new() }
    }

    fn remedy(_: &str) -> String {
        "by deleting it".into()
    }

    fn is_sound(&self) -> bool {
        true
    }
}

impl Loaded {
    /// Whether its `source` key names this very source.
    pub fn lists(&self, server: &Identity) -> bool {
        self.policy.source.iter().any(|listed| server.source.is(&listed.value))
    }

    /// Binds a file of the user's or the host's to this server. If it is another's, returns why.
    pub fn bind(&self, dirs: &Dirs, server: &Identity, may_store: bool) -> Result<Option<String>> {
        let path = Path::new(&self.name);
        if !dirs.policy_folders().iter().any(|folder| path.parent() == Some(folder)) {
            return Ok(None);
        }
        let state = &state_folder(&dirs.state)?;
        let file = StoreFile::<Bindings>::of(Owner { state, key: "policies", id: "", source: "" });
        let (name, source) = (lossless(path.as_os_str()), server.source.to_string());
        let judge = |bindings: &Bindings| {
            let users = bindings.files.get(&name).map_or(&[][..], Vec::as_slice);
            (self.owners(server, users, state), users.contains(&source))
        };
        let (mut owners, is_noted) = judge(&file.read()?);
        if owners.is_none() && !is_noted && may_store {
            let lock = file.lock()?;
            let mut bindings = file.read()?;
            owners = judge(&bindings).0;
            if owners.is_none() {
                bindings.files.entry(name.clone()).or_default().push(source.clone());
                lock.write(&bindings)?;
            }
        }
        Ok(owners.map(|owners| {
            let (name, source) = (printable(&name), printable(&source));
            format!(
                "{name} is the policy of {}, and not of {source}. If it is for this server too, \
                 list each source in it, as in `source = [{source:?}]`",
                printable(&owners),
            )
        }))
    }

    /// Whose the file is, unless it is this server's.
    fn owners(&self, server: &Identity, users: &[String], state: &Path) -> Option<String> {
        let (listed, source) = (&self.policy.source, &server.source);
        let first = if self.lists(server) {
            return None;
        } else if listed.is_empty() {
            users.first()
        } else if listed.iter().any(|it| source.package().is(&it.value)) {
            // A package's name also stands for a copy of it, if no other has come first.
            users.iter().find(|user| user.split(' ').next() == Some(&source.name))
        } else {
            return Some(Vec::from_iter(listed.iter().map(|it| &*it.value)).join(" and "));
        };
        match first {
            Some(first) => (!source.is(first)).then(|| first.clone()),
            None if listed.is_empty() => server.former_user(&self.name, state),
            None => None,
        }
    }
}
