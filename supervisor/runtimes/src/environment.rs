//! The variables that a server starts with, and the certificates that they name.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::command::{Command, join_paths};
use super::switches::is_safety_switch;
use super::{Environment, Private, Runtime, files, git, shown, system};

const PASSED: [&str; 7] = ["LANG", "LANGUAGE", "TERM", "TZ", "USER", "LOGNAME", "NO_COLOR"];
/// They change how an interpreter behaves, and name no secret.
const TUNING: [&str; 11] = [
    "JAVA_HOME",
    "DOTNET_ROOT",
    "GEM_HOME",
    "GEM_PATH",
    "PYTHONHASHSEED",
    "PYTHONUNBUFFERED",
    "PYTHONIOENCODING",
    "PYTHONUTF8",
    "NODE_ENV",
    "NODE_NO_WARNINGS",
    "NODE_USE_SYSTEM_CA",
];
/// The variables that name a file of certificates to trust.
pub const CERTIFICATE_FILES: [&str; 9] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "AWS_CA_BUNDLE",
    "NIX_SSL_CERT_FILE",
    "DENO_CERT",
    "HTTPLIB2_CA_CERTS",
];

/// All that a server gets, but `PATH`.
pub fn add_all(command: &Command, private: &Private, runtime: &mut Runtime) {
    runtime.env = base(command, &private.home, &private.tmp);
    let switches = command.env.iter().filter(|(name, value)| {
        name.to_str().zip(value.to_str()).is_some_and(|(name, value)| is_safety_switch(name, value))
    });
    runtime.env.extend(switches.map(|(name, value)| (name.clone(), value.clone())));
    // A definition that is built from a set would otherwise change at each start.
    runtime.env.entry("PYTHONHASHSEED".into()).or_insert_with(|| "0".into());
    runtime.env.extend(command.loaded.clone());
    let is_for_runtime = |name: &OsStr| {
        name.as_bytes().starts_with(b"npm_") || name == "NODE_OPTIONS" || name == "PATH"
    };
    let given =
        command.assigned.iter().chain(&command.loaded).filter(|(name, _)| !is_for_runtime(name));
    runtime.given = given.map(|(name, value)| (name.clone(), value.clone())).collect();
    runtime.steering.clone_from(&command.steering);
    add_certificates(command, runtime);
    git::Settings::of(command).apply(command, &private.home, runtime);
}

/// What an installer gets too, but `PATH` and the certificates.
pub fn base(command: &Command, home: &Path, tmp: &Path) -> Environment {
    let is_passed = |name: &OsStr| {
        name.as_bytes().starts_with(b"LC_")
            || PASSED.iter().chain(&TUNING).any(|safe| name == *safe)
    };
    let mut env = command.env.clone();
    env.retain(|name, _| is_passed(name));
    let folders = [
        ("HOME", home.to_owned()),
        ("XDG_CONFIG_HOME", home.join(".config")),
        ("XDG_CACHE_HOME", home.join(".cache")),
        ("XDG_DATA_HOME", home.join(".local/share")),
        ("XDG_STATE_HOME", home.join(".local/state")),
        ("XDG_RUNTIME_DIR", tmp.to_owned()),
        ("TMPDIR", tmp.to_owned()),
    ];
    env.extend(folders.map(|(name, folder)| (name.into(), folder.into())));
    // Code is read-only, so each attempt to cache bytecode beside it would be a denial.
    env.insert("PYTHONDONTWRITEBYTECODE".into(), "1".into());
    env.extend(command.assigned.clone());
    env
}

pub fn add_certificates(command: &Command, runtime: &mut Runtime) {
    for name in CERTIFICATE_FILES {
        let Some(file) = command.path_variable(name) else { continue };
        if grant_certificates(&file, runtime) {
            runtime.env.insert(name.into(), file.into());
        } else if file.exists() {
            runtime.notes.push(format!(
                "{name} is withheld: {} must hold certificates and no private key",
                shown(&file)
            ));
        }
    }
    let folders = command.path_list("SSL_CERT_DIR");
    for folder in folders.iter().filter_map(|folder| files::real(folder)) {
        if !system::covers(&folder) {
            for (file, _) in files::entries(&folder) {
                grant_certificates(&file, runtime);
            }
            runtime.list.push(folder);
        }
    }
    if !folders.is_empty() {
        runtime.env.insert("SSL_CERT_DIR".into(), join_paths(folders));
    }
}

/// Grants a file if it holds certificates and no private key.
pub fn grant_certificates(file: &Path, runtime: &mut Runtime) -> bool {
    let Some(file) = files::real(file) else { return false };
    if system::covers(&file) {
        return true;
    }
    let bytes = files::head(&file, 16 << 20).unwrap_or_default();
    let holds = |text: &str| memchr::memmem::find(&bytes, text.as_bytes()).is_some();
    let is_public = holds("CERTIFICATE-----") && !holds("PRIVATE KEY-----");
    if is_public {
        runtime.read.push(file);
    }
    is_public
}
