//! Which packages a server runs, as their own files say.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use mcpbox_package::Release;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{Identity, Runtime, files};

const MAX_PACKAGES: usize = 10_000;
/// Hashing a larger program would be felt at each start.
const MAX_HASHED: u64 = 8 << 20;
pub(crate) const INSTALL_EVENTS: [&str; 3] = ["preinstall", "install", "postinstall"];
/// What an installer adds to a distribution's list of files.
const ADDED_FILES: [&str; 6] =
    [".pyc", "/INSTALLER", "/REQUESTED", "/RECORD", "/direct_url.json", "/uv_cache.json"];

/// Where a server's packages lie.
#[derive(Clone, Debug, Default)]
pub enum Inventory {
    #[default]
    Unknown,
    /// `own` and what it depends on, and the same of the folder that it was installed into.
    Npm { own: PathBuf, root: Option<PathBuf> },
    /// All of a `site-packages`, since a `.pth` file runs though nothing imports its package.
    Python { site: PathBuf, own: Option<String> },
    /// A container's, which is not looked into.
    Image { id: String, digest: String },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Installed {
    pub release: Release,
    /// What it runs when it is installed, or for Python at each start.
    pub scripts: Vec<String>,
}

impl Inventory {
    /// For a server that no launcher has installed.
    pub(crate) fn around(runtime: &Runtime) -> Self {
        let is_site = |it: &&Path| matches!(files::name(it), "site-packages" | "dist-packages");
        let above = runtime.package_dir.as_ref().and_then(|it| it.ancestors().find(is_site));
        let of_venv = || {
            let venv =
                runtime.program.ancestors().nth(2).filter(|it| it.join("pyvenv.cfg").is_file())?;
            let libraries = files::entries(&venv.join("lib")).into_iter();
            libraries.map(|(it, _)| it.join("site-packages")).find(|it| it.is_dir())
        };
        match (above.map(Path::to_owned).or_else(of_venv), runtime.package_dir.clone()) {
            (Some(site), _) => Self::Python { site, own: None },
            (None, Some(own)) => Self::Npm { own, root: None },
            (None, None) => Self::Unknown,
        }
    }

    /// The server's own package. In a virtualenv, only its identity says which that is.
    pub fn of_server(&self, identity: &Identity) -> Self {
        let mut this = self.clone();
        if let Self::Python { own, .. } = &mut this {
            let name = &identity.source.name;
            let is_script = name.starts_with('/') && Path::new(name).is_file();
            *own = name.strip_prefix("pypi:").map(Into::into).or(own.take().filter(|_| !is_script));
        }
        this
    }

    pub fn own(&self) -> Option<Release> {
        match self {
            Self::Unknown | Self::Image { .. } => None,
            Self::Npm { own, .. } => npm_release(&files::json(&own.join("package.json"))?),
            Self::Python { .. } => self.own_distribution().map(|(_, release)| release),
        }
    }

    /// An image's is its digest.
    pub fn version(&self) -> Option<String> {
        match self {
            Self::Image { digest, .. } => Some(digest.clone()),
            _ => self.own().map(|it| it.version).filter(|version| !version.is_empty()),
        }
    }

    /// The registry's hash of an npm package's archive, or a hash of a distribution's list of hashes.
    pub fn digest(&self) -> Option<String> {
        if let Self::Image { digest, .. } = self {
            return Some(digest.clone());
        }
        if let Self::Npm { own, .. } = self {
            let modules = own.ancestors().filter(|it| it.ends_with("node_modules")).last()?;
            let key = own.strip_prefix(modules.parent()?).ok()?.to_str()?;
            let lock = files::json(&modules.join(".package-lock.json"))?;
            return lock["packages"][key]["integrity"].as_str().map(Into::into);
        }
        let record = files::text(&self.own_distribution()?.0.join("RECORD"))?;
        let is_shipped = |line: &&str| {
            let file = line.split(',').next().unwrap_or_default();
            !file.starts_with("..") && !ADDED_FILES.iter().any(|end| file.ends_with(end))
        };
        let lines: BTreeSet<_> = record.lines().filter(is_shipped).collect();
        Some(sha256(Vec::from_iter(lines).join("\n").as_bytes()))
    }

    /// Its own too, in order of name.
    pub fn all(&self) -> Vec<Installed> {
        let all = match self {
            Self::Unknown | Self::Image { .. } => BTreeSet::new(),
            Self::Npm { own, root } => {
                npm_closure([own].into_iter().chain(root).cloned().collect())
            }
            Self::Python { site, .. } => {
                let installed = |(info, release): (PathBuf, Release)| {
                    let record = files::text(&info.join("RECORD")).unwrap_or_default();
                    let names = record.lines().filter_map(|line| line.split(',').next());
                    let hooks = names.filter(|name| name.ends_with(".pth") && !name.contains('/'));
                    Installed { release, scripts: hooks.map(Into::into).collect() }
                };
                distributions(site).map(installed).collect()
            }
        };
        all.into_iter().collect()
    }

    fn own_distribution(&self) -> Option<(PathBuf, Release)> {
        let Self::Python { site, own: Some(own) } = self else { return None };
        let own = Release::python(own, "").package;
        distributions(site).find(|(_, release)| release.package == own)
    }
}

/// For a server that is a script or a program of its own.
pub fn digest_of_file(path: &Path) -> Option<String> {
    let is_small = path.is_absolute() && path.metadata().is_ok_and(|it| it.len() <= MAX_HASHED);
    Some(sha256(&is_small.then(|| files::head(path, MAX_HASHED))??))
}

fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

fn distributions(site: &Path) -> impl Iterator<Item = (PathBuf, Release)> {
    files::entries(site).into_iter().filter_map(|(info, _)| {
        let (name, version) = files::name(&info).strip_suffix(".dist-info")?.split_once('-')?;
        let release = Release::python(name, version);
        Some((info, release))
    })
}

fn npm_release(manifest: &Value) -> Option<Release> {
    Some(Release::npm(manifest["name"].as_str()?, manifest["version"].as_str().unwrap_or_default()))
}

/// Each dependency is found as Node finds it. So a project's other packages do not count.
fn npm_closure(mut pending: Vec<PathBuf>) -> BTreeSet<Installed> {
    let (mut found, mut seen) = (BTreeSet::new(), HashSet::new());
    while let Some(folder) = pending.pop().filter(|_| seen.len() < MAX_PACKAGES) {
        // pnpm puts a package's dependencies beside its real folder.
        let real = if folder.is_symlink() { files::real(&folder) } else { Some(folder) };
        let Some(folder) = real.filter(|it| seen.insert(it.clone())) else { continue };
        let Some(manifest) = files::json(&folder.join("package.json")) else { continue };
        let kinds = ["dependencies", "optionalDependencies", "peerDependencies"];
        for (name, _) in kinds.iter().filter_map(|kind| manifest[kind].as_object()).flatten() {
            let mut places = folder.ancestors().map(|up| up.join("node_modules").join(name));
            pending.extend(places.find(|place| seen.contains(place) || place.is_dir()));
        }
        let script = |event| Some(format!("{event}: {}", manifest["scripts"][event].as_str()?));
        let scripts = INSTALL_EVENTS.into_iter().filter_map(script).collect();
        found.extend(npm_release(&manifest).map(|release| Installed { release, scripts }));
    }
    found
}
