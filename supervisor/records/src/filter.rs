//! Chooses runs and records.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use mcpbox_base::settings::parse_duration;

use super::reader::Envelope;

#[rustfmt::skip]
pub const TYPES: [&str; 16] = [
    "run_start", "run_end", "call", "result", "file", "exec", "net", "http", "syscall",
    "tool_seen", "tool_changed", "detection", "change", "lost", "evicted", "evicted_denial",
];
pub const VERDICTS: [&str; 6] = ["allowed", "warned", "blocked", "audited", "failed", "quiet"];

/// A record must meet every part. An empty list is met by all.
pub struct Filter {
    pub server: Option<String>,
    /// A run's ID, or the start of one.
    pub run: Option<String>,
    pub job: Option<String>,
    pub tool: Option<String>,
    pub types: Vec<String>,
    pub verdicts: Vec<String>,
    pub since: Option<Timestamp>,
}

impl Filter {
    pub fn admits_run_id(&self, run: &str) -> bool {
        self.run.as_ref().is_none_or(|prefix| has_prefix(run, prefix))
    }

    /// Decides for a whole run by its first record.
    pub fn admits_run(&self, first: &Envelope) -> bool {
        self.server.as_ref().is_none_or(|server| *server == first.server)
            && (self.job.is_none() || self.job == first.job)
    }

    pub fn admits(&self, record: &Envelope) -> bool {
        let has_tool = |tool: &String| {
            record.tool.as_ref() == Some(tool) || record.calls.iter().any(|call| call.tool == *tool)
        };
        let has_verdict = record.verdict.as_ref().is_some_and(|it| self.verdicts.contains(it));
        self.tool.as_ref().is_none_or(has_tool)
            && (self.types.is_empty() || self.types.contains(&record.kind))
            && (self.verdicts.is_empty() || has_verdict)
            && self.since.is_none_or(|since| record.time >= since)
    }
}

pub fn has_prefix(run: &str, prefix: &str) -> bool {
    run.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

/// A time without an offset is local.
pub fn parse_since(text: &str) -> Result<Timestamp, &'static str> {
    let ago = |age| Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN);
    let local = || TimeZone::system().to_timestamp(text.parse::<DateTime>().ok()?).ok();
    parse_duration(text).map(ago).or_else(|| text.parse().ok()).or_else(local).ok_or(
        "give an age (45s, 10m, 2h, 3d, 1w), a date (2026-01-31) or a time (2026-01-31T08:00:00Z)",
    )
}
