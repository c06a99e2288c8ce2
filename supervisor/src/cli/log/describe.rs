//! The lines for each record in the tree.

use std::collections::BTreeSet;

use anstyle::Style;
use mcpbox_base::text::cut;
use mcpbox_records::record::{
    CallEnd, Change, Lost, Operation, Package, Peer, RunEnd, RunStart, Verdict,
};
use mcpbox_records::words;
pub use mcpbox_records::words::name;
use serde_json::Value;

use crate::cli::terminal::{BAD, BOLD, DIM, GOOD, PLAIN, Span, WARNING, plural};

const MAX_ARGS_SHOWN: usize = 240;

pub fn run_start(start: &RunStart) -> Vec<Span> {
    let warnings = start.warnings.iter().map(|warning| (WARNING, format!("warning: {warning}")));
    let facts = [(PLAIN, words::command_line(&start.command)), (DIM, words::run_facts(start))];
    let version = words::run_version(start).map(|version| (PLAIN, version));
    facts.into_iter().chain(version).chain(warnings).collect()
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

pub fn change(Change { change, cause, by }: &Change) -> Span {
    let by = by.as_ref().map(|by| format!("  (by {by})")).unwrap_or_default();
    (WARNING, format!("{change}: {cause}{by}"))
}

pub fn package(Package { release, dependencies, installer }: &Package) -> Vec<Span> {
    let verb = if *installer { "installs" } else { "runs" };
    let title = (BOLD, format!("{verb} {}", release.as_deref().unwrap_or("with")));
    [title].into_iter().chain(dependencies.iter().map(|it| (PLAIN, it.clone()))).collect()
}

pub fn peer(Peer { from, name, version }: &Peer) -> Span {
    (DIM, format!("{from} {name} {}", version.as_deref().unwrap_or_default()).trim_end().into())
}

pub fn installer(operations: u64, hosts: &BTreeSet<String>) -> Vec<Span> {
    let hosts = Vec::from_iter(hosts.iter().map(|host| format!(", reached {host}"))).concat();
    vec![(BOLD, "installer".into()), (DIM, format!("  {}{hosts}", plural(operations, "operation")))]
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
