//! Splits `npx` and `uvx` into an installation and a direct start.
//!
//! The running server then never holds the registry or its credentials, and a warm start needs
//! neither the launcher nor the network.

mod cache;
mod data;
mod npm_scripts;
mod npmrc;
mod npx;
mod options;
mod proxy;
mod request;
mod uv_run;
mod uv_settings;
mod uvx;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cache::{Need, Slot};
use data::Layout;
pub use data::PackageData;
use npx::Npx;
pub use options::Options;
pub use proxy::Proxy;
pub use request::{LAUNCHERS, Request, Source};
use uvx::Uvx;

use super::chain::Chain;
use super::command::{Command, join_paths};
use super::identity::{self, Subject};
use super::{
    Error, Install, Invocation, OnFailure, Private, Runtime, entry, environment, files, lookup,
    path_args, system, target,
};

/// A command, and the package that must be installed for it.
pub struct Plan {
    pub command: Command,
    pub package: Option<Package>,
}

impl Plan {
    pub fn of(inv: &Invocation) -> Result<Self, Error> {
        let mut command = Command::unwrapped(inv);
        if let [_, script, ..] = &command.words[..]
            && command.name() == "node"
            && let Some(launcher @ ("npx" | "npm")) = target::launcher_script(script)
        {
            let launcher = if files::name(script) == launcher { script } else { &launcher.into() };
            command.words.splice(..2, [launcher.clone()]);
        }
        let verb = command.words.get(1).and_then(|verb| verb.to_str());
        let package = match (command.name(), verb) {
            ("npx", _) => npx::parse(&mut command, 1)?,
            ("npm", Some("exec" | "x")) => npx::parse(&mut command, 2)?,
            ("uvx" | "uv", _) => uvx::parse(&mut command)?,
            (name, verb) => {
                let note = advice(name, verb).map(|advice| format!("{name} {advice}"));
                command.notes.extend(note);
                None
            }
        };
        Ok(Self { command, package })
    }
}

/// What to do about a launcher that is not understood.
fn advice(name: &str, verb: Option<&str>) -> Option<&'static str> {
    Some(match (name, verb) {
        ("pnpx" | "bunx", _) | ("pnpm" | "yarn", Some("dlx")) | ("bun", Some("x")) => {
            "would download code inside the server's sandbox: use `npx -y PACKAGE` instead"
        }
        ("pipx", Some("run")) => {
            "would download code inside the server's sandbox: use `uvx PACKAGE`, or `pipx install`"
        }
        ("npm" | "pnpm" | "yarn", Some("run" | "start")) => {
            "hides the server's command: name it directly, as in `node dist/index.js`"
        }
        ("poetry" | "pipenv" | "pdm" | "conda" | "mamba" | "micromamba", Some("run")) => {
            "hides the server's environment: name its interpreter, as in `ENV/bin/python server.py`"
        }
        ("docker" | "podman", _) => {
            "starts the server outside this sandbox: use `--engine none` to relay and log its calls"
        }
        _ => return None,
    })
}

/// What differs between launchers. `tree` is the real folder of one installation.
trait Launcher {
    /// The words that decide what is installed.
    fn request(&self) -> Vec<OsString>;
    fn is_pinned(&self) -> bool;
    /// Whether it installs from a path, whose contents change without notice.
    fn is_local(&self) -> bool;
    fn is_offline(&self, command: &Command) -> bool;
    fn subject(&self) -> Subject;
    /// The program that was asked for, if it was named.
    fn program(&self) -> &str;
    fn what(&self) -> String;
    /// Fills in the program, its settings and the hosts.
    fn prepare(&self, step: &mut Step) -> Result<(), Error>;
    /// What is left to run once the prepared `step` has succeeded.
    fn scripts(&self, step: Step) -> Vec<Install>;
    /// The file that spares a refresh from asking the registry about every dependency.
    fn lock_file(&self) -> Option<&'static str>;
    /// The executable to start.
    fn entry_point(&self, tree: &Path, command: &Command) -> Result<PathBuf, Error>;
    fn bin_folder(&self, tree: &Path) -> Option<PathBuf>;
    fn package_folder(&self, tree: &Path) -> Option<PathBuf>;
    /// Equal for two installations of the same versions.
    fn contents(&self, tree: &Path) -> Option<String>;
    fn layout(&self, tree: &Path) -> Option<Layout>;
    /// The installations that the launcher uses for the same package without mcpbox.
    fn bare_layouts(&self, like: &Layout, command: &Command) -> Vec<Layout>;
    /// The launcher's arguments that make one of those, and run none of the server.
    fn bare_install_args(&self, command: &Command) -> Vec<OsString>;
}

/// An installation in the making.
struct Step<'a> {
    command: &'a Command,
    /// The real folder that holds this server's installations and download caches.
    cache: &'a Path,
    tree: &'a Path,
    install: Install,
}

impl Step<'_> {
    fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.install.runtime.env.insert(name.into(), value.into());
    }

    /// Lets the installation run a program, and returns how to start it.
    fn allow(&mut self, program: &Path) -> Result<Chain, Error> {
        let mut command = self.command.running(vec![program.into()]);
        let mut chain = Chain::resolve(&mut command)?;
        let runtime = &mut self.install.runtime;
        super::grant_program(&chain, &command, runtime);
        super::grant_entry(&mut chain, &command, runtime);
        runtime.package_dir = None;
        Ok(chain)
    }

    fn start(&mut self, chain: Chain, args: Vec<OsString>, first_on_path: Option<&Path>) {
        // Unless its target is on `PATH`, uv looks in its parent's `/proc` entry for a shell to advise.
        let target = self.tree.join("bin");
        let folders =
            first_on_path.into_iter().chain(lookup::SYSTEM_PATH.map(Path::new)).chain([&*target]);
        self.install.runtime.list.extend(first_on_path.map(Path::to_owned));
        self.set("PATH", join_paths(folders.map(Path::to_owned)));
        self.install.runtime.program = chain.program;
        self.install.runtime.argv = [chain.argv, args].concat();
    }

    /// Lets the installation reach the host of a URL, or read a path that the user named.
    fn reach(&mut self, source: &str) {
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
            self.install.runtime.read.extend(path.filter(|path| !self.command.is_shared(path)));
        }
    }
}

/// A package that a launcher would fetch and run.
pub struct Package(Box<dyn Launcher>);

impl From<Npx> for Package {
    fn from(npx: Npx) -> Self {
        Self(Box::new(npx))
    }
}

impl From<Uvx> for Package {
    fn from(uvx: Uvx) -> Self {
        Self(Box::new(uvx))
    }
}

impl Package {
    pub(super) fn subject(&self, command: &Command) -> Subject {
        let mut subject = self.0.subject();
        if let Some(source) = entry::take_hosted(self.0.program(), &mut subject.args, command) {
            (subject.package, subject.source) = (None, identity::Source::at(&source));
            subject.origin = vec![files::real(&source).unwrap_or(source).into()];
        }
        subject
    }

    pub fn installation(
        &self,
        command: &Command,
        private: &Private,
    ) -> Result<Option<Install>, Error> {
        let slot = Slot::open(private, &self.0.request())?;
        let optional = match self.need(&slot, command) {
            Need::Nothing => return Ok(None),
            need => need == Need::Refresh,
        };
        let tree = slot.attempt();
        let step = match self.step(command, private, &slot, &tree, optional) {
            // The installed copy does not need its launcher any more.
            Err(_) if optional => return Ok(None),
            step => step?,
        };
        if optional
            && !self.0.is_local()
            && let Some(lock) = self.0.lock_file()
        {
            slot.seed(lock)?;
        }
        Ok(Some(step.install))
    }

    pub fn scripts(&self, command: &Command, private: &Private) -> Result<Vec<Install>, Error> {
        let slot = Slot::open(private, &self.0.request())?;
        let fresh = slot.finished_attempt()?;
        let old = slot.current().filter(|old| self.is_usable(old, command));
        if old.as_ref().is_some_and(|old| self.is_same(old, &fresh)) {
            return Ok(Vec::new());
        }
        Ok(self.0.scripts(self.step(command, private, &slot, &fresh, old.is_some())?))
    }

    fn step<'a>(
        &self,
        command: &'a Command,
        private: &Private,
        slot: &'a Slot,
        tree: &'a Path,
        optional: bool,
    ) -> Result<Step<'a>, Error> {
        let mut runtime = system::runtime();
        // What the command assigns is meant for the server, and may be its secret.
        let bare = Command { assigned: Default::default(), ..command.clone() };
        // In a lasting home, a script could leave settings for a later step that has credentials.
        runtime.env = environment::base(&bare, &private.tmp.join("home"), &private.tmp);
        runtime.env.remove(std::ffi::OsStr::new("PYTHONDONTWRITEBYTECODE"));
        environment::add_certificates(command, &mut runtime);
        runtime.exec.extend(system::build_tools());
        runtime.cwd = private.tmp.clone();
        let install = Install {
            runtime,
            registries: Vec::new(),
            what: self.0.what(),
            optional,
            needs_registry: !self.0.is_local(),
            proxy: Proxy::from_variables(command),
            on_failure: OnFailure::Stop,
        };
        let mut step = Step { command, cache: slot.cache(), tree, install };
        self.0.prepare(&mut step)?;
        if self.0.is_offline(command) {
            step.install.registries.clear();
            step.install.on_failure = OnFailure::Stop;
        }
        step.install.runtime = step.install.runtime.tidied();
        Ok(step)
    }

    fn is_same(&self, old: &Path, fresh: &Path) -> bool {
        let contents = self.0.contents(old);
        !self.0.is_local() && contents.is_some() && contents == self.0.contents(fresh)
    }

    pub fn installed(&self, command: &Command, private: &Private) -> Result<(), Error> {
        let slot = Slot::open(private, &self.0.request())?;
        let fresh = slot.finished_attempt()?;
        let old = slot.current().filter(|old| self.is_usable(old, command));
        match (self.0.entry_point(&fresh, command), old) {
            (Err(error), None) => Err(error),
            (Err(_), Some(_)) => slot.keep_current(),
            (Ok(_), Some(old)) if self.is_same(&old, &fresh) => slot.keep_current(),
            (Ok(_), _) => slot.adopt_attempt(),
        }
    }

    /// Turns the command into one that starts the installed entry point.
    pub fn enter(
        &self,
        command: &mut Command,
        private: &Private,
        runtime: &mut Runtime,
    ) -> Result<(), Error> {
        let slot = Slot::open(private, &self.0.request())?;
        let missing = || Error::Launcher(format!("{} has not been installed", self.0.what()));
        let tree = slot.current().ok_or_else(missing)?;
        if slot.need(self.refresh_after(command)) == Need::Refresh && !self.0.is_local() {
            slot.postpone_refresh();
        }
        let program = self.0.entry_point(&tree, command)?;
        command.words = [vec![program.into()], self.0.subject().args].concat();
        if let Some(bin) = self.0.bin_folder(&tree) {
            command.search_first(bin);
        }
        runtime.package_dir = self.0.package_folder(&tree);
        runtime.exec.push(tree);
        Ok(())
    }

    fn need(&self, slot: &Slot, command: &Command) -> Need {
        match slot.current() {
            Some(tree) if self.is_usable(&tree, command) => slot.need(self.refresh_after(command)),
            _ => Need::Install,
        }
    }

    /// False once a virtualenv's Python has been removed, for example.
    fn is_usable(&self, tree: &Path, command: &Command) -> bool {
        self.0.entry_point(tree, command).is_ok()
    }

    fn refresh_after(&self, command: &Command) -> Option<u64> {
        if self.0.is_local() {
            Some(cache::LOCAL_REFRESH_SECONDS)
        } else if self.0.is_pinned() || self.0.is_offline(command) {
            None
        } else {
            Some(cache::REFRESH_SECONDS)
        }
    }
}

/// An executable in an installation's `bin` folder, unless a link leads it out of the tree.
fn installed_program(tree: &Path, bin: &Path, name: &str) -> Option<PathBuf> {
    let path = bin.join(name);
    (files::is_plain_name(name) && files::real(&path)?.starts_with(tree)).then_some(path)
}

/// Whether the command line hands the server a folder, so that it may have written there.
fn is_exposed(path: &Path, args: &[OsString], command: &Command) -> bool {
    let mut granted = path_args::find(args, command).into_iter();
    granted.any(|granted| files::real(&granted).is_some_and(|granted| path.starts_with(granted)))
}

/// A source for a message or a key: a URL loses its user name and password.
fn without_credentials(source: &str) -> String {
    let Some((scheme, rest)) = source.split_once("://") else { return source.to_owned() };
    let authority = rest.split('/').next().unwrap_or_default();
    let start = authority.rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[start..])
}
