//! A server's own home, launcher cache and temporary folder.

mod home;
mod tmp;

use std::fs::{DirBuilder, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::{Context, Result};
use mcpbox_base::dirs::{PASSAGE, SHARED_STATE, open_folder, state_folder};
use mcpbox_sandbox::account::Account;
use mcpbox_sandbox::paths;
use nix::fcntl::OFlag;

use crate::{Invocation, Private};
pub use home::Home;
use tmp::TemporaryFolder;

const OWNER_ONLY: u32 = 0o700;

const FOLDER: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

/// The variables that move a part of the home, and that part's usual place.
const MOVED: [(&str, &str); 3] = [
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
];

/// The user and group of a server that runs as another user.
type Owner = Option<(u32, u32)>;

pub struct PrivateFolders {
    pub paths: Private,
    owner: Owner,
    tmp: TemporaryFolder,
}

impl PrivateFolders {
    pub fn create(state: &Path, key: &str, account: Option<&Account>) -> Result<Self> {
        let owner = account.map(|account| (account.user.uid.as_raw(), account.user.gid.as_raw()));
        let base = match owner {
            Some(_) if !others_can_enter(state) => state_folder(Path::new(SHARED_STATE))?,
            _ => state.to_owned(),
        };
        let key = owner.map_or(key.to_owned(), |(uid, _)| format!("{key}@{uid}"));
        let (homes, tmps) = (base.join("homes"), base.join("tmp"));
        let server = homes.join(&key);
        for shared in [&homes, &server, &tmps] {
            make_folder(shared, PASSAGE, None)?;
        }
        let tmp = TemporaryFolder::create(&tmps, owner)?;
        let paths = Private::of(&base, &key, tmp.path.clone());
        make_folder(&paths.home, OWNER_ONLY, owner)?;
        make_folder(&paths.launcher, OWNER_ONLY, owner)?;
        Ok(Self { paths, owner, tmp })
    }

    /// For an update that nobody has agreed to yet, which gets an empty home.
    pub fn for_trial(mut self) -> Result<Self> {
        (self.paths.home, self.paths.is_trial) = (self.paths.tmp.join("home"), true);
        make_folder(&self.paths.home, OWNER_ONLY, self.owner).map(|_| self)
    }

    /// The private home, as it stands in for that of the user who gave this command.
    pub fn home(&self, invocation: &Invocation) -> Home {
        Home::of(&self.paths, invocation, self.owner)
    }

    /// The path by which the server knows its temporary folder.
    pub fn short_tmp(&self) -> &Path {
        &self.tmp.short_path
    }

    /// The lock that one installation holds on the launcher cache.
    pub fn launcher_lock(&self) -> Result<File> {
        open_folder(&self.paths.launcher)
    }

    /// Empties the temporary folder, so that nothing passes from an installer to the server.
    pub fn clear_tmp(&self) {
        self.tmp.clear();
    }
}

impl Home {
    pub fn of(private: &Private, invocation: &Invocation, owner: Owner) -> Self {
        let real = paths::resolve(&invocation.home).unwrap_or_else(|| invocation.home.clone());
        let moved = MOVED.iter().filter_map(|&(variable, usual)| {
            let place = Path::new(invocation.env.get(std::ffi::OsStr::new(variable))?);
            Some((usual, paths::resolve(place).filter(|_| place.is_absolute())?))
        });
        // Under `--user`, the home is not the server's user's, who is not to learn what it holds.
        let is_mirrored =
            owner.is_none_or(|(uid, _)| real.metadata().is_ok_and(|it| it.uid() == uid));
        let (path, moved) = (private.home.clone(), moved.collect());
        Home { path, owner, real, is_mirrored, moved, ..Home::default() }
    }
}

fn others_can_enter(path: &Path) -> bool {
    path.ancestors().all(|folder| folder.metadata().is_ok_and(|meta| meta.mode() & 1 != 0))
}

fn make_folder(path: &Path, mode: u32, owner: Owner) -> Result<File> {
    match DirBuilder::new().mode(mode).create(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            return Err(error).with_context(|| format!("cannot create {}", path.display()));
        }
        _ => {}
    }
    let folder = open_folder(path)?;
    let metadata = folder.metadata()?;
    if metadata.mode() & 0o777 != mode {
        folder.set_permissions(Permissions::from_mode(mode))?;
    }
    if let Some((uid, gid)) = owner.filter(|(uid, _)| *uid != metadata.uid()) {
        fchown(&folder, Some(uid), Some(gid))?;
    }
    Ok(folder)
}
