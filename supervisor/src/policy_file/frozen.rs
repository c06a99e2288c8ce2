//! The policies as they were when a job began.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mcpbox_base::dirs::Dirs;
use mcpbox_policy::read_policy;
use serde::{Deserialize, Serialize};

use super::{Disk, Flags, Invalid, Loaded, is_absent, load_from};

#[derive(Default, Serialize, Deserialize)]
pub struct Frozen {
    /// The file that each name stands for.
    pub(super) named: BTreeMap<String, PathBuf>,
    /// Those files, and all that they extend.
    pub(super) texts: BTreeMap<PathBuf, String>,
}

impl Frozen {
    /// Reads and checks the policies in `first`, which is absolute, and then the installed ones.
    pub fn read(dirs: &Dirs, first: Option<&Path>) -> Result<Self> {
        let mut frozen = Self::default();
        let installed = dirs.policy_folders().into_iter().filter(|folder| !is_absent(folder));
        for folder in first.map(Path::to_owned).into_iter().chain(installed) {
            let entries = fs::read_dir(&folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let entries = entries
                .with_context(|| format!("cannot read the policies in {}", folder.display()))?;
            for entry in entries {
                let file = entry.file_name();
                // No ID starts with a dot, but editors' lock files do.
                if let Some(name) = file.to_str().and_then(|file| file.strip_suffix(".toml"))
                    && !name.starts_with('.')
                    && !frozen.has(name)
                {
                    frozen.add(name, entry.path(), &dirs.home)?;
                }
            }
        }
        Ok(frozen)
    }

    fn add(&mut self, name: &str, path: PathBuf, home: &Path) -> Result<()> {
        let mut disk = Disk::default();
        let (_, sources) = read_policy(disk.source(&path)?, home, &mut disk).map_err(Invalid)?;
        // Only the last of a chain can be built in.
        let texts = sources.iter().map(|source| source.text().to_owned());
        self.texts.extend(disk.files.into_iter().zip(texts));
        self.named.insert(name.to_owned(), path);
        Ok(())
    }

    pub fn has(&self, name: &str) -> bool {
        self.named.contains_key(name)
    }

    /// Each name, with the file that it stands for.
    pub fn files(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.named.iter().map(|(name, path)| (name.as_str(), path.as_path()))
    }

    /// As [`super::load`].
    pub fn load(
        &self,
        dirs: &Dirs,
        choice: Option<&str>,
        id: &str,
        package: Option<&str>,
        flags: &Flags,
    ) -> Result<Loaded> {
        load_from(Disk { files: Vec::new(), frozen: Some(self) }, dirs, choice, id, package, flags)
    }
}
