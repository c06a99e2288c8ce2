//! Tells from an option's name what it does with a path.

use super::names::{is_in, words};

/// They say that a value is a path, and no more.
const PATH_NOUNS: &str =
    "path paths file files filename dir dirs directory directories folder folders root roots";
/// Their values are paths too.
const PLACES: &str = "cwd workdir datadir outdir repo repository output out";
/// Their values are no paths, even when one of that name happens to exist.
const NO_PATHS: &str = "transport mode host port name level env endpoint prefix";

/// They exclude, whatever follows them.
const EXCLUSIONS: &str = "
    exclude excludes excluded exclusion exclusions except deny denied denylist blacklist blocklist
    blocked forbid forbidden disallow disallowed";
/// They exclude in `--skip-dir`, and are switches in `--skip-checks`.
const WEAK_EXCLUSIONS: &str =
    "ignore ignores ignored skip omit hide hidden block without no not protect protected mask";
const OBJECTS: &str = "access read index scan watch pattern patterns glob globs list from";

const READ_ONLY: &str = "readonly ro readable";
/// The server only consults what they name.
const SETTINGS: &str = "
    c config configs configuration conf cfg settings rc rcfile env envfile dotenv kubeconfig policy
    rules ca cacert cert certs certificate key keyfile";
const PROGRAMS: &str = "
    executable exec exe binary bin program command cmd interpreter runtime shell script scripts
    python node java browser chrome chromium firefox driver git plugin plugins extension extensions
    hook hooks preload require";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meaning {
    /// Its values are what the server must keep away from.
    Excludes,
    /// The server promises not to change its values.
    ReadOnly,
    /// Its one value is a program, or holds settings.
    Consulted,
    NoPath,
    /// It may take a path or a name, or be a switch in front of a positional word.
    Other,
}

impl Meaning {
    pub fn of(option: &str) -> Self {
        let words = words(option);
        let has = |list: &str| words.iter().any(|word| is_in(list, word));
        // In `--browser-data-dir` it is `data`.
        let head = words.iter().rfind(|word| !is_in(PATH_NOUNS, word)).map_or("", String::as_str);
        let last = words.last().map_or("", String::as_str);
        let writes = has("write writes writable");
        if has(EXCLUSIONS)
            || (has(WEAK_EXCLUSIONS)
                && [WEAK_EXCLUSIONS, PATH_NOUNS, OBJECTS].iter().any(|list| is_in(list, last)))
        {
            Self::Excludes
        } else if has(READ_ONLY) || (has("read") && !writes) || (writes && has("no disable")) {
            Self::ReadOnly
        } else if is_in(NO_PATHS, last) {
            Self::NoPath
        } else if (is_in(SETTINGS, head) || is_in(PROGRAMS, head)) && !has("no disable") {
            Self::Consulted
        } else {
            Self::Other
        }
    }
}

/// Whether an option's name says that its value is a path, as `--browser` does not.
pub fn takes_path(option: &str) -> bool {
    let last = words(option).pop().unwrap_or_default();
    [PATH_NOUNS, PLACES, "config conf executable"].iter().any(|list| is_in(list, &last))
}
