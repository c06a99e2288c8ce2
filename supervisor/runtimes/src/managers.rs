//! Which version a version manager would choose, found by reading its files.

use std::path::{Path, PathBuf};

use super::command::Command;
use super::files;

const MISE_FILES: [&str; 3] = ["mise.toml", ".mise.toml", ".config/mise/config.toml"];
const MAX_ALIASES: usize = 8;

/// A version manager, with its root folder.
pub enum Manager<'a> {
    /// pyenv and its relatives, which differ in the names of a variable and a file.
    Pyenv {
        root: &'a Path,
        variable: &'static str,
        file: &'static str,
    },
    /// asdf and mise.
    Asdf(&'a Path),
    Volta(&'a Path),
}

impl<'a> Manager<'a> {
    pub fn at(folder: &'a Path) -> Option<Self> {
        let root = folder.parent()?;
        if folder.ends_with(".volta/bin") {
            return Some(Self::Volta(root));
        }
        if !folder.ends_with("shims") {
            return None;
        }
        if root.join("installs").is_dir() {
            return Some(Self::Asdf(root));
        }
        let (variable, file) = match files::name(root).trim_start_matches('.') {
            "rbenv" => ("RBENV_VERSION", ".ruby-version"),
            "nodenv" => ("NODENV_VERSION", ".node-version"),
            "goenv" => ("GOENV_VERSION", ".go-version"),
            "jenv" => ("JENV_VERSION", ".java-version"),
            _ => ("PYENV_VERSION", ".python-version"),
        };
        root.join("versions").is_dir().then_some(Self::Pyenv { root, variable, file })
    }

    /// The `bin` folders of the selected versions.
    pub fn folders(&self, command: &Command) -> Vec<PathBuf> {
        let versions: Vec<PathBuf> = match *self {
            Self::Pyenv { root, variable, file } => {
                let chosen = (command.text_variable(variable).map(|list| list.replace(':', " ")))
                    .or_else(|| command.cwd.ancestors().find_map(|up| files::text(&up.join(file))))
                    .or_else(|| files::text(&root.join("version")))
                    .unwrap_or_default();
                let installed = root.join("versions");
                words(&chosen).filter_map(|version| newest(&installed, version)).collect()
            }
            Self::Asdf(root) => {
                let installs = root.join("installs");
                let tools = asdf_tools(&installs, command).into_iter();
                tools.filter_map(|(tool, version)| newest(&installs.join(tool), &version)).collect()
            }
            Self::Volta(root) => volta_versions(root, command),
        };
        versions.iter().map(|version| version.join("bin")).collect()
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| line.split('#').next()).flat_map(str::split_whitespace)
}

/// The installed version of this name, or the newest that it is a prefix of.
fn newest(installed: &Path, version: &str) -> Option<PathBuf> {
    if !files::is_plain_name(version) {
        return None;
    }
    let exact = installed.join(version);
    if exact.is_dir() {
        return Some(exact);
    }
    let dotted = |name: &str| format!("{}.", name.trim_start_matches('v'));
    (files::entries(installed).into_iter().map(|(path, _)| path))
        .filter(|path| dotted(files::name(path)).starts_with(&dotted(version)))
        .max_by_key(|path| files::version_numbers(files::name(path)))
}

/// Tools and their versions, the selection that wins first.
fn asdf_tools(installs: &Path, command: &Command) -> Vec<(String, String)> {
    let mut tools = Vec::new();
    for (path, _) in files::entries(installs) {
        let tool = files::name(&path);
        let variable = format!("ASDF_{}_VERSION", tool.to_uppercase().replace('-', "_"));
        tools.extend(command.text_variable(&variable).map(|version| (tool.into(), version.into())));
    }
    for folder in command.cwd.ancestors().chain([command.home.as_path()]) {
        for name in MISE_FILES {
            let Some(settings) = files::toml(&folder.join(name)) else { continue };
            let table = settings.get("tools").and_then(|tools| tools.as_table_like());
            for (tool, version) in table.iter().flat_map(|table| table.iter()) {
                let version = version.as_str().or_else(|| version.get(0)?.as_str());
                tools.extend(version.map(|version| (tool.to_owned(), version.to_owned())));
            }
        }
        for line in files::text(&folder.join(".tool-versions")).unwrap_or_default().lines() {
            let mut words = words(line);
            let Some(tool) = words.next() else { continue };
            tools.extend(words.map(|version| (tool.to_owned(), version.to_owned())));
        }
    }
    tools.retain(|(tool, _)| files::is_plain_name(tool));
    tools
}

fn volta_versions(root: &Path, command: &Command) -> Vec<PathBuf> {
    let version = |file: PathBuf, pointer: &str| {
        Some(files::json(&file)?.pointer(pointer)?.as_str()?.to_owned())
    };
    let node = (command.cwd.ancestors())
        .find_map(|folder| version(folder.join("package.json"), "/volta/node"))
        .or_else(|| version(root.join("tools/user/platform.json"), "/node/runtime"));
    node.and_then(|node| newest(&root.join("tools/image/node"), &node)).into_iter().collect()
}

/// The `bin` folders of `mise exec` with these tools, each of which may be `NAME@VERSION`.
pub fn mise_exec(tools: &[&str], command: &Command) -> Option<Vec<PathBuf>> {
    let data = || {
        command.path_variable("XDG_DATA_HOME").unwrap_or_else(|| command.home.join(".local/share"))
    };
    let root = command.path_variable("MISE_DATA_DIR").unwrap_or_else(|| data().join("mise"));
    let named = tools.iter().filter_map(|tool| tool.split_once('@'));
    let named = named.map(|(tool, version)| {
        Some(newest(&root.join("installs").join(tool), version)?.join("bin"))
    });
    Some([named.collect::<Option<Vec<_>>>()?, Manager::Asdf(&root).folders(command)].concat())
}

/// The variables that mise's settings add, the nearest last. `None` if one has to be computed.
pub fn mise_variables(command: &Command) -> Option<Vec<(PathBuf, String, String)>> {
    let mut found = Vec::new();
    for file in mise_files(command).collect::<Vec<_>>().into_iter().rev() {
        let Some(settings) = files::toml(&file) else { continue };
        for (name, value) in
            settings.get("env").and_then(|it| it.as_table_like()).iter().flat_map(|it| it.iter())
        {
            let value = value.as_str().filter(|text| !text.contains("{{"))?;
            found.push((file.clone(), name.to_owned(), value.to_owned()));
        }
    }
    Some(found)
}

fn mise_files(command: &Command) -> impl Iterator<Item = PathBuf> {
    let folders = command.cwd.ancestors().chain([command.home.as_path()]);
    folders.flat_map(|folder| MISE_FILES.map(|name| folder.join(name)))
}

/// What loading nvm puts on `PATH`: nothing if one of its versions is there already.
pub fn nvm_default(shell: &Command) -> Option<PathBuf> {
    let root = shell.path_variable("NVM_DIR")?;
    let node = shell.search_path().into_iter().find(|folder| folder.join("node").is_file());
    let version = root.join("alias/default").is_file().then_some("default");
    nvm_use(version, shell).filter(|_| node.is_none_or(|folder| !folder.starts_with(&root)))
}

/// The `bin` folder of `nvm use`.
pub fn nvm_use(version: Option<&str>, shell: &Command) -> Option<PathBuf> {
    let root = shell.path_variable("NVM_DIR")?;
    let of_project = || shell.cwd.ancestors().find_map(|up| files::text(&up.join(".nvmrc")));
    let mut version = version.map(|it| it.replace("--lts", "lts/*")).or_else(of_project)?;
    for _ in 0..MAX_ALIASES {
        let name = words(&version).next().filter(|name| !name.contains(".."))?.to_owned();
        version = name;
        let Some(next) = files::text(&root.join("alias").join(version.trim_start_matches('/')))
        else {
            break;
        };
        version = next;
    }
    let installed = root.join("versions/node");
    let all = files::entries(&installed).into_iter().map(|(path, _)| path);
    let chosen = match &*version {
        "node" | "stable" => all.max_by_key(|path| files::version_numbers(files::name(path))),
        version => newest(&installed, version),
    };
    Some(chosen?.join("bin"))
}
