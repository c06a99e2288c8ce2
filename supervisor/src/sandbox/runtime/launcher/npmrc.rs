//! Hands the user's npm settings to an installation through its environment, so that no copy of a
//! credential is written.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::super::command::Command;
use super::super::{Runtime, environment, files, lookup, shown};
use super::options::Options;
use super::{Step, is_exposed, without_credentials};
use crate::secrets::is_secret_name;

const DEFAULT_REGISTRY: &str = "https://registry.npmjs.org/";
/// They would move the installation, or change its layout.
const DROPPED: &str = "prefix cache tmp userconfig globalconfig global location logs-dir save
    package-lock package-lock-only dry-run bin-links install-strategy workspace workspaces
    local-prefix global-prefix call package yes user-agent node-gyp init-module";

type Settings = BTreeMap<String, String>;

/// Where `npm install --global` puts packages.
pub fn global_prefix(command: &Command) -> Option<PathBuf> {
    let own = from_environment(command);
    let prefix =
        own.get("prefix").cloned().or_else(|| user_settings(&own, command).remove("prefix"));
    prefix.map(|prefix| command.absolute(prefix)).or_else(|| {
        let node = files::real(&lookup::find("node".as_ref(), command).ok()?)?;
        Some(node.parent()?.parent()?.to_owned())
    })
}

/// Where npm keeps its downloads, and npx its installations.
pub fn cache(command: &Command) -> PathBuf {
    let own = from_environment(command);
    let cache = own.get("cache").cloned().or_else(|| user_settings(&own, command).remove("cache"));
    command.absolute(cache.as_deref().unwrap_or("~/.npm"))
}

pub fn pass_settings(options: &Options, args: &[OsString], step: &mut Step) {
    let command = step.command;
    let mut own = from_environment(command);
    own.extend(options.0.iter().map(|(name, value)| {
        let name = name.trim_start_matches('-');
        match (name.strip_prefix("no-"), value) {
            (Some(name), None) => (name.to_owned(), "false".to_owned()),
            _ => (name.to_owned(), value.clone().unwrap_or_else(|| "true".into())),
        }
    }));
    let global = (own.get("globalconfig").map(|file| command.absolute(file)))
        .or_else(|| Some(global_prefix(command)?.join("etc/npmrc")));
    let mut settings = read(Path::new("/etc/npmrc"), command);
    settings.extend(global.map(|file| read(&file, command)).unwrap_or_default());
    settings.extend(user_settings(&own, command));
    settings.extend(project_settings(args, step));
    settings.extend(own);
    settings.retain(|key, _| !DROPPED.split_whitespace().any(|dropped| dropped == key));
    take_proxy(&mut settings, step);
    step.reach(settings.get("registry").map_or(DEFAULT_REGISTRY, String::as_str));
    for (key, mut value) in settings {
        if key.ends_with(":registry") && value.starts_with("http") {
            step.reach(&value);
        } else if key.ends_with("file") {
            let file = command.absolute(&value);
            if key.ends_with(":keyfile") || key.ends_with(":certfile") {
                step.install.runtime.read.extend(Some(file.clone()).filter(|file| file.is_file()));
            } else if key.ends_with("cafile") {
                environment::grant_certificates(&file, &mut step.install.runtime);
            } else {
                continue;
            }
            value = file.to_string_lossy().into_owned();
        }
        if !key.contains(['=', '\0']) && !value.contains('\0') {
            step.set(format!("npm_config_{key}"), value);
        }
    }
}

/// npm prefers its settings to the usual variables, and uses one proxy for both schemes.
fn take_proxy(settings: &mut Settings, step: &mut Step) {
    let mut take =
        |key| settings.remove(key).filter(|value| !["", "false", "null"].contains(&value.as_str()));
    let proxy = &mut step.install.proxy;
    if let Some(url) = take("https-proxy").or(take("proxy")) {
        (proxy.http, proxy.https) = (Some(url.clone()), Some(url));
    }
    if let Some(list) = take("noproxy") {
        proxy.exceptions = Some(list.replace("\n\n", ","));
    }
}

pub fn ignores_scripts(runtime: &Runtime) -> bool {
    runtime.env.get(OsStr::new("npm_config_ignore-scripts")).is_some_and(|value| value == "true")
}

/// Undoes the part of `pass_settings` that lets npm log in.
pub fn remove_credentials(runtime: &mut Runtime) {
    let Runtime { env, read, .. } = runtime;
    env.retain(|name, value| {
        let name = name.to_string_lossy();
        let Some(key) = name.strip_prefix("npm_config_") else { return true };
        if key.starts_with(['/', '_'])
            || ["key", "cert", "otp"].contains(&key)
            || is_secret_name(key)
        {
            read.retain(|file| file != value);
            return false;
        }
        *value = without_credentials(&value.to_string_lossy()).into();
        true
    });
}

fn user_settings(own: &Settings, command: &Command) -> Settings {
    read(&command.absolute(own.get("userconfig").map_or("~/.npmrc", String::as_str)), command)
}

/// A project's file can send any variable to any host, so one that the server may write is skipped.
fn project_settings(args: &[OsString], step: &mut Step) -> Settings {
    let command = step.command;
    let is_root = |folder: &&Path| {
        ["package.json", "node_modules"].iter().any(|mark| folder.join(mark).exists())
    };
    let root = command.cwd.ancestors().find(is_root).unwrap_or(&command.cwd);
    let Some(file) = files::unlinked(root, ".npmrc").filter(|_| root != command.home) else {
        return Settings::new();
    };
    if is_exposed(&file, args, command) {
        step.install.runtime.notes.push(format!(
            "{} is not used, because the server is given that folder: put registry settings in ~/.npmrc",
            shown(&file)
        ));
        return Settings::new();
    }
    let mut settings = read(&file, command);
    settings.retain(|key, _| !key.ends_with(":keyfile") && !key.ends_with(":certfile"));
    settings
}

fn from_environment(command: &Command) -> Settings {
    let setting = |(name, value): (&OsString, &OsString)| {
        let (prefix, key) = name.to_str()?.split_at_checked("npm_config_".len())?;
        let key = match key.split_at_checked(1)? {
            ("/", _) => key.to_owned(),
            (first, rest) => format!("{first}{}", rest.replace('_', "-")).to_lowercase(),
        };
        let value = value.to_str().filter(|value| !value.is_empty())?;
        prefix.eq_ignore_ascii_case("npm_config_").then(|| (key, expanded(value, command)))
    };
    command.env.iter().filter_map(setting).collect()
}

fn read(file: &Path, command: &Command) -> Settings {
    let mut settings = Settings::new();
    for line in files::text(file).unwrap_or_default().lines().map(str::trim) {
        if line.is_empty() || line.starts_with(['#', ';', '[']) {
            continue;
        }
        let (key, value) = line.split_once('=').unwrap_or((line, "true"));
        let (key, value) = (expanded(&unquoted(key), command), expanded(&unquoted(value), command));
        match key.strip_suffix("[]") {
            // In the environment, an empty line separates a list's items.
            Some(key) => {
                let list = settings.entry(key.to_owned()).or_default();
                *list = if list.is_empty() { value } else { format!("{list}\n\n{value}") };
            }
            None => drop(settings.insert(key, value)),
        }
    }
    settings
}

fn unquoted(text: &str) -> String {
    let text = text.trim();
    let single = text.strip_prefix('\'').and_then(|text| text.strip_suffix('\''));
    let plain = || single.or(text.split([';', '#']).next()).unwrap_or_default().trim().to_owned();
    serde_json::from_str(text).unwrap_or_else(|_| plain())
}

/// Replaces `${NAME}` and `${NAME?}`, since the installation does not get those variables.
fn expanded(text: &str, command: &Command) -> String {
    let mut result = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${")
        && let Some((name, after)) = after.split_once('}')
    {
        result.push_str(before);
        result.push_str(command.text_variable(name.trim_end_matches('?')).unwrap_or_default());
        rest = after;
    }
    result + rest
}
