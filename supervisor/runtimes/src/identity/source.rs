//! Where a server's code comes from, apart from its version and arguments.

use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};

use mcpbox_base::text::lossless;

use super::super::command::Command;
use super::super::entry::Language;
use super::super::{Invocation, files, python, target};
use super::digest;

/// Beside launchers and wrappers: programs that say nothing of the server that they start.
const CARRIERS: [&str; 10] =
    ["ssh", "socat", "kubectl", "flatpak", "docker-compose", "go", "cargo", "nix", "dnx", "jbang"];
const WHOLE_COMMAND: &str = "command:";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Source {
    /// Such as `npm:@acme/notes`, `pypi:notes`, `oci:mcp/time`, a path or a URL.
    pub name: String,
    /// The project or virtualenv that holds a copy of the package, which no registry vouches for.
    pub copy: Option<PathBuf>,
    /// What else decides which code runs: more packages, or the folder of an `npm start`.
    pub context: Vec<String>,
}

impl Source {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Links stay as they are written, so that the path outlasts an upgrade behind one.
    pub fn at(path: &Path) -> Self {
        Self::named(lossless(without_dots(path).as_os_str()))
    }

    pub(super) fn whole(words: &[OsString]) -> Self {
        // The words may hold a secret.
        Self::named(format!("{WHOLE_COMMAND}{}", digest(words, 16)))
    }

    pub(super) fn is_whole_command(&self) -> bool {
        self.name.starts_with(WHOLE_COMMAND)
    }

    /// An installed npm package. `written` is the path by which the command reaches `folder`.
    pub(super) fn in_node_modules(
        name: &str,
        folder: &Path,
        written: &Path,
        command: &Command,
    ) -> Self {
        let copy = npm_project(folder, command).map(|project| as_in(written, project));
        Self { copy, ..Self::named(format!("npm:{name}")) }
    }

    pub(super) fn in_python(
        distribution: &str,
        venv: Option<&Path>,
        written: &Path,
        command: &Command,
    ) -> Self {
        let is_tool = |venv: &Path| {
            ["uv-receipt.toml", "pipx_metadata.json"].iter().any(|mark| venv.join(mark).is_file())
                && !is_near(venv, command)
        };
        let copy = venv.filter(|venv| !is_tool(venv)).map(|venv| as_in(written, venv));
        Self { copy, ..Self::named(format!("pypi:{distribution}")) }
    }

    /// What the words say of a server that starts behind a program which is not seen through.
    pub(super) fn behind(inv: &Invocation, command: &Command) -> Self {
        let whole = || {
            let is_anchored = command.words.iter().skip(1).any(|it| Path::new(it).is_absolute());
            let has_verb = command.words.iter().take(3).any(|it| it == "run" || it == "start");
            let folder = (has_verb && !is_anchored).then(|| lossless(command.cwd.as_os_str()));
            Self { context: folder.into_iter().collect(), ..Self::whole(&inv.command) }
        };
        let Some(target) = target::main_target(&Command::as_given(inv)) else { return whole() };
        let first = target.keys.first().and_then(|key| key.to_str()).unwrap_or_default();
        let mut paths = target.keys.iter().map(Path::new);
        let file = paths.find(|path| path.is_absolute() && path.is_file());
        if let Some(image) = first.strip_prefix("image ") {
            Self::named(format!("oci:{image}"))
        } else if target.in_container {
            whole()
        } else if let Some(module) = first.strip_prefix("module ") {
            Self::named(format!("python:{module}"))
        } else if let Some(file) = file.filter(|file| !is_carrier(files::name(file))) {
            Self::at(file)
        } else if !target.is_program && target.label.as_deref() == Some(first) {
            let is_python =
                words_of(inv).any(|it| matches!(files::name(&it), "uv" | "uvx" | "pipx"));
            Self::named(format!("{}:{first}", if is_python { "pypi" } else { "npm" }))
        } else {
            whole()
        }
    }

    /// Undoes the resolving of a folder that the command changes to, as in `cd /opt/current`.
    pub(super) fn respell(&mut self, inv: &Invocation, command: &Command) {
        if files::real(&inv.cwd).is_none_or(|start| start == command.cwd) {
            return;
        }
        let given = Command::as_given(inv);
        let value = |word: String| given.absolute(word.rsplit('=').next().unwrap_or_default());
        let mut folders = words_of(inv).map(value);
        let Some(written) = folders.find(|it| files::real(it).as_ref() == Some(&command.cwd))
        else {
            return;
        };
        let moved =
            |path: &Path| Some(without_dots(&written.join(path.strip_prefix(&command.cwd).ok()?)));
        if let Some(path) = moved(self.name.as_ref()) {
            self.name = lossless(path.as_os_str());
        }
        self.copy = self.copy.take().map(|copy| moved(&copy).unwrap_or(copy));
    }

    /// Clients keep each version of a plugin in `plugins/cache/MARKET/PLUGIN/VERSION`.
    pub(super) fn drop_plugin_version(&mut self, home: &Path) {
        let of_any_version = |path: &Path| {
            let is_cache =
                |up: &Path| up.ends_with("plugins/cache") && up.ancestors().nth(3) == Some(home);
            let version =
                path.ancestors().find(|it| it.ancestors().nth(3).is_some_and(is_cache))?;
            Some(without_dots(&version.with_file_name("*").join(path.strip_prefix(version).ok()?)))
        };
        if let Some(path) = of_any_version(self.name.as_ref()) {
            self.name = lossless(path.as_os_str());
        }
        self.copy = self.copy.take().map(|copy| of_any_version(&copy).unwrap_or(copy));
    }

    /// The package that this is a copy of, or else the same.
    pub fn package(&self) -> Self {
        Self { copy: None, ..self.clone() }
    }

    /// Whether a text names it. Python's names have many spellings.
    pub fn is(&self, text: &str) -> bool {
        let (name, rest) = text.split_at(text.find(' ').unwrap_or(text.len()));
        let spelled =
            name.strip_prefix("pypi:").map(|it| format!("pypi:{}{rest}", python::normalized(it)));
        self.to_string() == spelled.as_deref().unwrap_or(text)
    }

    /// The part of a key that follows the ID.
    pub(super) fn fingerprint(&self) -> String {
        let copy = self.copy.as_deref().map_or(OsStr::new(""), Path::as_os_str);
        let mut words = vec![OsStr::new("source"), self.name.as_ref(), copy];
        words.extend(self.context.iter().map(OsStr::new));
        digest(&words, 16)
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)?;
        self.copy.iter().try_for_each(|copy| write!(f, " in {}", copy.display()))?;
        self.context.iter().try_for_each(|more| write!(f, " with {more}"))
    }
}

/// Whether a program only starts another, which its arguments name.
pub(super) fn is_carrier(name: &str) -> bool {
    CARRIERS.contains(&name) || target::is_runner(name) && Language::of(name) == Language::Other
}

/// The project whose `node_modules` holds a real path. The user's global packages have none.
pub(super) fn npm_project<'a>(path: &'a Path, command: &Command) -> Option<&'a Path> {
    let place = path.ancestors().filter(|it| it.ends_with("node_modules")).last()?.parent()?;
    let marks = ["pnpm/global", "yarn/global", "install/global", "_npx"];
    let is_global = place.ends_with("lib")
        || place.ancestors().take(3).any(|up| marks.iter().any(|mark| up.ends_with(mark)));
    (!is_global || is_near(place, command)).then_some(place)
}

/// A project can give its own folders any name or mark.
fn is_near(folder: &Path, command: &Command) -> bool {
    command.cwd.starts_with(folder)
        || folder.starts_with(&command.cwd) && !command.is_shared(&command.cwd)
}

/// The installed distribution that provides a module.
pub(super) fn distribution_of_module(module: &str, site: &Path) -> Option<String> {
    let (path, own) = (module.replace('.', "/"), python::normalized(module));
    let name = |info: &Path| python::normalized(files::name(info).split('-').next().unwrap_or(""));
    let mut infos: Vec<_> = files::entries(site).into_iter().map(|(path, _)| path).collect();
    infos.retain(|path| files::extension(path) == "dist-info");
    // Most are named alike, which saves reading all the others.
    infos.sort_by_cached_key(|info| name(info) != own);
    let provides = |info: &&PathBuf| {
        let record = files::text(&info.join("RECORD")).unwrap_or_default();
        let mut rests = record.lines().filter_map(|line| line.strip_prefix(&path));
        rests.any(|rest| rest.starts_with(['/', '.']))
    };
    infos.iter().find(provides).map(|info| name(info))
}

/// The words of a command, and those of any line for a shell among them.
fn words_of(inv: &Invocation) -> impl Iterator<Item = String> {
    let words = inv.command.iter().filter_map(|word| word.to_str());
    words.flat_map(|word| [vec![word.to_owned()], shlex::split(word).unwrap_or_default()].concat())
}

/// A real folder as the start of `written` spells it.
fn as_in(written: &Path, folder: &Path) -> PathBuf {
    let same = written.ancestors().find(|up| files::real(up).as_deref() == Some(folder));
    without_dots(same.unwrap_or(folder))
}

/// Only the kernel knows where `..` leads, so the path is resolved as far as the last one.
fn without_dots(path: &Path) -> PathBuf {
    let parts: Vec<_> = path.components().collect();
    let end = parts.iter().rposition(|part| *part == Component::ParentDir).map_or(0, |at| at + 1);
    let start = PathBuf::from_iter(&parts[..end]);
    let mut plain = files::real(&start).unwrap_or(start);
    plain.extend(&parts[end..]);
    plain
}
