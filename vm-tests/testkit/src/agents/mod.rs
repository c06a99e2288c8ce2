//! The real Codex and Claude Code, talking to a mock model in a network that has only loopback.
//!
//! ```no_run
//! use mcpbox_testkit::agents::{self, Call, Client};
//! use mcpbox_testkit::json;
//!
//! agents::run(Client::Codex, |agent| {
//!     agent.add_server("notes", &[&agent.world.fixture]);
//!     let model = agent.turn(&[Call::new("notes", "read", json!({ "path": "a" }))]);
//!     assert_eq!(model.results().len(), 1);
//! });
//! ```

mod model;

use std::ffi::OsStr;
use std::process::Command;

use crate::servers::installed;
use crate::{Exit, User, World, did_not_run, offline};
pub use model::{Call, Model};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Codex,
    ClaudeCode,
}

/// A client of an ordinary user's, whose settings are in the world's home and project.
pub struct Agent {
    pub client: Client,
    pub world: World,
}

/// Runs `test` offline. These clients phone home, so without a namespace it does not run.
pub fn run(client: Client, test: impl FnOnce(&Agent) + Send) {
    if User::current() != User::Root {
        return did_not_run("a real client needs a network namespace, which needs root");
    }
    offline(|| test(&Agent { client, world: World::new(User::Ordinary) }));
}

impl Agent {
    /// The client with no arguments, as for `mcp list` or `plugin install`.
    pub fn command(&self) -> Command {
        let script = match self.client {
            Client::Codex => "@openai/codex/bin/codex.js",
            // What starts the native program where install scripts have not run.
            Client::ClaudeCode => "@anthropic-ai/claude-code/cli-wrapper.cjs",
        };
        let mut command = self.world.command("node");
        command.arg(installed(&format!("agents/node_modules/{script}")));
        command.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        command
    }

    /// Adds a server to the user's settings, by the client's own command.
    #[track_caller]
    pub fn add_server(&self, name: &str, server: &[impl AsRef<OsStr>]) {
        let mut command = self.command();
        command.args(["mcp", "add"]);
        if self.client == Client::ClaudeCode {
            command.args(["--scope", "user"]);
        }
        Exit::of(command.args([name, "--"]).args(server)).success();
        if self.client == Client::Codex {
            // Otherwise a turn does not wait for the server to start.
            let (file, header) = ("home/.codex/config.toml", format!("[mcp_servers.{name}]\n"));
            let settings = self.world.read(file);
            self.world
                .write(file, settings.replace(&header, &format!("{header}required = true\n")));
        }
    }

    /// The client with no arguments, and its model, which will make these calls.
    pub fn with_model(&self, calls: &[Call]) -> (Command, Model) {
        let (mut command, model) = (self.command(), Model::start(calls));
        let url = format!("http://{}", model.address);
        match self.client {
            Client::Codex => {
                let provider = format!("model_providers.mock={{name='mock',base_url='{url}/v1'}}");
                command.args(["-c", "model=mock", "-c", "model_provider=mock", "-c", &provider])
            }
            Client::ClaudeCode => command
                .env("ANTHROPIC_BASE_URL", url)
                .env("ANTHROPIC_API_KEY", "mock")
                // Otherwise the model is offered only a search for tools.
                .env("ENABLE_TOOL_SEARCH", "false"),
        };
        (command, model)
    }

    /// Runs one turn with nobody there and the client's own approvals off.
    #[track_caller]
    pub fn turn(&self, calls: &[Call]) -> Model {
        let (mut command, model) = self.with_model(calls);
        command.args(match self.client {
            Client::Codex => {
                &["exec", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"][..]
            }
            Client::ClaudeCode => &["--print", "--permission-mode", "bypassPermissions"],
        });
        let Exit { stdout, stderr, .. } = Exit::of(command.arg("Go.")).success();
        assert_eq!(model.results().len(), calls.len(), "{stdout}{stderr}");
        model
    }
}
