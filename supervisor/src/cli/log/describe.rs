//! The words for each record in the tree.

use std::time::Duration;

use anstyle::Style;
use serde::Serialize;
use serde_json::Value;

use crate::audit::record::{Attribution, CallEnd, Lost, Operation, RunEnd, RunStart, Verdict};
use crate::cli::terminal::{BAD, DIM, GOOD, PLAIN, Span, WARNING, plural};

const MAX_ARGS_SHOWN: usize = 240;
const MAX_CALLS_NAMED: usize = 8;

pub fn run_start(start: &RunStart) -> Vec<Span> {
    let quote = |word: &String| match word.contains(char::is_whitespace) || word.is_empty() {
        true => format!("'{word}'"),
        false => word.clone(),
    };
    let command: Vec<_> = start.command.iter().map(quote).collect();
    let RunStart { policy, mode, recorder, gate, .. } = start;
    let mut facts = format!("policy {policy}, mode {mode}, recorder {recorder}, gate {gate}");
    for (name, value) in [("identity", &start.identity), ("job", &start.job)] {
        facts.extend(value.iter().map(|value| format!(", {name} {value}")));
    }
    let warnings = start.warnings.iter().map(|warning| (WARNING, format!("warning: {warning}")));
    [(PLAIN, command.join(" ")), (DIM, facts)].into_iter().chain(warnings).collect()
}

pub fn run_end(end: &RunEnd) -> Span {
    let mut text = format!("exit {}", end.status);
    text.extend(end.signal.map(|signal| format!(" (signal {signal})")));
    text += &format!(", {}, {} blocked", plural(end.total_calls, "call"), end.blocked);
    text.extend(end.error.iter().map(|error| format!(": {error}")));
    (if end.error.is_some() { BAD } else { PLAIN }, text)
}

pub fn arguments(args: &Value) -> String {
    let is_empty = args.is_null() || args.as_object().is_some_and(|members| members.is_empty());
    let mut text = if is_empty { String::new() } else { format!(" {args}") };
    if text.len() > MAX_ARGS_SHOWN {
        text.truncate(text.floor_char_boundary(MAX_ARGS_SHOWN));
        text.push('…');
    }
    text
}

pub fn outcome(end: &CallEnd) -> Span {
    let style = match end.outcome.as_str() {
        "ok" => GOOD,
        "refused" => BAD,
        _ => WARNING,
    };
    (style, format!("{} in {:.1?}", end.outcome, Duration::from_micros(end.duration_us)))
}

pub fn operation(operation: &Operation) -> Vec<Span> {
    let (verdict, op) = (name(operation.verdict), name(operation.op));
    let mut text = format!("{verdict:<7} {op:<8} {}", operation.target);
    text.extend(operation.to.iter().map(|to| format!(" -> {to}")));
    if operation.count > 1 {
        text += &format!(" ×{}", operation.count);
    }
    let mut notes: Vec<String> = operation.addr.iter().chain(&operation.errno).cloned().collect();
    notes.extend(operation.rule.iter().map(|rule| format!("rule: {rule}")));
    notes.extend(operation.truncated.then(|| "part of the path".into()));
    notes.extend(operation.predicted.then(|| "predicted".into()));
    if operation.attribution == Some(Attribution::Ambiguous) {
        let named = operation.calls.iter().take(MAX_CALLS_NAMED).map(|call| call.n.to_string());
        let more = (operation.calls.len() > MAX_CALLS_NAMED).then(|| "…".into());
        let calls: Vec<_> = named.chain(more).collect();
        notes.push(format!("ambiguous: one of calls {}", calls.join(", ")));
    }
    if !notes.is_empty() {
        text += &format!("  ({})", notes.join("; "));
    }
    let fix = operation.fix.iter().map(|fix| (PLAIN, format!("        to allow: {fix}")));
    [(style(operation.verdict), text)].into_iter().chain(fix).collect()
}

pub fn style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Allowed => PLAIN,
        Verdict::Failed => DIM,
        Verdict::Warned | Verdict::Audited => WARNING,
        Verdict::Blocked => BAD,
    }
}

pub fn lost(lost: &Lost) -> Span {
    (BAD, format!("lost {}: {}", plural(lost.count, "record"), lost.reason))
}

/// A value's name in the stored records.
pub fn name(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|it| it.as_str().map(Into::into)).unwrap_or_default()
}
