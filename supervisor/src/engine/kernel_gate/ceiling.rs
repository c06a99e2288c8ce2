//! What Landlock holds under the eBPF gate: all that the gate could ever allow.

use std::path::Path;

use mcpbox_policy::Mode;
use mcpbox_policy::files::{Effect, Rights};

use crate::engine::ceiling::Ceiling;
use crate::grants::Grants;
use crate::paths::PROC_SELF;

pub fn ceiling(grants: &Grants) -> Ceiling {
    let mut ceiling = Ceiling::default();
    let mut add = |path: &Path, rights: Rights| {
        // Landlock runs only what it may also read.
        let rights = if rights.includes(Rights::EXEC) { rights | Rights::READ } else { rights };
        // Each process of the tree has an entry of its own.
        let path = if path.starts_with(PROC_SELF) { Path::new("/proc") } else { path };
        let held = ceiling.rules.entry(path.to_owned()).or_default();
        *held = *held | rights;
    };
    if grants.mode == Mode::Audit {
        add(Path::new("/"), Rights::ALL);
    }
    for (path, mark) in grants.files.marks() {
        match &mark.effect {
            Effect::Grant { .. } => add(lasting(&path, mark.rights), mark.rights),
            effect if effect.grants() => add(&path, mark.rights),
            _ => {}
        }
    }
    for target in grants.timed.lifelong_targets.iter() {
        add(lasting(&target.path, Rights::EDIT), Rights::EDIT);
    }
    for template in grants.timed.templates() {
        for place in &template.places {
            add(lasting(&place.path, template.rights), template.rights);
        }
        if !template.roots.is_empty() {
            add(Path::new("/"), template.rights);
        }
    }
    ceiling
}

/// Where a rule for `path` must be. Landlock ties a rule to an inode, so it can have none for a
/// missing path, and would lose one with a file that is replaced.
fn lasting(path: &Path, rights: Rights) -> &Path {
    let stays = |found: std::fs::Metadata| !found.is_file() || rights == Rights::EXEC;
    if path.starts_with(PROC_SELF) || path.metadata().is_ok_and(stays) {
        return path;
    }
    path.ancestors().find(|folder| folder.is_dir()).unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_and_missing_paths_widen_to_a_folder() {
        let keep = tempfile::tempdir().unwrap();
        let (folder, file) = (keep.path(), keep.path().join("file"));
        std::fs::write(&file, "").unwrap();
        assert_eq!(lasting(folder, Rights::EDIT), folder);
        assert_eq!(lasting(&file, Rights::VIEW), folder);
        assert_eq!(lasting(&folder.join("not/yet"), Rights::EDIT), folder);
        assert_eq!(lasting(&file, Rights::EXEC), file);
        assert_eq!(lasting(Path::new("/dev/null"), Rights::EDIT), Path::new("/dev/null"));
    }
}
