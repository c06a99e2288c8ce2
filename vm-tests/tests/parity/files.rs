//! What a case leaves behind, less what differs between two bare runs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mcpbox_testkit::World;

/// A case sets an earlier time than this on purpose.
const LONG_AGO: i64 = 1_100_000_000;

/// They hold inode numbers, times or random bytes. Each case prints what they mean.
const UNSTABLE: [&str; 3] = ["index", "notes.duckdb", "notes.duckdb.wal"];

pub type Files = BTreeMap<PathBuf, File>;

#[derive(Debug, PartialEq)]
pub struct File {
    mode: String,
    owner: (u32, u32),
    links: Option<u64>,
    modified: Option<i64>,
    /// Of a symlink, its target.
    contents: String,
}

pub fn left_in(world: &World) -> Files {
    let mut files = Files::new();
    for folder in [&world.home, &world.project, &world.outside] {
        add(folder, &world.state, &mut files);
    }
    files
}

fn add(path: &Path, state: &Path, files: &mut Files) {
    if path == state {
        return;
    }
    let facts = fs::symlink_metadata(path).unwrap();
    let mut contents = Vec::new();
    if facts.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| add(&entry.unwrap().path(), state, files));
    } else if facts.is_symlink() {
        contents = fs::read_link(path).unwrap().into_os_string().into_vec();
    } else if facts.is_file() && !UNSTABLE.iter().any(|name| path.ends_with(name)) {
        contents = fs::read(path).unwrap();
    }
    let file = File {
        mode: format!("{:o}", facts.mode()),
        owner: (facts.uid(), facts.gid()),
        links: facts.is_file().then(|| facts.nlink()),
        modified: Some(facts.mtime()).filter(|time| *time < LONG_AGO),
        contents: contents.escape_ascii().to_string(),
    };
    // mcpbox makes the folders on the way to its own.
    if !state.starts_with(path) {
        files.insert(path.into(), file);
    }
}

#[track_caller]
pub fn assert_same(bare: &Files, confined: &Files) {
    let paths: BTreeSet<_> = bare.keys().chain(confined.keys()).collect();
    let differing = paths.into_iter().filter(|path| bare.get(*path) != confined.get(*path));
    let shown = |files: &Files, path| format!("{:.400}", format!("{:?}", files.get(path)));
    let lines = differing.map(|path| {
        format!("{path:?}\n  bare: {}\n  confined: {}\n", shown(bare, path), shown(confined, path))
    });
    let lines: String = lines.collect();
    assert!(lines.is_empty(), "the files differ:\n{lines}");
}
