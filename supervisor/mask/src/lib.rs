//! Finds secrets and masks them: in what a server sends, on its stderr, and in the log.
//!
//! `given` and `formats` find them in plain text, also under JSON's escapes. `walk` tells which
//! strings of a message hold them, and `masks` picks what stands in their place, within what
//! `schema` allows. `stream` does the same for stderr, and `log` for records, which also lose what
//! `secrets` only suspects. `placeholder` makes what a server gets in place of a key, and `wire`
//! keeps that key out of what an API sends it.

#![forbid(unsafe_code)]

mod formats;
mod given;
mod log;
mod masks;
pub mod placeholder;
mod schema;
pub mod secrets;
mod stream;
#[cfg(test)]
mod tests;
mod variables;
mod walk;
pub mod wire;

use std::ops::Range;

use mcpbox_json::escapes;
use serde_json::Value;

use given::Given;
pub use stream::{Piece, Stream};
pub use variables::{could_be_a_word, secret_arguments, secret_values};

/// How many layers of escapes are undone: a message, JSON in its text, and JSON in that.
const MAX_LAYERS: usize = 3;

/// Gives the number that makes a secret's masks its own.
pub type Tag<'a> = &'a mut dyn FnMut(&str) -> usize;

pub struct Masker {
    given: Given,
    by_format: bool,
}

#[derive(Debug)]
pub struct Redacted {
    pub json: String,
    /// What now stands in the secrets' places.
    pub masks: Vec<String>,
    /// The names of variables and formats, never values.
    pub kinds: Vec<String>,
    pub count: usize,
}

struct Found<'a> {
    range: Range<usize>,
    kind: &'a str,
}

impl Masker {
    /// For text that is only read. Takes the names and values of the server's secrets.
    pub fn new(secrets: Vec<(String, String)>) -> Self {
        Self { given: Given::new(secrets), by_format: true }
    }

    pub fn add(&self, secrets: Vec<(String, String)>) {
        self.given.add(secrets);
    }

    /// For messages, which the client works on with: there a needless mask does harm.
    pub fn for_messages(&self, by_format: bool) -> Self {
        let secrets = self.given.secrets().filter(|(_, value)| !variables::could_be_a_word(value));
        Self { given: Given::new(secrets.cloned().collect()), by_format }
    }

    /// Masks the valid JSON of a result, an error or params. `None` if that changes nothing.
    pub fn json(
        &self,
        json: &str,
        output_schema: Option<&Value>,
        tag: Tag<'_>,
    ) -> Option<Redacted> {
        let bytes = json.as_bytes();
        if !self.might_hold_secret(bytes) {
            return None;
        }
        // Only the decoded text is searched, so that no match begins inside an escape.
        let found = match memchr::memchr(b'\\', bytes) {
            Some(_) => self.find_under_escapes(bytes, MAX_LAYERS),
            None => self.find(bytes, 0),
        };
        if found.is_empty() {
            return None;
        }
        let mut schemas = schema::Schemas::new(output_schema);
        let strings = walk::strings_to_mask(json, &found, &mut schemas);
        if strings.is_empty() {
            return None;
        }
        let secrets = || strings.iter().flat_map(|string| string.secrets);
        let (kinds, count) = (kinds(secrets()), secrets().count());
        let (json, masks) = masks::apply(self, json, &strings, &mut schemas, tag);
        Some(Redacted { json, masks, kinds, count })
    }

    /// Masks plain text. `None` if that changes nothing.
    pub fn text(&self, text: &str) -> Option<String> {
        let found = self.find(text.as_bytes(), MAX_LAYERS);
        let masked = stream::masked(text.as_bytes(), 0..text.len(), &found, false);
        (masked.count > 0).then(|| String::from_utf8_lossy(&masked.bytes).into_owned())
    }

    /// The quick test that nearly every message fails. It sees through escapes without undoing them.
    fn might_hold_secret(&self, text: &[u8]) -> bool {
        self.by_format && formats::might_be_in(text) || self.given.might_be_in(text)
    }

    /// The secrets in `text` and under `layers` of escapes, in order and apart.
    fn find(&self, text: &[u8], layers: usize) -> Vec<Found<'_>> {
        let mut found = Vec::new();
        self.given.find(text, &mut found);
        if self.by_format {
            formats::find(text, &mut found);
        }
        if layers > 0 && memchr::memchr(b'\\', text).is_some() && self.might_hold_secret(text) {
            found.extend(self.find_under_escapes(text, layers));
        }
        // Stable, so that a variable's name is reported rather than its format's.
        found.sort_by_key(|secret| secret.range.start);
        found.dedup_by(|next, kept| {
            let overlaps = next.range.start < kept.range.end;
            if overlaps {
                kept.range.end = kept.range.end.max(next.range.end);
            }
            overlaps
        });
        found
    }

    fn find_under_escapes(&self, text: &[u8], layers: usize) -> Vec<Found<'_>> {
        let mut found = self.find(&escapes::decode(text), layers - 1);
        let mut origin = escapes::Origin::new(text);
        for Found { range, .. } in &mut found {
            *range = origin.of(range.start)..origin.of(range.end);
        }
        found
    }
}

/// Text without its escapes, so that it is the same at any depth of JSON within JSON.
pub fn unescaped(raw: &str) -> String {
    (0..MAX_LAYERS).fold(raw.to_owned(), |text, _| escapes::decode_str(&text))
}

fn kinds<'a>(found: impl Iterator<Item = &'a Found<'a>>) -> Vec<String> {
    let mut kinds: Vec<String> = Vec::new();
    for secret in found {
        if !kinds.iter().any(|kind| kind == secret.kind) {
            kinds.push(secret.kind.into());
        }
    }
    kinds
}

fn run_length(bytes: &[u8], wanted: impl Fn(u8) -> bool) -> usize {
    bytes.iter().position(|byte| !wanted(*byte)).unwrap_or(bytes.len())
}
