//! `[server]`, `[startup]`, `[tools.NAME]` and `[other_tools]`.

use mcpbox_decide::net::Endpoint;
use toml_edit::{InlineTable, TableLike, Value};

use super::reader::{Entry, Reader, entries, offset_of};
use super::{ACTIONS, keys};
use crate::diagnostic::quoted;
use crate::endpoint::parse_addresses;
use crate::values::variable_name;
use crate::{
    Anchors, FINDING_CATEGORIES, Grant, PathSpec, Problem, Rate, Scope, Section, Sourced,
    parse_env_name,
};

type ParseTarget<T> = fn(&str, Anchors<'_>) -> Result<T, Problem>;

pub(super) fn section(reader: &mut Reader<'_>, table: &dyn TableLike, scope: Scope) -> Section {
    let (known, per_call) = match scope {
        Scope::Server => (keys::SERVER, false),
        Scope::Startup => (keys::STARTUP, false),
        Scope::Tool(_) | Scope::OtherTools => (keys::TOOL, true),
    };
    let anchors = reader.anchors;
    let mut section = Section { scope, ..Section::default() };
    for entry in entries(table) {
        match known.contains(&entry.key).then_some(entry.key) {
            Some("read") => section.read = grants(reader, entry, per_call, PathSpec::parse),
            Some("write") => section.write = grants(reader, entry, per_call, PathSpec::parse),
            Some("exec") => section.exec = grants(reader, entry, per_call, PathSpec::parse_program),
            Some("connect") => {
                section.connect = grants(reader, entry, per_call, crate::parse_connect)
            }
            Some("listen") => section.listen = listen(reader, entry),
            Some("private_ranges") => {
                section.private_ranges = strings(reader, entry, parse_addresses);
            }
            Some("env") if entry.item.is_table_like() => {
                let help = "list the names to pass on, or give fixed values under `set_env`";
                reader.wrong_type(entry, "a list", help);
            }
            Some("env") => section.env = strings(reader, entry, parse_env_name),
            Some("set_env") => section.set_env = set_env(reader, entry),
            Some("deny") => {
                section.deny = strings(reader, entry, |text| PathSpec::parse(text, anchors));
            }
            Some("action") => section.action = reader.choice(entry, ACTIONS),
            Some("rate") => section.rate = reader.scalar(entry, Rate::parse),
            Some("redact") => section.redact = reader.boolean(entry),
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
    let anchors = reader.anchors;
    reader.list(entry, |reader, value| match value.as_inline_table() {
        None => reader.element(value, |text| parse(text, anchors)).map(Grant::Plain),
        Some(table) if per_call => bound(reader, table, offset_of(value), parse),
        Some(_) => {
            let problem = Problem::new(
                "a grant can be bound to an argument only during a call",
                "move it under `[tools.NAME]` or `[other_tools]`",
            );
            reader.report(offset_of(value), problem);
            None
        }
    })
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

fn argument_path(text: &str) -> Result<Vec<String>, Problem> {
    if text.split('.').any(str::is_empty) || text.contains(['*', '[']) {
        return Err(Problem::new(
            format!("{} does not name an argument", quoted(text)),
            "write its name, or names joined by dots, as in `options.path`",
        ));
    }
    Ok(text.split('.').map(str::to_owned).collect())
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
