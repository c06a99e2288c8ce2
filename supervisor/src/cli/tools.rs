//! `mcpbox tools`.

mod diff;
mod list;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use mcpbox_base::dirs::Dirs;
use mcpbox_base::stderr::say;
use mcpbox_base::text::printable;
use mcpbox_inspect::pins::catalogue::{Catalogue, Choice, Server, ensure_one};
use mcpbox_inspect::{pins, tool_argument, trust};

use super::terminal::{BOLD, GOOD, PLAIN, Terminal, forgive_closed_pipe, is_closed_pipe, plural};
use crate::gateway::permissions::{self, Rules};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpbox tools list
  mcpbox tools diff notes
  mcpbox tools approve notes search")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show each server's trust score, and its tools as pinned or changed
    #[command(after_help = "Example:\n  mcpbox tools list --server notes --json")]
    List {
        /// Only this server
        #[arg(long, value_name = "ID")]
        server: Option<String>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Show how changed tools differ from their pins, field by field
    #[command(after_help = "Examples:\n  mcpbox tools diff\n  mcpbox tools diff notes search")]
    Diff(Names),
    /// Pin the changed definitions, so that clients see them and can call those tools
    #[command(after_help = "Examples:
  mcpbox tools approve notes search
  mcpbox tools approve notes
  mcpbox tools approve --all")]
    Approve {
        #[command(flatten)]
        names: Names,
        /// Every pending change, or with a server every one of that server's
        #[arg(long)]
        all: bool,
    },
    /// Put a server's trust score back to 800
    #[command(after_help = "Example:\n  mcpbox tools reset-trust notes")]
    ResetTrust(OneServer),
    /// Drop a server's pins, so that its tools are pinned afresh when next seen
    #[command(after_help = "Example:\n  mcpbox tools forget notes")]
    Forget(OneServer),
    /// Print Claude Code's allow and deny rules for `mcpbox call`, from the servers' policies
    #[command(after_help = "Example:\n  mcpbox tools permissions --server github")]
    Permissions {
        /// Only this server of servers.json
        #[arg(long, value_name = "ID")]
        server: Option<String>,
    },
}

#[derive(clap::Args)]
struct OneServer {
    /// The server's ID, or its key where several have one ID
    server: String,
}

#[derive(clap::Args)]
struct Names {
    /// The server's ID, or its key where several have one ID. Also takes SERVER__TOOL
    #[arg(value_name = "SERVER")]
    first: Option<String>,
    /// Its tools; all of them if none is named
    #[arg(value_name = "TOOL")]
    rest: Vec<String>,
    /// The same as SERVER
    #[arg(long, value_name = "ID")]
    server: Option<String>,
    /// The same as TOOL; may be repeated
    #[arg(long = "tool", value_name = "NAME")]
    tools: Vec<String>,
}

/// A server, unless any will do, and some of its tools, unless all are meant.
type Target<'a> = (Option<&'a str>, Vec<&'a str>);

impl Names {
    fn targets(&self) -> Result<Vec<Target<'_>>> {
        let mut words = self.first.iter().chain(&self.rest).map(String::as_str);
        let flagged = self.tools.iter().map(String::as_str);
        // No server's ID contains `__`, though a tool's name may.
        if self.server.is_some() || !self.first.as_ref().is_some_and(|it| it.contains("__")) {
            let server = self.server.as_deref().or_else(|| words.next());
            return Ok(vec![(server, words.chain(flagged).collect())]);
        }
        ensure!(self.tools.is_empty(), "give SERVER__TOOL or --tool, not both");
        let mut targets: Vec<Target> = Vec::new();
        for word in words {
            let Some((server, tool)) = word.split_once("__") else {
                bail!("\"{}\" is not SERVER__TOOL, as the first name is", printable(word));
            };
            match targets.iter_mut().find(|(known, _)| *known == Some(server)) {
                Some((_, tools)) => tools.push(tool),
                None => targets.push((Some(server), vec![tool])),
            }
        }
        Ok(targets)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let state = &Dirs::from_env()?.state;
    let catalogue = Catalogue::read(state)?;
    let mut terminal = Terminal::new();
    let outcome = match &args.command {
        Command::List { server, json } => {
            list::run(&catalogue.servers(server.as_deref())?, *json, state, &mut terminal)
        }
        Command::Permissions { server } => permissions(server.as_deref(), &mut terminal),
        Command::Diff(names) => show_changes(&catalogue, names, &mut terminal),
        Command::Approve { names, all } => approve(&catalogue, names, *all, state, &mut terminal),
        Command::ResetTrust(it) => reset_trust(catalogue.server(&it.server)?, state, &mut terminal),
        Command::Forget(it) => forget(catalogue.server(&it.server)?, state, &mut terminal),
    };
    let status = forgive_closed_pipe(outcome)?;
    match terminal.out.flush() {
        Err(error) if !is_closed_pipe(&error) => Err(error.into()),
        _ => Ok(status),
    }
}

fn permissions(server: Option<&str>, terminal: &mut Terminal) -> Result<ExitCode> {
    let Rules { allow, deny, problems } = crate::tasks::run(permissions::rules(server))?;
    let settings = serde_json::json!({ "permissions": { "allow": allow, "deny": deny } });
    problems.iter().for_each(|problem| say(format!("no rules for {problem}")));
    writeln!(terminal.out, "{settings:#}")?;
    Ok(if problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn show_changes(catalogue: &Catalogue, names: &Names, terminal: &mut Terminal) -> Result<ExitCode> {
    let mut choices = Vec::new();
    for (server, tools) in names.targets()? {
        choices.extend(catalogue.choose(server, &tools)?);
    }
    for choice in &choices {
        for (name, tool) in choice.changed() {
            diff::show((BOLD, format!("{} {name}", choice.server.name)), tool, terminal)?;
            let command = approval_command(choice.server, name);
            terminal.line("  to approve: ", &[(PLAIN, command)])?;
            terminal.line("", &[])?;
        }
    }
    conclude(&choices, terminal)
}

fn approve(
    catalogue: &Catalogue,
    names: &Names,
    all: bool,
    state: &Path,
    terminal: &mut Terminal,
) -> Result<ExitCode> {
    let mut choices = Vec::new();
    for (server, tools) in names.targets()? {
        let found = catalogue.choose(server, &tools)?;
        if all {
            ensure!(tools.is_empty(), "give --all or a tool's name, not both");
        } else if server.is_none() && tools.is_empty() {
            return say_what_is_pending(&found, terminal);
        } else {
            let changed = found.iter().filter(|it| it.changed().next().is_some());
            ensure_one(&changed.map(|it| it.server).collect::<Vec<_>>())?;
        }
        choices.extend(found);
    }
    // All is stored before anything is printed, so that a closed pipe cannot stop it halfway.
    let changed = choices.iter().filter(|it| it.changed().next().is_some());
    let store = |it: &Choice| pins::approve(it.server.owner(state), |tool| it.includes(tool));
    let outcomes: Vec<_> = changed.map(|it| (it.server, store(it))).collect();
    let failures = report(outcomes.iter().filter_map(|(_, outcome)| outcome.as_ref().err()));
    let mut print = || {
        for (server, approved) in &outcomes {
            for (name, tool) in approved.iter().flatten() {
                diff::show((GOOD, format!("approved {} {name}", server.name)), tool, terminal)?;
            }
        }
        conclude(&choices, terminal)
    };
    let status = print();
    if failures > 0 { Ok(ExitCode::from(2)) } else { status }
}

fn say_what_is_pending(choices: &[Choice], terminal: &mut Terminal) -> Result<ExitCode> {
    let commands = choices.iter().flat_map(|choice| {
        choice.changed().map(|(name, _)| (PLAIN, approval_command(choice.server, name)))
    });
    let commands: Vec<_> = commands.collect();
    if !commands.is_empty() {
        let pending = plural(commands.len() as u64, "change");
        let text = format!("Nothing was approved. `mcpbox tools diff` shows {pending} pending:");
        terminal.line(&text, &[])?;
        commands.into_iter().try_for_each(|command| terminal.line("  ", &[command]))?;
        terminal.line("Run one of those, or `mcpbox tools approve --all`.", &[])?;
    }
    conclude(choices, terminal)
}

fn approval_command(server: &Server, tool: &str) -> String {
    format!("mcpbox tools approve {}{}", server.name, tool_argument(tool))
}

/// Says that nothing was pending only if every file could be read.
fn conclude(choices: &[Choice], terminal: &mut Terminal) -> Result<ExitCode> {
    terminal.out.flush()?;
    if report(choices.iter().filter_map(|it| it.server.tools.as_ref().err())) > 0 {
        return Ok(ExitCode::FAILURE);
    }
    if choices.iter().all(|it| it.changed().next().is_none()) {
        terminal.line("No change is pending.", &[])?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns how many there were.
fn report<'a>(errors: impl Iterator<Item = &'a anyhow::Error>) -> usize {
    errors.inspect(|error| say(format!("{error:#}"))).count()
}

fn reset_trust(server: &Server, state: &Path, terminal: &mut Terminal) -> Result<ExitCode> {
    trust::reset(server.owner(state))?;
    let before = server.score.as_ref().map_or("damaged".into(), u16::to_string);
    let text = format!("{}: trust is {} (was {before})", server.name, trust::FIRST);
    terminal.line("", &[(PLAIN, text)])?;
    Ok(ExitCode::SUCCESS)
}

fn forget(server: &Server, state: &Path, terminal: &mut Terminal) -> Result<ExitCode> {
    let text = match (pins::forget(server.owner(state))?, &server.tools) {
        (false, _) => "has no pins".into(),
        (true, Ok(tools)) => format!("forgot {}", plural(tools.len() as u64, "pin")),
        (true, Err(_)) => "forgot the damaged pins".into(),
    };
    terminal.line("", &[(PLAIN, format!("{}: {text}", server.name))])?;
    Ok(ExitCode::SUCCESS)
}
