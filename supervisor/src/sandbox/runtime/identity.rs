//! Names a server, so that its policy, its logs and its private folders can be found again.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

use super::chain::Chain;
use super::command::Command;
use super::entry::{self, Entry, Language};
use super::launcher::Plan;
use super::{Invocation, code, files, path_args, python, target};

const MAX_ID: usize = 80;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    /// Safe as a file name, and never contains `__`.
    pub id: String,
    /// The package's full name, without a version.
    pub package: Option<String>,
    /// The name of the server's private folders, which two projects' `db` do not share.
    pub key: String,
    /// What `${args}` stands for: absolute paths that exist, or whose parent does.
    pub path_args: Vec<PathBuf>,
    /// The real path of the script or program, where the ID is only a hash of the command.
    pub file: Option<PathBuf>,
    /// Where a remote server is.
    pub address: Option<String>,
}

impl Identity {
    /// As much as a run's first record tells.
    pub fn recorded(id: &str, key: String, package: Option<String>, args: Vec<PathBuf>) -> Self {
        Self { id: id.into(), key, package, path_args: args, ..Self::default() }
    }

    pub fn of_remote(address: &str, name: Option<&str>) -> Result<Self> {
        let id = name.map_or_else(|| Ok(format!("mcp-{}", digest(&[address], 8))), id_named)?;
        Ok(Self {
            key: format!("{id}-{}", digest(&[address], 16)),
            id,
            package: None,
            path_args: Vec::new(),
            file: None,
            address: Some(address.into()),
        })
    }
}

/// The ID of a server that the user has named.
pub fn id_named(name: &str) -> Result<String> {
    let id = safe(name);
    ensure!(!id.is_empty(), "a server's name needs at least one letter or digit");
    Ok(id)
}

/// What a command runs, apart from its version and arguments.
#[derive(Default)]
pub(super) struct Subject {
    pub package: Option<String>,
    /// What tells it from any other server of the same ID.
    pub origin: Vec<OsString>,
    pub args: Vec<OsString>,
}

pub fn identify(inv: &Invocation, name: Option<&str>) -> Result<Identity> {
    ensure!(!inv.command.is_empty(), "no command was given");
    let Plan { mut command, package } = Plan::of(inv)?;
    let mut subject = match package {
        Some(package) => package.subject(&command),
        None => subject(&mut command),
    };
    // What `pnpm dlx` or `python -m pipx` runs is not the launcher's own package.
    subject.package.take_if(|package| target::is_runner(package) || package == "corepack");
    let label = subject.package.clone().or_else(|| {
        let label = written_label(inv)?;
        subject.origin.push((&label).into());
        Some(label)
    });
    let file = match &subject.origin[..] {
        [file] if name.is_none() && label.is_none() => Some(file.into()),
        _ => None,
    };
    let id = name.map_or_else(|| Ok(id_from(label, inv)), id_named)?;
    Ok(Identity {
        key: format!("{id}-{}", digest(&subject.origin, 16)),
        id,
        package: subject.package,
        file,
        address: None,
        path_args: path_args::find(&subject.args, &command),
    })
}

/// The ID that `identify` gives, or would give if the command could be started here.
pub fn id(inv: &Invocation) -> String {
    identify(inv, None).map_or_else(|_| id_from(written_label(inv), inv), |identity| identity.id)
}

fn id_from(label: Option<String>, inv: &Invocation) -> String {
    let id = label.map(|label| safe(label.trim_start_matches("@modelcontextprotocol/")));
    id.filter(|id| !id.is_empty()).unwrap_or_else(|| format!("mcp-{}", digest(&inv.command, 8)))
}

/// What the words call a server that is not installed, or is started in a way that is not followed.
fn written_label(inv: &Invocation) -> Option<String> {
    target::main_target(&Command::as_given(inv))?.label
}

fn subject(command: &mut Command) -> Subject {
    // A command that cannot start still has a name. `discover` says what is wrong with it.
    let Ok(chain) = Chain::resolve(command) else {
        let args = command.words.get(1..).unwrap_or_default().to_vec();
        return Subject { package: None, origin: command.words.clone(), args };
    };
    let start = entry::parse(&chain, command);
    let real = |path: &Path| files::real(path).unwrap_or_else(|| path.to_owned());
    let at = |path: PathBuf| (None, vec![path.into_os_string()]);
    let in_npm_package = |path: &Path| {
        code::npm_package(path).map(|(name, _)| (Some(name.clone()), vec![name.into()]))
    };
    let installation =
        (chain.language() == Language::Python).then(|| python::Installation::of(&chain, command));
    // A name inside a virtualenv may be a project's own, which no index has made unique.
    let in_python = |name: String, place: Option<PathBuf>| {
        let place = place.or_else(|| installation.as_ref()?.venv.clone()).unwrap_or_default();
        (Some(name.clone()), vec![name.into(), place.into()])
    };
    let (package, origin) = match (start.hosted, start.entry) {
        (Some(source), _) => at(real(&source)),
        (None, Entry::Script(script)) => {
            let script = real(&script);
            let distribution = || installation.as_ref()?.distribution_of(&script);
            in_npm_package(&script)
                .or_else(|| Some(in_python(distribution()?, None)))
                .unwrap_or_else(|| at(script))
        }
        (None, Entry::Module(module)) => {
            let mut folders =
                [command.cwd.clone()].into_iter().chain(command.path_list("PYTHONPATH"));
            let place = folders.find_map(|folder| python::local_module(&module, &folder));
            in_python(module.trim_end_matches(".__main__").to_owned(), place)
        }
        (None, Entry::Inline) => (None, command.words.clone()),
        (None, Entry::Program) => in_npm_package(&chain.real).unwrap_or_else(|| at(chain.real)),
    };
    Subject { package, origin, args: start.args }
}

/// Keeps letters, digits and single separators between them.
fn safe(name: &str) -> String {
    let mut id = String::new();
    let mut separator = None;
    for character in name.chars() {
        if !character.is_alphanumeric() {
            separator.get_or_insert(if "._".contains(character) { character } else { '-' });
        } else if id.len() < MAX_ID {
            id.extend(separator.take().filter(|_| !id.is_empty()));
            id.push(character);
        }
    }
    id
}

/// The first hex digits of the SHA-256 of the words, joined by NUL.
pub(super) fn digest(words: &[impl AsRef<OsStr>], digits: usize) -> String {
    let words: Vec<&[u8]> = words.iter().map(|word| word.as_ref().as_bytes()).collect();
    let mut hex = hex::encode(Sha256::digest(words.join(&0)));
    hex.truncate(digits);
    hex
}
