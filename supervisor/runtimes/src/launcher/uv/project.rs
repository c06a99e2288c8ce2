//! What `uv run` would install: a script's own dependencies or its project's, and `--with`.

use std::ffi::OsString;
use std::path::Path;

use toml_edit::{Array, DocumentMut, Item, value};

use super::super::super::command::Command;
use super::super::super::files;
use super::super::options::Options;
use super::{run, split_list};

/// They say what to run, or how to treat the project.
const OF_RUN: [&str; 11] = [
    "-m",
    "--module",
    "-s",
    "--script",
    "--no-project",
    "--frozen",
    "--locked",
    "--no-dev",
    "--active",
    "--no-sync",
    "--no-editable",
];
const NOT_FOLLOWED: [&str; 8] = [
    "--package",
    "--group",
    "--only-group",
    "--all-groups",
    "--all-packages",
    "--all-extras",
    "--with-editable",
    "--with-requirements",
];

pub struct Needs {
    pub requirements: Vec<String>,
    pub terms: Terms,
}

#[derive(Default)]
pub struct Terms {
    python: Option<String>,
    /// The versions in the project's lock file.
    locked: Vec<String>,
}

impl Needs {
    /// `None` if an existing environment will do, or if uv would look for packages elsewhere.
    pub fn of(options: &mut Options, words: &[OsString], command: &Command) -> Option<Self> {
        let with = options.values(&["-w", "--with"]);
        let with = Vec::from_iter(with.iter().flat_map(|list| split_list(list)).map(String::from));
        let script = words.get(1).filter(|_| words[0] == "python").map(|it| command.absolute(it));
        let start = command.absolute(options.values(&["--project"]).pop().unwrap_or_default());
        let root = start.ancestors().find(|up| up.join("pyproject.toml").is_file());
        let root = root.filter(|_| !options.has(&["--no-project"]));
        let has_environment = run::environment(options, command).is_some();
        let mut needs = match (script.as_deref().and_then(inline_metadata), root) {
            (Some(metadata), _) => Self::declared(&metadata, metadata.as_item())?,
            _ if has_environment && with.is_empty() => return None,
            (None, Some(root)) => Self::of_project(root, options)?,
            (None, None) if has_environment && !options.has(&["--no-project", "--isolated"]) => {
                return None;
            }
            (None, None) => Self { requirements: Vec::new(), terms: Terms::default() },
        };
        let has_settings = start.ancestors().any(|up| up.join("uv.toml").is_file());
        (!has_settings && !options.has(&NOT_FOLLOWED)).then_some(())?;
        needs.requirements.extend(with);
        options.take(&[&OF_RUN[..], &["-w", "--with", "--extra"]].concat());
        let pinned = start.ancestors().find_map(|up| files::text(&up.join(".python-version")));
        let pinned = pinned.filter(|it| !it.contains('/') && !options.has(&["-p", "--python"]));
        options.0.extend(
            pinned.map(|it| ("--python".into(), it.split_whitespace().next().map(Into::into))),
        );
        (!needs.requirements.is_empty() || !options.has(&["-p", "--python"])).then_some(needs)
    }

    fn declared(file: &DocumentMut, table: &Item) -> Option<Self> {
        let settings = file.get("tool").and_then(|tool| tool.get("uv")?.as_table_like());
        let is_harmless =
            |(key, _): (&str, _)| matches!(key, "package" | "dev-dependencies" | "managed");
        settings.is_none_or(|settings| settings.iter().all(is_harmless)).then_some(())?;
        let python = table.get("requires-python").and_then(Item::as_str).map(Into::into);
        let terms = Terms { python, locked: Vec::new() };
        Some(Self { requirements: strings(table.get("dependencies")), terms })
    }

    fn of_project(root: &Path, options: &Options) -> Option<Self> {
        let file = files::toml(&root.join("pyproject.toml"))?;
        let project = file.get("project")?;
        let mut needs = Self::declared(&file, project)?;
        let is_package = file.get("tool").and_then(|it| it.get("uv")?.get("package")?.as_bool());
        if is_package.unwrap_or(file.contains_key("build-system")) {
            let url = url::Url::from_file_path(root).ok()?;
            needs.requirements.insert(0, format!("{} @ {url}", project.get("name")?.as_str()?));
        }
        for extra in options.values(&["--extra"]) {
            needs.requirements.extend(strings(project.get("optional-dependencies")?.get(&extra)));
        }
        let dev = file.get("dependency-groups").and_then(|groups| groups.get("dev"));
        needs.requirements.extend(strings(dev.filter(|_| !options.has(&["--no-dev"]))));
        needs.terms.locked = locked(&root.join("uv.lock")).unwrap_or_default();
        Some(needs)
    }
}

impl Terms {
    /// A script with nothing but this metadata, for `uv sync --script`.
    pub fn metadata(&self, requirements: Vec<String>) -> String {
        let mut file = DocumentMut::new();
        file["dependencies"] = value(Array::from_iter(requirements));
        self.python.iter().for_each(|python| file["requires-python"] = value(python));
        file["tool"]["uv"]["constraint-dependencies"] = value(Array::from_iter(&self.locked));
        let lines: String = file.to_string().lines().map(|line| format!("# {line}\n")).collect();
        format!("# /// script\n{lines}# ///\n")
    }
}

/// As PEP 723 has it.
fn inline_metadata(script: &Path) -> Option<DocumentMut> {
    let text = files::text(script)?;
    let block = text.lines().skip_while(|line| *line != "# /// script");
    let mut lines =
        block.take_while(|line| *line != "# ///").map_while(|line| line.strip_prefix('#'));
    lines.next()?;
    Vec::from_iter(lines).join("\n").parse().ok()
}

/// A package that is locked at several versions, for several platforms, is left to uv.
fn locked(file: &Path) -> Option<Vec<String>> {
    let lock = files::toml(file)?;
    let packages = lock.get("package")?.as_array_of_tables()?.iter().filter_map(|package| {
        package.get("source")?.get("registry")?;
        package.get("name")?.as_str().zip(package.get("version")?.as_str())
    });
    let packages = Vec::from_iter(packages);
    let single = packages.chunk_by(|a, b| a.0 == b.0).filter(|versions| versions.len() == 1);
    Some(single.map(|only| format!("{}=={}", only[0].0, only[0].1)).collect())
}

fn strings(list: Option<&Item>) -> Vec<String> {
    let items = list.and_then(Item::as_array).into_iter().flatten();
    items.filter_map(|item| item.as_str()).map(Into::into).collect()
}
