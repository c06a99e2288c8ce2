//! Reads a call's arguments.

use mcpbox_json::{Cursor, text};

use super::value::{Fault, Value};

/// A value takes far more memory than its shortest text.
const MAX_VALUES: usize = 1_000_000;
const MAX_DEPTH: usize = 128;
const INVALID: &str = "they are not valid JSON";

pub(super) fn arguments(json: &str) -> Result<Value, Fault> {
    let json = if matches!(json.trim_ascii(), "" | "null") { "{}" } else { json };
    let mut values = Values { cursor: Cursor::new(json), count: 0 };
    let why = match values.next(0) {
        Ok(_) if values.cursor.peek().is_some() => INVALID.into(),
        Ok(map @ Value::Map(_)) => return Ok(map),
        Ok(_) => "they are not an object".into(),
        Err(why) => why,
    };
    Err(Fault::Unreadable(why.into()))
}

struct Values<'a> {
    cursor: Cursor<'a>,
    count: usize,
}

impl Values<'_> {
    fn next(&mut self, depth: usize) -> Result<Value, String> {
        self.count += 1;
        if self.count > MAX_VALUES {
            return Err(format!("more than {MAX_VALUES} keys and values"));
        } else if depth > MAX_DEPTH {
            return Err(format!("more than {MAX_DEPTH} levels"));
        }
        if self.cursor.eat(b'[') {
            return Ok(Value::List(self.until(b']', |this| this.next(depth + 1))?.into()));
        }
        if !self.cursor.eat(b'{') {
            return self.scalar();
        }
        let entries = self.until(b'}', |this| match this.next(depth + 1)? {
            Value::String(key) if this.cursor.eat(b':') => Ok((key, this.next(depth + 1)?)),
            _ => Err(INVALID.into()),
        })?;
        // The server might take the other of the two.
        Ok(Value::map(entries).ok_or("a key is repeated")?)
    }

    fn until<T>(
        &mut self,
        close: u8,
        item: impl Fn(&mut Self) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        let mut items = Vec::new();
        while !self.cursor.eat(close) {
            if !items.is_empty() && !self.cursor.eat(b',') {
                return Err(INVALID.into());
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn scalar(&mut self) -> Result<Value, String> {
        let start = self.cursor.at;
        self.cursor.scalar().ok_or(INVALID)?;
        let raw = self.cursor.since(start);
        Ok(match (raw, text(raw)) {
            // The server would have another text than the rule sees.
            (_, Some(text))
                if text.contains(char::REPLACEMENT_CHARACTER)
                    && serde_json::from_str::<String>(raw).is_err() =>
            {
                return Err("a string has a lone surrogate".into());
            }
            (_, Some(text)) => (*text).into(),
            ("null", _) => Value::Null,
            ("true" | "false", _) => Value::Bool(raw == "true"),
            _ => {
                let double = || raw.parse().ok().filter(|it: &f64| it.is_finite());
                let number =
                    raw.parse().ok().map(Value::Int).or_else(|| double().map(Value::Double));
                number.ok_or("a number is out of range")?
            }
        })
    }
}
