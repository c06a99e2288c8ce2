//! The operators and functions that need the values of all their operands.

use std::cmp::Ordering;

use cel::common::ast::operators as op;

use super::value::{Budget, Entry, Fault, Value};

const OVERFLOW: Fault = Fault::Invalid("an integer overflows");
const NOT_A_NUMBER: Fault = Fault::Invalid("a string is not the number that it should be");

#[derive(Clone, Copy, Debug)]
pub(super) enum Unary {
    Not,
    Negate,
    Size,
    LowerAscii,
    Int,
    Double,
    String,
    Type,
}

impl Unary {
    pub fn named(name: &str, is_method: bool) -> Option<Self> {
        Some(match (name, is_method) {
            (op::LOGICAL_NOT, _) => Self::Not,
            (op::NEGATE, _) => Self::Negate,
            ("size", _) => Self::Size,
            ("lowerAscii", true) => Self::LowerAscii,
            ("int", false) => Self::Int,
            ("double", false) => Self::Double,
            ("string", false) => Self::String,
            ("type", false) => Self::Type,
            _ => return None,
        })
    }

    fn symbol(self) -> &'static str {
        match self {
            Self::Not => "!",
            Self::Negate => "-",
            Self::Size => "size",
            Self::LowerAscii => "lowerAscii",
            Self::Int => "int",
            Self::Double => "double",
            Self::String => "string",
            Self::Type => "type",
        }
    }

    pub fn apply(self, value: Value, budget: &mut Budget) -> Result<Value, Fault> {
        match (self, &value) {
            (Self::Size, Value::String(text)) => budget.compare(text.len())?,
            (Self::LowerAscii | Self::Int | Self::Double, Value::String(text)) => {
                budget.process(text.len())?;
            }
            _ => {}
        }
        Ok(match (self, value) {
            (Self::Not, Value::Bool(truth)) => Value::Bool(!truth),
            (Self::Negate, Value::Int(n)) => Value::Int(n.checked_neg().ok_or(OVERFLOW)?),
            (Self::Negate, Value::Double(n)) => Value::Double(-n),
            (Self::Size, Value::String(text)) => Value::Int(text.chars().count() as i64),
            (Self::Size, Value::List(list)) => Value::Int(list.len() as i64),
            (Self::Size, Value::Map(map)) => Value::Int(map.len() as i64),
            (Self::LowerAscii, Value::String(text)) => (*text.to_ascii_lowercase()).into(),
            (Self::Int, same @ Value::Int(_))
            | (Self::Double, same @ Value::Double(_))
            | (Self::String, same @ Value::String(_)) => same,
            (Self::Int, Value::Double(n)) if n.abs() < i64::MAX as f64 => Value::Int(n as i64),
            (Self::Int, Value::Double(_)) => return Err(OVERFLOW),
            (Self::Int, Value::String(text)) => Value::Int(text.parse().or(Err(NOT_A_NUMBER))?),
            (Self::Double, Value::Int(n)) => Value::Double(n as f64),
            (Self::Double, Value::String(text)) => {
                Value::Double(text.parse().or(Err(NOT_A_NUMBER))?)
            }
            (Self::String, Value::Bool(truth)) => (*truth.to_string()).into(),
            (Self::String, Value::Int(n)) => (*n.to_string()).into(),
            (Self::String, Value::Double(n)) => {
                let text = n.to_string();
                budget.process(text.len())?;
                (*text).into()
            }
            (Self::Type, value) => Value::Type(value.type_name()),
            (_, value) => return Err(Fault::Types(self.symbol(), value.type_name(), None)),
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Binary {
    Equal,
    NotEqual,
    /// Its symbol, and the orders in which it holds.
    Order(&'static str, fn(Ordering) -> bool),
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    In,
    Has,
    /// `a.b` or `a[b]`, where a missing key is an absent argument.
    Argument,
    /// The same on a map written in the rule, where a missing key is a failure.
    Entry,
    Contains,
    StartsWith,
    EndsWith,
}

impl Binary {
    pub fn named(name: &str, is_method: bool) -> Option<Self> {
        Some(match name {
            op::EQUALS => Self::Equal,
            op::NOT_EQUALS => Self::NotEqual,
            op::LESS => Self::Order("<", Ordering::is_lt),
            op::LESS_EQUALS => Self::Order("<=", Ordering::is_le),
            op::GREATER => Self::Order(">", Ordering::is_gt),
            op::GREATER_EQUALS => Self::Order(">=", Ordering::is_ge),
            op::ADD => Self::Add,
            op::SUBSTRACT => Self::Subtract,
            op::MULTIPLY => Self::Multiply,
            op::DIVIDE => Self::Divide,
            op::MODULO => Self::Remainder,
            op::IN => Self::In,
            op::INDEX => Self::Argument,
            "contains" if is_method => Self::Contains,
            "startsWith" if is_method => Self::StartsWith,
            "endsWith" if is_method => Self::EndsWith,
            _ => return None,
        })
    }

    fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "==",
            Self::NotEqual => "!=",
            Self::Order(symbol, _) => symbol,
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
            Self::In => "in",
            Self::Has => "has",
            Self::Argument | Self::Entry => "[]",
            Self::Contains => "contains",
            Self::StartsWith => "startsWith",
            Self::EndsWith => "endsWith",
        }
    }

    pub fn apply(self, left: &Value, right: &Value, budget: &mut Budget) -> Result<Value, Fault> {
        use Value::{Bool, Int, List, Map, String};
        Ok(match (self, left, right) {
            (Self::Equal, ..) => Bool(left.equals(right, budget)?),
            (Self::NotEqual, ..) => Bool(!left.equals(right, budget)?),
            (Self::Argument, Map(map), String(key)) => {
                get(map, key, budget)?.ok_or(Fault::Absent)?.clone()
            }
            (Self::Entry, Map(map), String(key)) => {
                get(map, key, budget)?.ok_or(Fault::Invalid("its map lacks a key"))?.clone()
            }
            (Self::Argument | Self::Entry, List(list), Int(index)) => {
                let element = usize::try_from(*index).ok().and_then(|index| list.get(index));
                element.ok_or(Fault::Invalid("an index lies outside its list"))?.clone()
            }
            (Self::Has, Map(map), String(key)) | (Self::In, String(key), Map(map)) => {
                Bool(get(map, key, budget)?.is_some())
            }
            (Self::In, _, List(list)) => {
                let mut results = list.iter().map(|element| left.equals(element, budget));
                Bool(results.find(|result| !matches!(result, Ok(false))).unwrap_or(Ok(false))?)
            }
            (Self::Contains, String(text), String(part)) => {
                budget.compare(text.len() + part.len())?;
                Bool(text.contains(&**part))
            }
            (Self::StartsWith, String(text), String(part)) => {
                budget.compare(part.len())?;
                Bool(text.starts_with(&**part))
            }
            (Self::EndsWith, String(text), String(part)) => {
                budget.compare(part.len())?;
                Bool(text.ends_with(&**part))
            }
            (Self::Order(_, holds), String(a), String(b)) => {
                budget.compare(a.len().min(b.len()))?;
                Bool(holds(a.cmp(b)))
            }
            (Self::Order(_, holds), Bool(a), Bool(b)) => Bool(holds(a.cmp(b))),
            (Self::Add, String(a), String(b)) => {
                budget.process(a.len() + b.len())?;
                (*[&**a, &**b].concat()).into()
            }
            (Self::Add, List(a), List(b)) => {
                budget.spend(a.len() + b.len())?;
                List(a.iter().chain(b.iter()).cloned().collect())
            }
            _ => return self.on_numbers(left, right),
        })
    }

    /// JSON has one type of number, so an integer and a double mix.
    fn on_numbers(self, left: &Value, right: &Value) -> Result<Value, Fault> {
        let mismatch = Fault::Types(self.symbol(), left.type_name(), Some(right.type_name()));
        let Some((a, b)) = left.as_double().zip(right.as_double()) else { return Err(mismatch) };
        let integer = |result: Option<i64>| result.map(Value::Int).ok_or(OVERFLOW);
        match (self, left, right) {
            (Self::Order(_, holds), ..) => {
                let order = left.compare_number(right);
                Ok(Value::Bool(holds(order.ok_or(Fault::Invalid("NaN has no order"))?)))
            }
            (Self::Divide | Self::Remainder, Value::Int(_), Value::Int(0)) => {
                Err(Fault::Invalid("it divides by zero"))
            }
            (Self::Add, Value::Int(a), Value::Int(b)) => integer(a.checked_add(*b)),
            (Self::Subtract, Value::Int(a), Value::Int(b)) => integer(a.checked_sub(*b)),
            (Self::Multiply, Value::Int(a), Value::Int(b)) => integer(a.checked_mul(*b)),
            (Self::Divide, Value::Int(a), Value::Int(b)) => integer(a.checked_div(*b)),
            (Self::Remainder, Value::Int(a), Value::Int(b)) => integer(a.checked_rem(*b)),
            (Self::Add, ..) => Ok(Value::Double(a + b)),
            (Self::Subtract, ..) => Ok(Value::Double(a - b)),
            (Self::Multiply, ..) => Ok(Value::Double(a * b)),
            (Self::Divide, ..) => Ok(Value::Double(a / b)),
            _ => Err(mismatch),
        }
    }
}

fn get<'m>(map: &'m [Entry], key: &str, budget: &mut Budget) -> Result<Option<&'m Value>, Fault> {
    budget.process(key.len())?;
    Ok(map.binary_search_by(|entry| (*entry.0).cmp(key)).ok().map(|index| &map[index].1))
}
