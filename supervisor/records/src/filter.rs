//! Chooses runs and records.

use globset::{Glob, GlobSet};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use mcpbox_base::settings::parse_duration;

use super::reader::Envelope;
use super::record::by_name;

#[rustfmt::skip]
pub const TYPES: [&str; 18] = [
    "run_start", "run_end", "call", "result", "file", "exec", "net", "http", "syscall",
    "tool_seen", "tool_changed", "detection", "change", "package", "peer", "lost", "evicted",
    "evicted_denial",
];
pub const VERDICTS: [&str; 6] = ["allowed", "warned", "blocked", "audited", "failed", "quiet"];

/// A record must meet every part. An empty list is met by all.
#[derive(Default)]
pub struct Filter {
    pub server: Option<String>,
    /// A run's ID, or the start of one.
    pub run: Option<String>,
    pub job: Option<String>,
    pub tool: Option<String>,
    pub types: Vec<String>,
    pub verdicts: Vec<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub target: Option<TargetGlob>,
    /// A rule, or the file or policy that has it.
    pub rule: Option<String>,
}

/// A path or a host. It also stands for what lies in that folder, and for that host's ports and paths.
#[derive(Clone)]
pub struct TargetGlob(GlobSet);

impl TargetGlob {
    pub fn parse(text: &str) -> Result<Self, globset::Error> {
        let whole = if text.len() > 1 { text.trim_end_matches('/') } else { text };
        let below = [format!("{}/*", whole.trim_end_matches('/')), format!("{whole}:[0-9]*")];
        let globs = [whole].into_iter().chain(below.iter().map(String::as_str));
        let globs = globs.map(Glob::new).collect::<Result<Vec<_>, _>>()?;
        GlobSet::new(globs).map(Self)
    }

    fn covers(&self, record: &Envelope) -> bool {
        let Some(target) = &record.target else { return false };
        let name = record.resolved_from.as_ref().map(|name| by_name(target, Some(name)));
        let mut all = [&record.target, &record.to, &record.addr, &name].into_iter().flatten();
        all.any(|it| self.0.is_match(it))
    }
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
        let has_rule = |wanted: &String| {
            let rest = record.rule.as_ref().and_then(|rule| rule.strip_prefix(wanted));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
        };
        let has_verdict = record.verdict.as_ref().is_some_and(|it| self.verdicts.contains(it));
        self.tool.as_ref().is_none_or(has_tool)
            && (self.types.is_empty() || self.types.contains(&record.kind))
            && (self.verdicts.is_empty() || has_verdict)
            && self.is_in_period(record.time)
            && self.target.as_ref().is_none_or(|glob| glob.covers(record))
            && self.rule.as_ref().is_none_or(has_rule)
    }

    pub fn is_in_period(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time < until)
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
