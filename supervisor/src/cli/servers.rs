//! Finds the server that a name on the command line stands for, before or after its first run.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Context, Result, bail};
use mcpbox_base::dirs::Dirs;
use mcpbox_base::store::Owner;
use mcpbox_base::text::printable;
use mcpbox_runtimes::id_named;

use super::exec::options_of;
use crate::approvals::pending::{Launch, ServerFile};
use crate::engine::Choice;
use crate::run::setup::Setup;
use crate::summary::Summary;

pub struct Server {
    pub key: String,
    pub id: String,
    pub source: String,
    pub launch: Option<Launch>,
}

impl Server {
    pub fn stored(key: String, file: &ServerFile) -> Self {
        Self {
            key,
            id: file.server.clone(),
            source: file.source.clone(),
            launch: file.launch.clone(),
        }
    }

    /// `name` is an ID, or a key where two servers share an ID.
    pub fn find(dirs: &Dirs, name: &str) -> Result<Self> {
        let id = id_named(name)?;
        let all =
            ServerFile::all(&dirs.state)?.into_iter().map(|(key, file)| Self::stored(key, &file));
        let mut all: Vec<_> = all.collect();
        let is_it = |it: &Self| it.key == name || it.id == id;
        if !all.iter().any(is_it) {
            all.extend(configured(dirs).iter().filter_map(Self::launched_by));
        }
        let ids = Vec::from_iter(all.iter().map(|it| it.id.clone()));
        let mut found: BTreeMap<_, _> =
            all.into_iter().filter(is_it).map(|it| (it.key.clone(), it)).collect();
        if found.len() > 1 {
            let each =
                found.values().map(|it| format!("\n  {}  {}", it.key, printable(&it.source)));
            bail!(
                "several servers have the ID {id}. Name one of them:{}",
                each.collect::<String>()
            );
        }
        let hint = match mcpbox_policy::nearest(&id, ids.iter().map(String::as_str)) {
            Some(nearest) => format!("did you mean {nearest}?"),
            None => "it has not run under mcpbox, and no client's config has it".into(),
        };
        Ok(found
            .pop_first()
            .with_context(|| format!("no server is named {}: {hint}", printable(name)))?
            .1)
    }

    /// `None` unless it is an `mcpbox exec` that could start.
    pub fn launched_by(command: &Command) -> Option<Self> {
        let text = |word: &std::ffi::OsStr| word.to_string_lossy().into_owned();
        let words =
            command.get_args().skip_while(|word| *word != "exec").skip(1).map(text).collect();
        let mut env: BTreeMap<_, _> =
            std::env::var("PATH").ok().map(|it| ("PATH".into(), it)).into_iter().collect();
        env.extend(command.get_envs().filter_map(|(name, value)| Some((text(name), text(value?)))));
        let cwd =
            command.get_current_dir().map(Into::into).or_else(|| std::env::current_dir().ok())?;
        let launch = Launch { words, cwd, env };
        let identity = Setup::new(options_of(&launch).ok()?.request).ok()?.identity;
        Some(Self {
            key: identity.key,
            id: identity.id,
            source: identity.source.name,
            launch: Some(launch),
        })
    }

    pub fn owner<'a>(&'a self, dirs: &'a Dirs) -> Owner<'a> {
        Owner { state: &dirs.state, key: &self.key, id: &self.id, source: &self.source }
    }

    /// As its latest launch would find it now, and whether that is confined.
    pub fn setup(&self) -> Result<(Setup, Choice)> {
        let launch =
            self.launch.as_ref().context("how it is started is not known yet: run it once")?;
        let options = options_of(launch)?;
        let mut setup = Setup::new(options.request)?;
        // A secret in its command is masked, and may have been a part of what names it.
        if setup.identity.key != self.key {
            (setup.identity.key, setup.identity.id) = (self.key.clone(), self.id.clone());
            let baseline = std::mem::take(&mut setup.policy.policy.baseline);
            setup.policy = setup.load_policy()?.0;
            setup.policy.policy.baseline = baseline;
        }
        Ok((setup, options.engine))
    }

    pub fn summary(&self) -> Result<Summary> {
        let (setup, engine) = self.setup()?;
        Summary::of(&setup, engine)
    }
}

/// The commands in `servers.json`, and in the clients' configs.
fn configured(dirs: &Dirs) -> Vec<Command> {
    let cwd = std::env::current_dir().unwrap_or_else(|_| "/".into());
    let mut commands = crate::gateway::commands(dirs);
    commands.extend(crate::clients::install::commands(&dirs.home, &cwd));
    commands
}
