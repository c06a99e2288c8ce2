//! What clients decide by a server's exact command, which a wrapper changes.

use std::path::Path;

use crate::client_files::Holds;
use crate::clients::config::places::{self, Place};
use crate::clients::config::tree::Node;
use crate::clients::config::{self, Configured, plugins};

type Words = Vec<String>;

/// Claude Code's. Other clients have none that mcpbox can read.
#[derive(Default)]
pub struct Checks {
    denied: Vec<Words>,
    allowed: Vec<Words>,
    of_plugins: Vec<Configured>,
    /// The wrapper and the command of each server that the user has in every project.
    wrapped: Vec<(Words, Words)>,
}

impl Checks {
    pub fn read(home: &Path, cwd: &Path) -> Self {
        let mut files = places::all_files(home, cwd);
        files.retain(|(holds, place)| *holds == Holds::Code && place.client == "claude-code");
        let settings: Vec<_> = files.iter().filter_map(|(_, it)| plugins::load(&it.file)).collect();
        let commands = |key| {
            let rules = settings.iter().filter_map(|it| it.get(key)).flat_map(Node::items);
            let words =
                |it: &Node| it.items().iter().filter_map(Node::text).map(Into::into).collect();
            rules.filter_map(|rule| rule.get("serverCommand")).map(words).collect()
        };
        let mut of_plugins = config::configured(home, cwd).0;
        of_plugins.retain(|server| server.is_plugins && server.client == "claude-code");
        let (denied, allowed) = (commands("deniedMcpServers"), commands("allowedMcpServers"));
        Self { denied, allowed, of_plugins, wrapped: Vec::new() }
    }

    pub fn with_wrapped(self, wrapped: Vec<(Words, Words)>) -> Self {
        Self { wrapped, ..self }
    }

    pub fn denial(&self, command: &Words) -> Option<&'static str> {
        let reason = "Claude Code's deniedMcpServers names its command, and misses a wrapped one";
        self.denied.contains(command).then_some(reason)
    }

    /// Claude Code hides a plugin's server whose command is one of the user's. With the same
    /// wrapper, it goes on doing so.
    pub fn twins_wrapper(&self, place: &Place, command: &Words) -> Option<&Words> {
        let twin = self.wrapped.iter().find(|(_, own)| own == command);
        twin.filter(|_| !place.plugins.is_empty()).map(|(wrapper, _)| wrapper)
    }

    /// What the client no longer does for this command once it is wrapped.
    pub fn losses(&self, place: &Place, command: &Words) -> Vec<String> {
        let mut notes = Vec::from_iter(self.denial(command).map(Into::into));
        if self.allowed.contains(command) {
            notes.push("Claude Code's allowedMcpServers must now name the wrapped command".into());
        }
        let twins = self.of_plugins.iter().filter(|it| it.command == *command);
        notes.extend(twins.take(usize::from(place.plugins.is_empty())).map(|twin| {
            format!(
                "the plugin's server {} has the same command, and Claude Code hides it only while \
                 both are wrapped alike: run `mcpbox install` again when either changes",
                twin.name
            )
        }));
        let program = command.first().and_then(|program| program.rsplit('/').next());
        if place.client == "goose" && matches!(program, Some("npx" | "uvx")) {
            notes.push(
                "Goose no longer checks this package against the OSV list of malware: it does so \
                 only for a bare npx or uvx"
                    .into(),
            );
        }
        notes
    }
}
