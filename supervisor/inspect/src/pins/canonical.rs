//! The hash of a definition, as `docs/policy/tools.md` defines it.

use serde_json::{Number, Value};
use sha2::{Digest, Sha256};

pub fn hash(definition: &Value) -> String {
    let mut text = String::new();
    write(definition, &mut text);
    hex::encode(Sha256::digest(text))
}

fn write(value: &Value, text: &mut String) {
    match value {
        Value::Object(members) => {
            let mut members: Vec<_> = members.iter().collect();
            members.sort_unstable_by_key(|(key, _)| *key);
            text.push('{');
            for (index, (key, member)) in members.into_iter().enumerate() {
                text.extend((index > 0).then_some(','));
                *text += &Value::from(key.as_str()).to_string();
                text.push(':');
                write(member, text);
            }
            text.push('}');
        }
        Value::Array(items) => {
            text.push('[');
            for (index, item) in items.iter().enumerate() {
                text.extend((index > 0).then_some(','));
                write(item, text);
            }
            text.push(']');
        }
        Value::Number(value) => *text += &number(value),
        other => *text += &other.to_string(),
    }
}

/// A 64-bit integer keeps all its digits. Any other number is the nearest double.
pub fn number(value: &Number) -> String {
    match value.as_i128() {
        Some(integer) => format!("{integer:e}"),
        // Adding zero turns -0 into 0.
        None => format!("{:e}", value.as_f64().unwrap_or(f64::NAN) + 0.0),
    }
}
