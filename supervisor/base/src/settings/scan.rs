//! `[[scan.patterns]]`: the user's own additions to the poisoning scan.

use regex::{Regex, RegexBuilder};
use toml_edit::{Item, TableLike, Value};

use super::{Problem, apply_table, unknown_keys};
use crate::category::{Category, Severity};

/// The patterns of every file apply: a user's do not replace the system's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScanSettings {
    pub patterns: Vec<Pattern>,
}

#[derive(Clone, Debug)]
pub struct Pattern {
    pub regex: Regex,
    pub category: Category,
    pub severity: Severity,
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        (self.regex.as_str(), self.category, self.severity)
            == (other.regex.as_str(), other.category, other.severity)
    }
}

impl ScanSettings {
    pub(super) fn apply(&mut self, root: &dyn TableLike) -> Vec<Problem> {
        let mut problems = apply_table(root, "scan", &["patterns"], |_, _| Ok(()));
        let Some(list) = root.get("scan").and_then(|scan| scan.get("patterns")) else {
            return problems;
        };
        let Some(tables) = tables(list) else {
            problems.push((list.span(), "write each pattern as [[scan.patterns]]".into()));
            return problems;
        };
        for table in tables {
            problems.extend(unknown_keys(table, &["match", "category", "severity"]));
            let first_key = table.iter().next().and_then(|(key, _)| table.key(key)?.span());
            let missing = (first_key.or(list.span()), "a pattern needs `match`".into());
            let regex = read(table, "match", regex).unwrap_or(Err(missing));
            let category = read(table, "category", category).unwrap_or(Ok(Category::Custom));
            let severity = read(table, "severity", severity).unwrap_or(Ok(Severity::High));
            match (regex, category, severity) {
                (Ok(regex), Ok(category), Ok(severity)) => {
                    self.patterns.push(Pattern { regex, category, severity })
                }
                (regex, category, severity) => problems
                    .extend([regex.err(), category.err(), severity.err()].into_iter().flatten()),
            }
        }
        problems
    }
}

fn tables(list: &Item) -> Option<Vec<&dyn TableLike>> {
    fn inline(value: &Value) -> Option<&dyn TableLike> {
        Some(value.as_inline_table()?)
    }
    match list.as_array_of_tables() {
        Some(tables) => Some(tables.iter().map(|table| table as &dyn TableLike).collect()),
        None => list.as_array()?.iter().map(inline).collect(),
    }
}

fn read<T>(
    table: &dyn TableLike,
    key: &str,
    parse: fn(&str) -> Result<T, String>,
) -> Option<Result<T, Problem>> {
    let item = table.get(key)?;
    let parsed = item.as_str().ok_or_else(|| "text".to_owned()).and_then(parse);
    Some(parsed.map_err(|expected| (item.span(), format!("`{key}` must be {expected}"))))
}

fn regex(text: &str) -> Result<Regex, String> {
    match RegexBuilder::new(text).case_insensitive(true).build() {
        Ok(regex) if regex.is_match("") => Err("a pattern that needs some text to match".into()),
        Ok(regex) => Ok(regex),
        Err(error) => {
            // The lines before the last one repeat the pattern.
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Err(format!("a regular expression: {cause}"))
        }
    }
}

fn category(text: &str) -> Result<Category, String> {
    let known = Category::ALL.into_iter().find(|category| category.name() == text);
    known.ok_or_else(|| format!("one of {}", Category::ALL.map(Category::name).join(", ")))
}

fn severity(text: &str) -> Result<Severity, String> {
    serde_json::from_value(text.into()).map_err(|_| "low, medium, high or critical".into())
}
