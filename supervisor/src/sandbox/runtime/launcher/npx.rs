//! `npx` and `npm exec`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::super::command::Command;
use super::super::identity::{Source, Subject};
use super::super::{Error, Install, files, lookup};
use super::data::{self, Layout};
use super::options::Options;
use super::{Launcher, Package, Step, installed_program, npm_scripts, npmrc, without_credentials};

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
const GIT_HOSTS: [(&str, &str); 3] =
    [("github:", "github.com"), ("gitlab:", "gitlab.com"), ("bitbucket:", "bitbucket.org")];

pub struct Npx {
    specs: Vec<Spec>,
    /// The program, when `--package` names the packages.
    program: Option<String>,
    options: Options,
    offline: bool,
    /// npx's own cache, which only a start without mcpbox uses.
    cache: Option<PathBuf>,
    args: Vec<OsString>,
}

#[derive(Debug, PartialEq)]
enum Spec {
    Registry {
        name: String,
        version: Option<String>,
    },
    Path(PathBuf),
    /// A URL or a git repository.
    Remote(String),
}

/// Reads the words from `first` on. A package that npx would find installed is run from there.
pub fn parse(command: &mut Command, first: usize) -> Result<Option<Package>, Error> {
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
    let project = options.take(&["--prefix", "-C"]).pop().map(|folder| command.absolute(folder));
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
    let npx = Npx { specs, program, options, offline, cache, args: args.to_vec() };
    let Some((program, bin)) = npx.already_installed(project.as_deref(), command) else {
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
    fn already_installed(
        &self,
        project: Option<&Path>,
        command: &Command,
    ) -> Option<(PathBuf, Option<PathBuf>)> {
        let start = project.unwrap_or(&command.cwd);
        if let ([Spec::Path(folder)], None) = (self.specs.as_slice(), &self.program) {
            return Some((own_program(folder, None)?, None));
        }
        let bare = match (self.specs.as_slice(), &self.program) {
            ([Spec::Registry { name, version: None }], None) => Some(name.as_str()),
            _ => None,
        };
        let root = start.ancestors().find(|folder| folder.join("package.json").is_file());
        if let Some(program) = root.zip(bare).and_then(|(root, name)| own_program(root, Some(name)))
        {
            return Some((program, None));
        }
        let find = |modules: PathBuf, bin: PathBuf| {
            let by_name = bare.filter(|name| files::is_plain_name(name)).map(|name| bin.join(name));
            let program = by_name.filter(|link| is_package_program(link)).or_else(|| {
                let manifests = self.specs.iter().map(|spec| spec.satisfied_in(&modules));
                let manifests: Vec<Value> = manifests.collect::<Option<_>>()?;
                let name = self.program.clone().or_else(|| default_program(manifests.first()?))?;
                Some(bin.join(name)).filter(|program| program.is_file())
            })?;
            Some((program, Some(bin)))
        };
        let mut local = start.ancestors().map(|folder| folder.join("node_modules"));
        local.find_map(|modules| find(modules.clone(), modules.join(".bin"))).or_else(|| {
            let prefix = npmrc::global_prefix(command)?;
            find(prefix.join("lib/node_modules"), prefix.join("bin"))
        })
    }

    /// npm has to run a source tree's `prepare` script in order to pack it.
    fn defers_scripts(&self) -> bool {
        self.specs
            .iter()
            .all(|spec| matches!(spec, Spec::Registry { .. }) || is_archive(&spec.text()))
    }

    fn install_args(&self, step: &Step) -> Vec<OsString> {
        let fixed = "install --no-audit --no-fund --no-update-notifier --no-progress --logs-max=0
            --loglevel=error --install-links --omit-lockfile-registry-resolved=false --prefix";
        let mut args: Vec<OsString> = fixed.split_whitespace().map(OsString::from).collect();
        args.extend([step.tree.into(), "--cache".into(), step.cache.join("npm").into()]);
        if step.install.optional {
            args.extend(
                ["--prefer-offline=false", "--fetch-retries=0", "--fetch-timeout=3000"]
                    .map(Into::into),
            );
        }
        if self.offline {
            args.push("--offline".into());
        }
        if self.defers_scripts() {
            args.push("--ignore-scripts".into());
        }
        args.push("--".into());
        args.extend(self.specs.iter().map(|spec| spec.text().into()));
        args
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

    fn prepare(&self, step: &mut Step) -> Result<(), Error> {
        let launcher = lookup::find(&step.command.words[0], step.command)?;
        let npm = Some(launcher.with_file_name("npm")).filter(|npm| npm.is_file());
        let chain = step.allow(&npm.unwrap_or_else(|| "npm".into()))?;
        npmrc::pass_settings(&self.options, &self.args, step);
        for spec in &self.specs {
            spec.allow_source(step);
        }
        let args = self.install_args(step);
        let node = chain.program.parent().map(Path::to_owned);
        step.start(chain, args, node.as_deref());
        Ok(())
    }

    fn scripts(&self, step: Step) -> Vec<Install> {
        if !self.defers_scripts() || npmrc::ignores_scripts(&step.install.runtime) {
            return Vec::new();
        }
        let args = self.install_args(&step).len();
        npm_scripts::steps(step.install, args, step.tree, step.cache)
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
        let lock = files::json(&tree.join("node_modules/.package-lock.json"))?;
        Some(lock.get("packages")?.to_string())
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
        let cache = self.cache.clone().unwrap_or_else(|| npmrc::cache(command));
        let tree = data::npm::bare_tree(&cache, self.specs.iter().map(Spec::text).collect());
        Vec::from_iter(tree.and_then(|tree| self.layout(&tree)))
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

impl Spec {
    fn parse(text: &str, command: &Command) -> Self {
        let path = text.strip_prefix("file://").or(text.strip_prefix("file:"));
        if path.is_some()
            || text.starts_with(['.', '/', '~'])
            || (is_archive(text) && !text.contains(':'))
        {
            let path = command.absolute(path.unwrap_or(text));
            return Self::Path(files::real(&path).unwrap_or(path));
        }
        let (name, version) = name_and_version(text);
        if text.contains(':')
            || version.contains('/')
            || name.contains('/') != name.starts_with('@')
        {
            return Self::Remote(text.to_owned());
        }
        let version = Some(version.to_owned()).filter(|version| !version.is_empty());
        Self::Registry { name: name.to_owned(), version }
    }

    fn text(&self) -> String {
        match self {
            Self::Registry { name, version: Some(version) } => format!("{name}@{version}"),
            Self::Registry { name: text, version: None } | Self::Remote(text) => text.clone(),
            Self::Path(path) => path.to_string_lossy().into_owned(),
        }
    }

    fn source(&self) -> Source {
        match self {
            Self::Registry { name, .. } => Source::named(format!("npm:{name}")),
            Self::Path(path) => Source::at(path),
            Self::Remote(text) => match text.split_once("npm:") {
                Some((alias, real)) if alias.is_empty() || alias.ends_with('@') => {
                    Source::named(format!("npm:{}", name_and_version(real).0))
                }
                _ => {
                    let place = text.split(['#', '?']).next().unwrap_or_default();
                    let host = if place.contains(':') { "" } else { "github:" };
                    Source::named(format!("{host}{}", without_credentials(place)))
                }
            },
        }
    }

    /// The manifest of an installed copy that will do. A tag or a range asks the registry.
    fn satisfied_in(&self, modules: &Path) -> Option<Value> {
        let Self::Registry { name, version } = self else { return None };
        let manifest = files::json(&modules.join(name).join("package.json"))?;
        let fits = |version: &String| exact(version).is_some_and(|v| manifest["version"] == v);
        version.as_ref().is_none_or(fits).then_some(manifest)
    }

    fn allow_source(&self, step: &mut Step) {
        let text = self.text();
        let hosted =
            GIT_HOSTS.iter().find(|(short, host)| text.contains(short) || text.contains(host));
        match (self, hosted) {
            (Self::Registry { .. }, _) => {}
            (Self::Path(_), _) => step.reach(&text),
            (Self::Remote(_), None) if text.contains(':') => step.reach(&text),
            (Self::Remote(_), hosted) => {
                let host = hosted.map_or("github.com", |(_, host)| host);
                step.reach(&format!("https://{host}"));
                if host == "github.com" {
                    step.reach("https://codeload.github.com");
                }
            }
        }
    }
}

fn name_and_version(spec: &str) -> (&str, &str) {
    let at = spec.char_indices().skip(1).find(|(_, character)| *character == '@');
    at.map_or((spec, ""), |(at, _)| (&spec[..at], &spec[at + 1..]))
}

fn is_archive(spec: &str) -> bool {
    [".tgz", ".tar.gz", ".tar"].iter().any(|end| spec.ends_with(end))
}

/// The version, if it names exactly one.
fn exact(version: &str) -> Option<&str> {
    let version = version.trim_start_matches(['=', 'v']);
    let numbers: Vec<_> = version.split(['-', '+']).next()?.split('.').collect();
    let is_exact = numbers.len() == 3 && numbers.iter().all(|part| part.parse::<u64>().is_ok());
    (is_exact && !version.contains(' ')).then_some(version)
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
