//! The paths of one grant, folded into the folders that hold them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// This many entries of one folder stand for the folder.
const SIBLINGS: usize = 3;
/// A longer list is folded into the deepest folders that its paths share.
const READABLE: usize = 12;
/// What will not fold below this is left out, and the review then names it.
const MAX_PATHS: usize = 512;

#[derive(Default)]
pub struct Folders {
    loose: BTreeSet<PathBuf>,
    /// These are kept as they are.
    pub exact: BTreeSet<PathBuf>,
    /// Folding has made no room.
    is_full: bool,
}

impl Folders {
    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.loose.contains(above) || self.exact.contains(above))
    }

    pub fn iter(&self) -> impl Iterator<Item = &PathBuf> {
        self.loose.union(&self.exact)
    }

    pub fn add(&mut self, path: &Path, may_fold_into: impl Fn(&Path) -> bool) {
        if self.loose.len() >= MAX_PATHS && !self.is_full {
            self.fold(may_fold_into);
            self.is_full = self.loose.len() >= MAX_PATHS;
        }
        if !self.is_full && !self.covers(path) {
            self.replace_with(path);
        }
    }

    pub fn add_exact(&mut self, path: &Path) {
        if self.exact.len() < MAX_PATHS && self.exact.insert(path.into()) {
            self.loose.retain(|other| !other.starts_with(path));
        }
    }

    /// Puts `folder` in the place of all that lies beneath it.
    pub fn replace_with(&mut self, folder: &Path) {
        self.loose.retain(|other| !other.starts_with(folder));
        self.loose.insert(folder.into());
    }

    pub fn fold(&mut self, may_fold_into: impl Fn(&Path) -> bool) {
        loop {
            let siblings = self.deepest_shared(1, SIBLINGS, &may_fold_into);
            let is_long = self.loose.len() > READABLE;
            let cousins = || is_long.then(|| self.deepest_shared(usize::MAX, 2, &may_fold_into))?;
            let Some(folder) = siblings.or_else(cousins) else { return };
            self.replace_with(&folder);
        }
    }

    /// The deepest folder that has `least` of the paths within `levels` of it.
    fn deepest_shared(
        &self,
        levels: usize,
        least: usize,
        may_fold_into: impl Fn(&Path) -> bool,
    ) -> Option<PathBuf> {
        let mut counts = BTreeMap::new();
        for folder in self.loose.iter().flat_map(|path| path.ancestors().skip(1).take(levels)) {
            *counts.entry((folder.iter().count(), folder)).or_insert(0) += 1;
        }
        let shared = counts.into_iter().rev().filter(|(_, count)| *count >= least);
        shared.map(|((_, folder), _)| folder).find(|folder| may_fold_into(folder)).map(Into::into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<String> {
        let below_home = |folder: &Path| folder.iter().count() > 2;
        let mut folders = Folders::default();
        paths.into_iter().for_each(|path| folders.add(path.as_ref(), below_home));
        folders.fold(below_home);
        folders.iter().map(|path| path.display().to_string()).collect()
    }

    #[test]
    fn three_neighbours_stand_for_their_folder_unless_it_is_barred() {
        assert_eq!(folded(["/h/a/1", "/h/a/2"]), ["/h/a/1", "/h/a/2"]);
        assert_eq!(folded(["/h/a/1", "/h/a/2", "/h/a/3", "/h/ab/1"]), ["/h/a", "/h/ab/1"]);
        assert_eq!(folded(["/h/1", "/h/2", "/h/3"]), ["/h/1", "/h/2", "/h/3"]);
    }

    #[test]
    fn many_paths_take_little_room() {
        assert_eq!(folded((0..5000).map(|n| format!("/h/a/{n}/b/c"))), ["/h/a"]);
        assert_eq!(folded((0..5000).map(|n| format!("/h/{n}"))).len(), MAX_PATHS);
    }
}
