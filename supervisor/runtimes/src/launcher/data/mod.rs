//! Keeps the files that a server writes beside its code, whichever installation it runs from.
//!
//! They are kept outside the installations, where no server or install script can reach, and
//! mirrored into each one: mcpbox's own, and the one that the launcher uses without mcpbox.

pub(super) mod folder;
mod mirror;
pub(super) mod npm;
mod place;
pub(super) mod uv;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};

use anyhow::{Context, Result, ensure};
use mcpbox_base::store::{Contents, Owner, StoreFile, VERSION};
use mcpbox_base::text::lossless;
use serde::{Deserialize, Serialize};

use super::super::command::Command;
use super::super::{Invocation, Private, files, lookup, shown};
use super::cache::{self, Slot};
use super::{Package, Plan};
use folder::Folder;
use mirror::{Agreed, Mirror, Store};
pub use place::Layout;
use place::{Kind, Place, Stamp, path_of, walk};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Ledger {
    v: u64,
    places: BTreeMap<String, Agreed>,
}

impl Contents for Ledger {
    const FOLDER: &str = "package-data";
    const MAX_BYTES: usize = 256 << 20;

    fn new(_: &str, _: &str) -> Self {
        Self { v: VERSION, places: BTreeMap::new() }
    }

    fn remedy(_: &str) -> String {
        "by deleting it, which loses no data".into()
    }

    fn is_sound(&self) -> bool {
        let is_below = |name: &String| {
            path_of(name).components().all(|part| matches!(part, std::path::Component::Normal(_)))
        };
        self.places.values().flat_map(|agreed| agreed.files.keys()).all(is_below)
    }
}

/// The data of one server that npx or uvx starts.
pub struct PackageData {
    package: Package,
    command: Command,
    slot: Slot,
    store: Store,
    ledger: StoreFile<Ledger>,
    /// The installation that a launch uses now, which the lock marks as running.
    current: Option<(PathBuf, File)>,
}

impl PackageData {
    /// `None` for a server that runs in place, or has no launcher cache.
    pub fn open(inv: &Invocation, private: &Private) -> Result<Option<Self>> {
        let Plan { command, package: Some(package), .. } = Plan::of(inv)? else { return Ok(None) };
        if !private.launcher.is_dir() {
            return Ok(None);
        }
        let slot = Slot::open(private, &package.0.request())?;
        let server = slot.cache().parent().context("the launcher cache has no parent")?;
        let all = Folder::new(server, server.join(Ledger::FOLDER), slot.cache())?;
        let [files, conflicts, shipped] = ["files", "conflicts", "shipped"].map(|it| all.join(it));
        let ledger = StoreFile::of(Owner { state: server, key: "ledger", id: "", source: "" });
        let hold = |tree: PathBuf| {
            let lock = File::open(&tree)?;
            // Another run's probe holds it alone for a moment. A server could do so for ever.
            let wait = || std::thread::sleep(std::time::Duration::from_millis(1));
            (0..1000).take_while(|_| lock.try_lock_shared().is_err()).for_each(|_| wait());
            anyhow::Ok((tree, lock))
        };
        let current = slot.current().map(hold).transpose()?;
        let store = Store { files, conflicts, shipped };
        Ok(Some(Self { package, command, slot, store, ledger, current }))
    }

    /// Gives every installation what was saved in any. Returns what the user should hear.
    pub fn settle(&self) -> Result<Vec<String>> {
        self.mirror(&self.places(true)?, false)
    }

    /// As `settle`, but only if a server is running from another installation.
    pub fn share(&self) -> Result<Vec<String>> {
        let mut trees = files::entries(self.slot.cache()).into_iter().map(|(tree, _)| tree);
        match trees.any(|tree| !self.is_current(&tree) && is_running(&tree)) {
            true => self.mirror(&self.places(false)?, false),
            false => Ok(Vec::new()),
        }
    }

    /// Said at each start, since a conflict may have come up when nobody was listening.
    pub fn reminder(&self) -> Option<String> {
        let folder = &self.store.conflicts.path;
        fs::read_dir(folder).ok()?.next().map(|_| {
            format!(
                "{} holds copies of this server's data that differ from those in use: merge or \
                 delete them",
                shown(folder)
            )
        })
    }

    /// Removes old installations that nothing runs from and that hold nothing but the package.
    pub fn prune(&self) {
        let kept: BTreeSet<_> = self.store.scan().into_values().map(Stamp::file).collect();
        let retired = self.slot.retired();
        for (tree, installed) in cache::trees(self.slot.cache()) {
            let place = retired.contains(&tree).then(|| self.own_place(&tree, installed));
            let Some(Ok(Some(place))) = place else { continue };
            let Some(_lock) = File::open(&tree).ok().filter(|it| it.try_lock().is_ok()) else {
                continue;
            };
            let mut holds_more = !place.has_true_times();
            let is_whole = walk(vec![tree.clone()], &[cache::MARK], |_, file| {
                holds_more |= place.is_added(file) && !kept.contains(&Stamp::of(file).file());
            });
            if is_whole
                && !holds_more
                && let Ok(_settling) = self.ledger.lock()
            {
                cache::remove(&tree);
            }
        }
    }

    /// Puts the data where the command finds it without mcpbox.
    pub fn hand_back(&self) -> Result<Vec<String>> {
        let mut notes = self.settle()?;
        if self.store.scan().is_empty() {
            return Ok(notes);
        }
        let carry = || {
            // At its next start the launcher would install or update, and drop what it finds.
            let installed = self.install_bare();
            let places = self.places(true)?;
            let notes = self.mirror(&places, true)?;
            installed?;
            ensure!(places.iter().any(|it| it.kind == Kind::Bare), "its installation is not found");
            Ok(notes)
        };
        notes.retain(|note| !note.contains(mirror::UNDECIDED));
        notes.extend(carry().with_context(|| {
            let kept = shown(&self.store.files.path);
            format!("its data is kept in {kept}, but may not be there without mcpbox")
        })?);
        Ok(notes)
    }

    /// Has the user's launcher install the package as it would for their entry, and run nothing.
    fn install_bare(&self) -> Result<()> {
        let Self { command, package, .. } = self;
        let output = process::Command::new(lookup::find(&command.words[0], command)?)
            .args(package.0.bare_install_args(command))
            .current_dir(&command.cwd)
            .env_clear()
            .envs(&command.env)
            .stdin(Stdio::null())
            .output()?;
        let (name, status) = (command.name(), output.status);
        ensure!(status.success(), "{name} could not install the package ({status})");
        Ok(())
    }

    fn is_current(&self, tree: &Path) -> bool {
        self.current.as_ref().is_some_and(|(current, _)| current == tree)
    }

    fn own_place(
        &self,
        tree: &Path,
        installed: Option<std::time::SystemTime>,
    ) -> Result<Option<Place>> {
        let Some(mut layout) = self.package.0.layout(tree) else { return Ok(None) };
        layout.finished = installed.unwrap_or(layout.finished);
        let cache = self.slot.cache();
        let folder = Folder::new(cache, layout.root.clone(), cache)?;
        Ok(Some(Place::new(folder, layout, installed.map_or(Kind::Undated, |_| Kind::Own))))
    }

    /// Where copies differ when they first meet, the earlier place's is the one that is used.
    fn places(&self, with_bare: bool) -> Result<Vec<Place>> {
        let mut own = Vec::new();
        for (tree, installed) in cache::trees(self.slot.cache()) {
            own.extend(self.own_place(&tree, installed)?.map(|it| (self.is_current(&tree), it)));
        }
        own.sort_by_key(|(is_current, it)| std::cmp::Reverse((*is_current, it.layout.finished)));
        let mut places: Vec<_> = own.into_iter().map(|(_, place)| place).collect();
        let Some(first) = places.first().filter(|_| with_bare) else { return Ok(places) };
        for layout in self.package.0.bare_layouts(&first.layout, &self.command) {
            let Ok(folder) = Folder::new(&layout.root, layout.root.clone(), &layout.root) else {
                continue;
            };
            places
                .extend(Some(Place::new(folder, layout, Kind::Bare)).filter(Place::has_true_times));
        }
        Ok(places)
    }

    fn mirror(&self, places: &[Place], is_handing_back: bool) -> Result<Vec<String>> {
        let lock = self.ledger.lock()?;
        let before = self.ledger.read()?;
        let (mut ledger, mut notes) = (before.clone(), BTreeSet::new());
        let is_shipped = |name: &str| Stamp::at(&places[0].folder, name).is_some();
        let mut settle = |place: &Place| {
            // It may have been pruned while this waited for the lock.
            if !place.layout.root.is_dir() {
                return Ok(false);
            }
            let agreed = ledger.places.entry(lossless(place.layout.root.as_os_str())).or_default();
            if place.kind == Kind::Bare && agreed.generation != place.generation() {
                // The launcher has dropped the files, and the server has not deleted them.
                *agreed = Agreed { generation: place.generation(), ..Agreed::default() };
            }
            let (store, notes) = (&self.store, &mut notes);
            let outcome =
                Mirror { store, place, agreed, is_handing_back, notes }.settle(is_shipped);
            let failure = || {
                format!("cannot carry the server's data to or from {}", shown(&place.layout.root))
            };
            match outcome {
                // Only the installation that is about to be used must have it all.
                Err(error) if !std::ptr::eq(place, &places[0]) => {
                    notes.insert(format!("{}: {error}", failure()));
                    Ok(false)
                }
                outcome => outcome.with_context(failure),
            }
        };
        let mut round = || places.iter().try_fold(false, |any, it| anyhow::Ok(settle(it)? | any));
        // The second passes on what the first took from a later place.
        let outcome = round().and_then(|has_taken| Ok(has_taken && round()?));
        ledger.places.retain(|root, agreed| !agreed.files.is_empty() && Path::new(root).is_dir());
        if ledger != before {
            lock.write(&ledger)?;
        }
        outcome.map(|_| notes.into_iter().collect())
    }
}

fn is_running(tree: &Path) -> bool {
    tree.is_dir() && File::open(tree).is_ok_and(|tree| tree.try_lock().is_err())
}
