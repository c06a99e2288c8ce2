//! Fills in what clients do, such as `${workspaceFolder}`. The result is never written back.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use super::entry::Entry;
use super::places::Place;
use super::plugins::Plugin;

/// `${{ secrets.A }}`, `${A}` and its kin, `{env:A}` or `{file:A}`, and `$A`.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{(\{[^{}]*\}|[^{}]*)\}|\{((?:env|file):[^{}]*)\}|\$([A-Za-z_]\w*)")
        .expect("the pattern is valid")
});

pub struct Placeholders {
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// Where the server starts.
    pub cwd: PathBuf,
    pub plugin: Option<Plugin>,
}

impl Placeholders {
    pub fn of(entry: &Entry, place: &Place, home: &Path) -> Self {
        let workspace = place.workspace.join(entry.project.unwrap_or_default());
        let workspace: PathBuf = workspace.components().collect();
        let plugin = place.plugin_of(entry).cloned();
        let mut this = Self { home: home.into(), cwd: workspace.clone(), workspace, plugin };
        if let Some(cwd) = entry.setting("cwd").and_then(|cwd| cwd.text()) {
            this.cwd = this.plugin.as_ref().map_or(this.cwd, |plugin| plugin.root.clone());
            this.cwd = this.absolute(this.folders(cwd).as_ref());
        }
        this
    }

    pub fn absolute(&self, path: &Path) -> PathBuf {
        path.strip_prefix("~").map_or_else(|_| self.cwd.join(path), |rest| self.home.join(rest))
    }

    /// Fills in the home, project and plugin folders, which are no secret.
    pub fn folders(&self, text: &str) -> String {
        self.fill(text, |_, _| None)
    }

    /// Also puts a plain word for what only a client fills in, lest it be taken for a shell's.
    pub fn for_judging(&self, text: &str) -> String {
        self.fill(text, |name, _| name.contains([':', '{']).then(|| "value".into()))
    }

    /// Also fills in variables. The error is a placeholder that only the client has a value for.
    pub fn for_starting(&self, text: &str, is_shell_line: bool) -> Result<String, String> {
        let mut unknown = None;
        let filled = self.fill(text, |name, whole| {
            let (name, default) = name.split_once(":-").map_or((name, None), |(a, b)| (a, Some(b)));
            let value = std::env::var(name.trim_start_matches("env:")).ok();
            let is_clients = name.contains([':', '{']) || (!is_shell_line && whole.contains('{'));
            if is_shell_line && !is_clients {
                return None;
            }
            let value = value.or(default.map(Into::into));
            if value.is_none() && is_clients {
                unknown = Some(whole.to_owned());
            }
            value
        });
        unknown.map_or(Ok(filled), Err)
    }

    pub fn plugin_folders(&self) -> impl Iterator<Item = &(&'static str, PathBuf)> {
        self.plugin.iter().flat_map(|plugin| &plugin.folders)
    }

    fn fill(&self, text: &str, mut other: impl FnMut(&str, &str) -> Option<String>) -> String {
        let replace = |found: &Captures| {
            let name = found.iter().skip(1).flatten().next().map_or("", |name| name.as_str());
            let folder: &Path = match name.split(":-").next().unwrap_or_default() {
                "HOME" | "env:HOME" | "userHome" => &self.home,
                "workspaceFolder" | "workspaceRoot" | "workspacePath" | "CLAUDE_PROJECT_DIR" => {
                    &self.workspace
                }
                "/" | "pathSeparator" => Path::new("/"),
                plain => match self.plugin_folders().find(|(known, _)| *known == plain) {
                    Some((_, folder)) => folder,
                    None => return other(name, &found[0]).unwrap_or_else(|| found[0].into()),
                },
            };
            folder.to_string_lossy().into_owned()
        };
        PLACEHOLDER.replace_all(text, replace).into_owned()
    }
}
