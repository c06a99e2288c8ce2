//! Splits `npx` and `uvx` into an installation and a direct start.
//!
//! The running server then never holds the registry or its credentials, and a warm start needs
//! neither the launcher nor the network.

mod cache;
mod data;
mod downloads;
mod indirect;
mod installation;
mod memory;
mod npm;
mod options;
mod others;
mod releases;
mod request;
mod step;
mod uv;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cache::{Need, Slot};
use data::Layout;
pub use data::PackageData;
use installation::Failure;
pub use installation::{Installation, Occasion, Terms};
use memory::Memory;
use npm::Npx;
pub use options::Options;
pub use releases::{Releases, update_notes};
pub use request::{LAUNCHERS, Request, Source};
pub use step::{Install, Reach};
use step::{Stage, Step};
use uv::Uvx;

use super::command::Command;
use super::identity::{self, Subject};
use super::inventory::Inventory;
use super::{Error, Invocation, Private, Runtime, entry, files, path_args, target};

/// A command, and the package that must be installed for it.
pub struct Plan {
    pub command: Command,
    pub package: Option<Package>,
    pub choice: Option<Choice>,
}

/// What npx runs for a package that it is asked for by name.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    pub package: String,
    /// A program in the project, which takes the package's place.
    pub copy: Option<PathBuf>,
}

impl Plan {
    pub fn of(inv: &Invocation) -> Result<Self, Error> {
        Self::followed(inv)?.map_or_else(|| Self::as_written(inv), Ok)
    }

    /// It names the server, since a script or a manifest can say anything.
    pub fn as_written(inv: &Invocation) -> Result<Self, Error> {
        Self::direct(Command::unwrapped(inv))
    }

    /// The plan behind a script or another launcher, if the command is one of those.
    pub fn followed(inv: &Invocation) -> Result<Option<Self>, Error> {
        let outer = Command::unwrapped(inv);
        let inner = indirect::innermost(&outer);
        let command = inner.as_ref().unwrap_or(&outer);
        if let Some((mut command, may_be_installed)) = others::as_npx(command) {
            let mut choice = None;
            let package = npm::parse(&mut command, 1, may_be_installed.then_some(&mut choice))?;
            return Ok(Some(Self { command, package, choice }));
        }
        if let Some((command, package)) = uv::parse_run(command)? {
            return Ok(Some(Self { command, package, choice: None }));
        }
        others::as_uvx(command).or(inner).map(Self::direct).transpose()
    }

    fn direct(mut command: Command) -> Result<Self, Error> {
        let mut choice = None;
        if let [_, script, ..] = &command.words[..]
            && command.name() == "node"
            && let Some(launcher @ ("npx" | "npm")) = target::launcher_script(script)
        {
            let launcher = if files::name(script) == launcher { script } else { &launcher.into() };
            command.words.splice(..2, [launcher.clone()]);
        }
        let verb = command.words.get(1).and_then(|verb| verb.to_str());
        let package = match (command.name(), verb) {
            ("npx", _) => npm::parse(&mut command, 1, Some(&mut choice))?,
            ("npm", Some("exec" | "x")) => npm::parse(&mut command, 2, Some(&mut choice))?,
            ("uvx" | "uv", _) => uv::parse(&mut command)?,
            (name, verb) => {
                let note = advice(name, verb).map(|advice| format!("{name} {advice}"));
                command.notes.extend(note);
                None
            }
        };
        Ok(Self { command, package, choice })
    }
}

/// Whether a variable says where npm or uv finds packages, or how it gets there.
pub fn is_launchers(variable: &str) -> bool {
    let name = variable.to_ascii_uppercase();
    ["NPM_CONFIG_", "UV_", "PIP_", "PIPX_"].iter().any(|start| name.starts_with(start))
        || name == "NETRC"
        || is_proxy_or_roots(&name)
}

/// Whether a variable names a proxy, or certificates to trust.
pub fn is_proxy_or_roots(variable: &str) -> bool {
    variable.to_ascii_uppercase().ends_with("_PROXY")
        || super::CERTIFICATE_FILES.contains(&variable)
}

/// What to do about a launcher that is not understood.
fn advice(name: &str, verb: Option<&str>) -> Option<&'static str> {
    Some(match (name, verb) {
        ("pnpx" | "bunx", _) | ("pnpm" | "yarn", Some("dlx")) | ("bun", Some("x")) => {
            "needs npm, and its registry in .npmrc, to be confined: use `npx -y PACKAGE` instead"
        }
        ("pipx", Some("run")) => {
            "needs uv, and no option for pip, to be confined: use `uvx PACKAGE`, or `pipx install`"
        }
        ("npm" | "pnpm" | "yarn", Some("run" | "start")) => {
            "does more than start the server: name that directly, as in `node dist/index.js`"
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
    /// What decides whether the launcher would run a copy of the user's, if it might.
    fn question(&self, command: &Command) -> Option<Vec<OsString>>;
    /// What to keep of the output of [`Stage::Ask`]. `None` if it is no answer.
    fn read_answer(&self, has_succeeded: bool, output: &str, tmp: &Path) -> Option<String>;
    /// The program of the user's own copy, if the answer is that it runs.
    fn own_copy(&self, answer: &str, command: &Command) -> Option<PathBuf>;
    /// Fills in the program, its settings and the hosts.
    fn prepare(&self, step: &mut Step) -> Result<(), Error>;
    /// Spares a first download what the user's own cache has. `cache` is the server's.
    fn copy_downloads(&self, command: &Command, cache: &Path);
    /// Clears up after a download, and returns what is left to do.
    fn after_download(&self, tree: &Path, command: &Command) -> Vec<Stage>;
    /// What to do next, unless the failure is final.
    fn remedy(&self, failure: &Failure, command: &Command) -> Option<Vec<Stage>>;
    /// Whether a step failed for want of a release that fits.
    fn finds_no_release(&self, output: &str) -> bool;
    fn inventory(&self, tree: &Path) -> Inventory;
    /// Notes what later installations must agree with.
    fn remember(&self, _: &Command, _: &Memory) -> Result<(), Error> {
        Ok(())
    }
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
        // What `uv run` installs for a script is not the server.
        if self.0.program() == "python" && command.name() == "uv" {
            let words = [vec!["python".into()], subject.args.clone()].concat();
            let start = entry::parse_words(&command.running(words));
            subject.args = start.args;
            if let entry::Entry::Script(script) = start.entry {
                (subject.package, subject.source) = (None, identity::Source::at(&script));
            }
        }
        if let Some(source) = entry::take_hosted(self.0.program(), &mut subject.args, command) {
            (subject.package, subject.source) = (None, identity::Source::at(&source));
            subject.origin = vec![files::real(&source).unwrap_or(source).into()];
        }
        subject
    }

    /// The key under which the launcher's answer is kept.
    fn question(&self, command: &Command) -> Option<String> {
        Some(identity::digest(&[self.0.request(), self.0.question(command)?].concat(), 16))
    }

    /// `None` until the launcher has been asked, and empty if there is nothing to ask.
    fn answer(&self, command: &Command, memory: &Memory) -> Result<Option<String>, Error> {
        self.question(command).map_or(Ok(Some(String::new())), |key| memory.get(&key))
    }

    /// Turns the command into one that starts the installed entry point.
    pub fn enter(
        &self,
        command: &mut Command,
        private: &Private,
        runtime: &mut Runtime,
    ) -> Result<(), Error> {
        let answer = self.answer(command, &Memory::of(private))?.unwrap_or_default();
        if let Some(program) = self.0.own_copy(&answer, command) {
            program.parent().into_iter().for_each(|bin| command.search_first(bin.into()));
            command.words = [vec![program.into()], self.0.subject().args].concat();
            return Ok(());
        }
        let slot = Slot::open(private, &self.0.request())?;
        let missing = || Error::Launcher(format!("{} has not been installed", self.0.what()));
        let tree = if private.is_trial { slot.waiting_tree() } else { slot.current() };
        let tree = tree.ok_or_else(missing)?;
        let program = self.0.entry_point(&tree, command)?;
        command.words = [vec![program.into()], self.0.subject().args].concat();
        if let Some(bin) = self.0.bin_folder(&tree) {
            command.search_first(bin);
        }
        runtime.package_dir = self.0.package_folder(&tree);
        runtime.inventory = self.0.inventory(&tree);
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

    /// Equal for two installations of the same versions.
    fn fingerprint(&self, tree: &Path) -> Option<String> {
        self.0.contents(tree).map(|contents| identity::digest(&[contents], 16))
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

/// Takes the user name and password out of each URL in a text.
fn without_credentials(text: &str) -> String {
    let plain = |(at, part): (usize, &'_ str)| {
        let host = part.split(|c: char| c.is_whitespace() || "/\"".contains(c)).next();
        let login = host.and_then(|host| host.rfind('@')).filter(|_| at > 0);
        part[login.map_or(0, |end| end + 1)..].to_owned()
    };
    Vec::from_iter(text.split("://").enumerate().map(plain)).join("://")
}
