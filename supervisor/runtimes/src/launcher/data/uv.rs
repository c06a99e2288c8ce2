//! Where uv puts packages.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::super::super::{files, python};
use super::Layout;

/// `name` is the distribution that was asked for.
pub fn layout(site: PathBuf, name: &str) -> Option<Layout> {
    let mut infos: Vec<_> = files::entries(&site).into_iter().map(|(path, _)| path).collect();
    infos.retain(|path| files::extension(path) == "dist-info");
    let manifest = infos.iter().find(|info| distribution(info) == name)?.join("RECORD");
    let written = infos.iter().filter_map(|it| it.join("RECORD").metadata().ok()?.modified().ok());
    let record = files::text(&manifest).unwrap_or_default();
    let mut own: BTreeSet<_> =
        record.lines().filter_map(|it| Some(it.split_once('/')?.0)).collect();
    own.retain(|top| {
        files::is_plain_name(top) && !top.ends_with(".dist-info") && *top != "__pycache__"
    });
    let own = own.into_iter().map(PathBuf::from).collect();
    Some(Layout { finished: written.max()?, root: site, own, is_root_own: true, manifest })
}

/// The environments in uv's cache that have the package of `like`, and its `program`.
pub fn bare_layouts(
    cache: &Path,
    like: &Layout,
    program: &str,
    site_of: impl Fn(&Path) -> Option<PathBuf>,
) -> Vec<Layout> {
    // A package from a URL or a folder is not the index's package of its name.
    let place = |layout: &Layout| {
        files::json(&layout.manifest.with_file_name("direct_url.json")).map(|it| it["url"].clone())
    };
    let name = like.manifest.parent().map(distribution).unwrap_or_default();
    let environments = environments(cache, program);
    let layouts = environments.iter().filter_map(|venv| layout(site_of(venv)?, &name));
    let mut layouts: Vec<_> = layouts.filter(|layout| place(layout) == place(like)).collect();
    layouts.sort_by_key(|layout| std::cmp::Reverse(layout.finished));
    layouts
}

/// Those in uv's cache that have this program.
pub fn environments(cache: &Path, program: &str) -> BTreeSet<PathBuf> {
    let inside = |folder: PathBuf| files::entries(&folder).into_iter().map(|(path, _)| path);
    let buckets = inside(cache.into()).filter(|it| files::name(it).starts_with("environments-v"));
    let links = buckets.flat_map(inside).flat_map(inside);
    let having = links.filter(|link| link.join("bin").join(program).exists());
    having.filter_map(|link| files::real(&link)).collect()
}

fn distribution(info: &Path) -> String {
    python::normalized(files::name(info).split('-').next().unwrap_or_default())
}
