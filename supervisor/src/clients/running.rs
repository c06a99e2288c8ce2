//! The servers that are running now: under mcpbox, by their logs, and outside it, by `/proc`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use mcpbox_daemon::messages::LiveRun;
use mcpbox_records::reader::{Line, Position, Reader};
use mcpbox_records::record::RunStart;
use mcpbox_records::store::Store;
use mcpbox_runtimes::{Invocation, target};
use mcpbox_sandbox::procfs;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::detect::Detector;

#[derive(Serialize)]
pub struct Unwrapped {
    pub server: String,
    pub pid: u32,
    /// With secrets masked.
    pub command: Vec<String>,
}

/// Oldest first.
pub fn live_runs(state: &Path) -> Result<Vec<LiveRun>> {
    let store = Store::new(state);
    let read = |run: &String| {
        let log = store.log(run);
        match live_run(&log) {
            // Another run's clean-up has removed it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            run => run.with_context(|| format!("cannot read {}", log.display())).transpose(),
        }
    };
    store.runs()?.iter().filter_map(read).collect()
}

fn live_run(log: &Path) -> io::Result<Option<LiveRun>> {
    #[derive(Deserialize)]
    struct Counted {
        count: u64,
    }
    let mut reader = Reader::open(log, Position::default())?;
    if !reader.live {
        return Ok(None);
    }
    let Some(Line::Record(first, bytes)) = reader.next_line()? else { return Ok(None) };
    let Ok(RunStart { pid, engine, mode, .. }) = serde_json::from_slice(bytes) else {
        return Ok(None);
    };
    let (mut calls, mut blocked) = (0, 0u64);
    while let Some(line) = reader.next_line()? {
        let Line::Record(record, bytes) = line else { continue };
        calls += u64::from(record.kind == "call");
        if record.verdict.as_deref() == Some("blocked")
            && matches!(&*record.kind, "call" | "file" | "exec" | "net" | "http")
        {
            let count = serde_json::from_slice(bytes).map_or(1, |Counted { count }| count);
            blocked = blocked.saturating_add(count);
        }
    }
    let (server, run, started) = (first.server, first.run, first.time.to_string());
    let uid = log.metadata()?.uid();
    Ok(Some(LiveRun { server, run, pid, uid, started, engine, mode, calls, blocked }))
}

struct Process {
    parent: u32,
    words: Vec<OsString>,
}

/// The servers with no `mcpbox exec` above them. A launcher stands for all that it has started.
pub fn unwrapped(detector: &Detector, home: &Path) -> Result<Vec<Unwrapped>> {
    ensure!(procfs::is_ours(), "cannot list /proc");
    let pids = procfs::processes().map(|pid| pid.as_raw().cast_unsigned());
    let processes: BTreeMap<u32, Process> =
        pids.filter_map(|pid| Some((pid, Process::read(pid)?))).collect();
    let detect = |(pid, process): (&u32, &Process)| {
        let invocation =
            detector.may_be_server(&process.words).then(|| process.as_started(*pid, home))?;
        // A shell's server is a process of its own, for as long as it runs.
        let server = detector.detect(&invocation).filter(|server| !server.through_shell)?;
        Some((*pid, server.id))
    };
    let servers: BTreeMap<u32, String> = processes.iter().filter_map(detect).collect();
    let is_covered = |pid: u32| {
        let parent = |pid: &u32| processes.get(pid).map(|process| process.parent);
        // The listing is no snapshot, so reused numbers could make a circle.
        let mut ancestors = std::iter::successors(parent(&pid), parent).take(processes.len());
        ancestors.any(|up| {
            servers.contains_key(&up) || processes.get(&up).is_some_and(Process::is_supervisor)
        })
    };
    let describe = |(&pid, server): (&u32, &String)| {
        let words = processes[&pid].words.iter().map(|word| word.to_string_lossy().into_owned());
        let command = mcpbox_records::masked_command(&words.collect::<Vec<_>>());
        Unwrapped { server: server.clone(), pid, command }
    };
    Ok(servers.iter().filter(|(pid, _)| !is_covered(**pid)).map(describe).collect())
}

impl Process {
    fn read(pid: u32) -> Option<Self> {
        let pid = Pid::from_raw(pid.cast_signed());
        let parent = procfs::parent_of(pid)?.as_raw().cast_unsigned();
        let mut words = procfs::words(pid, "cmdline")?;
        // npm puts a title such as `npm exec PACKAGE` in place of its words.
        if let [title] = &words[..]
            && !title.as_bytes().starts_with(b"/")
        {
            let parts = title.as_bytes().split(|&byte| byte == b' ');
            words = parts.map(|word| OsStr::from_bytes(word).into()).collect();
        }
        Some(Self { parent, words })
    }

    /// Another user's folder and variables cannot be read, and are done without.
    fn as_started(&self, pid: u32, home: &Path) -> Invocation {
        let variables = procfs::words(Pid::from_raw(pid.cast_signed()), "environ");
        let variable = |text: &OsString| {
            let mut halves = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
            Some((halves.next()?.into(), halves.next()?.into()))
        };
        Invocation {
            command: self.words.clone(),
            cwd: fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_else(|_| "/".into()),
            env: variables.iter().flatten().filter_map(variable).collect(),
            home: home.to_owned(),
        }
    }

    fn is_supervisor(&self) -> bool {
        let [program, verb, ..] = &self.words[..] else { return false };
        target::is_mcpbox(program) && verb == "exec"
    }
}
