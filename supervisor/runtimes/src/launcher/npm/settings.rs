//! The user's npm settings.
//!
//! When it downloads, npm reads their files itself. They are read here to learn what that takes
//! (hosts, variables and certificates), and to give the steps that run code a copy with no login.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};

use mcpbox_base::variables;
use mcpbox_mask::secrets::is_secret_name;

use super::super::super::command::Command;
use super::super::super::{files, lookup};
use super::super::options::Options;

pub const DEFAULT_REGISTRY: &str = "https://registry.npmjs.org/";

/// Values are as they were written, with `${NAME}` in them.
pub type Lines = BTreeMap<String, String>;

pub struct Settings {
    pub built_in: Option<PathBuf>,
    pub global: PathBuf,
    pub user: PathBuf,
    /// Where `npm install --global` puts packages.
    pub prefix: PathBuf,
    /// From variables and options, which beat a project's file.
    pub given: Lines,
    /// Those, over what the three files hold.
    pub all: Lines,
}

impl Settings {
    /// `global` is where npm has said that its global file is.
    pub fn of(command: &Command, options: &Options, global: Option<&str>) -> Self {
        let mut given: Lines = command.env.iter().filter_map(setting_of_variable).collect();
        given.extend(options.0.iter().map(setting_of_option));
        let npm = files::real(&program(command));
        let built_in = npm.and_then(|npm| Some(npm.parent()?.parent()?.join("npmrc")));
        let mut all = built_in.as_deref().map(read).unwrap_or_default();
        let path = |layers: &[&Lines], key: &str| {
            let value = layers.iter().find_map(|layer| layer.get(key))?;
            Some(command.absolute(expanded(value, |name| command.text_variable(name))))
        };
        let user = path(&[&given, &all], "userconfig").unwrap_or(command.home.join(".npmrc"));
        let of_user = read(&user);
        let prefix = |all: &Lines| {
            path(&[&given, &of_user, all], "prefix").unwrap_or_else(|| default_prefix(command))
        };
        let global = (global.map(PathBuf::from))
            .or_else(|| path(&[&given, &of_user, &all], "globalconfig"))
            .unwrap_or_else(|| prefix(&all).join("etc/npmrc"));
        all.extend(read(&global));
        let prefix = prefix(&all);
        all.extend(of_user);
        all.extend(given.clone());
        Self { built_in, global, user, prefix, given, all }
    }

    pub fn get(&self, key: &str, command: &Command) -> Option<String> {
        Some(expanded(self.all.get(key)?, |name| command.text_variable(name)))
    }
}

/// The npm that belongs to the command's npx.
pub fn program(command: &Command) -> PathBuf {
    let launcher = command.words.first().and_then(|word| lookup::find(word, command).ok());
    let beside = launcher.map(|it| it.with_file_name("npm")).filter(|npm| npm.is_file());
    beside.or_else(|| lookup::find("npm".as_ref(), command).ok()).unwrap_or_else(|| "npm".into())
}

fn default_prefix(command: &Command) -> PathBuf {
    let of_node = || {
        let node = files::real(&lookup::find("node".as_ref(), command).ok()?)?;
        Some(node.parent()?.parent()?.to_owned())
    };
    command.path_variable("PREFIX").or_else(of_node).unwrap_or_else(|| "/usr/local".into())
}

pub fn is_registry(key: &str) -> bool {
    key == "registry" || key.starts_with('@') && key.ends_with(":registry")
}

pub fn is_credential(key: &str) -> bool {
    key.starts_with(['/', '_'])
        || ["key", "cert", "otp"].contains(&key)
        || is_secret_name(key) && !is_registry(key)
}

pub fn setting_of_variable(
    (name, value): (&std::ffi::OsString, &std::ffi::OsString),
) -> Option<(String, String)> {
    let (prefix, key) = name.to_str()?.split_at_checked("npm_config_".len())?;
    let key = match key.split_at_checked(1)? {
        ("/", _) => key.to_owned(),
        (first, rest) => format!("{first}{}", rest.replace('_', "-")).to_lowercase(),
    };
    let value = value.to_str().filter(|value| !value.is_empty())?;
    prefix.eq_ignore_ascii_case("npm_config_").then(|| (key, value.to_owned()))
}

pub fn setting_of_option((name, value): &(String, Option<String>)) -> (String, String) {
    let name = name.trim_start_matches('-');
    match (name.strip_prefix("no-"), value) {
        (Some(name), None) => (name.to_owned(), "false".to_owned()),
        _ => (name.to_owned(), value.clone().unwrap_or_else(|| "true".into())),
    }
}

pub fn read(file: &Path) -> Lines {
    let mut settings = Lines::new();
    let text = files::text(file).unwrap_or_default();
    // What follows a section's heading is no setting.
    for line in text.lines().map(str::trim).take_while(|line| !line.starts_with('[')) {
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        let (key, value) = line.split_once('=').unwrap_or((line, "true"));
        let (key, value) = (unquoted(key), unquoted(value));
        match key.strip_suffix("[]") {
            // As in npm's variables, an empty line separates a list's items.
            Some(key) => {
                let list = settings.entry(key.to_owned()).or_default();
                *list = if list.is_empty() { value } else { format!("{list}\n\n{value}") };
            }
            None => drop(settings.insert(key, value)),
        }
    }
    settings
}

/// The text of a file from which npm reads these settings.
pub fn written(settings: &Lines) -> String {
    let line = |key: &str, value: &str| format!("{key}={}\n", serde_json::Value::from(value));
    let lines = |(key, value): (&String, &String)| match value.contains("\n\n") {
        true => value.split("\n\n").map(|item| line(&format!("{key}[]"), item)).collect(),
        false => line(key, value),
    };
    settings.iter().filter(|(key, _)| !key.contains(['\n', '\r', '='])).map(lines).collect()
}

fn unquoted(text: &str) -> String {
    let text = text.trim();
    let single = text.strip_prefix('\'').and_then(|text| text.strip_suffix('\''));
    let plain = || single.or(text.split([';', '#']).next()).unwrap_or_default().trim().to_owned();
    serde_json::from_str(text).unwrap_or_else(|_| plain())
}

/// The names in each `${NAME}` and `${NAME?}`.
pub fn variables_in(text: &str) -> impl Iterator<Item = &str> {
    variables::references(text).map(|name| name.trim_end_matches('?'))
}

pub fn expanded<'a>(text: &str, value_of: impl Fn(&str) -> Option<&'a str>) -> String {
    let value = |name: &str| value_of(name.trim_end_matches('?')).unwrap_or_default().to_owned();
    let Ok(text) = variables::substitute(text, |name| Ok::<_, Infallible>(value(name)));
    text
}
