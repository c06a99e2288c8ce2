//! The host's files that a container has, and what they are called on each side.

use std::path::{Component, Path, PathBuf};

use mcpbox_sandbox::paths;
use serde::{Deserialize, Serialize};

use super::super::command::Command;
use super::super::launcher::Options;

/// Under `/run`, and under the user's own folder there.
const SOCKETS: [&str; 3] = ["docker.sock", "podman/podman.sock", "containerd/containerd.sock"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub host: PathBuf,
    pub inside: PathBuf,
    pub is_read_only: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mounts(pub Vec<Mount>);

impl Mounts {
    /// A named volume is the container's own, so it is none of these.
    pub(super) fn of(options: &Options, command: &Command) -> Result<Self, String> {
        let mut all = Vec::new();
        let mut add = |source: &str, inside: &str, is_read_only| {
            let host =
                paths::resolve(&command.absolute(source)).filter(|_| inside.starts_with('/'));
            let host =
                host.ok_or_else(|| format!("the mount {source}:{inside} is not understood"))?;
            if holds_socket(&host) {
                return Err(format!(
                    "{source} gives it the engine's socket, and so the whole host"
                ));
            }
            all.push(Mount { host, inside: tidy(inside.as_ref()), is_read_only });
            Ok(())
        };
        for volume in options.values(&["-v", "--volume"]) {
            if let [source, inside, ref rest @ ..] = Vec::from_iter(volume.split([':', ',']))[..]
                && source.starts_with(['/', '.'])
            {
                add(source, inside, rest.contains(&"ro"))?;
            } else if volume.starts_with(['/', '.']) && volume.contains(',') {
                return Err(format!("the mount {volume} is not understood"));
            }
        }
        for mount in options.values(&["--mount"]) {
            let fields = || mount.split(',').map(|it| it.split_once('=').unwrap_or((it, "true")));
            let get = |names: &[&str]| {
                fields()
                    .rfind(|(key, _)| names.iter().any(|it| key.eq_ignore_ascii_case(it)))
                    .map(|it| it.1)
            };
            let (source, inside) =
                (get(&["src", "source"]), get(&["dst", "dest", "destination", "target"]));
            let is_plain = !mount.contains('"') && get(&["volume-opt"]).is_none();
            match (get(&["type"]).unwrap_or("volume"), source.zip(inside)) {
                ("bind", Some((source, inside))) if is_plain => {
                    add(source, inside, matches!(get(&["ro", "readonly"]), Some("true" | "1")))?;
                }
                ("volume" | "tmpfs" | "image", _) if is_plain => {}
                _ => return Err(format!("the mount {mount} is not understood")),
            }
        }
        Ok(Self(all))
    }

    /// `None` for a path of the image's.
    pub fn to_host(&self, path: &Path) -> Option<PathBuf> {
        let path = tidy(path);
        let mount = self.holding(&path)?;
        Some(tidy(&mount.host.join(path.strip_prefix(&mount.inside).ok()?)))
    }

    /// All of the host's that lies at or beneath a path of the container's.
    pub fn sources_of(&self, path: &Path) -> Vec<PathBuf> {
        let path = tidy(path);
        let lower = self.0.iter().filter(|it| it.inside.starts_with(&path) && it.inside != path);
        self.to_host(&path).into_iter().chain(lower.map(|mount| mount.host.clone())).collect()
    }

    /// Each name that the container has for it.
    pub fn to_container(&self, path: &Path) -> impl Iterator<Item = PathBuf> {
        self.0.iter().filter_map(move |mount| {
            let inside = tidy(&mount.inside.join(path.strip_prefix(&mount.host).ok()?));
            (self.holding(&inside) == Some(mount)).then_some(inside)
        })
    }

    /// Where the mounts are that come from strictly beneath `path`.
    pub fn beneath(&self, path: &Path) -> impl Iterator<Item = PathBuf> {
        let lower = self.0.iter().filter(move |it| it.host.starts_with(path) && it.host != path);
        lower.map(|mount| mount.inside.clone())
    }

    fn holding(&self, path: &Path) -> Option<&Mount> {
        let above = self.0.iter().filter(|mount| path.starts_with(&mount.inside));
        above.max_by_key(|mount| mount.inside.as_os_str().len())
    }
}

fn holds_socket(host: &Path) -> bool {
    let folders = ["/run".into(), PathBuf::from(format!("/run/user/{}", nix::unistd::getuid()))];
    let mut sockets = folders.iter().flat_map(|folder| SOCKETS.map(|name| folder.join(name)));
    sockets.any(|socket| socket.starts_with(host) || socket.file_name() == host.file_name())
}

/// Without `.`, `..` and a last slash. The container's links cannot be followed from outside.
fn tidy(path: &Path) -> PathBuf {
    let mut tidied = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = tidied.pop(),
            part => tidied.push(part),
        }
    }
    tidied
}
