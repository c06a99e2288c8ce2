//! Copies what npm and uv have already downloaded for a package into a server's empty cache.
//!
//! The user's own caches are only read. A link would let a build change what later runs unconfined.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::super::{files, python};

/// `tree` is npx's own installation. npm finds an archive by its hash, and checks it.
pub fn copy_npm(tree: &Path, cache: &Path, own: &Path) -> Option<()> {
    let lock = files::json(&tree.join("package-lock.json")).filter(|_| is_unused(own))?;
    for package in lock["packages"].as_object()?.values() {
        let hash = package["integrity"]
            .as_str()
            .and_then(|it| BASE64_STANDARD.decode(it.strip_prefix("sha512-")?).ok());
        let Some(hash) = hash.map(hex::encode).filter(|hash| hash.len() == 128) else { continue };
        let file =
            format!("_cacache/content-v2/sha512/{}/{}/{}", &hash[..2], &hash[2..4], &hash[4..]);
        let _ = copy(&cache.join(&file), &own.join(&file));
    }
    Some(())
}

/// `sites` are the `site-packages` of uv's cached environments that have the package.
pub fn copy_uv(sites: &[PathBuf], cache: &Path, own: &Path) -> Option<()> {
    let inside = |folder: &Path| files::entries(folder).into_iter().map(|(path, _)| path);
    let infos =
        sites.iter().flat_map(|site| inside(site)).filter(|it| files::extension(it) == "dist-info");
    let buckets =
        inside(cache).filter(|it| files::name(it).starts_with("wheels-v") && is_unused(own));
    let indexes =
        Vec::from_iter(buckets.flat_map(|it| inside(&it.join("index")).chain([it.join("pypi")])));
    for info in infos {
        let (name, version) = info.file_stem()?.to_str()?.split_once('-')?;
        let wheels = indexes.iter().flat_map(|index| inside(&index.join(python::normalized(name))));
        for link in wheels
            .filter(|it| it.is_symlink() && files::name(it).starts_with(&format!("{version}-")))
        {
            let _ = copy_wheel(&link, cache, own);
        }
    }
    Some(())
}

/// Its unpacked files, the link to them, and last the record that says that it is there.
fn copy_wheel(link: &Path, cache: &Path, own: &Path) -> io::Result<()> {
    let moved =
        |path: &Path| path.strip_prefix(cache).map(|rest| own.join(rest)).map_err(io::Error::other);
    let (unpacked, record) = (link.canonicalize()?, link.with_added_extension("http"));
    copy(&unpacked, &moved(&unpacked)?)?;
    fs::create_dir_all(moved(link)?.with_file_name(""))?;
    symlink(moved(&unpacked)?, moved(link)?)?;
    copy(&record, &moved(&record)?)
}

/// No step has run there, so nothing in it can be a link that leads out.
fn is_unused(own: &Path) -> bool {
    let is_ours = |folder: &Path| {
        folder.metadata().is_ok_and(|it| it.uid() == nix::unistd::geteuid().as_raw())
    };
    own.symlink_metadata().is_err() && own.parent().is_some_and(is_ours)
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let kind = from.symlink_metadata()?.file_type();
    if kind.is_dir() {
        return fs::read_dir(from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name))
        });
    }
    fs::create_dir_all(to.with_file_name(""))?;
    if kind.is_file() {
        fs::copy(from, to).map(drop)
    } else {
        Err(io::ErrorKind::InvalidInput.into())
    }
}
