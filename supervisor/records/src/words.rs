//! Records in words, for `mcpbox log` and for reports. None of this is yet safe to print.

use std::time::Duration;

use mcpbox_base::text::plural;
use serde::Serialize;
use serde_json::Value;

use super::evicted::Evicted;
use super::record::{Attribution, CallEnd, Lost, Operation, Request, RunEnd, RunStart};

const MAX_CALLS_NAMED: usize = 8;

pub fn command_line(command: &[String]) -> String {
    let quote = |word: &String| match word.contains(char::is_whitespace) || word.is_empty() {
        true => format!("'{word}'"),
        false => word.clone(),
    };
    command.iter().map(quote).collect::<Vec<_>>().join(" ")
}

pub fn run_facts(
    RunStart { policy, mode, recorder, gate, identity, job, purpose, .. }: &RunStart,
) -> String {
    let (identity, job) = (noting(", identity ", identity), noting(", job ", job));
    let purpose = noting(", purpose ", purpose);
    format!(
        "policy {policy}, mode {mode}, recorder {recorder}, gate {gate}{identity}{job}{purpose}"
    )
}

/// Such as `npm:@acme/notes 1.2.0, user 1000`, if its version is known.
pub fn run_version(RunStart { given, uid, .. }: &RunStart) -> Option<String> {
    Some(format!("{} {}, user {uid}", given.source.as_ref()?, given.package_version.as_ref()?))
}

pub fn run_end(end: &RunEnd) -> String {
    let mut text = format!("exit {}", end.status);
    text.extend(end.signal.map(|signal| format!(" (signal {signal})")));
    text += &format!(", {}, {} blocked", plural(end.total_calls, "call"), end.blocked);
    text + &noting(": ", &end.error)
}

/// Empty if there are none.
pub fn arguments(args: &Value) -> String {
    let is_empty = args.is_null() || args.as_object().is_some_and(|members| members.is_empty());
    if is_empty { String::new() } else { args.to_string() }
}

pub fn outcome(end: &CallEnd) -> String {
    format!("{} in {:.1?}", end.outcome, Duration::from_micros(end.duration_us))
}

pub fn operation_target(operation @ Operation { to, count, .. }: &Operation) -> String {
    let repeats = if *count > 1 { format!(" ×{count}") } else { String::new() };
    format!("{}{}{repeats}", operation.subject(), noting(" -> ", to))
}

pub fn operation_notes(operation: &Operation) -> Vec<String> {
    let mut notes: Vec<String> = operation.addr.iter().chain(&operation.errno).cloned().collect();
    let Request { status, credential, misplaced, .. } = &*operation.request;
    notes.extend(status.map(|status| status.to_string()));
    notes.extend(credential.iter().map(|name| format!("key: {name}")));
    notes.extend(misplaced.iter().map(|what| format!("placeholder for {what}")));
    notes.extend(operation.resolved_from.iter().map(|name| format!("an address of {name}")));
    notes.extend(operation.rule.iter().map(|rule| format!("rule: {rule}")));
    notes.extend(operation.truncated.then(|| "part of the path".into()));
    notes.extend(operation.predicted.then(|| "predicted".into()));
    if operation.attribution == Some(Attribution::Ambiguous) {
        let named = operation.calls.iter().take(MAX_CALLS_NAMED).map(|call| call.n.to_string());
        let total = operation.more_calls.saturating_add(operation.calls.len() as u64);
        let more = (total > MAX_CALLS_NAMED as u64).then(|| format!("… of {total}"));
        let calls: Vec<_> = named.chain(more).collect();
        notes.push(format!("ambiguous: one of calls {}", calls.join(", ")));
    }
    notes
}

pub fn lost(lost: &Lost) -> String {
    format!("lost {}: {}", plural(lost.count, "record"), lost.reason)
}

/// `latest` is the run that the record names.
pub fn evicted_runs(evicted: &Evicted, latest: &str) -> String {
    match evicted.runs {
        1 => format!("run {latest}"),
        runs => format!("{runs} runs, {} to {latest}", evicted.first_run),
    }
}

pub fn eviction(evicted: &Evicted) -> String {
    let why =
        if evicted.reason == "disk_full" { "the disk was full" } else { "over max_total_size" };
    let mut text = format!("evicted, {}: {why}", plural(evicted.bytes, "byte"));
    let more = evicted.more_denials;
    text.extend((more > 0).then(|| format!("; no room to name {}", plural(more, "more denial"))));
    text
}

/// A value after its label, or nothing.
pub fn noting(label: &str, value: &Option<String>) -> String {
    value.iter().map(|value| format!("{label}{value}")).collect()
}

/// A value's name in the stored records.
pub fn name(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|it| it.as_str().map(Into::into)).unwrap_or_default()
}
