//! Makes a server's text safe to show.

use std::borrow::Cow;

/// Escapes every character that could move the cursor, hide text or change its direction.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if is_unsafe(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

/// At most `bytes` of the text, and a mark if there was more.
pub fn cut(text: &str, bytes: usize) -> Cow<'_, str> {
    match text.len() > bytes {
        true => format!("{}…", &text[..text.floor_char_boundary(bytes)]).into(),
        false => text.into(),
    }
}

pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Raw, such characters are only ever inside strings, where JSON has an escape for them.
pub fn printable_json(json: &str) -> String {
    let escape = |c: char| match c != '\n' && is_unsafe(c) {
        false => c.to_string(),
        true => c.encode_utf16(&mut [0; 2]).iter().map(|u| format!("\\u{u:04x}")).collect(),
    };
    json.chars().map(escape).collect()
}

fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}
