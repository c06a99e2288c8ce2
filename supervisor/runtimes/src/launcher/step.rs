//! One sandboxed run of npm or uv. A step has the user's credentials or runs a package's code, and
//! never both.

use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, lchown};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use mcpbox_egress::proxy::settings::ProxySettings;
use mcpbox_package::Release;

use super::super::chain::Chain;
use super::super::command::{Command, join_paths};
use super::super::{Error, Runtime, files, grant_entry, grant_program, lookup};
use super::cache::failed;
use super::memory::Memory;
use super::without_credentials;

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// Finds out whether the launcher would run a copy that the user has installed.
    Ask,
    Download,
    /// The same, and with it a Python.
    DownloadPython,
    /// Asks the registry when this was published.
    Date(Release),
    /// Downloads these packages, which a build needs.
    Fetch(Vec<String>),
    /// Installs again, and builds what comes as source.
    Build {
        is_online: bool,
    },
    /// Runs these packages' install scripts.
    Scripts {
        names: Vec<String>,
        is_optional: bool,
    },
    /// Compiles Python to bytecode, which the server could not save.
    Compile,
}

impl Stage {
    pub fn has_credentials(&self) -> bool {
        matches!(self, Self::Ask | Self::Date(_) | Self::Fetch(_)) || self.is_download()
    }

    pub fn is_download(&self) -> bool {
        matches!(self, Self::Download | Self::DownloadPython)
    }
}

/// What a step may connect to, beside its registries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// Not even those.
    Nothing,
    /// The hosts that the user's own rules name.
    Named,
    /// Those, and every public host, since a registry may redirect to any.
    Public,
    /// What the policy gives the server while it starts.
    Policy,
}

/// A step that is ready to run.
#[derive(Clone, Debug)]
pub struct Install {
    pub runtime: Runtime,
    pub registries: Vec<(String, u16)>,
    pub reach: Reach,
    /// What it must not change in the launcher cache, since a step with credentials runs it.
    pub read_only: Vec<PathBuf>,
    /// The other installations and their state. They hold the server's data, and its way back.
    pub closed: Vec<PathBuf>,
    /// It takes only releases that are old enough.
    pub is_aged: bool,
    /// The runtime's environment does not name it.
    pub proxy: ProxySettings,
}

/// Releases since this time are too young.
#[derive(Clone, Copy)]
pub struct Cutoff {
    pub time: Timestamp,
    pub is_for_private: bool,
}

/// A step in the making. Nothing else that could write its folders is running.
pub struct Step<'a> {
    pub stage: &'a Stage,
    pub command: &'a Command,
    /// The real folder that holds this server's installations and download caches.
    pub cache: &'a Path,
    pub tree: &'a Path,
    /// Emptied after each step.
    pub tmp: &'a Path,
    /// What came of [`Stage::Ask`].
    pub answer: &'a str,
    pub memory: &'a Memory,
    pub is_refresh: bool,
    pub is_gated: bool,
    /// Absent if releases of any age will do.
    pub cutoff: Option<Cutoff>,
    pub install: Install,
}

impl Step<'_> {
    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.install.runtime.env.insert(name.into(), value.into());
    }

    /// The time for the launcher to stop at. An age in its own settings stays the one in force.
    pub fn before(&mut self, has_own_age: bool, is_private: bool) -> Option<Timestamp> {
        let applies = !has_own_age && !matches!(self.stage, Stage::Ask | Stage::Date(_));
        let cutoff = self.cutoff.filter(|it| applies && (it.is_for_private || !is_private))?;
        self.install.is_aged = true;
        Some(cutoff.time)
    }

    pub fn note(&mut self, note: String) {
        self.install.runtime.notes.push(note);
    }

    /// A text of the user's, with the logins in its URLs only if this step may have them.
    pub fn fit(&self, text: &str) -> String {
        if self.stage.has_credentials() { text.to_owned() } else { without_credentials(text) }
    }

    /// Lets the step run a program, and returns how to start it.
    pub fn allow(&mut self, program: &Path) -> Result<Chain, Error> {
        let mut command = self.command.running(vec![program.into()]);
        let mut chain = Chain::resolve(&mut command)?;
        let runtime = &mut self.install.runtime;
        grant_program(&chain, &command, runtime);
        grant_entry(&mut chain, &command, runtime);
        runtime.package_dir = None;
        Ok(chain)
    }

    pub fn start(&mut self, chain: Chain, args: Vec<OsString>, first_on_path: Vec<PathBuf>) {
        // Unless its target is on `PATH`, uv looks in its parent's `/proc` entry for a shell to advise.
        let last =
            lookup::SYSTEM_PATH.map(PathBuf::from).into_iter().chain([self.tree.join("bin")]);
        self.set("PATH", join_paths(first_on_path.iter().cloned().chain(last)));
        self.install.runtime.list.extend(first_on_path);
        self.install.runtime.program = chain.program;
        self.install.runtime.argv = [chain.argv, args].concat();
    }

    /// Lets the step reach the host of a URL, or read a path that the user named.
    pub fn reach(&mut self, source: &str) {
        let source = source.trim_start_matches("git+");
        let url = url::Url::parse(source).ok();
        if let Some(url) = &url
            && let (Some(host), Some(port)) = (url.host_str(), url.port_or_known_default())
        {
            let host = (host.trim_matches(['[', ']']).to_owned(), port);
            if !self.install.registries.contains(&host) {
                self.install.registries.push(host);
            }
        } else if !source.is_empty() {
            let path = url.and_then(|url| url.to_file_path().ok());
            let path = files::real(&path.unwrap_or_else(|| self.command.absolute(source)));
            let is_withheld = |path: &Path| files::text(path).is_some_and(|it| self.fit(&it) != it);
            let path = path.filter(|path| !self.command.is_shared(path) && !is_withheld(path));
            self.install.runtime.read.extend(path);
        }
    }

    /// Makes a new file in the temporary folder or the cache, which the step may also execute.
    pub fn write(&self, path: &Path, text: &str) -> Result<(), Error> {
        self.create(path, |path| {
            let mut file =
                OpenOptions::new().write(true).create_new(true).mode(0o700).open(path)?;
            file.write_all(text.as_bytes())
        })
    }

    pub fn link(&self, path: &Path, target: &Path) -> Result<(), Error> {
        self.create(path, |path| std::os::unix::fs::symlink(target, path))
    }

    /// An earlier step's code may have left anything on the way, so all but folders is replaced.
    fn create(&self, path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<(), Error> {
        let create = || {
            let owner = self.cache.metadata()?;
            let hand_over = |path: &Path| lchown(path, Some(owner.uid()), None);
            let is_inside = |up: &&Path| *up != self.cache && *up != self.tmp;
            let folders: Vec<_> = path.ancestors().skip(1).take_while(is_inside).collect();
            for folder in folders.into_iter().rev() {
                if !folder.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                    remove(folder).and_then(|()| fs::create_dir(folder))?;
                    hand_over(folder)?;
                }
            }
            remove(path).and_then(|()| make(path)).and_then(|()| hand_over(path))
        };
        create().map_err(failed(path))
    }
}

/// Removes whatever has this name, and follows no link.
pub fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        _ => fs::remove_file(path),
    }
}

pub fn words(line: &str) -> Vec<OsString> {
    line.split_whitespace().map(OsString::from).collect()
}
