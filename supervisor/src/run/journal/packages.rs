//! Records what runs: the server's version, its dependencies, and what each side calls itself.

use std::time::SystemTime;

use mcpbox_mcp::{Side, json};
use mcpbox_records::record::{Event, Package, Peer};
use mcpbox_runtimes::inventory::Inventory;

use super::Journal;

impl Journal<'_> {
    /// Writes the first record, unless that is done.
    pub fn begin(&mut self, inventory: &Inventory) {
        let Some((time, mut start)) = self.start.take() else { return };
        let given = &mut start.given;
        given.package_version = inventory.version();
        let source = given.source.as_deref().unwrap_or_default();
        given.package_digest = inventory
            .digest()
            .or_else(|| mcpbox_runtimes::inventory::digest_of_file(source.as_ref()));
        self.log.begin(time, start);
    }

    pub fn packages(&self, inventory: &Inventory, installer: bool) {
        let (own, all) = (inventory.own(), inventory.all().into_iter().map(|it| it.release));
        let dependencies =
            Vec::from_iter(all.filter(|it| Some(it) != own.as_ref()).map(|it| it.to_string()));
        if own.is_some() || !dependencies.is_empty() {
            let package =
                Package { release: own.map(|it| it.to_string()), dependencies, installer };
            self.log.record(SystemTime::now(), Event::Package(package));
        }
    }

    pub fn peer(&self, side: Side, info: &str) {
        let text = |key| json::text_member(info, key).map(String::from);
        if let Some(name) = text("name") {
            let peer = Peer { from: side.name().into(), name, version: text("version") };
            self.log.record(SystemTime::now(), Event::Peer(peer));
        }
    }
}
