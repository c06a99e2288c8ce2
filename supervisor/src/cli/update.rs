//! `mcpbox update`.

mod changes;

use std::collections::BTreeMap;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mcpbox_base::dirs::{Dirs, own_program, state_folder};
use mcpbox_base::settings::Settings;
use mcpbox_base::stderr::say_lines;
use mcpbox_base::text::{age, plural, printable};
use mcpbox_inspect::pins::catalogue::Catalogue;
use mcpbox_mask::secrets::MASK;
use mcpbox_runtimes::inventory::Inventory;
use mcpbox_runtimes::launcher::{PackageData, Releases, is_launchers};
use mcpbox_runtimes::private::PrivateFolders;
use mcpbox_sandbox::tree::is_outside_sandboxes;

use super::servers::Server;
use super::terminal::confirm;
use crate::approvals::pending::{Launch, ServerFile};
use crate::control::{LiveRun, Reply, Request};
use crate::gateway::survey::Survey;
use crate::run::setup::Setup;

const TRIAL_LIMIT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpbox update
  mcpbox update notes --now
  mcpbox update notes --rollback")]
pub struct Args {
    /// Its ID [default: every server that mcpbox has installed]
    server: Option<String>,
    /// Take the newest release, however young
    #[arg(long)]
    now: bool,
    /// Go back to the installation before, and stay there until the next `mcpbox update`
    #[arg(long, requires = "server", conflicts_with = "now")]
    rollback: bool,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        is_outside_sandboxes(nix::unistd::Pid::this()),
        "a confined server may not update anything"
    );
    let dirs = &Dirs::from_env()?;
    if let Some(name) = &args.server {
        let update = Update::of(dirs, Server::find(dirs, name)?)?;
        let is_done = if args.rollback { update.roll_back(&args) } else { update.take(&args) };
        return Ok(ExitCode::from(u8::from(!is_done?)));
    }
    let (mut status, mut has_any) = (0, false);
    for (key, file) in ServerFile::all(&dirs.state)? {
        let update = Update::of(dirs, Server::stored(key, &file)).ok();
        let Some(update) = update.filter(|it| it.releases().is_ok_and(|it| it.can_change())) else {
            continue;
        };
        has_any = true;
        let outcome = update
            .take(&args)
            .inspect_err(|error| say_lines(format!("{}: {error:#}", file.server)));
        status = status.max(outcome.map_or(2, |is_done| u8::from(!is_done)));
    }
    if !has_any {
        tell("No server has a package that mcpbox updates.")?;
    }
    Ok(ExitCode::from(status))
}

struct Update<'a> {
    dirs: &'a Dirs,
    server: Server,
    launch: Launch,
    setup: Setup,
    folders: PrivateFolders,
}

impl<'a> Update<'a> {
    fn of(dirs: &'a Dirs, server: Server) -> Result<Self> {
        let mut launch =
            server.launch.clone().context("how it is started is not known yet: run it once")?;
        // A registry's login is never stored, so it has to come from this shell.
        let own: BTreeMap<_, _> = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .collect();
        launch.env.retain(|name, value| {
            !(is_launchers(name)
                && value.contains(MASK)
                && (own.contains_key(name) || value == MASK))
        });
        launch.env = own.into_iter().chain(launch.env).collect();
        launch.words.retain(|word| word != "--prefetch");
        let server = Server { launch: Some(launch.clone()), ..server };
        let setup = server.setup()?.0;
        let folders = PrivateFolders::create(
            &state_folder(&dirs.state)?,
            &server.key,
            setup.account.as_ref(),
        )?;
        Ok(Self { dirs, server, launch, setup, folders })
    }

    fn releases(&self) -> Result<Releases> {
        let releases = Releases::open(&self.setup.invocation, &self.folders.paths)?;
        releases.with_context(|| {
            format!(
                "{} runs nothing that mcpbox has installed: update its script or its copy yourself",
                self.server.id
            )
        })
    }

    fn command(&self, flag: &str) -> Command {
        let Launch { words, cwd, env } = &self.launch;
        let mut command = Command::new(own_program());
        command.args(["exec", flag]).args(words).envs(env);
        command.current_dir(if cwd.is_dir() { cwd } else { &self.dirs.home });
        command
    }

    /// Gives false if the user declines.
    fn take(&self, args: &Args) -> Result<bool> {
        let (id, current) = (&self.server.id, self.releases()?.current());
        let version = version_of(&current);
        if !self.releases()?.can_change() {
            return tell(&format!("{id} stays at {version}, which its entry chooses."))
                .map(|()| true);
        }
        let flag = if args.now { "--update=now" } else { "--update=asked" };
        let status = self.command(flag).stdin(Stdio::null()).stdout(Stdio::null()).status()?;
        ensure!(status.success(), "{id} stays at {version}");
        let Some((new, published)) = self.releases()?.waiting() else {
            let min_age = Settings::load(self.dirs)?.updates.min_age;
            let hint = format!(" Releases under {} old wait, unless you give --now.", age(min_age));
            let hint = if args.now || min_age.is_zero() { "" } else { &hint };
            return tell(&format!("{id} is up to date at {version}.{hint}")).map(|()| true);
        };
        let when =
            published.map(|it| format!("published {} ago", age(it.elapsed().unwrap_or_default())));
        let next = version_of(&new);
        tell(&format!("{id}: {version} -> {next}, {}", when.as_deref().unwrap_or("with no date")))?;
        self.tools()
            .into_iter()
            .chain(changes::of_packages(&current, &new))
            .try_for_each(|it| tell(&it))?;
        if !args.yes && !confirm("Take it?")? {
            return Ok(false);
        }
        self.change(|releases| {
            let is_same = releases.waiting().is_some_and(|(now, _)| now.all() == new.all());
            ensure!(is_same, "another update has come meanwhile: run this again");
            Ok(releases.take_waiting()?)
        })?;
        crate::changes::record(self.dirs, id, "update", format!("from {version} to {next}"))?;
        tell(&format!("{id} runs {next} from its next start."))?;
        let live = LiveRun::of(&self.dirs.state, &self.server.key).len() as u64;
        if live > 0 {
            tell(&format!(
                "It has {}: `mcpbox allow --server {id} --restart`",
                plural(live, "live run")
            ))?;
        }
        Ok(true)
    }

    /// The new version lists them with none of the user's files, hosts or data.
    fn tools(&self) -> Vec<String> {
        let command = &|| Ok(self.command("--trial"));
        let max_pages = Settings::load(self.dirs).unwrap_or_default().limits.pages;
        let listed = Survey { command, timeout: TRIAL_LIMIT, advice: "", max_pages }.run().0;
        let catalogue = Catalogue::read(&self.dirs.state).ok();
        let pinned = catalogue.as_ref().and_then(|all| all.server(&self.server.key).ok());
        changes::of_tools(pinned, listed)
    }

    fn roll_back(&self, args: &Args) -> Result<bool> {
        let (id, releases) = (&self.server.id, self.releases()?);
        let earlier = releases.earlier().with_context(|| {
            format!("no earlier installation of {id} is kept: name the version that you want in its entry")
        })?;
        let (current, live) = (releases.current(), LiveRun::of(&self.dirs.state, &self.server.key));
        let (from, to) = (version_of(&current), version_of(&earlier));
        tell(&format!("{id}: back from {from} to {to}, with its data"))?;
        changes::of_packages(&current, &earlier).iter().try_for_each(|it| tell(it))?;
        if !live.is_empty() {
            tell(&format!(
                "This starts the server again in {}.",
                plural(live.len() as u64, "live run")
            ))?;
        }
        if !args.yes && !confirm("Roll it back?")? {
            return Ok(false);
        }
        self.change(|releases| Ok(releases.roll_back(false)?))?;
        let why = format!("from {from} to {to}");
        let request = Request::Replace { why: format!("a rollback {why}") };
        crate::changes::record(self.dirs, id, "rollback", why)?;
        tell(&format!("{id} stays at {to} until `mcpbox update {id}`."))?;
        let deaf =
            Vec::from_iter(live.iter().filter(|run| !matches!(run.ask(&request), Ok(Reply::Done))));
        deaf.iter().for_each(|run| {
            say_lines(format!("the run {0} goes on with {from}: `mcpbox stop --run {0}`", run.id()))
        });
        Ok(deaf.is_empty())
    }

    /// Under the launcher's lock. The server's data then follows it to the installation in use.
    fn change(&self, change: impl FnOnce(Releases) -> Result<()>) -> Result<()> {
        let lock = self.folders.launcher_lock()?;
        lock.lock()?;
        change(self.releases()?)?;
        if let Some(data) = PackageData::open(&self.setup.invocation, &self.folders.paths)? {
            data.settle()?.iter().for_each(say_lines);
            data.prune();
        }
        Ok(())
    }
}

fn version_of(inventory: &Inventory) -> String {
    inventory.own().map_or("an unknown version".into(), |release| release.version)
}

fn tell(line: &str) -> Result<()> {
    super::print(&format!("{}\n", printable(line)))
}
