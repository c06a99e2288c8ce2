//! Gives an installation the user's uv settings, indexes and Python.

use std::path::PathBuf;

use toml_edit::{DocumentMut, Item};

use super::super::command::Command;
use super::super::{OnFailure, files, lookup};
use super::Step;
use super::options::Options;

const DEFAULT_INDEX: [&str; 2] = ["https://pypi.org", "https://files.pythonhosted.org"];
/// Where uv fetches a Python when none of the installed ones will do.
const PYTHON_SOURCES: [&str; 3] = [
    "https://releases.astral.sh",
    "https://github.com",
    "https://release-assets.githubusercontent.com",
];
/// What uv says when it has no Python that fits the request, or the package.
const LACKS_PYTHON: &[&str] = &["No interpreter found", "current Python version"];
const MAIN_INDEX_VARIABLES: [&str; 2] = ["UV_DEFAULT_INDEX", "UV_INDEX_URL"];
const SOURCE_VARIABLES: [&str; 7] = [
    "UV_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_CONSTRAINT",
    "UV_OVERRIDE",
    "UV_BUILD_CONSTRAINT",
    "SSL_CLIENT_CERT",
];

/// Returns the user's mirrors of the Python downloads.
pub fn pass(options: &Options, step: &mut Step) -> Vec<String> {
    let command = step.command;
    let mut mirrors =
        Vec::from_iter(command.text_variable("UV_PYTHON_INSTALL_MIRROR").map(Into::into));
    for (name, value) in &command.env {
        let name = name.to_string_lossy();
        if (name.starts_with("UV_") && !name.starts_with("UV_PUBLISH_"))
            || name == "SSL_CLIENT_CERT"
        {
            step.set(&*name, value);
        }
    }
    let mut has_own_index = options.has(&["--default-index", "-i", "--index-url", "--no-index"]);
    for name in MAIN_INDEX_VARIABLES.iter().chain(&SOURCE_VARIABLES) {
        let Some(list) = command.text_variable(name) else { continue };
        has_own_index |= MAIN_INDEX_VARIABLES.contains(name);
        list.split([' ', ',']).for_each(|source| reach_index(source, step));
    }
    for file in settings_files(options, step) {
        let Some(settings) = files::toml(&file) else { continue };
        for (index, is_main) in indexes(&settings) {
            has_own_index |= is_main;
            reach_index(&index, step);
        }
        let text = |key| settings.get(key).and_then(Item::as_str);
        mirrors.extend(text("python-install-mirror").map(Into::into));
        // uv reads this file itself, so it cannot be kept from a proxy that is named here.
        ["http-proxy", "https-proxy"].into_iter().filter_map(text).for_each(|url| {
            step.reach(&if url.contains("://") { url.into() } else { format!("http://{url}") })
        });
        step.install.runtime.read.push(file);
    }
    if !has_own_index {
        reach_index(DEFAULT_INDEX[0], step);
    }
    let netrc = command.path_variable("NETRC").unwrap_or_else(|| command.home.join(".netrc"));
    let logins = files::text(&netrc).unwrap_or_default();
    let hosts = &step.install.registries;
    if logins.split_whitespace().any(|word| hosts.iter().any(|(host, _)| host == word)) {
        step.set("NETRC", &netrc);
        step.install.runtime.read.push(netrc);
    }
    mirrors
}

/// Where uv keeps its downloads, and uvx its environments.
pub fn cache(command: &Command) -> PathBuf {
    let in_settings = || {
        let settings = files::toml(&command.config_home().join("uv/uv.toml"))?;
        Some(command.absolute(settings.get("cache-dir")?.as_str()?))
    };
    let usual = command.path_variable("XDG_CACHE_HOME").unwrap_or(command.home.join(".cache"));
    command.path_variable("UV_CACHE_DIR").or_else(in_settings).unwrap_or(usual.join("uv"))
}

/// Takes a URL or a path, perhaps after `NAME=`.
pub fn reach_index(index: &str, step: &mut Step) {
    let named = index.split_once('=').filter(|(name, _)| !name.contains(['/', ':']));
    let index = named.map_or(index, |(_, url)| url);
    step.reach(index);
    if index.starts_with(DEFAULT_INDEX[0]) {
        step.reach(DEFAULT_INDEX[1]);
    }
}

/// Lets uv run the Python that it would choose, and returns its path.
pub fn allow_python(options: &Options, step: &mut Step) -> Option<PathBuf> {
    let command = step.command;
    step.set("UV_PYTHON_INSTALL_DIR", step.cache.join("python"));
    let request = options.values(&["-p", "--python"]).pop();
    let request = request.as_deref().or(command.text_variable("UV_PYTHON")).unwrap_or_default();
    let version = files::version_numbers(request);
    let python = if request.contains('/') {
        let path = command.absolute(request);
        Some(if path.is_dir() { path.join("bin/python") } else { path })
    } else {
        let name = match version.as_slice() {
            [major, minor, ..] if !request.contains(['<', '>']) => format!("python{major}.{minor}"),
            _ => "python3".to_owned(),
        };
        managed_python(&version, command)
            .filter(|_| !options.has(&["--no-managed-python"]))
            .or_else(|| lookup::find(name.as_ref(), command).ok())
    };
    python.and_then(|python| step.allow(&python).ok()).map(|chain| chain.real)
}

/// Leaves the download hosts to a second try, made only if uv finds that it lacks a Python.
pub fn defer_python_download(options: &Options, mirrors: &[String], step: &mut Step) {
    let may_download = !options.has(&["--no-python-downloads", "--no-managed-python"])
        && !matches!(step.command.text_variable("UV_PYTHON_DOWNLOADS"), Some("never" | "manual"));
    if !may_download {
        return;
    }
    let first = step.install.clone();
    match mirrors {
        [] => PYTHON_SOURCES.iter().for_each(|source| step.reach(source)),
        _ => mirrors.iter().for_each(|mirror| step.reach(mirror)),
    }
    let mut instead = Box::new(std::mem::replace(&mut step.install, first));
    instead.what = format!("a Python for {}", instead.what);
    step.install.on_failure = OnFailure::Retry { signs: LACKS_PYTHON, instead };
    step.set("UV_PYTHON_DOWNLOADS", "never");
}

/// The newest matching Python that uv has installed for the user.
fn managed_python(version: &[u64], command: &Command) -> Option<PathBuf> {
    let data = command.path_variable("XDG_DATA_HOME");
    let data = data.unwrap_or_else(|| command.home.join(".local/share"));
    let folder = command.path_variable("UV_PYTHON_INSTALL_DIR");
    (files::entries(&folder.unwrap_or_else(|| data.join("uv/python"))).into_iter())
        .map(|(path, _)| (files::version_numbers(files::name(&path)), path.join("bin/python3")))
        .filter(|(numbers, python)| numbers.starts_with(version) && python.is_file())
        .max()
        .map(|(_, python)| python)
}

/// As with uvx, a project's settings do not count.
fn settings_files(options: &Options, step: &mut Step) -> Vec<PathBuf> {
    let command = step.command;
    let named = options.values(&["--config-file"]).pop().map(PathBuf::from);
    if let Some(file) = named.or_else(|| command.path_variable("UV_CONFIG_FILE")) {
        step.set("UV_CONFIG_FILE", &file);
        return vec![file];
    }
    if options.has(&["--no-config"]) || command.variable("UV_NO_CONFIG").is_some() {
        return Vec::new();
    }
    let user = command.config_home().join("uv/uv.toml");
    if user.is_file() {
        step.set("XDG_CONFIG_HOME", command.config_home());
        // uv and git look for more of their files there, and do without them.
        step.install.runtime.quiet.push(command.config_home());
        step.set("GIT_CONFIG_GLOBAL", "/dev/null");
    }
    vec![user, "/etc/xdg/uv/uv.toml".into(), "/etc/uv/uv.toml".into()]
}

/// Each index in a settings file, and whether it replaces the default one.
fn indexes(settings: &DocumentMut) -> Vec<(String, bool)> {
    let items = |key: &str| {
        let list = settings.get(key);
        (0..).map_while(move |position: usize| list?.get(position))
    };
    let text = |item: &Item| item.as_str().map(str::to_owned);
    let mut found = Vec::new();
    found.extend(settings.get("index-url").and_then(text).map(|url| (url, true)));
    let others = items("extra-index-url").chain(items("find-links"));
    found.extend(others.filter_map(text).map(|url| (url, false)));
    for index in items("index") {
        let is_main = index.get("default").and_then(Item::as_bool) == Some(true);
        found.extend(index.get("url").and_then(text).map(|url| (url, is_main)));
    }
    found
}
