//! Where npm puts packages.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha512};

use super::super::super::files;
use super::Layout;

/// npm also writes its list again when it has installed nothing.
const LONGEST_INSTALL: Duration = Duration::from_secs(300);

/// `names` are the packages that were asked for.
pub fn layout(tree: &Path, names: Vec<PathBuf>) -> Option<Layout> {
    let root = files::unlinked(tree, "node_modules")?;
    let manifest = files::unlinked(&root, names.first()?.join("package.json"))?;
    let modified = |file: &Path| file.metadata().ok()?.modified().ok();
    let listed = modified(&root.join(".package-lock.json"))?;
    let finished = listed.min(modified(&manifest)?.checked_add(LONGEST_INSTALL)?);
    Some(Layout { root, own: names, is_root_own: false, manifest, finished })
}

/// The folder that npx installs these specs in.
pub fn bare_tree(cache: &Path, mut specs: Vec<String>) -> Option<PathBuf> {
    specs.sort_by_key(|spec| spec.to_lowercase());
    let name = hex::encode(&Sha512::digest(specs.join("\n"))[..8]);
    files::real(&cache.join("_npx").join(name))
}
