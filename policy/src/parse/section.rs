//! `[server]`, `[startup]`, `[tools.NAME]`, `[other_tools]` and `[[grants]]`.

use mcpbox_decide::net::Endpoint;
use toml_edit::{InlineTable, TableLike, Value};

use super::reader::{Entry, Reader, entries, offset_of};
use super::{ACTIONS, keys};
use crate::diagnostic::quoted;
use crate::endpoint::parse_addresses;
use crate::values::{argument_path, denied_name, variable_name};
use crate::{
    Anchors, EntryHosts, FINDING_CATEGORIES, Grant, HttpRule, PathSpec, Problem, Quiet, Rate,
    Scope, Section, Sourced, ToolPattern, parse_connect, parse_env_name,
};

type ParseTarget<T> = fn(&str, Anchors<'_>) -> Result<T, Problem>;

pub(super) fn section(reader: &mut Reader<'_>, table: &dyn TableLike, scope: Scope) -> Section {
    let known = match scope {
        Scope::Server => keys::SERVER,
        Scope::Startup => keys::STARTUP,
        Scope::Tool(_) | Scope::OtherTools => keys::TOOL,
    };
    with_keys(reader, table, scope, known)
}

/// Any number of these can be added to the end of any policy.
pub(super) fn additions(reader: &mut Reader<'_>, entry: Entry<'_>) -> Vec<Section> {
    let Some(tables) = entry.item.as_array_of_tables() else {
        reader.wrong_type(entry, "a list of sections", "start each with `[[grants]]`");
        return Vec::new();
    };
    let addition = |table: &toml_edit::Table| {
        let tool = entries(table).find(|entry| entry.key == "tool");
        let scope = tool.and_then(|tool| reader.scalar(tool, ToolPattern::parse));
        let scope = scope.map_or(Scope::Server, |pattern| Scope::Tool(pattern.value));
        if let Some(env) = entries(table).find(|entry| entry.key == "env" && tool.is_some()) {
            let problem = Problem::new("a variable is passed on for life", "remove `tool`");
            reader.report(env.key_offset, problem);
        }
        Section { is_addition: true, ..with_keys(reader, table, scope, keys::ADDITION) }
    };
    tables.iter().map(addition).collect()
}

fn with_keys(
    reader: &mut Reader<'_>,
    table: &dyn TableLike,
    scope: Scope,
    known: &[&str],
) -> Section {
    let per_call = matches!(scope, Scope::Tool(_) | Scope::OtherTools);
    let anchors = reader.anchors;
    let mut section = Section { scope, ..Section::default() };
    for entry in entries(table) {
        match known.contains(&entry.key).then_some(entry.key) {
            Some("read") => section.read = grants(reader, entry, per_call, PathSpec::parse),
            Some("write") => section.write = grants(reader, entry, per_call, PathSpec::parse),
            Some("exec") => section.exec = grants(reader, entry, per_call, PathSpec::parse_program),
            Some("create") => {
                section.create = strings(reader, entry, |text| PathSpec::parse(text, anchors));
            }
            Some("tool") => {}
            Some("connect") => connect(reader, entry, per_call, &mut section),
            Some("connect_until_tainted") => {
                section.connect_until_tainted =
                    strings(reader, entry, |text| parse_connect(text, anchors));
            }
            Some("quiet") => {
                section.quiet = strings(reader, entry, |text| Quiet::parse(text, anchors))
            }
            Some("listen") => section.listen = listen(reader, entry),
            Some("http") => section.http = strings(reader, entry, |text| http(text, per_call)),
            Some("private_ranges") => {
                section.private_ranges = strings(reader, entry, parse_addresses);
            }
            Some("env") if entry.item.is_table_like() => {
                let help = "list the names to pass on, or give fixed values under `set_env`";
                reader.wrong_type(entry, "a list", help);
            }
            Some("env") => section.env = strings(reader, entry, parse_env_name),
            Some("set_env") => section.set_env = set_env(reader, entry),
            Some("deny") => deny(reader, entry, &mut section),
            Some("action") => section.action = reader.choice(entry, ACTIONS),
            Some("rate") => section.rate = reader.scalar(entry, Rate::parse),
            Some("redact") => section.redact = reader.boolean(entry),
            Some("keep") => section.keep = reader.boolean(entry).is_some_and(|it| it.value),
            Some("open_links") => {
                section.open_links = reader.boolean(entry).is_some_and(|it| it.value)
            }
            Some("namespaces") => section.namespaces = reader.boolean(entry),
            Some("max_memory") => section.max_memory = reader.scalar(entry, memory),
            Some("max_processes") => {
                let count = entry.item.as_integer().and_then(|it| u64::try_from(it).ok());
                let problem =
                    || Problem::new("it is not a number above zero", "write `max_processes = 512`");
                let count = reader
                    .check(entry.value_offset(), count.filter(|it| *it > 0).ok_or_else(problem));
                section.max_processes =
                    count.map(|count| reader.sourced(entry.value_offset(), count));
            }
            Some("accept") => section.accept = strings(reader, entry, category),
            Some("checkout") => section.checkout = reader.boolean(entry).is_some_and(|it| it.value),
            _ => reader.report(entry.key_offset, stray(entry, known, &section.scope)),
        }
    }
    section
}

fn stray(entry: Entry<'_>, known: &[&str], scope: &Scope) -> Problem {
    let mut problem = keys::stray(entry, known);
    if let Scope::Tool(tool) = scope
        && entry.item.is_table()
    {
        let header = format!("[tools.\"{}.{}\"]", tool.as_str(), entry.key);
        problem.help = format!("quote a tool's name that has a dot: {}", quoted(&header));
    }
    problem
}

fn memory(text: &str) -> Result<u64, Problem> {
    let size = mcpbox_base::settings::parse_size(text).filter(|size| *size >= 1_000_000);
    size.ok_or_else(|| {
        Problem::new("it is not a size of at least 1MB", "write it as in \"2GB\" or \"512MiB\"")
    })
}

fn http(text: &str, per_call: bool) -> Result<HttpRule, Problem> {
    let rule = HttpRule::parse(text)?;
    if rule.has_arguments() && !per_call { Err(bound_outside_calls()) } else { Ok(rule) }
}

fn bound_outside_calls() -> Problem {
    Problem::new(
        "a grant can be bound to an argument only during a call",
        "move it under `[tools.NAME]` or `[other_tools]`",
    )
}

fn category(text: &str) -> Result<&'static str, Problem> {
    let known = FINDING_CATEGORIES.into_iter().find(|&category| category == text);
    known.ok_or_else(|| Problem::unknown("category of finding", text, &FINDING_CATEGORIES))
}

pub(super) fn strings<T>(
    reader: &mut Reader<'_>,
    entry: Entry<'_>,
    parse: impl Fn(&str) -> Result<T, Problem>,
) -> Vec<Sourced<T>> {
    reader.list(entry, |reader, value| reader.element(value, &parse))
}

fn grants<T>(
    reader: &mut Reader<'_>,
    entry: Entry<'_>,
    per_call: bool,
    parse: ParseTarget<T>,
) -> Vec<Sourced<Grant<T>>> {
    reader.list(entry, |reader, value| grant(reader, value, per_call, parse))
}

fn connect(reader: &mut Reader<'_>, entry: Entry<'_>, per_call: bool, section: &mut Section) {
    section.connect = reader.list(entry, |reader, value| {
        let Some(hosts) = value.as_str().and_then(|text| EntryHosts::parse(text, reader.anchors))
        else {
            return grant(reader, value, per_call, parse_connect);
        };
        let hosts = reader.check(offset_of(value), hosts)?;
        section.connect_entry.push(reader.sourced(offset_of(value), hosts));
        None
    });
}

fn deny(reader: &mut Reader<'_>, entry: Entry<'_>, section: &mut Section) {
    let anchors = reader.anchors;
    section.deny = reader.list(entry, |reader, value| {
        let Some(name) = value.as_str().and_then(|text| text.strip_prefix("**/")) else {
            return reader.element(value, |text| PathSpec::parse(text, anchors));
        };
        let name = reader.check(offset_of(value), denied_name(name))?;
        section.deny_names.push(reader.sourced(offset_of(value), name));
        None
    });
}

fn grant<T>(
    reader: &mut Reader<'_>,
    value: &Value,
    per_call: bool,
    parse: ParseTarget<T>,
) -> Option<Grant<T>> {
    let anchors = reader.anchors;
    match value.as_inline_table() {
        None => reader.element(value, |text| parse(text, anchors)).map(Grant::Plain),
        Some(table) if per_call => bound(reader, table, offset_of(value), parse),
        Some(_) => {
            reader.report(offset_of(value), bound_outside_calls());
            None
        }
    }
}

fn bound<T>(
    reader: &mut Reader<'_>,
    table: &InlineTable,
    offset: usize,
    parse: ParseTarget<T>,
) -> Option<Grant<T>> {
    reader.require(table, offset, "arg", "name the call's argument, as in `arg = \"path\"`");
    let help = "add `under = \"…\"`, the folder or hosts that the argument must stay within";
    reader.require(table, offset, "under", help);
    let anchors = reader.anchors;
    let target = |text: &str| parse(text, anchors);
    let (mut arg, mut under) = (None, Vec::new());
    for entry in entries(table) {
        match entry.key {
            "arg" => arg = reader.scalar(entry, argument_path),
            "under" if entry.item.is_array() => under = strings(reader, entry, target),
            "under" => under.extend(reader.scalar(entry, target)),
            _ => reader.report(entry.key_offset, Problem::unknown("key", entry.key, keys::BOUND)),
        }
    }
    let under = under.into_iter().map(|target| target.value).collect();
    Some(Grant::Bound { arg: arg?.value, under })
}

fn listen(reader: &mut Reader<'_>, entry: Entry<'_>) -> Vec<Sourced<Endpoint>> {
    let anchors = reader.anchors;
    let parse = |text: &str| crate::parse_listen(text, anchors);
    let groups = reader.list(entry, |reader, value| match value {
        Value::Integer(port) => reader.check(offset_of(value), parse(&port.value().to_string())),
        _ => reader.element(value, parse),
    });
    let endpoints = groups.into_iter().flat_map(|Sourced { value, origin }| {
        value.into_iter().map(move |value| Sourced { value, origin: origin.clone() })
    });
    endpoints.collect()
}

fn set_env(reader: &mut Reader<'_>, entry: Entry<'_>) -> Vec<Sourced<(String, String)>> {
    let Some(table) = reader.table(entry, "set_env = { NAME = \"value\" }") else {
        return Vec::new();
    };
    let variables = entries(table).filter_map(|entry| {
        let name = reader.check(entry.key_offset, variable_name(entry.key));
        let value = reader.scalar(entry, |text| match text.contains('\0') {
            true => Err(Problem::new("a variable cannot hold a NUL character", "remove it")),
            false => Ok(text.to_owned()),
        })?;
        Some(Sourced { value: (name?, value.value), origin: value.origin })
    });
    variables.collect()
}
