//! The lines for each record in the tree.

use anstyle::Style;
use mcpbox_base::text::cut;
use mcpbox_records::record::{CallEnd, Change, Lost, Operation, RunEnd, RunStart, Verdict};
use mcpbox_records::words;
pub use mcpbox_records::words::name;
use serde_json::Value;

use crate::cli::terminal::{BAD, DIM, GOOD, PLAIN, Span, WARNING};

const MAX_ARGS_SHOWN: usize = 240;

pub fn run_start(start: &RunStart) -> Vec<Span> {
    let warnings = start.warnings.iter().map(|warning| (WARNING, format!("warning: {warning}")));
    let facts = [(PLAIN, words::command_line(&start.command)), (DIM, words::run_facts(start))];
    facts.into_iter().chain(warnings).collect()
}

pub fn run_end(end: &RunEnd) -> Span {
    (if end.error.is_some() { BAD } else { PLAIN }, words::run_end(end))
}

pub fn arguments(args: &Value) -> String {
    match words::arguments(args) {
        none if none.is_empty() => none,
        args => cut(&format!(" {args}"), MAX_ARGS_SHOWN).into(),
    }
}

pub fn outcome(end: &CallEnd) -> Span {
    let style = match end.outcome.as_str() {
        "ok" => GOOD,
        "refused" => BAD,
        _ => WARNING,
    };
    (style, words::outcome(end))
}

pub fn operation(operation: &Operation) -> Vec<Span> {
    let (verdict, op) = (name(operation.verdict), name(operation.op));
    let mut text = format!("{verdict:<7} {op:<8} {}", words::operation_target(operation));
    let notes = words::operation_notes(operation);
    if !notes.is_empty() {
        text += &format!("  ({})", notes.join("; "));
    }
    let remedy = match (&operation.denial, &operation.fix) {
        (Some(id), _) => format!("to allow: mcpbox allow {id}"),
        (None, Some(fix)) => format!("to allow, add to the policy:\n{fix}"),
        (None, None) => String::new(),
    };
    let remedy = remedy.lines().map(|line| (PLAIN, format!("        {line}")));
    [(style(operation.verdict), text)].into_iter().chain(remedy).collect()
}

pub fn change(Change { change, cause }: &Change) -> Span {
    (WARNING, format!("{change}: {cause}"))
}

pub fn style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Allowed => PLAIN,
        Verdict::Failed | Verdict::Quiet => DIM,
        Verdict::Warned | Verdict::Audited => WARNING,
        Verdict::Blocked => BAD,
    }
}

pub fn lost(lost: &Lost) -> Span {
    (BAD, words::lost(lost))
}
