//! `mcpbox login`.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Result, bail};
use mcpbox_base::dirs::Dirs;
use mcpbox_base::stderr::say;

use super::print;
use crate::gateway::config::{Config, Start};
use crate::remote::login::{self, Options};
use crate::remote::{Remote, Transport, adopt_proxy_settings};

const SECRET_VARIABLE: &str = "MCPBOX_CLIENT_SECRET";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  mcpbox login tracker
  mcpbox login https://mcp.example.com/mcp --no-browser --port 8766")]
pub struct Args {
    /// A remote server of servers.json, or the URL that `exec --url` is given
    server: String,
    /// Only print the address to open
    #[arg(long)]
    no_browser: bool,
    /// The loopback port that the browser is sent back to [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
    /// A client that is registered already. Its secret, if any, is in MCPBOX_CLIENT_SECRET
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Ask for this scope, in place of those that the server names
    #[arg(long)]
    scope: Vec<String>,
    /// Let the server name an authorization server on a private network
    #[arg(long)]
    allow_private: bool,
    /// Delete the stored tokens
    #[arg(long, conflicts_with_all = ["no_browser", "port", "client_id", "scope", "allow_private"])]
    forget: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    adopt_proxy_settings()?;
    let dirs = Dirs::from_env()?;
    let remote = if args.server.contains("://") {
        Remote::from_flags(&args.server, Transport::Auto, &[])?
    } else {
        match Config::load(&dirs)?.find(&args.server)? {
            (_, entry) if let Start::Remote(remote) = &entry.start => remote.clone(),
            (id, _) => bail!("{id} is a local server: give it its credentials in `env`"),
        }
    };
    let address = remote.shown();
    if args.forget {
        let verb =
            if login::forget(&remote, &dirs.state)? { "Deleted the" } else { "There are no" };
        return print(&format!("{verb} tokens for {address}.\n")).map(|()| ExitCode::SUCCESS);
    }
    let options = Options {
        port: args.port.unwrap_or(0),
        client: args.client_id.map(|id| (id, std::env::var(SECRET_VARIABLE).ok())),
        scopes: args.scope,
        allow_private: args.allow_private,
    };
    let show = |url: &str| {
        say(format!("to sign in, open {url}"));
        if !args.no_browser {
            open_browser(url);
        }
    };
    match crate::tasks::run(login::sign_in(&remote, &dirs.state, options, show)) {
        Ok(()) => print(&format!("Signed in to {address}.\n")).map(|()| ExitCode::SUCCESS),
        Err(error) => {
            let cause = remote.mask_path(&format!("{error:#}"));
            say(format!("cannot sign in to {address}: {cause}"));
            Ok(ExitCode::FAILURE)
        }
    }
}

/// Without a browser, the address that was printed does as well.
pub(super) fn open_browser(url: &str) {
    let chosen = std::env::var("BROWSER").unwrap_or_default();
    let mut words = shlex::split(&chosen).unwrap_or_default().into_iter();
    let mut browser = Command::new(words.next().unwrap_or("xdg-open".into()));
    browser.args(words.filter(|word| word != "%s")).arg(url).env_remove(SECRET_VARIABLE);
    // It must outlast the terminal.
    browser.process_group(0);
    let _ = browser.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
}
