//! Follows `#!` lines from a command to the binary that runs it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::command::Command;
use super::entry::Language;
use super::{Error, code, files, lookup};

const MAX_DEPTH: usize = 8;
const HEAD: u64 = 4096;

/// A command that starts its interpreter directly, and so does not depend on `PATH`.
#[derive(Debug)]
pub struct Chain {
    /// The binary as it was found. Python finds its virtualenv through this path.
    pub program: PathBuf,
    pub real: PathBuf,
    pub argv: Vec<OsString>,
    /// The real paths of the scripts on the way, the outermost first.
    pub scripts: Vec<PathBuf>,
    /// `env` and `sh`, where the kernel would have run them on the way.
    pub go_betweens: Vec<PathBuf>,
    /// How many words at the end of `argv` followed the original program.
    pub given: usize,
}

impl Chain {
    /// Variables that a `#!/usr/bin/env -S` line sets are assigned, but do not steer discovery.
    pub fn resolve(command: &mut Command) -> Result<Self, Error> {
        let mut argv = command.words.clone();
        let given = argv.len().saturating_sub(1);
        let (mut scripts, mut go_betweens) = (Vec::new(), Vec::new());
        for _ in 0..MAX_DEPTH {
            let Some(first) = argv.first_mut() else { break };
            let program = lookup::find(first, command)?;
            *first = program.clone().into();
            let refuse = |reason| Error::NotExecutable { path: program.clone(), reason };
            let real = files::real(&program).ok_or_else(|| refuse("cannot be resolved"))?;
            // A file that may be run but not read can only be a binary.
            let head = files::head(&real, HEAD).filter(|head| !head.starts_with(b"\x7fELF"));
            let Some(head) = head else {
                return Ok(Self { program, real, argv, scripts, go_betweens, given });
            };
            let mut line =
                shebang(&head).ok_or_else(|| refuse("is not a binary, and has no #! line"))?;
            let interpreter = PathBuf::from(&line[0]);
            let text = String::from_utf8_lossy(&head);
            if let Some(python) = pip_trampoline(&text, &real) {
                line = vec![python.into()];
                go_betweens.push(interpreter);
            } else if let Some(script) =
                pnpm_trampoline(&text, &real).filter(|_| scripts.is_empty())
            {
                line = vec!["node".into()];
                *first = script.clone().into();
                go_betweens.push(interpreter);
                scripts.push(script);
            } else if interpreter.ends_with("env")
                && let Some(inner) = command.running(line.clone()).without_env()
            {
                line = inner.words;
                command.assigned.extend(inner.assigned);
                go_betweens.push(interpreter);
            }
            scripts.push(real);
            argv.splice(0..0, line);
        }
        Err(match command.words.first() {
            Some(path) => {
                Error::NotExecutable { path: path.into(), reason: "has too many nested #! lines" }
            }
            None => Error::Launcher("no command was given".into()),
        })
    }

    pub fn language(&self) -> Language {
        match Language::of(files::name(&self.real)) {
            Language::Other => Language::of(files::name(&self.program)),
            language => language,
        }
    }
}

/// The interpreter and its one optional argument, split as the kernel splits them.
fn shebang(head: &[u8]) -> Option<Vec<OsString>> {
    let head = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head);
    let line = head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?.trim_ascii();
    let words = line.splitn(2, u8::is_ascii_whitespace).map(<[u8]>::trim_ascii);
    (!line.is_empty()).then(|| words.map(|word| OsStr::from_bytes(word).into()).collect())
}

/// pip and uv start a script through `sh` when the interpreter's path is long, odd or relative.
fn pip_trampoline(text: &str, script: &Path) -> Option<PathBuf> {
    const OWN_FOLDER: &str = r#""$(dirname -- "$(realpath -- "$0")")"/"#;
    let line = text.lines().nth(1)?.strip_prefix("'''exec' ")?;
    let words = shlex::split(line.strip_prefix(OWN_FOLDER).unwrap_or(line))?;
    Some(script.parent()?.join(words.first()?))
}

/// pnpm puts shell scripts where npm puts links.
fn pnpm_trampoline(text: &str, script: &Path) -> Option<PathBuf> {
    let line = text.lines().find_map(|line| line.trim().strip_prefix("exec node "))?;
    let target = line.trim().strip_prefix("\"$basedir/")?.strip_suffix("\" \"$@\"")?;
    files::real(&script.parent()?.join(target)).filter(|file| code::npm_package(file).is_some())
}
