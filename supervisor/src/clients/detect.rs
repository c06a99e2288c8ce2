//! Tells an MCP server's command from any other.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use globset::{Glob, GlobSet};
use mcpbox_base::dirs::Dirs;
use mcpbox_base::settings::{DetectSettings, Settings};
use mcpbox_runtimes::target::{self, Target};
use mcpbox_runtimes::{Command, Invocation};

use super::config;

/// The built-in names, the user's patterns, and the commands in client configs.
#[derive(Default)]
pub struct Detector {
    patterns: GlobSet,
    ignored: GlobSet,
    configured: Vec<Target>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Detected {
    /// As `exec` would name it.
    pub id: String,
    /// False in a container.
    pub is_confinable: bool,
    /// A shell, `env` or a wrapper such as `timeout`, which goes on to execute the server.
    pub through_shell: bool,
}

/// These words as this process would run them.
pub fn invocation(dirs: &Dirs, command: Vec<OsString>) -> Invocation {
    // A shell also runs in a folder that has been removed.
    let cwd = std::env::current_dir().unwrap_or_else(|_| "/".into());
    Invocation { command, cwd, env: std::env::vars_os().collect(), home: dirs.home.clone() }
}

impl Detector {
    /// A client's file that cannot be read is passed over: `status --unwrapped` names those.
    pub fn load(dirs: &Dirs, cwd: &Path) -> Result<Self> {
        let base = Invocation { cwd: cwd.to_owned(), ..invocation(dirs, Vec::new()) };
        let commands = config::configured(&dirs.home, cwd).0.into_iter().map(|it| it.command);
        Self::new(&Settings::load(dirs)?.detect, commands, &base)
    }

    pub fn new(
        settings: &DetectSettings,
        commands: impl IntoIterator<Item = Vec<String>>,
        base: &Invocation,
    ) -> Result<Self> {
        let set = |globs: &[Glob]| GlobSet::new(globs).context("cannot use the [detect] patterns");
        let base = Command::as_given(base);
        let configured = commands.into_iter().filter_map(|words| configured(words, &base));
        Ok(Self {
            patterns: set(&settings.patterns)?,
            ignored: set(&settings.ignore)?,
            configured: configured.collect(),
        })
    }

    /// Never mcpbox itself, nor what it is told to run.
    pub fn detect(&self, invocation: &Invocation) -> Option<Detected> {
        if !self.may_be_server(&invocation.command) {
            return None;
        }
        let server = self.server(&Command::as_given(invocation))?;
        Some(Detected {
            id: mcpbox_runtimes::id(invocation),
            is_confinable: !server.in_container,
            through_shell: server.is_indirect,
        })
    }

    /// A first look that touches no file. False means that `detect` finds nothing.
    pub fn may_be_server(&self, words: &[OsString]) -> bool {
        let Some(program) = words.first().map(Path::new) else { return false };
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        let text = program.to_string_lossy().to_ascii_lowercase();
        let is_configured = |known: &Target| {
            known.keys.iter().any(|key| Path::new(key).file_name() == program.file_name())
        };
        target::is_runner(&name)
            || ["mcp", "modelcontextprotocol", "node_modules"].iter().any(|it| text.contains(it))
            // A relative path may lead into a server's folder.
            || program.is_relative() && text.contains(['/', '.'])
            || !self.patterns.is_empty()
            || self.configured.iter().any(is_configured)
    }

    /// The first server that the command starts.
    pub(super) fn server(&self, command: &Command) -> Option<Target> {
        target::targets(command).into_iter().find(|target| {
            !self.ignores(target)
                && (target.is_server()
                    || matches(&self.patterns, target)
                    || self.configured.iter().any(|known| is_same(known, target)))
        })
    }

    pub fn ignores(&self, target: &Target) -> bool {
        matches(&self.ignored, target)
    }
}

/// By one of its names, or by its file's real path.
pub fn matches(patterns: &GlobSet, target: &Target) -> bool {
    let names = target.names.iter().map(Path::new);
    names.chain(target.keys.iter().map(Path::new)).any(|name| patterns.is_match(name))
}

/// The server in a client's entry.
fn configured(words: Vec<String>, base: &Command) -> Option<Target> {
    let target = target::main_target(&base.running(words.into_iter().map(Into::into).collect()))?;
    let is_bare_runner = |name: &OsString| name.to_str().is_some_and(target::is_runner);
    (!target.args.is_empty() || !target.keys.first().is_some_and(is_bare_runner)).then_some(target)
}

/// The same code, with arguments that begin as the configured ones: `tool mcp` is not `tool build`.
fn is_same(known: &Target, target: &Target) -> bool {
    let is_placeholder = |word: &OsStr| {
        word.as_bytes().iter().any(|byte| b"${".contains(byte)) || word.as_bytes().starts_with(b"~")
    };
    let fits = |(known, given): (&OsString, &OsString)| known == given || is_placeholder(known);
    let has_enough = match known.args.len() {
        0 => !known.is_program || target.args.is_empty(),
        count => count <= target.args.len(),
    };
    known.keys.first().is_some_and(|key| target.keys.contains(key))
        && has_enough
        && known.args.iter().zip(&target.args).all(fits)
}
