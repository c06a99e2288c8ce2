//! Makes room in a tool's output schema for mcpbox's note, so that no client rejects a result for it.

use mcpbox_mcp::{NOTE_PROPERTY, json, wire};
use regex_lite::Regex;
use serde_json::{Map, Value, json};

/// The schema is the server's, so this many subschemas are read. After that it may forbid anything.
const BUDGET: usize = 256;
/// These apply only to properties that `properties` does not name.
const OF_OTHERS: [&str; 2] = ["additionalProperties", "unevaluatedProperties"];
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];
/// What stays at the top when the rest becomes one of two alternatives.
const OF_THE_ROOT: [&str; 5] = ["$schema", "$id", "type", "title", "description"];

/// The tool with a schema that allows the note. `None` if its own does.
pub fn allowing_notes(tool: &str) -> Option<String> {
    let root: Value = serde_json::from_str(json::member(tool, "outputSchema")?).ok()?;
    let mut schema = root.as_object()?.clone();
    let is_object = schema.get("type").is_none_or(|it| it.to_string().contains("\"object\""));
    let forbids =
        |(key, value): (&String, &Value)| Reader { root: &root, left: BUDGET }.forbids(key, value);
    let forbidding: Vec<_> = root.as_object()?.iter().filter(|it| forbids(*it)).collect();
    if !is_object || forbidding.is_empty() {
        return None;
    }
    if !forbidding.iter().all(|(key, _)| OF_OTHERS.contains(&key.as_str())) {
        schema = with_alternative(schema);
    }
    let note = json!({ "type": "string", "description": "A note from the sandbox on this result" });
    let properties = schema.entry("properties").or_insert_with(|| json!({})).as_object_mut()?;
    properties.insert(NOTE_PROPERTY.into(), note);
    Some(wire::edit(tool, &[("outputSchema", Some(&Value::Object(schema).to_string()))]))
}

/// A result fits the server's schema, or has a note.
fn with_alternative(schema: Map<String, Value>) -> Map<String, Value> {
    let stays = |key: &str| OF_THE_ROOT.contains(&key) || DEFINITIONS.contains(&key);
    let (mut top, rest): (Map<_, _>, Map<_, _>) =
        schema.into_iter().partition(|(key, _)| stays(key));
    top.insert("anyOf".into(), json!([rest, { "required": [NOTE_PROPERTY] }]));
    top.values_mut().for_each(move_references);
    top
}

fn move_references(value: &mut Value) {
    if let Some(Value::String(target)) = value.get_mut("$ref")
        && let Some(path) = target.strip_prefix("#/")
        && !DEFINITIONS.contains(&path.split('/').next().unwrap_or_default())
    {
        *target = format!("#/anyOf/0/{path}");
    }
    match value {
        Value::Object(members) => members.values_mut().for_each(move_references),
        Value::Array(items) => items.iter_mut().for_each(move_references),
        _ => {}
    }
}

struct Reader<'a> {
    root: &'a Value,
    left: usize,
}

impl Reader<'_> {
    /// Whether this keyword could make an object invalid for having the note.
    fn forbids(&mut self, keyword: &str, value: &Value) -> bool {
        let mut members = value.as_object().into_iter().flatten();
        match keyword {
            _ if OF_OTHERS.contains(&keyword) => !takes_any_text(value),
            "propertyNames" => !takes_any_text(value),
            "properties" => value.get(NOTE_PROPERTY).is_some_and(|it| !takes_any_text(it)),
            "patternProperties" => members.any(|(pattern, schema)| {
                !takes_any_text(schema)
                    && Regex::new(pattern).ok().is_none_or(|it| it.is_match(NOTE_PROPERTY))
            }),
            "maxProperties" | "const" | "enum" | "$dynamicRef" => true,
            "allOf" | "anyOf" | "oneOf" => {
                value.as_array().into_iter().flatten().any(|it| self.rejects(it))
            }
            "if" | "then" | "else" | "not" => self.rejects(value),
            "dependentSchemas" | "dependencies" => members.any(|(_, schema)| self.rejects(schema)),
            "$ref" => {
                let root = self.root;
                let target = value.as_str().and_then(|it| root.pointer(it.strip_prefix('#')?));
                target.is_none_or(|schema| self.rejects(schema))
            }
            _ => false,
        }
    }

    fn rejects(&mut self, schema: &Value) -> bool {
        self.left = self.left.saturating_sub(1);
        self.left == 0
            || schema.as_object().into_iter().flatten().any(|(key, value)| self.forbids(key, value))
    }
}

fn takes_any_text(schema: &Value) -> bool {
    let is_idle = |(key, value): (&String, &Value)| match key.as_str() {
        "type" => value == "string",
        key => matches!(key, "title" | "description"),
    };
    schema == true || schema.as_object().is_some_and(|all| all.iter().all(is_idle))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_valid(schema: &Value, data: &Value) -> bool {
        let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
        compiler.add_resource("urn:output", schema.clone()).unwrap();
        let index = compiler.compile("urn:output", &mut schemas).unwrap();
        schemas.validate(data, index).is_ok()
    }

    fn listed(schema: &Value) -> Option<Value> {
        let tool = allowing_notes(&json!({ "name": "a", "outputSchema": schema }).to_string())?;
        Some(serde_json::from_str::<Value>(&tool).unwrap()["outputSchema"].take())
    }

    #[test]
    fn a_schema_that_forbids_the_note_gains_it_and_still_checks_the_rest() {
        let number = json!({ "type": "integer" });
        let closed = json!({ "properties": { "a": number }, "additionalProperties": false });
        for mut schema in [
            closed.clone(),
            json!({ "additionalProperties": number }),
            json!({ "allOf": [{ "properties": { "a": number } }], "unevaluatedProperties": false }),
            json!({ "$ref": "#/$defs/out", "$defs": { "out": closed } }),
            json!({ "oneOf": [closed, { "required": ["b"] }] }),
            json!({ "patternProperties": { "^[a-z]+$": number } }),
            json!({ "propertyNames": { "maxLength": 1 }, "properties": { "a": number } }),
            json!({ "maxProperties": 1, "properties": { "b": number, "a": { "$ref": "#/properties/b" } } }),
            json!({ "const": { "a": 1 } }),
        ] {
            schema["type"] = "object".into();
            let noted = json!({ "a": 1, "mcpbox": "a note" });
            assert!(!is_valid(&schema, &noted), "{schema}");
            let listed = listed(&schema).unwrap();
            assert!(is_valid(&listed, &noted) && is_valid(&listed, &json!({ "a": 1 })), "{listed}");
            assert!(!is_valid(&listed, &json!({ "a": "one" })), "{listed}");
            assert_eq!(listed["type"], "object");
        }
    }

    #[test]
    fn any_other_is_left_alone() {
        for schema in [
            json!({ "type": "object", "properties": { "a": { "additionalProperties": false } } }),
            json!({ "propertyNames": { "type": "string" }, "additionalProperties": {} }),
            json!({ "anyOf": [{ "required": ["a"] }], "patternProperties": { "^x-": false } }),
            json!({ "type": "array", "enum": [[]] }),
            json!(null),
        ] {
            assert_eq!(listed(&schema), None, "{schema}");
        }
    }

    #[test]
    fn a_reference_to_itself_ends() {
        assert!(listed(&json!({ "allOf": [{ "$ref": "#" }, { "$ref": "#" }] })).is_some());
    }
}
