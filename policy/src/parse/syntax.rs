//! Gets a TOML document out of a text, reading past the syntax errors that it can.

use std::ops::Range;

use toml_edit::Document;

use super::reader::Reader;
use crate::{MAX_FILE_BYTES, Problem};

/// Each error costs another parse of the whole text, so a large file gets fewer.
const MAX_SYNTAX_ERRORS: usize = 10;

/// The parser stops at its first error, so a bad line that stands alone is blanked, which keeps
/// every offset, and the text is parsed again.
pub(super) fn document(reader: &mut Reader<'_>, text: &str) -> Option<Document<String>> {
    let mut text = text.to_owned();
    for _ in 0..(MAX_FILE_BYTES / text.len().max(1)).clamp(1, MAX_SYNTAX_ERRORS) {
        let error = match Document::parse(text.clone()) {
            Ok(document) => return Some(document),
            Err(error) => error,
        };
        let offset = text.floor_char_boundary(error.span().map_or(0, |span| span.start));
        let span = line_around(&text, offset);
        let line = text[span.clone()].trim();
        let message = error.message().trim();
        reader
            .report(offset, Problem::new(format!("invalid TOML: {message}"), help(message, line)));
        if !stands_alone(line) {
            break;
        }
        text.replace_range(span.clone(), &" ".repeat(span.len()));
    }
    None
}

fn line_around(text: &str, offset: usize) -> Range<usize> {
    let start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
    start..text[offset..].find('\n').map_or(text.len(), |length| offset + length)
}

/// Whether the lines around this one mean the same without it.
fn stands_alone(line: &str) -> bool {
    line.contains('=')
        && !line.starts_with('[')
        && line.matches(['[', '{']).count() == line.matches([']', '}']).count()
        && !line.contains("\"\"\"")
        && !line.contains("'''")
}

fn help(message: &str, line: &str) -> &'static str {
    if line.contains(['“', '”', '‘', '’']) {
        "replace the curly quotes with straight ones"
    } else if line.contains(['\u{a0}', '\u{200b}', '\u{feff}']) {
        "retype the line: it holds a no-break space or an invisible character"
    } else if message.contains("carriage return") {
        "save the file with LF or CRLF line ends"
    } else if message.contains("duplicate") {
        "write each key and section once, and merge their contents"
    } else if message.contains("escape") {
        "double the backslash, or use single quotes"
    } else if line.starts_with("[tools.") && !line.contains('"') {
        "quote a name that is not a plain word, as in `[tools.\"delete_*\"]`"
    } else if line.starts_with("//") || line.starts_with(';') {
        "start a comment with `#`"
    } else {
        "write `key = \"text\"` or `key = [\"a\", \"b\"]`, and close every quote and bracket"
    }
}
