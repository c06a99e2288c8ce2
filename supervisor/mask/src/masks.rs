//! Picks what stands in each secret's place, and writes the masked message.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use mcpbox_json::unescape as text;
use serde_json::Value;

use super::schema::Schemas;
use super::walk::Tainted;
use super::{Masker, Tag, formats, unescaped};

/// No mask needs escaping, so one serves at any depth of JSON within JSON.
#[derive(Clone, Copy)]
enum Style {
    Word,
    /// As many letters.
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
/// So many of a shape's last characters tell masks apart. One more would be a UUID's variant.
const VARIED: usize = 15;

impl Style {
    /// Each `number` gives another mask, as far as the secret's length allows.
    fn mask(self, secret: &str, mut number: usize) -> String {
        let prefix = formats::prefix_length(secret);
        let (prefix, mut body): (_, Vec<u8>) = match self {
            Self::Word => return format!("[masked:{:06x}]", number % (1 << 24)),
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
        for byte in body.iter_mut().rev().filter(|it| it.is_ascii_alphanumeric()).take(VARIED) {
            let (step, is_digit) = ((number % 3) as u8, byte.is_ascii_digit());
            *byte = if is_digit && *byte > b'6' { *byte - step } else { *byte + step };
            number /= 3;
        }
        prefix.chars().chain(body.into_iter().map(char::from)).collect()
    }
}

struct Chooser<'a, 's> {
    masker: &'s Masker,
    json: &'a str,
    schemas: &'s mut Schemas<'a>,
    tag: Tag<'s>,
    /// The masks that were chosen with care, by secret, for its copies elsewhere in the message.
    chosen: HashMap<String, String>,
    /// Every string and masked key of the message in lower case, once a key is to be masked.
    taken: Option<HashSet<String>>,
    /// The masks of the strings that must differ, so that equal keys of several objects stay equal.
    settled: HashMap<&'a str, Vec<String>>,
    number: usize,
}

/// Gives the masked message, and the masks in it.
pub fn apply<'a>(
    masker: &Masker,
    json: &'a str,
    strings: &[Tainted<'a>],
    schemas: &mut Schemas<'a>,
    tag: Tag<'_>,
) -> (String, Vec<String>) {
    let (chosen, settled) = Default::default();
    let mut chooser =
        Chooser { masker, json, schemas, tag, chosen, taken: None, settled, number: 0 };
    let (mut edits, mut members) = (Vec::new(), Vec::new());
    let (careful, free): (Vec<_>, Vec<_>) = strings.iter().partition(|string| {
        string.must_differ || !string.schemas.is_empty() || chooser.schemas.is_spent()
    });
    for string in careful {
        match chooser.choose(string) {
            Choice::Masks(masks) => edits.extend(ranges(string).zip(masks)),
            Choice::Member(member) => members.push((string.range.clone(), member)),
        }
    }
    for range in free.into_iter().flat_map(ranges) {
        edits.push((range.clone(), chooser.as_elsewhere(&json[range])));
    }
    let masks = edits.iter().map(|(_, mask)| mask.clone()).collect();
    edits.extend(members);
    edits.sort_by_key(|(range, _)| range.start);
    let (mut masked, mut at) = (String::with_capacity(json.len()), 0);
    for (range, mask) in edits {
        masked.extend([&json[at..range.start], &mask]);
        at = range.end;
    }
    (masked + &json[at..], masks)
}

fn ranges<'a>(string: &'a Tainted<'_>) -> impl Iterator<Item = Range<usize>> + 'a {
    let Range { start, end } = string.range;
    string.secrets.iter().map(move |it| it.range.start.max(start)..it.range.end.min(end))
}

enum Choice {
    /// One for each secret in the string.
    Masks(Vec<String>),
    /// Another value of an `enum`, in place of the whole string. It is no mask in a call.
    Member(String),
}

impl<'a> Chooser<'a, '_> {
    fn as_elsewhere(&mut self, raw: &str) -> String {
        let secret = unescaped(raw);
        let chosen = self.chosen.get(&secret).cloned();
        chosen.unwrap_or_else(|| Style::Word.mask(&secret, (self.tag)(&secret)))
    }

    fn choose(&mut self, string: &Tainted<'a>) -> Choice {
        let json = self.json;
        let raw = &json[string.range.clone()];
        if let Some(masks) = self.settled.get(raw).filter(|_| string.must_differ)
            && masks.len() == string.secrets.len()
        {
            return Choice::Masks(masks.clone());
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
            let (_, masked) = self.masked(string, *style, 0);
            masked != original
                && met.iter().all(|schema| self.schemas.allows(schema, &masked) != Some(false))
        });
        if style.is_none()
            && !string.must_differ
            && let Some(member) = other_member(&met, self.masker)
        {
            return Choice::Member(member);
        }
        let masks = self.distinct_masks(string, style.unwrap_or(Style::Word));
        for (range, mask) in ranges(string).zip(&masks) {
            self.chosen.entry(unescaped(&json[range])).or_insert_with(|| mask.clone());
        }
        if string.must_differ {
            self.settled.insert(raw, masks.clone());
        }
        Choice::Masks(masks)
    }

    fn distinct_masks(&mut self, string: &Tainted<'a>, mut style: Style) -> Vec<String> {
        let json = self.json;
        let (mut masks, mut whole) = self.masked(string, style, 0);
        if !string.must_differ {
            return masks;
        }
        // Some readers ignore the case of keys.
        let all = || mcpbox_json::strings(json).map(|raw| text(raw).to_lowercase()).collect();
        let mut taken = self.taken.take().unwrap_or_else(all);
        let mut tries = 0;
        while !taken.insert(whole.to_lowercase()) {
            (self.number, tries) = (self.number + 1, tries + 1);
            // A shape can run out of variants.
            if tries > 8 {
                style = Style::Word;
            }
            (masks, whole) = self.masked(string, style, self.number);
        }
        self.taken = Some(taken);
        masks
    }

    /// The mask of each secret in a string, and the string's text with them.
    fn masked(
        &mut self,
        string: &Tainted<'_>,
        style: Style,
        number: usize,
    ) -> (Vec<String>, String) {
        let json = self.json;
        let (mut masks, mut whole, mut at) = (Vec::new(), String::new(), string.range.start);
        for range in ranges(string) {
            let raw = &json[range.clone()];
            let mask = style.mask(&text(raw), (self.tag)(&unescaped(raw)) + number);
            whole.extend([&*text(&json[at..range.start]), &mask]);
            masks.push(mask);
            at = range.end;
        }
        (masks, whole + &text(&json[at..string.range.end]))
    }
}

/// Another value of an `enum`, escaped: the only mask that fits one.
fn other_member(schemas: &[&Value], masker: &Masker) -> Option<String> {
    let members = schemas.iter().filter_map(|schema| schema["enum"].as_array()).flatten();
    let is_plain = |it: &&str| it.len() <= MAX_MEMBER_BYTES && masker.text(it).is_none();
    let quoted = Value::from(members.filter_map(Value::as_str).find(is_plain)?).to_string();
    Some(quoted[1..quoted.len() - 1].into())
}
