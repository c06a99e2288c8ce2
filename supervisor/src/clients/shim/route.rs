//! Puts `mcpbox exec` in front of a server, and nothing else.
//!
//! A line only gains `mcpbox shim run --` before each command that looks like a server. The real
//! shell still interprets all of it, and `shim run` decides from the words that the shell passes.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use anyhow::Result;
use mcpbox_policy::parse_env_name;
use mcpbox_runtimes::shell::{self, Operand, Step};
use mcpbox_runtimes::{Command, is_stand_in, target};

use crate::clients::detect::Detector;

/// The sandbox gives a server its own.
const NEVER_PASSED: [&str; 3] = ["HOME", "PATH", "TMPDIR"];

pub struct Router {
    detector: Detector,
    mcpbox: PathBuf,
    /// The home that the first shell was started with, which holds the policies and the logs.
    home: PathBuf,
    /// The variables that outer lines have set for the server.
    passed: Vec<String>,
}

pub struct Launch {
    pub program: OsString,
    pub argv: Vec<OsString>,
}

impl Router {
    pub fn new(detector: Detector, home: PathBuf, passed: Vec<String>) -> Result<Self> {
        Ok(Self { detector, mcpbox: super::own_path()?, home, passed })
    }

    /// What to run in place of a command, which is not empty.
    pub fn route(&self, command: &Command) -> Launch {
        let mut argv = command.words.clone();
        let mut program = argv[0].clone();
        let line = match shell::operand(&argv) {
            Some(Operand::Line(at)) if target::is_shell(command.name()) => Some(at),
            _ => None,
        };
        if let Some(at) = line {
            argv[at] = self.rewrite(&argv[at], &argv[at + 1..], command);
            // Its stand-in would only read the line again.
            if is_stand_in(program.as_ref()) {
                program = super::real_shell(command.name()).map_or(program, Into::into);
            }
        } else if let Some(server) = self.detector.server(command) {
            let (at, inner) = self.next_step(command);
            if at == 0 {
                let engine = ["--engine", "none"].into_iter().filter(|_| server.in_container);
                let options = engine.map(Into::into).chain(self.env_options(command));
                let exec = self.own_command(&["exec"], options);
                argv.splice(0..0, self.with_own_home(command).into_iter().chain(exec));
            } else {
                argv.splice(at..at, self.shim_command("run", &inner));
            }
            program = argv[0].clone();
        }
        Launch { program, argv }
    }

    /// The line with each server's command sent through `shim run`. Nothing is taken out of it.
    pub fn rewrite(&self, line: &OsStr, parameters: &[OsString], shell: &Command) -> OsString {
        let mut insertions = Vec::new();
        shell::walk(line.as_bytes(), parameters, shell, &mut |Step { command, span }| {
            if self.detector.server(command).is_none() {
                return;
            }
            if command.words[0] == "eval" {
                let opening = [&b"\"$("[..], &quoted(self.shim_command("line", command))].concat();
                insertions.extend([(span.start, opening), (span.end, b")\"".to_vec())]);
            } else {
                insertions.push((span.start, quoted(self.shim_command("run", command))));
            }
        });
        insertions.sort_by_key(|(at, _)| *at);
        let (mut rewritten, mut copied) = (Vec::new(), 0);
        for (at, text) in insertions {
            rewritten.extend(&line.as_bytes()[copied..at]);
            rewritten.extend(text);
            copied = at;
        }
        rewritten.extend(&line.as_bytes()[copied..]);
        OsString::from_vec(rewritten)
    }

    /// Where the command starts that a wrapper runs, or 0 if `exec` can take the whole.
    fn next_step(&self, command: &Command) -> (usize, Command) {
        let past_env = || {
            let inner = command.without_env().filter(|_| command.name() == "env")?;
            let goes_on = inner.name() == "env"
                || target::is_shell(inner.name())
                || target::inner_start(&inner).is_some();
            let start = command.words.strip_suffix(&inner.words[..]).filter(|_| goes_on)?.len();
            Some((start, inner))
        };
        past_env().unwrap_or_else(|| (target::inner_start(command).unwrap_or(0), command.clone()))
    }

    /// A line that sets `HOME` must not lead `exec` away from the user's policies.
    fn with_own_home(&self, command: &Command) -> Vec<OsString> {
        if command.variable("HOME").is_none_or(|home| home == self.home) {
            return Vec::new();
        }
        vec!["/usr/bin/env".into(), [OsStr::new("HOME"), self.home.as_ref()].join(OsStr::new("="))]
    }

    fn shim_command(&self, verb: &str, command: &Command) -> Vec<OsString> {
        let home = ["--home".into(), self.home.clone().into()];
        self.own_command(&["shim", verb], home.into_iter().chain(self.env_options(command)))
    }

    fn own_command(
        &self,
        verbs: &[&str],
        options: impl Iterator<Item = OsString>,
    ) -> Vec<OsString> {
        let start = [self.mcpbox.clone().into()].into_iter().chain(verbs.iter().map(Into::into));
        start.chain(options).chain(["--".into()]).collect()
    }

    fn env_options(&self, command: &Command) -> Vec<OsString> {
        let assigned = command.assigned.keys().filter_map(|name| name.to_str());
        let mut names: BTreeSet<_> =
            assigned.chain(self.passed.iter().map(|name| &**name)).collect();
        names.retain(|name| !NEVER_PASSED.contains(name) && parse_env_name(name).is_ok());
        names.into_iter().flat_map(|name| ["--env".into(), name.into()]).collect()
    }
}

/// Each word in single quotes, with a space after it.
fn quoted(words: Vec<OsString>) -> Vec<u8> {
    let quote = |word: OsString| {
        let parts: Vec<&[u8]> = word.as_bytes().split(|&byte| byte == b'\'').collect();
        [&b"'"[..], &parts.join(&b"'\\''"[..]), b"' "].concat()
    };
    words.into_iter().flat_map(quote).collect()
}
