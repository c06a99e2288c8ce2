//! `uvx`, `uv tool run` and `uv run`.

mod project;
mod run;
mod settings;
mod steps;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::super::command::Command;
use super::super::identity::{Source, Subject};
use super::super::inventory::Inventory;
use super::super::{Error, files, python};
use super::data::{self, Layout};
use super::installation::Failure;
use super::options::Options;
use super::step::{Stage, Step};
use super::{Launcher, Package, downloads, installed_program, without_credentials};
use project::{Needs, Terms};

pub const WITH_VALUE: &str = "--from -w --with --with-editable --with-requirements -c --constraints
    --constraint -b --build-constraints --overrides --override --env-file --python-platform
    --torch-backend --index --default-index -i --index-url --extra-index-url -f --find-links
    --index-strategy --keyring-provider -P --upgrade-package --upgrade-group --resolution
    --prerelease --prerelease-package --fork-strategy --exclude-newer --exclude-newer-package
    --no-sources-package --reinstall-package --link-mode -C --config-setting
    --config-settings-package --no-build-isolation-package --no-build-package --no-binary-package
    --cache-dir --refresh-package -p --python --python-preference --color --allow-insecure-host
    --directory --project --config-file --extra --no-extra --group --no-group --only-group
    --package";
/// They concern printing or uv's own cache, and not what is installed.
const IGNORED: [&str; 9] = [
    "-q",
    "--quiet",
    "--isolated",
    "--no-env-file",
    "--link-mode",
    "--compile-bytecode",
    "--no-progress",
    "--project",
    "--color",
];
/// Their values may be paths, which the installation must find from another folder.
const SOURCES: &str = "--with-requirements -c --constraints --constraint -b --build-constraints
    --overrides --override --index --default-index -i --index-url --extra-index-url -f
    --find-links --config-file";

pub struct Uvx {
    main: Requirement,
    with: Vec<Requirement>,
    program: String,
    options: Options,
    offline: bool,
    /// Whether the words rule out a tool that the user has installed.
    is_isolated: bool,
    /// uv's own cache, which only a start without mcpbox uses.
    cache: Option<PathBuf>,
    args: Vec<OsString>,
    /// For `uv run`, whose packages need have no program: what else its environment must meet.
    terms: Option<Terms>,
}

struct Requirement {
    /// As uv is given it.
    text: String,
    /// Known only if it comes from an index.
    name: Option<String>,
    /// A URL or an absolute path.
    source: Option<String>,
}

pub fn parse(command: &mut Command) -> Result<Option<Package>, Error> {
    let all = command.words.clone();
    let mut options = Options::default();
    let mut words = options.read(&all[1..], WITH_VALUE);
    let mut is_tool = true;
    if command.name() == "uv" {
        words = match words {
            [tool, run, rest @ ..] if tool == "tool" && (run == "run" || run == "uvx") => rest,
            [run, rest @ ..] if run == "run" => {
                is_tool = false;
                rest
            }
            _ => return Ok(None),
        };
        words = options.read(words, WITH_VALUE);
    }
    let Some((target, args)) = words.split_first() else { return Ok(None) };
    run::take_folder_and_variables(&mut options, command)?;
    if !is_tool {
        run::enter(&options, words, command);
        return Ok(None);
    }
    let is_latest = |text: &str| text.ends_with("@latest");
    let is_isolated = options.has(&["--isolated"])
        || is_latest(&target.to_string_lossy())
        || options.values(&["--from"]).iter().any(|from| is_latest(from));
    options.take(&IGNORED);
    let cache = options.take(&["--cache-dir"]).pop().map(|folder| command.absolute(folder));
    let offline = options.has(&["--offline"]);
    options.take(&["--offline"]);
    let target = target.to_string_lossy();
    let (main, program) = match options.take(&["--from"]).pop() {
        Some(from) => (Requirement::parse(&from, command), target.into_owned()),
        None => (Requirement::parse(&target, command), leading_name(&target).to_owned()),
    };
    let with = options.take(&["-w", "--with", "--with-editable"]);
    let with = with.iter().flat_map(|list| split_list(list));
    let with = with.map(|text| Requirement::parse(text, command)).collect();
    for (name, value) in &mut options.0 {
        let is_path = |value: &str| is_source(name) || (value.contains('/') && name.contains("-p"));
        if let Some(value) = value.as_mut().filter(|value| is_path(value) && !value.contains(':')) {
            *value = command.absolute(&value).to_string_lossy().into_owned();
        }
    }
    let args = args.to_vec();
    Ok(Some(
        Uvx { main, with, program, options, offline, is_isolated, cache, args, terms: None }.into(),
    ))
}

/// `uv run`, where an environment has to be made for it, or none is needed.
pub fn parse_run(outer: &Command) -> Result<Option<(Command, Option<Package>)>, Error> {
    let (mut options, mut command) = (Options::default(), outer.clone());
    let words = match options.read(outer.words.get(1..).unwrap_or_default(), WITH_VALUE) {
        [run, rest @ ..] if outer.name() == "uv" && run == "run" => options.read(rest, WITH_VALUE),
        _ => return Ok(None),
    };
    run::take_folder_and_variables(&mut options, &mut command)?;
    let words = run::words(&options, words, "python".into());
    let Some((Needs { requirements, terms }, (program, args))) =
        Needs::of(&mut options, &words, &command).zip(words.split_first())
    else {
        return Ok(None);
    };
    let program = program.to_string_lossy().into_owned();
    let mut with = Vec::from_iter(requirements.iter().map(|it| Requirement::parse(it, &command)));
    if with.is_empty() {
        let program = if program == "python" { "python3" } else { &program };
        return Ok(Some((command.running([&[program.into()], args].concat()), None)));
    }
    let main = with.iter().position(|it| it.name == Some(python::normalized(&program)));
    let (main, offline) = (with.remove(main.unwrap_or(0)), options.has(&["--offline"]));
    options.take(&[&IGNORED[..], &["--offline", "--cache-dir"]].concat());
    let (args, cache, terms) = (args.to_vec(), None, Some(terms));
    let uvx = Uvx { main, with, program, options, offline, is_isolated: true, cache, args, terms };
    Ok(Some((command, Some(uvx.into()))))
}

/// The package that a requirement names, if it comes from an index.
pub fn registry_name(requirement: &str, command: &Command) -> Option<String> {
    Requirement::parse(requirement, command).name
}

impl Uvx {
    fn requirements(&self) -> impl Iterator<Item = &Requirement> {
        [&self.main].into_iter().chain(&self.with)
    }

    /// Without `--config-file`, for which a step has a variable.
    fn index_args(&self) -> impl Iterator<Item = String> {
        let options = self.options.0.iter().filter(|(name, _)| name != "--config-file");
        options.flat_map(|(name, value)| [name].into_iter().chain(value)).cloned()
    }

    fn option_args(&self) -> impl Iterator<Item = String> {
        self.index_args().chain(self.with.iter().flat_map(|it| ["--with".into(), it.text.clone()]))
    }

    /// The environment that `uv tool install` has made for this package.
    fn own_tool(&self, command: &Command) -> Option<PathBuf> {
        let usual = || settings::data_home(command).join("uv/tools");
        let tools = command.path_variable("UV_TOOL_DIR").unwrap_or_else(usual);
        let tool = tools.join(self.main.name.as_ref().filter(|_| !self.is_isolated)?);
        ["uv-receipt.toml", "bin/python"].iter().all(|it| tool.join(it).is_file()).then_some(tool)
    }
}

impl Launcher for Uvx {
    fn request(&self) -> Vec<OsString> {
        let requirements = self.requirements().map(|requirement| (&requirement.text).into());
        let terms = self.terms.iter().map(|terms| terms.metadata(Vec::new()).into());
        ["uv".into()]
            .into_iter()
            .chain(requirements)
            .chain(self.options.words())
            .chain(terms)
            .collect()
    }

    fn is_pinned(&self) -> bool {
        self.requirements().all(|requirement| match &requirement.source {
            None => requirement.text.contains("==") && !requirement.text.contains('*'),
            Some(source) => source.rsplit_once('@').is_some_and(|(_, commit)| {
                commit.len() == 40 && commit.bytes().all(|byte| byte.is_ascii_hexdigit())
            }),
        })
    }

    fn is_local(&self) -> bool {
        let mut sources = self.requirements().filter_map(|requirement| requirement.source.as_ref());
        sources.any(|source| source.starts_with('/') || source.starts_with("file:"))
    }

    fn is_offline(&self, command: &Command) -> bool {
        self.offline || matches!(command.text_variable("UV_OFFLINE"), Some("1" | "true"))
    }

    fn subject(&self) -> Subject {
        let origin = self.main.name.clone().unwrap_or_else(|| without_credentials(&self.main.text));
        Subject {
            package: self.main.name.clone(),
            source: self.main.source(),
            origin: vec![origin.into()],
            args: self.args.clone(),
        }
    }

    fn program(&self) -> &str {
        &self.program
    }

    fn what(&self) -> String {
        format!("{} with uv", without_credentials(&self.main.text))
    }

    fn question(&self, command: &Command) -> Option<Vec<OsString>> {
        let tool = self.own_tool(command)?;
        let receipt = files::text(&tool.join("uv-receipt.toml"))?;
        let installed = site_packages(&tool).map(|site| distributions(&site)).unwrap_or_default();
        let own = [tool.into(), receipt.into(), installed.into()];
        Some(own.into_iter().chain(settings::texts(&self.options, command)).collect())
    }

    fn read_answer(&self, has_succeeded: bool, output: &str, tmp: &Path) -> Option<String> {
        Some(steps::has_chosen_tool(has_succeeded, output, tmp)?.to_string())
    }

    fn own_copy(&self, answer: &str, command: &Command) -> Option<PathBuf> {
        Some(self.own_tool(command).filter(|_| answer == "true")?.join("bin").join(&self.program))
    }

    fn prepare(&self, step: &mut Step) -> Result<(), Error> {
        steps::prepare(self, step)
    }

    fn after_download(&self, _: &Path, _: &Command) -> Vec<Stage> {
        vec![Stage::Compile]
    }

    fn remedy(&self, failure: &Failure, command: &Command) -> Option<Vec<Stage>> {
        steps::remedy(self, failure, command)
    }

    fn finds_no_release(&self, output: &str) -> bool {
        output.contains("No solution found")
    }

    fn inventory(&self, tree: &Path) -> Inventory {
        let of = |environment: PathBuf| {
            let own = Some(files::name(&environment).to_owned());
            Some(Inventory::Python { site: site_packages(&environment)?, own })
        };
        environment(tree).and_then(of).unwrap_or_default()
    }

    fn lock_file(&self) -> Option<&'static str> {
        None
    }

    fn entry_point(&self, tree: &Path, _: &Command) -> Result<PathBuf, Error> {
        let bin = self.bin_folder(tree).filter(|bin| bin.join("python").is_file());
        let bin = bin.ok_or_else(|| Error::Launcher(format!("{} has no Python", self.what())))?;
        if matches!(self.program.as_str(), "python" | "python3") {
            return Ok(bin.join(&self.program));
        }
        let provided = files::entries(&tree.join("bin"));
        let provided: Vec<&str> = provided.iter().map(|(path, _)| files::name(path)).collect();
        // `uvx ./folder` and `uvx git+URL` name no program.
        let only = provided.first().filter(|_| provided.len() == 1 && self.main.name.is_none());
        let own = bin.parent().map_or("", files::name);
        let names = match self.program.as_str() {
            "" => vec![own, only.map_or("", |name| name)],
            program => vec![program],
        };
        names.iter().find_map(|name| installed_program(tree, &bin, name)).ok_or_else(|| {
            Error::Launcher(format!(
                "{} has no program `{}`: use `uvx --from PACKAGE PROGRAM` with one of: {}",
                without_credentials(&self.main.text),
                names[0],
                provided.join(", ")
            ))
        })
    }

    fn bin_folder(&self, tree: &Path) -> Option<PathBuf> {
        files::unlinked(&environment(tree)?, "bin")
    }

    fn package_folder(&self, tree: &Path) -> Option<PathBuf> {
        let environment = environment(tree)?;
        let site = site_packages(&environment)?;
        // A distribution need not be named after its one package.
        files::unlinked(&site, files::name(&environment).replace('-', "_")).or_else(|| {
            let [only] = &self.layout(tree)?.own[..] else { return None };
            files::unlinked(&site, only)
        })
    }

    fn contents(&self, tree: &Path) -> Option<String> {
        Some(distributions(&site_packages(&environment(tree)?)?))
    }

    fn layout(&self, tree: &Path) -> Option<Layout> {
        let environment = environment(tree)?;
        data::uv::layout(site_packages(&environment)?, files::name(&environment))
    }

    fn bare_layouts(&self, like: &Layout, command: &Command) -> Vec<Layout> {
        let cache = self.cache.clone().unwrap_or_else(|| settings::cache(command));
        data::uv::bare_layouts(&cache, like, &self.program, site_packages)
    }

    fn copy_downloads(&self, command: &Command, own: &Path) {
        let cache = self.cache.clone().unwrap_or_else(|| settings::cache(command));
        let Some((cache, name)) = files::real(&cache).zip(self.main.name.as_ref()) else { return };
        let mut sites = Vec::from_iter(
            data::uv::environments(&cache, &self.program).iter().filter_map(|it| site_packages(it)),
        );
        sites.retain(|site| data::uv::layout(site.clone(), name).is_some());
        downloads::copy_uv(&sites, &cache, &own.join("uv"));
    }

    fn bare_install_args(&self, command: &Command) -> Vec<OsString> {
        let verbs: &[&str] = if command.name() == "uv" { &["tool", "run"] } else { &[] };
        let mut args: Vec<OsString> = verbs.iter().map(Into::into).collect();
        args.extend(self.option_args().map(OsString::from));
        let file = self.options.values(&["--config-file"]).pop();
        args.extend(file.map(|file| format!("--config-file={file}").into()));
        args.extend(self.cache.iter().flat_map(|cache| ["--cache-dir".into(), cache.into()]));
        args.extend(self.offline.then(|| "--offline".into()));
        args.extend(["--from", &self.main.text, "python", "-c", ""].map(OsString::from));
        args
    }
}

impl Requirement {
    fn parse(text: &str, command: &Command) -> Self {
        let text = text.trim();
        let name = leading_name(text);
        let is_archive = [".whl", ".tar.gz", ".zip"].iter().any(|end| text.ends_with(end));
        if text.contains("://") {
            let source =
                if name.is_empty() { text } else { text.split_once('@').map_or(text, |at| at.1) };
            return Self { text: text.into(), name: None, source: Some(source.trim().into()) };
        }
        if text.contains('/') || text.starts_with(['.', '~']) || is_archive {
            let (path, extras) = text.split_at(text.find('[').unwrap_or(text.len()));
            let path = command.absolute(path).to_string_lossy().into_owned();
            return Self { text: format!("{path}{extras}"), name: None, source: Some(path) };
        }
        let text = match text.split_once('@') {
            Some((package, "latest")) => package.to_owned(),
            Some((package, version)) => format!("{package}=={version}"),
            None => text.to_owned(),
        };
        Self { text, name: Some(python::normalized(name)), source: None }
    }

    fn source(&self) -> Source {
        let place = self.source.as_deref().unwrap_or_default();
        match (&self.name, url::Url::parse(place)) {
            (Some(name), _) => Source::named(format!("pypi:{name}")),
            (None, Err(_)) => Source::at(place.as_ref()),
            (None, Ok(mut url)) => {
                // One repository can hold many packages, and what follows `@` is a version.
                let part = url.fragment().unwrap_or_default().split('&');
                let folder = part.map(str::to_owned).find(|it| it.starts_with("subdirectory="));
                url.set_fragment(folder.as_deref());
                url.set_query(None);
                if url.scheme().starts_with("git") {
                    let path = url.path().split('@').next().unwrap_or_default().to_owned();
                    url.set_path(&path);
                }
                Source::named(without_credentials(url.as_str()))
            }
        }
    }
}

/// The package name that a requirement starts with. A URL or a path has none.
fn leading_name(text: &str) -> &str {
    let end = text.find(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)).unwrap_or(text.len());
    let (name, rest) = text.split_at(end);
    let is_name =
        !rest.starts_with(['+', ':', '/']) && !name.starts_with('.') && !name.ends_with(".whl");
    if is_name { name } else { "" }
}

/// Splits `a,b[x,y],c>=1,<2` at the commas that start another package.
fn split_list(list: &str) -> Vec<&str> {
    let (mut items, mut start, mut in_extras) = (Vec::new(), 0, false);
    for (at, character) in list.char_indices() {
        match character {
            '[' | ']' => in_extras = character == '[',
            ',' if !in_extras && list[at + 1..].trim().starts_with(char::is_alphanumeric) => {
                items.push(&list[start..at]);
                start = at + 1;
            }
            _ => {}
        }
    }
    items.push(&list[start..]);
    items
}

/// The names and versions of what is installed, a line each.
fn distributions(site: &Path) -> String {
    let installed = files::entries(site).into_iter().map(|(path, _)| path);
    let describe = |info: PathBuf| {
        let commit = files::text(&info.join("direct_url.json")).unwrap_or_default();
        format!("{} {commit}\n", files::name(&info))
    };
    installed.filter(|path| files::extension(path) == "dist-info").map(describe).collect()
}

fn is_source(option: &str) -> bool {
    SOURCES.split_whitespace().any(|source| source == option)
}

fn environment(tree: &Path) -> Option<PathBuf> {
    only_folder(&files::unlinked(tree, "tools")?)
}

fn site_packages(environment: &Path) -> Option<PathBuf> {
    let library = only_folder(&files::unlinked(environment, "lib")?)?;
    files::unlinked(&library, "site-packages")
}

fn only_folder(parent: &Path) -> Option<PathBuf> {
    let mut folders = files::entries(parent).into_iter().filter(|(_, kind)| kind.is_dir());
    folders.find(|(path, _)| !files::name(path).starts_with('.')).map(|(path, _)| path)
}
