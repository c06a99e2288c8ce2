//! Reads the values that a call's arguments name.

use std::path::{Path, PathBuf};

use mcpbox_mcp::json;

/// Further values of one argument grant nothing.
pub const MAX_VALUES: usize = 1024;
const MAX_DEPTH: usize = 6;

/// The strings at a dotted path. A list, at any step, stands for each of its items.
pub fn strings(arguments: &str, keys: &[String]) -> Vec<String> {
    values(arguments, keys).into_iter().filter_map(json::text).map(String::from).collect()
}

/// The same, and each number as it is written.
pub fn scalars(arguments: &str, keys: &[String]) -> Vec<String> {
    let scalar = |value: &str| json::text(value).map_or(value.into(), String::from);
    values(arguments, keys).into_iter().map(scalar).collect()
}

fn values<'a>(arguments: &'a str, keys: &[String]) -> Vec<&'a str> {
    let mut found = Vec::new();
    collect(arguments, keys, &mut found);
    found
}

fn collect<'a>(value: &'a str, keys: &[String], found: &mut Vec<&'a str>) {
    if value.starts_with('[') {
        for item in json::items(value).filter(|item| !item.starts_with('[')) {
            collect(item, keys, found);
        }
    } else if let Some((key, rest)) = keys.split_first() {
        if let Some(member) = json::member(value, key) {
            collect(member, rest, found);
        }
    } else if found.len() < MAX_VALUES
        && value.starts_with(|it| matches!(it, '"' | '-' | '0'..='9'))
    {
        found.push(value);
    }
}

/// Every string among the values that is short enough to be a path.
pub fn short_strings(arguments: &str) -> Vec<String> {
    let (mut found, mut level) = (Vec::new(), vec![arguments]);
    for _ in 0..MAX_DEPTH {
        for value in std::mem::take(&mut level) {
            let inner = json::items(value).chain(json::members(value).map(|(_, value)| value));
            level.extend(inner.filter(|value| value.starts_with(['"', '[', '{'])).take(MAX_VALUES));
            if value.len() <= libc::PATH_MAX as usize && found.len() < MAX_VALUES {
                found.extend(json::text(value).map(String::from));
            }
        }
        level.truncate(MAX_VALUES);
    }
    found
}

/// The path that a value names. It may be relative.
pub fn path(value: &str, home: &Path) -> Option<PathBuf> {
    if value.is_empty() || value.contains('\0') {
        return None;
    }
    if value.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("file:")) {
        return url::Url::parse(value).ok()?.to_file_path().ok();
    }
    Some(Path::new(value).strip_prefix("~").map_or(value.into(), |rest| home.join(rest)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_dotted_paths_through_lists() {
        let json = r#"{"n":1e999,"a":{"b":["x",2,"y"]},"edits":[{"path":"p"},{},{"path":"q"}]}"#;
        let at = |keys: &str| strings(json, &keys.split('.').map(Into::into).collect::<Vec<_>>());
        assert_eq!(at("a.b"), ["x", "y"]);
        assert_eq!(at("edits.path"), ["p", "q"]);
        assert!(at("a").is_empty() && at("n").is_empty() && at("missing.b").is_empty());
    }

    #[test]
    fn reads_home_and_file_urls() {
        let read = |value| path(value, Path::new("/h"));
        assert_eq!(read("~/a b"), Some("/h/a b".into()));
        assert_eq!(read("~x/a"), Some("~x/a".into()));
        assert_eq!(read("file:///w/a%20b"), Some("/w/a b".into()));
        assert_eq!(read("file://elsewhere/w/a"), None);
        assert_eq!(read(""), None);
    }
}
