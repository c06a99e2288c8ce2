//! A record as the start of a line, ready for the chain to seal.

use std::io::{self, Write};

use jiff::Timestamp;
use mcpbox_base::text::printable;
use serde::Serialize;

use super::VERSION;

#[derive(Serialize)]
struct Record<'a, E> {
    v: u64,
    seq: u64,
    time: std::fmt::Arguments<'a>,
    run: &'a str,
    server: &'a str,
    #[serde(flatten)]
    event: &'a E,
}

/// Replaces what `line` holds.
pub fn body(
    line: &mut Vec<u8>,
    seq: u64,
    time: Timestamp,
    run: &str,
    server: &str,
    event: &impl Serialize,
) -> io::Result<()> {
    let time = format_args!("{time:.6}");
    line.clear();
    serde_json::to_writer(&mut *line, &Record { v: VERSION, seq, time, run, server, event })?;
    line.pop();
    escape_unprintable(line);
    Ok(())
}

/// JSON escapes only C0 controls. The rest can stand only inside strings, so this keeps the value.
fn escape_unprintable(json: &mut Vec<u8>) {
    if json.is_ascii() && memchr::memchr(0x7f, json).is_none() {
        return;
    }
    let original = std::mem::take(json);
    for character in String::from_utf8_lossy(&original).chars() {
        let mut buffer = [0; 4];
        let text = &*character.encode_utf8(&mut buffer);
        if printable(text) == text {
            json.extend_from_slice(text.as_bytes());
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(json, "\\u{unit:04x}");
            }
        }
    }
}
