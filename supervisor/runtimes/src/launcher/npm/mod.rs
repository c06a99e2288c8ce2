//! `npx` and `npm exec`.

mod project;
mod settings;
mod spec;
mod steps;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::super::command::Command;
use super::super::identity::{Source, Subject};
use super::super::inventory::Inventory;
use super::super::{Error, files, lookup};
use super::data::{self, Layout};
use super::installation::Failure;
use super::memory::Memory;
use super::options::Options;
use super::step::{Stage, Step};
use super::{Choice, Launcher, Package, downloads, installed_program, without_credentials};
use project::Project;
use settings::Settings;
use spec::{Spec, exact};

pub const WITH_VALUE: &str = "-p --package -c --call --registry --cache --userconfig --globalconfig
    --prefix -C --loglevel -w --workspace --tag --before --node-options --cafile --proxy
    --https-proxy --noproxy --script-shell --shell --omit --include --min-release-age";
/// They concern asking or printing, and not what is installed.
const IGNORED: [&str; 10] = [
    "-y",
    "--yes",
    "-q",
    "--quiet",
    "-s",
    "--silent",
    "--loglevel",
    "--shell",
    "--script-shell",
    "--ignore-existing",
];

pub struct Npx {
    specs: Vec<Spec>,
    /// The program, when `--package` names the packages.
    program: Option<String>,
    options: Options,
    offline: bool,
    /// No copy of the user's may take its place.
    is_isolated: bool,
    /// Where npx looks for a project.
    start: PathBuf,
    /// npx's own cache, which only a start without mcpbox uses.
    cache: Option<PathBuf>,
    args: Vec<OsString>,
}

/// Reads the words from `first` on. With a `choice` to note it in, a package that npx would find
/// installed is run from there.
pub fn parse(
    command: &mut Command,
    first: usize,
    choice: Option<&mut Option<Choice>>,
) -> Result<Option<Package>, Error> {
    let mut options = Options::default();
    let mut words = options.read(&command.words[first..], WITH_VALUE).to_vec();
    if command.name() == "npm" && words.get(1).is_some_and(|word| word == "--") {
        words.remove(1);
    }
    if let Some(line) = options.take(&["-c", "--call"]).pop() {
        let line = shlex::split(&line).filter(|_| !line.contains(['$', '|', '&', ';', '<', '>']));
        let complex =
            || Error::Launcher("npx --call needs a shell: use `npx -p PACKAGE PROGRAM`".into());
        words = line.ok_or_else(complex)?.into_iter().map(OsString::from).collect();
    }
    let Some((target, args)) = words.split_first() else { return Ok(None) };
    let target = target.to_string_lossy().into_owned();
    options.take(&IGNORED);
    if let Some(node_options) = options.take(&["--node-options"]).pop() {
        command.assign("NODE_OPTIONS", node_options);
    }
    let start = command.absolute(options.take(&["--prefix", "-C"]).pop().unwrap_or_default());
    let cache = options.take(&["--cache"]).pop().map(|folder| command.absolute(folder));
    let never_install = options.has(&["--no", "--no-install"]);
    let offline = options.has(&["--offline"]);
    options.take(&["--no", "--no-install", "--offline", "--prefer-offline", "--prefer-online"]);
    let packages = options.take(&["-p", "--package"]);
    let (specs, program) = match packages.is_empty() {
        true => (vec![Spec::parse(&target, command)], None),
        false => (packages.iter().map(|spec| Spec::parse(spec, command)).collect(), Some(target)),
    };
    // An absolute npx is often given because its node is not on the client's PATH.
    if let Some(folder) = command.words.first().map(Path::new).filter(|npx| npx.is_absolute()) {
        let folder = folder.parent().map(Path::to_owned);
        command.set_search_path(command.search_path().into_iter().chain(folder));
    }
    let (args, is_isolated) = (args.to_vec(), choice.is_none());
    let npx = Npx { specs, program, options, offline, is_isolated, start, cache, args };
    let Some(choice) = choice else { return Ok(Some(npx.into())) };
    let in_project = npx.in_project();
    if let Some(Spec::Registry { name, .. }) = npx.specs.first() {
        let copy = in_project.as_ref().map(|(program, _)| program.clone());
        *choice = Some(Choice { package: name.clone(), copy });
    }
    // The identity is needed before any sandbox exists, so this cannot wait for npm's answer.
    let global = || npx.global_program(&npx.settings(command).prefix).map(with_folder);
    let Some((program, bin)) = in_project.or_else(global) else {
        if never_install {
            return Err(Error::NotFound(npx.names().into()));
        }
        return Ok(Some(npx.into()));
    };
    command.words = [vec![program.into()], npx.args].concat();
    if let Some(bin) = bin {
        command.search_first(bin);
    }
    Ok(None)
}

/// The package that a spec names, if it comes from a registry.
pub fn registry_name(spec: &str, command: &Command) -> Option<String> {
    match Spec::parse(spec, command) {
        Spec::Registry { name, .. } => Some(name),
        _ => None,
    }
}

impl Npx {
    /// The program, and the folder that npx would put on `PATH` for it.
    fn in_project(&self) -> Option<(PathBuf, Option<PathBuf>)> {
        if let ([Spec::Path(folder)], None) = (self.specs.as_slice(), &self.program) {
            return Some((own_program(folder, None)?, None));
        }
        let root = self.start.ancestors().find(|folder| folder.join("package.json").is_file());
        let own = root.zip(self.bare_name()).and_then(|(root, name)| own_program(root, Some(name)));
        if let Some(program) = own {
            return Some((program, None));
        }
        let mut local = self.start.ancestors().map(|folder| folder.join("node_modules"));
        local.find_map(|modules| self.program_in(&modules, &modules.join(".bin"))).map(with_folder)
    }

    /// The one word that npx also takes for a program's name.
    fn bare_name(&self) -> Option<&str> {
        match (self.specs.as_slice(), &self.program) {
            ([Spec::Registry { name, version: None }], None) => Some(name),
            _ => None,
        }
    }

    fn program_in(&self, modules: &Path, bin: &Path) -> Option<PathBuf> {
        let by_name = self.bare_name().filter(|it| files::is_plain_name(it)).map(|it| bin.join(it));
        by_name.filter(|link| is_package_program(link)).or_else(|| {
            let manifests = self.specs.iter().map(|spec| spec.satisfied_in(modules));
            let manifests: Vec<Value> = manifests.collect::<Option<_>>()?;
            let name = self.program.clone().or_else(|| default_program(manifests.first()?))?;
            Some(bin.join(name)).filter(|program| program.is_file())
        })
    }

    /// With `--package`, npx does not look there.
    fn global_program(&self, prefix: &Path) -> Option<PathBuf> {
        let found = self.program_in(&prefix.join("lib/node_modules"), &prefix.join("bin"));
        found.filter(|_| self.program.is_none() && !self.is_isolated)
    }

    fn settings(&self, command: &Command) -> Settings {
        Settings::of(command, &self.options, None)
    }

    fn project(&self, user: &Settings, command: &Command) -> Project {
        Project::read(&self.start, user, command)
    }

    /// npx's own cache, and its installation of these packages there.
    fn bare_tree(&self, command: &Command) -> Option<(PathBuf, PathBuf)> {
        let usual = || self.settings(command).get("cache", command).unwrap_or("~/.npm".into());
        let cache = self.cache.clone().unwrap_or_else(|| command.absolute(usual()));
        data::npm::bare_tree(&cache, self.specs.iter().map(Spec::text).collect())
            .map(|tree| (cache, tree))
    }

    fn names(&self) -> String {
        let names: Vec<_> =
            self.specs.iter().map(|spec| without_credentials(&spec.text())).collect();
        names.join(" ")
    }
}

impl Launcher for Npx {
    fn request(&self) -> Vec<OsString> {
        let specs = self.specs.iter().map(|spec| spec.text().into());
        ["npm".into()].into_iter().chain(specs).chain(self.options.words()).collect()
    }

    fn is_pinned(&self) -> bool {
        self.specs.iter().all(|spec| match spec {
            Spec::Registry { version, .. } => version.as_deref().and_then(exact).is_some(),
            Spec::Remote(url) => url.rsplit_once('#').is_some_and(|(_, commit)| {
                commit.len() == 40 && commit.bytes().all(|byte| byte.is_ascii_hexdigit())
            }),
            Spec::Path(_) => false,
        })
    }

    fn is_local(&self) -> bool {
        self.specs.iter().any(|spec| matches!(spec, Spec::Path(_)))
    }

    fn is_offline(&self, command: &Command) -> bool {
        let is_set = |name| command.text_variable(name) == Some("true");
        self.offline || is_set("npm_config_offline") || is_set("NPM_CONFIG_OFFLINE")
    }

    fn subject(&self) -> Subject {
        let origin = |spec: &Spec| match spec {
            Spec::Registry { name, .. } => name.into(),
            other => without_credentials(other.text().split('#').next().unwrap_or_default()).into(),
        };
        let package = match self.specs.first() {
            Some(Spec::Registry { name, .. }) => Some(name.clone()),
            _ => None,
        };
        let mut sources = self.specs.iter().map(Spec::source);
        let first = sources.next().unwrap_or_default();
        Subject {
            package,
            source: Source { context: sources.map(|source| source.name).collect(), ..first },
            origin: self.specs.iter().map(origin).collect(),
            args: self.args.clone(),
        }
    }

    fn program(&self) -> &str {
        match (&self.program, self.specs.first()) {
            (Some(name), _) | (None, Some(Spec::Registry { name, .. })) => name,
            _ => "",
        }
    }

    fn what(&self) -> String {
        format!("{} with npm", self.names())
    }

    fn question(&self, command: &Command) -> Option<Vec<OsString>> {
        let Settings { prefix, global, .. } = self.settings(command);
        Some([settings::program(command), prefix, global].map(OsString::from).into())
    }

    /// With no answer, what the files say holds.
    fn read_answer(&self, has_succeeded: bool, output: &str, _: &Path) -> Option<String> {
        Some(if has_succeeded { output } else { "" }.to_owned())
    }

    fn own_copy(&self, answer: &str, _: &Command) -> Option<PathBuf> {
        self.global_program(steps::answered(answer, "prefix")?.as_ref())
    }

    fn prepare(&self, step: &mut Step) -> Result<(), Error> {
        steps::prepare(self, step)
    }

    fn after_download(&self, tree: &Path, command: &Command) -> Vec<Stage> {
        // The link leads nowhere by now, which does no harm either.
        let _ = std::fs::remove_file(tree.join(".npmrc"));
        let user = self.settings(command);
        let is_set = |value: Option<&String>| value.is_some_and(|value| value == "true");
        let ignores_scripts = is_set(user.get("ignore-scripts", command).as_ref())
            || is_set(self.project(&user, command).lines.get("ignore-scripts"));
        if ignores_scripts { Vec::new() } else { steps::left_to_do(tree) }
    }

    fn remedy(&self, failure: &Failure, _: &Command) -> Option<Vec<Stage>> {
        matches!(failure.stage, Stage::Fetch(_) | Stage::Scripts { is_optional: true, .. })
            .then(Vec::new)
    }

    fn finds_no_release(&self, output: &str) -> bool {
        ["ETARGET", "ENOVERSIONS"].iter().any(|code| output.contains(code))
    }

    fn inventory(&self, tree: &Path) -> Inventory {
        let npm = |own| Inventory::Npm { own, root: Some(tree.into()) };
        self.package_folder(tree).map(npm).unwrap_or_default()
    }

    fn remember(&self, command: &Command, memory: &Memory) -> Result<(), Error> {
        self.project(&self.settings(command), command).remember_registries(memory)
    }

    fn lock_file(&self) -> Option<&'static str> {
        Some("package-lock.json")
    }

    fn entry_point(&self, tree: &Path, command: &Command) -> Result<PathBuf, Error> {
        let bin = tree.join("node_modules/.bin");
        if let Some(name) = &self.program {
            let found = installed_program(tree, &bin, name);
            return found.map_or_else(|| lookup::find(name.as_ref(), command), Ok);
        }
        let manifest =
            self.package_folder(tree).and_then(|dir| files::json(&dir.join("package.json")));
        let name = manifest.as_ref().and_then(default_program);
        name.and_then(|name| installed_program(tree, &bin, &name)).ok_or_else(|| {
            Error::Launcher(format!(
                "cannot tell which program of {} to run: use `npx -p PACKAGE PROGRAM`",
                self.names()
            ))
        })
    }

    fn bin_folder(&self, tree: &Path) -> Option<PathBuf> {
        files::unlinked(tree, "node_modules/.bin")
    }

    fn package_folder(&self, tree: &Path) -> Option<PathBuf> {
        let name = match self.specs.first()? {
            Spec::Registry { name, .. } => name.clone(),
            _ => {
                let manifest = files::json(&tree.join("package.json"))?;
                manifest["dependencies"].as_object()?.keys().next()?.clone()
            }
        };
        files::unlinked(tree, Path::new("node_modules").join(name))
    }

    fn contents(&self, tree: &Path) -> Option<String> {
        let mut lock = files::json(&tree.join("node_modules/.package-lock.json"))?;
        let packages = lock.get_mut("packages")?;
        let entries = packages.as_object_mut().into_iter().flat_map(|all| all.values_mut());
        // A commit is the same before and after its build.
        entries.filter(|it| steps::is_git(it)).for_each(|it| *it = it["resolved"].clone());
        Some(packages.to_string())
    }

    fn layout(&self, tree: &Path) -> Option<Layout> {
        let first = self.package_folder(tree)?;
        let first = first.strip_prefix(tree.join("node_modules")).ok()?.to_owned();
        let others = self.specs.iter().skip(1).filter_map(|spec| match spec {
            Spec::Registry { name, .. } => Some(name.into()),
            _ => None,
        });
        data::npm::layout(tree, [first].into_iter().chain(others).collect())
    }

    fn bare_layouts(&self, _: &Layout, command: &Command) -> Vec<Layout> {
        Vec::from_iter(self.bare_tree(command).and_then(|(_, tree)| self.layout(&tree)))
    }

    fn copy_downloads(&self, command: &Command, own: &Path) {
        self.bare_tree(command)
            .and_then(|(cache, tree)| downloads::copy_npm(&tree, &cache, &own.join("npm")));
    }

    fn bare_install_args(&self, command: &Command) -> Vec<OsString> {
        let mut args = Vec::from_iter((command.name() == "npm").then(|| "exec".into()));
        args.extend(self.options.words());
        args.extend(self.cache.iter().flat_map(|cache| ["--cache".into(), cache.into()]));
        args.extend(self.specs.iter().map(|spec| format!("--package={}", spec.text()).into()));
        args.extend(self.offline.then(|| "--offline".into()));
        args.extend(["--yes", "--fetch-retries=0", "--call=true"].map(OsString::from));
        args
    }
}

fn with_folder(program: PathBuf) -> (PathBuf, Option<PathBuf>) {
    let folder = program.parent().map(Path::to_owned);
    (program, folder)
}

/// npx's choice: the only program, or else the one named after the package.
fn default_program(manifest: &Value) -> Option<String> {
    let own = manifest["name"].as_str()?.rsplit('/').next()?;
    let Some(programs) = manifest["bin"].as_object() else {
        return manifest["bin"].is_string().then(|| own.to_owned());
    };
    let (first, file) = programs.iter().next()?;
    if programs.values().all(|other| other == file) {
        return Some(files::name(first).to_owned());
    }
    programs.contains_key(own).then(|| own.to_owned())
}

/// A program of the package in `folder`, which npx runs in place.
fn own_program(folder: &Path, name: Option<&str>) -> Option<PathBuf> {
    let manifest = files::json(&folder.join("package.json"))?;
    let default = default_program(&manifest);
    let name = name.or(default.as_deref())?;
    let only = manifest["bin"].as_str().filter(|_| default.as_deref() == Some(name));
    let file = files::real(&folder.join(only.or(manifest["bin"][name].as_str())?))?;
    file.starts_with(files::real(folder)?).then_some(file)
}

/// The global `bin` folder may be the system's, most of which npm did not put there.
fn is_package_program(path: &Path) -> bool {
    let is_in_modules = |path: &Path| path.iter().any(|part| part == "node_modules");
    path.is_file() && (is_in_modules(path) || path.read_link().is_ok_and(|to| is_in_modules(&to)))
}
