//! What a launcher is asked for, by its words alone: neither it nor the package need be installed.

use std::ffi::OsString;

use super::super::command::Command;
use super::options::Options;
use super::{npm, uv};

pub const LAUNCHERS: &str = "npx npm pnpx pnpm yarn bunx bun uvx uv pipx";
const OTHER_NPM_OPTIONS: &str = "--dir --cwd --allow-build --reporter -F --filter";
const PIPX_OPTIONS: &str = "--spec --python --index-url -i --pip-args --with --backend";

pub struct Request {
    /// None for `uv run`.
    pub packages: Vec<Source>,
    /// The program and its arguments. Unless the program is named, its package stands for it.
    pub command: Command,
    pub names_program: bool,
}

pub struct Source {
    /// Without a version. For a path or a URL, its last part.
    pub name: String,
    /// A path or a URL, which no registry has made unique.
    pub place: Option<String>,
}

impl Source {
    pub fn npm(spec: &str, command: &Command) -> Self {
        let aliased = spec.rsplit_once("npm:").map(|(_, real)| real);
        let name = npm::registry_name(aliased.unwrap_or(spec), command);
        let place = (name.is_none() || aliased.is_some()).then(|| spec.to_owned());
        Self { name: name.unwrap_or_else(|| last_part(spec, command)), place }
    }

    fn python(spec: &str, command: &Command) -> Self {
        let name = uv::registry_name(spec, command);
        let place = name.is_none().then(|| spec.to_owned());
        Self { name: name.unwrap_or_else(|| last_part(spec, command)), place }
    }
}

impl Request {
    pub fn of(command: &Command) -> Option<Self> {
        let name = command.name();
        let npm_options = format!("{} {OTHER_NPM_OPTIONS}", npm::WITH_VALUE);
        let (with_value, verbs): (&str, &[&str]) = match name {
            "npx" | "pnpx" | "bunx" => (&npm_options, &[""]),
            "npm" => (&npm_options, &["exec", "x"]),
            "pnpm" | "yarn" => (&npm_options, &["dlx"]),
            "bun" => (&npm_options, &["x"]),
            "uvx" => (uv::WITH_VALUE, &[""]),
            "uv" => (uv::WITH_VALUE, &["run", "tool run", "tool uvx"]),
            "pipx" => (PIPX_OPTIONS, &["run"]),
            _ => return None,
        };
        let mut options = Options::default();
        let words = options.read(&command.words[1..], with_value);
        let (verb, mut words) = verbs.iter().find_map(|verb| Some((*verb, after(words, verb)?)))?;
        if !verb.is_empty() {
            words = options.read(words, with_value);
        }
        let mut command = command.running(words.to_vec());
        if let Some(folder) = options.values(&["--directory"]).pop() {
            command.cwd = command.absolute(folder);
        }
        if (name, verb) == ("uv", "run") {
            if options.has(&["-m", "--module"]) {
                command.words.splice(0..0, ["python".into(), "-m".into()]);
            }
            return Some(Self { packages: Vec::new(), command, names_program: true });
        }
        let is_python = matches!(name, "uv" | "uvx" | "pipx");
        let source = if is_python { Source::python } else { Source::npm };
        let named = if is_python { ["--from", "--spec"] } else { ["-p", "--package"] };
        let mut specs = options.values(&named);
        let line = options.values(&["-c", "--call"]).pop().filter(|_| !is_python);
        let names_program = !specs.is_empty() || line.is_some();
        if let Some(line) = line {
            command.words = vec!["sh".into(), "-c".into(), line.into()];
        } else if name == "npm" && command.words.get(1).is_some_and(|word| word == "--") {
            command.words.remove(1);
        }
        let first = command.words.first()?.to_string_lossy();
        specs.extend((!names_program).then(|| first.into_owned()));
        let packages: Vec<Source> = specs.iter().map(|spec| source(spec, &command)).collect();
        if !names_program {
            command.words[0] = (&packages[0].name).into();
        }
        Some(Self { packages, command, names_program })
    }
}

fn after<'a>(words: &'a [OsString], verb: &str) -> Option<&'a [OsString]> {
    verb.split_whitespace().try_fold(words, |words, part| {
        words.split_first().filter(|(first, _)| *first == part).map(|(_, rest)| rest)
    })
}

/// The repository, folder, archive or script that a source ends with.
fn last_part(spec: &str, command: &Command) -> String {
    let (location, fragment) = spec.split_once('#').unwrap_or((spec, ""));
    let location = fragment.split_once("subdirectory=").map_or(location, |(_, inner)| inner);
    let path = command.absolute(location);
    let name = super::files::name(&path).split(['@', '[', '?']).next().unwrap_or_default();
    let ends = [".git", ".tgz", ".tar.gz", ".zip", "-py3-none-any.whl", ".py"];
    ends.iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name).to_owned()
}
