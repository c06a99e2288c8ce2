//! The configured servers that no sandbox holds, as a dry `install` finds them.

use std::path::Path;

use mcpbox_base::dirs::Dirs;
use mcpbox_records::masked_command;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::config::{self, Configured, entry};
use super::install::{Direction, Installer, own_path};

/// Goose's kinds of extension that are parts of itself.
const NO_SERVERS: [&str; 3] = ["builtin", "platform", "frontend"];

pub struct Unconfined {
    pub server: Configured,
    /// Why it cannot be confined. Without one, `install` would do that.
    pub reason: Option<String>,
}

impl Serialize for Unconfined {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { server, reason } = self;
        let fields = json!({
            "name": server.name, "client": server.client, "file": server.file.to_string_lossy(),
            "command": masked_command(&server.command), "remote": server.url.is_some(),
            "reason": reason,
        });
        fields.serialize(serializer)
    }
}

/// The enabled ones, and the files that could not be read.
pub fn find(dirs: &Dirs, cwd: &Path) -> (Vec<Unconfined>, Vec<anyhow::Error>) {
    let direction = Direction::Install(own_path().unwrap_or("mcpbox".into()));
    let installer = Installer::new(dirs.clone(), cwd.into(), direction, true);
    let (mut found, mut errors) = (Vec::new(), Vec::new());
    for place in installer.places(&[], &[]) {
        let Ok(done) = installer.apply(&place).map_err(|error| errors.push(error)) else {
            continue;
        };
        let entries = entry::all(&done.before);
        for outcome in done.plan.outcomes {
            let entry = &entries[outcome.index];
            let server = config::describe(entry, &place, &dirs.home);
            let is_confined = server.is_wrapped && !server.is_only_inspected;
            let is_clients = entry.node.text_at("type").is_some_and(|it| NO_SERVERS.contains(&it));
            if !is_confined && !server.is_disabled && !is_clients {
                found.push(Unconfined { server, reason: outcome.reason });
            }
        }
    }
    (found, errors)
}
