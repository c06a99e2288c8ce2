//! The small languages inside a policy's strings: paths, variable names, tool names and rates.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::diagnostic::quoted;
use crate::{EntryHosts, PathSpec, Problem, Quiet, Rate, ToolPattern};

const MAX_PATH_BYTES: usize = 4095;
const MAX_TOOL_PATTERN: usize = 128;

/// The absolute folders that written paths start from.
#[derive(Clone, Copy, Debug)]
pub struct Anchors<'a> {
    /// For `~`.
    pub home: &'a Path,
    /// For a relative path.
    pub folder: &'a Path,
}

impl Anchors<'_> {
    /// Makes `text` absolute. `..` stays, since only the disk knows where it leads.
    pub fn resolve(self, text: &str) -> Result<PathBuf, Problem> {
        if text.trim().is_empty() {
            return Err(Problem::new("the path is empty", "name a file or folder, or remove it"));
        }
        if text.starts_with("file://") {
            return Err(Problem::new("a URL is not a path", "remove `file://`"));
        }
        let text = literal(text)?;
        let path = match text.strip_prefix('~') {
            None => self.folder.join(text),
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                self.home.join(rest.trim_start_matches('/'))
            }
            Some(_) => {
                return Err(Problem::new(
                    format!("{} is not expanded: `~user` is not supported", quoted(&text)),
                    "write `~/` for your own home, or else the full path",
                ));
            }
        };
        Ok(path.components().collect())
    }
}

impl PathSpec {
    /// An entry of `read`, `write` or `deny`.
    pub fn parse(text: &str, anchors: Anchors<'_>) -> Result<Self, Problem> {
        let Some(rest) = text.strip_prefix("${") else {
            return anchors.resolve(text).map(Self::Path);
        };
        let (name, suffix) = rest
            .split_once('}')
            .ok_or_else(|| Problem::new("the placeholder is not closed", "add `}`"))?;
        if let ("package", Some((folder, variable))) = (name, suffix.split_once("/${env:"))
            && let Some(variable) = variable.strip_suffix('}')
        {
            return Ok(Self::InPackage {
                folder: literal(folder)?,
                name: variable_name(variable)?,
            });
        }
        let suffix = literal(suffix)?;
        match (name, name.strip_prefix("env:")) {
            ("args", _) => Ok(Self::Args { suffix }),
            ("roots", _) => Ok(Self::Roots { suffix }),
            ("project", _) => Ok(Self::Project { suffix }),
            ("package", _) => Ok(Self::Package { suffix }),
            (_, Some(name)) => Ok(Self::Env { name: variable_name(name)?, suffix }),
            _ if is_variable_name(name) && name == name.to_uppercase() => Err(unexpanded(name)),
            _ => Err(Problem::unknown(
                "placeholder",
                name,
                &["args", "roots", "project", "package", "env:NAME"],
            )),
        }
    }

    /// An entry of `exec`, where a bare name is a program on `PATH`.
    pub fn parse_program(text: &str, anchors: Anchors<'_>) -> Result<Self, Problem> {
        let is_bare = !text.contains('/') && !text.starts_with('~') && !matches!(text, "." | "..");
        match Self::parse(text, anchors)? {
            Self::Path(_) if is_bare => literal(text).map(Self::Program),
            spec => Ok(spec),
        }
    }
}

impl EntryHosts {
    /// `None` if the entry of `connect` is no placeholder.
    pub(crate) fn parse(text: &str, anchors: Anchors<'_>) -> Option<Result<Self, Problem>> {
        let name = text.strip_prefix("${")?;
        let Some(name) = name.strip_suffix('}') else {
            let help = "write it alone, as in `${endpoints}`: it brings its own port";
            return Some(Err(Problem::new("a placeholder must be the whole entry here", help)));
        };
        if let Some(path) = name.strip_prefix("file:") {
            return Some(PathSpec::parse(path, anchors).map(Self::File));
        }
        Some(match (name, name.strip_prefix("env:")) {
            ("endpoints", _) => Ok(Self::Endpoints),
            ("providers", _) => Ok(Self::Providers),
            (_, Some(name)) => variable_name(name).map(Self::Env),
            _ => Err(Problem::unknown(
                "placeholder",
                name,
                &["endpoints", "providers", "env:NAME", "file:PATH"],
            )),
        })
    }
}

impl Quiet {
    pub(crate) fn parse(text: &str, anchors: Anchors<'_>) -> Result<Self, Problem> {
        if let Some(folder) = text.strip_suffix("/.") {
            return PathSpec::parse(folder, anchors).map(Self::Listing);
        }
        match text.starts_with(['/', '~', '.', '$']) || !text.contains(':') {
            true => PathSpec::parse(text, anchors).map(Self::Path),
            false => crate::parse_connect(text, anchors).map(Self::Endpoint),
        }
    }
}

/// What follows `**/` in an entry of `deny`.
pub(crate) fn denied_name(name: &str) -> Result<String, Problem> {
    let stars = name.matches('*').count();
    let is_name = !matches!(name, "" | "." | ".." | "*") && !name.contains(['/', '?', '[', '{']);
    if !is_name || stars > 1 {
        return Err(Problem::new(
            format!("{} is not a file's name", quoted(name)),
            "after `**/` write one name, with at most one `*`, as in `**/.env` or `**/*.pem`",
        ));
    }
    literal(&name.replace('*', "x")).map(|_| name.replace("$$", "$"))
}

/// Refuses what a shell would expand: taken literally, it would make a `deny` protect nothing.
pub(crate) fn literal(text: &str) -> Result<String, Problem> {
    if text.len() > MAX_PATH_BYTES {
        let message = format!("the path is longer than {MAX_PATH_BYTES} bytes");
        return Err(Problem::new(message, "name a folder above it"));
    }
    if text.contains('*') {
        return Err(Problem::new(
            format!("{} has a `*`, but globs are not supported in paths", quoted(text)),
            "name each file, or a folder, which covers everything beneath it",
        ));
    }
    if text.contains(char::is_control) {
        return Err(Problem::new(
            format!("{} has a control character", quoted(text)),
            "separate folders with `/`; between double quotes, a backslash starts an escape",
        ));
    }
    for (_, after) in text.split("$$").flat_map(|part| part.split_once('$')) {
        for tail in after.split('$') {
            if tail.starts_with('{') {
                return Err(Problem::new(
                    "a placeholder cannot stand here",
                    "it works only at the start of a `read`, `write`, `exec` or `deny` path",
                ));
            }
            if tail.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
                let mut words = tail.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
                return Err(unexpanded(words.next().unwrap_or_default()));
            }
        }
    }
    Ok(text.replace("$$", "$"))
}

fn unexpanded(variable: &str) -> Problem {
    let instead = match variable {
        "HOME" => "`~`".to_owned(),
        _ => quoted(&format!("${{env:{variable}}}")),
    };
    Problem::new(
        format!("the variable {} is not expanded", quoted(variable)),
        format!("start the path with {instead}, or write `$$` for a dollar sign"),
    )
}

/// An entry of `env`: a variable's name, which may end in `*`.
pub fn parse_env_name(text: &str) -> Result<String, Problem> {
    if let Some((name, _)) = text.split_once('=') {
        // The value may be a secret, so it is not repeated.
        return Err(Problem::new(
            format!("{} is given a value, but only a name belongs here", quoted(name)),
            "set the variable in the client's config, or under `set_env` in a policy",
        ));
    }
    if text != "*" {
        variable_name(text.strip_suffix('*').unwrap_or(text))?;
    }
    Ok(text.to_owned())
}

pub(crate) fn argument_path(text: &str) -> Result<Vec<String>, Problem> {
    if text.split('.').any(str::is_empty) || text.contains(['*', '[']) {
        return Err(Problem::new(
            format!("{} does not name an argument", quoted(text)),
            "write its name, or names joined by dots, as in `options.path`",
        ));
    }
    Ok(text.split('.').map(str::to_owned).collect())
}

pub(crate) fn variable_name(text: &str) -> Result<String, Problem> {
    if is_variable_name(text) {
        return Ok(text.to_owned());
    }
    Err(Problem::new(
        format!("{} is not a variable's name", quoted(text)),
        "use letters, digits and `_`, without `$`, as in `GITHUB_TOKEN`",
    ))
}

fn is_variable_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}

impl ToolPattern {
    pub(crate) fn parse(text: &str) -> Result<Self, Problem> {
        let invalid = |help: String| {
            Problem::new(format!("{} is not a tool's name or a glob", quoted(text)), help)
        };
        // These bounds also keep the glob within what `compile_matcher` takes without a panic.
        if !(1..=MAX_TOOL_PATTERN).contains(&text.chars().count())
            || text.contains(char::is_control)
        {
            return Err(invalid(format!(
                "use 1 to {MAX_TOOL_PATTERN} characters, and `*` for any text"
            )));
        }
        let glob = globset::Glob::new(text).map_err(|error| invalid(error.kind().to_string()))?;
        Ok(Self(glob.compile_matcher()))
    }
}

impl Rate {
    pub(crate) fn parse(text: &str) -> Result<Self, Problem> {
        let invalid = |help| Problem::new(format!("{} is not a rate", quoted(text)), help);
        let form = "write a number of calls per `s`, `min`, `hour` or `day`, as in \"30/min\"";
        let (calls, unit) = text.split_once('/').ok_or_else(|| invalid(form))?;
        let seconds = match unit.trim() {
            "s" | "sec" | "second" => 1,
            "min" | "minute" => 60,
            "h" | "hour" => 60 * 60,
            "d" | "day" => 24 * 60 * 60,
            _ => return Err(invalid(form)),
        };
        match calls.trim().parse() {
            Ok(0) => Err(invalid("to refuse every call, write `action = \"deny\"`")),
            Ok(calls) => Ok(Self { calls, per: Duration::from_secs(seconds) }),
            Err(_) => Err(invalid(form)),
        }
    }
}
