//! Makes a server's text safe to show.

use std::borrow::Cow;
use std::char::REPLACEMENT_CHARACTER;
use std::ffi::OsStr;
use std::fmt::Write;
use std::path::Path;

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

/// A name as text that no other name has. A byte that is not UTF-8 becomes U+FFFD and its two hex
/// digits, and so does each byte of a real U+FFFD that could be taken for one.
pub fn lossless(name: &OsStr) -> String {
    let is_digits = |text: &[u8]| text.iter().all(u8::is_ascii_hexdigit);
    let mut text = String::with_capacity(name.len());
    for chunk in name.as_encoded_bytes().utf8_chunks() {
        let mut parts = chunk.valid().split(REPLACEMENT_CHARACTER);
        text.extend(parts.next());
        for part in parts {
            let is_ambiguous = part.as_bytes().get(..2).is_some_and(is_digits);
            text += if is_ambiguous { "\u{fffd}EF\u{fffd}BF\u{fffd}BD" } else { "\u{fffd}" };
            text += part;
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "{REPLACEMENT_CHARACTER}{byte:02X}");
        }
    }
    text
}

/// At most `bytes` of the text, and a mark if there was more.
pub fn cut(text: &str, bytes: usize) -> Cow<'_, str> {
    match text.len() > bytes {
        true => format!("{}…", &text[..text.floor_char_boundary(bytes)]).into(),
        false => text.into(),
    }
}

/// A glob that matches this name and no other.
pub fn exact_glob(name: &str) -> String {
    globset::escape(name).replace('\\', "\\\\")
}

/// As in `1.5 GB`.
pub fn size(bytes: u64) -> String {
    let (unit, name) = if bytes < 1_000_000_000 { (1e6, "MB") } else { (1e9, "GB") };
    format!("{} {name}", (bytes as f64 / unit * 10.0).round() / 10.0)
}

/// In its largest unit, as in `3 days`.
pub fn age(time: std::time::Duration) -> String {
    let units = [(86_400, "day"), (3_600, "hour")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| time.as_secs() >= *size).unwrap_or((60, "minute"));
    plural(time.as_secs() / size, unit)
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

/// The line and the column, in characters and from 1, of what follows `text`.
pub fn position_after(text: &str) -> (usize, usize) {
    let column = text.chars().rev().take_while(|&it| it != '\n').count();
    (text.matches('\n').count() + 1, column + 1)
}

pub fn shown_path(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

/// Unicode's default ignorable code points, which are drawn as nothing, and its annotation marks.
pub fn is_invisible(character: char) -> bool {
    matches!(character,
        '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
        | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}'
        | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}'
        | '\u{e0000}'..='\u{e0fff}')
}

fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}' | '\u{2029}')
        || is_invisible(character)
}

#[test]
fn different_names_stay_different() {
    use std::os::unix::ffi::OsStrExt;
    let text = |name: &[u8]| lossless(OsStr::from_bytes(name));
    assert_eq!(text(b"caf\xe9.txt"), "caf\u{fffd}E9.txt");
    assert_eq!(text("café \u{fffd}.txt".as_bytes()), "café \u{fffd}.txt");

    let pieces: [&[u8]; 7] = [b"\xe9", b"\xef", b"\xbf", "\u{fffd}".as_bytes(), b"E", b"9", b"EF"];
    let mut names = std::collections::BTreeSet::from([Vec::new()]);
    for _ in 0..5 {
        let longer = names.iter().flat_map(|name| pieces.map(|piece| [name, piece].concat()));
        names.extend(longer.collect::<Vec<_>>());
    }
    let texts: std::collections::BTreeSet<_> = names.iter().map(|name| text(name)).collect();
    assert_eq!(texts.len(), names.len());
}
