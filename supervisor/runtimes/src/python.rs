//! A Python's standard library, its virtualenv, and the code installed in them.

use std::path::{Path, PathBuf};

pub use mcpbox_package::normalized;

use super::chain::Chain;
use super::command::{Command, join_paths};
use super::entry::Language;
use super::{Runtime, code, files, imports, native, path_args, shown, sources, system};

/// What the standard library runs for `platform.processor` and `ctypes.util.find_library`.
const HELPERS: [&str; 2] = ["/usr/bin/uname", "/sbin/ldconfig"];

/// All paths are real.
pub struct Installation {
    pub venv: Option<PathBuf>,
    /// Such as `PREFIX/lib/python3.12`.
    library: Option<PathBuf>,
    /// The `site-packages` folders, the one that wins first.
    sites: Vec<PathBuf>,
    /// Where `pip install --user` put packages, if they are in use.
    user_base: Option<PathBuf>,
}

impl Installation {
    pub fn of(chain: &Chain, command: &Command) -> Self {
        let venv = (chain.program.ancestors().nth(2))
            .filter(|folder| folder.join("pyvenv.cfg").is_file())
            .and_then(files::real);
        let settings = venv.as_ref().and_then(|venv| files::text(&venv.join("pyvenv.cfg")));
        let setting = |name: &str| {
            let mut pairs = settings.as_deref()?.lines().filter_map(|line| line.split_once('='));
            pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
        };
        let version = (setting("version").or(setting("version_info"))).map_or_else(
            || files::version_numbers(files::name(&chain.real)),
            files::version_numbers,
        );
        // A virtualenv made with copies has only `home` to lead to its standard library.
        let bins = [chain.real.parent(), setting("home").map(Path::new)];
        let library = (bins.into_iter().flatten())
            .find_map(|bin| standard_library(&files::real(bin.parent()?)?, &version));
        let own = library.as_deref().map_or("", files::name);
        let site = |prefix: &Path| files::unlinked(prefix, format!("lib/{own}/site-packages"));
        let mut sites: Vec<PathBuf> = venv.as_deref().and_then(site).into_iter().collect();
        let mut user_base = None;
        if venv.is_none() || setting("include-system-site-packages") == Some("true") {
            let base = command.path_variable("PYTHONUSERBASE");
            user_base = files::real(&base.unwrap_or_else(|| command.home.join(".local")))
                .filter(|base| site(base).is_some());
            sites.extend(user_base.as_deref().and_then(site));
            sites.extend(library.as_ref().and_then(|lib| files::unlinked(lib, "site-packages")));
            if library.as_ref().is_some_and(|library| library.starts_with("/usr/lib")) {
                sites.push(format!("/usr/local/lib/{own}/dist-packages").into());
                sites.push("/usr/lib/python3/dist-packages".into());
            }
        }
        Self { venv, library, sites, user_base }
    }

    pub fn grant(&self, command: &Command, runtime: &mut Runtime) {
        runtime.exec.extend(HELPERS.iter().map(PathBuf::from).filter(|path| path.exists()));
        if let Some(library) = &self.library {
            runtime.read.push(library.clone());
            if system::covers(library) {
                // Debian keeps `sitecustomize.py` there.
                runtime.read.push(Path::new("/etc").join(files::name(library)));
            } else if let Some(prefix) = library.ancestors().nth(2) {
                native::grant_prefix(prefix, command, runtime);
            }
        }
        let mut installed = Vec::new();
        if let Some(venv) = &self.venv {
            let parts: &[&str] = match command.is_shared(venv) {
                true => &["pyvenv.cfg"],
                false => &["pyvenv.cfg", "bin", "lib", "lib64", "share"],
            };
            installed.extend(parts.iter().filter_map(|part| files::unlinked(venv, part)));
            runtime.read.extend_from_slice(&installed);
        }
        if let Some(base) = &self.user_base {
            runtime.env.insert("PYTHONUSERBASE".into(), base.into());
        }
        for site in &self.sites {
            runtime.read.push(site.clone());
            for target in editable_targets(site) {
                self.grant_editable(&target, command, runtime);
            }
        }
        // A wheel may bring a native program.
        runtime.exec.append(&mut installed);
        let search_path = command.path_list("PYTHONPATH");
        for folder in &search_path {
            match command.unredirected(folder) {
                Some(site) if site.ends_with("site-packages") => runtime.read.push(site),
                Some(folder) if command.is_shared(&folder) => runtime.list.push(folder),
                Some(folder) => code::grant_python_folder(&folder, runtime),
                None => {}
            }
        }
        if !search_path.is_empty() {
            runtime.env.insert("PYTHONPATH".into(), join_paths(search_path));
        }
    }

    /// The installed distribution that provides a console script.
    pub fn distribution_of(&self, script: &Path) -> Option<String> {
        let name = Some(files::name(script)).filter(|_| script.parent().is_some_and(is_bin))?;
        let provides = |info: &Path| {
            let points = files::text(&info.join("entry_points.txt")).unwrap_or_default();
            points.lines().any(|line| line.split('=').next().is_some_and(|key| key.trim() == name))
        };
        let mut infos: Vec<PathBuf> = (self.sites.iter().flat_map(|site| files::entries(site)))
            .map(|(path, _)| path)
            .filter(|path| files::extension(path) == "dist-info")
            .collect();
        // Most scripts are named after their distribution, which saves reading all the others.
        infos.sort_by_cached_key(|info| distribution_name(info) != normalized(name));
        infos.iter().find(|info| provides(info)).map(|info| distribution_name(info))
    }

    /// The folder of an installed top-level package.
    pub fn package_folder(&self, name: &str) -> Option<PathBuf> {
        let name = name.split('.').next()?.replace('-', "_");
        let mut found = self.sites.iter().filter_map(|site| files::unlinked(site, &name));
        found.find(|folder| !name.is_empty() && folder.is_dir())
    }

    /// A `.pth` file can name any folder, so it is followed only to the Python code of a project.
    fn grant_editable(&self, target: &Path, command: &Command, runtime: &mut Runtime) {
        if runtime.read.iter().any(|granted| target.starts_with(granted)) {
            return;
        }
        let project = code::project_of(target, Language::Python, command)
            .filter(|project| target.ancestors().take(3).any(|folder| folder == *project));
        if project.is_none() || !self.may_lead_to(target, command, runtime) {
            runtime.notes.push(format!(
                "an editable install points to {}, outside the environment's project: \
                 grant it with --read if the server needs it",
                shown(target)
            ));
        } else if project != Some(target) && target.join("__init__.py").is_file() {
            sources::grant(target, runtime);
        } else if target.is_dir() {
            code::grant_python_folder(target, runtime);
        } else if Language::Python.loads(target) {
            runtime.read.push(target.to_owned());
        }
    }

    /// An environment that the server may have written leads only into the checkout it lies in.
    fn may_lead_to(&self, target: &Path, command: &Command, runtime: &Runtime) -> bool {
        let Some(environment) = self.sites.first() else { return false };
        let is_root = |folder: &&Path| {
            ["pyproject.toml", "setup.py"].iter().any(|mark| folder.join(mark).exists())
        };
        let own = environment.ancestors().take_while(|folder| !command.is_shared(folder));
        let venv =
            self.venv.as_deref().filter(|venv| matches!(files::name(venv), ".venv" | "venv"));
        let beside = venv.and_then(Path::parent).filter(|folder| !command.is_shared(folder));
        if let Some(project) = own.skip(3).find(is_root).or(beside) {
            return target.starts_with(project);
        }
        let mut exposed = path_args::find(command.words.get(1..).unwrap_or_default(), command);
        exposed.extend(runtime.exec.iter().cloned());
        let mut exposed = exposed.iter().filter_map(|path| files::real(path));
        !exposed.any(|path| environment.starts_with(path))
    }

    fn has_safe_path_option(&self) -> bool {
        let name = self.library.as_deref().map_or("", files::name);
        files::version_numbers(name).as_slice() >= [3, 11].as_slice()
    }
}

/// Grants what `python -m` finds in the working directory.
pub fn grant_module(module: &str, chain: &mut Chain, command: &Command, runtime: &mut Runtime) {
    let installation = Installation::of(chain, command);
    if let Some(file) = local_module(module, &command.cwd) {
        if command.is_shared(&command.cwd) {
            imports::grant(&file, &command.cwd, Language::Python, runtime);
        } else {
            code::grant_python_folder(&command.cwd, runtime);
        }
        let top = module.split('.').next().unwrap_or_default();
        let namespace = files::unlinked(&command.cwd, top).filter(|folder| folder.is_dir());
        match namespace {
            Some(package) if code::is_python_package(&package) => sources::grant(&package, runtime),
            Some(folder) => code::grant_python_folder(&folder, runtime),
            None => {}
        }
        return;
    }
    if let Some(folder) = installation.package_folder(module) {
        runtime.package_dir.get_or_insert(folder);
    }
    if installation.has_safe_path_option() {
        // Otherwise Python lists the working directory, which is often the user's home.
        chain.argv.insert(1, "-P".into());
    } else {
        runtime.list.push(command.cwd.clone());
    }
}

/// The file that `python -m` would run from this folder.
pub fn local_module(module: &str, folder: &Path) -> Option<PathBuf> {
    let relative = module.replace('.', "/");
    let forms = [format!("{relative}.py"), format!("{relative}/__main__.py")];
    forms.iter().find_map(|form| files::unlinked(folder, form))
}

fn distribution_name(info: &Path) -> String {
    normalized(files::name(info).split('-').next().unwrap_or_default())
}

fn is_bin(folder: &Path) -> bool {
    folder.ends_with("bin")
}

fn standard_library(prefix: &Path, version: &[u64]) -> Option<PathBuf> {
    let is_library = |folder: &PathBuf| folder.join("os.py").is_file();
    let libs = || ["lib", "lib64"].into_iter().filter_map(|lib| files::unlinked(prefix, lib));
    if let [major, minor, ..] = version {
        let name = format!("python{major}.{minor}");
        let exact = libs().filter_map(|lib| files::unlinked(&lib, &name)).find(is_library);
        if exact.is_some() {
            return exact;
        }
    }
    (libs().flat_map(|lib| files::entries(&lib)))
        .filter(|(path, kind)| kind.is_dir() && Language::of(files::name(path)) == Language::Python)
        .map(|(path, _)| path)
        .filter(is_library)
        .max_by_key(|path| files::version_numbers(files::name(path)))
}

/// The real paths that `.pth` files and setuptools' editable finders add to the search path.
fn editable_targets(site: &Path) -> Vec<PathBuf> {
    let mut targets = Vec::new();
    for (file, _) in files::entries(site).into_iter().filter(|(_, kind)| kind.is_file()) {
        let is_path_list = files::extension(&file) == "pth";
        if !is_path_list && !files::name(&file).starts_with("__editable__") {
            continue;
        }
        for line in files::text(&file).unwrap_or_default().lines().map(str::trim) {
            if is_path_list && !line.starts_with('#') && !line.starts_with("import ") {
                targets.push(site.join(line));
            } else if line.starts_with("MAPPING") {
                for path in line.split(['\'', '"']).filter(|part| part.starts_with('/')) {
                    targets.extend([path.into(), format!("{path}.py").into()]);
                }
            }
        }
    }
    targets.iter().filter_map(|target| files::real(target)).collect()
}
