//! Finds the ids in a line that cannot be forwarded, so that whoever waits can get an error.
//!
//! It streams, keeps little, and checks almost nothing: its findings only ever address errors.

use super::json::{self, Cursor};
use super::scan::Message;
use super::{MAX_ID_BYTES, MAX_OPEN};

/// What is known of a message that is not forwarded.
#[derive(Debug, Default, PartialEq)]
pub struct Head {
    /// A string or a number, as it was written.
    pub id: Option<String>,
    pub has_version: bool,
    pub has_method: bool,
    /// It has `result` or `error`.
    pub has_outcome: bool,
}

impl From<&Message<'_>> for Head {
    fn from(message: &Message<'_>) -> Self {
        Self {
            id: message.id.filter(|id| can_echo(id)).map(str::to_owned),
            has_version: message.jsonrpc.is_some(),
            has_method: message.method.is_some(),
            has_outcome: message.result.or(message.error).is_some(),
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Remains {
    pub is_batch: bool,
    pub heads: Vec<Head>,
}

#[derive(Default)]
pub struct Recovery {
    remains: Remains,
    /// The line has turned out not to be an object or a list of them.
    gave_up: bool,
    /// 1 among a message's own members, and 0 outside it.
    depth: u64,
    in_string: bool,
    escaped: bool,
    /// The start of the current key, or of the current value.
    token: Vec<u8>,
    key: String,
    head: Head,
}

impl Recovery {
    pub fn of(line: &[u8]) -> Remains {
        let mut recovery = Self::default();
        recovery.feed(line);
        recovery.finish()
    }

    pub fn feed(&mut self, mut bytes: &[u8]) {
        while !self.gave_up {
            if self.in_string && !self.escaped {
                let (plain, rest) = bytes.split_at(json::plain_length(bytes));
                self.keep(plain);
                bytes = rest;
            }
            let Some((&byte, rest)) = bytes.split_first() else { return };
            bytes = rest;
            if self.in_string {
                self.keep(&[byte]);
                self.in_string = self.escaped || byte != b'"';
                self.escaped = !self.escaped && byte == b'\\';
            } else if !byte.is_ascii_whitespace() {
                self.structure(byte);
            }
        }
    }

    pub fn finish(mut self) -> Remains {
        if self.depth > 0 {
            self.end_message();
        }
        self.remains
    }

    fn structure(&mut self, byte: u8) {
        match (self.depth, byte) {
            (0, b'{') => self.depth = 1,
            (0, b'[') if self.remains == Remains::default() => self.remains.is_batch = true,
            // The last three are a byte-order mark.
            (0, b',' | 0xef | 0xbb | 0xbf) => {}
            (0, _) => self.gave_up = true,
            (1, b':') => {
                let token = String::from_utf8_lossy(&self.token);
                self.key = json::text(&token).unwrap_or_default().into_owned();
                self.token.clear();
            }
            (1, b',') => self.end_member(),
            (1, b'}' | b']') => self.end_message(),
            (_, b'}' | b']') => self.depth -= 1,
            (_, b'{' | b'[') => self.depth += 1,
            _ => {
                self.in_string = byte == b'"';
                self.keep(&[byte]);
            }
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.depth == 1 {
            let room = (MAX_ID_BYTES + 1).saturating_sub(self.token.len());
            self.token.extend_from_slice(&bytes[..bytes.len().min(room)]);
        }
    }

    fn end_member(&mut self) {
        let folded: String = self.key.chars().map(json::fold).collect();
        match folded.as_str() {
            "jsonrpc" => self.head.has_version = true,
            "method" => self.head.has_method = true,
            "result" | "error" => self.head.has_outcome = true,
            // Of several, the SDKs read the last that is spelt exactly.
            "id" if self.key == "id" || self.head.id.is_none() => {
                let id = str::from_utf8(&self.token).ok();
                self.head.id =
                    id.filter(|id| id.len() <= MAX_ID_BYTES && can_echo(id)).map(str::to_owned);
            }
            _ => {}
        }
        self.key.clear();
        self.token.clear();
    }

    fn end_message(&mut self) {
        self.end_member();
        self.depth = 0;
        self.remains.heads.push(std::mem::take(&mut self.head));
        self.gave_up = self.remains.heads.len() == MAX_OPEN;
    }
}

/// Whether `raw` is one string or number, and so can stand as the id of an error.
fn can_echo(raw: &str) -> bool {
    let mut cursor = Cursor::new(raw);
    matches!(cursor.peek(), Some(b'"' | b'-' | b'0'..=b'9'))
        && cursor.scalar().is_some()
        && cursor.peek().is_none()
}
