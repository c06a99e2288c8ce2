//! `mcpbox exec`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args as _, FromArgMatches};
use mcpbox_base::stderr::say;
use mcpbox_decide::Mode;
use mcpbox_policy::names_a_file;

use crate::approvals::pending::Launch;
use crate::engine::Choice;
use crate::policy_file::Flags;
use crate::remote::{Remote, Transport, adopt_proxy_settings};
use crate::run::setup::Request;
use crate::run::{self, Behind, Options, Purpose};
use mcpbox_runtimes::launcher::Occasion;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpbox exec -- npx -y @modelcontextprotocol/server-filesystem ~/project
  mcpbox exec --url https://mcp.example.com/mcp --header 'Authorization: Bearer ${TOKEN}'")]
pub struct Args {
    /// A policy file, or the name of a preset or an installed policy
    #[arg(long, value_name = "FILE|NAME")]
    policy: Option<String>,
    /// The server's ID, for its policy, its private home and the log
    #[arg(long, value_name = "ID")]
    name: Option<String>,
    /// Whether to block what the policy does not grant, or only record it
    #[arg(long)]
    mode: Option<ModeName>,
    /// What enforces and records
    #[arg(long, default_value = "auto")]
    engine: Choice,
    /// Also let it read this file or folder
    #[arg(long, value_name = "PATH")]
    read: Vec<String>,
    /// Also let it read, write, create and delete here
    #[arg(long, value_name = "PATH")]
    write: Vec<String>,
    /// Also let it run this program, or those in this folder
    #[arg(long, value_name = "PATH")]
    exec: Vec<String>,
    /// Also let it connect here
    #[arg(long, value_name = "HOST:PORT")]
    connect: Vec<String>,
    /// Also pass on this environment variable
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
    /// Give the server a placeholder for this variable, and send the key only there
    #[arg(long, value_name = "NAME=HOST:PORT")]
    credential: Vec<String>,
    /// End no TLS: the server holds its keys, and `http` rules limit nothing
    #[arg(long, conflicts_with = "credential")]
    pass_keys: bool,
    /// Run the server as this user (needs root)
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Start, with a warning, even if a rule of yours cannot be enforced here
    #[arg(long)]
    best_effort: bool,
    /// The agent's name, for the log
    #[arg(long, value_name = "NAME")]
    identity: Option<String>,
    /// End each result with the trust score, identity, policy and what is enforced
    #[arg(long)]
    footer: bool,
    /// For `mcpbox scan`: pass definitions on as they are, and refuse every call
    #[arg(long, hide = true)]
    survey: bool,
    /// For `mcpbox install`: install the package if the registry answers, and start nothing
    #[arg(long, hide = true)]
    prefetch: bool,
    /// For a run and for `mcpbox update`: look for an update, and start nothing
    #[arg(long, hide = true, value_parser = ["background", "asked", "now"])]
    update: Option<String>,
    /// For `mcpbox update`: start the update that waits, with none of its policy's files or hosts
    #[arg(long, hide = true)]
    trial: bool,
    /// For `mcpbox guard`: the name that the job gave the program
    #[arg(long, hide = true)]
    argv0: Option<OsString>,
    /// Also stream the records to the Unix socket that listens here
    #[arg(long, value_name = "PATH")]
    events_socket: Option<PathBuf>,
    /// For `mcpbox call` and `mcpbox serve`
    #[arg(long, hide = true)]
    behind: Option<Behind>,
    /// A remote server, in place of a command. Its messages are checked, but nothing is confined
    #[arg(long, conflicts_with_all = ["command", "engine", "read", "write", "exec", "connect", "env", "credential", "pass_keys", "user"])]
    url: Option<String>,
    /// How to reach the URL
    #[arg(long, default_value = "auto", requires = "url", conflicts_with = "command")]
    transport: Transport,
    /// Send this header to the URL; ${NAME} stands for an environment variable
    #[arg(long, value_name = "NAME: VALUE", requires = "url", conflicts_with = "command")]
    header: Vec<String>,
    /// The server's command, as the client would run it
    #[arg(required_unless_present = "url", trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ModeName {
    Enforce,
    Audit,
}

impl From<ModeName> for Mode {
    fn from(name: ModeName) -> Self {
        match name {
            ModeName::Enforce => Self::Enforce,
            ModeName::Audit => Self::Audit,
        }
    }
}

/// Gives the status to exit with.
pub fn run(args: Args) -> i32 {
    if args.engine != Choice::None && args.user.is_none() {
        run::log_in_first(&args.command);
    }
    let adopted = args.url.as_ref().map_or(Ok(()), |_| adopt_proxy_settings());
    adopted.and_then(|()| options(args)).map_or_else(
        |error| {
            say(format!("{error:#}"));
            run::OWN_FAILURE
        },
        run::exec,
    )
}

/// What a launch that was stored or configured asks for.
pub fn options_of(Launch { words, cwd, env }: &Launch) -> Result<Options> {
    let command = Args::augment_args(clap::Command::new("exec").no_binary_name(true));
    let mut args = Args::from_arg_matches(&command.try_get_matches_from(words)?)?;
    // Only its own process has the variables that these name.
    args.header.clear();
    if let Some(file) = args.policy.as_mut().filter(|it| names_a_file(it) && !it.starts_with('~')) {
        *file = cwd.join(&file).to_string_lossy().into_owned();
    }
    let mut options = options(args)?;
    let env = env.iter().map(|(name, value)| (name.into(), value.into()));
    options.request.elsewhere = Some((cwd.clone(), env.collect()));
    Ok(options)
}

fn options(args: Args) -> Result<Options> {
    let remote = args
        .url
        .as_deref()
        .map(|url| Remote::from_flags(url, args.transport, &args.header))
        .transpose()?;
    let engine = if remote.is_some() { Choice::None } else { args.engine };
    let Args {
        read,
        write,
        exec,
        connect,
        env,
        credential,
        pass_keys,
        command,
        name,
        policy,
        user,
        ..
    } = args;
    let flags = Flags {
        read,
        write,
        exec,
        connect,
        env,
        credential,
        pass_keys,
        mode: args.mode.map(Into::into),
        folder: None,
    };
    Ok(Options {
        request: Request {
            elsewhere: None,
            command,
            remote,
            name,
            policy,
            flags,
            user,
            is_confined: engine != Choice::None,
        },
        engine,
        best_effort: args.best_effort,
        identity: args.identity,
        footer: args.footer,
        survey: args.survey || args.trial,
        purpose: match args.update.as_deref() {
            Some("background") => Purpose::Update(Occasion::Background),
            Some("now") => Purpose::Update(Occasion::AskedNow),
            Some(_) => Purpose::Update(Occasion::Asked),
            None if args.trial => Purpose::Trial,
            None if args.prefetch => Purpose::Prefetch,
            None => Purpose::Serve,
        },
        behind: args.behind,
        argv0: args.argv0,
        events_socket: args.events_socket,
    })
}
