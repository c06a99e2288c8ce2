//! Parses one policy file.

mod baseline;
mod credentials;
mod keys;
mod reader;
mod rules;
mod section;
mod syntax;

use mcpbox_decide::Mode;
use toml_edit::{Item, Table};

pub(crate) use self::baseline::baseline;
use self::reader::{Entry, Reader, entries};
use self::section::{section, strings};
use crate::diagnostic::quoted;
use crate::{
    Action, Anchors, Concurrency, Diagnostic, OnChange, OnFinding, OnLowTrust, Permission, Policy,
    Problem, Redact, Refusal, Scope, Section, Source, ToolPattern,
};

const VERSION: i64 = 1;
/// Each section's name is compiled to a matcher.
const MAX_TOOL_SECTIONS: usize = 1000;

const MODES: &[(&str, Mode)] = &[("enforce", Mode::Enforce), ("audit", Mode::Audit)];
const CONCURRENCIES: &[(&str, Concurrency)] =
    &[("parallel", Concurrency::Parallel), ("serial", Concurrency::Serial)];
const REFUSALS: &[(&str, Refusal)] = &[("result", Refusal::Result), ("error", Refusal::Error)];
const ON_CHANGES: &[(&str, OnChange)] =
    &[("hold", OnChange::Hold), ("deny", OnChange::Deny), ("warn", OnChange::Warn)];
const ON_FINDINGS: &[(&str, OnFinding)] = &[("deny", OnFinding::Deny), ("warn", OnFinding::Warn)];
const REDACTS: &[(&str, Redact)] = &[("own", Redact::Own), ("formats", Redact::Formats)];
const ON_LOW_TRUSTS: &[(&str, OnLowTrust)] = &[
    ("warn", OnLowTrust::Warn),
    ("deny", OnLowTrust::Deny),
    ("withhold_secrets", OnLowTrust::WithholdSecrets),
];
const PERMISSIONS: &[(&str, Permission)] =
    &[("allow", Permission::Allow), ("deny", Permission::Deny)];
const ACTIONS: &[(&str, Action)] = &[
    ("allow", Action::Allow),
    ("warn", Action::Warn),
    ("ask", Action::Ask),
    ("deny", Action::Deny),
];

#[derive(Default)]
pub(crate) struct Parsed {
    /// Incomplete if there are errors.
    pub policy: Policy,
    /// With its offset in the text.
    pub extends: Option<(String, usize)>,
    pub errors: Vec<Diagnostic>,
}

pub(crate) fn parse(source: &Source, anchors: Anchors<'_>) -> Parsed {
    let mut reader = Reader::new(source, anchors);
    let mut parsed = Parsed::default();
    if let Some(document) = syntax::document(&mut reader, &source.text) {
        reader.skipped_lines = !reader.errors.is_empty();
        match newer_version(document.as_table()) {
            // Whatever else looks wrong may be right in that version.
            Some((offset, problem)) => reader.errors = vec![source.diagnostic(offset, problem)],
            None => top_level(&mut reader, document.as_table(), &mut parsed),
        }
    }
    Parsed { errors: reader.errors, ..parsed }
}

fn newer_version(table: &Table) -> Option<(usize, Problem)> {
    let entry = entries(table).find(|entry| entry.key == "version")?;
    let version = entry.item.as_integer().filter(|&version| version > VERSION)?;
    let message =
        format!("this policy is version {version}, and this mcpbox reads version {VERSION}");
    Some((entry.value_offset(), Problem::new(message, "upgrade mcpbox")))
}

fn top_level(reader: &mut Reader<'_>, table: &Table, parsed: &mut Parsed) {
    reader.require(table, 0, "version", &format!("start the file with `version = {VERSION}`"));
    let policy = &mut parsed.policy;
    for entry in entries(table) {
        match entry.key {
            "version" if entry.item.as_integer() == Some(VERSION) => {}
            "version" => {
                let help = format!("write `version = {VERSION}`, without quotes");
                reader.report(entry.value_offset(), Problem::new("unknown version", help));
            }
            "extends" => {
                let name = reader.scalar(entry, |text| Ok(text.to_owned()));
                parsed.extends = name.map(|name| (name.value, entry.value_offset()));
            }
            "source" => {
                let anchors = reader.anchors;
                policy.source = strings(reader, entry, |text| server_source(text, anchors));
            }
            "mode" => policy.mode = reader.choice(entry, MODES),
            "concurrency" => policy.concurrency = reader.choice(entry, CONCURRENCIES),
            "refusal" => policy.refusal = reader.choice(entry, REFUSALS),
            "on_change" => policy.on_change = reader.choice(entry, ON_CHANGES),
            "on_finding" => policy.on_finding = reader.choice(entry, ON_FINDINGS),
            "on_low_trust" => policy.on_low_trust = reader.choice(entry, ON_LOW_TRUSTS),
            "redact" => policy.redact = reader.choice(entry, REDACTS),
            "read_only" => policy.read_only = reader.boolean(entry),
            "sampling" => policy.sampling = reader.choice(entry, PERMISSIONS),
            "elicitation" => policy.elicitation = reader.choice(entry, PERMISSIONS),
            "pass_keys" => policy.pass_keys = credentials::pass_keys(reader, entry),
            "credentials" => credentials::credentials(reader, entry, policy),
            "server" => policy.sections.extend(fixed(reader, entry, Scope::Server)),
            "startup" => policy.sections.extend(fixed(reader, entry, Scope::Startup)),
            "other_tools" => policy.sections.extend(fixed(reader, entry, Scope::OtherTools)),
            "tools" => policy.sections.extend(tools(reader, entry)),
            "grants" => policy.sections.extend(section::additions(reader, entry)),
            "rules" => policy.rules = rules::rules(reader, entry),
            _ => reader.report(entry.key_offset, keys::stray(entry, keys::TOP)),
        }
    }
}

/// A package or a URL as it is written, or a path made absolute.
fn server_source(text: &str, anchors: Anchors<'_>) -> Result<String, Problem> {
    if text.starts_with(['/', '~', '.']) {
        return Ok(anchors.resolve(text)?.to_string_lossy().into_owned());
    }
    match text.split_once(':') {
        Some((kind, name)) if !kind.is_empty() && !name.is_empty() => Ok(text.to_owned()),
        _ => Err(Problem::new(
            format!("{} names neither a package nor a path", quoted(text)),
            "write `npm:NAME`, `pypi:NAME`, `oci:NAME`, or a path that starts with `/`, `~` or `.`",
        )),
    }
}

/// A section whose name is not the user's choice.
fn fixed(reader: &mut Reader<'_>, entry: Entry<'_>, scope: Scope) -> Option<Section> {
    let table = reader.table(entry, &format!("[{}]", entry.key))?;
    Some(section(reader, table, scope))
}

fn tools(reader: &mut Reader<'_>, entry: Entry<'_>) -> Vec<Section> {
    let Some(table) = reader.table(entry, "[tools.NAME]") else { return Vec::new() };
    if table.len() > MAX_TOOL_SECTIONS {
        let message = format!("more than {MAX_TOOL_SECTIONS} tool sections");
        reader.report(entry.key_offset, Problem::new(message, "cover similar tools with a glob"));
        return Vec::new();
    }
    let sections = entries(table).filter_map(|tool| {
        if matches!(tool.item, Item::Value(_)) && !tool.item.is_inline_table() {
            let help = "put the keys under `[tools.NAME]`, or `[tools.\"*\"]` for every tool";
            reader.wrong_type(tool, "a tool's section", help);
            return None;
        }
        let pattern = reader.check(tool.key_offset, ToolPattern::parse(tool.key));
        let table = reader.table(tool, "[tools.NAME]")?;
        // The keys under a bad name are checked too.
        Some(section(reader, table, pattern.map_or(Scope::OtherTools, Scope::Tool)))
    });
    sections.collect()
}
