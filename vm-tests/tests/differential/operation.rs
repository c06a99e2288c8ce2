//! The operations that are compared, and what each needs.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use mcpbox_decide::files::Access;
use nix::sys::stat::Mode;
use nix::sys::time::TimeVal;
use rustix::fs::{CWD, RenameFlags, XattrFlags};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Read,
    Exec,
    Create,
    Truncate,
    Mknod,
    Mkdir,
    Symlink,
    Remove,
    Rename,
    Exchange,
    Link,
    Chmod,
    Chown,
    Times,
    SetXattr,
    RemoveXattr,
}
use Kind::*;

#[rustfmt::skip]
pub const KINDS: [Kind; 16] = [
    Read, Exec, Create, Truncate, Mknod, Mkdir, Symlink, Remove, Rename, Exchange, Link, Chmod,
    Chown, Times, SetXattr, RemoveXattr,
];

#[derive(Debug)]
pub struct Operation {
    pub kind: Kind,
    pub path: PathBuf,
    pub to: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
enum Found {
    Nothing,
    File,
    Folder,
    Symlink,
}

impl Operation {
    pub fn perform(&self) -> io::Result<()> {
        let (path, to) = (&*self.path, &*self.to);
        match self.kind {
            Read => drop(File::open(path)?),
            Exec => {
                // No file here is a program, so an exec that is allowed fails with ENOEXEC.
                let program = CString::new(path.as_os_str().as_bytes())?;
                let Err(errno) = nix::unistd::execv(&program, &[&program]);
                Err(errno)?;
            }
            Create => drop(File::create(path)?),
            Truncate => nix::unistd::truncate(path, 0)?,
            Mknod => nix::sys::stat::mknod(path, nix::sys::stat::SFlag::S_IFREG, Mode::all(), 0)?,
            Mkdir => fs::create_dir(path)?,
            Symlink => symlink("nowhere", path)?,
            Remove if path.is_dir() => fs::remove_dir(path)?,
            Remove => fs::remove_file(path)?,
            Rename => fs::rename(path, to)?,
            Exchange => rustix::fs::renameat_with(CWD, path, CWD, to, RenameFlags::EXCHANGE)?,
            Link => fs::hard_link(path, to)?,
            Chmod => fs::set_permissions(path, Permissions::from_mode(0o755))?,
            Chown => chown(path, Some(0), None)?,
            Times => nix::sys::stat::utimes(path, &TimeVal::new(1, 0), &TimeVal::new(1, 0))?,
            SetXattr => rustix::fs::setxattr(path, "trusted.test", b"1", XattrFlags::empty())?,
            RemoveXattr => rustix::fs::removexattr(path, "trusted.test")?,
        }
        Ok(())
    }

    /// `None` if, as the files are now, the kernel would fail it before asking the gate.
    pub fn needs(&self) -> Option<Vec<(&Path, Access)>> {
        let (path, to) = (&*self.path, &*self.to);
        let found = find(path)?;
        let access = match (self.kind, found) {
            (Create | Mknod, Found::Nothing) | (Create | Truncate, Found::File) => Access::Write,
            (Mkdir, Found::Nothing) => Access::MakeFolder,
            (Symlink, Found::Nothing) => Access::Place,
            (_, Found::Nothing) => return None,
            (Read, Found::File) => Access::Read,
            (Read, Found::Folder) => Access::List,
            (Exec, Found::File) if path.metadata().ok()?.permissions().mode() & 0o111 != 0 => {
                Access::Exec
            }
            (Remove, _) => Access::Remove,
            (Chmod | Chown | Times | SetXattr | RemoveXattr, Found::File | Found::Folder) => {
                Access::Metadata
            }
            (Rename | Exchange | Link, _) if !path.starts_with(to) && !to.starts_with(path) => {
                let source = match (self.kind, find(to)?) {
                    (Rename, _) | (Link, Found::Nothing) => Access::Move,
                    (Exchange, other) if other != Found::Nothing => arrival(other),
                    _ => return None,
                };
                return Some(vec![(path, source), (to, arrival(found))]);
            }
            _ => return None,
        };
        Some(vec![(path, access)])
    }
}

/// `None` if the path's folder is missing. Every symlink here dangles.
fn find(path: &Path) -> Option<Found> {
    path.parent().filter(|folder| folder.is_dir())?;
    Some(match path.symlink_metadata() {
        Err(_) => Found::Nothing,
        Ok(found) if found.is_dir() => Found::Folder,
        Ok(found) if found.is_symlink() => Found::Symlink,
        Ok(_) => Found::File,
    })
}

fn arrival(moved: Found) -> Access {
    if moved == Found::File { Access::Move } else { Access::Place }
}
