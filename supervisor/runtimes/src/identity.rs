//! Names a server, so that its policy, its logs and its private folders can be found again.

mod copies;
mod migration;
mod source;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use mcpbox_base::dirs::Dirs;
use sha2::{Digest, Sha256};

use super::chain::Chain;
use super::command::Command;
use super::entry::{self, Entry, Language};
use super::launcher::{Choice, Package, Plan};
use super::{Invocation, code, files, lookup, path_args, python, target};
use migration::{Former, Kind};
pub use source::Source;
use source::{distribution_of_module, is_carrier};

const MAX_ID: usize = 80;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    /// Safe as a file name, and never contains `__`.
    pub id: String,
    pub source: Source,
    /// The package's full name, without a version.
    pub package: Option<String>,
    /// Stands for the ID and the source together, and names all that is stored for the server.
    pub key: String,
    /// What `${args}` stands for: absolute paths that exist, or whose parent does.
    pub path_args: Vec<PathBuf>,
    /// Those among them that an option gives only for reading.
    pub read_only_args: Vec<PathBuf>,
    /// The real path of the script or program, where the ID is only a hash.
    pub file: Option<PathBuf>,
    /// Where a remote server is.
    pub address: Option<String>,
    /// The ID that it would have without `--name`, if it has that option.
    pub unnamed_id: Option<String>,
    /// The package for which to look up a built-in policy.
    pub catalog: Option<String>,
    /// No registry vouches for it, or a file chose it.
    pub is_copy: bool,
    /// The caller's variables that a script puts into the server's words or variables.
    pub expanded: Vec<String>,
    former: Option<Former>,
    choice: Option<Choice>,
    /// It is a copy, and under mcpbox 0.1 only the registry's package ran.
    follows_registry: bool,
}

impl Identity {
    /// As much as a run's first record tells.
    pub fn recorded(id: &str, key: String, package: Option<String>, args: Vec<PathBuf>) -> Self {
        Self { id: id.into(), key, package, path_args: args, ..Self::default() }
    }

    /// `address` may hold a secret, so only its hash is kept.
    pub fn of_remote(address: &str, shown: &str, name: Option<&str>) -> Result<Self> {
        let id = name.map_or_else(|| Ok(hash_id(&[address])), id_named)?;
        Ok(Self {
            key: format!("{id}-{}", digest(&[address], 16)),
            id,
            source: Source::named(shown),
            address: Some(shown.into()),
            ..Self::default()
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
    pub source: Source,
    /// What mcpbox 0.1 hashed into the key.
    pub origin: Vec<OsString>,
    pub args: Vec<OsString>,
}

/// A server that an earlier mcpbox knew still has to [`Identity::inherit`].
pub fn identify(inv: &Invocation, name: Option<&str>) -> Result<Identity> {
    ensure!(!inv.command.is_empty(), "no command was given");
    let Plan { mut command, package, mut choice } = Plan::as_written(inv)?;
    let mut subject = subject_of(inv, package, &mut command);
    let mut kind = match (&subject.package, &subject.origin[..]) {
        (Some(_), [_]) => Kind::Name,
        (None, [file]) if files::real(subject.source.name.as_ref()) == Some(file.into()) => {
            Kind::Script
        }
        _ => Kind::Other,
    };
    // What `pnpm dlx` or `python -m pipx` runs is not the launcher's own package.
    let is_launcher = |package: &mut String| target::is_runner(package) || package == "corepack";
    if subject.package.take_if(is_launcher).is_some() {
        (subject.source, kind) = (Source::behind(inv, &command), Kind::Other);
    }
    let Subject { mut package, mut source, mut origin, mut args } = subject;
    let label = package.clone().or_else(|| {
        let label = written_label(inv)?;
        origin.push((&label).into());
        Some(label)
    });
    let file = match &origin[..] {
        [file] if name.is_none() && label.is_none() => Some(file.into()),
        _ => None,
    };
    let mut catalog = package.clone().map(|package| (package, source.clone()));
    if let Some(mut plan) = Plan::followed(inv)? {
        let inner = subject_of(inv, plan.package, &mut plan.command);
        let inner_package = inner.package.filter(|package| !target::is_runner(package));
        catalog = catalog.or(inner_package.clone().map(|package| (package, inner.source.clone())));
        // A file can name any package, so it is not that package's server.
        if plan.command.steering.is_empty() && package.is_none() && !inner.source.is_whole_command()
        {
            (package, source) = (inner_package, inner.source);
        }
        (command, args, choice) = (plan.command, inner.args, plan.choice);
    }
    source.respell(inv, &command);
    source.drop_plugin_version(&inv.home);
    let is_copy =
        catalog.as_ref().is_some_and(|(_, it)| it.copy.is_some()) || !command.steering.is_empty();
    let catalog =
        catalog.map(|(package, it)| if it.name.starts_with("npm:") { it.name } else { package });
    let (named, labelled) = (name.map(id_named).transpose()?, id_of_label(label));
    let former_id = named.clone().or(labelled.clone()).unwrap_or_else(|| hash_id(&inv.command));
    let own_id = labelled.unwrap_or_else(|| match source.is_whole_command() {
        true => hash_id(&inv.command),
        false => hash_id(&[&source.name]),
    });
    let id = named.unwrap_or(own_id.clone());
    let former_key = format!("{former_id}-{}", digest(&origin, 16));
    Ok(Identity {
        key: format!("{id}-{}", source.fingerprint()),
        unnamed_id: Some(own_id).filter(|own| *own != id),
        id,
        source,
        package,
        file,
        address: None,
        path_args: path_args::find(&args, &command),
        read_only_args: path_args::read_only(&args, &command),
        catalog,
        is_copy,
        expanded: command.expanded,
        former: Some(Former { id: former_id, key: former_key, kind }),
        choice,
        follows_registry: false,
    })
}

/// The ID that `exec` gives, or would give if the command could be started here.
pub fn id(inv: &Invocation) -> String {
    let Ok(mut identity) = identify(inv, None) else {
        return id_of_label(written_label(inv)).unwrap_or_else(|| hash_id(&inv.command));
    };
    // Only a hash can have changed. What cannot be read here stops `exec`, which says why.
    if let (true, Ok(dirs)) = (is_hash_id(&identity.id), Dirs::in_home(inv.home.clone())) {
        let _ = identity.inherit(inv, &dirs.state, |id| dirs.has_policy(id));
    }
    identity.id
}

fn id_of_label(label: Option<String>) -> Option<String> {
    Some(safe(label?.trim_start_matches("@modelcontextprotocol/"))).filter(|id| !id.is_empty())
}

fn hash_id(words: &[impl AsRef<OsStr>]) -> String {
    format!("mcp-{}", digest(words, 8))
}

fn is_hash_id(id: &str) -> bool {
    let hash = id.strip_prefix("mcp-").unwrap_or_default();
    hash.len() == 8 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// What the words call a server that is not installed, or is started in a way that is not followed.
fn written_label(inv: &Invocation) -> Option<String> {
    target::main_target(&Command::as_given(inv))?.label
}

fn subject_of(inv: &Invocation, package: Option<Package>, command: &mut Command) -> Subject {
    match package {
        Some(package) => package.subject(command),
        None => subject(inv, command),
    }
}

fn subject(inv: &Invocation, command: &mut Command) -> Subject {
    // A command that cannot start still has a name. `discover` says what is wrong with it.
    let Ok(chain) = Chain::resolve(command) else {
        let args = command.words.get(1..).unwrap_or_default().to_vec();
        let source = match is_carrier(command.name()) {
            true => Source::behind(inv, command),
            false => Source::whole(&inv.command),
        };
        return Subject { package: None, source, origin: command.words.clone(), args };
    };
    let (command, start) = (&*command, entry::parse(&chain, command));
    let program = lookup::find(&command.words[0], command).unwrap_or_else(|_| chain.real.clone());
    let real = |path: &Path| files::real(path).unwrap_or_else(|| path.to_owned());
    let at = |written: &Path| (None, Source::at(written), vec![real(written).into()]);
    let in_npm_package = |written: &Path| {
        let (name, folder) = code::npm_package(&real(written))?;
        let source = Source::in_node_modules(&name, &folder, written, command);
        Some((Some(name.clone()), source, vec![name.into()]))
    };
    let installation =
        (chain.language() == Language::Python).then(|| python::Installation::of(&chain, command));
    let venv = installation.as_ref().and_then(|python| python.venv.as_deref());
    let in_python = |name: String, source, place: Option<&Path>| {
        (Some(name.clone()), source, vec![name.into(), place.unwrap_or("".as_ref()).into()])
    };
    let is_carried = start.hosted.is_none() && is_carrier(command.name());
    let (package, mut source, origin) = match (start.hosted, start.entry) {
        (Some(file), _) => at(&file),
        (None, Entry::Script(script)) => {
            let written = if chain.scripts.is_empty() { &script } else { &program };
            let script = real(&script);
            let distribution = || {
                let name = installation.as_ref()?.distribution_of(&script)?;
                Some(in_python(
                    name.clone(),
                    Source::in_python(&name, venv, written, command),
                    venv,
                ))
            };
            // pnpm's programs are scripts that lead into a package, and no links.
            let in_package = in_npm_package(written).or_else(|| in_npm_package(&script));
            in_package.or_else(distribution).unwrap_or_else(|| at(written))
        }
        (None, Entry::Module(module)) => {
            let mut folders =
                [command.cwd.clone()].into_iter().chain(command.path_list("PYTHONPATH"));
            let local = folders.find_map(|folder| python::local_module(&module, &folder));
            let module = module.trim_end_matches(".__main__");
            let source = local.as_deref().map(Source::at).unwrap_or_else(|| {
                let folder = installation.as_ref().and_then(|it| it.package_folder(module));
                let name = folder.and_then(|it| distribution_of_module(module, it.parent()?));
                let name = name.unwrap_or_else(|| python::normalized(module));
                Source::in_python(&name, venv, &program, command)
            });
            in_python(module.to_owned(), source, local.as_deref().or(venv))
        }
        (None, Entry::Inline) => (None, Source::behind(inv, command), command.words.clone()),
        (None, Entry::Program) => in_npm_package(&program).unwrap_or_else(|| at(&program)),
    };
    if is_carried {
        source = Source::behind(inv, command);
    }
    Subject { package, source, origin, args: start.args }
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
