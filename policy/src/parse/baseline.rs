//! Parses a host's baseline.

use std::path::Path;

use mcpbox_decide::net::HostPattern;
use mcpbox_package::Spec;
use toml_edit::Table;

use super::reader::{Entry, Reader, entries};
use super::section::strings;
use super::{VERSION, newer_version, syntax};
use crate::baseline::{Baseline, Engine};
use crate::endpoint::{parse_addresses, parse_host};
use crate::{Anchors, Diagnostic, Problem, Source, ToolPattern};

const KEYS: &[&str] = &["version", "min_engine", "allow_audit", "allow_remote", "deny"];
const DENY_KEYS: &[&str] = &["paths", "hosts", "tools", "packages"];
const ENGINES: &[(&str, Engine)] = &[
    ("none", Engine::None),
    ("landlock", Engine::Landlock),
    ("broker", Engine::Broker),
    ("ebpf", Engine::Ebpf),
];

pub(crate) fn baseline(source: &Source, home: &Path) -> Result<Baseline, Vec<Diagnostic>> {
    let mut reader = Reader::new(source, Anchors { home, folder: Path::new("/") });
    let mut baseline = Baseline::default();
    if let Some(document) = syntax::document(&mut reader, &source.text) {
        reader.skipped_lines = !reader.errors.is_empty();
        match newer_version(document.as_table()) {
            Some((offset, problem)) => reader.errors = vec![source.diagnostic(offset, problem)],
            None => top_level(&mut reader, document.as_table(), &mut baseline),
        }
    }
    if reader.errors.is_empty() { Ok(baseline) } else { Err(reader.errors) }
}

fn top_level(reader: &mut Reader<'_>, table: &Table, baseline: &mut Baseline) {
    let help = format!("start the file with `version = {VERSION}`");
    reader.require(table, 0, "version", &help);
    for entry in entries(table) {
        match entry.key {
            "version" if entry.item.as_integer() == Some(VERSION) => {}
            "version" => {
                reader.report(entry.value_offset(), Problem::new("unknown version", &*help))
            }
            "min_engine" => baseline.min_engine = reader.choice(entry, ENGINES),
            "allow_audit" => baseline.allow_audit = reader.boolean(entry),
            "allow_remote" => baseline.allow_remote = reader.boolean(entry),
            "deny" => deny(reader, entry, baseline),
            key => reader.report(entry.key_offset, Problem::unknown("key", key, KEYS)),
        }
    }
}

fn deny(reader: &mut Reader<'_>, entry: Entry<'_>, baseline: &mut Baseline) {
    let anchors = reader.anchors;
    let path = |text: &str| match text.starts_with(['/', '~']) {
        true => anchors.resolve(text),
        false => Err(Problem::new("the path is relative", "start it with `/` or `~/`")),
    };
    for entry in reader.table(entry, "[deny]").into_iter().flat_map(entries) {
        match entry.key {
            "paths" => baseline.paths = strings(reader, entry, path),
            "hosts" => baseline.hosts = strings(reader, entry, host),
            "tools" => baseline.tools = strings(reader, entry, ToolPattern::parse),
            "packages" => baseline.packages = strings(reader, entry, package),
            key => reader.report(entry.key_offset, Problem::unknown("key", key, DENY_KEYS)),
        }
    }
}

fn package(text: &str) -> Result<Spec, Problem> {
    text.parse().map_err(|why: String| Problem::new(why, "write it as in \"pypi:NAME@>=1.2,<1.4\""))
}

fn host(text: &str) -> Result<HostPattern, Problem> {
    if let Ok(addresses) = parse_addresses(text) {
        return Ok(HostPattern::Addresses(addresses));
    }
    if text.contains(':') && !text.ends_with(']') {
        return Err(Problem::new(
            "a host is denied on every port",
            "leave out the scheme and the port",
        ));
    }
    parse_host(text)
}
