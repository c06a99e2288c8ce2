//! The code that a command line ends up running, seen through shells, wrappers and launchers.

mod code;
mod names;
mod wrappers;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::command::Command;
use super::entry::{self, Entry, Language};
use super::files;
use super::launcher::{LAUNCHERS, Request, Source};
use super::shell::{self, Operand};
use code::{in_file, in_package, program, whole};
pub(crate) use names::among;
pub use wrappers::inner_start;

const MAX_DEPTH: usize = 16;
/// How many lines within lines are read for one command.
const MAX_LINES: usize = 64;
const SHELLS: &str = "sh bash dash zsh ash ksh";
const SCRIPT_HOSTS: &str = "tsx ts-node vite-node";
/// The SDK's commands, whose `run` serves a file.
const SERVER_HOSTS: &str = "mcp fastmcp";
/// A server's package may be fetched only for one of these to see it.
const TOOLS: &str = "pip pytest mypy ruff tsc eslint jest vitest mcp-inspector which echo ls cat";
/// What a line runs around its server.
const BYSTANDERS: &str =
    "tee cat grep sed awk tr jq logger echo printf sleep wait kill rm true false : exit source .";

#[derive(Debug, Default)]
pub struct Target {
    /// What patterns are matched against.
    pub names: Vec<String>,
    /// The package, image, module or program, for an ID.
    pub label: Option<String>,
    /// Each tells this code from any other. The first is closest to how it was written.
    pub keys: Vec<OsString>,
    /// Whether it is a program, and nothing that a launcher or an interpreter was given.
    pub is_program: bool,
    pub args: Vec<OsString>,
    /// Whether an SDK's own command serves it.
    pub is_hosted: bool,
    pub in_container: bool,
    /// Whether a shell or a wrapper comes first, and goes on to execute it.
    pub is_indirect: bool,
}

impl Target {
    /// By the built-in patterns.
    pub fn is_server(&self) -> bool {
        self.is_hosted || self.names.iter().any(|name| names::is_server(name))
    }
}

/// In the order of the line. mcpbox and what it runs are left out.
pub fn targets(command: &Command) -> Vec<Target> {
    let mut search = Search { found: Vec::new(), lines: 0 };
    search.look(command, 0);
    search.found
}

/// The server, in a command that is known to start one: by its name, or else the last of note.
pub fn main_target(command: &Command) -> Option<Target> {
    let mut targets = targets(command);
    let is_of_note = |target: &Target| {
        !target.keys.iter().any(|key| key.to_str().is_some_and(|name| among(BYSTANDERS, name)))
    };
    let named = targets.iter().position(Target::is_server);
    Some(targets.swap_remove(named.or_else(|| targets.iter().rposition(is_of_note))?))
}

/// Whether this program runs code that its arguments name.
pub fn is_runner(name: &str) -> bool {
    [LAUNCHERS, SHELLS, SCRIPT_HOSTS, SERVER_HOSTS, "env eval"].iter().any(|list| among(list, name))
        || wrappers::is_known(name)
        || Language::of(name) != Language::Other
}

/// Bun is also an interpreter.
pub fn is_launcher(name: &str) -> bool {
    among(LAUNCHERS, name) && name != "bun"
}

pub fn is_shell(name: &str) -> bool {
    among(SHELLS, name)
}

pub fn is_mcpbox(program: &OsStr) -> bool {
    let rest = files::name(program).strip_prefix("mcpbox");
    rest.is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
}

struct Search {
    found: Vec<Target>,
    lines: usize,
}

impl Search {
    fn look(&mut self, command: &Command, depth: usize) {
        let Some((program, args)) = command.words.split_first() else { return };
        if depth > MAX_DEPTH || is_mcpbox(program) {
            return;
        }
        let (name, first) = (command.name(), self.found.len());
        let is_indirect = if name == "env" {
            command.without_env().inspect(|inner| self.look(inner, depth + 1)).is_some()
        } else if name == "eval" {
            self.line(&args.join(OsStr::new(" ")), &[], command, depth)
        } else if is_shell(name) {
            self.shell(command, depth)
        } else if let Some(start) = inner_start(command) {
            self.look(&command.running(command.words[start..].to_vec()), depth + 1);
            true
        } else {
            self.direct(command, depth);
            false
        };
        self.found[first..].iter_mut().for_each(|target| target.is_indirect |= is_indirect);
    }

    fn shell(&mut self, command: &Command, depth: usize) -> bool {
        let words = &command.words;
        match shell::operand(words) {
            Some(Operand::Line(at)) => {
                return self.line(&words[at], &words[at + 1..], command, depth);
            }
            Some(Operand::Script(at)) => self.script(&words[at], &words[at + 1..], command, depth),
            None => {}
        }
        false
    }

    fn line(
        &mut self,
        line: &OsStr,
        parameters: &[OsString],
        shell: &Command,
        depth: usize,
    ) -> bool {
        self.lines += 1;
        if self.lines <= MAX_LINES {
            let mut visit = |step: shell::Step| self.look(step.command, depth + 1);
            shell::walk(line.as_bytes(), parameters, shell, &mut visit);
        }
        true
    }

    fn direct(&mut self, command: &Command, depth: usize) {
        let (name, args) = (command.name(), &command.words[1..]);
        if let Some(request) = Request::of(command) {
            self.request(request, depth);
        } else if let Some(container) = wrappers::container(command) {
            self.container(container, command, depth);
        } else if Language::of(name) != Language::Other {
            self.interpreter(command, depth);
        } else if among(SCRIPT_HOSTS, name) || among(SERVER_HOSTS, name) {
            let is_hosted = among(SERVER_HOSTS, name);
            if is_hosted && args.first().is_none_or(|verb| verb != "run") {
                return self.found.push(program(command));
            }
            // The source may be followed by `:OBJECT`.
            let file =
                |word: &OsString| word.to_string_lossy().split(':').next().map(OsString::from);
            let source = args.iter().map(file).enumerate().find_map(|(at, file)| {
                Some((file.filter(|file| names::is_source(file.as_ref()))?, &args[at + 1..]))
            });
            let target = source.map(|(file, args)| in_file(&command.absolute(file), args));
            self.found.push(Target { is_hosted, ..target.unwrap_or_else(|| program(command)) });
        } else {
            self.found.push(program(command));
        }
    }

    fn request(&mut self, Request { packages, command, names_program }: Request, depth: usize) {
        let Some((first, args)) = command.words.split_first() else { return };
        let first = first.to_string_lossy();
        if packages.is_empty() || is_runner(if names_program { command.name() } else { &first }) {
            let start = self.found.len();
            self.look(&command, depth + 1);
            return self.found[start..].iter_mut().for_each(|target| target.is_indirect = false);
        }
        let mut target = in_package(&packages[0], args);
        if names_program {
            target.names = packages.into_iter().map(|package| package.name).collect();
            target.names.retain(|_| !among(TOOLS, command.name()));
            target.names.push(command.name().to_owned());
            target.keys.push(command.name().into());
        }
        self.found.push(target);
    }

    fn container(&mut self, container: wrappers::Container, engine: &Command, depth: usize) {
        let first = self.found.len();
        let inner = engine.running(container.words);
        // A shell or a tool after the image's name replaces its server.
        let is_replaced = is_runner(inner.name()) || among(TOOLS, inner.name());
        let image = container.image.map(|image| {
            let own = if image.starts_with("mcp/") { &image } else { files::name(&image) };
            Target {
                names: [own, &image].iter().filter(|_| !is_replaced).map(|&it| it.into()).collect(),
                label: Some(own.to_owned()),
                keys: vec![format!("image {image}").into()],
                args: inner.words.clone(),
                ..Target::default()
            }
        });
        // Otherwise the words may be arguments of the image's own program.
        if image.is_none() || is_replaced || !image.as_ref().is_some_and(Target::is_server) {
            self.look(&inner, depth + 1);
        }
        self.found.extend(image);
        for target in &mut self.found[first..] {
            (target.in_container, target.is_indirect) = (true, false);
        }
    }

    fn interpreter(&mut self, command: &Command, depth: usize) {
        let start = entry::parse_words(command);
        let before = &command.words[..command.words.len() - start.args.len()];
        let Some((word, options)) = before.split_last() else { return };
        let is_option =
            |names| options.iter().any(|it| it.to_str().is_some_and(|it| among(names, it)));
        let is_node = command.name().starts_with("node");
        let text = word.to_string_lossy();
        match &start.entry {
            _ if is_option("- --version --help") || is_node && is_option("-c --check --test") => {}
            Entry::Module(module) if is_runner(module) => {
                self.look(&command.running([vec![module.into()], start.args].concat()), depth + 1);
            }
            Entry::Module(module) => {
                let module = module.trim_end_matches(".__main__");
                self.found.push(Target {
                    names: names::of_module(module),
                    label: Some(module.to_owned()),
                    keys: vec![format!("module {module}").into()],
                    args: start.args,
                    ..Target::default()
                });
            }
            Entry::Script(_) if text.starts_with("npm:") || text.starts_with("jsr:") => {
                let parts = if text[4..].starts_with('@') { 2 } else { 1 };
                let spec = text[4..].split('/').take(parts).collect::<Vec<_>>().join("/");
                self.found.push(in_package(&Source::npm(&spec, command), &start.args));
            }
            // A verb, or a script of `package.json`.
            Entry::Script(_) if among("bun deno", command.name()) && !text.contains(['/', '.']) => {
                self.found.push(whole(command));
            }
            Entry::Script(_) => self.script(word, &start.args, command, depth),
            Entry::Inline | Entry::Program => self.found.push(whole(command)),
        }
    }

    fn script(&mut self, word: &OsStr, args: &[OsString], command: &Command, depth: usize) {
        match launcher_script(word) {
            Some(name) => self.look(&command.running([&[name.into()], args].concat()), depth + 1),
            None => self.found.push(in_file(&command.absolute(word), args)),
        }
    }
}

/// The launcher that a script is. The kernel turns `npx` into `node /usr/bin/npx`.
pub(super) fn launcher_script(script: &OsStr) -> Option<&str> {
    match files::name(script) {
        "npx-cli.js" => Some("npx"),
        "npm-cli.js" => Some("npm"),
        "pnpm.cjs" | "pnpm.mjs" => Some("pnpm"),
        "yarn.js" => Some("yarn"),
        name => (!names::is_source(script.as_ref()) && is_runner(name)).then_some(name),
    }
}
