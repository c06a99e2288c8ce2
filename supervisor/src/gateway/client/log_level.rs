//! The levels of `notifications/message`.

use mcpbox_mcp::json;

const NAMES: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct LogLevel(usize);

impl LogLevel {
    pub const INFO: Self = Self(1);

    pub fn parse(raw: &str) -> Option<Self> {
        let given = json::text(raw)?;
        NAMES.iter().position(|name| *name == given).map(Self)
    }

    pub fn name(self) -> &'static str {
        NAMES[self.0]
    }

    /// Whether a client that asked for this level, or for none, gets this notification.
    pub fn lets_pass(wanted: Option<Self>, method: &str, params: &str) -> bool {
        method != "notifications/message"
            || json::member(params, "level").and_then(Self::parse) >= wanted
    }
}
