//! The pieces of JSON's grammar, and look-ups in text that is known to be valid and on one line.
//!
//! Grants, rules, masks and the log all read a call through this, so none can see other arguments
//! than the rest. Values stay slices of the text: a general parser would copy a 64 MiB string, and
//! would refuse what servers accept, such as a lone surrogate.

#![forbid(unsafe_code)]

pub mod escapes;

use std::borrow::Cow;

/// A position in JSON text. Its methods give `None` where the text breaks RFC 8259.
pub struct Cursor<'a> {
    text: &'a str,
    pub at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    pub fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.at]
    }

    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// Skips spaces and tabs. A CR is no space here, since some readers end the line at it.
    pub fn peek(&mut self) -> Option<u8> {
        while matches!(self.byte(), Some(b' ' | b'\t')) {
            self.at += 1;
        }
        self.byte()
    }

    pub fn eat(&mut self, expected: u8) -> bool {
        let found = self.peek() == Some(expected);
        self.at += usize::from(found);
        found
    }

    fn eat_any(&mut self, choices: &[u8]) -> bool {
        let found = self.byte().is_some_and(|byte| choices.contains(&byte));
        self.at += usize::from(found);
        found
    }

    /// Reads a string, and gives its text.
    #[inline(always)]
    pub fn key(&mut self) -> Option<Cow<'a, str>> {
        self.peek();
        let start = self.at + 1;
        let has_escapes = self.string()?;
        let inside = &self.text[start..self.at - 1];
        Some(if has_escapes { escapes::decode_str(inside).into() } else { inside.into() })
    }

    /// Reads a string, and gives whether it has escapes.
    #[inline(always)]
    fn string(&mut self) -> Option<bool> {
        self.eat(b'"').then_some(())?;
        self.at += plain_length(&self.text.as_bytes()[self.at..]);
        let has_escapes = self.byte() != Some(b'"');
        if has_escapes {
            self.escaped_rest()?;
        }
        self.at += 1;
        Some(has_escapes)
    }

    /// Goes on to the closing quote.
    fn escaped_rest(&mut self) -> Option<()> {
        let (bytes, mut at) = (self.text.as_bytes(), self.at);
        loop {
            self.at = at;
            at += match bytes[at..] {
                [b'"', ..] => return Some(()),
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => {
                    6
                }
                _ => return None,
            };
            at += plain_length(&bytes[at..]);
        }
    }

    /// Reads any value but an object or an array.
    pub fn scalar(&mut self) -> Option<()> {
        let word = match self.peek()? {
            b'"' => return self.string().map(drop),
            b't' => "true",
            b'f' => "false",
            b'n' => "null",
            _ => return self.number(),
        };
        self.text[self.at..].starts_with(word).then(|| self.at += word.len())
    }

    fn number(&mut self) -> Option<()> {
        self.eat_any(b"-");
        if !self.eat_any(b"0") {
            self.digits()?;
        }
        if self.eat_any(b".") {
            self.digits()?;
        }
        if self.eat_any(b"eE") {
            self.eat_any(b"+-");
            self.digits()?;
        }
        Some(())
    }

    fn digits(&mut self) -> Option<()> {
        let start = self.at;
        while self.byte().is_some_and(|byte| byte.is_ascii_digit()) {
            self.at += 1;
        }
        (self.at > start).then_some(())
    }

    /// Steps over a value that is known to be valid.
    fn skip(&mut self) -> Option<&'a str> {
        self.peek();
        let start = self.at;
        let mut depth = 0_usize;
        loop {
            match self.peek()? {
                b'{' | b'[' => (depth, self.at) = (depth + 1, self.at + 1),
                b'}' | b']' => (depth, self.at) = (depth.checked_sub(1)?, self.at + 1),
                b',' | b':' => self.at += 1,
                b'"' => drop(self.string()?),
                _ => self.scalar()?,
            }
            if depth == 0 {
                return Some(self.since(start));
            }
        }
    }
}

/// How many bytes come before the first quote, backslash or control character. Large messages are
/// mostly strings, so this looks at eight bytes at a time.
#[inline(always)]
pub fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // The lowest high bit that this sets marks the first byte below `bound`.
    let below = |word: u64, bound: u64| word.wrapping_sub(ONES * bound) & !word & (ONES * 0x80);
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        // Flipping bit 1 keeps control characters below 0x20, and makes the quote 0x20.
        let found = below(word ^ (ONES * 2), 0x21) | below(word ^ (ONES * 0x5c), 1);
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    let is_plain = |byte: &&u8| !matches!(byte, b'"' | b'\\' | ..0x20);
    words.len() * 8 + tail.iter().take_while(is_plain).count()
}

/// The text of a JSON string, or `None` for another value. A lone surrogate becomes U+FFFD.
pub fn text(raw: &str) -> Option<Cow<'_, str>> {
    Some(unescape(raw.strip_prefix('"')?.strip_suffix('"')?))
}

/// The text of what stands between a string's quotes.
pub fn unescape(inside: &str) -> Cow<'_, str> {
    if inside.contains('\\') { escapes::decode_str(inside).into() } else { inside.into() }
}

/// Where the closing quote is, of the string whose opening quote is at `start`.
pub fn string_end(json: &str, start: usize) -> usize {
    let mut cursor = Cursor { text: json, at: start };
    cursor.string().map_or(json.len(), |_| cursor.at - 1)
}

/// Every string and key, still escaped.
pub fn strings(json: &str) -> impl Iterator<Item = &str> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + json.get(at..)?.find('"')?;
        at = string_end(json, start) + 1;
        json.get(start + 1..at - 1)
    })
}

pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The keys and raw values of an object; none for another value.
pub fn members(object: &str) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
    let mut cursor = Cursor::new(object);
    let is_object = cursor.eat(b'{');
    std::iter::from_fn(move || {
        cursor.eat(b',');
        let name = is_object.then(|| cursor.key())??;
        cursor.eat(b':');
        Some((name, cursor.skip()?))
    })
}

/// The raw value under `key`, as a slice of `object`.
pub fn member<'a>(object: &'a str, key: &str) -> Option<&'a str> {
    members(object).find(|(name, _)| name == key).map(|(_, value)| value)
}

pub fn text_member<'a>(object: &'a str, key: &str) -> Option<Cow<'a, str>> {
    member(object, key).and_then(text)
}

/// The raw items of an array; none for another value.
pub fn items(array: &str) -> impl Iterator<Item = &str> {
    let mut cursor = Cursor::new(array);
    let is_array = cursor.eat(b'[');
    std::iter::from_fn(move || {
        cursor.eat(b',');
        is_array.then(|| cursor.skip())?
    })
}

/// One character for all that Unicode's simple case folding makes equal, as Go compares keys.
pub fn fold(character: char) -> char {
    fn single(mut mapped: impl ExactSizeIterator<Item = char>) -> Option<char> {
        (mapped.len() == 1).then(|| mapped.next())?
    }
    match character {
        '\0'..='\x7f' => character.to_ascii_lowercase(),
        // Where folding differs from the case mappings: the dotless i, and three pairs without case.
        '\u{131}' => character,
        '\u{1fd3}' => '\u{390}',
        '\u{1fe3}' => '\u{3b0}',
        '\u{fb05}' => '\u{fb06}',
        _ => {
            let upper = single(character.to_uppercase()).unwrap_or(character);
            single(upper.to_lowercase()).unwrap_or(upper)
        }
    }
}
