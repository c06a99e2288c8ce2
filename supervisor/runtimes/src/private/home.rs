//! A server's private home, which holds what is new and links to all else in the user's own.
//!
//! A link grants nothing. It lets a server that opens `~/.kube/config` have the file or a denial,
//! and keeps a write to `~/Documents` from ending up where the user would never look.
//!
//! A live server can plant symlinks here at any moment, so each step starts from a descriptor.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use mcpbox_base::text::printable;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, readlinkat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};
use rustix::fs::Dir;

use super::{FOLDER, Owner, open_folder};

/// Programs make their own new folders in these, so each stays private and its entries are linked.
const PARENTS: [&str; 4] = [".config", ".local", ".local/share", ".local/state"];

/// Not linked. A server starts with empty ones, since code that it left there would run elsewhere.
const CACHES: [&str; 6] =
    [".cache", ".npm", ".node-gyp", ".pnpm-store", ".ccache", ".local/state/mcpbox"];

const MAX_DEPTH: usize = 32;
const MAX_LINKS: usize = 10_000;

/// Paths are relative to the home, unless they are said to be real.
#[derive(Clone, Debug, Default)]
pub struct Home {
    pub path: PathBuf,
    pub owner: Owner,
    /// The user's own home, resolved.
    pub real: PathBuf,
    /// Whether all of it is linked, or only what is granted.
    pub is_mirrored: bool,
    /// The real places of `.config` and its kin, where the user has moved them.
    pub moved: Vec<(&'static str, PathBuf)>,
    /// Linked even if they are missing, or in a cache.
    pub granted: Vec<PathBuf>,
    /// The files that mcpbox writes in place of the user's.
    pub supplied: Vec<PathBuf>,
}

/// What [`Home::link`] left.
#[derive(Default)]
pub struct Links {
    pub paths: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

impl Home {
    pub fn link(&self) -> Links {
        let mut links = Links::default();
        let top = open_folder(&self.path);
        if let Err(error) = top.and_then(|top| self.merge(&top, Path::new(""), &mut links)) {
            links.warnings.push(format!("the private home lacks links to your own: {error:#}"));
        }
        links
    }

    /// Changes whenever the user's home gains or loses an entry that would be linked.
    pub fn stamp(&self) -> Vec<Option<SystemTime>> {
        let folders = [""].into_iter().chain(PARENTS).flat_map(|it| self.places(Path::new(it)));
        folders.map(|folder| folder.metadata().and_then(|it| it.modified()).ok()).collect()
    }

    /// Writes a file that mcpbox supplies.
    pub fn write(&self, file: &Path, contents: &[u8]) -> Result<()> {
        let mode =
            if contents.starts_with(b"#!") { Mode::S_IRWXU } else { Mode::S_IRUSR | Mode::S_IWUSR };
        let (mut folder, mut at) = (open_folder(&self.path)?, PathBuf::new());
        for name in file.parent().into_iter().flatten() {
            at.push(name);
            folder = self.make_folder(&folder, name, &at)?;
        }
        let draft = format!(".mcpbox-{:08x}", getrandom::u32()?);
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let mut new = File::from(openat(&folder, &*draft, flags, mode)?);
        new.write_all(contents)?;
        self.give_away(&new)?;
        Ok(renameat(&folder, &*draft, &folder, file.file_name().context("no file name")?)?)
    }

    /// Brings the private folder `at` into line with the real one.
    fn merge(&self, folder: &File, at: &Path, links: &mut Links) -> Result<()> {
        let mut real = BTreeMap::new();
        if self.is_mirrored && !is_cache(at) {
            for place in self.places(at).iter().rev() {
                let entries = fs::read_dir(place).into_iter().flatten().flatten();
                real.extend(entries.map(|entry| (entry.file_name(), entry.path())));
            }
        }
        real.retain(|name, _| !is_cache(&at.join(name)));
        let granted =
            self.granted.iter().filter_map(|path| path.strip_prefix(at).ok()?.iter().next());
        let mut names: BTreeSet<_> = granted.map(OsStr::to_owned).collect();
        names.extend(real.keys().cloned().chain(names_in(folder)));
        for name in names {
            anyhow::ensure!(links.paths.len() < MAX_LINKS, "it has over {MAX_LINKS} entries");
            let path = at.join(&name);
            if !self.supplied.contains(&path) {
                self.merge_entry(folder, &path, real.remove(&name), links)?;
            }
        }
        Ok(())
    }

    fn merge_entry(
        &self,
        folder: &File,
        path: &Path,
        real: Option<PathBuf>,
        links: &mut Links,
    ) -> Result<()> {
        let name = path.file_name().unwrap_or_default();
        let is_granted = self.granted.iter().any(|granted| granted == path);
        let real = real.or_else(|| is_granted.then(|| self.real.join(path)));
        let leads_to =
            |paths: &[PathBuf]| paths.iter().any(|it| it.starts_with(path) && it != path);
        let is_parent = PARENTS.iter().any(|parent| path == Path::new(parent)) && !is_granted;
        let stays_private = leads_to(&self.supplied)
            || real.as_ref().map_or(leads_to(&self.granted), |real| is_parent && real.is_dir());
        if stays_private {
            // The server may have put a file of its own there.
            let Ok(inner) = self.make_folder(folder, name, path) else { return Ok(()) };
            return self.merge(&inner, path, links);
        }
        let link = readlinkat(folder, name).map(PathBuf::from);
        let is_own_link = link.as_ref().is_ok_and(|to| self.places(path).contains(to));
        if is_own_link && link.as_ref().ok() != real.as_ref() {
            unlinkat(folder, name, UnlinkatFlags::NoRemoveDir)?;
        }
        let Some(real) = real else { return Ok(()) };
        if !is_own_link && link != Err(Errno::ENOENT) {
            if self.has_data(folder, path) {
                return self.keep(folder, path, &real, links);
            }
            self.prune(folder, path);
        }
        match symlinkat(&real, folder, name) {
            Ok(()) | Err(Errno::EEXIST) => links.paths.push(path.into()),
            Err(errno) => Err(errno).with_context(|| format!("cannot link {}", shown(&real)))?,
        }
        Ok(())
    }

    /// The server's own data stays in use, and gains links to what only the user has.
    fn keep(&self, folder: &File, path: &Path, real: &Path, links: &mut Links) -> Result<()> {
        let earlier = links.warnings.len();
        if let Some(inner) = subfolder(folder, path).filter(|_| real.is_dir()) {
            self.merge(&inner, path, links)?;
        }
        links.warnings.truncate(earlier);
        let own = shown(&self.path.join(path));
        links.warnings.push(format!(
            "the server has its own {own}, and uses that in place of {}. To switch, stop the \
             server and move its own away",
            shown(real)
        ));
        Ok(())
    }

    /// Whether this is anything but mcpbox's links and the folders around them.
    fn has_data(&self, folder: &File, path: &Path) -> bool {
        match subfolder(folder, path) {
            Some(inner) => names_in(&inner).iter().any(|it| self.has_data(&inner, &path.join(it))),
            None => !self.is_own_link(folder, path),
        }
    }

    /// Removes only mcpbox's links and empty folders, whatever has appeared since the check.
    fn prune(&self, folder: &File, path: &Path) {
        let name = path.file_name().unwrap_or_default();
        if let Some(inner) = subfolder(folder, path) {
            names_in(&inner).iter().for_each(|it| self.prune(&inner, &path.join(it)));
            let _ = unlinkat(folder, name, UnlinkatFlags::RemoveDir);
        } else if self.is_own_link(folder, path) {
            let _ = unlinkat(folder, name, UnlinkatFlags::NoRemoveDir);
        }
    }

    fn is_own_link(&self, folder: &File, path: &Path) -> bool {
        readlinkat(folder, path.file_name().unwrap_or_default())
            .is_ok_and(|to| self.places(path).contains(&to.into()))
    }

    /// The real paths that `path` may stand for, the likeliest first.
    fn places(&self, path: &Path) -> Vec<PathBuf> {
        let moved = self.moved.iter();
        let moved =
            moved.filter_map(|(usual, real)| Some(real.join(path.strip_prefix(usual).ok()?)));
        moved.chain([self.real.join(path)]).collect()
    }

    fn make_folder(&self, parent: &File, name: &OsStr, path: &Path) -> Result<File> {
        if self.is_own_link(parent, path) {
            unlinkat(parent, name, UnlinkatFlags::NoRemoveDir)?;
        }
        let is_new = mkdirat(parent, name, Mode::S_IRWXU).is_ok();
        let folder = openat(parent, name, FOLDER, Mode::empty())?.into();
        if is_new {
            self.give_away(&folder)?;
        }
        Ok(folder)
    }

    fn give_away(&self, file: &File) -> std::io::Result<()> {
        self.owner.map_or(Ok(()), |(uid, gid)| fchown(file, Some(uid), Some(gid)))
    }
}

fn is_cache(path: &Path) -> bool {
    CACHES.iter().any(|cache| path.starts_with(cache))
}

/// The entry of `folder` that `path` ends in, if it is a folder.
fn subfolder(folder: &File, path: &Path) -> Option<File> {
    let name = path.file_name().filter(|_| path.iter().count() <= MAX_DEPTH)?;
    openat(folder, name, FOLDER, Mode::empty()).ok().map(File::from)
}

fn names_in(folder: &File) -> Vec<OsString> {
    let entries = Dir::read_from(folder).into_iter().flatten().map_while(Result::ok);
    let names = entries.map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned());
    names.filter(|name| name != "." && name != "..").collect()
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).to_string()
}
