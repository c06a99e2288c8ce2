//! Reads a `docker run` or `podman run`: what it mounts, passes and starts.

mod mounts;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use mcpbox_base::file;

use super::Environment;
use super::command::Command;
use super::launcher::Options;
use super::target::among;
pub use mounts::{Mount, Mounts};

const ENGINES: &str = "docker podman nerdctl";
const ENGINE_OPTIONS: &str = "--config --context -H --host -l --log-level --connection --url \
    --namespace -n -c --root --runroot --tlscacert --tlscert --tlskey -f --file -p --project-name \
    --profile --env-file --project-directory --runtime --storage-driver --storage-opt --tmpdir \
    --cgroup-manager --events-backend";
/// The long options of `run` and `exec` that take no value. Nearly all others do.
const RUN_SWITCHES: &str = "--rm --interactive --tty --detach --init --privileged --read-only \
    --publish-all --quiet --sig-proxy --no-healthcheck --oom-kill-disable --use-api-socket --help \
    --disable-content-trust --replace --rmi --env-host --no-hosts --tls-verify --http-proxy \
    --no-deps --no-TTY --no-tty --service-ports --remove-orphans --build --quiet-pull --rootfs \
    --read-only-tmpfs --passwd --unsetenv-all --no-hostname";
const RUN_SHORT_SWITCHES: &str = "itdPqT";
const NAMESPACES: &str = "--network --net --pid --ipc --uts --userns --cgroupns";
const MAX_ENV_FILE: usize = 1 << 20;

/// An engine's `run` or `exec`, in its parts.
#[derive(Clone)]
pub struct Line {
    /// The engine and its own options.
    pub engine: Vec<OsString>,
    pub is_run: bool,
    is_composed: bool,
    pub options: Options,
    pub image: String,
    pub args: Vec<OsString>,
}

/// A `run` that mcpbox can confine from inside.
#[derive(Clone)]
pub struct Container {
    /// Without the options that pass variables.
    pub line: Line,
    pub mounts: Mounts,
    pub variables: Environment,
    /// The engine's own variables.
    pub engine_env: Environment,
}

pub fn is_engine(name: &str) -> bool {
    among(ENGINES, name)
}

impl Line {
    pub fn of(command: &Command) -> Option<Self> {
        let words = command.words.get(1..).filter(|_| is_engine(command.name()))?;
        let mut rest = Options::default().read(words, ENGINE_OPTIONS);
        let engine = command.words[..command.words.len() - rest.len()].to_vec();
        let is_composed = rest.first()? == "compose";
        if is_composed || rest.first()? == "container" {
            rest = Options::default().read(&rest[1..], ENGINE_OPTIONS);
        }
        let (verb, rest) =
            rest.split_first().filter(|(verb, _)| *verb == "run" || *verb == "exec")?;
        let (mut rest, mut options) = (rest.iter(), Vec::new());
        let mut next = || Some(rest.next()?.to_str()?.to_owned());
        let image = loop {
            let word = next()?;
            match (word.strip_prefix('-'), word.split_once('=')) {
                (None, _) => break word,
                (Some("-"), _) => {}
                (Some(long), Some((name, value))) if long.starts_with('-') => {
                    options.push((name.into(), Some(value.into())));
                }
                (Some(long), None) if long.starts_with('-') => {
                    let value = if among(RUN_SWITCHES, &word) { None } else { next() };
                    options.push((word, value));
                }
                (Some(letters), _) => {
                    let mut letters = letters.chars();
                    while let Some(letter) = letters.next() {
                        let (name, joined) = (format!("-{letter}"), letters.as_str());
                        if RUN_SHORT_SWITCHES.contains(letter) && !joined.starts_with('=') {
                            options.push((name, None));
                            continue;
                        }
                        let joined =
                            joined.strip_prefix('=').or(Some(joined).filter(|it| !it.is_empty()));
                        options.push((name, joined.map(Into::into).or_else(&mut next)));
                        break;
                    }
                }
            }
        };
        let (options, args) = (Options(options), rest.cloned().collect());
        Some(Self { engine, is_run: verb == "run", is_composed, options, image, args })
    }

    pub fn last(&self, names: &[&str]) -> Option<String> {
        self.options.values(names).pop()
    }
}

impl Container {
    /// `None` unless the command is a plain `run`. An error says why that cannot be confined.
    pub fn of(command: &Command) -> Option<Result<Self, String>> {
        let line = Line::of(command).filter(|it| it.is_run && !it.is_composed)?;
        (command.name() != "nerdctl").then(|| Self::read(line, command))
    }

    fn read(mut line: Line, command: &Command) -> Result<Self, String> {
        line.options.0.iter().try_for_each(|(name, value)| check(name, value.as_deref()))?;
        let address = ["DOCKER_HOST", "CONTAINER_HOST"].map(|name| command.text_variable(name));
        let named = line.engine.iter().filter_map(|word| word.to_str());
        if address
            .into_iter()
            .flatten()
            .chain(named)
            .any(|it| it.contains("tcp://") || it.contains("ssh://"))
        {
            return Err("its engine is on another machine".into());
        }
        let mounts = Mounts::of(&line.options, command)?;
        let mut settings = Vec::new();
        for name in line.options.take(&["--env-file"]) {
            let path = command.absolute(PathBuf::from(name));
            let text = file::read(&path, MAX_ENV_FILE).map_err(|error| format!("{error:#}"))?;
            let lines = text.lines().map(str::trim_start);
            settings.extend(lines.filter(|it| !it.starts_with('#')).map(String::from));
        }
        settings.extend(line.options.take(&["-e", "--env"]));
        let mut variables = Environment::new();
        for setting in settings {
            let is_meant = |name: &OsStr| match setting.strip_suffix('*') {
                Some(start) => name.as_encoded_bytes().starts_with(start.as_bytes()),
                None => name == &*setting,
            };
            match setting.split_once('=') {
                Some((name, value)) => _ = variables.insert(name.into(), value.into()),
                None => {
                    variables.extend(command.env.clone().into_iter().filter(|it| is_meant(&it.0)))
                }
            }
        }
        if !mcpbox_sandbox::linking::is_static() {
            return Err(
                "only a static build of mcpbox can go into a container, and this is none".into()
            );
        }
        Ok(Self { line, mounts, variables, engine_env: command.env.clone() })
    }
}

fn check(name: &str, value: Option<&str>) -> Result<(), String> {
    let is_shared =
        |it: &str| it == "host" || it.starts_with("container:") || it.starts_with("ns:");
    let why = match name {
        _ if value == Some("false") => return Ok(()),
        "--privileged" => "gives it the whole host",
        "--use-api-socket" => "gives it the engine's socket, and so the whole host",
        "--pod" => "shares a namespace of the host's or another container's",
        _ if among(NAMESPACES, name) && value.is_some_and(is_shared) => {
            "shares a namespace of the host's or another container's"
        }
        "--volumes-from" | "--rootfs" | "--env-host" => "hides what it is given",
        "-d" | "--detach" => "leaves it running without its client",
        _ => return Ok(()),
    };
    Err(format!("{name} {why}"))
}
