//! Picks the paths out of a server's arguments, for `${args}`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode;

use super::command::Command;
use super::options::{Meaning, takes_path};
use super::{files, lookup};

const DATA_EXTENSIONS: [&str; 7] = ["db", "sqlite", "sqlite3", "duckdb", "json", "jsonl", "log"];

/// Every path that the server is given.
pub fn find(args: &[OsString], command: &Command) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for (path, _) in given(args, command) {
        if !paths.contains(&path) {
            paths.push(path);
        }
    }
    paths
}

/// Those among them that it is given only to read.
pub fn read_only(args: &[OsString], command: &Command) -> Vec<PathBuf> {
    let given = given(args, command);
    let is_writable = |path: &PathBuf| given.contains(&(path.clone(), true));
    given.iter().map(|(path, _)| path.clone()).filter(|path| !is_writable(path)).collect()
}

/// Each path, and whether it is there to be changed.
fn given(args: &[OsString], command: &Command) -> Vec<(PathBuf, bool)> {
    let mut given = Vec::new();
    for Group { option, values, is_attached } in groups(args) {
        let meaning = Meaning::of(&option);
        let mut excluded = None;
        for (index, value) in values.into_iter().enumerate() {
            let is_own = index == 0 && !option.is_empty();
            // Nothing says how many values an option takes, so a list goes on to the next option.
            let is_listed = is_own || !is_attached;
            let path = path_of(value, if is_own { &option } else { "" }, command);
            if meaning == Meaning::Excludes && is_own {
                excluded =
                    value.contains(&b'/').then(|| command.absolute(OsStr::from_bytes(value)));
                continue;
            }
            let Some(path) = path else { continue };
            // After a pattern, or a part of itself, a path is what the server serves.
            if is_listed && excluded.as_ref().is_some_and(|part| !is_inside(part, &path)) {
                continue;
            }
            let is_read_only = (meaning == Meaning::ReadOnly && is_listed)
                || (is_own && (meaning == Meaning::Consulted || is_program(&path)));
            given.push((path, !is_read_only));
        }
    }
    given
}

/// An option, which is empty for positional words, and the words up to the next.
#[derive(Default)]
struct Group<'a> {
    option: String,
    values: Vec<&'a [u8]>,
    /// The first value came after `=`.
    is_attached: bool,
}

fn groups(args: &[OsString]) -> Vec<Group<'_>> {
    let mut groups = vec![Group::default()];
    for word in args.iter().map(|word| word.as_bytes()) {
        if !word.starts_with(b"-") {
            groups.last_mut().into_iter().for_each(|group| group.values.push(word));
            continue;
        }
        let mut halves = word.splitn(2, |&byte| byte == b'=');
        let option = String::from_utf8_lossy(halves.next().unwrap_or_default());
        let values = Vec::from_iter(halves.next());
        let option = option.trim_start_matches('-').into();
        groups.push(Group { option, is_attached: !values.is_empty(), values });
    }
    groups
}

fn is_inside(part: &Path, whole: &Path) -> bool {
    let [part, whole] = [part, whole].map(|path| files::real(path).unwrap_or(path.into()));
    part != whole && part.starts_with(whole)
}

fn is_program(path: &Path) -> bool {
    lookup::is_executable(path)
        && files::head(path, 4).is_some_and(|start| start == b"\x7fELF" || start.starts_with(b"#!"))
}

fn path_of(value: &[u8], option: &str, command: &Command) -> Option<PathBuf> {
    if let Some(url) = value.strip_prefix(b"file://") {
        let path = url_path(url.strip_prefix(b"localhost").unwrap_or(url));
        return Some(path).filter(|path| path.is_absolute() && is_usable(path));
    }
    if let Some(url) = value.strip_prefix(b"sqlite:///") {
        // Libraries disagree on whether three slashes start a relative path.
        let path =
            Some(url_path(url)).filter(|path| !matches!(files::name(path), "" | ":memory:"))?;
        let readings = [command.absolute(&path), Path::new("/").join(&path)];
        let existing = readings.iter().find(|path| path.is_file());
        return existing.or_else(|| readings.iter().find(|path| is_new(path))).cloned();
    }
    let word = Path::new(OsStr::from_bytes(value));
    let has_slash = value.contains(&b'/');
    // `--endpoint /` is a route.
    if value.is_empty() || (Meaning::of(option) == Meaning::NoPath && (!has_slash || value == b"/"))
    {
        return None;
    }
    let path = command.absolute(word);
    let looks_like_path = has_slash
        || matches!(value, b"." | b".." | b"~")
        || takes_path(option)
        || DATA_EXTENSIONS.contains(&files::extension(word));
    // A bare word after any other option is a name, even when a folder of that name exists.
    let is_file_name = word.extension().is_some() && path.is_file();
    let counts = match looks_like_path {
        true => is_usable(&path),
        false => path.exists() && (option.is_empty() || is_file_name),
    };
    counts.then_some(path)
}

fn url_path(url: &[u8]) -> PathBuf {
    let path = url.split(|&byte| byte == b'?').next().unwrap_or_default();
    OsStr::from_bytes(&percent_decode(path).collect::<Vec<u8>>()).into()
}

fn is_usable(path: &Path) -> bool {
    path.exists() || is_new(path)
}

/// Whether the server could create it. A missing `/mcp` is a route, not a file.
fn is_new(path: &Path) -> bool {
    path.symlink_metadata().is_err()
        && path.parent().is_some_and(|parent| parent.parent().is_some() && parent.is_dir())
}
