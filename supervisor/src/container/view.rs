//! Turns rules on the host's paths into rules on the container's, and observations back.
//!
//! The image is the server's own, as a private home is. A mount has the rules of its source.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mcpbox_decide::files::{Effect, FileRules, Lease, LeaseKind, Rights, Target};
use mcpbox_decide::net::{Endpoint, Permit};
use mcpbox_decide::{Denial, Held, Later, Observation, Rules};
use mcpbox_runtimes::container::{Mount, Mounts};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};

use super::wire;

/// They lead to mcpbox's own process, so the host's rules hold for them as they are.
const KERNEL: [&str; 2] = ["/proc", "/dev"];
/// Whoever writes one of these chooses where a granted name leads.
const RESOLVER: [&str; 4] = ["/etc/hosts", "/etc/resolv.conf", "/etc/host.conf", "/etc/gai.conf"];

pub struct View {
    mounts: Mounts,
    own: PathBuf,
}

impl View {
    /// An image's links can lead a mount elsewhere, so each is found by its inode.
    pub fn new(mut mounts: Mounts, inodes: &[u64], own: &Path) -> Result<Self> {
        for (Mount { inside, .. }, inode) in mounts.0.iter_mut().zip(inodes) {
            let missing = format!("{} is not the mount that the entry names", inside.display());
            *inside = inside.canonicalize().context(missing.clone())?;
            let found = statx(CWD, &*inside, AtFlags::empty(), StatxFlags::INO)?;
            ensure!(
                found.stx_ino == *inode
                    && found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
                missing
            );
        }
        let same =
            |path: &str| Mount { host: path.into(), inside: path.into(), is_read_only: false };
        mounts.0.extend(KERNEL.map(same));
        Ok(Self { mounts, own: own.into() })
    }

    pub fn rules(&self, mut rules: Rules) -> Rules {
        rules.files = self.files(&rules.files);
        rules.targets = self.targets(rules.targets);
        rules.cwd = std::env::current_dir().unwrap_or_default();
        for Later { under, rights } in std::mem::take(&mut rules.later) {
            let under = under.unwrap_or("/".into());
            let places = self.mounts.to_container(&under).chain(self.mounts.beneath(&under));
            rules.later.extend(places.map(|path| Later { under: Some(path), rights }));
        }
        let network = &mut rules.network;
        for permits in [&mut network.permits, &mut network.revocable, &mut network.until_tainted] {
            *permits = self.permits(std::mem::take(permits));
        }
        network.is_on_link = Some(mcpbox_egress::on_link::contains);
        rules
    }

    fn files(&self, host: &FileRules) -> FileRules {
        let mut files = host.without_marks();
        files.add(Path::new("/"), Effect::Private, Rights::ALL);
        for Mount { host: source, inside, .. } in &self.mounts.0 {
            files.add(inside, Effect::Mount, Rights::ALL);
            host.inherited(source)
                .into_iter()
                .for_each(|it| files.add(inside, it.effect, it.rights));
        }
        for (path, mark) in host.marks() {
            self.mounts
                .to_container(&path)
                .for_each(|it| files.add(&it, mark.effect.clone(), mark.rights));
        }
        files.add(&self.own, Effect::Mount, Rights::ALL);
        files.add(&self.own.join(wire::SHARED), Effect::Runtime, Rights::VIEW);
        for file in RESOLVER.map(Path::new) {
            for name in [file.into()].into_iter().chain(file.canonicalize()) {
                files.add(&name, Effect::Deny(Denial::Mcpbox), Rights::WRITE);
            }
        }
        files
    }

    pub fn held(&self, Held { leases, targets, permits }: Held) -> Held {
        let leases = leases.iter().flat_map(|lease| {
            let kind = match lease.kind {
                LeaseKind::Parent => None,
                LeaseKind::Guard(_) => Some(lease.kind),
                // It did not name that mount, so it lifts nothing there.
                _ => Some(LeaseKind::Tree),
            };
            let lower =
                self.mounts.beneath(&lease.path).filter_map(move |path| Some((path, kind?)));
            let all =
                self.mounts.to_container(&lease.path).map(|path| (path, lease.kind)).chain(lower);
            all.map(|(path, kind)| Lease { path, kind, ..lease.clone() })
        });
        Held {
            leases: leases.collect(),
            targets: self.targets(targets),
            permits: self.permits(permits),
        }
    }

    fn targets(&self, targets: Vec<Target>) -> Vec<Target> {
        let each = targets.iter().flat_map(|target| {
            self.mounts.to_container(&target.path).map(|path| Target { path, ..target.clone() })
        });
        each.collect()
    }

    fn permits(&self, permits: Vec<Permit>) -> Vec<Permit> {
        let each = permits.into_iter().flat_map(|permit| match &permit.endpoint {
            Endpoint::Unix(path) => {
                let places = self.mounts.to_container(path).chain(self.mounts.beneath(path));
                places.map(|it| Permit { endpoint: Endpoint::Unix(it), ..permit.clone() }).collect()
            }
            _ => vec![permit],
        });
        each.collect()
    }

    pub fn observation(&self, seen: Observation) -> Observation {
        Observation { target: self.name(seen.target), to: seen.to.map(|it| self.name(it)), ..seen }
    }

    /// A path, a socket or a host.
    pub fn name(&self, name: OsString) -> OsString {
        let socket = name.to_str().and_then(|it| it.strip_prefix("unix:"));
        let Some(path) = self.mounts.to_host(socket.map_or(name.as_ref(), Path::new)) else {
            return name;
        };
        if socket.is_some() { format!("unix:{}", path.display()).into() } else { path.into() }
    }
}
