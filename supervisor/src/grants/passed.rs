//! What an entry hands its server: variables, arguments, and the `.env` files that it loads by name.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use mcpbox_base::file;
use mcpbox_mask::secrets::{is_secret_name, looks_random};
use mcpbox_mask::{could_be_a_word, secret_arguments, secret_values};
use mcpbox_policy::builtin::provider_hosts;
use mcpbox_policy::{Grant, PathSpec};
use mcpbox_runtimes::is_env_file;
use mcpbox_sandbox::paths;

use super::{Context, environment};
use crate::clients::install::assignments;

const MAX_FILE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Passed {
    /// By name. An option's is in capitals, without its dashes in front, and a bare word has none.
    pub values: Vec<(String, String)>,
    /// Those that it gets from mcpbox, and not from a file. An option has only its first here.
    pub handed: Vec<(String, String)>,
    pub env_files: Vec<PathBuf>,
    /// Those in the files.
    pub loaded: Vec<(String, String)>,
    /// The name of one that is a key or a password.
    pub key: Option<String>,
    /// The name of one that is not plainly harmless.
    pub secret: Option<String>,
}

impl Passed {
    pub fn of(context: Context<'_>) -> Self {
        // Before a package is installed, its own arguments cannot be told from its launcher's.
        let argv = &context.runtime.argv;
        let command = if argv.is_empty() { &context.invocation.command } else { argv };
        let env_files = env_files(context);
        let text = |text: OsString| text.to_string_lossy().into_owned();
        let mut values: Vec<_> = environment::of_policy(context)
            .into_iter()
            .chain(context.runtime.given.clone())
            .map(|(name, value)| (text(name), text(value)))
            .collect();
        let texts = env_files.iter().filter_map(|path| file::read(path, MAX_FILE_BYTES).ok());
        let loaded = texts.flat_map(|text| assignments(&text));
        let loaded = Vec::from_iter(loaded.map(|(name, value)| (name, value.unwrap_or_default())));
        let mut handed = values.clone();
        values.extend(loaded.clone());
        let named = |(name, _): &(String, String)| name.clone();
        let mut key = values.iter().find(|(name, value)| is_key(name, value)).map(named);
        let secret = values.iter().find(|(_, value)| !is_plainly_harmless(value)).map(named);

        let options = options(&words(command.get(1..).unwrap_or_default()));
        let is_random =
            |(_, value): &&(String, String)| looks_random(value) && !value.contains('/');
        let is_given = |(name, value): &&(String, String)| {
            provider_hosts(name).next().is_some() && !value.is_empty()
        };
        let has_key = !secret_arguments(&context.invocation.command).is_empty()
            || options.iter().any(|it| is_random(&it) || is_given(&it));
        key = key.or(has_key.then(|| "a key on its command line".into()));
        let firsts = options.chunk_by(|a, b| a.0 == b.0 && !a.0.is_empty());
        handed.extend(firsts.map(|values| values[0].clone()));
        values.extend(options);
        Self { values, handed, loaded, env_files, secret: key.clone().or(secret), key }
    }
}

pub fn is_key(name: &str, value: &str) -> bool {
    let is_switch = ["", "0", "1", "true", "false", "yes", "no", "on", "off", "none"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word));
    let is_path = value.starts_with(['/', '~']) && Path::new(value).exists();
    let is_named = is_secret_name(name) || provider_hosts(name).next().is_some();
    (is_named && !is_switch && !is_path)
        || (looks_random(value) && !is_path)
        || !secret_values(&[(name.into(), value.into())].into()).is_empty()
}

/// A word, a number, a path or an address, or a list of those.
pub fn is_plainly_harmless(value: &str) -> bool {
    let is_word = |part: &str| could_be_a_word(part) || part.len() <= 5;
    let is_path = |item: &str| {
        item.starts_with(['/', '~', '.']) && Path::new(item).parent().is_some_and(Path::exists)
    };
    value
        .split([',', ' '])
        .all(|item| is_path(item) || item.split([':', '/', '.', '-', '_', '[', ']']).all(is_word))
}

/// A shell's line counts as its words.
fn words(command: &[OsString]) -> Vec<String> {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let is_line = |at: usize| at > 0 && matches!(&*words[at - 1], "-c" | "-lc");
    let split = |at: usize| is_line(at).then(|| shlex::split(&words[at])).flatten();
    (0..words.len()).flat_map(|at| split(at).unwrap_or_else(|| vec![words[at].clone()])).collect()
}

pub fn option_name(option: &str) -> String {
    option.trim_start_matches('-').replace('-', "_").to_ascii_uppercase()
}

/// Each value with the option before it. An option may take several.
fn options(words: &[String]) -> Vec<(String, String)> {
    let (mut found, mut last) = (Vec::new(), String::new());
    for word in words {
        match word.split_once('=') {
            Some((option, value)) if word.starts_with('-') => {
                found.push((option_name(option), value.into()));
                last.clear();
            }
            None if word.starts_with('-') => last = option_name(word),
            _ => found.push((last.clone(), word.clone())),
        }
    }
    found
}

/// Those that the command line or its shell script names, and its own that the user has allowed.
fn env_files(context: Context<'_>) -> Vec<PathBuf> {
    let Context { invocation, runtime, .. } = context;
    let mut named: Vec<_> =
        words(&invocation.command).into_iter().map(|word| (word, runtime.cwd.clone())).collect();
    for script in invocation.command.iter().take(2).map(|word| invocation.cwd.join(word)) {
        let is_script = |text: &String| {
            let first = text.lines().next().unwrap_or_default();
            first.starts_with("#!") && first.contains("sh")
                || script.extension() == Some(OsStr::new("sh"))
        };
        let is_small = script.metadata().is_ok_and(|it| it.is_file() && it.len() < 64 << 10);
        let text = is_small.then(|| file::read(&script, MAX_FILE_BYTES).ok()).flatten();
        let (text, folder) =
            (text.filter(is_script).unwrap_or_default(), script.parent().unwrap_or(&script));
        for word in text.lines().filter_map(shlex::split).flatten() {
            // As in "$(dirname "$0")/.env" and "$DIR/.env".
            let beside =
                word.rsplit_once('/').filter(|_| word.contains('$')).map(|(_, name)| name.into());
            named.extend(beside.is_none().then(|| (word.clone(), runtime.cwd.clone())));
            named.push((beside.unwrap_or(word), folder.into()));
        }
    }
    let mut files = Vec::new();
    for (word, base) in named {
        let word = word.rsplit('=').next().unwrap_or_default().trim_end_matches([';', ')']);
        let path = super::arguments::path(word, &invocation.home).map(|path| base.join(path));
        if is_env_file(word.as_ref()) {
            // A link could lead the grant to any other file.
            let path = path.and_then(|path| paths::resolve_from(&base, &path, false));
            files.extend(
                path.filter(|path| path.is_file() && !path.is_symlink() && !files.contains(path)),
            );
        }
    }
    let approved =
        context.policy.sections.iter().filter(|it| it.is_approval).flat_map(|it| &it.read);
    files.extend(approved.filter_map(|grant| match &grant.value {
        Grant::Plain(PathSpec::Path(path)) if is_own_env_file(path, context) => Some(path.clone()),
        _ => None,
    }));
    files
}

/// One that lies with the server's own script, which then loads it as its settings.
pub fn is_own_env_file(path: &Path, context: Context<'_>) -> bool {
    let script = context.identity.file.as_deref().filter(|_| context.identity.package.is_none());
    let holds_script =
        |folder| script.is_some_and(|it| it.ancestors().take(3).any(|it| it == folder));
    is_env_file(path)
        && path.is_file()
        && !path.is_symlink()
        && path.parent().is_some_and(holds_script)
}

#[test]
fn only_words_numbers_paths_and_addresses_are_plainly_harmless() {
    for value in [
        "",
        "true",
        "8080",
        "debug",
        "/tmp",
        "us-east-1",
        "http://localhost:3000/api",
        "repos,issues",
        "en_US.UTF-8",
    ] {
        assert!(is_plainly_harmless(value), "{value}");
    }
    for value in [
        "hunter2!x",
        "x7Qz3Lm9",
        "me@example.com",
        "https://h/?k=abc123",
        "correcthorsebatterystaple",
    ] {
        assert!(!is_plainly_harmless(value), "{value}");
    }
}
