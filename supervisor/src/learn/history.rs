//! Chooses the runs to learn from, by their first records.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use mcpbox_base::text::printable;
use mcpbox_policy::nearest;
use mcpbox_records::filter::Filter;
use mcpbox_records::reader::{Envelope, Line, Position, Reader};
use mcpbox_records::record::{HiddenKey, RunStart};
use mcpbox_records::store::Store;
use mcpbox_sandbox::paths;

pub struct History {
    /// Oldest first.
    pub runs: Vec<Run>,
    pub latest: RunStart,
    pub env: BTreeSet<String>,
    pub set_env: BTreeMap<String, String>,
    /// Each as its latest run had it.
    pub credentials: Vec<HiddenKey>,
    pub policies: BTreeSet<String>,
    pub left_out: LeftOut,
}

pub struct Run {
    pub log: PathBuf,
    pub cwd: PathBuf,
    pub path_args: Vec<PathBuf>,
    pub package_dir: Option<PathBuf>,
}

#[derive(Default)]
pub struct LeftOut {
    pub unrecorded: u64,
    /// Logs of any server that are damaged at the start, or of a newer version.
    pub unreadable: u64,
    /// Other programs with this ID, each with its latest run and command.
    pub namesakes: BTreeMap<String, (String, Vec<String>)>,
}

impl History {
    pub fn find(state: &Path, server: &str, filter: &Filter) -> Result<Self> {
        let store = Store::new(state);
        let mut found: Option<Self> = None;
        let mut left_out = LeftOut::default();
        let mut servers = BTreeSet::new();
        for id in store.runs()?.into_iter().rev() {
            let log = store.log(&id);
            let Some((first, start)) = first_record(&log) else {
                left_out.unreadable += u64::from(log.exists());
                continue;
            };
            let is_chosen = filter.admits_run_id(&id) && filter.admits_run(&first);
            servers.insert(first.server.clone());
            if !is_chosen || !filter.admits(&first) {
                continue;
            }
            if start.recorder == "none" {
                left_out.unrecorded += 1;
                continue;
            }
            let history = found.get_or_insert_with(|| Self::ending_with(start.clone()));
            if program(&start) == program(&history.latest) {
                history.add_earlier(log, start);
            } else {
                left_out.namesakes.entry(program(&start).into()).or_insert((id, start.command));
            }
        }
        let Some(mut history) = found else {
            bail!("{}", printable(&why_none(server, &servers, &left_out)));
        };
        history.runs.reverse();
        Ok(Self { left_out, ..history })
    }

    fn ending_with(latest: RunStart) -> Self {
        let (runs, env, set_env, credentials, policies, left_out) = Default::default();
        Self { runs, latest, env, set_env, credentials, policies, left_out }
    }

    fn add_earlier(&mut self, log: PathBuf, start: RunStart) {
        let RunStart { cwd, policy, given, .. } = start;
        for (name, value) in given.set_env.iter().filter_map(|word| word.split_once('=')) {
            if !self.env.contains(name) {
                self.set_env.entry(name.into()).or_insert_with(|| value.into());
            }
        }
        self.env.extend(given.env.into_iter().filter(|name| !self.set_env.contains_key(name)));
        for key in given.credentials {
            let is_new = self.credentials.iter().all(|later| later.name != key.name);
            self.credentials.extend(is_new.then_some(key));
        }
        self.policies.insert(policy);
        let resolved = |path: &String| paths::resolve(path.as_ref());
        self.runs.push(Run {
            log,
            cwd: resolved(&cwd).unwrap_or_else(|| "/".into()),
            path_args: given.path_args.iter().filter_map(resolved).collect(),
            package_dir: given.package_dir.as_ref().and_then(resolved),
        });
    }
}

/// A package is one program however it is launched.
fn program(start: &RunStart) -> &str {
    start.given.package.as_deref().unwrap_or(&start.given.server_key)
}

fn first_record(log: &Path) -> Option<(Envelope, RunStart)> {
    match Reader::open(log, Position::default()).ok()?.next_line().ok()?? {
        Line::Record(first, bytes) => Some((first, serde_json::from_slice(bytes).ok()?)),
        _ => None,
    }
}

/// `None` if retention has removed the log since it was listed.
pub fn open(log: &Path) -> Result<Option<Reader>> {
    match Reader::open(log, Position::default()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        reader => reader.map(Some).with_context(|| format!("cannot read {}", log.display())),
    }
}

fn why_none(server: &str, servers: &BTreeSet<String>, left_out: &LeftOut) -> String {
    if left_out.unrecorded > 0 {
        return format!(
            "no run of `{server}` had a recorder, so what it used is unknown: run it without \
             `--engine landlock`, on a host where `mcpbox doctor` finds a recorder"
        );
    }
    let help = match nearest(server, servers.iter().map(String::as_str)) {
        _ if servers.contains(server) => "none passes --run and --since".into(),
        Some(near) => format!("did you mean `{near}`?"),
        None if left_out.unreadable > 0 => {
            "some logs are damaged or of a newer mcpbox, and `mcpbox log verify` names them".into()
        }
        None if servers.is_empty() => {
            "use the server under `mcpbox exec --mode audit -- COMMAND` first".into()
        }
        None => format!("the logs have {}", Vec::from_iter(servers.iter().cloned()).join(", ")),
    };
    format!("no run of `{server}` to learn from: {help}")
}
