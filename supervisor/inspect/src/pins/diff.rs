//! Where two definitions differ.

use serde_json::Value;

use super::canonical;

/// A key is cut to this many bytes in the fields below it, or it would be repeated without bound.
const MAX_PARENT_KEY: usize = 128;

pub struct Difference<'a> {
    /// Such as `inputSchema.properties.path.anyOf[0].description`.
    pub field: &'a str,
    pub old: Option<&'a Value>,
    pub new: Option<&'a Value>,
}

/// Visits nothing exactly when the two have one hash.
pub fn compare(old: &Value, new: &Value, visit: &mut dyn FnMut(Difference)) {
    Walk { parent: String::new(), visit }.step("", Some(old), Some(new));
}

struct Walk<'a> {
    parent: String,
    visit: &'a mut dyn FnMut(Difference),
}

impl Walk<'_> {
    fn step(&mut self, step: &str, old: Option<&Value>, new: Option<&Value>) {
        let length = self.parent.len();
        match (old, new) {
            (Some(Value::Object(old)), Some(Value::Object(new))) => {
                self.parent += &cut(step, MAX_PARENT_KEY);
                for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
                    self.step(&member(key, self.parent.is_empty()), old.get(key), new.get(key));
                }
            }
            (Some(Value::Array(old)), Some(Value::Array(new)))
                if !is_flat(old) || !is_flat(new) =>
            {
                self.parent += &cut(step, MAX_PARENT_KEY);
                for index in 0..old.len().max(new.len()) {
                    self.step(&format!("[{index}]"), old.get(index), new.get(index));
                }
            }
            (Some(old), Some(new)) if is_same(old, new) => {}
            _ => {
                self.parent += step;
                (self.visit)(Difference { field: &self.parent, old, new });
            }
        }
        self.parent.truncate(length);
    }
}

/// A list such as `required` or `enum` reads best whole.
fn is_flat(items: &[Value]) -> bool {
    !items.iter().any(|item| item.is_object() || item.is_array())
}

fn is_same(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Number(old), Value::Number(new)) => {
            canonical::number(old) == canonical::number(new)
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_same(old, new))
        }
        _ => old == new,
    }
}

fn member(key: &str, is_first: bool) -> String {
    let is_word = |byte: u8| byte.is_ascii_alphanumeric() || b"_-$".contains(&byte);
    match !key.is_empty() && key.bytes().all(is_word) {
        true if is_first => key.into(),
        true => format!(".{key}"),
        false => format!("[{}]", Value::from(key)),
    }
}

pub(super) fn cut(text: &str, limit: usize) -> String {
    match text.len() > limit {
        true => format!("{}…", &text[..text.floor_char_boundary(limit)]),
        false => text.into(),
    }
}
