//! Whether a call that was written for a tool's pinned definition still means the same.

use serde_json::{Map, Value};

use super::canonical;

/// What only describes a tool, or a value in a schema.
const OF_A_TOOL: [&str; 3] = ["description", "title", "icons"];
const OF_A_VALUE: [&str; 6] =
    ["description", "title", "default", "examples", "$comment", "$schema"];
/// Each hint, with its safer value. An absent one has the other.
const HINTS: [(&str, bool); 4] = [
    ("readOnlyHint", true),
    ("destructiveHint", false),
    ("idempotentHint", true),
    ("openWorldHint", false),
];

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Input,
    /// The client checks a result against the pinned schema, so that may gain nothing.
    Output,
}

pub fn still_fits(old: &Value, new: &Value) -> bool {
    all_members(old, new, |key, old, new| match key {
        _ if OF_A_TOOL.contains(&key) => true,
        "inputSchema" => schema_fits(old, new, Direction::Input),
        "outputSchema" => schema_fits(old, new, Direction::Output),
        "annotations" => is_no_less_safe(old, new),
        // Newer SDKs spell the default out.
        "execution" => all_members(old, new, |key, old, new| {
            let is_default =
                |it: &Value| key == "taskSupport" && (it.is_null() || it == "forbidden");
            is_default(old) && is_default(new)
        }),
        _ => false,
    })
}

fn is_no_less_safe(old: &Value, new: &Value) -> bool {
    all_members(old, new, |key, old, new| match HINTS.iter().find(|(hint, _)| *hint == key) {
        Some((_, safer)) => old != safer || new == safer,
        None => key == "title",
    })
}

fn schema_fits(old: &Value, new: &Value, direction: Direction) -> bool {
    let is_input = direction == Direction::Input;
    let fits = |old: &Value, new: &Value| is_same(old, new) || schema_fits(old, new, direction);
    old.is_object()
        && new.is_object()
        && all_members(old, new, |keyword, before, after| match keyword {
            _ if OF_A_VALUE.contains(&keyword) => true,
            "properties" | "$defs" | "definitions" => {
                let may_grow = is_input || keyword != "properties";
                all_members(before, after, |_, old, new| {
                    may_grow && old.is_null() || fits(old, new)
                })
            }
            "patternProperties" => all_members(before, after, |_, old, new| fits(old, new)),
            "required" => is_subset(after, before) && (is_input || is_subset(before, after)),
            // SDKs differ on this, and it has no bearing on the inputs that are named.
            "additionalProperties" if is_input && !before.is_object() && !after.is_object() => {
                after != false || old.get("properties").is_some()
            }
            "items" | "prefixItems" | "additionalProperties" | "allOf" | "anyOf" | "oneOf" => {
                match (before.as_array(), after.as_array()) {
                    (Some(old), Some(new)) => {
                        old.len() == new.len()
                            && old.iter().zip(new).all(|(old, new)| fits(old, new))
                    }
                    _ => fits(before, after),
                }
            }
            // Python's sets come in any order.
            "enum" if before.is_array() && after.is_array() => {
                is_subset(before, after) && is_subset(after, before)
            }
            _ => false,
        })
}

/// Whether `allows` holds for each member that differs. What is absent is null, or empty.
fn all_members(old: &Value, new: &Value, allows: impl Fn(&str, &Value, &Value) -> bool) -> bool {
    let empty = Map::new();
    let [Some(old), Some(new)] =
        [old, new].map(|it| it.as_object().or(it.is_null().then_some(&empty)))
    else {
        return false;
    };
    old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))).all(|key| {
        let [before, after] = [old, new].map(|all| all.get(key).unwrap_or(&Value::Null));
        is_same(before, after) || allows(key, before, after)
    })
}

fn is_same(old: &Value, new: &Value) -> bool {
    old == new || old.is_number() && canonical::hash(old) == canonical::hash(new)
}

fn is_subset(part: &Value, whole: &Value) -> bool {
    let items = |list: &Value| -> std::collections::HashSet<_> {
        list.as_array().into_iter().flatten().map(Value::to_string).collect()
    };
    items(part).is_subset(&items(whole))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_leaves_a_call_its_meaning_fits() {
        let text = json!({ "type": "string" });
        let pinned = json!({
            "name": "find",
            "inputSchema": {
                "properties": { "title": text, "in": { "anyOf": [{ "enum": ["a", "b"] }] } },
                "required": ["title"],
            },
            "outputSchema": { "properties": { "hits": text } },
            "annotations": { "destructiveHint": false },
        });
        for (parent, key, value, fits) in [
            ("", "description", json!("Finds."), true),
            ("", "execution", json!({ "taskSupport": "forbidden" }), true),
            ("/inputSchema", "additionalProperties", json!(false), true),
            ("/inputSchema", "required", json!([]), true),
            ("/inputSchema/properties", "limit", text.clone(), true),
            ("/inputSchema/properties/title", "default", json!("x"), true),
            ("/inputSchema/properties/in/anyOf/0", "enum", json!(["b", "a"]), true),
            ("/outputSchema/properties/hits", "description", json!("What."), true),
            ("/annotations", "readOnlyHint", json!(true), true),
            ("/annotations", "openWorldHint", json!(true), true),
            ("", "execution", json!({ "taskSupport": "required" }), false),
            ("", "annotations", json!(null), false),
            ("", "outputSchema", json!(null), false),
            ("", "_meta", json!({ "ui": "ui://other" }), false),
            ("/inputSchema", "required", json!(["title", "in"]), false),
            ("/inputSchema", "properties", json!({ "title": text }), false),
            ("/inputSchema/properties", "title", json!({ "type": "integer" }), false),
            ("/inputSchema/properties/in/anyOf/0", "enum", json!(["a"]), false),
            ("/outputSchema/properties", "more", text.clone(), false),
            ("/annotations", "destructiveHint", json!(true), false),
        ] {
            let mut new = pinned.clone();
            new.pointer_mut(parent).unwrap()[key] = value;
            assert_eq!(still_fits(&pinned, &new), fits, "{new}");
        }
    }
}
