//! The words for what mcpbox made of definitions, calls and messages.

use std::collections::BTreeMap;

use mcpbox_records::record::{
    Detection, Finding, Ruling, Severity, ToolChanged, ToolSeen, Verdict,
};

use super::describe::{name, style};
use crate::cli::terminal::{BAD, BOLD, DIM, PLAIN, Span, WARNING};

const MAX_TOOLS_NAMED: usize = 4;

/// Many `tool_seen` records, folded into one line.
#[derive(Default)]
pub struct Sightings {
    by_status: BTreeMap<&'static str, u64>,
    names: Vec<String>,
}

impl Sightings {
    pub fn add(&mut self, seen: &ToolSeen) {
        let status = ["new", "unchanged", "changed"].into_iter().find(|it| *it == seen.status);
        *self.by_status.entry(status.unwrap_or("other")).or_default() += 1;
        match self.names.len() {
            ..MAX_TOOLS_NAMED => self.names.push(seen.tool.clone()),
            MAX_TOOLS_NAMED => self.names.push("…".into()),
            _ => {}
        }
    }

    pub fn title(&self) -> Vec<Span> {
        let counts: Vec<_> = self.by_status.iter().map(|(it, n)| format!("{n} {it}")).collect();
        let names = format!("  ({})", self.names.join(", "));
        vec![(BOLD, "tools ".into()), (PLAIN, counts.join(", ")), (DIM, names)]
    }
}

/// Nothing for a tool that is allowed and clean.
pub fn tool_seen(ToolSeen { tool, status, findings, verdict, rule, .. }: &ToolSeen) -> Vec<Span> {
    if findings.is_empty() && *verdict == Verdict::Allowed {
        return Vec::new();
    }
    let rule: String = rule.iter().map(|rule| format!("; rule: {rule}")).collect();
    let title =
        (style(*verdict), format!("{:<7} tool     {tool}  ({status}{rule})", name(verdict)));
    [title].into_iter().chain(findings.iter().map(finding)).collect()
}

fn finding(Finding { category, severity, field, excerpt }: &Finding) -> Span {
    let style = if *severity >= Severity::High { BAD } else { WARNING };
    (style, format!("        {} {category} in {field}: {excerpt}", name(severity)))
}

pub fn tool_changed(
    ToolChanged { tool, fields, verdict, .. }: &ToolChanged,
    id: &str,
) -> Vec<Span> {
    vec![
        (style(*verdict), format!("tool {tool} changed, {}: {}", name(verdict), fields.join(", "))),
        (PLAIN, format!("to review: mcpbox tools diff {id}")),
    ]
}

pub fn ruling(Ruling { verdict, rule, reason }: &Ruling) -> Span {
    (style(*verdict), format!("{:<7} call     {reason}  (rule: {rule})", name(verdict)))
}

pub fn detection(detection: &Detection) -> Vec<Span> {
    let Detection { category, from, detail, tool, severity, field, excerpt, verdict, .. } =
        detection;
    let mut kind = vec![category.clone()];
    kind.extend(severity.map(name).into_iter().chain(verdict.map(name)));
    let tool: String = tool.iter().map(|tool| format!(", tool {tool}")).collect();
    let from = if from == "mcpbox" { String::new() } else { format!(" from the {from}") };
    let title = format!("detection ({}){from}{tool}: {detail}", kind.join(", "));
    let place: Vec<_> = field.iter().map(|it| format!("in {it}")).chain(excerpt.clone()).collect();
    let place = (!place.is_empty()).then(|| (PLAIN, format!("        {}", place.join(": "))));
    let style = if *verdict == Some(Verdict::Blocked) { BAD } else { WARNING };
    [(style, title)].into_iter().chain(place).collect()
}
