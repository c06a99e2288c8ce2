//! Request ids, compared by value.

use super::{MAX_ID_BYTES, json};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Id {
    Integer(i128),
    Text(String),
}

/// The ids of mcpbox's own requests. Each run has its own, so that one mcpbox can wrap another.
pub struct OwnIds {
    prefix: String,
    issued: u64,
}

impl Default for OwnIds {
    fn default() -> Self {
        Self { prefix: format!("mcpbox-{:08x}-", getrandom::u32().unwrap_or_default()), issued: 0 }
    }
}

impl OwnIds {
    pub fn next(&mut self) -> String {
        self.issued += 1;
        format!("{}{}", self.prefix, self.issued)
    }

    pub fn has(&self, raw_id: &str) -> bool {
        json::text(raw_id).is_some_and(|id| id.starts_with(&self.prefix))
    }
}

impl Id {
    /// Reads a string or an integer. A fraction is no id: some SDKs would truncate it into another.
    pub fn parse(raw: &str) -> Option<Self> {
        if raw.len() > MAX_ID_BYTES {
            return None;
        }
        json::text(raw).map(|text| Self::Text(text.into_owned())).or_else(|| Self::integer(raw))
    }

    fn integer(digits: &str) -> Option<Self> {
        let value = digits.parse().ok().or_else(|| {
            digits.parse::<f64>().ok().filter(|float| float.fract() == 0.0).map(|f| f as i128)
        })?;
        (i64::MIN.into()..=u64::MAX.into()).contains(&value).then_some(Self::Integer(value))
    }

    /// The id of the other type that the SDKs take for this one: `"7"` for `7`, and the reverse.
    pub fn alias(&self) -> Option<Self> {
        match self {
            Self::Integer(value) => Some(Self::Text(value.to_string())),
            Self::Text(text) => Self::integer(text),
        }
    }

    pub fn to_value(&self) -> serde_json::Value {
        match self {
            Self::Integer(value) => serde_json::Number::from_i128(*value).into(),
            Self::Text(text) => text.as_str().into(),
        }
    }
}
