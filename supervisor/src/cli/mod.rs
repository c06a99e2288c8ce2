//! Parses arguments and prints. The work is done elsewhere.

mod allow;
mod call;
mod daemon;
mod detect;
mod doctor;
mod exec;
mod explain;
mod guard;
mod install;
mod learn;
mod log;
mod login;
mod manual;
mod policy;
mod report;
mod scan;
mod serve;
mod servers;
mod shim;
mod show;
mod status;
mod stop;
mod terminal;
mod tools;
mod update;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};
use mcpbox_base::stderr;

/// A Linux sandbox for MCP servers whose rights follow the tool call.
#[derive(Parser)]
#[command(
    name = "mcpbox",
    version,
    after_help = "Examples:
  mcpbox doctor
  mcpbox install --dry-run
  mcpbox exec -- npx -y @modelcontextprotocol/server-filesystem ~/project
  mcpbox log --since 10m"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Wrap the servers in your MCP clients' configs, so that they run confined
    #[command(after_help = install::INSTALL_EXAMPLES)]
    Install(install::InstallArgs),
    /// Undo `install`, and keep the edits made since
    #[command(after_help = install::UNINSTALL_EXAMPLES)]
    Uninstall(install::Args),
    /// Run a server confined, in place of its bare command
    Exec(Box<exec::Args>),
    /// Say what a server can do, and where each right comes from
    Show(show::Args),
    /// Allow what a server was denied, also while it runs
    Allow(Box<allow::Args>),
    /// Take back what `allow` gave
    Revoke(Box<allow::RevokeArgs>),
    /// Move a server's private home aside, and clear its taint
    Reset(show::ResetArgs),
    /// End running servers at once
    Stop(stop::Args),
    /// Show what a server's newer release changes and take it, or go back to the one before
    Update(update::Args),
    /// Call one tool of a server in servers.json
    Call(call::Args),
    /// Offer the servers in servers.json as one MCP server
    Serve(serve::Args),
    /// Sign in to a remote server with OAuth
    Login(login::Args),
    /// Run a job, and confine every server that it starts
    Guard(guard::Args),
    /// Show what servers did, call by call
    Log(Box<log::Args>),
    /// Write what servers did, in a job or a period, as Markdown, SARIF or a web page
    Report(report::Args),
    /// Check, show or question a policy
    Policy(policy::Args),
    /// Print a policy that grants what a server did in its recorded runs
    Learn(learn::Args),
    /// Review servers' pinned tools and trust scores, and approve changes
    Tools(tools::Args),
    /// Look for poisoned definitions. Exits 0 if there are none, 1 if there are, and 2 on an error
    Scan(scan::Args),
    /// Say whether a command is an MCP server, and which
    Detect(detect::Args),
    /// Catch the servers that an agent starts through a shell
    Shim(shim::Args),
    /// List the servers that run under mcpbox, or those outside it
    Status(status::Args),
    /// Say what this host can enforce and record
    Doctor(doctor::Args),
    /// Give every user the eBPF engine, hold the baseline, and export records
    Daemon(daemon::Args),
    /// For packages: writes man pages and shell completions
    #[command(hide = true)]
    Manual(manual::Args),
    /// For `exec --url`: carries stdio to a remote server
    #[command(hide = true)]
    Bridge(crate::remote::BridgeArgs),
    /// For `exec`: ends TLS for the hosts that have a key or a rule
    #[command(hide = true)]
    Intercept,
    /// For a pod's init container: copies this program to a file
    #[command(hide = true)]
    Supply { file: std::path::PathBuf },
    /// For `exec`: a container's entry point
    #[command(hide = true)]
    Contain { folder: std::path::PathBuf },
}

pub fn run() -> ExitCode {
    let status = dispatch();
    stderr::flush();
    status
}

fn dispatch() -> ExitCode {
    if let Some(shell) = crate::clients::shim::stands_in_for() {
        return shim::stand_in(shell);
    }
    // Every lower status of these is the server's or the job's.
    let passes_status_on =
        std::env::args_os().nth(1).is_some_and(|it| it == "exec" || it == "guard");
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && passes_status_on => {
            let _ = error.print();
            return ExitCode::from(125);
        }
        Err(error) => error.exit(),
    };
    let outcome = match cli.command {
        Command::Exec(args) => return ExitCode::from(exec::run(*args) as u8),
        Command::Install(args) => install::install(args),
        Command::Uninstall(args) => install::uninstall(args),
        Command::Call(args) => return call::run(args),
        Command::Show(args) => show::show(args),
        Command::Allow(args) => allow::allow(*args),
        Command::Revoke(args) => allow::revoke(*args),
        Command::Reset(args) => show::reset(args),
        Command::Stop(args) => stop::run(args),
        Command::Update(args) => update::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Login(args) => login::run(args),
        Command::Bridge(args) => crate::remote::bridge(args).map(|()| ExitCode::SUCCESS),
        Command::Intercept => mcpbox_http::main().map(|()| ExitCode::SUCCESS),
        Command::Contain { folder } => {
            let status =
                crate::container::inside::main(&folder).inspect_err(|it| stderr::say_lines(it));
            return ExitCode::from(status.unwrap_or(crate::run::OWN_FAILURE) as u8);
        }
        Command::Supply { file } => std::fs::copy(mcpbox_base::dirs::own_program(), &file)
            .map(|_| ExitCode::SUCCESS)
            .with_context(|| format!("cannot write {}", file.display())),
        Command::Guard(args) => return guard::run(args),
        Command::Log(args) => log::run(*args),
        Command::Report(args) => report::run(args),
        Command::Policy(args) => policy::run(args),
        Command::Learn(args) => learn::run(args),
        Command::Tools(args) => tools::run(args),
        Command::Scan(args) => scan::run(args),
        Command::Detect(args) => detect::run(args),
        Command::Shim(args) => shim::run(args),
        Command::Status(args) => status::run(args),
        Command::Daemon(args) => daemon::run(args),
        Command::Manual(args) => manual::run(args),
        Command::Doctor(args) => doctor::run(args),
    };
    outcome.unwrap_or_else(|error| {
        stderr::say_lines(error);
        ExitCode::from(2)
    })
}

/// Prints to stdout. A reader that has gone away is no error.
fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
