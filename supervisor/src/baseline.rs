//! Finds the host's baseline policy, and holds a launch to it.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use mcpbox_base::dirs::SYSTEM_CONFIG;
use mcpbox_base::file;
use mcpbox_base::text::printable;
use mcpbox_daemon::Daemon;
use mcpbox_daemon::messages::BaselineFile;
use mcpbox_decide::Mode;
use mcpbox_package::Release;
use mcpbox_policy::baseline::{Baseline, Engine};
use mcpbox_policy::{MAX_FILE_BYTES, Policy, Source, Target, TargetHost};
use mcpbox_runtimes::inventory::Inventory;
use sha2::{Digest, Sha256};

use crate::policy_file::Invalid;

const NAME: &str = "baseline.toml";

/// `None` if the folder has none. One that others could have written is an error.
pub fn read(folder: &Path) -> Result<Option<BaselineFile>> {
    let path = folder.join(NAME);
    if fs::symlink_metadata(&path).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(None);
    }
    let read = || {
        let file = file::open(&path)?;
        let real = path.canonicalize()?;
        let folders = [fs::metadata(folder)?, fs::metadata(real.parent().unwrap_or(folder))?];
        for (what, metadata) in
            ["it", "its folder", "its folder"].iter().zip([file.metadata()?].iter().chain(&folders))
        {
            ensure!(
                metadata.uid() == 0,
                "{what} belongs to user {}, and must belong to root",
                metadata.uid()
            );
            ensure!(
                metadata.mode() & 0o022 == 0,
                "others than root can change {what} (`chmod go-w` stops that)"
            );
        }
        let text = file::read_from(NAME, file, MAX_FILE_BYTES)?;
        Ok(BaselineFile { path: path.to_string_lossy().into_owned(), text })
    };
    read().map(Some).with_context(|| format!("cannot use the baseline {}", path.display()))
}

/// The daemon has the last good one. Without a daemon, the host's file is read.
pub fn current(daemon: Option<&Daemon>, homes: &[PathBuf]) -> Result<Baseline> {
    let file = match daemon.and_then(|daemon| daemon.welcome.baseline.clone()) {
        None => read(SYSTEM_CONFIG.as_ref())?,
        file => file,
    };
    file.map_or(Ok(Baseline::default()), |file| parse(&file, homes))
}

/// The file whose change may mean another baseline. With a daemon, that takes its reload.
pub fn file_to_watch(daemon: Option<&Daemon>) -> PathBuf {
    daemon.map_or(Path::new(SYSTEM_CONFIG).join(NAME), |it| {
        mcpbox_daemon::baseline_signal(&it.socket)
    })
}

/// Refuses a server that is, or depends on, a package that the baseline denies.
pub fn admit_packages(policy: &Policy, inventory: &Inventory) -> Result<()> {
    if policy.baseline.packages.is_empty() {
        return Ok(());
    }
    admit_releases(policy, inventory.all().into_iter().map(|it| it.release))
}

pub fn admit_releases(policy: &Policy, all: impl IntoIterator<Item = Release>) -> Result<()> {
    let denial = |release: Release| Some((policy.baseline.package_denial(&release)?, release));
    match all.into_iter().find_map(denial) {
        Some((origin, release)) => {
            bail!("this host's baseline denies {} ({origin})", printable(&release.to_string()))
        }
        None => Ok(()),
    }
}

/// `~` stands for each of `homes`.
pub fn parse(file: &BaselineFile, homes: &[impl AsRef<Path>]) -> Result<Baseline> {
    let source = Source::new(Path::new(&file.path), file.text.clone());
    let homes: Vec<_> = homes.iter().map(AsRef::as_ref).collect();
    let mut baseline = Baseline::parse(&source, &homes).map_err(Invalid)?;
    baseline.hash = Some(hex::encode(Sha256::digest(&file.text)));
    Ok(baseline)
}

/// Refuses a launch that the baseline rules out, or under which its denials would not hold.
/// `address` is a remote server's.
pub fn admit(policy: &Policy, engine: Engine, address: Option<&str>) -> Result<()> {
    let baseline = &policy.baseline;
    let is_auditing = policy.mode.as_ref().is_some_and(|mode| mode.value == Mode::Audit);
    if let Some(key) = baseline.allow_audit.as_ref().filter(|key| is_auditing && !key.value) {
        bail!("this host's baseline does not allow audit mode ({})", key.origin);
    }
    if let Some(address) = address {
        if let Some(key) = baseline.allow_remote.as_ref().filter(|key| !key.value) {
            bail!("this host's baseline does not allow remote servers ({})", key.origin);
        }
        let denial = match Target::parse(address).map(|target| target.host) {
            Some(TargetHost::Name(name)) => baseline.host_denial(Some(&name), None),
            Some(TargetHost::Address(address)) => baseline.host_denial(None, Some(address)),
            None => baseline.hosts.first().map(|host| &host.origin),
        };
        return denial
            .map_or(Ok(()), |origin| bail!("this host's baseline denies {address} ({origin})"));
    }
    let needs = [
        baseline.min_engine.as_ref().map(|key| (key.value, &key.origin)),
        baseline.hosts.first().map(|host| (Engine::Broker, &host.origin)),
        baseline.paths.first().map(|path| (Engine::Landlock, &path.origin)),
    ];
    match needs.into_iter().flatten().find(|(needed, _)| engine < *needed) {
        Some((needed, origin)) => bail!(
            "this host's baseline needs the {needed} engine or a better one ({origin}), and this run has {engine}"
        ),
        None => Ok(()),
    }
}
