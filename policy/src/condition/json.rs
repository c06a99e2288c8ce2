//! Reads a call's arguments.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::value::{Fault, Value};

/// A value takes far more memory than its shortest text. `serde_json` bounds the depth.
const MAX_VALUES: usize = 1_000_000;

pub(super) fn arguments(text: &str) -> Result<Value, Fault> {
    let text = if matches!(text.trim_ascii(), "" | "null") { "{}" } else { text };
    let mut json = serde_json::Deserializer::from_str(text);
    let value = Reader { count: &Cell::new(0) }.deserialize(&mut json);
    match value.and_then(|value| json.end().map(|()| value)) {
        Ok(map @ Value::Map(_)) => Ok(map),
        Ok(_) => Err(Fault::Unreadable("they are not an object".into())),
        Err(error) => Err(Fault::Unreadable(error.to_string().into())),
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    count: &'a Cell<usize>,
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Value, D::Error> {
        if self.count.replace(self.count.get() + 1) >= MAX_VALUES {
            return Err(Error::custom(format_args!("more than {MAX_VALUES} keys and values")));
        }
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Value, E> {
        Ok(Value::Bool(truth))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Int(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.try_into().map_or(Value::Double(number as f64), Value::Int))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Double(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut elements = Vec::new();
        while let Some(element) = list.next_element_seed(self)? {
            elements.push(element);
        }
        Ok(Value::List(elements.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry_seed(self, self)? {
            let Value::String(key) = key else { return Err(Error::custom("a key is not text")) };
            entries.push((key, value));
        }
        // The server might take the other of the two.
        Value::map(entries).ok_or_else(|| Error::custom("a key is repeated"))
    }
}
