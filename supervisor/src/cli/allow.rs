//! `mcpbox allow` and `mcpbox revoke`.

mod flags;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use mcpbox_base::dirs::Dirs;
use mcpbox_base::stderr::say;
use mcpbox_base::text::{plural, printable};
use mcpbox_inspect::trust;
use mcpbox_sandbox::tree::is_outside_sandboxes;

use super::servers::Server;
use super::terminal::{ask, confirm, has_person};
use crate::approvals::pending::{Pending, Remedy, ServerFile};
use crate::approvals::{Approval, Approvals, listed};
use crate::changes;
use crate::control::{LiveRun, Meant, Reply, Request};
use flags::Flags;

#[derive(clap::Args)]
#[command(after_help = "With nothing named, it lists what servers were denied.

Examples:
  mcpbox allow
  mcpbox allow 3fa91c07
  mcpbox allow --server notes --read ~/notes --connect api.example.com:443")]
pub struct Args {
    /// A denial's ID, from a call's result, stderr or the log
    #[arg(value_name = "DENIAL", conflicts_with = "server")]
    denials: Vec<String>,
    /// The server to give the grants to. With none, its pending denials are offered
    #[arg(long, value_name = "ID")]
    server: Option<String>,
    #[command(flatten)]
    flags: Flags,
    /// Only for the runs that are live now
    #[arg(long)]
    once: bool,
    /// Start its live runs' server again, so that all of an edited policy holds
    #[arg(long, requires = "server")]
    restart: bool,
    /// Do not ask. It never grants a secret, a file that runs code, a Unix socket or open hosts
    #[arg(long)]
    yes: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpbox revoke --server notes --read ~/notes
  mcpbox revoke --server notes --all")]
pub struct RevokeArgs {
    #[arg(long, value_name = "ID")]
    server: String,
    /// Every approval that it has
    #[arg(long, conflicts_with = "Flags")]
    all: bool,
    #[command(flatten)]
    flags: Flags,
}

pub struct Allowing<'a> {
    pub dirs: &'a Dirs,
    pub once: bool,
    pub yes: bool,
}

pub fn allow(Args { denials, server, flags, once, restart, yes }: Args) -> Result<ExitCode> {
    let dirs = &Dirs::from_env()?;
    let (allowing, approvals) = (Allowing { dirs, once, yes }, flags.approvals(dirs)?);
    let server = server.map(|name| Server::find(dirs, &name)).transpose()?;
    let is_done = match server {
        Some(server) if !approvals.is_empty() => allowing.grant(&server, &approvals, None)?,
        Some(server) if restart => {
            allowing.restart(&server, &LiveRun::of(&dirs.state, &server.key))?
        }
        server if denials.is_empty() => allowing.pick(server.as_ref())?,
        _ => {
            let all = pending(dirs, None)?;
            let find = |id: &String| {
                let found = all.iter().find(|(_, pending)| pending.id.eq_ignore_ascii_case(id));
                found.with_context(|| {
                    format!(
                        "no denial {} is pending: `mcpbox allow` lists those that are",
                        printable(id)
                    )
                })
            };
            let chosen = denials.iter().map(find).collect::<Result<Vec<_>>>()?;
            chosen.into_iter().try_fold(true, |all, (server, pending)| {
                anyhow::Ok(allowing.remedy(server, pending)? && all)
            })?
        }
    };
    Ok(if is_done { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Those of one server, or of all.
fn pending(dirs: &Dirs, only: Option<&Server>) -> Result<Vec<(Server, Pending)>> {
    let mut found = Vec::new();
    for (key, file) in ServerFile::all(&dirs.state)? {
        let is_open = |it: &&Pending| !matches!(it.remedy, Remedy::Call { is_approved: true, .. });
        let open =
            file.pending.iter().filter(is_open).filter(|_| only.is_none_or(|it| it.key == key));
        found.extend(open.map(|pending| (Server::stored(key.clone(), &file), pending.clone())));
    }
    Ok(found)
}

impl Allowing<'_> {
    /// Lists what is pending, and lets a person choose among it.
    pub fn pick(&self, only: Option<&Server>) -> Result<bool> {
        let all = pending(self.dirs, only)?;
        for (number, (server, Pending { id, what, remedy, .. })) in (1..).zip(&all) {
            let number = if has_person() { format!("{number:2}. ") } else { String::new() };
            tell(&format!(
                "{number}{id}  {}: {}",
                server.id,
                what.lines().next().unwrap_or_default()
            ))?;
            if let Remedy::Grants { approvals, .. } = remedy {
                tell(&format!(
                    "{:1$}would let it {2}",
                    "",
                    number.len() + id.len() + 2,
                    listed(approvals)
                ))?;
            }
        }
        if all.is_empty() {
            return tell("No denial is pending.").map(|()| true);
        }
        ensure!(!self.yes, "name each denial to allow, as in `mcpbox allow {}`", all[0].1.id);
        if !has_person() {
            return Ok(true);
        }
        let answer = ask("Which to allow? Give their numbers, or nothing:")?;
        let choose = |word: &str| {
            let by_number =
                word.parse::<usize>().ok().and_then(|number| all.get(number.checked_sub(1)?));
            by_number
                .or_else(|| all.iter().find(|(_, it)| it.id == word))
                .context("that is not in the list")
        };
        let chosen = answer
            .split([' ', ','])
            .filter(|it| !it.is_empty())
            .map(choose)
            .collect::<Result<Vec<_>>>()?;
        chosen
            .into_iter()
            .try_fold(true, |all, (server, pending)| Ok(self.remedy(server, pending)? && all))
    }

    fn remedy(&self, server: &Server, pending: &Pending) -> Result<bool> {
        let (owner, id) = (server.owner(self.dirs), &pending.id);
        match &pending.remedy {
            Remedy::Grants { approvals, caution } => {
                tell(&format!("{} was denied: {}", server.id, pending.what))?;
                self.grant(server, approvals, caution.clone())
            }
            Remedy::Open { url } => {
                tell(&format!("{}: {}, outside its sandbox:", server.id, pending.what))?;
                tell(url)?;
                if !confirm("Open it?")? {
                    return Ok(false);
                }
                ServerFile::change(owner, |file| file.pending.retain(|it| it.id != *id))?;
                super::login::open_browser(url);
                Ok(true)
            }
            Remedy::Call { hash, .. } => {
                pending.what.lines().try_for_each(tell)?;
                if !confirm("Allow this call, once?")? {
                    return Ok(false);
                }
                let approve = |file: &mut ServerFile| {
                    let it = file
                        .pending
                        .iter_mut()
                        .find(|it| it.id == *id && it.remedy == pending.remedy)?;
                    it.remedy = Remedy::Call { hash: hash.clone(), is_approved: true };
                    Some(std::mem::take(&mut it.penalties))
                };
                trust::refund(
                    owner,
                    ServerFile::change(owner, approve)?.context("it is no longer pending")?,
                )?;
                tell("The next call with those very arguments goes through.").map(|()| true)
            }
        }
    }

    fn grant(
        &self,
        server: &Server,
        approvals: &[Approval],
        caution: Option<String>,
    ) -> Result<bool> {
        ensure!(
            is_outside_sandboxes(nix::unistd::Pid::this()),
            "a confined server may not allow anything"
        );
        let caution = flags::caution(approvals, server)?.or(caution);
        let (runs, grants) = (LiveRun::of(&self.dirs.state, &server.key), listed(approvals));
        ensure!(
            !self.once || !runs.is_empty(),
            "{} is not running, and --once lasts only for live runs",
            server.id
        );
        let how_long = if self.once { ", until its live runs end" } else { "" };
        tell(&format!("This lets {} {grants}{how_long}.", server.id))?;
        if let Some(why) = &caution {
            tell(&format!("Warning: {why}."))?;
        }
        if (!self.yes || caution.is_some()) && !confirm("Allow it?")? {
            return Ok(false);
        }
        if !self.once {
            Approvals::of(self.dirs, &server.key).add(approvals)?;
        }
        let is_granted = |it: &mut Pending| match &it.remedy {
            Remedy::Grants { approvals: wanted, .. } => {
                wanted.iter().all(|it| approvals.iter().any(|given| given.covers(it)))
            }
            Remedy::Call { .. } | Remedy::Open { .. } => false,
        };
        let take = |file: &mut ServerFile| {
            file.pending.extract_if(.., is_granted).map(|it| it.penalties).sum()
        };
        trust::refund(server.owner(self.dirs), ServerFile::change(server.owner(self.dirs), take)?)?;

        let once = if self.once { approvals.into() } else { Vec::new() };
        let cause = format!("the user let it {grants}");
        if runs.is_empty() {
            changes::record(self.dirs, &server.id, "approval", cause.clone())?;
        }
        let (all_heard, stale) = tell_runs(runs, &Request::Allow { once, cause });
        tell("Allowed.")?;
        if !stale.is_empty() {
            tell("That holds only once the server starts again.")?;
            self.restart(server, &stale)?;
        }
        Ok(all_heard)
    }

    fn restart(&self, server: &Server, runs: &[LiveRun]) -> Result<bool> {
        let live = plural(runs.len() as u64, "live run");
        tell(&format!(
            "{} has {live}. Starting it again keeps the client's connection, and loses what it has in memory.",
            server.id
        ))?;
        if runs.is_empty() || !self.yes && !confirm("Start it again, between calls?")? {
            return Ok(runs.is_empty());
        }
        let is_done = |run: &LiveRun| matches!(run.ask(&Request::Restart), Ok(Reply::Done));
        Ok(runs.iter().filter(|run| !is_done(run)).count() == 0)
    }
}

pub fn revoke(RevokeArgs { server, all, flags }: RevokeArgs) -> Result<ExitCode> {
    let dirs = &Dirs::from_env()?;
    let (server, named) = (Server::find(dirs, &server)?, flags.approvals(dirs)?);
    ensure!(all || !named.is_empty(), "name what to revoke, as in `--read PATH`, or give --all");
    let meant = Meant((!all).then_some(named));
    let removed = Approvals::of(dirs, &server.key).remove(|it| meant.covers(it))?;
    let runs = LiveRun::of(&dirs.state, &server.key);
    let had_any = all || !removed.is_empty() || !runs.is_empty();
    match removed.is_empty() {
        true => tell(&format!(
            "{} has no such stored approval: `mcpbox show {0}` says where each right comes from.",
            server.id
        ))?,
        false => tell(&format!("{} may no longer {}.", server.id, listed(&removed)))?,
    }
    if runs.is_empty() && !removed.is_empty() {
        changes::record(dirs, &server.id, "approval", meant.cause())?;
    }
    let (all_heard, stale) = tell_runs(runs, &Request::Revoke { meant });
    if !stale.is_empty() {
        tell(&format!(
            "A live run keeps a part of that until it starts again: `mcpbox allow --server {} --restart`",
            server.id
        ))?;
    }
    Ok(if all_heard && had_any { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Gives whether all have taken it up, and those that need a new instance for that.
fn tell_runs(runs: Vec<LiveRun>, request: &Request) -> (bool, Vec<LiveRun>) {
    let (mut all_heard, mut stale) = (true, Vec::new());
    for run in runs {
        match run.ask(request).unwrap_or_else(|error| Reply::Refused { why: format!("{error:#}") })
        {
            Reply::Done => {}
            Reply::NeedsRestart => stale.push(run),
            Reply::Refused { why } => {
                say(format!("the run {} has not taken it up: {why}", run.id()));
                all_heard = false;
            }
        }
    }
    (all_heard, stale)
}

fn tell(line: &str) -> Result<()> {
    super::print(&format!("{}\n", printable(line)))
}
