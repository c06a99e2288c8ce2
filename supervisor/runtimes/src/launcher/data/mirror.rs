//! Brings one installation and the kept files to agree, by which side has changed since they did.
//!
//! mcpbox's installations hold hard links to the kept files, so they behave as one shared folder.
//! A launcher's own cache holds copies, so that a confined server cannot write there.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};

use serde::{Deserialize, Serialize};

use super::super::super::shown;
use super::folder::{Entry, Folder};
use super::place::{Files, Kind, Place, Stamp, is_code, name_of, path_of, walk};

/// A database is of no use with another copy's journal.
const JOURNALS: [&str; 4] = ["-wal", "-shm", "-journal", ".wal"];

pub const UNDECIDED: &str = "Both are kept: delete one, and the other takes its place";

/// How each file was when a place last agreed with the kept files.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Agreed {
    pub generation: u64,
    pub files: BTreeMap<String, Pair>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    /// `None` if the place may not have the file.
    here: Option<Stamp>,
    kept: Stamp,
}

pub struct Store {
    pub files: Folder,
    /// Where the copy goes that lost a conflict.
    pub conflicts: Folder,
    /// Where a package's own file goes that the server's has replaced.
    pub shipped: Folder,
}

impl Store {
    pub fn scan(&self) -> Files {
        let mut found = Files::new();
        walk(vec![self.files.path.clone()], &[], |path, metadata| {
            if metadata.is_file() {
                found.insert(name_of(&self.files.path, path), Stamp::of(metadata));
            }
        });
        found
    }
}

pub struct Mirror<'a> {
    pub store: &'a Store,
    pub place: &'a Place,
    pub agreed: &'a mut Agreed,
    /// Whether a bare place is the one that will be used from now on, and so must yield.
    pub is_handing_back: bool,
    pub notes: &'a mut BTreeSet<String>,
}

impl Mirror<'_> {
    /// `is_shipped` tells a file that the current installation came with. Returns whether the kept
    /// files changed.
    pub fn settle(&mut self, is_shipped: impl Fn(&str) -> bool) -> io::Result<bool> {
        let known = self.agreed.files.iter().filter(|(_, pair)| pair.here.is_some());
        let (mut here, kept) = (self.place.scan(known.map(|(name, _)| name)), self.store.scan());
        if self.place.kind == Kind::Undated {
            // What its install scripts made looks like the server's.
            here.retain(|name, _| kept.contains_key(name) || !is_shipped(name));
        }
        let mut families = BTreeMap::<String, BTreeSet<String>>::new();
        for name in here.keys().chain(kept.keys()).chain(self.agreed.files.keys()) {
            let main = JOURNALS.iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
            families.entry(main.to_owned()).or_default().insert(name.clone());
        }
        let mut has_taken = false;
        for family in families.values() {
            match self.family(family, &here, &kept) {
                // A running server has renamed a file meanwhile. The next look finds it.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                taken => has_taken |= taken?,
            }
        }
        Ok(has_taken)
    }

    fn family(&mut self, names: &BTreeSet<String>, here: &Files, kept: &Files) -> io::Result<bool> {
        let (mut differing, mut has_changed, mut is_behind) = (Vec::new(), false, false);
        for name in names {
            let (ours, theirs) = (here.get(name).copied(), kept.get(name).copied());
            let pair = self.agreed.files.get(name);
            let is_as_before = self.is_same(ours, pair.and_then(|pair| pair.here));
            let is_current = self.is_same(theirs, pair.map(|pair| pair.kept));
            if is_as_before && is_current {
                continue;
            }
            if self.agree(name, ours, theirs)? {
                self.record(name, ours, theirs);
                continue;
            }
            has_changed |= !is_as_before;
            is_behind |= !is_current || pair.is_some_and(|pair| pair.here.is_none());
            differing.push(name.as_str());
        }
        let newest = |side: &Files| {
            differing.iter().filter_map(|it| side.get(*it)).map(|it| it.modified).max()
        };
        let has_any = |side: &Files| names.iter().any(|name| side.contains_key(name));
        let (own, files) = (&self.place.folder, &self.store.files);
        let takes = match (has_changed, is_behind) {
            (false, false) => return Ok(false),
            (true, false) if self.is_bare() && !has_any(here) => {
                // More likely a cleaner of caches than the server.
                self.set_aside(files, names, kept)?;
                true
            }
            (true, false) | (false, true) => has_changed,
            _ if !has_any(here) || !has_any(kept) => has_any(here),
            _ if self.is_bare() && !self.is_handing_back => {
                let path = path_of(differing[0]);
                self.notes.insert(format!(
                    "{} differs from this server's {}. {UNDECIDED}",
                    shown(&own.path.join(&path)),
                    shown(&files.path.join(&path)),
                ));
                return Ok(false);
            }
            _ if differing.iter().all(|name| self.is_idle_copy(name)) => false,
            _ => {
                let has_met = names.iter().any(|name| self.agreed.files.contains_key(name));
                let takes = has_met && !self.is_bare() && newest(here) > newest(kept);
                if !takes && self.is_held(names) {
                    return Ok(false);
                }
                match takes {
                    true => self.set_aside(files, names, kept)?,
                    false => self.set_aside(own, names, here)?,
                }
                takes
            }
        };
        if !takes && self.is_held(names) {
            return Ok(false);
        }
        for name in differing {
            let (ours, theirs) = (here.get(name).copied(), kept.get(name).copied());
            match takes {
                true => self.take(name, ours, theirs)?,
                false => self.give(name, ours, theirs)?,
            }
        }
        Ok(takes)
    }

    fn is_bare(&self) -> bool {
        self.place.kind == Kind::Bare
    }

    fn is_same(&self, now: Option<Stamp>, before: Option<Stamp>) -> bool {
        if self.is_bare() { now == before } else { now.map(Stamp::file) == before.map(Stamp::file) }
    }

    fn agree(&self, name: &str, ours: Option<Stamp>, theirs: Option<Stamp>) -> io::Result<bool> {
        if !self.is_bare() || ours.is_none() || theirs.is_none() {
            return Ok(self.is_same(ours, theirs));
        }
        let path = path_of(name);
        Entry(&self.place.folder, &path).has_bytes_of(Entry(&self.store.files, &path))
    }

    /// Restoring a backup turns links into such copies.
    fn is_idle_copy(&self, name: &str) -> bool {
        let path = path_of(name);
        let here = Entry(&self.place.folder, &path);
        !here.is_in_use() && here.has_bytes_of(Entry(&self.store.files, &path)).unwrap_or(false)
    }

    fn is_held(&mut self, names: &BTreeSet<String>) -> bool {
        let (folder, is_bare) = (&self.place.folder, self.is_bare());
        let mut paths = names.iter().map(|name| path_of(name));
        let Some(path) = paths.find(|path| is_bare && Entry(folder, path).is_in_use()) else {
            return false;
        };
        self.notes.insert(format!(
            "{} is in use, so it lacks what this server has saved in {}",
            shown(&folder.path.join(&path)),
            shown(&self.store.files.path.join(&path)),
        ));
        true
    }

    fn record(&mut self, name: &str, here: Option<Stamp>, kept: Option<Stamp>) {
        match kept {
            Some(kept) => self.agreed.files.insert(name.to_owned(), Pair { here, kept }),
            None => self.agreed.files.remove(name),
        };
    }

    fn transfer(&self, to: Entry, from: Entry) -> io::Result<()> {
        if self.is_bare() { to.copy(from) } else { to.link(from) }
    }

    fn take(&mut self, name: &str, ours: Option<Stamp>, theirs: Option<Stamp>) -> io::Result<()> {
        let path = path_of(name);
        let kept = Entry(&self.store.files, &path);
        match ours {
            Some(_) => self.transfer(kept, Entry(&self.place.folder, &path))?,
            None if theirs.is_some() => kept.remove()?,
            None => {}
        }
        let kept = Stamp::at(&self.store.files, name);
        self.record(name, if self.is_bare() { ours } else { kept }, kept);
        Ok(())
    }

    fn give(&mut self, name: &str, ours: Option<Stamp>, theirs: Option<Stamp>) -> io::Result<()> {
        let path = path_of(name);
        let (here, kept) = (Entry(&self.place.folder, &path), Entry(&self.store.files, &path));
        if ours.is_some() && !self.is_same(Stamp::at(here.0, name), ours) {
            return Err(ErrorKind::NotFound.into());
        }
        if theirs.is_none() {
            ours.map_or(Ok(()), |_| here.remove())?;
        } else if let Some(reason) = self.refusal(here, kept, ours.is_some())? {
            let (kept, here) = (shown(&kept.path()), shown(&here.path()));
            self.notes.insert(format!("{kept} is kept, and not put at {here}, since {reason}"));
            self.record(name, ours, theirs);
            return Ok(());
        } else {
            self.transfer(here, kept)?;
        }
        let given = if self.is_bare() { Stamp::at(here.0, name) } else { theirs };
        self.record(name, given, theirs);
        Ok(())
    }

    /// Why a kept file may not go to its place. A file of the package's that it replaces is saved.
    fn refusal(
        &mut self,
        here: Entry,
        kept: Entry,
        is_servers: bool,
    ) -> io::Result<Option<&'static str>> {
        if self.is_bare() && is_code(&kept.path()) {
            return Ok(Some("code that a confined server wrote would run unconfined there"));
        }
        let is_no_folder = |up: &std::path::Path| {
            here.0.path.join(up).symlink_metadata().is_ok_and(|it| !it.is_dir())
        };
        if here.1.ancestors().skip(1).any(is_no_folder) {
            return Ok(Some("the package has a file in place of its folder"));
        }
        let shipped = here.path().symlink_metadata().ok().filter(|_| !is_servers);
        let Some(shipped) = shipped else { return Ok(None) };
        if !shipped.is_file() || is_code(&here.path()) {
            return Ok(Some("the package has its own"));
        }
        if !here.has_bytes_of(kept)? {
            let saved = Entry(&self.store.shipped, here.1);
            saved.copy(here)?;
            let (here, saved) = (shown(&here.path()), shown(&saved.path()));
            self.notes.insert(format!("{here} is the server's copy. The package's own is {saved}"));
        }
        Ok(None)
    }

    fn set_aside(
        &mut self,
        from: &Folder,
        names: &BTreeSet<String>,
        has: &Files,
    ) -> io::Result<()> {
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ").to_string();
        let aside = self.store.conflicts.join(time);
        let is_linked = !self.is_bare();
        for path in names.iter().filter(|name| has.contains_key(*name)).map(|name| path_of(name)) {
            let (saved, from) = (Entry(&aside, &path), Entry(from, &path));
            // Linked, it also gets what a server that has it open still writes.
            if is_linked { saved.link(from) } else { saved.copy(from) }?;
            self.notes.insert(format!(
                "two copies of {} differed. The one that is not in use is kept as {}",
                shown(&path),
                shown(&saved.path()),
            ));
        }
        Ok(())
    }
}
