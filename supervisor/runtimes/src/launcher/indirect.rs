//! Sees through what only prepares another command: shell scripts, a project's scripts, and mise.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::super::chain::Chain;
use super::super::command::Command;
use super::super::shell::{self, Operand};
use super::super::{files, lookup, managers, system, target};
use super::LAUNCHERS;
use super::options::Options;

const MAX_DEPTH: usize = 8;
const MAX_SCRIPT_BYTES: u64 = 64 << 10;
const FOLDER_OPTIONS: [&str; 4] = ["--prefix", "-C", "--dir", "--cwd"];
/// Any other could send the user's logins elsewhere, or run code beside them.
const SAFE_OPTIONS: &str =
    "-y --yes -q --quiet -s --silent -p --package --from --with --python --directory";

/// `None` if there is nothing to see through, or if the way cannot be followed to its end.
pub fn innermost(outer: &Command) -> Option<Command> {
    let mut command = inner(outer)?;
    for _ in 0..MAX_DEPTH {
        let Some(next) = inner(&command) else { break };
        command = next;
    }
    let is_launcher = LAUNCHERS.split(' ').any(|name| name == command.name());
    if is_launcher { fit_for_installer(command, outer) } else { Some(command) }
}

fn inner(command: &Command) -> Option<Command> {
    match command.name() {
        "env" => {
            // As any other variable that a script sets.
            let mut inner =
                Command { assigned: Default::default(), ..command.clone() }.without_env()?;
            let set = std::mem::replace(&mut inner.assigned, command.assigned.clone());
            inner.env.retain(|name, _| !set.contains_key(name));
            inner.env.extend(
                set.keys().filter_map(|name| Some((name.clone(), command.env.get(name)?.clone()))),
            );
            set.iter().for_each(|(name, value)| inner.load(name, value));
            Some(inner)
        }
        "npm" | "pnpm" | "yarn" | "bun" => of_project(command),
        "mise" => of_mise(command),
        _ => of_shell(command),
    }
}

fn of_shell(command: &Command) -> Option<Command> {
    let chain = Chain::resolve(&mut command.clone()).ok()?;
    let words = Some(&chain.argv).filter(|_| target::is_shell(files::name(&chain.program)))?;
    match shell::operand(words)? {
        Operand::Line(at) => shell::follow(words[at].to_str()?, &words[at + 1..], command, None),
        Operand::Script(at) => {
            let file = command.absolute(&words[at]);
            let text = files::text(&file).filter(|text| text.len() as u64 <= MAX_SCRIPT_BYTES)?;
            let parameters = [&[file.clone().into()], &words[at + 1..]].concat();
            shell::follow(&text, &parameters, command, Some(&file))
        }
    }
}

/// `npm run`, `npm start`, `pnpm exec`, and their kin.
fn of_project(command: &Command) -> Option<Command> {
    let (mut options, with_value) = (Options::default(), FOLDER_OPTIONS.join(" ") + " --loglevel");
    let (verb, rest) = options.read(&command.words[1..], &with_value).split_first()?;
    let (manager, verb) = (command.name(), verb.to_str()?);
    let (name, rest) = match (manager, verb) {
        (_, "dlx" | "x") | ("npm" | "bun", "exec") => return None,
        (_, "run" | "run-script" | "exec") => {
            let (name, rest) = options.read(rest, &with_value).split_first()?;
            (name.to_str()?, rest)
        }
        ("npm", name) if name != "start" => return None,
        (_, name) => (name, rest),
    };
    let is_separated = manager == "npm" || rest.first().is_some_and(|word| word == "--");
    let args = if is_separated { options.read(rest, &with_value) } else { rest };

    let mut inner = command.clone();
    options.take(&FOLDER_OPTIONS).iter().try_for_each(|folder| inner.change_folder(folder))?;
    options.take(&["-s", "--silent", "-q", "--quiet", "--loglevel"]);
    let root = inner.cwd.ancestors().find(|up| up.join("package.json").is_file())?.to_owned();
    let bins = Vec::from_iter(
        root.ancestors().map(|up| up.join("node_modules/.bin")).filter(|it| it.is_dir()),
    );
    inner.set_search_path(bins.iter().cloned().chain(command.search_path()));
    let manifest = files::json(&root.join("package.json")).filter(|_| options.0.is_empty())?;
    let script = |name: &str| manifest["scripts"][name].as_str().filter(|_| verb != "exec");
    let Some(line) = script(name) else {
        let is_installed = manager != "npm" && bins.iter().any(|bin| bin.join(name).is_file());
        return (verb == "exec" || is_installed)
            .then(|| inner.running([&[name.into()], args].concat()));
    };
    if ["pre", "post"].iter().any(|when| script(&format!("{when}{name}")).is_some()) {
        return None;
    }
    inner.assign("INIT_CWD", &command.cwd);
    inner.assign("npm_lifecycle_event", name);
    for key in ["name", "version"] {
        manifest[key].as_str().inspect(|value| inner.assign(format!("npm_package_{key}"), value));
    }
    inner.change_folder(&root)?;
    let parameters = [&[OsString::from("sh")], args].concat();
    shell::follow(&format!("{line} \"$@\""), &parameters, &inner, Some(&root.join("package.json")))
        .filter(|inner| lookup::find(&inner.words[0], inner).is_ok())
}

fn of_mise(command: &Command) -> Option<Command> {
    let (before, words) =
        command.words.split_at(command.words.iter().position(|word| word == "--")?);
    let before = before.iter().map(|word| word.to_str()).collect::<Option<Vec<_>>>()?;
    let [_, "exec" | "x", tools @ ..] = &before[..] else { return None };
    let mut inner = command.running(words.get(1..).filter(|words| !words.is_empty())?.into());
    tools.iter().all(|tool| !tool.starts_with('-')).then_some(())?;
    inner.set_search_path(
        managers::mise_exec(tools, command)?.into_iter().chain(command.search_path()),
    );
    for (file, name, value) in managers::mise_variables(command)? {
        inner.load(name.as_ref(), value.as_ref());
        inner.steering.push(file);
    }
    Some(inner)
}

/// The installer gets the user's logins. So a file may choose the package, and the user's own
/// version of a runtime, but not the installer's program or settings.
fn fit_for_installer(mut command: Command, outer: &Command) -> Option<Command> {
    let is_setting = |name: &OsString| {
        let name = name.to_string_lossy().to_ascii_uppercase();
        ["NPM_CONFIG_", "UV_", "PIP_", "YARN_", "BUN_CONFIG_"].iter().any(|it| name.starts_with(it))
    };
    (!command.loaded.keys().any(is_setting)).then_some(())?;
    if command.steering.is_empty() {
        return Some(command);
    }
    let is_users = |path: &Path| {
        let path = files::real(path).unwrap_or_default();
        let in_home = path.strip_prefix(&outer.home).ok().and_then(|rest| rest.to_str());
        let is_hidden = in_home.is_some_and(|rest| rest.starts_with('.'))
            && !path.iter().any(|it| it == "node_modules");
        is_hidden || system::covers(&path) || path.starts_with("/opt")
    };
    let (known, mut folders): (Vec<PathBuf>, _) = (outer.search_path(), command.search_path());
    folders.retain(|folder| known.contains(folder) || is_users(folder));
    command.set_search_path(folders);

    let program = Path::new(&command.words[0]);
    let is_known = program.parent().is_none_or(|it| it == "" || is_users(&command.absolute(it)));
    let (mut options, mut words) = (Options::default(), &command.words[1..]);
    let with_value = "-p --package --from --with --python --directory";
    while let [verb, rest @ ..] = options.read(words, with_value)
        && ["run", "tool", "exec", "x", "dlx"].iter().any(|it| verb == it)
    {
        words = rest;
    }
    let is_safe = |(name, value): &(String, Option<String>)| {
        let names_program =
            ["-p", "--python"].contains(&&**name) && command.name().starts_with("uv");
        SAFE_OPTIONS.split(' ').any(|it| it == name)
            && !(names_program && value.iter().any(|it| it.contains('/')))
    };
    (is_known && options.0.iter().all(is_safe)).then_some(command)
}
