//! The fields of a record that telemetry uses. To the daemon, a record is a stranger's text.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use mcpbox_records::record::{CallRef, Op, Verdict};
use mcpbox_records::store::is_run_id;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

const MAX_NAME: usize = 256;
const MAX_CALLS: usize = 1024;

#[derive(Deserialize)]
pub struct Record {
    pub seq: u64,
    #[serde(deserialize_with = "mcpbox_records::reader::timestamp")]
    pub time: Timestamp,
    pub run: String,
    pub server: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub hash: String,
    pub sig: Option<String>,
    #[serde(default)]
    pub calls: Vec<CallRef>,
    pub verdict: Option<Verdict>,
    pub rule: Option<String>,
    pub op: Option<Op>,
    pub target: Option<String>,
    pub count: Option<u64>,
    pub method: Option<String>,
    /// A response's, or in `run_end` the exit status.
    pub status: Option<Value>,
    pub credential: Option<String>,
    pub args: Option<Box<RawValue>>,
    pub outcome: Option<String>,
    pub duration_us: Option<u64>,
    pub traceparent: Option<String>,
    pub trust: Option<u16>,
    pub engine: Option<String>,
    pub mode: Option<String>,
}

impl Record {
    pub fn parse(line: &[u8]) -> Result<Self> {
        let record: Self = serde_json::from_slice(line).ok().context("a record is malformed")?;
        let is_short =
            [&record.server, &record.kind, &record.hash].iter().all(|it| it.len() <= MAX_NAME);
        ensure!(
            is_short && is_run_id(&record.run) && record.calls.len() <= MAX_CALLS,
            "a record is malformed"
        );
        Ok(record)
    }

    pub fn is_operation(&self) -> bool {
        matches!(&*self.kind, "file" | "exec" | "net" | "http" | "syscall")
    }

    /// The blocked operations or the refused call that it stands for.
    pub fn denials(&self) -> u64 {
        let is_denial =
            self.verdict == Some(Verdict::Blocked) && (self.is_operation() || self.kind == "call");
        if is_denial { self.count.unwrap_or(1) } else { 0 }
    }

    pub fn engine_label(&self) -> &'static str {
        label(self.engine.as_deref(), &["ebpf", "broker", "landlock", "none"])
    }

    pub fn outcome_label(&self) -> &'static str {
        let known = [
            "ok",
            "tool_error",
            "error",
            "input_required",
            "cancelled",
            "expired",
            "server_exit",
            "refused",
        ];
        label(self.outcome.as_deref(), &known)
    }

    pub fn kind_label(&self) -> &'static str {
        label(
            Some(&self.kind),
            &[
                "call",
                "file",
                "exec",
                "net",
                "http",
                "syscall",
                "tool_seen",
                "tool_changed",
                "detection",
            ],
        )
    }

    pub fn verdict_label(&self) -> Option<&'static str> {
        self.verdict.map(|verdict| match verdict {
            Verdict::Allowed => "allowed",
            Verdict::Warned => "warned",
            Verdict::Blocked => "blocked",
            Verdict::Audited => "audited",
            Verdict::Failed => "failed",
            Verdict::Quiet => "quiet",
        })
    }

    /// Whether a person should look at it.
    pub fn is_warning(&self) -> bool {
        self.kind == "lost"
            || matches!(self.verdict, Some(Verdict::Blocked | Verdict::Warned | Verdict::Audited))
    }

    pub fn nanoseconds(&self) -> u64 {
        self.time.as_nanosecond().try_into().unwrap_or(0)
    }

    /// What it says beside its run and server, by name.
    pub fn facts(&self) -> impl Iterator<Item = (&'static str, String)> {
        let tool = if let [only] = &self.calls[..] { Some(only.tool.clone()) } else { None };
        let of_request = |fact: Option<String>| fact.filter(|_| self.kind == "http");
        let facts = [
            ("type", Some(self.kind.clone())),
            ("verdict", self.verdict_label().map(Into::into)),
            ("op", self.op.map(|op| op.to_string())),
            ("target", self.target.clone()),
            ("method", of_request(self.method.clone())),
            (
                "status",
                of_request(self.status.as_ref().and_then(Value::as_u64).map(|it| it.to_string())),
            ),
            ("credential", of_request(self.credential.clone())),
            ("tool", tool),
            ("outcome", self.outcome.clone()),
            ("rule", self.rule.clone()),
        ];
        facts.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }
}

fn label(given: Option<&str>, known: &[&'static str]) -> &'static str {
    known.iter().find(|known| given == Some(known)).unwrap_or(&"other")
}
