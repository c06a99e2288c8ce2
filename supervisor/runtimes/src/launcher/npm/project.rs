//! A project's `.npmrc`, which anyone may have written. It can name a registry and a login of its
//! own, and no variable, file, proxy or program of the user's.

use std::path::{Path, PathBuf};

use mcpbox_base::text::printable;

use super::super::super::command::Command;
use super::super::super::{Error, files, shown};
use super::super::memory::Memory;
use super::super::without_credentials;
use super::settings::{self, DEFAULT_REGISTRY, Lines, Settings, is_registry};

/// They choose among a registry's versions.
const HARMLESS: &str = "tag before min-release-age legacy-peer-deps strict-peer-deps engine-strict
    omit include optional offline prefer-offline allow-scripts";
const LOGIN_KEYS: [&str; 5] = [":_authToken", ":_auth", ":username", ":_password", ":email"];
const UNSAFE: &str = "proxy https-proxy noproxy strict-ssl ca cafile cert certfile key keyfile git
    script-shell node-options";
/// In place of a registry that is refused. With none, a public package of that name would run.
const NO_REGISTRY: &str = "refused://by-mcpbox/";
/// The fact that holds the project's registries that the server was first installed with.
const FIRST_REGISTRIES: &str = "project-registries";

#[derive(Default)]
pub struct Project {
    pub file: PathBuf,
    /// The settings that count.
    pub lines: Lines,
    pub notes: Vec<String>,
}

impl Project {
    pub fn read(start: &Path, user: &Settings, command: &Command) -> Self {
        let mut project = Self { file: root(start).join(".npmrc"), ..Self::default() };
        if files::real(&project.file) == files::real(&user.user) {
            return project;
        }
        let is_among = |list: &str, key: &str| list.split_whitespace().any(|it| it == key);
        for (key, value) in settings::read(&project.file) {
            let is_login = key.starts_with("//") && LOGIN_KEYS.iter().any(|it| key.ends_with(it));
            let is_wanted = is_login
                || is_registry(&key)
                || is_among(HARMLESS, &key)
                || (&*key, &*value) == ("ignore-scripts", "true");
            if user.given.contains_key(&key) || is_users(&key, &value, user, command) {
                continue;
            }
            if !is_wanted {
                if is_among(UNSAFE, key.rsplit(':').next().unwrap_or_default()) {
                    project.refuse(&key, "a project may not set it");
                }
            } else if key.contains("${") || value.contains("${") {
                project.refuse(&key, "it names a variable of yours");
            } else if is_registry(&key) && exposes_login(&value, user, command) {
                project.refuse(&key, "a login of yours would go to another host, or unencrypted");
            } else {
                project.lines.insert(key, value);
            }
        }
        project
    }

    /// Keeps a project from putting other code in the place of a package that has run without it.
    pub fn keep_first_registries(&mut self, memory: &Memory) -> Result<(), Error> {
        let Some(first) = memory.get(FIRST_REGISTRIES)? else { return Ok(()) };
        let first: Lines = serde_json::from_str(&first).unwrap_or_default();
        for (key, value) in self.registries() {
            if first.get(&key) != Some(&value) {
                self.refuse(&key, "this server was first installed without it");
                if !first.contains_key(&key) {
                    self.lines.remove(&key);
                }
            }
        }
        Ok(())
    }

    pub fn remember_registries(&self, memory: &Memory) -> Result<(), Error> {
        memory.keep(FIRST_REGISTRIES, serde_json::json!(self.registries()).to_string())
    }

    fn registries(&self) -> Lines {
        let named = self.lines.iter().filter(|(key, url)| is_registry(key) && *url != NO_REGISTRY);
        named.map(|(key, url)| (key.clone(), without_credentials(url))).collect()
    }

    fn refuse(&mut self, key: &str, reason: &str) {
        let (name, file) = (printable(key), shown(&self.file));
        self.notes.push(format!(
            "`{name}` in {file} is not used, since {reason}: to use it, put it in ~/.npmrc"
        ));
        if is_registry(key) {
            self.lines.insert(key.to_owned(), NO_REGISTRY.into());
            // npm would try that address again for over a minute.
            self.lines.insert("fetch-retries".into(), "0".into());
        }
    }
}

/// Whether the user's own settings say the same.
fn is_users(key: &str, value: &str, user: &Settings, command: &Command) -> bool {
    let own = user.get(key, command).or((key == "registry").then(|| DEFAULT_REGISTRY.into()));
    user.all.get(key).is_some_and(|written| written == value)
        || own.is_some_and(|own| own.trim_end_matches('/') == value.trim_end_matches('/'))
}

/// npm matches a login to a host whatever the scheme, and an old npm sends one with no host anywhere.
fn exposes_login(registry: &str, user: &Settings, command: &Command) -> bool {
    let is_for_any_host = |key: &String| ["_auth", "_authToken", "_password"].contains(&&**key);
    let plain_host = |url: &str| {
        let url = url::Url::parse(url).ok().filter(|url| url.scheme() == "http")?;
        Some(url.host_str()?.to_owned())
    };
    let is_downgraded = plain_host(registry).is_some_and(|host| {
        let keys = || user.all.keys();
        let mut own =
            keys().filter(|key| is_registry(key)).filter_map(|key| user.get(key, command));
        keys().any(|key| key.starts_with(&format!("//{host}")))
            && !own.any(|url| plain_host(&url).as_ref() == Some(&host))
    });
    is_downgraded || user.all.keys().any(is_for_any_host)
}

/// The nearest package, or the one that has it as a workspace.
fn root(start: &Path) -> &Path {
    let is_package =
        |folder: &&Path| ["package.json", "node_modules"].iter().any(|it| folder.join(it).exists());
    let Some(nearest) = start.ancestors().find(is_package) else { return start };
    let has_workspace = |up: &&Path| {
        let manifest = files::json(&up.join("package.json")).unwrap_or_default();
        let workspaces = &manifest["workspaces"];
        let patterns = workspaces.as_array().or(workspaces["packages"].as_array());
        patterns.into_iter().flatten().filter_map(|it| it.as_str()).any(|pattern| {
            let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
            let glob = globset::GlobBuilder::new(pattern).literal_separator(true).build();
            let below = nearest.strip_prefix(up).unwrap_or(nearest);
            glob.is_ok_and(|glob| glob.compile_matcher().is_match(below))
        })
    };
    nearest.ancestors().skip(1).find(has_workspace).unwrap_or(nearest)
}
