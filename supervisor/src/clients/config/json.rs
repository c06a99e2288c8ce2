//! JSON with comments and trailing commas, as a tree.

use std::borrow::Cow;

use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, ast};

use super::tree::{Fault, Member, Node, Value};

/// The parser's other defaults accept what no client does, such as a missing comma.
const OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub fn parse(text: &str) -> Result<Node, Fault> {
    let text = &without_lone_surrogates(text);
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &OPTIONS).map_err(
        |error| {
            let message = format!("invalid JSON: {}", error.kind());
            Fault { offset: error.range().start, message }
        },
    )?;
    Ok(parsed.value.map_or(Node::new(0..0, Value::Null), |value| convert(value)))
}

/// JavaScript writes one where it cut a text inside an emoji, and the parser refuses it. The
/// stand-in is as long, so no span moves.
fn without_lone_surrogates(text: &str) -> Cow<'_, str> {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut mended, mut done) = (Cow::from(text), 0);
    for (at, _) in text.match_indices('\\') {
        if at < done {
            continue;
        }
        done = at + 2;
        match (unit(at), unit(at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => done = at + 12,
            (Some(0xd800..0xe000), _) => mended.to_mut().replace_range(at..at + 6, "\\ufffd"),
            _ => {}
        }
    }
    mended
}

fn convert(value: ast::Value) -> Node {
    let span = value.start()..value.end();
    let member = |property: ast::ObjectProp| Member {
        key_span: property.name.start()..property.name.end(),
        key: property.name.into_string(),
        node: convert(property.value),
    };
    let value = match value {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::StringLit(string) => Value::Scalar(string.value.into_owned()),
        ast::Value::NumberLit(number) => Value::Scalar(number.value.into()),
        ast::Value::BooleanLit(boolean) => Value::Scalar(boolean.value.to_string()),
        ast::Value::Array(array) => {
            Value::List(array.elements.into_iter().map(|item| convert(item)).collect())
        }
        ast::Value::Object(object) => {
            Value::Map(object.properties.into_iter().map(member).collect())
        }
    };
    Node { span, value, is_bracketed: true }
}
