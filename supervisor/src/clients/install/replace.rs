//! Replaces a file that its client may be writing too.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use mcpbox_base::file::encode_like;
use rustix::fs::{CWD, RenameFlags, XattrFlags, fsetxattr, getxattr, listxattr, renameat_with};
use rustix::io::Errno;
use tempfile::NamedTempFile;

/// The kernel's limit on a list of attributes, and on one's value.
const MAX_ATTRIBUTE: usize = 64 << 10;

/// Returns false, and changes nothing, if the file no longer holds `old`. `real` has no links.
pub fn replace(real: &Path, old: &str, new: &str) -> io::Result<bool> {
    let saved = fs::read(real)?;
    let (old, new) = (encode_like(&saved, old), &encode_like(&saved, new));
    let holds_old = |path: &Path| fs::read(path).map(|bytes| bytes == old);
    let draft = match draft(real, new) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
        draft => Some(draft?),
    };
    if !holds_old(real)? {
        return Ok(false);
    }
    let is_only_name = fs::metadata(real)?.nlink() == 1;
    let Some(draft) = draft.filter(|_| is_only_name) else { return in_place(real, new) };
    // An exchange keeps what it replaced, so a write since the last look is seen and put back.
    let exchange = || renameat_with(CWD, draft.path(), CWD, real, RenameFlags::EXCHANGE);
    match exchange() {
        Ok(()) if holds_old(draft.path()).unwrap_or(false) => Ok(true),
        Ok(()) => Ok(exchange().map(|()| false)?),
        Err(Errno::BUSY | Errno::XDEV) => in_place(real, new),
        Err(_) => draft.persist(real).map(|_| true).map_err(|failure| failure.error),
    }
}

/// A file beside `real` with its owner, mode and attributes.
fn draft(real: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let metadata = fs::metadata(real)?;
    let mut draft = NamedTempFile::with_prefix_in(".mcpbox-", real.parent().unwrap_or(real))?;
    draft.write_all(bytes)?;
    let file = draft.as_file();
    fchown(file, Some(metadata.uid()), Some(metadata.gid()))?;
    copy_attributes(real, file);
    file.set_permissions(metadata.permissions())?;
    file.sync_all()?;
    Ok(draft)
}

/// Access lists and security labels are attributes. Not every one may be set.
fn copy_attributes(from: &Path, to: &File) {
    let (mut names, mut value) = (vec![0u8; MAX_ATTRIBUTE], vec![0u8; MAX_ATTRIBUTE]);
    let length = listxattr(from, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|&byte| byte == 0) {
        if let Ok(length) = getxattr(from, name, &mut value[..]) {
            let _ = fsetxattr(to, name, &value[..length], XattrFlags::empty());
        }
    }
}

/// For what a new file cannot stand in for: a hard link, a mount, or another user's file.
fn in_place(real: &Path, bytes: &[u8]) -> io::Result<bool> {
    let mut file = OpenOptions::new().write(true).open(real)?;
    file.write_all(bytes)?;
    file.set_len(bytes.len() as u64)?;
    file.sync_all().map(|()| true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_changed_since_it_was_read_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("config");
        fs::write(&file, "the client's").unwrap();
        assert!(!replace(&file, "stale", "ours").unwrap());
        assert_eq!(fs::read_to_string(&file).unwrap(), "the client's");
        assert!(replace(&file, "the client's", "ours").unwrap());
        assert_eq!(fs::read_to_string(&file).unwrap(), "ours");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}
