//! What a server writes beside its code.

use sha2::{Digest, Sha512};

use super::super::super::launcher::PackageData;
use super::*;

const LINE: &str = "npx db";

/// A server that is running.
struct Run {
    data: PackageData,
    folder: PathBuf,
    notes: String,
}

impl World {
    fn start(&self, line: &str) -> Run {
        let data = PackageData::open(&self.command(line), &self.private).unwrap().unwrap();
        let notes = data.settle().unwrap().join("\n");
        Run { data, folder: self.discover(line).package_dir.unwrap(), notes }
    }

    fn update(&self, version: &str) -> Run {
        self.edit_state("checked", 0);
        self.install(LINE, version);
        let run = self.start(LINE);
        run.data.prune();
        run
    }

    /// What npx leaves without mcpbox. Returns the package's folder.
    fn bare(&self, version: &str) -> PathBuf {
        let tree = self.path(".npm/_npx").join(hex::encode(&Sha512::digest("db")[..8]));
        let _ = fs::remove_dir_all(&tree);
        self.npm_package(&tree, version);
        self.next_tick();
        tree.join("node_modules/db")
    }

    /// Waits until a file would be later than all that there are.
    fn next_tick(&self) {
        let now = || {
            self.file("clock", "tick");
            self.path("clock").metadata().unwrap().modified().unwrap()
        };
        let start = now();
        while now() == start {}
    }

    fn set_aside(&self) -> Vec<String> {
        let conflicts = self.private.launcher.with_file_name("package-data/conflicts");
        let times = files::entries(&conflicts).into_iter();
        let copies = times.flat_map(|(time, _)| files::entries(&time.join("db")));
        copies.map(|(file, _)| fs::read_to_string(file).unwrap()).collect()
    }
}

/// As careful servers do: through another file, which takes the name.
fn save(folder: &Path, name: &str, text: &str) {
    fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
    fs::write(folder.join("draft"), text).unwrap();
    fs::rename(folder.join("draft"), folder.join(name)).unwrap();
}

fn read(folder: &Path, name: &str) -> Option<String> {
    fs::read_to_string(folder.join(name)).ok()
}

#[test]
fn it_outlasts_updates_and_a_raised_version() {
    let world = World::with_launchers();
    let first = world.update("1.0.0").folder;
    let odd = Path::new(<OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"\xff%41"));
    save(&first, "dist/graph", "remembered");
    fs::write(first.join(odd), "").unwrap();
    for version in 2..8 {
        let folder = world.update(&format!("{version}.0.0")).folder;
        assert_eq!(read(&folder, "dist/graph").unwrap(), "remembered");
        assert!(folder.join(odd).exists() && !folder.join("only-in-1.0.0").exists());
    }
    assert!(!first.exists());
    world.install("npx db@9.0.0", "9.0.0");
    assert_eq!(read(&world.start("npx db@9.0.0").folder, "dist/graph").unwrap(), "remembered");
    assert!(world.set_aside().is_empty());
}

#[test]
fn two_running_versions_share_it_as_one_folder_would() {
    let world = World::with_launchers();
    let old = world.update("1.0.0");
    save(&old.folder, "graph", "a");
    save(&old.folder, "login", "token");
    (2..7).for_each(|version| drop(world.update(&format!("{version}.0.0"))));
    let new = world.start(LINE);
    save(&old.folder, "graph", "ab");
    old.data.share().unwrap();
    assert_eq!(read(&new.folder, "graph").unwrap(), "ab");
    fs::write(new.folder.join("graph"), "abc").unwrap();
    assert_eq!(read(&old.folder, "graph").unwrap(), "abc");
    fs::write(new.folder.join("login"), "renewed").unwrap();
    fs::remove_file(new.folder.join("login")).unwrap();
    new.data.share().unwrap();
    assert_eq!([read(&old.folder, "login"), read(&new.folder, "login")], [None, None]);
    assert!(world.set_aside().is_empty());
}

#[test]
fn of_two_copies_that_differ_both_are_kept_and_a_journal_stays_with_its_database() {
    let world = World::with_launchers();
    let old = world.update("1.0.0");
    save(&old.folder, "db", "start");
    let new = world.update("2.0.0");
    save(&new.folder, "db", "earlier");
    save(&new.folder, "db-wal", "earlier's journal");
    world.next_tick();
    save(&old.folder, "db", "later");
    let run = world.start(LINE);
    assert_eq!(
        [read(&run.folder, "db"), read(&run.folder, "db-wal")],
        [Some("later".into()), None]
    );
    assert_eq!(world.set_aside(), ["earlier", "earlier's journal"]);
    assert!(run.notes.contains("two copies of db/db") && run.data.reminder().is_some());
}

#[test]
fn an_installation_that_holds_what_cannot_be_carried_is_never_pruned() {
    let world = World::with_launchers();
    world.file("secrets/key", "");
    let linking = world.update("1.0.0").folder;
    world.link(linking.join("planted"), "secrets");
    let straying = world.update("2.0.0").folder;
    save(&straying, "../other/state", "kept");
    (3..8).for_each(|version| drop(world.update(&format!("{version}.0.0"))));
    let last = world.update("8.0.0").folder;
    assert!(linking.join("planted").exists() && !last.join("planted").exists());
    assert_eq!(read(&straying, "../other/state").unwrap(), "kept");
}

#[test]
fn it_replaces_the_packages_data_but_not_its_code() {
    let world = World::with_launchers();
    let old = world.update("1.0.0").folder;
    save(&old, "only-in-2.0.0", "mine");
    fs::write(old.join("index.js"), "#!/usr/bin/env node\npatched").unwrap();
    let new = world.update("2.0.0");
    assert_eq!(read(&new.folder, "only-in-2.0.0").unwrap(), "mine");
    assert!(!read(&new.folder, "index.js").unwrap().contains("patched"));
    assert!(new.notes.contains("The package's own is") && new.notes.contains("index.js is kept"));
    assert_eq!(world.start(LINE).notes, "");
}

#[test]
fn it_comes_from_the_launchers_own_cache_and_goes_back_without_code() {
    let world = World::with_launchers();
    let bare = world.bare("1.0.0");
    save(&bare, "graph", "before");
    let run = world.update("1.0.0");
    assert_eq!(read(&run.folder, "graph").unwrap(), "before");
    fs::write(run.folder.join("graph"), "during").unwrap();
    save(&run.folder, "plugin.js", "");
    assert_eq!(read(&bare, "graph").unwrap(), "before");

    let held = fs::File::open(bare.join("graph")).unwrap();
    let notes = run.data.settle().unwrap().join("\n");
    assert!(notes.contains("is in use") && notes.contains("would run unconfined"), "{notes}");
    assert_eq!(read(&bare, "graph").unwrap(), "before");
    drop(held);
    run.data.settle().unwrap();
    assert_eq!([read(&bare, "graph"), read(&bare, "plugin.js")], [Some("during".into()), None]);

    // An update without mcpbox drops the file, which is no deletion.
    let bare = world.bare("2.0.0");
    assert_eq!(read(&world.start(LINE).folder, "graph").unwrap(), "during");
    assert_eq!(read(&bare, "graph").unwrap(), "during");
}

#[test]
fn a_bare_copy_that_differs_is_left_until_the_user_chooses() {
    let world = World::with_launchers();
    let folder = world.update("1.0.0").folder;
    save(&folder, "graph", "confined");
    let bare = world.bare("1.0.0");
    save(&bare, "graph", "bare");
    assert!(world.start(LINE).notes.contains("Both are kept"));
    assert_eq!([&folder, &bare].map(|it| read(it, "graph").unwrap()), ["confined", "bare"]);
    fs::remove_file(world.private.launcher.with_file_name("package-data/files/db/graph")).unwrap();
    assert_eq!(read(&world.start(LINE).folder, "graph").unwrap(), "bare");
}

#[test]
fn what_the_first_release_left_in_a_replaced_installation_comes_back() {
    let world = World::with_launchers();
    // It named the installations in this file, and dated only the last.
    let request = super::super::super::identity::digest(&["npm", "db"], 12);
    let names = ["aaaaaaaa", "bbbbbbbb", "cccccccc"].map(|it| format!("{request}-{it}"));
    let folders =
        names.each_ref().map(|it| world.private.launcher.join(it).join("node_modules/db"));
    for (at, name) in names.iter().enumerate() {
        world.npm_package(&world.private.launcher.join(name), &format!("{at}.0.0"));
        world.file(folders[at].join("made-by-script"), &at.to_string());
        world.next_tick();
        match at {
            0 => save(&folders[0], "graph", "remembered"),
            1 => fs::hard_link(folders[0].join("graph"), folders[1].join("graph")).unwrap(),
            _ => {}
        }
        world.next_tick();
    }
    let installed = world.path("clock").metadata().unwrap().modified().unwrap();
    let state = serde_json::json!({
        "v": 1, "current": names[2], "installed": installed, "checked": 0,
        "replaced": [names[1], names[0]],
    });
    world.file(world.private.launcher.join(format!("{request}.json")), &state.to_string());
    fs::remove_dir_all(world.private.launcher.join(&names[0])).unwrap();
    let folder = world.start(LINE).folder;
    assert_eq!(folder, folders[2]);
    assert_eq!(read(&folder, "graph").unwrap(), "remembered");
    assert_eq!(read(&folder, "made-by-script").unwrap(), "2");
}
