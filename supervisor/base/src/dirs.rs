//! Where mcpbox keeps its files. Clients pass on little more than `HOME`, so `XDG_*` is not read.

use std::env;
use std::fs::{DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use nix::unistd::{User, geteuid};

use crate::file::is_absent;

pub const SYSTEM_CONFIG: &str = "/etc/mcpbox";

/// The daemon's, and that of servers run with `--user`, when that user cannot reach the usual one.
pub const SHARED_STATE: &str = "/var/lib/mcpbox";

/// Others may pass through, so that a server under `--user` reaches its own home, but not list.
pub const PASSAGE: u32 = 0o711;

#[derive(Clone, Debug)]
pub struct Dirs {
    pub home: PathBuf,
    pub config: PathBuf,
    pub state: PathBuf,
}

impl Dirs {
    pub fn from_env() -> Result<Self> {
        let home = path_variable("HOME")
            .filter(|home| home.is_absolute())
            .or_else(account_home)
            .context("HOME is not set and this user has no home folder: set HOME")?;
        Self::in_home(home)
    }

    pub fn in_home(home: PathBuf) -> Result<Self> {
        let state = match path_variable("MCPBOX_STATE_DIR") {
            Some(state) => std::path::absolute(state).context("cannot use MCPBOX_STATE_DIR")?,
            None => home.join(".local/state/mcpbox"),
        };
        let config = home.join(".config/mcpbox");
        Ok(Self { home, config, state })
    }

    /// The folders that hold policies and settings, the one that wins first.
    pub fn config_dirs(&self) -> [PathBuf; 2] {
        [self.config.clone(), SYSTEM_CONFIG.into()]
    }

    pub fn policy_folders(&self) -> [PathBuf; 2] {
        self.config_dirs().map(|config| config.join("policies"))
    }

    /// Whether the user or the host has a policy file for this ID.
    pub fn has_policy(&self, id: &str) -> bool {
        self.policy_folders().iter().any(|folder| !is_absent(&folder.join(format!("{id}.toml"))))
    }
}

/// The home folder in the user database, which `HOME` may differ from.
pub fn account_home() -> Option<PathBuf> {
    User::from_uid(geteuid()).ok().flatten().map(|user| user.dir)
}

pub fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// This program, to start it again. After an upgrade its path no longer names it.
pub fn own_program() -> PathBuf {
    env::current_exe().ok().filter(|path| path.exists()).unwrap_or("/proc/self/exe".into())
}

/// Creates the state folder if need be, checks that nobody else controls it, and resolves it.
pub fn state_folder(path: &Path) -> Result<PathBuf> {
    let advice = || format!("cannot use {} for state (MCPBOX_STATE_DIR moves it)", path.display());
    DirBuilder::new().recursive(true).mode(PASSAGE).create(path).with_context(advice)?;
    let folder = open_folder(&path.components().collect::<PathBuf>()).with_context(advice)?;
    let metadata = folder.metadata()?;
    ensure!(metadata.uid() == geteuid().as_raw(), "{}: another user owns it", advice());
    if metadata.mode() & 0o022 != 0 {
        folder.set_permissions(Permissions::from_mode(metadata.mode() & 0o755))?;
    }
    Ok(path.canonicalize()?)
}

pub fn open_folder(path: &Path) -> Result<File> {
    match open(path, OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty()) {
        Ok(folder) => Ok(folder.into()),
        Err(_) if path.is_symlink() => bail!("{} is a symlink, not a folder", path.display()),
        Err(errno) => Err(errno).with_context(|| format!("cannot open {}", path.display())),
    }
}
