//! One installation of a package, and how the server's files are told from the package's own.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use super::super::super::entry::Language;
use super::super::super::files;
use super::folder::{DRAFT, Folder};

/// Where an installation keeps the packages that were asked for.
pub struct Layout {
    /// `node_modules` or `site-packages`.
    pub root: PathBuf,
    /// Their folders, below `root`.
    pub own: Vec<PathBuf>,
    /// Whether their code may also lie in `root` itself, as a Python module does.
    pub is_root_own: bool,
    /// A file that only an installation writes.
    pub manifest: PathBuf,
    /// When the launcher's own files say that it ended.
    pub finished: SystemTime,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// In mcpbox's cache.
    Own,
    /// The same, with no record of when its install scripts ended.
    Undated,
    /// In the launcher's own cache, for the command without mcpbox.
    Bare,
}

pub struct Place {
    pub folder: Folder,
    pub layout: Layout,
    pub kind: Kind,
    /// When the installation began, if the file system can be trusted to tell.
    born: Option<SystemTime>,
}

/// One version of a file.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    born: u64,
    size: u64,
    pub modified: u64,
}

/// By [`name_of`].
pub type Files = BTreeMap<String, Stamp>;

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let (born, modified) = (nanoseconds(metadata.created()), nanoseconds(metadata.modified()));
        Self { inode: metadata.ino(), born, size: metadata.len(), modified }
    }

    pub fn at(folder: &Folder, name: &str) -> Option<Self> {
        let metadata = files::unlinked(&folder.path, path_of(name))?.symlink_metadata().ok()?;
        metadata.is_file().then(|| Self::of(&metadata))
    }

    /// The same for every name of one file, whatever is written to it.
    pub fn file(self) -> (u64, u64) {
        (self.inode, self.born)
    }
}

impl Place {
    pub fn new(folder: Folder, layout: Layout, kind: Kind) -> Self {
        let born = layout.root.metadata().and_then(|root| root.created()).ok();
        Self { born: born.filter(|born| *born <= layout.finished), folder, layout, kind }
    }

    /// Changes when the launcher installs into the same folder again.
    pub fn generation(&self) -> u64 {
        nanoseconds(self.layout.manifest.metadata().and_then(|manifest| manifest.modified()))
    }

    /// False in the middle of an installation, and in a copy that did not keep the times.
    pub fn has_true_times(&self) -> bool {
        (1..=nanoseconds(Ok(self.layout.finished))).contains(&self.generation())
    }

    /// Whether the installation did not leave this file so.
    pub fn is_added(&self, file: &Metadata) -> bool {
        let is_late = |time| time > self.layout.finished;
        // One that is older than its folder is a link to an earlier installation's.
        let is_foreign = |(born, start)| is_late(born) || self.kind != Kind::Bare && born < start;
        file.modified().is_ok_and(is_late)
            || file.created().ok().zip(self.born).is_some_and(is_foreign)
    }

    /// The server's files: those that are `known`, and what is new beside its code.
    pub fn scan<'a>(&self, known: impl Iterator<Item = &'a String>) -> Files {
        let stamped = |name: &String| Some((name.clone(), Stamp::at(&self.folder, name)?));
        let mut found: Files = known.filter_map(stamped).collect();
        if !self.has_true_times() {
            return found;
        }
        let Layout { root, own, is_root_own, .. } = &self.layout;
        let mut starts: Vec<_> = own.iter().filter_map(|it| files::unlinked(root, it)).collect();
        if *is_root_own {
            let is_new = |it: &Metadata| {
                it.created().or(it.modified()).is_ok_and(|time| time > self.layout.finished)
            };
            let entries = fs::read_dir(root).into_iter().flatten().flatten();
            let loose =
                entries.filter(|it| it.metadata().is_ok_and(|it| it.is_file() || is_new(&it)));
            starts.extend(loose.map(|entry| entry.path()));
        }
        walk(starts, &["node_modules"], |path, metadata| {
            if metadata.is_file() && self.is_added(metadata) {
                found.insert(name_of(root, path), Stamp::of(metadata));
            }
        });
        found
    }
}

/// Visits all but the folders, following no link. Returns whether it could list every folder.
pub fn walk(
    mut pending: Vec<PathBuf>,
    skipped: &[&str],
    mut visit: impl FnMut(&Path, &Metadata),
) -> bool {
    let mut is_whole = true;
    while let Some(path) = pending.pop() {
        let name = files::name(&path);
        if skipped.contains(&name) || ["__pycache__", DRAFT].contains(&name) {
            continue;
        }
        match path.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => match fs::read_dir(&path) {
                Ok(entries) => pending.extend(entries.flatten().map(|entry| entry.path())),
                Err(_) => is_whole = false,
            },
            Ok(metadata) => visit(&path, &metadata),
            Err(_) => is_whole = false,
        }
    }
    is_whole
}

/// Whether a file could change what a package does, and not only what it knows.
pub fn is_code(path: &Path) -> bool {
    [Language::JavaScript, Language::Python].iter().any(|language| language.loads(path))
        || matches!(files::extension(path), "pth" | "sh")
        || files::name(path) == "package.json"
        || path.iter().any(|part| files::extension(part.as_ref()) == "dist-info")
        || files::head(path, 4).is_some_and(|it| it.starts_with(b"#!") || it == b"\x7fELF")
}

/// A path below `root` as text, whatever its bytes.
pub fn name_of(root: &Path, path: &Path) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let relative = path.strip_prefix(root).unwrap_or(path);
    percent_encode(relative.as_os_str().as_bytes(), ESCAPED).to_string()
}

pub fn path_of(name: &str) -> PathBuf {
    OsString::from_vec(percent_decode_str(name).collect()).into()
}

fn nanoseconds(time: std::io::Result<SystemTime>) -> u64 {
    let elapsed = time.ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    elapsed.map_or(0, |elapsed| elapsed.as_nanos() as u64)
}
