//! Starts an entry as its client would, lists its tools, and reads what the run's log says.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use mcpbox_base::dirs::Dirs;
use mcpbox_base::settings::Settings;
use mcpbox_records::reader::{Line, Position, Reader};
use mcpbox_records::store::Store;
use mcpbox_runtimes::launcher::is_proxy_or_roots;
use serde_json::Value;

use super::needs::declared;
use crate::clients::config::entry::{self, Entry};
use crate::clients::config::placeholders::Placeholders;
use crate::clients::config::{self, places};
use crate::gateway::survey::Survey;

const PREFETCHED_AT_ONCE: usize = 4;

/// What the official SDKs pass on, and where the log must go.
const PASSED: [&str; 6] = ["LOGNAME", "PATH", "SHELL", "TERM", "USER", "MCPBOX_STATE_DIR"];
/// Long enough for a first download.
const TIMEOUT: Duration = Duration::from_secs(120);

pub enum Trial {
    /// With the reason.
    Skipped(String),
    Ran {
        tools: Result<Vec<String>>,
        blocked: Vec<Blocked>,
    },
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Blocked {
    pub what: String,
    /// What `mcpbox allow` knows it by.
    pub denial: Option<String>,
}

pub fn verify(entry: &Entry, placeholders: &Placeholders, dirs: &Dirs) -> Result<Trial> {
    if entry.is_disabled {
        return Ok(Trial::Skipped("it is disabled".into()));
    }
    if let Err(reason) = command(entry, placeholders) {
        return Ok(Trial::Skipped(reason));
    }
    let command = &|| command(entry, placeholders).map_err(anyhow::Error::msg);
    let store = Store::new(&dirs.state);
    let (earlier, max_pages) = (store.runs()?, Settings::load(dirs)?.limits.pages);
    let (catalog, pid) =
        Survey { command, timeout: TIMEOUT, advice: " (two minutes)", max_pages }.run();
    let mut blocked = BTreeSet::new();
    for run in store.runs()?.difference(&earlier) {
        blocked.extend(blocked_in(&store, run, pid)?);
    }
    let tools = catalog.map(|catalog| catalog.tool_names().into_iter().map(Into::into).collect());
    Ok(Trial::Ran { tools, blocked: blocked.into_iter().collect() })
}

/// Installs these entries' packages now, since a client gives a first start only seconds.
pub fn prefetch(launches: Vec<Command>) {
    for group in launches.chunks(PREFETCHED_AT_ONCE) {
        let start = |launch: &Command| {
            let mut command = Command::new(std::env::current_exe().ok()?);
            command.args(["exec", "--prefetch"]).args(launch.get_args().skip(1)).env_clear();
            command.envs(launch.get_envs().filter_map(|(name, value)| Some((name, value?))));
            command.current_dir(launch.get_current_dir()?).stdin(Stdio::null()).spawn().ok()
        };
        // One that fails has said why, and is tried again when it starts.
        Vec::from_iter(group.iter().filter_map(start))
            .iter_mut()
            .for_each(|child| _ = child.wait());
    }
}

/// The command of each entry in the clients' configs.
pub fn commands(home: &Path, cwd: &Path) -> Vec<Command> {
    let mut commands = Vec::new();
    for place in places::without_repeats(places::existing(home, cwd)) {
        let Ok(document) =
            config::read(&place.file).and_then(|text| config::parse(&place.file, text))
        else {
            continue;
        };
        let entries = entry::all(&document).into_iter().filter(|entry| place.has(entry));
        commands.extend(
            entries
                .filter_map(|entry| command(&entry, &Placeholders::of(&entry, &place, home)).ok()),
        );
    }
    commands
}

pub fn command(entry: &Entry, placeholders: &Placeholders) -> Result<Command, String> {
    let fill = |text: &str, is_shell_line| {
        let filled = placeholders.for_starting(text, is_shell_line);
        filled.map_err(|placeholder| format!("only the client has a value for {placeholder}"))
    };
    if !placeholders.cwd.is_dir() {
        return Err(format!("its folder {} is missing", placeholders.cwd.display()));
    }
    let words = entry.launch.as_ref().map(|it| it.split_words(placeholders)).unwrap_or_default();
    let mut command = Command::new(fill(words.first().ok_or("it has no command")?, false)?);
    for pair in words.windows(2) {
        command.arg(fill(&pair[1], matches!(&*pair[0], "-c" | "-lc"))?);
    }
    command.current_dir(&placeholders.cwd).env_clear().env("HOME", &placeholders.home);
    command.envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_passed)));
    for (name, value) in declared(entry, placeholders, &mut Vec::new()) {
        let value = value.map(|value| fill(&value, false)).transpose()?;
        command.envs(value.or_else(|| std::env::var(&name).ok()).map(|value| (name, value)));
    }
    Ok(command)
}

/// Behind a company's proxy, a download needs the shell's settings for it.
fn is_passed(name: &str) -> bool {
    PASSED.contains(&name) || is_proxy_or_roots(name)
}

/// Nothing, unless the run is that process's: a client may have started a server meanwhile.
fn blocked_in(store: &Store, run: &str, pid: Option<u32>) -> Result<Vec<Blocked>> {
    let mut reader = Reader::open(&store.log(run), Position::default())?;
    let mut blocked = Vec::new();
    while let Some(Line::Record(envelope, bytes)) = reader.next_line()? {
        let record: Value = serde_json::from_slice(bytes)?;
        if envelope.kind == "run_start" && record["pid"].as_u64() != pid.map(u64::from) {
            break;
        }
        let field = |name: &str| record[name].as_str().unwrap_or_default();
        let what = match &*envelope.kind {
            _ if field("verdict") != "blocked" => continue,
            "tool_seen" => format!("the tool {} (see `mcpbox log --run {run}`)", field("tool")),
            "file" | "exec" | "net" | "http" => format!("{} {}", field("op"), field("target")),
            "detection" => field("detail").into(),
            _ => continue,
        };
        blocked.push(Blocked { what, denial: record["denial"].as_str().map(Into::into) });
    }
    Ok(blocked)
}
