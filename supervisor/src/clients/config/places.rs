//! Where each client keeps its servers.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Each client's files, from the home folder as `~` or from the project as `.`. A `*` stands for
/// any name in a folder.
#[rustfmt::skip]
const FILES: [(&str, &[&str]); 12] = [
    ("claude-desktop", &["~/.config/Claude/claude_desktop_config.json"]),
    ("claude-code", &["~/.claude.json", "./.mcp.json"]),
    ("cursor", &["~/.cursor/mcp.json", "./.cursor/mcp.json"]),
    ("vscode", &[
        "EDITOR/mcp.json", "EDITOR/profiles/*/mcp.json", "EDITOR/settings.json",
        "./.vscode/mcp.json",
    ]),
    ("windsurf", &["~/.codeium/windsurf/mcp_config.json", "~/.config/devin/mcp_config.json"]),
    ("zed", &["~/.config/zed/settings.json", "./.zed/settings.json"]),
    ("codex", &["~/.codex/config.toml", "./.codex/config.toml"]),
    ("gemini", &[
        "~/.gemini/settings.json", "./.gemini/settings.json", "/etc/gemini-cli/settings.json",
    ]),
    ("opencode", &[
        "~/.config/opencode/opencode.json", "~/.config/opencode/opencode.jsonc",
        "./opencode.json", "./opencode.jsonc",
        "./.opencode/opencode.json", "./.opencode/opencode.jsonc",
    ]),
    ("goose", &["~/.config/goose/config.yaml"]),
    ("cline", &[
        "EDITOR/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
        "~/.cline/data/settings/cline_mcp_settings.json",
    ]),
    ("continue", &[
        "~/.continue/config.yaml", "~/.continue/config.json",
        "~/.continue/mcpServers/*.yaml", "~/.continue/mcpServers/*.yml",
        "~/.continue/mcpServers/*.json",
        "./.continue/mcpServers/*.yaml", "./.continue/mcpServers/*.yml",
        "./.continue/mcpServers/*.json",
    ]),
];

/// What `EDITOR` stands for: the user's folder in each build of VS Code.
const EDITORS: [&str; 5] = [
    "~/.config/Code/User",
    "~/.config/Code - Insiders/User",
    "~/.config/Code - OSS/User",
    "~/.config/VSCodium/User",
    "~/.vscode-server/data/User",
];

/// A variable that names a folder, the start of the paths that it moves, and what they keep.
const MOVED: [(&str, &str, &str); 3] = [
    ("XDG_CONFIG_HOME", "~/.config/", ""),
    ("CLAUDE_CONFIG_DIR", "~/.claude.json", ".claude.json"),
    ("CODEX_HOME", "~/.codex/", ""),
];

#[derive(Clone, Debug)]
pub struct Place {
    /// Empty for a file that is no known client's.
    pub client: &'static str,
    pub file: PathBuf,
    /// The project that the file's servers start in.
    pub workspace: PathBuf,
}

impl Place {
    /// For a file that was not searched for. One outside the user's own settings is taken for
    /// a project's, at its top or in a folder such as `.vscode`.
    pub fn of(client: &str, file: PathBuf, home: &Path, cwd: &Path) -> Self {
        let is_hidden = |path: &&Path| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
        };
        let project = file.ancestors().take(3).find(is_hidden).and_then(Path::parent);
        let workspace = project.filter(|project| *project != home).unwrap_or(cwd).into();
        Self { client: clients().find(|known| *known == client).unwrap_or(""), file, workspace }
    }
}

pub fn clients() -> impl Iterator<Item = &'static str> {
    FILES.iter().map(|(client, _)| *client)
}

/// The user's files, and those of the working directory and of the repository that holds it.
pub fn existing(home: &Path, cwd: &Path) -> Vec<Place> {
    let repository = cwd.ancestors().find(|folder| folder.join(".git").exists());
    let mut places = Vec::new();
    for (client, patterns) in FILES {
        for pattern in patterns.iter().flat_map(|pattern| in_each_editor(pattern)) {
            let mut add = |start: &Path, rest: &str, workspace: &Path| {
                let files = matching(start, rest).into_iter();
                places.extend(files.map(|file| Place {
                    client,
                    file,
                    workspace: workspace.into(),
                }));
            };
            if let Some(rest) = pattern.strip_prefix("./") {
                [cwd].into_iter().chain(repository).for_each(|project| add(project, rest, project));
                continue;
            }
            add(home, pattern.trim_start_matches("~/"), cwd);
            // The usual place counts too: a client started from the desktop may lack the variable.
            for (variable, start, kept) in MOVED {
                let folder = env::var_os(variable).map(PathBuf::from).filter(|it| it.is_absolute());
                if let (Some(folder), Some(rest)) = (folder, pattern.strip_prefix(start)) {
                    add(&folder, &format!("{kept}{rest}"), cwd);
                }
            }
        }
    }
    places
}

/// Clients may share one file through links.
pub fn without_repeats(mut places: Vec<Place>) -> Vec<Place> {
    let mut seen = HashSet::new();
    places.retain(|Place { file, .. }| seen.insert(file.canonicalize().unwrap_or(file.clone())));
    places
}

fn in_each_editor(pattern: &str) -> Vec<String> {
    match pattern.strip_prefix("EDITOR") {
        Some(rest) => EDITORS.iter().map(|editor| format!("{editor}{rest}")).collect(),
        None => vec![pattern.into()],
    }
}

fn matching(start: &Path, pattern: &str) -> Vec<PathBuf> {
    let mut files = match pattern.split_once('*') {
        None => vec![start.join(pattern)],
        Some((folder, rest)) => {
            let paths = fs::read_dir(start.join(folder)).into_iter().flatten().flatten();
            let paths = paths.map(|entry| entry.path());
            match rest.strip_prefix('/') {
                Some(name) => paths.map(|path| path.join(name)).collect(),
                None => paths.filter(|path| path.to_string_lossy().ends_with(rest)).collect(),
            }
        }
    };
    files.retain(|file| file.exists());
    files.sort();
    files
}
