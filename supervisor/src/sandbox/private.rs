//! The state folder, and a server's own home, launcher cache and temporary folder.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{OFlag, open, openat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, geteuid, symlinkat, unlinkat};

use super::account::Account;
use super::runtime::Private;

/// Holds the homes of servers run with `--user`, when that user cannot reach the state folder.
pub const SHARED_STATE: &str = "/var/lib/mcpbox";

/// Others may pass through, so that a server under `--user` reaches its own home, but not list.
const PASSAGE: u32 = 0o711;
const OWNER_ONLY: u32 = 0o700;

const FOLDER: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

/// A temporary folder is locked just after it is made. Younger ones may not be locked yet.
const SWEEP_AGE: Duration = Duration::from_secs(60);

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

/// The temporary folder goes when this is dropped.
pub struct PrivateFolders {
    pub paths: Private,
    owner: Option<(u32, u32)>,
    _tmp_lock: File,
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
        let server = homes.join(key);
        for shared in [&homes, &server, &tmps] {
            make_folder(shared, PASSAGE, None)?;
        }
        // Short, because a Unix socket's whole path must fit in 107 bytes.
        let tmp = tmps.join(format!("{:08x}", getrandom::u32()?));
        let paths = Private { home: server.join("home"), launcher: server.join("launcher"), tmp };
        make_folder(&paths.home, OWNER_ONLY, owner)?;
        make_folder(&paths.launcher, OWNER_ONLY, owner)?;
        let tmp_lock = make_folder(&paths.tmp, OWNER_ONLY, owner)?;
        tmp_lock.try_lock_shared().context("cannot lock the temporary folder")?;
        Ok(Self { paths, owner, _tmp_lock: tmp_lock })
    }

    /// Writes a file in the private home, where the server may have planted symlinks.
    pub fn write_home_file(&self, relative: &Path, contents: &[u8]) -> Result<()> {
        let parent = self.home_folder_of(relative)?;
        let draft = format!(".mcpbox-{:08x}", getrandom::u32()?);
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let mut file = File::from(openat(&parent, &*draft, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
        file.write_all(contents)?;
        if let Some((uid, gid)) = self.owner {
            fchown(&file, Some(uid), Some(gid))?;
        }
        Ok(renameat(&parent, &*draft, &parent, relative.file_name().context("no file name")?)?)
    }

    /// Makes `~/relative` lead to the user's own file, for a server that expands `~` itself. The
    /// link grants nothing. What the server already keeps under that name stays.
    pub fn link_from_home(&self, relative: &Path, user_home: &Path) -> Result<()> {
        let Some(name) = relative.file_name() else {
            // All of the home is granted. Its dot files stay the server's own.
            let names = fs::read_dir(user_home)?.flatten().map(|entry| entry.file_name());
            for name in names.filter(|name| !name.as_encoded_bytes().starts_with(b".")) {
                let _ = self.link_from_home(Path::new(&name), user_home);
            }
            return Ok(());
        };
        let parent = self.home_folder_of(relative)?;
        let _ = unlinkat(&parent, name, UnlinkatFlags::RemoveDir);
        Ok(symlinkat(&user_home.join(relative), &parent, name)?)
    }

    /// Makes and opens the folder of a path in the private home, following no symlink.
    fn home_folder_of(&self, relative: &Path) -> Result<File> {
        let mut folder = open_folder(&self.paths.home)?;
        for name in relative.parent().into_iter().flatten() {
            let made = mkdirat(&folder, name, Mode::S_IRWXU).is_ok();
            folder = openat(&folder, name, FOLDER, Mode::empty())?.into();
            if let Some((uid, gid)) = self.owner.filter(|_| made) {
                fchown(&folder, Some(uid), Some(gid))?;
            }
        }
        Ok(folder)
    }

    /// The lock that one installation holds on the launcher cache.
    pub fn launcher_lock(&self) -> Result<File> {
        open_folder(&self.paths.launcher)
    }

    /// Empties the temporary folder, so that nothing passes from an installer to the server.
    pub fn clear_tmp(&self) {
        for entry in fs::read_dir(&self.paths.tmp).into_iter().flatten().flatten() {
            remove(&entry.path());
        }
    }
}

impl Drop for PrivateFolders {
    fn drop(&mut self) {
        remove(&self.paths.tmp);
        // A run that was killed leaves its folder behind, unlocked.
        let siblings = self.paths.tmp.parent().and_then(|tmps| fs::read_dir(tmps).ok());
        for entry in siblings.into_iter().flatten().flatten() {
            let age = entry.metadata().ok().and_then(|meta| meta.modified().ok()?.elapsed().ok());
            let unlocked = || open_folder(&entry.path()).is_ok_and(|tmp| tmp.try_lock().is_ok());
            if age.is_some_and(|age| age > SWEEP_AGE) && unlocked() {
                remove(&entry.path());
            }
        }
    }
}

fn others_can_enter(path: &Path) -> bool {
    path.ancestors().all(|folder| folder.metadata().is_ok_and(|meta| meta.mode() & 1 != 0))
}

fn open_folder(path: &Path) -> Result<File> {
    match open(path, FOLDER, Mode::empty()) {
        Ok(folder) => Ok(folder.into()),
        Err(_) if path.is_symlink() => bail!("{} is a symlink, not a folder", path.display()),
        Err(errno) => Err(errno).with_context(|| format!("cannot open {}", path.display())),
    }
}

fn make_folder(path: &Path, mode: u32, owner: Option<(u32, u32)>) -> Result<File> {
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

/// Removes what it can. Tools such as Go's leave folders that their owner may not write.
fn remove(path: &Path) {
    if fs::remove_file(path).is_ok() || fs::remove_dir_all(path).is_ok() {
        return;
    }
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(OWNER_ONLY));
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        let subfolders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(subfolders.map(|entry| entry.path()));
    }
    let _ = fs::remove_dir_all(path);
}
