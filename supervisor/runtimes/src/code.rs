//! A script's own code, told apart from the data that lies beside it.
//!
//! No link is granted: whoever can write the folder could point it anywhere.

use std::path::{Path, PathBuf};

use super::command::{Command, join_paths};
use super::entry::Language;
use super::{Runtime, files, imports, shown, sources, system};

/// Folders that hold a project's code by convention, with its templates and schemas.
const CODE_FOLDERS: [&str; 5] = ["dist", "build", "src", "lib", "out"];
const NOT_LOADED: [&str; 10] = [
    "node_modules",
    "vendor",
    "test",
    "tests",
    "docs",
    "examples",
    "data",
    "target",
    "venv",
    "coverage",
];
/// They say what a .NET program is to load.
const DOTNET_FILES: [&str; 2] = [".runtimeconfig.json", ".deps.json"];
/// How many names are looked at below a script's folder, and how deep.
const MAX_VISITED: usize = 2000;
const MAX_DEPTH: usize = 4;

pub fn grant_script(script: &Path, language: Language, command: &Command, runtime: &mut Runtime) {
    let Some(real) = files::real(script).filter(|real| real.is_file()) else {
        return grant_inline(language, command, runtime);
    };
    let is_code = || {
        language.loads(&real)
            || files::extension(&real) == "sh"
            || files::head(&real, 2).is_some_and(|start| start == b"#!")
    };
    if (script.is_symlink() || command.unredirected(script).is_none()) && !is_code() {
        return runtime.notes.push(format!(
            "{} leads to {}, which does not look like code and is not granted",
            shown(script),
            shown(&real)
        ));
    }
    let Some(folder) = real.parent() else { return };
    runtime.read.push(real.clone());
    if language == Language::JavaScript {
        grant_node_modules(folder, command, runtime);
    }
    if let Some((_, package)) = npm_package(&real) {
        runtime.exec.push(package.clone());
        runtime.package_dir.get_or_insert(package);
    } else if command.is_shared(folder) {
        imports::grant(&real, folder, language, runtime);
    } else if !system::covers(&real) {
        let project = project_of(folder, language, command);
        if let Some(project) = project {
            grant_project(project, language, runtime);
        }
        if !runtime.read.iter().chain(&runtime.exec).any(|granted| folder.starts_with(granted)) {
            let names = imports::names(&real, language);
            Walk::new(language, runtime).folder(folder, 0, &|name| names.contains(name));
        }
    }
}

/// Code on the command line finds its packages from the working directory.
pub fn grant_inline(language: Language, command: &Command, runtime: &mut Runtime) {
    match language {
        Language::JavaScript => grant_node_modules(&command.cwd, command, runtime),
        Language::Python => runtime.list.push(command.cwd.clone()),
        _ => {}
    }
}

/// Grants the modules and packages in a real folder on Python's search path.
pub fn grant_python_folder(folder: &Path, runtime: &mut Runtime) {
    let is_source_root = folder.ends_with("src");
    Walk::new(Language::Python, runtime).folder(folder, 0, &|_| is_source_root);
}

pub fn grant_node_path(command: &Command, runtime: &mut Runtime) {
    let folders = command.path_list("NODE_PATH");
    let real = folders.iter().filter_map(|folder| files::real(folder));
    runtime.read.extend(real.filter(|folder| folder.ends_with("node_modules")));
    if !folders.is_empty() {
        runtime.env.insert("NODE_PATH".into(), join_paths(folders));
    }
}

/// The name and folder of the installed npm package that a real path lies in.
pub fn npm_package(file: &Path) -> Option<(String, PathBuf)> {
    let modules = file.ancestors().skip(1).find(|folder| folder.ends_with("node_modules"))?;
    let mut parts = file.strip_prefix(modules).ok()?.iter().map(|part| part.to_str());
    let mut name = parts.next()??.to_owned();
    if name.starts_with('@') {
        name = format!("{name}/{}", parts.next()??);
    }
    let folder = modules.join(&name);
    folder.join("package.json").is_file().then_some((name, folder))
}

/// The nearest folder with a manifest of this language.
pub fn project_of<'a>(folder: &'a Path, language: Language, command: &Command) -> Option<&'a Path> {
    let mut own = folder.ancestors().take_while(|folder| !command.is_shared(folder));
    own.find(|folder| manifests(language).iter().any(|name| folder.join(name).is_file()))
}

fn manifests(language: Language) -> &'static [&'static str] {
    match language {
        Language::JavaScript => &["package.json", "deno.json", "tsconfig.json"],
        Language::Python => &["pyproject.toml", "setup.py", "setup.cfg"],
        Language::Ruby => &["Gemfile", "Gemfile.lock"],
        Language::Script => &["composer.json"],
        _ => &[],
    }
}

fn grant_project(project: &Path, language: Language, runtime: &mut Runtime) {
    // `vendor` holds installed packages.
    let whole = manifests(language).iter().chain(&["vendor"]);
    runtime.read.extend(whole.filter_map(|part| files::unlinked(project, part)));
    for folder in CODE_FOLDERS.iter().filter_map(|part| files::unlinked(project, part)) {
        sources::grant(&folder, runtime);
    }
    let is_loaded = |name: &str| !CODE_FOLDERS.contains(&name) && !NOT_LOADED.contains(&name);
    Walk::new(language, runtime).folder(project, 0, &is_loaded);
}

/// Node looks for packages, and for a file's module type, in every folder above it.
fn grant_node_modules(start: &Path, command: &Command, runtime: &mut Runtime) {
    for folder in start.ancestors().filter(|folder| !system::covers(folder)) {
        runtime.read.extend(files::unlinked(folder, "package.json").filter(|file| file.is_file()));
        let Some(modules) = files::unlinked(folder, "node_modules") else { continue };
        if !command.is_shared(folder) && !start.starts_with(&modules) {
            grant_workspace_links(folder, &modules, runtime);
        }
        // Packages such as esbuild bring a native helper.
        runtime.exec.push(modules);
    }
}

/// A workspace links its members into `node_modules`. Links that leave the checkout give nothing.
fn grant_workspace_links(project: &Path, modules: &Path, runtime: &mut Runtime) {
    let is_root = |folder: &&Path| folder.join("pnpm-workspace.yaml").is_file();
    let workspace = project.ancestors().find(is_root).unwrap_or(project);
    let mut packages = files::entries(modules);
    let is_scope = |(path, kind): &mut (PathBuf, std::fs::FileType)| {
        kind.is_dir() && files::name(path).starts_with('@')
    };
    let scopes: Vec<_> = packages.extract_if(.., is_scope).collect();
    packages.extend(scopes.iter().flat_map(|(scope, _)| files::entries(scope)));
    for (link, _) in packages.iter().filter(|(_, kind)| kind.is_symlink()) {
        let Some(member) = files::real(link) else { continue };
        if npm_package(&member).is_none()
            && member.starts_with(workspace)
            && member.join("package.json").is_file()
        {
            grant_project(&member, Language::JavaScript, runtime);
            runtime.read.extend(files::unlinked(&member, "node_modules"));
        }
    }
}

/// Grants code file by file, and Python packages with their resources.
struct Walk<'a> {
    language: Language,
    runtime: &'a mut Runtime,
    visited: usize,
}

impl<'a> Walk<'a> {
    fn new(language: Language, runtime: &'a mut Runtime) -> Self {
        Self { language, runtime, visited: 0 }
    }

    fn folder(&mut self, folder: &Path, depth: usize, is_loaded: &dyn Fn(&str) -> bool) {
        if matches!(self.language, Language::Shell | Language::Other) {
            return;
        }
        let is_python = self.language == Language::Python;
        let granted = self.runtime.read.len();
        let entries = files::entries(folder);
        self.visited += entries.len();
        for (path, kind) in entries {
            let name = files::name(&path);
            if name.starts_with('.') || kind.is_symlink() {
                continue;
            }
            if !kind.is_dir() {
                if self.language.loads(&path) || DOTNET_FILES.iter().any(|it| name.ends_with(it)) {
                    self.runtime.read.push(path);
                }
            } else if is_python && is_python_package(&path) {
                sources::grant(&path, self.runtime);
            } else if is_loaded(name)
                && depth < MAX_DEPTH
                && self.visited < MAX_VISITED
                && !is_separate(&path)
            {
                self.folder(&path, depth + 1, &|name| !NOT_LOADED.contains(&name));
            }
        }
        // Python lists a folder before it imports from it.
        if is_python && (depth == 0 || self.runtime.read.len() > granted) {
            self.runtime.list.push(folder.to_owned());
        }
    }
}

pub fn is_python_package(folder: &Path) -> bool {
    folder.ends_with("__pycache__")
        || matches!(files::extension(folder), "egg-info" | "dist-info")
        || (folder.join("__init__.py").is_file() && !folder.join(".git").exists())
}

/// Whether a folder is a checkout or an environment of its own.
fn is_separate(folder: &Path) -> bool {
    [".git", "pyvenv.cfg"].iter().any(|mark| folder.join(mark).exists())
}
