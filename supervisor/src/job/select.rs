//! Which of a job's programs are servers: those that are detected anywhere, and those that the
//! job's options name or that import an SDK.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobSet};
use mcpbox_base::text::exact_glob;
use mcpbox_records::jobs::{Folder, Note, Unconfined};
use mcpbox_runtimes::target::{self, Target};
use mcpbox_runtimes::{Command, Identity, Invocation};
use serde::{Deserialize, Serialize};

use super::imports::{Script, Transport};
use super::masked;
use crate::clients::detect::{Detected, Detector, matches};

/// `git.toml` is for a server that is called `git`, and not for the system's git.
const SYSTEM: [&str; 7] =
    ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/libexec", "/usr/share"];

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Selection {
    /// From `--server`.
    pub patterns: Vec<String>,
    /// Those of policies, and from `--expect`.
    pub names: BTreeSet<String>,
    /// The device and inode of the job's own input.
    pub input: Option<(u64, u64)>,
}

pub(super) struct Selector {
    detector: Detector,
    selection: Selection,
    /// One for each pattern.
    globs: Vec<GlobSet>,
    cwd: PathBuf,
}

impl Selector {
    /// `cwd` is where the job began.
    pub fn new(detector: Detector, selection: Selection, cwd: &Path) -> Result<Self> {
        let globs = selection.patterns.iter().map(|pattern| {
            globs(pattern, cwd).with_context(|| format!("cannot use --server {pattern}"))
        });
        Ok(Self { globs: globs.collect::<Result<_>>()?, detector, selection, cwd: cwd.into() })
    }

    /// A first look that touches no file. False means that `server` finds nothing.
    pub fn may_be_server(&self, words: &[OsString]) -> bool {
        self.detector.may_be_server(words)
            || !self.globs.is_empty()
            || words.first().is_some_and(|program| !is_the_systems(program.as_ref()))
    }

    /// Whether a program needs a stand-in.
    pub fn is_known(&self, invocation: &Invocation) -> bool {
        self.detector.detect(invocation).is_some()
            || self.targets(invocation).iter().any(|target| {
                self.patterns(target).next().is_some() || self.is_named(invocation, target)
            })
    }

    /// The server that the process `pid` is about to be. What the summary must know is noted.
    pub fn server(&self, invocation: &Invocation, pid: i32, job: &Folder) -> Option<Detected> {
        // The tracer has no stream on which to complain.
        let note = |note| drop(job.note(&note));
        let targets = self.targets(invocation);
        let patterns: BTreeSet<_> = targets.iter().flat_map(|it| self.patterns(it)).collect();
        patterns.iter().for_each(|&pattern| note(Note::Matched(pattern.clone())));
        if let Some(server) = self.detector.detect(invocation) {
            return Some(server);
        }
        let target = targets.last()?;
        let transport = match !patterns.is_empty() || self.is_named(invocation, target) {
            true => Transport::Stdio,
            false => self.by_imports(invocation, target, pid)?,
        };
        let id = mcpbox_runtimes::id(invocation);
        if transport == Transport::Http {
            let reason = "it serves HTTP, and guard confines only servers on stdio".into();
            let command = masked(&invocation.command);
            note(Note::Unconfined(Unconfined { server: id, command, reason }));
            return None;
        }
        Some(Detected { id, is_confinable: !target.in_container, through_shell: false })
    }

    /// What a shell or a wrapper starts is looked at in its turn.
    fn targets(&self, invocation: &Invocation) -> Vec<Target> {
        let mut targets = target::targets(&Command::as_given(invocation));
        targets.retain(|target| !target.is_indirect && !self.detector.ignores(target));
        targets
    }

    fn patterns(&self, target: &Target) -> impl Iterator<Item = &String> {
        let all = self.selection.patterns.iter().zip(&self.globs);
        all.filter(move |(_, globs)| matches(globs, target)).map(|(pattern, _)| pattern)
    }

    fn is_named(&self, invocation: &Invocation, target: &Target) -> bool {
        let is_code = match file_of(target) {
            Some(file) => !is_the_systems(file),
            None => target.label.is_some(),
        };
        if !is_code || self.selection.names.is_empty() {
            return false;
        }
        let names = match mcpbox_runtimes::identify(invocation, None) {
            Ok(identity) => names(&identity, &self.cwd),
            // `exec` says what is wrong with it.
            Err(_) => vec![mcpbox_runtimes::id(invocation)],
        };
        names.iter().any(|name| self.selection.names.contains(name))
    }

    fn by_imports(&self, invocation: &Invocation, target: &Target, pid: i32) -> Option<Transport> {
        let file = match file_of(target) {
            Some(file) => file.to_owned(),
            None if target.keys.first()?.to_str()?.starts_with("module ") => {
                mcpbox_runtimes::identify(invocation, None).ok()?.source.name.into()
            }
            None => return None,
        };
        if target.in_container || !file.is_absolute() {
            return None;
        }
        let is_fed = input_of(pid).is_some_and(|input| Some(input) != self.selection.input);
        let (args, cwd, is_chore) = (&target.args, &invocation.cwd, target.names.is_empty());
        Script { file: &file, args, cwd, is_chore, is_fed }.transport()
    }
}

/// What a policy's file or `--expect` may call a server. An ID that is a hash differs between
/// machines, so such a server also goes by its file.
pub(super) fn names(server: &Identity, cwd: &Path) -> Vec<String> {
    let files = server.file.iter().flat_map(|real| [real, Path::new(&server.source.name)]);
    let forms = files.flat_map(|it| [it.file_name(), it.strip_prefix(cwd).ok().map(AsRef::as_ref)]);
    let names = forms.flatten().filter_map(OsStr::to_str);
    [&*server.id].into_iter().chain(names).map(Into::into).collect()
}

/// The device and inode of a process's input, unless it is a terminal or `/dev/null`.
pub(super) fn input_of(pid: i32) -> Option<(u64, u64)> {
    let input = fs::metadata(format!("/proc/{pid}/fd/0")).ok()?;
    (!input.file_type().is_char_device()).then(|| (input.dev(), input.ino()))
}

/// A pattern is for a name as in `[detect]`, for a file's name, or for a path from `cwd`.
fn globs(pattern: &str, cwd: &Path) -> Result<GlobSet> {
    let exact = |path: &Path| exact_glob(&path.to_string_lossy());
    let file = match pattern.contains('/') {
        true => format!("{}/{}", exact(cwd), pattern.trim_start_matches("./")),
        false => format!("**/{pattern}"),
    };
    let real = cwd.join(pattern).canonicalize().ok().map(|real| exact(&real));
    let mut set = GlobSet::builder();
    set.add(GlobBuilder::new(pattern).case_insensitive(true).build()?);
    for path in real.into_iter().chain([file]) {
        set.add(GlobBuilder::new(&path).literal_separator(true).build()?);
    }
    Ok(set.build()?)
}

fn file_of(target: &Target) -> Option<&Path> {
    target.keys.iter().map(Path::new).find(|key| key.is_absolute())
}

fn is_the_systems(file: &Path) -> bool {
    SYSTEM.iter().any(|folder| file.starts_with(folder))
        && !file.iter().any(|part| part == "node_modules")
}
