//! Finds a work tree's repository, and what its own settings have git run.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::super::files;
use super::config::{self, Entry};
use super::settings;

const MAX_FILES: usize = 32;

/// Its paths are real.
#[derive(Clone, Debug, PartialEq)]
pub struct Repository {
    pub work_tree: PathBuf,
    /// Has this work tree's `HEAD` and index.
    pub own: PathBuf,
    /// Has the objects, the settings and the hooks.
    pub common: PathBuf,
}

/// A repository's own settings, under every condition.
#[derive(Default)]
pub struct LocalSettings {
    pub entries: Vec<Entry>,
    pub sources: Vec<PathBuf>,
}

impl Repository {
    /// The repository whose work tree starts at a real folder. Anyone may have written a `.git`
    /// file, so it counts only if the repository that it names points back.
    pub fn at(work_tree: &Path) -> Option<Self> {
        let mark = work_tree.join(".git");
        let kind = mark.symlink_metadata().ok()?.file_type();
        if kind.is_dir() {
            return Some(Self { work_tree: work_tree.into(), own: mark.clone(), common: mark });
        }
        let own = path_in(&mark, "gitdir: ")?;
        let common = if path_in(&own.join("gitdir"), "") == Some(mark) {
            let common = path_in(&own.join("commondir"), "")?;
            (own.parent()? == common.join("worktrees")).then_some(common)?
        } else {
            // A submodule.
            let entries = config::read(&own.join("config"))?;
            let back = entries.iter().rfind(|entry| entry.is("core.worktree"))?;
            (files::real(&own.join(back.text()))? == work_tree).then(|| own.clone())?
        };
        Some(Self { work_tree: work_tree.into(), own, common })
    }

    /// The repository that a real path lies in.
    pub fn around(path: &Path) -> Option<Self> {
        path.ancestors().find_map(Self::at)
    }

    pub fn settings(&self, home: &Path) -> LocalSettings {
        let mut local = LocalSettings::default();
        let mut waiting = vec![self.own.join("config.worktree"), self.common.join("config")];
        while let Some(file) = waiting.pop().filter(|_| local.sources.len() < MAX_FILES) {
            let entries = config::read(&file).unwrap_or_default();
            let includes = entries.iter().filter(|entry| entry.is_include());
            waiting.extend(includes.map(|entry| from(&file.with_file_name(""), entry, home)));
            local.entries.extend(entries);
            local.sources.push(file);
        }
        local
    }

    /// What each `key` among its settings names.
    pub fn paths(&self, local: &LocalSettings, key: &str, home: &Path) -> Vec<PathBuf> {
        let named = local.entries.iter().filter(|entry| entry.is(key) && !entry.text().is_empty());
        named.map(|entry| from(&self.work_tree, entry, home)).collect()
    }
}

impl LocalSettings {
    pub fn programs(&self) -> impl Iterator<Item = OsString> {
        self.entries.iter().filter_map(settings::program)
    }
}

fn from(folder: &Path, entry: &Entry, home: &Path) -> PathBuf {
    let path = Path::new(entry.text());
    path.strip_prefix("~").map_or_else(|_| folder.join(path), |rest| home.join(rest))
}

/// Where the one line of `file` leads.
fn path_in(file: &Path, prefix: &str) -> Option<PathBuf> {
    let line = files::head(file, 4096)?;
    let path = line.strip_prefix(prefix.as_bytes())?.trim_ascii_end();
    files::real(&file.parent()?.join(OsStr::from_bytes(path)))
}
