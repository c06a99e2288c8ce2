//! The denials that every policy has.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::Rights;
use crate::Denial;

/// Relative paths start from the user's home.
const SECRETS: &[&str] = &[
    // Keys and password stores.
    ".ssh",
    ".gnupg",
    ".password-store",
    ".pki",
    ".local/share/keyrings",
    ".local/share/kwalletd",
    ".config/op",
    ".config/sops",
    // Clouds, clusters and databases.
    ".aws",
    ".azure",
    ".config/gcloud",
    ".kube",
    ".docker/config.json",
    ".terraform.d/credentials.tfrc.json",
    ".vault-token",
    ".config/rclone",
    ".pgpass",
    ".my.cnf",
    // Forges and package registries.
    ".netrc",
    ".git-credentials",
    ".config/git/credentials",
    ".config/gh",
    ".config/glab-cli",
    ".npmrc",
    ".pypirc",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
    ".cache/huggingface/token",
    // MCP clients: their tokens, and the secrets that they pass to other servers.
    ".claude.json",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".gemini/oauth_creds.json",
    ".config/Claude",
    ".mcp-auth",
    // Browser and mail profiles.
    ".mozilla",
    ".config/mozilla",
    ".thunderbird",
    ".config/google-chrome",
    ".config/chromium",
    ".config/BraveSoftware",
    ".config/microsoft-edge",
    ".config/vivaldi",
    ".config/opera",
    "snap/firefox",
    "snap/chromium",
    ".var/app",
    // Shell history.
    ".bash_history",
    ".zsh_history",
    // The system's.
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssh",
    "/etc/ssl/private",
    "/etc/pki/tls/private",
    "/etc/krb5.keytab",
    "/run/secrets",
    "/run/credentials",
];

/// Readable where granted, but not writable. Relative paths start from the user's home.
const CODE_PATHS: &[&str] = &[
    // Shell and session start-up.
    ".profile",
    ".bashrc",
    ".bash_profile",
    ".bash_login",
    ".bash_logout",
    ".bash_aliases",
    ".zshenv",
    ".zshrc",
    ".zprofile",
    ".zlogin",
    ".config/fish",
    ".xprofile",
    ".xinitrc",
    ".xsessionrc",
    ".pam_environment",
    ".config/autostart",
    ".config/environment.d",
    ".config/systemd",
    ".local/share/systemd",
    ".local/bin",
    ".gitconfig",
    ".config/git/config",
    // MCP clients, beyond what `CODE_NAMES` and `CODE_PAIRS` cover in any folder.
    ".config/Code/User",
    ".config/Code - Insiders/User",
    ".codeium/windsurf/mcp_config.json",
    ".config/devin/mcp_config.json",
    ".config/zed/settings.json",
    ".config/goose/config.yaml",
    ".cline/data/settings",
    // The system's, for a server that runs as root.
    "/etc/profile",
    "/etc/profile.d",
    "/etc/bash.bashrc",
    "/etc/ld.so.preload",
    "/etc/crontab",
    "/etc/cron.d",
    "/var/spool/cron",
    "/etc/systemd",
    "/etc/sudoers",
    "/etc/sudoers.d",
    "/etc/gitconfig",
    "/etc/gemini-cli",
    "/proc/sys",
    "/proc/sysrq-trigger",
    "/sys",
];

/// Not writable in any folder. These three lists are in lower case, and match in any case.
pub const CODE_NAMES: &[&str] = &[".mcp.json", "opencode.json", "opencode.jsonc"];

/// A folder's name, and the entries of such a folder that are not writable.
pub const CODE_PAIRS: &[(&str, &[&str])] = &[
    (".git", GIT_CODE_NAMES),
    (".vscode", &["mcp.json", "tasks.json"]),
    (".cursor", &["mcp.json", "hooks.json"]),
    (".claude", &["settings.json", "settings.local.json"]),
    (".zed", &["settings.json"]),
    (".codex", &["config.toml"]),
    (".gemini", &["settings.json"]),
    (".continue", &["config.yaml", "mcpservers"]),
];

/// Also not writable at any depth beneath `.git/modules` and `.git/worktrees`.
pub const GIT_CODE_NAMES: &[&str] = &["hooks", "config", "config.worktree", "commondir"];

/// The built-in denials that have a fixed place, for a user with this home.
pub fn protected_paths(home: &Path) -> impl Iterator<Item = (PathBuf, Denial, Rights)> {
    let secrets = SECRETS.iter().map(|path| (home.join(path), Denial::Secrets, Rights::ALL));
    let code = CODE_PATHS.iter().map(|path| (home.join(path), Denial::RunsCode, Rights::WRITE));
    secrets.chain(code)
}

/// Looks for the names above in a path, one component after another.
#[derive(Default)]
pub(super) struct CodeScan {
    /// What must not follow the component just seen.
    next: &'static [&'static str],
    after_git: bool,
    inside_git: bool,
    inside_nested_git: bool,
}

impl CodeScan {
    pub(super) fn runs_code(&mut self, name: &OsStr) -> bool {
        let among = |names: &[&str]| names.iter().any(|known| name.eq_ignore_ascii_case(known));
        let found = among(CODE_NAMES)
            || among(self.next)
            || (self.inside_nested_git && among(GIT_CODE_NAMES));
        self.inside_nested_git |= self.after_git && among(&["modules", "worktrees"]);
        self.after_git = among(&[".git"]);
        self.inside_git |= self.after_git;
        let pair = CODE_PAIRS.iter().find(|(folder, _)| name.eq_ignore_ascii_case(folder));
        self.next = pair.map_or(&[], |(_, entries)| entries);
        found
    }

    pub(super) fn leads_to_code(&self) -> bool {
        !self.next.is_empty()
    }

    pub(super) fn inside_git(&self) -> bool {
        self.inside_git
    }
}
