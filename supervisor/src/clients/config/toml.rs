//! TOML, as a tree.

use std::ops::Range;

use toml_edit::{Document, Item, TableLike};

use super::tree::{Fault, Member, Node, Value};

pub fn parse(text: &str) -> Result<Node, Fault> {
    let document = Document::parse(text).map_err(|error| Fault {
        offset: error.span().unwrap_or_default().start,
        message: format!("invalid TOML: {}", error.message().trim().replace('\n', ": ")),
    })?;
    Ok(Source { text }.item(document.as_item()))
}

struct Source<'a> {
    text: &'a str,
}

impl Source<'_> {
    fn span(&self, span: Option<Range<usize>>) -> Range<usize> {
        let span = span.unwrap_or_default();
        span.start..span.end
    }

    fn item(&self, item: &Item) -> Node {
        let value = match item {
            Item::Value(value) => return self.value(value),
            Item::None => Value::Null,
            Item::Table(table) => self.table(table),
            Item::ArrayOfTables(tables) => {
                let nodes = tables.iter().map(|it| Node::new(self.span(it.span()), self.table(it)));
                Value::List(nodes.collect())
            }
        };
        Node::new(self.span(item.span()), value)
    }

    fn value(&self, source: &toml_edit::Value) -> Node {
        let value = match source {
            toml_edit::Value::String(string) => Value::Scalar(string.value().clone()),
            toml_edit::Value::Array(array) => {
                Value::List(array.iter().map(|item| self.value(item)).collect())
            }
            toml_edit::Value::InlineTable(table) => self.table(table),
            other => {
                let spelling = other.span().and_then(|span| self.text.get(span));
                Value::Scalar(spelling.unwrap_or_default().into())
            }
        };
        Node { span: self.span(source.span()), value, is_bracketed: true }
    }

    fn table(&self, table: &dyn TableLike) -> Value {
        let member = |(key, item): (&str, &Item)| Member {
            key: key.into(),
            key_span: self.span(table.key(key).and_then(|key| key.span())),
            node: self.item(item),
        };
        Value::Map(table.iter().map(member).collect())
    }
}
