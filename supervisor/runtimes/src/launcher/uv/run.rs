//! `uv run`, where the project's existing environment can replace it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::super::super::command::Command;
use super::super::super::{Error, files};
use super::super::options::Options;

/// Makes `command` run `words` in the environment, or notes why it cannot.
pub fn enter(options: &Options, words: &[OsString], command: &mut Command) {
    let Some(venv) = environment(options, command) else {
        return command.notes.push(
            "uv run has no environment here, and mcpbox makes none for a workspace, or for a \
             project with sources or indexes of its own: run `uv sync` in the project first"
                .into(),
        );
    };
    if options.has(&["-w", "--with", "--with-editable", "--with-requirements"]) {
        command.notes.push("uv run --with is ignored: add those packages to the project".into());
    }
    command.words = self::words(options, words, venv.join("bin/python").into());
    command.search_first(venv.join("bin"));
    command.assign("VIRTUAL_ENV", venv);
}

/// With the interpreter in front, where uv would put it there.
pub fn words(options: &Options, words: &[OsString], python: OsString) -> Vec<OsString> {
    let is_script = words.first().is_some_and(|word| files::extension(word.as_ref()) == "py");
    let start = if options.has(&["-m", "--module"]) {
        vec![python, "-m".into()]
    } else {
        Vec::from_iter((is_script || options.has(&["-s", "--script"])).then_some(python))
    };
    [&start, words].concat()
}

pub fn take_folder_and_variables(
    options: &mut Options,
    command: &mut Command,
) -> Result<(), Error> {
    if let Some(folder) = options.take(&["--directory"]).pop() {
        let missing = || Error::Launcher(format!("uv --directory {folder}: no such folder"));
        command.change_folder(&folder).ok_or_else(missing)?;
    }
    options.take(&["--env-file"]).iter().try_for_each(|file| load_variables(file, command))
}

pub fn environment(options: &Options, command: &Command) -> Option<PathBuf> {
    let project = options.values(&["--project"]).pop().map(|folder| command.absolute(folder));
    let start = project.as_deref().unwrap_or(&command.cwd);
    let name = command.variable("UV_PROJECT_ENVIRONMENT").map_or(Path::new(".venv"), Path::new);
    let is_project = |folder: &Path| folder.join("pyproject.toml").is_file();
    let in_project = start.ancestors().any(is_project);
    let active =
        command.path_variable("VIRTUAL_ENV").filter(|_| !in_project || options.has(&["--active"]));
    let own = start.ancestors().filter(|folder| !in_project || is_project(folder));
    let mut candidates = active.into_iter().chain(own.map(|folder| folder.join(name)));
    candidates.find(|venv| venv.join("pyvenv.cfg").is_file())
}

/// Sets the variables of an `--env-file`, which the user named for the server.
fn load_variables(file: &str, command: &mut Command) -> Result<(), Error> {
    let path = command.absolute(file);
    let text =
        command.unredirected(&path).and_then(|path| files::text(&path)).ok_or_else(|| {
            Error::Launcher(format!("uv --env-file {file}: not a readable file, or a link"))
        })?;
    for line in text.lines().map(str::trim).filter(|line| !line.starts_with('#')) {
        let Some((name, value)) = line.trim_start_matches("export ").split_once('=') else {
            continue;
        };
        let name = name.trim();
        let value = shlex::split(value).map_or_else(|| value.to_owned(), |words| words.join(" "));
        // The server may have written this file, so it is kept from steering discovery.
        if command.variable(name).is_none() && !name.is_empty() {
            command.loaded.insert(name.into(), value.into());
        }
    }
    Ok(())
}
