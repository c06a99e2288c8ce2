//! Undoes one layer of JSON's escapes in any text, and finds the way back.

use memchr::memchr;

/// The character and the length of the escape that `text` starts with. A backslash that starts
/// none stands for itself, and a lone surrogate for U+FFFD.
pub fn escape(text: &[u8]) -> (char, usize) {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        let add = |sum: u16, digit: &u8| Some(sum * 16 + char::from(*digit).to_digit(16)? as u16);
        digits.iter().try_fold(0, add)
    };
    match text.get(1) {
        Some(itself @ (b'"' | b'\\' | b'/')) => (char::from(*itself), 2),
        Some(b'b') => ('\u{8}', 2),
        Some(b'f') => ('\u{c}', 2),
        Some(b'n') => ('\n', 2),
        Some(b'r') => ('\r', 2),
        Some(b't') => ('\t', 2),
        _ => match char::decode_utf16([0, 6].into_iter().map_while(unit)).next() {
            Some(Ok(character)) => (character, 6 * character.len_utf16()),
            Some(Err(_)) => (char::REPLACEMENT_CHARACTER, 6),
            None => ('\\', 1),
        },
    }
}

pub fn decode(mut text: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::with_capacity(text.len());
    while let Some(at) = memchr(b'\\', text) {
        let (character, length) = escape(&text[at..]);
        decoded.extend_from_slice(&text[..at]);
        decoded.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        text = &text[at + length..];
    }
    decoded.extend_from_slice(text);
    decoded
}

pub fn decode_str(text: &str) -> String {
    String::from_utf8_lossy(&decode(text.as_bytes())).into_owned()
}

/// The length of what [`decode`] would give.
pub fn decoded_len(mut text: &[u8]) -> usize {
    let mut decoded = 0;
    while let Some(at) = memchr(b'\\', text) {
        let (character, length) = escape(&text[at..]);
        decoded += at + character.len_utf8();
        text = &text[at + length..];
    }
    decoded + text.len()
}

/// Turns rising offsets in the decoded text into offsets in the text itself.
pub struct Origin<'a> {
    text: &'a [u8],
    at: usize,
    decoded: usize,
}

impl<'a> Origin<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0, decoded: 0 }
    }

    pub fn of(&mut self, offset: usize) -> usize {
        while self.decoded < offset {
            let ahead = &self.text[self.at..self.at + offset - self.decoded];
            let (decoded, length) = match memchr(b'\\', ahead).unwrap_or(ahead.len()) {
                0 => {
                    let (character, length) = escape(&self.text[self.at..]);
                    (character.len_utf8(), length)
                }
                plain => (plain, plain),
            };
            self.decoded += decoded;
            self.at += length;
        }
        self.at
    }
}
