//! Everything that a server defines, and how to read it from a saved list.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use mcpbox_base::file;
use serde_json::Value;

use super::{Report, Scanner};

pub const MAX_BYTES: usize = 64 << 20;
/// Each list's key in a result, and the name of one of its entries.
const LISTS: [(&str, &str); 4] = [
    ("tools", "tool"),
    ("prompts", "prompt"),
    ("resources", "resource"),
    ("resourceTemplates", "template"),
];
const EXPECTED: &str = "expected a tools/list result, an array of tools or one tool";

#[derive(Default)]
pub struct Catalog {
    definitions: Vec<(&'static str, Value)>,
    instructions: Vec<String>,
}

/// One definition and what the scan found in it.
pub struct Scanned<'a> {
    pub kind: &'static str,
    pub name: &'a str,
    pub report: Report,
}

impl Catalog {
    /// Reads one JSON value, or several in a row as a captured session has them.
    pub fn read(name: &str, source: impl Read) -> Result<Self> {
        let text = &file::read_from(name, source, MAX_BYTES)?;
        ensure!(!text.trim().is_empty(), "{name} is empty: {EXPECTED}");
        let (mut catalog, mut understood) = (Self::default(), false);
        for value in serde_json::Deserializer::from_str(text).into_iter() {
            let value = value.map_err(|error| syntax_error(name, text, &error))?;
            understood |= catalog.add_saved(value).with_context(|| name.to_owned())?;
        }
        ensure!(understood, "{name}: {EXPECTED}");
        Ok(catalog)
    }

    /// Each tool's name and definition.
    pub fn tools(&self) -> impl Iterator<Item = (&str, &Value)> {
        let tools = self.definitions.iter().filter(|(kind, _)| *kind == "tool");
        tools.filter_map(|(_, tool)| Some((tool["name"].as_str()?, tool)))
    }

    /// Returns whether `value` has a known shape.
    fn add_saved(&mut self, mut value: Value) -> Result<bool> {
        if let Some(result) = value.get_mut("result").map(Value::take) {
            return self.add_result(result);
        }
        if let Some(message) = value["error"]["message"].as_str() {
            bail!("it holds an error, not a list: {}", brief(message));
        }
        match value {
            Value::Array(batch) if batch.iter().any(|item| item.get("jsonrpc").is_some()) => {
                batch.into_iter().try_fold(false, |any, item| Ok(self.add_saved(item)? || any))
            }
            Value::Array(_) => self.add_list("tools", "tool", value).map(|()| true),
            _ if value["name"].is_string() && is_one_tool(&value) => {
                self.definitions.push(("tool", value));
                Ok(true)
            }
            _ => self.add_result(value),
        }
    }

    /// Takes the lists and instructions of a result, and returns whether it had any.
    pub fn add_result(&mut self, mut result: Value) -> Result<bool> {
        let mut found = false;
        for (key, kind) in LISTS {
            if let Some(list) = result.get_mut(key).map(Value::take).filter(|list| !list.is_null())
            {
                self.add_list(key, kind, list)?;
                found = true;
            }
        }
        match result.get_mut("instructions").map(Value::take) {
            None | Some(Value::Null) => return Ok(found),
            Some(Value::String(text)) => self.instructions.push(text),
            Some(_) => bail!("`instructions` is not text"),
        }
        Ok(true)
    }

    fn add_list(&mut self, key: &str, kind: &'static str, list: Value) -> Result<()> {
        let Value::Array(entries) = list else { bail!("`{key}` is not an array") };
        for (index, entry) in entries.into_iter().enumerate() {
            ensure!(name_of(&entry).is_some(), "{key}[{index}] is not an object with a `name`");
            self.definitions.push((kind, entry));
        }
        Ok(())
    }

    pub fn tool_names(&self) -> Vec<&str> {
        let tools = self.definitions.iter().filter(|(kind, _)| *kind == "tool");
        tools.filter_map(|(_, tool)| name_of(tool)).collect()
    }

    pub fn scan(&self, scanner: &Scanner) -> Vec<Scanned<'_>> {
        let siblings = self.tool_names();
        let instructions = self.instructions.iter().map(|text| Scanned {
            kind: "instructions",
            name: "",
            report: scanner.text("instructions", text),
        });
        let definitions = self.definitions.iter().map(|(kind, definition)| Scanned {
            kind,
            name: name_of(definition).unwrap_or_default(),
            report: scanner.definition(definition, &siblings),
        });
        instructions.chain(definitions).collect()
    }
}

/// A named object with lists is a server, unless it also has a schema.
fn is_one_tool(value: &Value) -> bool {
    let has = |key| value.get(key).is_some();
    has("inputSchema") || !LISTS.iter().any(|(key, _)| has(key))
}

fn name_of(definition: &Value) -> Option<&str> {
    ["name", "uri", "uriTemplate"].into_iter().find_map(|key| definition[key].as_str())
}

/// The start of a server's text, safe to print.
pub fn brief(text: &str) -> String {
    super::evidence::shown(text, 200)
}

fn syntax_error(name: &str, text: &str, error: &serde_json::Error) -> anyhow::Error {
    // The parser counts bytes, and an editor counts characters.
    let line = text.split('\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    let column = line.char_indices().take_while(|&(at, _)| at < error.column()).count().max(1);
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    anyhow::anyhow!("{name}:{}:{column}: invalid JSON: {cause}", error.line())
}
