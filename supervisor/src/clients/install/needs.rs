//! What a server needs in order to work under `exec` as it did without.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use mcpbox_policy::{builtin, parse_env_name};
use mcpbox_runtimes::obstacle::obstacle;
use mcpbox_runtimes::{Identity, Invocation, identify};
use regex_lite::Regex;

use crate::clients::config;
use crate::clients::config::entry::Entry;
use crate::clients::config::placeholders::Placeholders;
use crate::clients::config::plugins::{CLAUDE_DATA, GEMINI_ROOT};

/// The runtime already grants the paths in these.
const GRANTED_PATHS: [&str; 6] = [
    "PATH",
    "PYTHONPATH",
    "NODE_PATH",
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
];

#[derive(Default)]
pub struct Needs {
    /// An ID for a server that has no package, and would be named by a hash.
    pub name: Option<String>,
    pub variables: Vec<String>,
    /// The flags that give a plugin's server the plugin's own folders.
    pub grants: Vec<String>,
    /// Why it cannot be confined.
    pub obstacle: Option<String>,
    /// What the user may have to add.
    pub notes: Vec<String>,
}

impl Needs {
    /// `words` is the server's own command.
    pub fn of(entry: &Entry, words: &[String], placeholders: &Placeholders) -> Self {
        let mut needs = Self::default();
        let declared = declared(entry, placeholders, &mut needs.notes);
        let value = |(name, value): &(String, Option<String>)| {
            Some((name.clone(), placeholders.for_judging(value.as_ref()?)))
        };
        let values: Vec<_> = declared.iter().filter_map(value).collect();
        let words: Vec<_> = words.iter().map(|word| placeholders.for_judging(word)).collect();
        let own = values.iter().map(|(name, value)| (name.into(), value.into()));
        let invocation = Invocation {
            command: words.iter().map(OsString::from).collect(),
            cwd: placeholders.cwd.clone(),
            env: std::env::vars_os().filter(|(name, _)| name == "PATH").chain(own).collect(),
            home: placeholders.home.clone(),
        };
        for (name, _) in declared {
            if parse_env_name(&name).is_err() || name.contains('*') || name.starts_with('-') {
                needs.notes.push(format!("{name:?} is no variable's name, and is not passed on"));
            } else if name != "PATH" && !needs.variables.contains(&name) {
                // Every server gets PATH, with version managers' shims resolved.
                needs.variables.push(name);
            }
        }
        let Identity { package, catalog, .. } = identify(&invocation, None).unwrap_or_default();
        let plugin =
            placeholders.plugin.as_ref().map(|it| it.name()).filter(|it| *it != entry.name);
        let name = format!("{} {}", plugin.unwrap_or_default(), entry.name);
        needs.name = package.is_none().then(|| plain_name(&name)).flatten();
        needs.obstacle = obstacle(&invocation);
        if needs.obstacle.is_none() {
            needs.grants = own_folders(entry, placeholders).flat_map(plugin_grant).collect();
            if catalog.as_deref().and_then(builtin::for_package).is_none() {
                needs.notes.extend(missing_grants(&words, &values, placeholders));
            }
        }
        needs
    }
}

/// The entry's variables, those of its `envFile` first, with their values where a file has them.
pub fn declared(
    entry: &Entry,
    placeholders: &Placeholders,
    notes: &mut Vec<String>,
) -> Vec<(String, Option<String>)> {
    let mut variables = Vec::new();
    if let Some(file) = entry.setting("envFile").and_then(|file| file.text()) {
        match config::read(&placeholders.absolute(placeholders.folders(file).as_ref())) {
            Ok(text) => variables = assignments(&text),
            Err(_) => notes.push(format!(
                "its envFile {file} cannot be read: run `mcpbox install` again when it can, to \
                 pass its variables on"
            )),
        }
    }
    let own = entry.variables().into_iter();
    variables.extend(own.map(|(name, value)| (name.into(), value.map(Into::into))));
    let settings = placeholders.plugin.iter().flat_map(|plugin| &plugin.settings);
    variables.extend(settings.map(|name| (name.clone(), None)));
    let exported = own_folders(entry, placeholders).filter(|name| *name != GEMINI_ROOT);
    variables.extend(exported.map(|name| (name.into(), Some(format!("${{{name}}}")))));
    variables
}

/// The placeholders of its plugin's folders, if it uses one. A package that a plugin only names
/// needs none.
fn own_folders(entry: &Entry, placeholders: &Placeholders) -> impl Iterator<Item = &'static str> {
    let words = entry.launch.iter().flat_map(|launch| &launch.words).map(String::as_str);
    let values = entry.variables().into_iter().filter_map(|(_, value)| value);
    let mut texts = words.chain(values).chain(entry.setting("cwd").and_then(|cwd| cwd.text()));
    let mut names: Vec<_> = placeholders.plugin_folders().map(|(name, _)| *name).collect();
    if !texts.any(|text| names.iter().any(|name| text.contains(name))) {
        names.clear();
    }
    names.into_iter()
}

pub fn plugin_grant(placeholder: &str) -> [String; 2] {
    let flag = if placeholder == CLAUDE_DATA { "--write" } else { "--read" };
    [flag.into(), format!("${{{placeholder}}}")]
}

pub fn assignments(text: &str) -> Vec<(String, Option<String>)> {
    static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
        // A quoted value may span lines, and one of those may look like a name.
        let value = r#"(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^#\r\n]*))"#;
        Regex::new(&format!(r"(?m)^[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*=[ \t]*{value}"))
            .expect("the pattern is valid")
    });
    let all = ASSIGNMENT.captures_iter(text);
    all.map(|found| {
        let value = found.iter().skip(2).flatten().next();
        (found[1].into(), value.map(|value| value.as_str().trim_end().into()))
    })
    .collect()
}

/// A name in which no client finds a placeholder, and that cannot pass for an option.
pub fn plain_name(name: &str) -> Option<String> {
    let parts = name.split(|c: char| !c.is_alphanumeric() && !"._".contains(c));
    let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
    name.contains(char::is_alphanumeric).then(|| parts.join("-"))
}

/// What the entry points at and no default policy grants. Granting is the user's decision.
fn missing_grants(
    words: &[String],
    values: &[(String, String)],
    placeholders: &Placeholders,
) -> Vec<String> {
    let mut notes = Vec::new();
    for (name, value) in values {
        let is_granted = GRANTED_PATHS.contains(&&**name)
            || placeholders.plugin_folders().any(|(_, own)| Path::new(value).starts_with(own));
        let is_path = value.starts_with(['/', '~', '.']) && !is_granted;
        if name == "HOME" {
            notes.push("it sets HOME, so mcpbox keeps its policies and logs there too".into());
        } else if is_path && placeholders.absolute(Path::new(value)).exists() {
            notes.push(format!("to let it use the path in {name}, add `--read` or `--write`"));
        }
    }
    notes.extend(
        words
            .iter()
            .find_map(|word| settings_beside(word, placeholders))
            .map(|file| format!("if it loads {}, add `--read` for that file", file.display())),
    );
    notes
}

/// The `.env` of a script's project, which is no part of its runtime.
fn settings_beside(word: &str, placeholders: &Placeholders) -> Option<PathBuf> {
    let is_script = matches!(Path::new(word).extension()?.to_str()?, "js" | "mjs" | "ts" | "py");
    let script =
        Some(placeholders.absolute(word.as_ref())).filter(|it| is_script && it.is_file())?;
    script.ancestors().skip(1).take(2).map(|folder| folder.join(".env")).find(|it| it.is_file())
}
