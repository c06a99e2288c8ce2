//! Where mcpbox keeps its files. Clients pass on little more than `HOME`, so `XDG_*` is not read.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::unistd::{User, geteuid};

pub const SYSTEM_CONFIG: &str = "/etc/mcpbox";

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
