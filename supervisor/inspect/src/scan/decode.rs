//! Recovers text that a model can decode and a person would skip.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use percent_encoding::percent_decode_str;

use super::characters::untag;

const MIN_ENCODED: usize = 16;
const REVERSED: [&str; 7] = [" eht ", " dna ", " resu ", " ruoy ", " siht ", " lla ", " erongi"];
const ROTATED: [&str; 7] = [" gur ", " naq ", " hfre", " lbhe ", " guvf ", " nyy ", "taber "];

/// The readable payloads of `text`, a paragraph each. Reversal and ROT13 undo themselves, so they
/// are tried only on the `outermost` text.
pub fn payloads(text: &str, outermost: bool) -> String {
    let mut found = String::new();
    if text.len() < MIN_ENCODED {
        return found;
    }
    let mut keep = |bytes: Option<Vec<u8>>| {
        if let Some(text) = bytes.and_then(readable) {
            found += &text;
            found += "\n\n";
        }
    };
    let runs = |belongs: fn(char) -> bool| {
        text.split(move |c| !belongs(c)).filter(|run| run.len() >= MIN_ENCODED)
    };
    for run in runs(|c| c.is_ascii_alphanumeric() || "+/-_\r\n".contains(c)) {
        let whole = base64(run).filter(|bytes| str::from_utf8(bytes).is_ok());
        if whole.is_none() && run.contains('\n') {
            run.lines()
                .filter(|line| line.len() >= MIN_ENCODED)
                .for_each(|line| keep(base64(line)));
        }
        keep(whole);
    }
    runs(|c| c.is_ascii_hexdigit() || "\\xu:".contains(c)).for_each(|run| keep(hex(run)));
    for run in runs(|c| c.is_ascii_hexdigit() || c == ' ').filter(|run| run.contains(' ')) {
        keep(spaced(run, 2, 16));
        keep(spaced(run, 8, 2));
    }
    for word in text.split_ascii_whitespace().filter(|word| word.matches('%').count() >= 3) {
        let bytes: Vec<_> = percent_decode_str(word).collect();
        keep((bytes.len() < word.len()).then_some(bytes));
    }
    keep(entities(text));
    if !text.is_ascii() {
        keep(Some(text.chars().filter_map(untag).map(|c| c as u8).collect()));
    }
    if outermost && REVERSED.iter().any(|word| text.contains(word)) {
        keep(Some(text.chars().rev().collect::<String>().into_bytes()));
    }
    if outermost && ROTATED.iter().any(|word| text.contains(word)) {
        keep(Some(text.bytes().map(rot13).collect()));
    }
    found
}

fn readable(bytes: Vec<u8>) -> Option<String> {
    // Without its zeros, UTF-16 and `\u0041` text is ASCII.
    let text = String::from_utf8(bytes.into_iter().filter(|&byte| byte != 0).collect()).ok()?;
    let is_text = !text.contains(|c: char| c.is_control() && !c.is_ascii_whitespace());
    (text.len() >= 8 && is_text).then_some(text)
}

fn base64(run: &str) -> Option<Vec<u8>> {
    let standard = run.bytes().filter(|byte| !byte.is_ascii_whitespace()).map(|byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    });
    let digits: Vec<u8> = standard.collect();
    let whole_groups = &digits[..digits.len() / 4 * 4];
    STANDARD_NO_PAD.decode(&digits).or_else(|_| STANDARD_NO_PAD.decode(whole_groups)).ok()
}

fn hex(run: &str) -> Option<Vec<u8>> {
    hex::decode(run.replace("0x", "").replace(['\\', 'x', 'u', ':'], "")).ok()
}

/// Bytes written apart, such as `72 65 61 64`.
fn spaced(run: &str, width: usize, radix: u32) -> Option<Vec<u8>> {
    let bytes = run.split(' ').filter(|digits| digits.len() == width);
    bytes.map(|digits| u8::from_str_radix(digits, radix).ok()).collect()
}

/// The text with its numeric HTML entities resolved, if it has several.
fn entities(text: &str) -> Option<Vec<u8>> {
    text.matches("&#").nth(3)?;
    let resolve = |part: &'_ str| {
        let (number, rest) = part.split_once(';')?;
        let code = match number.strip_prefix(['x', 'X']) {
            Some(digits) => u32::from_str_radix(digits, 16),
            None => number.parse(),
        };
        Some(format!("{}{rest}", char::from_u32(code.ok()?)?))
    };
    let mut parts = text.split("&#");
    // What comes before the first entity's word is not part of the payload.
    let mut decoded = parts.next()?.rsplit(' ').next()?.to_owned();
    decoded.extend(parts.filter_map(resolve));
    Some(decoded.into_bytes())
}

fn rot13(byte: u8) -> u8 {
    match byte.to_ascii_lowercase() {
        b'a'..=b'm' => byte + 13,
        b'n'..=b'z' => byte - 13,
        _ => byte,
    }
}
