//! The denials that every policy has.
//!
//! A relative path starts from the user's home, and `$NAME` is a variable of the caller's.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use mcpbox_decide::Denial;
use mcpbox_decide::files::{FileRules, Rights};

/// Closed to every access.
const SECRETS: &[&str] = &[
    // Keys and password stores.
    ".ssh",
    ".gnupg",
    "$GNUPGHOME",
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
    ".local/share/uv/credentials",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    "$CARGO_HOME/credentials.toml",
    ".gem/credentials",
    ".cache/huggingface/token",
    // mcp-remote's logins. The clients' own files are in the supervisor's table of them.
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

/// What a shell reads as it starts or ends.
#[rustfmt::skip]
const SHELL_FILES: &[&str] = &[
    ".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases",
    ".bash_completion", "$BASH_ENV", ".zshenv", ".zshrc", ".zprofile", ".zlogin", ".zlogout",
    "$ZDOTDIR/.zshenv", "$ZDOTDIR/.zshrc", "$ZDOTDIR/.zprofile", "$ZDOTDIR/.zlogin",
    "$ZDOTDIR/.zlogout", ".kshrc", ".mkshrc", ".cshrc", ".tcshrc", ".login", ".logout",
    ".config/fish/config.fish", ".xprofile", ".xinitrc", ".xsession", ".xsessionrc",
];

/// Readable where granted, but not writable, as `SHELL_FILES` are.
#[rustfmt::skip]
const CODE_PATHS: &[&str] = &[
    // Shells, with their frameworks and completions.
    ".bashrc.d", ".profile.d", ".zshrc.d", ".zsh", ".config/zsh", ".config/bash", ".config/fish",
    ".config/nushell", ".config/powershell", ".xonshrc", ".inputrc", ".oh-my-zsh", ".oh-my-bash",
    ".zprezto", ".bash_it", ".local/share/bash-completion", ".local/share/fish/vendor_conf.d",
    ".config/starship.toml", ".direnvrc", ".config/direnv", ".local/share/direnv",
    // The session.
    ".pam_environment", ".forward", ".config/autostart", ".config/environment.d", ".config/systemd",
    ".local/share/systemd", ".config/containers/systemd", ".local/share/dbus-1",
    ".local/share/applications", ".local/share/gnome-shell/extensions", ".config/plasma-workspace",
    ".config/i3", ".config/sway", ".config/hypr",
    // Editors and other tools whose settings are programs.
    ".vimrc", ".vim", ".config/nvim", ".local/share/nvim/site", ".local/share/nvim/lazy", ".emacs",
    ".emacs.el", ".emacs.d", ".config/emacs", ".tmux.conf", ".tmux", ".config/tmux", ".screenrc",
    ".gdbinit", ".psqlrc", ".sqliterc", ".irbrc", ".Rprofile", "$PYTHONSTARTUP",
    ".ipython/profile_default/startup", ".gradle/init.gradle", ".gradle/init.d",
    // Programs on `PATH`, and the version managers that put them there.
    "bin", ".local/bin", "go/bin", ".cargo/env", ".cargo/env.fish", ".cargo/bin", ".cargo/config",
    ".cargo/config.toml", "$CARGO_HOME/env", "$CARGO_HOME/bin", "$CARGO_HOME/config.toml",
    ".rustup", ".nvm", ".config/nvm", "$NVM_DIR", ".volta", ".fnm", ".local/share/fnm", ".bun/bin",
    ".deno/bin", ".deno/env", ".local/share/pnpm", ".npm-global", ".pyenv", ".rbenv", ".rvm",
    ".asdf", ".sdkman", ".config/mise", ".local/share/mise", ".local/pipx", ".local/share/pipx",
    // Launchers' settings, and what they run when they are not confined.
    ".config/uv", ".config/pip", ".config/pnpm", ".pip", ".local/share/uv", ".cache/uv",
    ".npm/_npx", "$NETRC", "$UV_CONFIG_FILE", "$PIP_CONFIG_FILE", "$npm_config_userconfig",
    "$NPM_CONFIG_USERCONFIG", "$npm_config_globalconfig", "$NPM_CONFIG_GLOBALCONFIG",
    ".gitconfig", ".config/git/config",
    // The system's, for a server that runs as root.
    "/etc/profile", "/etc/profile.d", "/etc/bash.bashrc", "/etc/zsh", "/etc/environment",
    "/etc/ld.so.preload", "/etc/crontab", "/etc/cron.d", "/var/spool/cron", "/etc/systemd",
    "/etc/sudoers", "/etc/sudoers.d", "/etc/gitconfig", "/etc/uv", "/proc/sys",
    "/proc/sysrq-trigger", "/sys",
];

/// The folders of the home that a variable can move.
const MOVABLE: [(&str, &str); 3] = [
    (".config", "XDG_CONFIG_HOME"),
    (".local/share", "XDG_DATA_HOME"),
    (".cache", "XDG_CACHE_HOME"),
];

/// The entries of a repository that have git run something.
pub const GIT_CODE_NAMES: &[&str] = &["hooks", "config", "config.worktree", "commondir"];

#[rustfmt::skip]
const GIT_PATTERNS: &[&str] = &[
    ".git/**", ".git/hooks", ".git/config", ".git/config.worktree", ".git/commondir",
    ".git/modules/**/hooks", ".git/modules/**/config", ".git/modules/**/config.worktree",
    ".git/modules/**/commondir", ".git/worktrees/**/hooks", ".git/worktrees/**/config",
    ".git/worktrees/**/config.worktree", ".git/worktrees/**/commondir",
];

/// What runs when a folder is opened, a commit is made or a program starts.
#[rustfmt::skip]
const CODE_PATTERNS: &[&str] = &[
    // Hook managers.
    ".husky", ".githooks", ".git-hooks", ".pre-commit-config.yaml", ".pre-commit-config.yml",
    "lefthook.yml", "lefthook.yaml", "lefthook-local.yml", ".lefthook.yml", ".lefthook",
    // Editors.
    ".vscode/settings.json", ".vscode/tasks.json", "*.code-workspace",
    ".zed/tasks.json", "devcontainer.json", ".devcontainer.json",
    // Agents that are not in the table of clients.
    ".github/hooks",
    // Installed programs, and what Python imports as it starts.
    "node_modules/.bin", "site-packages/*.pth", "dist-packages/*.pth", "sitecustomize.py",
    "usercustomize.py",
    // Launchers' settings.
    ".npmrc", "npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs", "bunfig.toml", ".bunfig.toml",
    "uv.toml", "pip.conf",
];

/// What a CI runner or an agent follows, and people have a model edit all the same.
#[rustfmt::skip]
const INSTRUCTION_PATTERNS: &[&str] = &[
    ".github/workflows/*.yml", ".github/workflows/*.yaml", ".gitea/workflows/*.yml",
    ".gitea/workflows/*.yaml", ".forgejo/workflows/*.yml", ".forgejo/workflows/*.yaml",
    ".gitlab-ci.yml", ".circleci/config.yml", ".travis.yml", "azure-pipelines.yml",
    "bitbucket-pipelines.yml", "Jenkinsfile",
    "CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "AGENTS.override.md", "GEMINI.md", ".cursorrules",
    ".windsurfrules", ".github/copilot-instructions.md", ".cursor/rules/**/*.mdc",
    ".claude/agents/**/*.md", ".claude/commands/**/*.md", ".claude/rules/**/*.md",
    "SKILL.md",
    // It may hold the path of the interpreter that uv runs.
    ".python-version",
];

type Variables = BTreeMap<OsString, OsString>;

/// The built-in denials that have a fixed place, for a user with this home and environment.
pub fn protected_paths(home: &Path, env: &Variables) -> Vec<(PathBuf, Denial, Rights)> {
    let secrets = locate(SECRETS, home, env).map(|path| (path, Denial::Secrets, Rights::ALL));
    let code = locate(CODE_PATHS, home, env).chain(shell_files(home, env));
    secrets.chain(code.map(|path| (path, Denial::RunsCode, Rights::WRITE))).collect()
}

pub fn shell_files(home: &Path, env: &Variables) -> impl Iterator<Item = PathBuf> {
    locate(SHELL_FILES, home, env)
}

/// Rules that grant nothing, and have the built-in denials that hold in any folder.
pub fn file_rules() -> FileRules {
    let lists = [
        (GIT_PATTERNS, Denial::GitSettings),
        (CODE_PATTERNS, Denial::RunsCode),
        (INSTRUCTION_PATTERNS, Denial::NotNamed),
    ];
    let mut rules = FileRules::default();
    for (patterns, denial) in lists {
        patterns.iter().for_each(|pattern| rules.guard_name(pattern, &denial));
    }
    rules
}

/// Where the entries are. One in a folder that was moved has two places.
fn locate(list: &[&str], home: &Path, env: &Variables) -> impl Iterator<Item = PathBuf> {
    let beneath = |variable: &str, rest: &Path| {
        let path: PathBuf = Path::new(env.get(OsStr::new(variable))?).join(rest).iter().collect();
        (path.is_absolute() && !home.starts_with(&path)).then_some(path)
    };
    let mut found = Vec::new();
    for entry in list {
        if let Some(named) = entry.strip_prefix('$') {
            let (variable, rest) = named.split_once('/').unwrap_or((named, ""));
            found.extend(beneath(variable, Path::new(rest)));
            continue;
        }
        found.push(home.join(entry));
        found.extend(MOVABLE.iter().filter_map(|(folder, variable)| {
            beneath(variable, Path::new(entry).strip_prefix(folder).ok()?)
        }));
    }
    found.into_iter()
}
