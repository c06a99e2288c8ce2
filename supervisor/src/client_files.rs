//! The one table of MCP clients' files: those that `install` reads, and those that a server must not.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    /// Servers' commands, and their keys.
    Servers,
    /// The same, but it is an administrator's to edit.
    ManagedServers,
    /// Logins, and copies of configs.
    Tokens,
    /// A plugin or an extension, or a list of them. They can bring servers.
    Plugins,
    /// Hooks, and settings that can name a command.
    Code,
}

use Holds::{Code, ManagedServers, Plugins, Servers, Tokens};

/// A path starts from the home folder as `~`, from a project as `.`, or from the project and every
/// folder above it as `..`. A `*` stands for any name in a folder, or for the start of one.
#[rustfmt::skip]
const TABLE: &[(&str, Holds, &[&str])] = &[
    ("claude-desktop", Servers, &["~/.config/Claude/claude_desktop_config.json"]),
    ("claude-desktop", Tokens, &["~/.config/Claude"]),
    ("claude-desktop", Plugins, &["~/.config/Claude/Claude Extensions/*"]),

    ("claude-code", Servers, &["~/.claude.json", "../.mcp.json"]),
    ("claude-code", ManagedServers, &["/etc/claude-code/managed-mcp.json"]),
    ("claude-code", Tokens, &[
        "~/.claude/.credentials.json", "~/.claude/backups", "~/.claude.json.backup", "~/.claude/ide",
    ]),
    ("claude-code", Plugins, &[
        "~/.claude/plugins/installed_plugins.json", "~/.claude/skills/*", "./.claude/skills/*",
    ]),
    // Not all of `plugins`: a plugin's server keeps its own files in `data`.
    ("claude-code", Code, &[
        "~/.claude/plugins/cache", "~/.claude/plugins/marketplaces",
        "~/.claude/plugins/known_marketplaces.json",
        "~/.claude/settings.json", "~/.claude/settings.local.json", "~/.claude/hooks",
        "~/.claude/agents", "~/.claude/commands", "~/.claude/shell-snapshots",
        "./.claude/settings.json", "./.claude/settings.local.json", "./.claude/hooks",
        "./.claude/agents", "./.claude/commands",
        "/etc/claude-code/managed-settings.json", "/etc/claude-code/managed-settings.d/*.json",
    ]),

    ("cursor", Servers, &["~/.cursor/mcp.json", "./.cursor/mcp.json"]),
    ("cursor", Tokens, &["~/.config/cursor/auth.json", "~/.config/Cursor/User/globalStorage"]),
    ("cursor", Code, &[
        "~/.cursor/hooks.json", "~/.cursor/hooks", "~/.cursor/extensions", "~/.cursor/plugins",
        "~/.config/Cursor/User", "./.cursor/hooks.json", "./.cursor/hooks",
    ]),

    ("vscode", Servers, &[
        "EDITOR/mcp.json", "EDITOR/profiles/*/mcp.json", "EDITOR/settings.json",
        "./.vscode/mcp.json",
    ]),
    ("vscode", Tokens, &["EDITOR/globalStorage/state.vscdb", "EDITOR/globalStorage/state.vscdb.backup"]),
    ("vscode", Code, &[
        "EDITOR", "~/.vscode/extensions", "~/.vscode-insiders/extensions", "~/.vscode-oss/extensions",
        "~/.vscode-server/extensions", "./.vscode/settings.json", "./.vscode/tasks.json",
    ]),

    ("windsurf", Servers, &["~/.codeium/windsurf/mcp_config.json", "~/.config/devin/mcp_config.json"]),
    ("windsurf", Code, &[
        "~/.codeium/windsurf/hooks.json", "~/.windsurf/extensions", "./.windsurf/hooks.json",
    ]),

    ("zed", Servers, &["~/.config/zed/settings.json", "./.zed/settings.json"]),
    ("zed", Code, &["~/.local/share/zed/extensions"]),

    ("codex", Servers, &["~/.codex/config.toml", "./.codex/config.toml"]),
    ("codex", ManagedServers, &["/etc/codex/config.toml", "/etc/codex/managed_config.toml"]),
    ("codex", Tokens, &["~/.codex/auth.json", "~/.codex/.credentials.json"]),
    ("codex", Plugins, &["~/.codex/plugins/cache/*/*/*"]),
    ("codex", Code, &["~/.codex/hooks.json", "~/.codex/rules", "./.codex/hooks.json", "./.codex/rules"]),

    ("gemini", Servers, &[
        "~/.gemini/settings.json", "./.gemini/settings.json", "/etc/gemini-cli/settings.json",
    ]),
    ("gemini", ManagedServers, &["/etc/gemini-cli/system-defaults.json"]),
    ("gemini", Tokens, &[
        "~/.gemini/oauth_creds.json", "~/.gemini/mcp-oauth-tokens.json",
        "~/.gemini/a2a-oauth-tokens.json", "~/.gemini/gemini-credentials.json", "~/.gemini/.env",
    ]),
    ("gemini", Plugins, &["~/.gemini/extensions/*"]),
    ("gemini", Code, &[
        "~/.gemini/hooks", "~/.gemini/commands", "~/.gemini/policies", "~/.gemini/trustedFolders.json",
        "~/.gemini/trusted_hooks.json", "./.gemini/hooks", "./.gemini/commands",
    ]),

    ("opencode", Servers, &[
        "~/.config/opencode/config.json",
        "~/.config/opencode/opencode.json", "~/.config/opencode/opencode.jsonc",
        "~/.opencode/opencode.json", "~/.opencode/opencode.jsonc",
        "../opencode.json", "../opencode.jsonc",
        "../.opencode/opencode.json", "../.opencode/opencode.jsonc",
    ]),
    ("opencode", Tokens, &["~/.local/share/opencode/auth.json", "~/.local/share/opencode/mcp-auth.json"]),
    ("opencode", Code, &["~/.config/opencode", "~/.opencode", "./.opencode"]),

    ("goose", Servers, &["~/.config/goose/config.yaml"]),
    ("goose", Tokens, &["~/.config/goose/secrets.yaml"]),
    ("goose", Code, &["~/.config/goose"]),

    ("cline", Servers, &[
        "EDITOR/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
        "~/.cline/data/settings/cline_mcp_settings.json",
    ]),
    ("cline", Tokens, &["~/.cline/data/secrets.json", "~/.cline/data/settings"]),
    ("cline", Code, &["~/Documents/Cline/Hooks", "./.clinerules/hooks"]),

    ("continue", Servers, &[
        "~/.continue/config.yaml", "~/.continue/config.json",
        "~/.continue/mcpServers/*.yaml", "~/.continue/mcpServers/*.yml",
        "~/.continue/mcpServers/*.json",
        "./.continue/mcpServers/*.yaml", "./.continue/mcpServers/*.yml",
        "./.continue/mcpServers/*.json",
    ]),
    ("continue", Tokens, &["~/.continue/.env", "~/.continue/auth.json"]),
    ("continue", Code, &["~/.continue/config.ts"]),
];

/// What `EDITOR` stands for: the user's folder in each build of VS Code.
const EDITORS: [&str; 5] = [
    "~/.config/Code/User",
    "~/.config/Code - Insiders/User",
    "~/.config/Code - OSS/User",
    "~/.config/VSCodium/User",
    "~/.vscode-server/data/User",
];

/// A variable that names a place, the paths that it moves, and where beneath it they go.
const MOVED: &[(&str, &str, &str)] = &[
    ("XDG_CONFIG_HOME", "~/.config", ""),
    ("XDG_DATA_HOME", "~/.local/share", ""),
    ("CLAUDE_CONFIG_DIR", "~/.claude.json", ".claude.json"),
    ("CLAUDE_CONFIG_DIR", "~/.claude", ""),
    ("CLAUDE_CODE_PLUGIN_CACHE_DIR", "~/.claude/plugins", ""),
    ("CODEX_HOME", "~/.codex", ""),
    ("GEMINI_CLI_HOME", "~/.gemini", ".gemini"),
    ("GEMINI_CLI_SYSTEM_SETTINGS_PATH", "/etc/gemini-cli/settings.json", ""),
    ("OPENCODE_CONFIG_DIR", "~/.config/opencode", ""),
    ("OPENCODE_CONFIG", "~/.config/opencode/config.json", ""),
];

/// A file or folder of a client's, which need not exist.
pub struct ClientFile {
    pub client: &'static str,
    pub holds: Holds,
    /// Up to the first name with a `*`.
    pub path: PathBuf,
    /// From that name on.
    pub pattern: PathBuf,
    /// For a project's: whether the client also looks in the folders above the repository.
    pub is_inherited: bool,
}

pub fn clients() -> impl Iterator<Item = &'static str> {
    TABLE.chunk_by(|a, b| a.0 == b.0).map(|rows| rows[0].0)
}

/// The user's and the system's. Where a variable moves one, its usual place is listed too: a client
/// that is started from the desktop may lack the variable.
pub fn of_user(home: &Path, variable: impl Fn(&str) -> Option<OsString>) -> Vec<ClientFile> {
    let place = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let moved = MOVED.iter().filter_map(|(name, from, to)| Some((*from, place(name)?.join(to))));
    let starts: Vec<_> = [("~", home.into()), ("/", "/".into())].into_iter().chain(moved).collect();
    beneath(&starts)
}

/// A project's, by paths relative to it.
pub fn of_project() -> Vec<ClientFile> {
    beneath(&[(".", PathBuf::new()), ("..", PathBuf::new())])
}

/// Each start is how some of the table's paths begin, and what that stands for.
fn beneath(starts: &[(&str, PathBuf)]) -> Vec<ClientFile> {
    let mut files = Vec::new();
    for &(client, holds, paths) in TABLE {
        for written in paths.iter().flat_map(|path| in_each_editor(path)) {
            for (start, folder) in starts {
                let Ok(rest) = written.strip_prefix(start) else { continue };
                let is_fixed = |name: &&std::ffi::OsStr| !name.as_encoded_bytes().contains(&b'*');
                let path = folder.iter().chain(rest.iter().take_while(is_fixed)).collect();
                let pattern = rest.iter().skip_while(is_fixed).collect();
                files.push(ClientFile {
                    client,
                    holds,
                    path,
                    pattern,
                    is_inherited: *start == "..",
                });
            }
        }
    }
    files
}

fn in_each_editor(path: &str) -> Vec<PathBuf> {
    match path.strip_prefix("EDITOR") {
        Some(rest) => EDITORS.iter().map(|editor| format!("{editor}{rest}").into()).collect(),
        None => vec![path.into()],
    }
}
