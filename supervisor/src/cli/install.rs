//! `mcpbox install` and `mcpbox uninstall`.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use mcpbox_base::dirs::Dirs;
use mcpbox_base::stderr::say;
use mcpbox_base::text::cut;

use super::allow::Allowing;
use super::servers::Server;
use super::terminal::{BAD, BOLD, DIM, GOOD, PLAIN, Span, Terminal, WARNING, has_person, plural};
use crate::client_files;
use crate::clients::config::entry;
use crate::clients::config::placeholders::Placeholders;
use crate::clients::config::places::Place;
use crate::clients::install::plan::{Disposition, Outcome};
use crate::clients::install::remote::is_remote_wrapper;
use crate::clients::install::verify::{Blocked, Trial, command, prefetch, verify};
use crate::clients::install::{Direction, Done, Installer, diff, own_path};

pub const INSTALL_EXAMPLES: &str = "Examples:
  mcpbox install --dry-run
  mcpbox install --client cursor --verify
  mcpbox install --config team/mcp.json";
pub const UNINSTALL_EXAMPLES: &str = "Examples:
  mcpbox uninstall
  mcpbox uninstall --client cursor --dry-run";
const MAX_NAMED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Only this client's files
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(client_files::clients()))]
    client: Vec<String>,
    /// Only this file, of any client's shape
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Show a diff, and write no config
    #[arg(long)]
    dry_run: bool,
    /// Then start each server, list its tools, and say what was blocked
    #[arg(long)]
    verify: bool,
}

#[derive(clap::Args)]
pub struct InstallArgs {
    #[command(flatten)]
    common: Args,
    /// Exit with 1 if a local server is left unconfined
    #[arg(long)]
    strict: bool,
    /// Also wrap entries that are a URL, so that their messages are checked and logged
    #[arg(long)]
    remote: bool,
}

pub fn install(InstallArgs { common, strict, remote }: InstallArgs) -> Result<ExitCode> {
    run(&common, Direction::Install(own_path()?), strict, remote)
}

pub fn uninstall(args: Args) -> Result<ExitCode> {
    run(&args, Direction::Uninstall, false, false)
}

fn run(args: &Args, direction: Direction, is_strict: bool, wraps_remote: bool) -> Result<ExitCode> {
    let cwd = std::env::current_dir().context("cannot find the working directory")?;
    let mut installer = Installer::new(Dirs::from_env()?, cwd, direction, args.dry_run);
    installer.wraps_remote = wraps_remote;
    let mut report = Report {
        terminal: Terminal::new(),
        dispositions: Vec::new(),
        failures: 0,
        has_plugins: false,
        unconfined: Vec::new(),
        launches: Vec::new(),
    };
    let mut untouched = 0;
    for place in installer.places(&args.client, &args.config) {
        match installer.apply(&place) {
            Ok(done) => report.file(&installer, &place, &done, args.verify),
            Err(error) => {
                say(format!("{error:#}. The file is left as it is"));
                untouched += 1;
            }
        }
    }
    prefetch(std::mem::take(&mut report.launches));
    if untouched == 0 || !report.dispositions.is_empty() {
        report.summary(&installer, args.verify);
    }
    let has_failed = report.failures > 0 || (is_strict && !report.unconfined.is_empty());
    Ok(ExitCode::from(if untouched > 0 { 2 } else { u8::from(has_failed) }))
}

struct Report {
    terminal: Terminal,
    dispositions: Vec<Disposition>,
    failures: u64,
    /// Whether a plugin's server was wrapped.
    has_plugins: bool,
    /// The names of the local servers that keep all of the user's rights.
    unconfined: Vec<String>,
    /// Of the confined entries that no trial has installed yet.
    launches: Vec<Command>,
}

impl Report {
    /// A reader that has gone away must not stop the work half-way.
    fn line(&mut self, stem: &str, spans: &[Span]) {
        let _ = self.terminal.line(stem, spans).and_then(|()| self.terminal.out.flush());
    }

    fn file(&mut self, installer: &Installer, place: &Place, done: &Done, verifies: bool) {
        let Done { before, plan, copy } = done;
        if plan.outcomes.is_empty() {
            return;
        }
        let name = place.file.to_string_lossy();
        let client = if place.client.is_empty() { "" } else { &format!("  {}", place.client) };
        self.line("", &[(BOLD, name.to_string()), (DIM, client.into())]);
        let entries = entry::all(plan.edited.as_ref().unwrap_or(before));
        for outcome in &plan.outcomes {
            self.outcome(outcome);
            self.has_plugins |= !place.plugins.is_empty()
                && matches!(
                    outcome.disposition,
                    Disposition::Confined | Disposition::OnlyInspected
                );
            let (entry, dirs) = (&entries[outcome.index], &installer.dirs);
            let is_local = entry.url.is_none()
                && entry.launch.as_ref().is_none_or(|it| !is_remote_wrapper(&it.words));
            let is_open = match outcome.disposition {
                Disposition::LeftAlone => entry.launch.is_some() || !entry.node.is_map(),
                _ => outcome.reason.is_some(),
            };
            if is_local
                && is_open
                && !entry.is_disabled
                && matches!(installer.direction, Direction::Install(_))
            {
                self.unconfined.push(outcome.name.clone());
            }
            if outcome.disposition == Disposition::LeftAlone {
                continue;
            }
            let placeholders = Placeholders::of(entry, place, &dirs.home);
            let server = || Server::launched_by(&command(entry, &placeholders).ok()?);
            if outcome.disposition == Disposition::Confined
                && let Some(Ok(summary)) = server().map(|server| server.summary())
            {
                self.detail((DIM, summary.short()));
            }
            if outcome.disposition == Disposition::Confined
                && !verifies
                && !installer.dry_run
                && !entry.is_disabled
            {
                self.launches.extend(command(entry, &placeholders));
            }
            if verifies {
                let trial = verify(entry, &placeholders, dirs)
                    .unwrap_or_else(|it| Trial::Ran { tools: Err(it), blocked: vec![] });
                let can_allow = matches!(&trial, Trial::Ran { blocked, .. }
                    if blocked.iter().any(|it| it.denial.is_some()));
                self.trial(trial);
                if can_allow
                    && has_person()
                    && let Some(server) = server()
                    && let Err(error) =
                        (Allowing { dirs, once: false, yes: false }).pick(Some(&server))
                {
                    say(format!("{error:#}"));
                }
            }
        }
        if let Some(copy) = copy {
            self.line("  ", &[(DIM, format!("backup: {}", copy.display()))]);
        }
        if let Some(edited) = plan.edited.as_ref().filter(|_| installer.dry_run) {
            for line in diff::diff(&name, before, edited).lines() {
                let style = match line.chars().next() {
                    Some('+') => GOOD,
                    Some('-') => BAD,
                    _ => PLAIN,
                };
                self.line("", &[(style, line.replace('\t', "    "))]);
            }
        }
        self.line("", &[]);
    }

    fn outcome(&mut self, Outcome { name, disposition, reason, notes, .. }: &Outcome) {
        self.dispositions.push(*disposition);
        let style = if reason.is_some() { WARNING } else { GOOD };
        let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let disposition = format!("{:<16}", label(*disposition));
        self.line("  ", &[(style, disposition), (BOLD, name.clone()), (PLAIN, reason)]);
        notes.iter().for_each(|note| self.detail((WARNING, note.clone())));
    }

    fn detail(&mut self, span: Span) {
        self.line(&" ".repeat(18), &[span]);
    }

    fn trial(&mut self, trial: Trial) {
        let (tools, blocked) = match trial {
            Trial::Skipped(reason) => return self.detail((DIM, format!("not started: {reason}"))),
            Trial::Ran { tools, blocked } => (tools, blocked),
        };
        match tools {
            Ok(tools) => {
                let mut text = format!("starts, with {}", plural(tools.len() as u64, "tool"));
                for (index, tool) in tools.iter().take(MAX_NAMED).enumerate() {
                    text += &format!("{} {tool:.64}", if index == 0 { ':' } else { ',' });
                }
                self.detail((PLAIN, text + if tools.len() > MAX_NAMED { ", …" } else { "" }));
            }
            Err(error) => {
                self.failures += 1;
                let text = format!("failed: {error:#}");
                text.lines().for_each(|line| self.detail((BAD, line.into())));
            }
        }
        for Blocked { what, denial } in blocked.iter().take(MAX_NAMED) {
            self.detail((BAD, format!("blocked {what}")));
            if let Some(id) = denial {
                self.detail((PLAIN, format!("  to allow: mcpbox allow {id}")));
            }
        }
        if blocked.len() > MAX_NAMED {
            self.detail((BAD, "and more: see `mcpbox log --verdict blocked`".into()));
        }
    }

    fn summary(&mut self, installer: &Installer, has_verified: bool) {
        let text = match &installer.direction {
            Direction::Install(mcpbox) if self.dispositions.is_empty() => example(mcpbox),
            Direction::Uninstall if self.dispositions.is_empty() => "No server is wrapped.".into(),
            _ => self.counts() + &self.next_steps(installer.dry_run, has_verified),
        };
        text.lines().for_each(|line| self.line("", &[(PLAIN, line.into())]));
        if !self.unconfined.is_empty() {
            let (count, names) =
                (plural(self.unconfined.len() as u64, "local server"), self.unconfined.join(", "));
            self.line(
                "",
                &[(WARNING, format!("Left unconfined: {count} ({}).", cut(&names, 200)))],
            );
        }
    }

    fn counts(&self) -> String {
        use Disposition::*;
        let count = |disposition| self.dispositions.iter().filter(|it| **it == disposition).count();
        let all = [Confined, OnlyInspected, AlreadyWrapped, Updated, Unwrapped, LeftAlone];
        let present = all.into_iter().filter(|disposition| count(*disposition) > 0);
        let mut parts: Vec<_> = present.map(|it| format!("{} {}", count(it), label(it))).collect();
        parts.extend((self.failures > 0).then(|| format!("{} failed to start", self.failures)));
        parts.join(", ") + ".\n"
    }

    fn next_steps(&self, dry_run: bool, has_verified: bool) -> String {
        let has = |disposition| self.dispositions.contains(&disposition);
        let is_changed = self.dispositions.iter().any(|disposition| {
            !matches!(disposition, Disposition::AlreadyWrapped | Disposition::LeftAlone)
        });
        #[rustfmt::skip]
        let steps = [
            (has(Disposition::OnlyInspected),
                "An inspected server is not confined: mcpbox only checks and logs its messages.\n"),
            (has(Disposition::Confined),
                "A confined server gets the variables that its entry declares, and not your \
                 shell's.\n"),
            (self.has_plugins,
                "Updating a plugin or an extension unwraps its servers: run `mcpbox install` again \
                 afterwards.\n"),
            (dry_run, "This was a dry run: no config was written.\n"),
            (!dry_run && !is_changed, "Nothing was changed.\n"),
            (!dry_run && is_changed, "Restart your clients.\n"),
            (!dry_run && !has_verified && has(Disposition::Confined),
                "`mcpbox install --verify` tries each server, and `mcpbox uninstall` undoes this.\n"),
        ];
        steps.into_iter().filter_map(|(applies, step)| applies.then_some(step)).collect()
    }
}

fn label(disposition: Disposition) -> &'static str {
    match disposition {
        Disposition::Confined => "confined",
        Disposition::OnlyInspected => "only inspected",
        Disposition::AlreadyWrapped => "already wrapped",
        Disposition::Updated => "updated",
        Disposition::Unwrapped => "unwrapped",
        Disposition::LeftAlone => "left alone",
    }
}

fn example(mcpbox: &str) -> String {
    let mcpbox = serde_json::Value::from(mcpbox);
    format!(
        r#"No MCP servers were found. Name a client's file with --config FILE, or add a server like this:

{{
  "mcpServers": {{
    "files": {{
      "command": {mcpbox},
      "args": ["exec", "--", "npx", "-y", "@modelcontextprotocol/server-filesystem", "~/project"]
    }}
  }}
}}"#
    )
}
