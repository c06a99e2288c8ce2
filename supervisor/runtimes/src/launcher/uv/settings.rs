//! Gives an installation the user's uv settings, indexes and Python.

use std::ffi::OsString;
use std::path::PathBuf;

use mcpbox_mask::secrets::is_secret_name;
use toml_edit::{DocumentMut, Item};

use super::super::super::command::Command;
use super::super::super::{Error, files, lookup};
use super::super::options::Options;
use super::super::step::Step;
use super::super::without_credentials;

const DEFAULT_INDEX: [&str; 2] = ["https://pypi.org", "https://files.pythonhosted.org"];
/// Where uv fetches a Python when none of the installed ones will do.
const PYTHON_SOURCES: [&str; 3] = [
    "https://releases.astral.sh",
    "https://github.com",
    "https://release-assets.githubusercontent.com",
];
const MAIN_INDEX_VARIABLES: [&str; 2] = ["UV_DEFAULT_INDEX", "UV_INDEX_URL"];
const SOURCE_VARIABLES: [&str; 6] = [
    "UV_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_CONSTRAINT",
    "UV_OVERRIDE",
    "UV_BUILD_CONSTRAINT",
];

/// Returns whether the settings hold a login, which only a step with credentials gets.
pub fn pass(options: &Options, step: &mut Step) -> Result<bool, Error> {
    let (command, has_credentials) = (step.command, step.stage.has_credentials());
    let has_login = |text: &str| without_credentials(text) != text;
    let mut has_logins = false;
    for (name, value) in variables(command) {
        let is_login = is_secret_name(name) || name.ends_with("_USERNAME");
        has_logins |= is_login || has_login(value);
        if has_credentials || !is_login {
            step.set(name, step.fit(value));
        }
    }
    let mut has_own_index = options.has(&["--default-index", "-i", "--index-url", "--no-index"]);
    for name in MAIN_INDEX_VARIABLES.iter().chain(&SOURCE_VARIABLES) {
        let Some(list) = command.text_variable(name) else { continue };
        has_own_index |= MAIN_INDEX_VARIABLES.contains(name);
        list.split([' ', ',']).for_each(|source| reach_index(source, step));
    }
    for (variable, file) in settings_files(options, command) {
        let text = files::text(&file).unwrap_or_default();
        let settings: DocumentMut = text.parse().unwrap_or_default();
        for (index, is_main) in indexes(&settings) {
            has_own_index |= is_main;
            reach_index(&index, step);
        }
        // uv reads this file itself, so it cannot be kept from a proxy that is named here.
        for url in ["http-proxy", "https-proxy"].iter().filter_map(|it| settings.get(it)?.as_str())
        {
            step.reach(&if url.contains("://") { url.into() } else { format!("http://{url}") });
        }
        has_logins |= has_login(&text);
        pass_file(variable, file, &text, step)?;
    }
    if !has_own_index {
        reach_index(DEFAULT_INDEX[0], step);
    }
    let netrc = command.path_variable("NETRC").unwrap_or_else(|| command.home.join(".netrc"));
    let logins = files::text(&netrc).unwrap_or_default();
    let hosts = &step.install.registries;
    let is_for_index = |word| word == "default" || hosts.iter().any(|(host, _)| host == word);
    let netrc = logins.split_whitespace().any(is_for_index).then_some(netrc);
    let files = [("NETRC", netrc), ("SSL_CLIENT_CERT", command.path_variable("SSL_CLIENT_CERT"))];
    for (variable, file) in files.into_iter().filter_map(|(name, file)| Some((name, file?))) {
        has_logins = true;
        if has_credentials {
            step.set(variable, &file);
            step.install.runtime.read.push(file);
        }
    }
    Ok(has_logins)
}

fn pass_file(variable: &str, mut file: PathBuf, text: &str, step: &mut Step) -> Result<(), Error> {
    let fitted = step.fit(text);
    if fitted != text {
        file = step.tmp.join(variable).join("uv/uv.toml");
        step.write(&file, &fitted)?;
    }
    match file.ancestors().nth(2).filter(|_| variable != "UV_CONFIG_FILE") {
        None => step.set(variable, &file),
        Some(folder) => {
            step.set(variable, folder);
            // uv and git look for more of their files there, and do without them.
            step.install.runtime.quiet.extend((folder != "/etc").then(|| folder.to_owned()));
            step.set("GIT_CONFIG_GLOBAL", "/dev/null");
        }
    }
    step.install.runtime.read.push(file);
    Ok(())
}

fn variables(command: &Command) -> impl Iterator<Item = (&str, &str)> {
    let all = command.env.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
    all.filter(|(name, _)| name.starts_with("UV_") && !name.starts_with("UV_PUBLISH_"))
}

/// Changes when the settings do.
pub fn texts(options: &Options, command: &Command) -> Vec<OsString> {
    let files = settings_files(options, command).into_iter().filter_map(|(_, it)| files::text(&it));
    let variables = variables(command).map(|(name, value)| format!("{name}={value}"));
    files.chain(variables).map(OsString::from).collect()
}

pub fn data_home(command: &Command) -> PathBuf {
    command.path_variable("XDG_DATA_HOME").unwrap_or_else(|| command.home.join(".local/share"))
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

pub fn may_download_python(options: &Options, command: &Command) -> bool {
    !options.has(&["--no-python-downloads", "--no-managed-python"])
        && !matches!(command.text_variable("UV_PYTHON_DOWNLOADS"), Some("never" | "manual"))
}

/// Lets the step reach the user's mirrors of the Python downloads, or else the usual hosts.
pub fn reach_pythons(options: &Options, step: &mut Step) {
    let command = step.command;
    let in_file = |(_, file): (&str, PathBuf)| {
        Some(files::toml(&file)?.get("python-install-mirror")?.as_str()?.to_owned())
    };
    let mut mirrors =
        Vec::from_iter(settings_files(options, command).into_iter().filter_map(in_file));
    mirrors.extend(command.text_variable("UV_PYTHON_INSTALL_MIRROR").map(Into::into));
    match &mirrors[..] {
        [] => PYTHON_SOURCES.iter().for_each(|source| step.reach(source)),
        _ => mirrors.iter().for_each(|mirror| step.reach(mirror)),
    }
}

/// The newest matching Python that uv has installed for the user.
fn managed_python(version: &[u64], command: &Command) -> Option<PathBuf> {
    let folder = command.path_variable("UV_PYTHON_INSTALL_DIR");
    (files::entries(&folder.unwrap_or_else(|| data_home(command).join("uv/python"))).into_iter())
        .map(|(path, _)| (files::version_numbers(files::name(&path)), path.join("bin/python3")))
        .filter(|(numbers, python)| numbers.starts_with(version) && python.is_file())
        .max()
        .map(|(_, python)| python)
}

/// Each with the variable that leads uv to it. As with uvx, a project's settings do not count.
fn settings_files(options: &Options, command: &Command) -> Vec<(&'static str, PathBuf)> {
    let named = options.values(&["--config-file"]).pop().map(PathBuf::from);
    if let Some(file) = named.or_else(|| command.path_variable("UV_CONFIG_FILE")) {
        return vec![("UV_CONFIG_FILE", file)];
    }
    if options.has(&["--no-config"]) || command.variable("UV_NO_CONFIG").is_some() {
        return Vec::new();
    }
    let mut system = command.path_list("XDG_CONFIG_DIRS");
    system.extend(system.is_empty().then(|| "/etc/xdg".into()));
    system.push("/etc".into());
    let first = |(variable, folders): (_, Vec<PathBuf>)| {
        Some((variable, folders.iter().map(|it| it.join("uv/uv.toml")).find(|it| it.is_file())?))
    };
    let places = [("XDG_CONFIG_HOME", vec![command.config_home()]), ("XDG_CONFIG_DIRS", system)];
    places.into_iter().filter_map(first).collect()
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
