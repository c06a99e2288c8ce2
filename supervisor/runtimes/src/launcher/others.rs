//! Launchers whose request npm or uv can fill: pnpm, Yarn, Bun, Deno and pipx.
//!
//! One that has a registry in settings of its own is left alone, since a public package would
//! otherwise take a private one's place.

use std::ffi::OsString;
use std::path::PathBuf;

use super::super::chain::Chain;
use super::super::command::Command;
use super::super::{files, lookup};
use super::options::Options;

/// They concern printing, or which install scripts run. Those are confined here.
const IGNORED: [&str; 8] =
    ["-s", "--silent", "-q", "--quiet", "-y", "--reporter", "--allow-build", "--verbose"];

/// The same request to `npx`, and whether the project's copy or a global one may answer it.
pub fn as_npx(command: &Command) -> Option<(Command, bool)> {
    let (mut options, with_value) =
        (Options::default(), "-p --package --reporter --allow-build --registry");
    let mut words = options.read(command.words.get(1..)?, with_value);
    let family = match (command.name(), words.first()?.to_str()?) {
        ("deno", "run" | "x") => return of_deno(command),
        ("pnpx", _) => "pnpm",
        ("bunx", _) => "bun",
        (family @ ("pnpm" | "yarn"), "dlx") | (family @ "bun", "x") => {
            words = options.read(&words[1..], with_value);
            family
        }
        _ => return None,
    };
    let mut npx = command.running(vec!["npx".into()]);
    if options.has(&["--bun", "-b"]) {
        npx.host =
            vec![lookup::find(&command.words[0], command).ok()?.with_file_name("bun").into()];
    }
    options.take(&[&IGNORED[..], &["--bun", "-b"]].concat());
    let is_known = |(name, _): &(String, _)| matches!(&**name, "-p" | "--package" | "--registry");
    (options.0.iter().all(is_known) && !has_own_registry(family, command)).then_some(())?;
    npx.words.extend(options.words().into_iter().chain(words.iter().cloned()));
    lookup::find("npm".as_ref(), command).ok().map(|_| (npx, family == "bun"))
}

fn of_deno(command: &Command) -> Option<(Command, bool)> {
    let at =
        command.words.iter().skip(2).position(|it| !it.as_encoded_bytes().starts_with(b"-"))? + 2;
    let spec = command.words[at].to_str()?.strip_prefix("npm:")?;
    let (package, program) = match spec.match_indices('/').nth(usize::from(spec.starts_with('@'))) {
        Some((slash, _)) => (&spec[..slash], Some(&spec[slash + 1..])),
        None => (spec, None),
    };
    let mut npx = command.running(vec!["npx".into()]);
    npx.host = command.words[..at].into();
    npx.host.splice(
        1..2,
        ["run".into()].into_iter().chain((command.words[1] == "x").then(|| "-A".into())),
    );
    npx.words.extend(
        program
            .map_or(vec![package], |it| vec!["--package", package, it])
            .iter()
            .map(OsString::from),
    );
    npx.words.extend_from_slice(&command.words[at + 1..]);
    lookup::find("npm".as_ref(), command).ok().map(|_| (npx, false))
}

fn has_own_registry(family: &str, command: &Command) -> bool {
    let (names, variable): (&[&str], _) = match family {
        "yarn" => (&[".yarnrc.yml"], "YARN_NPM_REGISTRY_SERVER"),
        "bun" => (&["bunfig.toml", ".bunfig.toml"], "BUN_CONFIG_REGISTRY"),
        _ => (&["pnpm/rc", "pnpm/config.yaml", "pnpm-workspace.yaml"], "pnpm_config_registry"),
    };
    let folders = command
        .cwd
        .ancestors()
        .map(PathBuf::from)
        .chain([command.home.clone(), command.config_home()]);
    let mut texts = folders
        .flat_map(|it| names.iter().map(move |name| it.join(name)))
        .filter_map(|it| files::text(&it));
    command.variable(variable).is_some()
        || texts.any(|text| {
            ["registr", "scopes"].iter().any(|it| text.to_ascii_lowercase().contains(it))
        })
}

/// The same request as `pipx run` makes, with pip's index and pipx's own Python.
pub fn as_uvx(command: &Command) -> Option<Command> {
    let (mut options, with_value) = (Options::default(), "--spec --python --index-url -i --with");
    let (verb, rest) = options.read(command.words.get(1..)?, with_value).split_first()?;
    (command.name() == "pipx" && verb == "run").then_some(())?;
    let words = options.read(rest, with_value);
    let mut uvx = command.running(vec![lookup::find("uv".as_ref(), command).ok()?.into()]);
    uvx.words.extend(["tool", "run", "--isolated"].map(OsString::from));

    let own = || Some(Chain::resolve(&mut command.clone()).ok()?.real.to_str()?.into());
    let default = || command.text_variable("PIPX_DEFAULT_PYTHON").map(Into::into).or_else(own);
    let index =
        options.take(&["-i", "--index-url"]).pop().or_else(|| pip_setting("index-url", command));
    let extra = pip_setting("extra-index-url", command).unwrap_or_default();
    let given = [
        ("--python", options.take(&["--python"]).pop().or_else(default)),
        ("--from", options.take(&["--spec"]).pop()),
        ("--default-index", index),
    ];
    let given = given.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?)));
    uvx.words.extend(
        given.chain(extra.split_whitespace().map(|it| format!("--index={it}"))).map(OsString::from),
    );
    options.take(&[&IGNORED[..], &["--no-cache"]].concat());
    options.0.iter().all(|(name, _)| name == "--with").then_some(())?;
    uvx.words.extend(options.words().into_iter().chain(words.iter().cloned()));
    words.first().filter(|app| files::extension(app.as_ref()) != "py").map(|_| uvx)
}

fn pip_setting(key: &str, command: &Command) -> Option<String> {
    let variable = format!("PIP_{}", key.to_uppercase().replace('-', "_"));
    let usual = [
        command.config_home().join("pip/pip.conf"),
        command.home.join(".pip/pip.conf"),
        "/etc/pip.conf".into(),
    ];
    let in_file = |file: PathBuf| {
        let text = files::text(&file)?;
        let mut settings = text.lines().filter_map(|line| line.split_once(['=', ':']));
        settings
            .rfind(|(name, _)| name.trim().replace('_', "-") == key)
            .map(|(_, value)| value.trim().into())
    };
    let mut files = command.path_variable("PIP_CONFIG_FILE").into_iter().chain(usual);
    command.text_variable(&variable).map(Into::into).or_else(|| files.find_map(in_file))
}
