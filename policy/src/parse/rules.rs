//! `[[rules]]`.

use std::collections::HashSet;

use toml_edit::{Item, TableLike, Value};

use super::reader::{Entry, Reader, entries, offset_of};
use super::{ACTIONS, keys};
use crate::diagnostic::quoted;
use crate::{Condition, Problem, Rule, Sourced};

const MAX_RULES: usize = 1000;

pub(super) fn rules(reader: &mut Reader<'_>, entry: Entry<'_>) -> Vec<Sourced<Rule>> {
    let Some(tables) = tables(entry.item) else {
        reader.wrong_type(entry, "a list of tables", "start each rule with `[[rules]]`");
        return Vec::new();
    };
    if tables.len() > MAX_RULES {
        let message = format!("more than {MAX_RULES} rules");
        reader.report(entry.key_offset, Problem::new(message, "join similar rules with `in`"));
        return Vec::new();
    }
    let mut names = HashSet::new();
    tables.into_iter().filter_map(|(table, at)| rule(reader, table, at, &mut names)).collect()
}

/// Each table with its offset, in either of the ways that TOML has to write a list of them.
fn tables(item: &Item) -> Option<Vec<(&dyn TableLike, usize)>> {
    match item {
        Item::ArrayOfTables(tables) => {
            tables.iter().map(|table| Some((table as _, table.span()?.start))).collect()
        }
        Item::Value(Value::Array(values)) => values
            .iter()
            .map(|value| Some((value.as_inline_table()? as _, offset_of(value))))
            .collect(),
        _ => None,
    }
}

fn rule(
    reader: &mut Reader<'_>,
    table: &dyn TableLike,
    offset: usize,
    names: &mut HashSet<String>,
) -> Option<Sourced<Rule>> {
    reader.require(table, offset, "name", "name the rule, as in `name = \"no-force-push\"`");
    reader.require(table, offset, "when", "add a condition, as in `when = 'tool == \"push\"'`");
    reader.require(table, offset, "action", "add `action = \"deny\"`, or allow, warn or ask");
    let (mut name, mut when, mut action, mut priority) = (None, None, None, 0);
    for entry in entries(table) {
        match entry.key {
            "name" => name = reader.scalar(entry, |text| unique(filled(entry.key, text)?, names)),
            "when" => when = condition(reader, entry),
            "action" => action = reader.choice(entry, ACTIONS),
            "priority" => match entry.item.as_integer() {
                Some(number) => priority = number,
                None => reader.wrong_type(entry, "an integer", "write it like `priority = 100`"),
            },
            _ => reader.report(entry.key_offset, keys::stray(entry, keys::RULE)),
        }
    }
    let rule = Rule { name: name?.value, when: when?, action: action?.value, priority };
    Some(reader.sourced(offset, rule))
}

fn condition(reader: &mut Reader<'_>, entry: Entry<'_>) -> Option<Condition> {
    let text = reader.scalar(entry, |text| filled(entry.key, text))?;
    Condition::parse(&text.value)
        .map_err(|(offset, problem)| reader.report(reader.offset_within(entry, offset), problem))
        .ok()
}

fn filled(key: &str, text: &str) -> Result<String, Problem> {
    if text.trim().is_empty() {
        return Err(Problem::new(format!("`{key}` is empty"), "fill it in, or remove the rule"));
    }
    Ok(text.to_owned())
}

fn unique(name: String, names: &mut HashSet<String>) -> Result<String, Problem> {
    if names.insert(name.clone()) {
        return Ok(name);
    }
    Err(Problem::new(format!("two rules are named {}", quoted(&name)), "rename one of them"))
}
