//! Looks at files that a server may have planted: no read blocks, and none is unbounded.

use std::fs::{self, File, FileType};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

const MAX_TEXT: u64 = 1 << 20;
const MAX_ENTRIES: usize = 4096;

/// Opens a regular file, and nothing else.
pub fn open(path: &Path) -> Option<File> {
    if !path.is_file() {
        return None;
    }
    mcpbox_base::file::open(path).ok()
}

pub fn head(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    open(path)?.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// A small file of another program's, which reads on past bytes that are not UTF-8.
pub fn text(path: &Path) -> Option<String> {
    let bytes = head(path, MAX_TEXT)?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

pub fn json(path: &Path) -> Option<serde_json::Value> {
    serde_json::from_str(&text(path)?).ok()
}

pub fn toml(path: &Path) -> Option<toml_edit::DocumentMut> {
    text(path)?.parse().ok()
}

/// What a folder holds, in order. Links are reported as links.
pub fn entries(folder: &Path) -> Vec<(PathBuf, FileType)> {
    let listing = fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_ENTRIES);
    let mut entries: Vec<_> =
        listing.filter_map(|entry| Some((entry.path(), entry.file_type().ok()?))).collect();
    entries.sort_by(|a, b| a.0.as_os_str().cmp(b.0.as_os_str()));
    entries
}

pub fn real(path: &Path) -> Option<PathBuf> {
    fs::canonicalize(path).ok()
}

/// `relative` below a real `folder`, if it exists and no link lies on the way.
pub fn unlinked(folder: &Path, relative: impl AsRef<Path>) -> Option<PathBuf> {
    let mut path = folder.to_owned();
    for component in relative.as_ref().components() {
        let Component::Normal(name) = component else { return None };
        path.push(name);
        if fs::symlink_metadata(&path).ok()?.is_symlink() {
            return None;
        }
    }
    Some(path)
}

/// The last component, or nothing if that is not text.
pub fn name(path: &(impl AsRef<Path> + ?Sized)) -> &str {
    path.as_ref().file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub fn extension(path: &Path) -> &str {
    path.extension().and_then(|extension| extension.to_str()).unwrap_or_default()
}

pub fn is_elf(path: &Path) -> bool {
    head(path, 4).is_some_and(|magic| magic == b"\x7fELF")
}

/// Whether a name from a file can be joined to a folder without leaving it.
pub fn is_plain_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains('/')
}

/// The numbers in a name, so that `3.9` sorts before `3.11`.
pub fn version_numbers(name: &str) -> Vec<u64> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
}
