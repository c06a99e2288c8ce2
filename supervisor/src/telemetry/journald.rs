//! journald's native protocol: one datagram of fields for each record.

use std::path::Path;

use mcpbox_base::text::printable;
use tokio::net::UnixDatagram;

use super::Record;
use super::queue::Queue;

const WARNING: &str = "4";
const INFO: &str = "6";

pub fn entry(record: &Record, uid: u32, line: &str) -> Vec<u8> {
    let mut entry = String::new();
    // Escaped, a value has no line break with which to start another field.
    let mut add = |name: &str, value: &str| entry.extend([name, "=", &printable(value), "\n"]);
    let words: Vec<_> = record.facts().map(|(_, value)| value).collect();
    add("MESSAGE", &format!("{}: {}", record.server, words.join(" ")));
    add("PRIORITY", if record.is_warning() { WARNING } else { INFO });
    add("SYSLOG_IDENTIFIER", "mcpbox");
    add("MCPBOX_UID", &uid.to_string());
    add("MCPBOX_RUN", &record.run);
    add("MCPBOX_SERVER", &record.server);
    record
        .facts()
        .for_each(|(name, value)| add(&format!("MCPBOX_{}", name.to_uppercase()), &value));
    add("MCPBOX_RECORD", line);
    entry.into_bytes()
}

/// Waits while journald is behind. What it cannot take at all is dropped.
pub async fn export(queue: &Queue, socket: &Path) {
    // Only a connected socket is woken when the other side has room again.
    let connect = || UnixDatagram::unbound().and_then(|it| it.connect(socket).map(|()| it)).ok();
    let mut connected = None;
    loop {
        queue.wait_for_items().await;
        for entry in queue.batch() {
            if !sends(&connected, &entry).await {
                connected = connect();
                queue.dropped.inc_by((!sends(&connected, &entry).await).into());
            }
            queue.remove(1);
        }
    }
}

async fn sends(socket: &Option<UnixDatagram>, entry: &[u8]) -> bool {
    let Some(socket) = socket else { return false };
    socket.send(entry).await.is_ok()
}
