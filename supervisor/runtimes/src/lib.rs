//! Finds what a command needs in order to run, before anything is confined.
//!
//! Nothing here runs a program. A server may have written the files that are read here, so a path
//! that comes from a file or a link is granted only once it is seen to hold code.

mod cgroup;
mod chain;
mod code;
mod command;
pub mod container;
mod entry;
mod environment;
mod files;
pub mod git;
mod identity;
mod imports;
pub mod inventory;
pub mod launcher;
mod lookup;
mod managers;
mod names;
mod native;
pub mod obstacle;
mod options;
mod path_args;
pub mod private;
mod python;
pub mod shell;
mod sources;
mod switches;
pub mod system;
pub mod target;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use mcpbox_base::text::printable;

use chain::Chain;
pub use command::Command;
use entry::{Entry, Language};
pub use environment::CERTIFICATE_FILES;
pub use git::home_files;
pub use identity::{Identity, id, id_named, identify};
use inventory::Inventory;
use launcher::Plan;
pub use lookup::{SYSTEM_PATH, is_executable, is_stand_in};

type Environment = BTreeMap<OsString, OsString>;

/// A server's command as the client gave it.
#[derive(Clone, Debug)]
pub struct Invocation {
    pub command: Vec<OsString>,
    pub cwd: PathBuf,
    /// The caller's whole environment.
    pub env: Environment,
    /// The user's real home.
    pub home: PathBuf,
}

/// One server's own folders, which exist. `tmp` is new for each run.
#[derive(Clone, Debug)]
pub struct Private {
    pub home: PathBuf,
    pub launcher: PathBuf,
    pub tmp: PathBuf,
    /// The update that waits is to run, in place of the current installation.
    pub is_trial: bool,
}

impl Private {
    /// Where they are for the server with this key. Nothing is made.
    pub fn of(state: &Path, key: &str, tmp: PathBuf) -> Self {
        let own = state.join("homes").join(key);
        Self { home: own.join("home"), launcher: own.join("launcher"), tmp, is_trial: false }
    }

    /// The file that says whether the server is tainted, and why. It lies beside its folders.
    pub fn taint(&self) -> PathBuf {
        self.home.with_file_name("taint-v1")
    }
}

/// What to start, and what it needs. The listed paths may be missing, or be links.
#[derive(Clone, Debug, Default)]
pub struct Runtime {
    pub program: PathBuf,
    pub argv: Vec<OsString>,
    /// Where to start it: `uv --directory` and `sh -c 'cd ...'` move away from the caller's folder.
    pub cwd: PathBuf,
    /// The whole base environment.
    pub env: Environment,
    /// Readable with all that lies below.
    pub read: Vec<PathBuf>,
    /// Folders that may be listed, without what they hold.
    pub list: Vec<PathBuf>,
    /// Executable, and so readable.
    pub exec: Vec<PathBuf>,
    /// Harmless devices.
    pub write: Vec<PathBuf>,
    /// Prefixes that runtimes probe and do without: denied, but no cause for alarm.
    pub quiet: Vec<PathBuf>,
    /// Folders that it tries to list, and likewise does without.
    pub quiet_lists: Vec<PathBuf>,
    /// The variables in `env` that the command, or a file that it loads, sets.
    pub given: Environment,
    /// The scripts and manifests that decide what is started, which the server may not change.
    pub steering: Vec<PathBuf>,
    /// What `${package}` stands for.
    pub package_dir: Option<PathBuf>,
    pub inventory: Inventory,
    pub git: git::Settings,
    /// Warnings of one line each.
    pub notes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: command not found", shown(.0))]
    NotFound(PathBuf),
    #[error("{}: {reason}", shown(.path))]
    NotExecutable { path: PathBuf, reason: &'static str },
    #[error("{}", printable(.0))]
    Launcher(String),
    #[error("cannot use the launcher cache at {}: {cause}", shown(.path))]
    Cache { path: PathBuf, cause: io::Error },
}

impl Error {
    /// The status that a shell would give, or 125 for a failure of mcpbox's own.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::NotFound(_) => 127,
            Self::NotExecutable { .. } => 126,
            Self::Launcher(_) | Self::Cache { .. } => 125,
        }
    }
}

/// Resolves the command to the program that serves, and lists what that program needs.
pub fn discover(inv: &Invocation, private: &Private) -> Result<Runtime, Error> {
    let Plan { mut command, package, .. } = Plan::of(inv)?;
    let mut runtime = system::runtime();
    if let Some(package) = package {
        package.enter(&mut command, private, &mut runtime)?;
    }
    if !command.host.is_empty() {
        let program = lookup::find(&command.words[0], &command)?;
        let program = files::real(&program).unwrap_or(program).into();
        command.words.splice(..1, command.host.iter().cloned().chain([program]));
    }
    let mut chain = Chain::resolve(&mut command)?;
    environment::add_all(&command, private, &mut runtime);
    grant_program(&chain, &command, &mut runtime);
    grant_entry(&mut chain, &command, &mut runtime);
    runtime.env.insert("PATH".into(), lookup::server_path(&command, &chain.program));
    if chain.language() == Language::Java && !chain.argv.is_empty() {
        // Java ignores TMPDIR. A later option of the user's wins.
        let mut option = OsString::from("-Djava.io.tmpdir=");
        option.push(&private.tmp);
        chain.argv.insert(1, option);
    }
    if chain.real.file_stem().is_some_and(|name| name == "bun") {
        // Its resolver lists every folder above a module.
        let starts = [&command.cwd].into_iter().chain(&runtime.package_dir);
        runtime.quiet_lists.extend(starts.flat_map(|it| it.ancestors()).map(PathBuf::from));
    }
    runtime.notes.append(&mut command.notes);
    runtime.cwd = command.cwd;
    runtime.program = chain.program;
    runtime.argv = chain.argv;
    if matches!(runtime.inventory, Inventory::Unknown) {
        runtime.inventory = Inventory::around(&runtime);
    }
    Ok(runtime.tidied())
}

/// What `discover` gives of the environment, which is known before the package is installed.
pub fn environment_only(inv: &Invocation, private: &Private) -> Runtime {
    let mut runtime = Runtime::default();
    let command = Plan::of(inv).map_or_else(|_| Command::unwrapped(inv), |plan| plan.command);
    environment::add_all(&command, private, &mut runtime);
    runtime.env.insert("PATH".into(), OsString::new());
    runtime
}

/// What must be executable, and what readable, for a server to run a program that its policy names.
pub fn program_files(
    name_or_path: &OsStr,
    inv: &Invocation,
) -> Option<(Vec<PathBuf>, Vec<PathBuf>)> {
    let mut command = Command::unwrapped(inv).running(vec![name_or_path.into()]);
    let chain = Chain::resolve(&mut command).ok()?;
    let mut runtime = Runtime::default();
    grant_program(&chain, &command, &mut runtime);
    if let Some(script) = chain.scripts.first() {
        code::grant_script(script, chain.language(), &command, &mut runtime);
        runtime.exec.extend(chain.go_betweens.iter().cloned());
        // A wrapper script usually ends by running the system's program of the same name.
        for wrapped in lookup::system_programs(name_or_path) {
            native::grant(&wrapped, &command, &mut runtime);
        }
    }
    let runtime = runtime.tidied();
    Some((runtime.exec, runtime.read))
}

pub fn is_env_file(path: &Path) -> bool {
    files::name(path).starts_with(".env") || files::name(path).ends_with(".env")
}

/// The real path of the program that a name stands for.
pub fn program_path(name_or_path: &OsStr, inv: &Invocation) -> Option<PathBuf> {
    files::real(&lookup::find(name_or_path, &Command::unwrapped(inv)).ok()?)
}

/// Grants the binary at the end of the chain, with its libraries.
fn grant_program(chain: &Chain, command: &Command, runtime: &mut Runtime) {
    runtime.exec.extend(chain.scripts.iter().cloned());
    native::grant(&chain.real, command, runtime);
    match chain.language() {
        Language::Python => python::Installation::of(chain, command).grant(command, runtime),
        Language::Ruby => native::grant_gems(command, runtime),
        _ => {}
    }
}

/// Grants the code that an interpreter is told to run.
fn grant_entry(chain: &mut Chain, command: &Command, runtime: &mut Runtime) {
    let language = chain.language();
    let start = entry::parse(chain, command);
    match &start.entry {
        Entry::Script(script) => {
            code::grant_script(script, language, command, runtime);
            if language == Language::Python && runtime.package_dir.is_none() {
                let python = python::Installation::of(chain, command);
                runtime.package_dir =
                    python.distribution_of(script).and_then(|name| python.package_folder(&name));
            }
        }
        Entry::Module(module) => python::grant_module(module, chain, command, runtime),
        Entry::Inline => code::grant_inline(language, command, runtime),
        Entry::Program => {}
    }
    for file in start.hosted.iter().chain(&start.preloads) {
        code::grant_script(file, language, command, runtime);
    }
    for path in start.option_files {
        match path.is_dir() {
            true => sources::grant(&path, runtime),
            false => runtime.read.push(path),
        }
    }
    if language == Language::JavaScript {
        code::grant_node_path(command, runtime);
    }
}

impl Runtime {
    fn tidied(mut self) -> Self {
        for paths in [&mut self.read, &mut self.list, &mut self.exec] {
            paths.sort();
            paths.dedup();
        }
        self.notes.dedup();
        self
    }
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}
