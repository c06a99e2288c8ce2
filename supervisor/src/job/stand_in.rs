//! Where tracing is refused: stand-ins on `PATH` for shells, launchers and installed servers.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use mcpbox_base::dirs::Dirs;
use mcpbox_records::jobs::Folder;
use mcpbox_runtimes::{SYSTEM_PATH, is_executable};
use mcpbox_tracer::inherited;

use super::Membership;
use super::catch::exec_words;
use super::select::Selector;
use crate::clients::detect::{Detector, invocation};
use crate::clients::shim;

const FOLDER: &str = "stand-ins";
const LAUNCHERS: &str =
    "npx npm pnpm pnpx yarn bunx bun deno node uvx uv pipx python python3 docker podman";

/// Returns the job's `PATH`.
pub(super) fn install(
    folder: &Folder,
    mcpbox: &Path,
    selector: &Selector,
    dirs: &Dirs,
) -> Result<OsString> {
    let bin = folder.0.join(FOLDER);
    shim::install(&bin)?;
    let path = env::var_os("PATH").unwrap_or_else(|| SYSTEM_PATH.join(":").into());
    let entries = env::split_paths(&path).flat_map(fs::read_dir).flatten().flatten();
    let is_wanted = |entry: &fs::DirEntry| {
        let words = vec![entry.path().into()];
        LAUNCHERS.split(' ').any(|launcher| entry.file_name() == launcher)
            || selector.may_be_server(&words) && selector.is_known(&invocation(dirs, words))
    };
    // A version manager's shim may search `PATH` too, and the two would start each other for ever.
    let is_managed = |name: &OsString| {
        env::split_paths(&path).any(|it| it.ends_with("shims") && it.join(name).exists())
    };
    let names = entries.filter(is_wanted).map(|entry| entry.file_name());
    let names: BTreeSet<_> = names.filter(|name| !is_managed(name)).collect();
    for name in names.iter().filter(|name| !bin.join(name).exists()) {
        let words =
            [mcpbox.as_os_str(), "guard".as_ref(), "--stand-in".as_ref(), "--".as_ref(), name];
        let line = shlex::bytes::try_join(words.map(OsStr::as_bytes))?;
        let file =
            fs::File::options().write(true).create_new(true).mode(0o700).open(bin.join(name));
        file?.write_all(&[b"#!/bin/sh\nexec ", &line[..], b" \"$@\"\n"].concat())?;
    }
    env::join_paths([bin].into_iter().chain(env::split_paths(&path)))
        .context("a state folder with a `:` in its path cannot go on PATH")
}

/// What a launcher's stand-in does. Returns only if it cannot run the real one.
pub fn run(words: Vec<OsString>) -> Result<std::io::Error> {
    let dirs = Dirs::from_env()?;
    let mut call = invocation(&dirs, words);
    let path = without_stand_ins(&env::var_os("PATH").unwrap_or_default());
    let mut programs = env::split_paths(&path).map(|folder| folder.join(&call.command[0]));
    let Some(program) = programs.find(|program| is_executable(program)) else {
        return Ok(std::io::ErrorKind::NotFound.into());
    };
    call.env.insert("PATH".into(), path.clone());
    let (detector, pid) = (Detector::load(&dirs, &call.cwd)?, std::process::id().cast_signed());
    let server = match Membership::find(&dirs)? {
        Some(job) => job.selector(detector)?.server(&call, pid, &job.folder),
        None => detector.detect(&call),
    };
    let Some(server) = server else {
        // Python would look a bare name up again, and miss its virtualenv.
        call.command[0] = program.into();
        return Ok(inherited::exec(&call.command[0], &call.command));
    };
    let argv = [exec_words(&env::current_exe()?, &server), call.command].concat();
    Ok(inherited::exec(&argv[0], &argv))
}

/// The state folder and the ID of the job whose stand-ins these are.
pub(super) fn job_of(folder: &Path) -> Option<(PathBuf, String)> {
    let job = folder.parent().filter(|_| folder.ends_with(FOLDER))?;
    let (state, id) = (job.parent()?.parent()?, job.file_name()?.to_str()?);
    Folder::of(state, id).map(|_| (state.into(), id.into()))
}

pub(super) fn without_stand_ins(path: &OsStr) -> OsString {
    let folders = env::split_paths(path).filter(|folder| job_of(folder).is_none());
    env::join_paths(folders).unwrap_or_else(|_| path.into())
}
