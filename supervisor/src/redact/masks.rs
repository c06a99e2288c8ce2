//! Picks what stands in each secret's place, and writes the masked message.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde_json::Value;

use super::escapes::decode_str;
use super::schema::Schemas;
use super::walk::{self, Tainted, text};
use super::{MAX_LAYERS, Redactor, formats};
use crate::secrets::MASK;

/// No mask needs escaping, so one serves at any depth of JSON within JSON.
#[derive(Clone, Copy)]
enum Style {
    Word,
    /// As many of one letter.
    Length,
    /// The prefix and punctuation stay. These stand for small letters, capitals and digits.
    Shape([u8; 3]),
    /// A shape that keeps this many bytes at the start, for a pattern that spells a prefix out.
    Prefixed(usize),
}

const STYLES: &[Style] = &[
    Style::Word,
    Style::Length,
    Style::Shape(*b"xX0"),
    // Hex digits, which also make a valid date, address or percent escape.
    Style::Shape(*b"aA1"),
    // A valid version and variant of a UUID.
    Style::Shape(*b"aA8"),
    Style::Shape(*b"888"),
];
const FIRST_SHAPE: usize = 2;
const FIRST_FOR_FORMAT: usize = 3;
const FIRST_FOR_UUID: usize = 5;
const MAX_KEPT_PREFIX: usize = 8;
const MAX_MEMBER_BYTES: usize = 256;

impl Style {
    /// Each `number` gives another mask, as far as the secret's length allows.
    fn mask(self, secret: &str, mut number: usize) -> String {
        let prefix = formats::prefix_length(secret);
        let (prefix, mut body): (_, Vec<u8>) = match self {
            Self::Word if number == 0 => return MASK.into(),
            Self::Word => return format!("{}-{number}]", MASK.trim_end_matches(']')),
            // Never more than a quarter of the secret.
            Self::Prefixed(kept) => {
                let (kept, rest) =
                    secret.split_at(secret.floor_char_boundary(kept.min(secret.len() / 4)));
                return kept.to_owned() + &Self::Shape(*b"aA1").mask(rest, number);
            }
            Self::Length => ("", vec![b'x'; secret.chars().count()]),
            Self::Shape([small, capital, digit]) => {
                let stand_in = |character| match character {
                    'A'..='Z' => capital,
                    '0'..='9' => digit,
                    'a'..='z' | '"' | '\\' => small,
                    ' '..='~' => character as u8,
                    _ => small,
                };
                (&secret[..prefix], secret[prefix..].chars().map(stand_in).collect())
            }
        };
        for byte in body.iter_mut().rev().filter(|byte| byte.is_ascii_alphanumeric()) {
            let (step, is_digit) = ((number % 3) as u8, byte.is_ascii_digit());
            *byte = if is_digit && *byte > b'6' { *byte - step } else { *byte + step };
            number /= 3;
        }
        prefix.chars().chain(body.into_iter().map(char::from)).collect()
    }
}

struct Chooser<'a, 's> {
    redactor: &'s Redactor,
    json: &'a str,
    schemas: &'s mut Schemas<'a>,
    /// The masks that were chosen with care, by secret, for its copies elsewhere in the message.
    chosen: HashMap<String, String>,
    /// Every string and masked key of the message in lower case, once a key is to be masked.
    taken: Option<HashSet<String>>,
    /// The masks of the strings that must differ, so that equal keys of several objects stay equal.
    settled: HashMap<&'a str, Vec<String>>,
    number: usize,
}

pub fn apply<'a>(
    redactor: &Redactor,
    json: &'a str,
    strings: &[Tainted<'a>],
    schemas: &mut Schemas<'a>,
) -> String {
    let (chosen, settled) = Default::default();
    let mut chooser = Chooser { redactor, json, schemas, chosen, taken: None, settled, number: 0 };
    let mut edits: Vec<(Range<usize>, Cow<str>)> = Vec::new();
    let (careful, free): (Vec<_>, Vec<_>) = strings.iter().partition(|string| {
        string.must_differ || !string.schemas.is_empty() || chooser.schemas.is_spent()
    });
    for string in careful {
        edits.extend(chooser.choose(string).into_iter().map(|(range, mask)| (range, mask.into())));
    }
    for range in free.into_iter().flat_map(ranges) {
        edits.push((range.clone(), chooser.as_elsewhere(&json[range]).into()));
    }
    edits.sort_by_key(|(range, _)| range.start);
    let (mut masked, mut at) = (String::with_capacity(json.len()), 0);
    for (range, mask) in edits {
        masked.extend([&json[at..range.start], &mask]);
        at = range.end;
    }
    masked + &json[at..]
}

fn ranges<'a>(string: &'a Tainted<'_>) -> impl Iterator<Item = Range<usize>> + 'a {
    let Range { start, end } = string.range;
    string.secrets.iter().map(move |it| it.range.start.max(start)..it.range.end.min(end))
}

impl<'a> Chooser<'a, '_> {
    fn as_elsewhere(&self, raw: &str) -> &str {
        let mut secret = Cow::Borrowed(raw);
        for _ in 0..if self.chosen.is_empty() { 0 } else { MAX_LAYERS } {
            secret = decode_str(&secret).into();
            if let Some(mask) = self.chosen.get(&*secret) {
                return mask;
            }
        }
        MASK
    }

    fn choose(&mut self, string: &Tainted<'a>) -> Vec<(Range<usize>, String)> {
        let json = self.json;
        let raw = &json[string.range.clone()];
        if let Some(masks) = self.settled.get(raw).filter(|_| string.must_differ)
            && masks.len() == string.secrets.len()
        {
            return ranges(string).zip(masks.iter().cloned()).collect();
        }
        let original = text(raw);
        let (mut met, mut first) = (Vec::new(), 0);
        for schema in &string.schemas {
            let verdict = self.schemas.allows(schema, &original);
            met.extend((verdict == Some(true)).then_some(*schema));
            first = first.max(match (verdict, schema["format"].as_str()) {
                (Some(false), _) => 0,
                (_, Some("uuid")) => FIRST_FOR_UUID,
                (_, Some(_)) => FIRST_FOR_FORMAT,
                _ if verdict.is_none() || schema.get("contentEncoding").is_some() => FIRST_SHAPE,
                _ => 0,
            });
        }
        if self.schemas.is_spent() {
            first = first.max(FIRST_SHAPE);
        }
        let styles = STYLES[first..].iter().chain(&STYLES[..first]).copied();
        let style = styles.chain((1..=MAX_KEPT_PREFIX).map(Style::Prefixed)).find(|style| {
            let (_, masked) = masked(json, string, *style, 0);
            masked != original
                && met.iter().all(|schema| self.schemas.allows(schema, &masked) != Some(false))
        });
        if style.is_none()
            && !string.must_differ
            && let Some(member) = other_member(&met, self.redactor)
        {
            return vec![(string.range.clone(), member)];
        }
        let masks = self.distinct_masks(string, style.unwrap_or(Style::Word));
        for (range, mask) in ranges(string).zip(&masks).filter(|(_, mask)| *mask != MASK) {
            self.chosen.entry(decode_str(&json[range])).or_insert_with(|| mask.clone());
        }
        if string.must_differ {
            self.settled.insert(raw, masks.clone());
        }
        ranges(string).zip(masks).collect()
    }

    fn distinct_masks(&mut self, string: &Tainted<'a>, mut style: Style) -> Vec<String> {
        let json = self.json;
        let (mut masks, mut whole) = masked(json, string, style, 0);
        if !string.must_differ {
            return masks;
        }
        // Some readers ignore the case of keys.
        let all = || walk::strings(json).map(|raw| text(raw).to_lowercase()).collect();
        let taken = self.taken.get_or_insert_with(all);
        let mut tries = 0;
        while !taken.insert(whole.to_lowercase()) {
            (self.number, tries) = (self.number + 1, tries + 1);
            // A shape can run out of variants.
            if tries > 8 {
                style = Style::Word;
            }
            (masks, whole) = masked(json, string, style, self.number);
        }
        masks
    }
}

/// The mask of each secret in a string, and the string's text with them.
fn masked(json: &str, string: &Tainted<'_>, style: Style, number: usize) -> (Vec<String>, String) {
    let (mut masks, mut whole, mut at) = (Vec::new(), String::new(), string.range.start);
    for range in ranges(string) {
        let mask = style.mask(&text(&json[range.clone()]), number);
        whole.extend([&*text(&json[at..range.start]), &mask]);
        masks.push(mask);
        at = range.end;
    }
    (masks, whole + &text(&json[at..string.range.end]))
}

/// Another value of an `enum`, escaped: the only mask that fits one.
fn other_member(schemas: &[&Value], redactor: &Redactor) -> Option<String> {
    let members = schemas.iter().filter_map(|schema| schema["enum"].as_array()).flatten();
    let is_plain = |it: &&str| it.len() <= MAX_MEMBER_BYTES && redactor.text(it).is_none();
    let quoted = Value::from(members.filter_map(Value::as_str).find(is_plain)?).to_string();
    Some(quoted[1..quoted.len() - 1].into())
}
