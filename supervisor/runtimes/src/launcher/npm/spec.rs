//! A package as npx is asked for it.

use std::path::{Path, PathBuf};

use mcpbox_package::{name_and_version, npm_satisfies};
use serde_json::Value;

use super::super::super::command::Command;
use super::super::super::files;
use super::super::super::identity::Source;
use super::super::step::Step;
use super::super::without_credentials;

const GIT_HOSTS: [(&str, &str); 3] =
    [("github:", "github.com"), ("gitlab:", "gitlab.com"), ("bitbucket:", "bitbucket.org")];

#[derive(Debug, PartialEq)]
pub enum Spec {
    Registry {
        name: String,
        version: Option<String>,
    },
    Path(PathBuf),
    /// A URL or a git repository.
    Remote(String),
}

impl Spec {
    pub fn parse(text: &str, command: &Command) -> Self {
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

    pub fn text(&self) -> String {
        match self {
            Self::Registry { name, version: Some(version) } => format!("{name}@{version}"),
            Self::Registry { name: text, version: None } | Self::Remote(text) => text.clone(),
            Self::Path(path) => path.to_string_lossy().into_owned(),
        }
    }

    pub fn source(&self) -> Source {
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

    /// The manifest of an installed copy that will do. A tag asks the registry.
    pub fn satisfied_in(&self, modules: &Path) -> Option<Value> {
        let Self::Registry { name, version } = self else { return None };
        let manifest = files::json(&modules.join(name).join("package.json"))?;
        let installed = manifest["version"].as_str().unwrap_or_default();
        version.as_ref().is_none_or(|range| npm_satisfies(installed, range)).then_some(manifest)
    }

    pub fn allow_source(&self, step: &mut Step) {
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

pub fn is_archive(spec: &str) -> bool {
    [".tgz", ".tar.gz", ".tar"].iter().any(|end| spec.ends_with(end))
}

/// The version, if it names exactly one.
pub fn exact(version: &str) -> Option<&str> {
    let version = version.trim_start_matches(['=', 'v']);
    let numbers: Vec<_> = version.split(['-', '+']).next()?.split('.').collect();
    let is_exact = numbers.len() == 3 && numbers.iter().all(|part| part.parse::<u64>().is_ok());
    (is_exact && !version.contains(' ')).then_some(version)
}
