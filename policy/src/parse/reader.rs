//! Takes typed values out of a TOML document, and collects what is wrong with them.

use toml_edit::{Item, TableLike, Value};

use crate::diagnostic::quoted;
use crate::{Anchors, Diagnostic, Origin, Problem, Source, Sourced};

const MAX_ERRORS: usize = 100;

/// A key and its value.
#[derive(Clone, Copy)]
pub(super) struct Entry<'d> {
    pub key: &'d str,
    pub key_offset: usize,
    pub item: &'d Item,
}

impl Entry<'_> {
    pub fn value_offset(self) -> usize {
        self.item.span().map_or(self.key_offset, |span| span.start)
    }
}

pub(super) fn entries(table: &dyn TableLike) -> impl Iterator<Item = Entry<'_>> {
    table.iter().map(|(key, item)| {
        let span = table.get_key_value(key).and_then(|(key, _)| key.span());
        Entry { key, key_offset: span.map_or(0, |span| span.start), item }
    })
}

pub(super) fn offset_of(value: &Value) -> usize {
    value.span().map_or(0, |span| span.start)
}

pub(super) struct Reader<'a> {
    pub anchors: Anchors<'a>,
    pub errors: Vec<Diagnostic>,
    /// A key that seems to be missing may be on a line that was skipped.
    pub skipped_lines: bool,
    source: &'a Source,
    newlines: Vec<usize>,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a Source, anchors: Anchors<'a>) -> Self {
        let newlines = source.text.match_indices('\n').map(|(offset, _)| offset).collect();
        Self { anchors, errors: Vec::new(), skipped_lines: false, source, newlines }
    }

    pub fn report(&mut self, offset: usize, problem: Problem) {
        let problem = match self.errors.len() {
            ..MAX_ERRORS => problem,
            MAX_ERRORS => Problem::new("too many errors to list", "fix the others and check again"),
            _ => return,
        };
        self.errors.push(self.source.diagnostic(offset, problem));
    }

    pub fn check<T>(&mut self, offset: usize, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.report(offset, problem)).ok()
    }

    /// Reports `key` at `offset` if the table lacks it.
    pub fn require(&mut self, table: &dyn TableLike, offset: usize, key: &str, help: &str) {
        if !table.contains_key(key) && !self.skipped_lines {
            self.report(offset, Problem::new(format!("`{key}` is missing"), help));
        }
    }

    pub fn sourced<T>(&self, offset: usize, value: T) -> Sourced<T> {
        let line = self.newlines.partition_point(|&newline| newline < offset) + 1;
        let origin = Origin {
            source: self.source.name.clone(),
            line: line.try_into().ok(),
            built_in: self.source.path.is_none(),
        };
        Sourced { value, origin }
    }

    pub fn wrong_type(&mut self, entry: Entry<'_>, expected: &str, help: impl Into<String>) {
        let found = describe(entry.item.type_name());
        let message = format!("{} must be {expected}, not {found}", quoted(entry.key));
        self.report(entry.value_offset(), Problem::new(message, help));
    }

    pub fn table<'d>(&mut self, entry: Entry<'d>, example: &str) -> Option<&'d dyn TableLike> {
        let table = entry.item.as_table_like();
        if table.is_none() {
            self.wrong_type(entry, "a table", format!("write it as `{example}`"));
        }
        table
    }

    /// A string value, as `parse` understands it.
    pub fn scalar<T>(
        &mut self,
        entry: Entry<'_>,
        parse: impl FnOnce(&str) -> Result<T, Problem>,
    ) -> Option<Sourced<T>> {
        let Some(text) = entry.item.as_str() else {
            self.wrong_type(entry, "a string", "give one value, in quotes");
            return None;
        };
        let value = self.check(entry.value_offset(), parse(text))?;
        Some(self.sourced(entry.value_offset(), value))
    }

    pub fn boolean(&mut self, entry: Entry<'_>) -> Option<Sourced<bool>> {
        let Some(value) = entry.item.as_bool() else {
            self.wrong_type(entry, "a boolean", "write `true` or `false`, without quotes");
            return None;
        };
        Some(self.sourced(entry.value_offset(), value))
    }

    /// Where in the file the byte `offset` of a string value was written. It steps over quotes,
    /// carriage returns and backslashes, and gives the value's start if other escapes mislead it.
    pub fn offset_within(&self, entry: Entry<'_>, offset: usize) -> usize {
        let find = || {
            let written = self.source.text.get(entry.item.span()?)?;
            let quotes =
                if written.starts_with("'''") || written.starts_with("\"\"\"") { 3 } else { 1 };
            let mut rest = written.bytes().enumerate().skip(quotes);
            let mut wanted = entry.item.as_str()?.bytes().take(offset + 1);
            let last = wanted.try_fold(0, |_, byte| Some(rest.find(|&(_, b)| b == byte)?.0))?;
            Some(last + usize::from(offset >= entry.item.as_str()?.len()))
        };
        entry.value_offset() + find().unwrap_or(0)
    }

    pub fn choice<T: Copy>(
        &mut self,
        entry: Entry<'_>,
        choices: &[(&str, T)],
    ) -> Option<Sourced<T>> {
        self.scalar(entry, |text| {
            let chosen = choices.iter().find(|(name, _)| *name == text);
            chosen.map(|&(_, value)| value).ok_or_else(|| {
                let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
                Problem::unknown(&format!("`{}` value", entry.key), text, &names)
            })
        })
    }

    /// The elements of a list that `read` accepts.
    pub fn list<T>(
        &mut self,
        entry: Entry<'_>,
        mut read: impl FnMut(&mut Self, &Value) -> Option<T>,
    ) -> Vec<Sourced<T>> {
        let Some(array) = entry.item.as_array() else {
            let written =
                entry.item.as_value().and_then(|value| self.source.text.get(value.span()?));
            let example = format!("{} = [{}]", entry.key, written.unwrap_or("…"));
            self.wrong_type(entry, "a list", format!("put it in a list: {}", quoted(&example)));
            return Vec::new();
        };
        let elements = array.iter().filter_map(|element| {
            let value = read(self, element)?;
            Some(self.sourced(offset_of(element), value))
        });
        elements.collect()
    }

    /// A list's string element, as `parse` understands it.
    pub fn element<T>(
        &mut self,
        value: &Value,
        parse: impl FnOnce(&str) -> Result<T, Problem>,
    ) -> Option<T> {
        let result = value.as_str().map(parse).unwrap_or_else(|| {
            let message = format!("expected a string, not {}", describe(value.type_name()));
            Err(Problem::new(message, "write each entry as text in quotes"))
        });
        self.check(offset_of(value), result)
    }
}

fn describe(type_name: &str) -> String {
    match type_name {
        "array" => "a list".to_owned(),
        "array of tables" => "a list of tables".to_owned(),
        "inline table" => "a table".to_owned(),
        "integer" | "float" => "a number".to_owned(),
        other => format!("a {other}"),
    }
}
