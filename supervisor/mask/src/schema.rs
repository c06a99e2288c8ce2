//! What a tool's output schema asks of one string.
//!
//! This is no validator. It gathers every schema that could apply, from all branches, and a mask
//! must then meet those that the string met. The schema is the server's, so the work is bounded.

use std::collections::HashMap;

use regex_lite::{Regex, RegexBuilder};
use serde_json::Value;

/// Roughly the schemas visited and the bytes matched, for one message.
const BUDGET: usize = 1 << 20;
const PATTERN_COST: usize = 4096;
const MAX_PATTERN_BYTES: usize = 64 << 10;
const MAX_BRANCHES: usize = 64;

#[derive(Clone, Copy)]
pub enum Step<'a> {
    Member(&'a str),
    Item(usize),
    Key,
}

pub struct Schemas<'a> {
    root: Option<&'a Value>,
    patterns: HashMap<&'a str, Option<Regex>>,
    budget: usize,
}

impl<'a> Schemas<'a> {
    pub fn new(root: Option<&'a Value>) -> Self {
        Self { root, patterns: HashMap::new(), budget: BUDGET }
    }

    /// Whether answers are no longer complete.
    pub fn is_spent(&self) -> bool {
        self.budget == 0
    }

    fn spend(&mut self, cost: usize) -> bool {
        self.budget = self.budget.saturating_sub(cost);
        !self.is_spent()
    }

    pub fn top(&mut self) -> Vec<&'a Value> {
        self.with_branches(self.root.into_iter().collect())
    }

    pub fn below(&mut self, container: &[&'a Value], step: Step<'_>) -> Vec<&'a Value> {
        let mut found = Vec::new();
        for schema in container {
            match step {
                Step::Key => found.extend(schema.get("propertyNames")),
                Step::Item(index) => found.extend(
                    (schema["prefixItems"].get(index).or(schema["items"].get(index)))
                        .or(schema.get("items").filter(|items| items.is_object()))
                        .or(schema.get("additionalItems")),
                ),
                Step::Member(key) if self.spend(1 + key.len() / 64) => {
                    let before = found.len();
                    found.extend(schema["properties"].get(key));
                    let patterns = schema["patternProperties"].as_object().into_iter().flatten();
                    for (pattern, member) in patterns.take(MAX_BRANCHES) {
                        found.extend((self.matches(pattern, key) != Some(false)).then_some(member));
                    }
                    if found.len() == before {
                        found.extend(schema.get("additionalProperties"));
                    }
                }
                Step::Member(_) => {}
            }
        }
        self.with_branches(found)
    }

    fn with_branches(&mut self, mut pending: Vec<&'a Value>) -> Vec<&'a Value> {
        let mut all: Vec<&Value> = Vec::new();
        while let Some(schema) = pending.pop()
            && all.len() < MAX_BRANCHES
            && self.spend(1)
        {
            if all.iter().any(|seen| std::ptr::eq(*seen, schema)) {
                continue;
            }
            all.push(schema);
            if let Some(pointer) = schema["$ref"].as_str().and_then(|it| it.strip_prefix('#'))
                && self.spend(pointer.len() / 16)
            {
                pending.extend(self.root.and_then(|root| root.pointer(pointer)));
            }
            pending.extend(["then", "else"].iter().filter_map(|key| schema.get(key)));
            for key in ["allOf", "anyOf", "oneOf"] {
                pending.extend(schema[key].as_array().into_iter().flatten().take(MAX_BRANCHES));
            }
        }
        all
    }

    /// `None` if that cannot be told, as with a pattern that looks ahead.
    pub fn allows(&mut self, schema: &'a Value, text: &str) -> Option<bool> {
        let members = schema["enum"].as_array();
        self.spend(1 + text.len() / 64 + members.map_or(0, Vec::len)).then_some(())?;
        let length = text.chars().count() as u64;
        let fits = schema["minLength"].as_u64().is_none_or(|least| length >= least)
            && schema["maxLength"].as_u64().is_none_or(|most| length <= most)
            && schema.get("const").is_none_or(|only| only == text)
            && members.is_none_or(|members| members.iter().any(|member| member == text));
        match schema["pattern"].as_str() {
            Some(pattern) if fits => self.matches(pattern, text),
            _ => Some(fits),
        }
    }

    fn matches(&mut self, pattern: &'a str, text: &str) -> Option<bool> {
        self.spend(1 + text.len() + pattern.len() / 16).then_some(())?;
        if !self.patterns.contains_key(pattern) {
            self.spend(PATTERN_COST).then_some(())?;
            let compiled = RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES).build();
            self.patterns.insert(pattern, compiled.ok());
        }
        Some(self.patterns.get(pattern)?.as_ref()?.is_match(text))
    }
}
