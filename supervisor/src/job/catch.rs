//! Decides what becomes of each program that a traced job executes.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mcpbox_base::text::printable;
use mcpbox_records::jobs::{Folder, Note, Unconfined};
use mcpbox_runtimes::{Invocation, is_executable, target};
use mcpbox_sandbox::procfs::Fields;
use mcpbox_tracer::{Image, Judge, Replacement, Verdict};
use nix::errno::Errno;

use super::select::Selector;
use super::{masked, registration};
use crate::clients::detect::Detected;

pub(super) struct Catcher<'a> {
    pub selector: &'a Selector,
    pub folder: &'a Folder,
    pub home: &'a Path,
    pub mcpbox: &'a Path,
    /// What tells `exec` its job.
    pub variables: [(&'static str, &'a OsStr); 2],
    /// With CAP_SYS_PTRACE, tracing does not turn setuid off.
    pub keeps_privileges: bool,
}

impl Judge for Catcher<'_> {
    fn judge(&self, image: &Image) -> Verdict {
        let script = image.script_position();
        let verdict = (self.own_command(image, script))
            .or_else(|| self.server(image, script))
            .or_else(|| self.privileged(image, script));
        verdict.map_or(Verdict::Follow, Verdict::Replace)
    }

    fn killed(&self, words: &[OsString], cause: Errno) {
        let command = masked(words).join(" ");
        self.note(Note::Warning(format!(
            "killed `{command}`, which could not be checked: {cause}"
        )));
    }
}

impl Catcher<'_> {
    /// `exec` and `guard` each need a tree that nobody traces.
    fn own_command(&self, image: &Image, script: Option<usize>) -> Option<Replacement> {
        let verb = image.argv.get(1).filter(|verb| *verb == "exec" || *verb == "guard")?;
        let binary = fs::read_link(image.in_proc("exe")).unwrap_or_else(|_| image.path.clone());
        if script.is_some() || binary != self.mcpbox && !target::is_mcpbox(binary.as_os_str()) {
            return None;
        }
        if verb == "guard" {
            let warning = "the job ran `mcpbox guard`, whose servers count as another job's";
            self.note(Note::Warning(warning.into()));
        }
        let _ = registration::expect(self.folder, image.pid, "");
        let again = image.again(image.binary(), "mcpbox: cannot start itself again\n".into());
        Some(Replacement { env: self.environment(image), ..again })
    }

    fn server(&self, image: &Image, script: Option<usize>) -> Option<Replacement> {
        let arguments = image.argv.get(script.unwrap_or(0) + 1..).unwrap_or_default();
        let as_called = [&[program(image).into()], arguments].concat();
        // A script's own name may say nothing, while its `#!` line does.
        let mut forms = [as_called].into_iter().chain(script.map(|_| image.argv.clone()));
        // A shell or a wrapper goes on, and keeps its meaning: the server is caught in its turn.
        let (mut command, server) = forms.find_map(|words| {
            let server = self.detect(image, &words).filter(|server| !server.through_shell)?;
            Some((words, server))
        })?;

        let mut argv = exec_words(self.mcpbox, &server);
        if let (None, Some(name)) = (script, image.argv.first()) {
            if is_found_as(image, name) {
                command[0].clone_from(name);
            } else if Path::new(name).file_name() != Path::new(&command[0]).file_name() {
                argv.insert(2, [OsStr::new("--argv0"), name].join(OsStr::new("=")));
            }
        }
        argv.extend(command);
        let _ = registration::expect(self.folder, image.pid, &server.id);
        let failure = format!("{} is not started: cannot run {}", server.id, self.mcpbox.display());
        let failure = format!("mcpbox: {}\n", printable(&failure));
        Some(Replacement {
            program: self.mcpbox.into(),
            argv,
            env: self.environment(image),
            failure,
        })
    }

    /// The kernel withholds a traced program's privileges, so it is executed again, untraced.
    fn privileged(&self, image: &Image, script: Option<usize>) -> Option<Replacement> {
        if self.keeps_privileges {
            return None;
        }
        // `/proc` is slower, and this is asked of every program.
        let is_plain = script.is_none() && image.path.is_absolute();
        let is_plain = is_plain && !["/dev", "/proc"].iter().any(|it| image.path.starts_with(it));
        let binary = if is_plain { image.path.clone() } else { image.in_proc("exe") };
        if !would_gain(image, &binary) {
            return None;
        }
        let name = image.path.file_name().unwrap_or_default().to_string_lossy();
        let reason = format!("{name} gains privileges, so nothing that it starts can be caught");
        self.note(match self.detect(image, &image.argv) {
            Some(server) => Note::Unconfined(Unconfined {
                server: server.id,
                command: masked(&image.argv),
                reason,
            }),
            None => Note::Warning(reason),
        });
        Some(image.again(image.binary(), format!("mcpbox: cannot run {}\n", printable(&name))))
    }

    fn detect(&self, image: &Image, words: &[OsString]) -> Option<Detected> {
        if !self.selector.may_be_server(words) {
            return None;
        }
        let invocation = Invocation {
            command: words.to_vec(),
            cwd: fs::read_link(image.in_proc("cwd")).unwrap_or_else(|_| "/".into()),
            env: image.env().filter_map(split).map(|(n, value)| (n.into(), value.into())).collect(),
            home: self.home.into(),
        };
        self.selector.server(&invocation, image.pid, self.folder)
    }

    fn environment(&self, image: &Image) -> Vec<OsString> {
        let is_ours = |variable: &OsStr| {
            split(variable).is_some_and(|(name, _)| self.variables.iter().any(|it| it.0 == name))
        };
        let ours = self.variables.map(|(name, value)| [name.as_ref(), value].join(OsStr::new("=")));
        image.env().filter(|variable| !is_ours(variable)).map(Into::into).chain(ours).collect()
    }

    /// The tracer has no stream on which to complain.
    fn note(&self, note: Note) {
        let _ = self.folder.note(&note);
    }
}

/// What goes in front of a server's command.
pub(super) fn exec_words(mcpbox: &Path, server: &Detected) -> Vec<OsString> {
    let engine = (!server.is_confinable).then_some("--engine=none");
    let words = ["exec"].into_iter().chain(engine).chain(["--"]);
    [mcpbox.into()].into_iter().chain(words.map(Into::into)).collect()
}

/// A path to the program that `exec` does not look up on `PATH`, and that outlasts descriptors.
fn program(image: &Image) -> PathBuf {
    let descriptor =
        ["/dev/fd", "/proc/self/fd"].iter().find_map(|it| image.path.strip_prefix(it).ok());
    if descriptor.is_some() || image.path == Path::new("/proc/self/exe") {
        let open = descriptor.and_then(|rest| image.in_proc("fd").join(rest).canonicalize().ok());
        return open.or_else(|| fs::read_link(image.in_proc("exe")).ok()).unwrap_or_default();
    }
    let is_bare = !image.path.as_os_str().as_bytes().contains(&b'/');
    if is_bare { Path::new(".").join(&image.path) } else { image.path.clone() }
}

/// Whether the program is what its `PATH` gives for this bare name.
fn is_found_as(image: &Image, name: &OsStr) -> bool {
    let path = image.env().filter_map(split).find(|(name, _)| *name == "PATH");
    let mut found = path.iter().flat_map(|it| std::env::split_paths(it.1)).map(|it| it.join(name));
    found.find(|it| it.is_relative() || is_executable(it)).is_some_and(|it| it == image.path)
}

fn would_gain(image: &Image, binary: &Path) -> bool {
    let Ok(file) = binary.metadata() else { return false };
    let is_set = |bit| file.mode() & bit != 0;
    let has_capabilities = Image::has_file_capabilities(binary);
    if !is_set(libc::S_ISUID | libc::S_ISGID) && !has_capabilities {
        return false;
    }
    let status = Fields::of(&fs::read(image.in_proc("status")).unwrap_or_default());
    let is = |field: &str, value: u32| status.number(field, 10) == Some(value.into());
    let gains = is_set(libc::S_ISUID) && !is("Uid", file.uid())
        || is_set(libc::S_ISGID) && !is("Gid", file.gid())
        || has_capabilities && !is("Uid", 0);
    gains && !is("NoNewPrivs", 1)
}

fn split(variable: &OsStr) -> Option<(&OsStr, &OsStr)> {
    let bytes = variable.as_bytes();
    let at = memchr::memchr(b'=', bytes)?;
    Some((OsStr::from_bytes(&bytes[..at]), OsStr::from_bytes(&bytes[at + 1..])))
}
