//! What a condition computes with, how it can fail, and what it may spend.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

/// For all the rules of one decision.
const MAX_STEPS: usize = 10_000_000;
const BYTES_COMPARED_PER_STEP: usize = 64;
const BYTES_PROCESSED_PER_STEP: usize = 16;

pub(super) type Entry = (Arc<str>, Value);

#[derive(Clone, Debug)]
pub(super) enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Double(f64),
    String(Arc<str>),
    List(Arc<[Value]>),
    /// Sorted by key.
    Map(Arc<[Entry]>),
    Type(&'static str),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl Value {
    /// `None` if a key is repeated.
    pub fn map(mut entries: Vec<Entry>) -> Option<Self> {
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        entries.is_sorted_by(|a, b| a.0 != b.0).then(|| Self::Map(entries.into()))
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Double(_) => "double",
            Self::String(_) => "string",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Type(_) => "type",
        }
    }

    pub fn as_double(&self) -> Option<f64> {
        match *self {
            Self::Int(number) => Some(number as f64),
            Self::Double(number) => Some(number),
            _ => None,
        }
    }

    /// The order of two numbers of either type.
    pub fn compare_number(&self, other: &Self) -> Option<Ordering> {
        // Large integers share a double, so a tie is settled in integers.
        let whole = |value: &Self| match *value {
            Self::Int(number) => i128::from(number),
            _ => value.as_double().unwrap_or_default() as i128,
        };
        let rough = self.as_double()?.partial_cmp(&other.as_double()?)?;
        Some(rough.then_with(|| whole(self).cmp(&whole(other))))
    }

    pub fn equals(&self, other: &Self, budget: &mut Budget) -> Result<bool, Fault> {
        budget.spend(1)?;
        Ok(match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Type(a), Self::Type(b)) => a == b,
            (Self::String(a), Self::String(b)) => {
                budget.compare(a.len().min(b.len()))?;
                a == b
            }
            (Self::List(a), Self::List(b)) if a.len() == b.len() => {
                for (a, b) in a.iter().zip(b.iter()) {
                    if !a.equals(b, budget)? {
                        return Ok(false);
                    }
                }
                true
            }
            (Self::Map(a), Self::Map(b)) if a.len() == b.len() => {
                for (a, b) in a.iter().zip(b.iter()) {
                    budget.compare(a.0.len())?;
                    if a.0 != b.0 || !a.1.equals(&b.1, budget)? {
                        return Ok(false);
                    }
                }
                true
            }
            _ => self.compare_number(other) == Some(Ordering::Equal),
        })
    }
}

/// Why a condition has no value. It never quotes an argument, which may be a secret.
#[derive(Clone, Debug)]
pub(crate) enum Fault {
    /// It names an argument that the call lacks.
    Absent,
    /// It depends on a call, and there is none yet.
    Unknown,
    /// An operator, and the types that it was given.
    Types(&'static str, &'static str, Option<&'static str>),
    NotBoolean(&'static str),
    Unreadable(Arc<str>),
    Invalid(&'static str),
}

impl Fault {
    /// The fault of a whole in which both occur. An absent argument never hides a failure.
    pub(super) fn or(self, other: Self) -> Self {
        match (&self, &other) {
            (Self::Absent, _) | (_, Self::Unknown) => other,
            _ => self,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("an argument is absent"),
            Self::Unknown => f.write_str("it depends on the call"),
            Self::Types(name, only, None) => write!(f, "`{name}` does not apply to type {only}"),
            Self::Types(name, left, Some(right)) => {
                write!(f, "`{name}` does not apply to types {left} and {right}")
            }
            Self::NotBoolean(found) => write!(f, "it needs true or false and got type {found}"),
            Self::Unreadable(cause) => write!(f, "the arguments cannot be read ({cause})"),
            Self::Invalid(cause) => f.write_str(cause),
        }
    }
}

/// Bounds time and memory. Work is paid for before it is done.
pub(super) struct Budget(usize);

impl Budget {
    pub fn new() -> Self {
        Self(MAX_STEPS)
    }

    pub fn spend(&mut self, steps: usize) -> Result<(), Fault> {
        self.0 = self.0.saturating_sub(steps);
        if self.0 == 0 { Err(Fault::Invalid("it takes too many steps")) } else { Ok(()) }
    }

    pub fn compare(&mut self, bytes: usize) -> Result<(), Fault> {
        self.spend(bytes / BYTES_COMPARED_PER_STEP)
    }

    /// For copying, converting or matching against a pattern.
    pub fn process(&mut self, bytes: usize) -> Result<(), Fault> {
        self.spend(bytes / BYTES_PROCESSED_PER_STEP)
    }
}
