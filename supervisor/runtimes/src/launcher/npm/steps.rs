//! How npm is run in each stage, and which stages a download leaves to do.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use mcpbox_mask::secrets::is_secret_name;
use serde_json::Value;

use super::super::super::inventory::INSTALL_EVENTS;
use super::super::super::{Error, environment, files, shown};
use super::super::options::Options;
use super::super::step::{Stage, Step, words};
use super::super::{is_exposed, without_credentials};
use super::Npx;
use super::settings::{self, DEFAULT_REGISTRY, Lines, Settings, is_credential, is_registry};
use super::spec::Spec;

/// They would move the installation or change its layout, or mcpbox acts on them itself.
const OVERRIDDEN: &str = "prefix cache tmp userconfig globalconfig global location logs-dir save
    package-lock package-lock-only dry-run bin-links install-strategy workspace workspaces
    local-prefix global-prefix call package yes user-agent node-gyp init-module proxy https-proxy
    noproxy";
const QUIET: &str = "--no-update-notifier --no-progress --logs-max=0 --loglevel=error";
const LAYOUT: &str = "--global=false --location=project --save --package-lock --bin-links
    --package-lock-only=false --dry-run=false --install-strategy=hoisted --install-links
    --omit-lockfile-registry-resolved=false --no-audit --no-fund --proxy=false --https-proxy=false";
/// Whatever `--ignore-scripts` says, npm starts another npm in a git dependency, under that
/// repository's settings, and an old one runs `prepare`. So each Node that it starts exits at once.
const NO_CODE: &str = "--ignore-scripts --script-shell=/bin/true
    --node-options=--import=data:text/javascript,process.exit()";
const BUILD_EVENTS: [&str; 3] = ["prepare", "prepack", "build"];

pub fn prepare(npx: &Npx, step: &mut Step) -> Result<(), Error> {
    let command = step.command;
    let chain = step.allow(&settings::program(command))?;
    let user = Settings::of(command, &npx.options, answered(step.answer, "globalconfig"));
    let mut args = words(QUIET);
    args.extend(["--cache".into(), step.cache.join("npm").into()]);
    args.extend(["--logs-dir".into(), step.tmp.into()]);
    if *step.stage == Stage::Ask {
        args.extend(hand_over(&user, &npx.options, step));
        args.extend(words("config get prefix globalconfig"));
    } else {
        args.extend(install_args(npx, &user, step)?);
    }
    let node = chain.program.parent().map(Path::to_owned);
    step.start(chain, args, node.into_iter().collect());
    Ok(())
}

/// A value in what `npm config get` printed.
pub fn answered<'a>(answer: &'a str, key: &str) -> Option<&'a str> {
    let value = answer.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
    value.filter(|path| path.starts_with('/'))
}

fn install_args(npx: &Npx, user: &Settings, step: &mut Step) -> Result<Vec<OsString>, Error> {
    let command = step.command;
    let mut project = project_settings(npx, user, step)?;
    // For an installation npm takes this one only from a file.
    project.extend(user.given.get_key_value("allow-scripts").map(|(k, v)| (k.clone(), v.clone())));
    let mut all = user.all.clone();
    all.extend(project.clone());
    let get = |key: &str| Some(settings::expanded(all.get(key)?, |it| command.text_variable(it)));
    step.reach(&get("registry").unwrap_or(DEFAULT_REGISTRY.into()));
    let urls = all.keys().filter(|key| is_registry(key)).filter_map(|key| get(key));
    urls.filter(|url| url.starts_with("http")).for_each(|url| step.reach(&url));
    npx.specs.iter().for_each(|spec| spec.allow_source(step));
    take_proxy(get, step);

    let folder = match step.stage {
        Stage::Fetch(_) | Stage::Date(_) => step.tmp.join("fetched"),
        _ => step.tree.to_owned(),
    };
    let (file, mut args) = (step.tmp.join("npmrc"), Vec::new());
    if step.stage.has_credentials() {
        // Through a link, so that a login in it does not stay in the installation.
        step.write(&file, &settings::written(&project))?;
        step.link(&folder.join(".npmrc"), &file)?;
        args.extend(hand_over(user, &npx.options, step));
        args.extend(["--globalconfig".into(), user.global.clone().into()]);
        args.extend(words(NO_CODE));
    } else {
        step.write(&file, &settings::written(&without_logins(&all, step)))?;
        args.extend(["--userconfig".into(), file.into()]);
        args.extend(["--globalconfig".into(), step.tmp.join("no-npmrc").into()]);
    }
    if let Some(file) = get("cafile").map(|file| command.absolute(file)) {
        environment::grant_certificates(&file, &mut step.install.runtime);
        args.extend(["--cafile".into(), file.into()]);
    }
    args.extend(words(LAYOUT));
    args.extend(["--prefix".into(), folder.into()]);
    args.extend(npx.offline.then(|| "--offline".into()));
    if step.is_refresh {
        args.extend(words("--prefer-offline=false --prefer-online --fetch-retries=0"));
    }
    let has_own_age = ["before", "min-release-age"].iter().any(|key| get(key).is_some());
    let before = step.before(has_own_age, is_private(npx, &all, get));
    args.extend(before.map(|time| format!("--before={time}").into()));
    let specs = || npx.specs.iter().map(|spec| spec.text()).collect();
    let (verb, names): (_, Vec<String>) = match step.stage {
        Stage::Scripts { names, .. } => ("rebuild", names.clone()),
        Stage::Fetch(specs) => ("--force install", specs.clone()),
        Stage::Date(release) => {
            let version = &release.version;
            ("view", vec![format!("{}@{version}", release.name()), format!("time[{version}]")])
        }
        Stage::Build { .. } => ("--prefer-offline install", specs()),
        _ => ("install", specs()),
    };
    args.extend(words(verb).into_iter().chain(["--".into()]));
    args.extend(names.into_iter().map(OsString::from));
    Ok(args)
}

/// Whether the package's scope has a registry of its own, or its registry takes a login.
fn is_private(npx: &Npx, all: &Lines, get: impl Fn(&str) -> Option<String>) -> bool {
    let name = npx.specs.first().map(Spec::text).unwrap_or_default();
    let usual = get("registry").unwrap_or(DEFAULT_REGISTRY.into());
    let of_scope = name.split_once('/').and_then(|(scope, _)| get(&format!("{scope}:registry")));
    let registry = of_scope.unwrap_or(usual.clone());
    let host = |url: &str| url.split('/').nth(2).unwrap_or_default().to_owned();
    let has_login = all.keys().any(|key| key.starts_with("//") && host(key) == host(&registry));
    let is_apart = registry.trim_end_matches('/') != usual.trim_end_matches('/');
    host(&registry) != host(DEFAULT_REGISTRY)
        && (is_apart || has_login || host(&registry).contains('@'))
}

fn project_settings(npx: &Npx, user: &Settings, step: &mut Step) -> Result<Lines, Error> {
    let mut project = npx.project(user, step.command);
    if !step.is_gated
        && !project.lines.is_empty()
        && is_exposed(&project.file, &npx.args, step.command)
    {
        step.note(format!(
            "{} is not used, because with no gate the server may have written it: put registry \
             settings in ~/.npmrc",
            shown(&project.file)
        ));
        return Ok(Lines::new());
    }
    project.keep_first_registries(step.memory)?;
    project.notes.into_iter().for_each(|note| step.note(note));
    Ok(project.lines)
}

fn is_overridden(key: &str) -> bool {
    OVERRIDDEN.split_whitespace().any(|overridden| overridden == key)
}

/// Lets npm read the user's settings as it does without mcpbox. Returns the options for that.
fn hand_over(user: &Settings, options: &Options, step: &mut Step) -> Vec<OsString> {
    let command = step.command;
    let places = ["prefix", "globalconfig"].map(|key| (*step.stage == Stage::Ask).then_some(key));
    let is_passed =
        |key: &str| places.contains(&Some(key)) || !is_overridden(key) && key != "allow-scripts";
    for variable in &command.env {
        if settings::setting_of_variable(variable).is_some_and(|(key, _)| is_passed(&key)) {
            step.set(variable.0, variable.1);
        }
    }
    let texts = user.all.iter().flat_map(|(key, value)| [key, value]);
    for name in texts.flat_map(|text| settings::variables_in(text)).chain(["PREFIX", "DESTDIR"]) {
        let value = command.variable(name).filter(|_| !["TMPDIR", "NODE_OPTIONS"].contains(&name));
        value.into_iter().for_each(|value| step.set(name, value));
    }
    // For each `~` in them. Nothing there is readable but what is named here.
    step.set("HOME", &command.home);
    step.set("GIT_CONFIG_GLOBAL", "/dev/null");
    step.install.runtime.quiet.push(command.home.clone());
    let own = [&user.user, &user.global].into_iter().chain(&user.built_in);
    step.install.runtime.read.extend(own.filter(|file| file.is_file()).cloned());
    for key in user.all.keys().filter(|key| key.ends_with(":keyfile") || key.ends_with(":certfile"))
    {
        let file = user.get(key, command).map(|file| command.absolute(file));
        if let Some(file) = file.filter(|file| file.is_file() && !key.contains(['=', '\0'])) {
            step.set(format!("npm_config_{key}"), &file);
            step.install.runtime.read.push(file);
        }
    }
    if let Some(file) = user.get("cafile", command) {
        environment::grant_certificates(&command.absolute(file), &mut step.install.runtime);
    }
    let mut options = options.clone();
    options.0.retain(|option| is_passed(&settings::setting_of_option(option).0));
    [options.words(), vec!["--userconfig".into(), user.user.clone().into()]].concat()
}

fn without_logins(all: &Lines, step: &Step) -> Lines {
    let value_of = |name: &str| match is_secret_name(name) {
        true => Some("withheld"),
        false => step.command.text_variable(name),
    };
    let plain = |text: &str| without_credentials(&settings::expanded(text, value_of));
    let kept = all.iter().map(|(key, value)| (plain(key), plain(value)));
    kept.filter(|(key, _)| !is_credential(key) && !is_overridden(key)).collect()
}

/// npm prefers its settings to the usual variables, and uses one proxy for both schemes.
fn take_proxy(get: impl Fn(&str) -> Option<String>, step: &mut Step) {
    let take = |key| get(key).filter(|value| !["", "false", "null"].contains(&value.as_str()));
    let proxy = &mut step.install.proxy;
    if let Some(url) = take("https-proxy").or(take("proxy")) {
        (proxy.http, proxy.https) = (Some(url.clone()), Some(url));
    }
    if let Some(list) = take("noproxy") {
        proxy.exceptions = Some(list.replace("\n\n", ","));
    }
}

/// The stages that run the code which the download into `tree` skipped.
pub fn left_to_do(tree: &Path) -> Vec<Stage> {
    let lock = files::json(&tree.join("node_modules/.package-lock.json")).unwrap_or_default();
    let (mut scripted, mut tools, mut has_sources) = (BTreeMap::new(), Vec::new(), false);
    for (path, entry) in lock["packages"].as_object().into_iter().flatten() {
        let Some((_, name)) = path.rsplit_once("node_modules/") else { continue };
        let Some(folder) = files::unlinked(tree, path) else { continue };
        // Not every registry sets `hasInstallScript`.
        let manifest = files::json(&folder.join("package.json")).unwrap_or_default();
        let has = |events: [&str; 3]| events.iter().any(|it| manifest["scripts"][it].is_string());
        if has(INSTALL_EVENTS) || folder.join("binding.gyp").exists() {
            *scripted.entry(name.to_owned()).or_insert(true) &= entry["optional"] == true;
        }
        if is_source(entry) && (has(INSTALL_EVENTS) || has(BUILD_EVENTS)) {
            has_sources = true;
            tools.extend(build_tools(&manifest).filter(|_| is_git(entry)));
        }
    }
    if has_sources {
        let fetch = (!tools.is_empty()).then_some(Stage::Fetch(tools));
        return fetch.into_iter().chain([Stage::Build { is_online: true }]).collect();
    }
    // Unlike `npm install`, `npm rebuild` gives up when an optional package's script fails.
    let (optional, required): (Vec<_>, Vec<_>) = scripted.into_iter().partition(|(_, it)| *it);
    let alone = |(name, _)| Stage::Scripts { names: vec![name], is_optional: true };
    let names: Vec<_> = required.into_iter().map(|(name, _)| name).collect();
    let together = (!names.is_empty()).then_some(Stage::Scripts { names, is_optional: false });
    optional.into_iter().map(alone).chain(together).collect()
}

/// Takes an entry of npm's lock file.
pub fn is_git(entry: &Value) -> bool {
    entry["resolved"].as_str().is_some_and(|place| place.starts_with("git"))
}

fn is_source(entry: &Value) -> bool {
    let is_folder = |place: &str| place.starts_with("file:") && !super::spec::is_archive(place);
    is_git(entry) || entry["resolved"].as_str().is_some_and(is_folder)
}

/// The packages of a registry that a repository's build installs.
fn build_tools(manifest: &Value) -> impl Iterator<Item = String> {
    let listed = manifest["devDependencies"].as_object().into_iter().flatten();
    let specs = listed.filter_map(|(name, range)| Some((name, range.as_str()?)));
    let is_plain = |name: &str, range: &str| {
        !range.contains([':', '/']) && !name.contains(':') && !name.starts_with(['.', '/', '~'])
    };
    specs
        .filter(move |(name, range)| is_plain(name, range))
        .map(|(name, range)| format!("{name}@{range}"))
}
