//! Finds a program on `PATH`, and sees through version managers by reading their files.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::command::{Command, join_paths};
use super::{Error, files, target};

pub const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

/// The absolute path that a shell would run, or what the shim at that path would run.
pub fn find(program: &OsStr, command: &Command) -> Result<PathBuf, Error> {
    let mut candidates = Vec::new();
    let mut search = !program.is_empty();
    if program.as_bytes().contains(&b'/') {
        let path = command.absolute(program);
        // A shim that selects no version of its own goes on along `PATH`.
        search =
            path.exists() && path.parent().and_then(Manager::at).is_some() || is_stand_in(&path);
        candidates.push(path);
    }
    if search {
        let name = Path::new(program).file_name().unwrap_or(program);
        candidates.extend(command.search_path().iter().map(|folder| folder.join(name)));
    }
    let mut refused = None;
    for path in candidates.into_iter().filter(|path| path.exists() && !is_stand_in(path)) {
        if let Some(manager) = path.parent().and_then(Manager::at) {
            let name = files::name(&path);
            let mut targets = manager.folders(command).into_iter().map(|bin| bin.join(name));
            if let Some(target) = targets.find(|target| is_executable(target)) {
                return Ok(target);
            }
        } else if is_executable(&path) {
            return Ok(path);
        } else {
            refused.get_or_insert(path);
        }
    }
    Err(match refused {
        Some(path) if path.is_dir() => Error::NotExecutable { path, reason: "is a folder" },
        Some(path) => Error::NotExecutable { path, reason: "is not executable" },
        None => Error::NotFound(program.into()),
    })
}

/// The real binaries of this name in the system's folders.
pub fn system_programs(name: &OsStr) -> impl Iterator<Item = PathBuf> {
    let paths = SYSTEM_PATH.iter().map(move |folder| Path::new(folder).join(name));
    paths.filter_map(|path| files::real(&path)).filter(|path| files::is_elf(path))
}

/// The caller's `PATH`, with each folder of shims replaced by the folders that it leads to.
pub fn server_path(command: &Command, program: &Path) -> OsString {
    let mut folders = Vec::new();
    for folder in command.search_path() {
        match Manager::at(&folder) {
            Some(manager) => folders.extend(manager.folders(command)),
            None => folders.push(folder),
        }
    }
    // A confined server needs no stand-in for its shell, and may not run one.
    folders.sort_by_cached_key(|folder| is_stand_in(&folder.join("sh")));
    // Last, so that it is found when nothing else is, and hides nothing.
    folders.extend(program.parent().filter(|bin| bin.ends_with("bin")).map(Path::to_owned));
    join_paths(folders)
}

/// Whether this is a shell's name that leads to mcpbox, as `mcpbox shim install` makes them.
pub fn is_stand_in(path: &Path) -> bool {
    let inode = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    target::is_shell(files::name(path))
        && (path.read_link().is_ok_and(|to| target::is_mcpbox(to.as_ref()))
            || inode(path).is_some_and(|file| Some(file) == inode("/proc/self/exe".as_ref())))
}

pub fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, AccessFlags::X_OK).is_ok()
}

/// A version manager, with its root folder.
enum Manager<'a> {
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
    fn at(folder: &'a Path) -> Option<Self> {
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
    fn folders(&self, command: &Command) -> Vec<PathBuf> {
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
    let prefix = format!("{}.", version.trim_start_matches('v'));
    (files::entries(installed).into_iter().map(|(path, _)| path))
        .filter(|path| files::name(path).starts_with(&prefix))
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
        for name in ["mise.toml", ".mise.toml", ".config/mise/config.toml"] {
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
