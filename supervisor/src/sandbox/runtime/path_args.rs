//! Picks the paths out of a server's arguments, for `${args}`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode;

use super::command::Command;
use super::files;

const DATA_EXTENSIONS: [&str; 7] = ["db", "sqlite", "sqlite3", "duckdb", "json", "jsonl", "log"];
const PATH_OPTIONS: [&str; 4] = ["path", "file", "dir", "directory"];
/// Their values are never paths, even when a folder of that name happens to exist.
const OTHER_OPTIONS: [&str; 9] =
    ["transport", "mode", "host", "port", "name", "level", "env", "endpoint", "prefix"];

pub fn find(args: &[OsString], command: &Command) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    let mut option = String::new();
    for word in args {
        let mut value = word.as_bytes();
        if value.starts_with(b"-") {
            let mut halves = value.splitn(2, |&byte| byte == b'=');
            option = String::from_utf8_lossy(halves.next().unwrap_or_default()).to_lowercase();
            let Some(attached) = halves.next() else { continue };
            value = attached;
        }
        let last_word = option.rsplit(['-', '_']).next().unwrap_or_default();
        if let Some(path) = path_of(value, last_word, command).filter(|path| !paths.contains(path))
        {
            paths.push(path);
        }
        option.clear();
    }
    paths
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
    if value.is_empty() || (OTHER_OPTIONS.contains(&option) && !has_slash) {
        return None;
    }
    let path = command.absolute(word);
    let looks_like_path = has_slash
        || PATH_OPTIONS.contains(&option)
        || DATA_EXTENSIONS.contains(&files::extension(word));
    let is_route = value == b"/" && OTHER_OPTIONS.contains(&option);
    (!is_route && (path.exists() || (looks_like_path && is_new(&path)))).then_some(path)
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
