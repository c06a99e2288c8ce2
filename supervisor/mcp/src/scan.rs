//! Checks a line in one pass, and finds the members that the session needs.
//!
//! Only what every JSON parser reads alike is accepted, so the peer acts on what was observed.

use std::ops::Range;

use mcpbox_base::text::printable;

use super::json::{self, Cursor};
use super::wire::{INVALID_REQUEST, PARSE_ERROR};
use super::{MAX_BATCH, MAX_DEPTH, MAX_MESSAGE_BYTES};

/// Why a whole line is refused.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("it is not valid JSON (at byte {0})")]
    Syntax(usize),
    #[error("it is not valid UTF-8 (at byte {0})")]
    Encoding(usize),
    #[error("it has a carriage return inside (at byte {0})")]
    InnerReturn(usize),
    #[error("it has the duplicate key \"{0}\"")]
    DuplicateKey(String),
    #[error("it has the key \"{0}\" twice, or in a variant that differs only in case")]
    CaseVariant(String),
    #[error("it is nested deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
    #[error("it is longer than the limit of {} MiB", MAX_MESSAGE_BYTES >> 20)]
    TooLong,
    #[error("a batch must hold 1 to {MAX_BATCH} messages")]
    BatchSize,
}

impl Fault {
    pub fn code(&self) -> i32 {
        let is_unreadable = matches!(self, Self::Syntax(_) | Self::Encoding(_));
        if is_unreadable { PARSE_ERROR } else { INVALID_REQUEST }
    }
}

/// The raw values of a message's members, as slices of its line.
#[derive(Debug, Default)]
pub struct Message<'a> {
    pub text: &'a str,
    pub jsonrpc: Option<&'a str>,
    pub id: Option<&'a str>,
    pub method: Option<&'a str>,
    pub params: Option<&'a str>,
    pub result: Option<&'a str>,
    pub error: Option<&'a str>,
    // From `params`.
    pub name: Option<&'a str>,
    pub arguments: Option<&'a str>,
    pub meta: Option<&'a str>,
    pub input_responses: Option<&'a str>,
    /// `params` has a key such as `Name`, which only some servers would read as `name`.
    pub miscased_param: bool,
    // From `params` or `result`.
    pub task: Option<&'a str>,
    pub input_requests: Option<&'a str>,
    // From `result`.
    pub is_error: Option<&'a str>,
    pub result_type: Option<&'a str>,
}

impl<'a> Message<'a> {
    /// Only the envelope, of a message that `scan` has already accepted.
    pub fn envelope_of(text: &'a str) -> Self {
        let mut message = Self { text, ..Self::default() };
        for (key, value) in json::members(text) {
            message.set(Place::Envelope, &key, value);
        }
        message
    }

    #[inline(always)]
    fn set(&mut self, place: Place, key: &str, value: &'a str) {
        let slot = match (place, key) {
            (Place::Envelope, "jsonrpc") => &mut self.jsonrpc,
            (Place::Envelope, "id") => &mut self.id,
            (Place::Envelope, "method") => &mut self.method,
            (Place::Envelope, "params") => &mut self.params,
            (Place::Envelope, "result") => &mut self.result,
            (Place::Envelope, "error") => &mut self.error,
            (Place::Params, "name") => &mut self.name,
            (Place::Params, "arguments") => &mut self.arguments,
            (Place::Params, "_meta") => &mut self.meta,
            (Place::Params | Place::Result, "task") => &mut self.task,
            (Place::Params, "inputResponses") => &mut self.input_responses,
            (Place::Params | Place::Result, "inputRequests") => &mut self.input_requests,
            (Place::Result, "isError") => &mut self.is_error,
            (Place::Result, "resultType") => &mut self.result_type,
            _ => return,
        };
        // Some encoders write an absent member as null. Only an id and a result mean something so.
        if value != "null" || matches!(key, "id" | "result") {
            *slot = Some(value);
        }
    }
}

#[derive(Debug)]
pub struct Line<'a> {
    pub text: &'a str,
    pub is_batch: bool,
    pub messages: Vec<Message<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Batch,
    Envelope,
    Params,
    Arguments,
    Result,
    Data,
}

pub fn scan(line: &[u8]) -> Result<Line<'_>, Fault> {
    let text = str::from_utf8(line).map_err(|error| Fault::Encoding(error.valid_up_to()))?;
    let mut scanner = Scanner {
        cursor: Cursor::new(text.trim_end_matches([' ', '\t', '\r', '\n'])),
        names: String::with_capacity(256),
        keys: Vec::with_capacity(32),
        current: Message::default(),
        messages: Vec::with_capacity(1),
    };
    let is_batch = scanner.cursor.peek() == Some(b'[');
    scanner.value(if is_batch { Place::Batch } else { Place::Envelope }, 0)?;
    if scanner.cursor.peek().is_some() {
        return Err(scanner.unexpected());
    }
    if scanner.messages.is_empty() {
        return Err(Fault::BatchSize);
    }
    Ok(Line { text, is_batch, messages: scanner.messages })
}

struct Scanner<'a> {
    cursor: Cursor<'a>,
    /// The decoded keys of the objects that are open, end to end, and where each one lies.
    names: String,
    keys: Vec<Range<u32>>,
    current: Message<'a>,
    messages: Vec<Message<'a>>,
}

impl<'a> Scanner<'a> {
    fn value(&mut self, place: Place, depth: usize) -> Result<&'a str, Fault> {
        let first = self.cursor.peek();
        let start = self.cursor.at;
        match first {
            Some(b'{' | b'[') if depth == MAX_DEPTH => return Err(Fault::TooDeep),
            Some(b'{') => self.object(place, depth + 1)?,
            Some(b'[') => self.array(place, depth + 1)?,
            _ => self.cursor.scalar().ok_or_else(|| self.unexpected())?,
        }
        let text = self.cursor.since(start);
        if place == Place::Envelope {
            if self.messages.len() == MAX_BATCH {
                return Err(Fault::BatchSize);
            }
            self.messages.push(Message { text, ..std::mem::take(&mut self.current) });
        }
        Ok(text)
    }

    fn array(&mut self, place: Place, depth: usize) -> Result<(), Fault> {
        let inner = if place == Place::Batch { Place::Envelope } else { Place::Data };
        self.list(b']', |scanner| scanner.value(inner, depth).map(drop))
    }

    fn object(&mut self, place: Place, depth: usize) -> Result<(), Fault> {
        let folds = matches!(place, Place::Envelope | Place::Params | Place::Arguments);
        let (first_key, first_name) = (self.keys.len(), self.names.len());
        self.list(b'}', |scanner| scanner.member(place, folds, depth))?;

        let name = |key: &Range<u32>| &self.names[key.start as usize..key.end as usize];
        let keys = &mut self.keys[first_key..];
        keys.sort_unstable_by(|a, b| a.len().cmp(&b.len()).then_with(|| name(a).cmp(name(b))));
        if let Some(pair) = keys.windows(2).find(|pair| name(&pair[0]) == name(&pair[1])) {
            let key = excerpt(name(&pair[0]));
            return Err(if folds { Fault::CaseVariant(key) } else { Fault::DuplicateKey(key) });
        }
        self.keys.truncate(first_key);
        self.names.truncate(first_name);
        Ok(())
    }

    /// Reads from an opening bracket to `close`.
    fn list(
        &mut self,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.cursor.at += 1;
        if self.cursor.eat(close) {
            return Ok(());
        }
        loop {
            item(self)?;
            if !self.cursor.eat(b',') {
                return self.expect(close);
            }
        }
    }

    fn member(&mut self, place: Place, folds: bool, depth: usize) -> Result<(), Fault> {
        let key = self.cursor.key().ok_or_else(|| self.unexpected())?;
        self.expect(b':')?;

        let start = self.names.len();
        if folds && key.bytes().any(|byte| !byte.is_ascii() || byte.is_ascii_uppercase()) {
            self.names.extend(key.chars().map(json::fold));
        } else {
            self.names.push_str(&key);
        }
        self.keys.push(start as u32..self.names.len() as u32);
        if folds && self.names[start..] != *key {
            match (place, &self.names[start..]) {
                (Place::Envelope, "jsonrpc" | "id" | "method" | "params" | "result" | "error") => {
                    return Err(Fault::CaseVariant(excerpt(&key)));
                }
                (Place::Params, "name" | "arguments" | "uri") => self.current.miscased_param = true,
                _ => {}
            }
        }

        let inner = match (place, &*key) {
            (Place::Envelope, "params") => Place::Params,
            (Place::Envelope, "result") => Place::Result,
            (Place::Params, "arguments") => Place::Arguments,
            _ => Place::Data,
        };
        let value = self.value(inner, depth)?;
        self.current.set(place, &key, value);
        Ok(())
    }

    fn expect(&mut self, byte: u8) -> Result<(), Fault> {
        if self.cursor.eat(byte) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn unexpected(&mut self) -> Fault {
        let at = self.cursor.at;
        if self.cursor.peek() == Some(b'\r') { Fault::InnerReturn(at) } else { Fault::Syntax(at) }
    }
}

/// The start of a peer's text, fit for an error message.
pub fn excerpt(text: &str) -> String {
    printable(&text[..text.floor_char_boundary(64)]).into_owned()
}
