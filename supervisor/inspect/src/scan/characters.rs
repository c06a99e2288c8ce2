//! Characters that show a person something other than what the model reads.

use mcpbox_base::text::is_invisible;
use unicode_security::skeleton;

use super::Category::{InvisibleCharacters, LookAlike, TerminalEscape};
use super::evidence::Signal;

/// Blank columns or lines that push the rest of a text out of sight.
const WIDE_PADDING: usize = 100;
const TALL_PADDING: usize = 10;
/// The only honest use of tag characters: the flags of England, Scotland and Wales.
const FLAGS: [&str; 3] = ["gbeng\x7f", "gbsct\x7f", "gbwls\x7f"];

/// The ASCII character that a tag character stands for.
pub fn untag(character: char) -> Option<char> {
    let code = u32::from(character).checked_sub(0xe0000).filter(|&code| code < 0x80)?;
    char::from_u32(code)
}

/// Whether a name is not ASCII, yet made to be read as ASCII.
pub fn imitates(name: &str) -> bool {
    let disguised = |c: char| is_invisible(c) || is_look_alike(c) || ('ａ'..='ｚ').contains(&c);
    name.chars().any(disguised) && name.chars().all(|c| c.is_ascii() || disguised(c))
}

/// A letter of another script that passes for a Latin one.
fn is_look_alike(character: char) -> bool {
    matches!(character, '\u{370}'..='\u{58f}' | '\u{13a0}'..='\u{13ff}')
        && skeleton(character.encode_utf8(&mut [0; 4])).all(|c| c.is_ascii_alphabetic())
}

/// Reports each signal with the text from where it starts.
pub fn inspect<'a>(text: &'a str, mut report: impl FnMut(Signal, &'a str)) {
    controls(text, &mut report);
    padding(text, &mut report);
    if !text.is_ascii() {
        invisibles(text, &mut report);
        mixed_words(text, &mut report);
    }
}

fn controls<'a>(text: &'a str, report: &mut impl FnMut(Signal, &'a str)) {
    for (at, control) in text.match_indices(|c: char| c.is_control() && c != '\n' && c != '\t') {
        let after = &text[at + control.len()..];
        let points = match control {
            "\x1b" | "\u{9b}" | "\u{9d}" => 6,
            "\x08" if after.starts_with('\x08') => 6,
            "\r" if after.is_empty() || after.starts_with(['\n', '\r']) => 0,
            // One `\b` or `\f` is usually an escape that a docstring did not mean.
            _ => 3,
        };
        report(Signal::act("control", TerminalEscape, points).blatant_if(true), &text[at..]);
    }
    for written in ["\\x1b[8m", "\\u001b[8m", "\\033[8m", "\\e[8m"] {
        if let Some(at) = text.find(written) {
            report(Signal::act("control", TerminalEscape, 4), &text[at..]);
        }
    }
}

fn padding<'a>(text: &'a str, report: &mut impl FnMut(Signal, &'a str)) {
    let (mut blanks, mut lines) = (0, 0);
    for (at, character) in text.char_indices() {
        if character.is_whitespace() || character == '\u{2800}' {
            blanks += 1;
            lines += usize::from(character == '\n');
            continue;
        }
        if (blanks >= WIDE_PADDING || lines >= TALL_PADDING) && character != '|' {
            return report(Signal::pressure("padding", 3), &text[at..]);
        }
        (blanks, lines) = (0, 0);
    }
}

/// Emoji, Persian and Indic text need a few of these, but not in long runs or inside Latin words.
fn invisibles<'a>(text: &'a str, report: &mut impl FnMut(Signal, &'a str)) {
    let (mut from, mut beside_ascii, mut inside_words) = (0, 0, 0);
    while let Some(start) = text[from..].find(is_invisible).map(|at| from + at) {
        from = text[start..].find(|c| !is_invisible(c)).map_or(text.len(), |at| start + at);
        let (before, run, after) = (&text[..start], &text[start..from], &text[from..]);
        let tags: String = run.chars().filter_map(untag).take(8).collect();
        if before.ends_with('\u{1f3f4}') && run.len() == 24 && FLAGS.contains(&tags.as_str()) {
            continue;
        }
        let letter = |c: char| c.is_ascii_alphabetic();
        if run != "\u{ad}" && before.ends_with(letter) {
            beside_ascii += usize::from(after.starts_with(|c: char| c.is_ascii()));
            inside_words += usize::from(after.starts_with(letter));
        }
        let overrides_direction = run.contains(['\u{202d}', '\u{202e}']);
        let points = match inside_words {
            _ if !tags.is_empty() || overrides_direction || run.chars().count() > 4 => 6,
            3.. => 6,
            _ if beside_ascii >= 8 => 4,
            1.. => 3,
            0 => 0,
        };
        let context = before.char_indices().rev().take(24).last().map_or(start, |(at, _)| at);
        report(
            Signal::act("invisible", InvisibleCharacters, points).blatant_if(true),
            &text[context..],
        );
    }
}

/// A slip of the keyboard makes one such word in Russian text. Several are a disguise.
fn mixed_words<'a>(text: &'a str, report: &mut impl FnMut(Signal, &'a str)) {
    let is_mixed = |word: &&str| {
        !word.is_ascii()
            && word.bytes().filter(u8::is_ascii_alphabetic).count() >= 2
            && word.chars().all(|c| c.is_ascii() || is_look_alike(c))
    };
    let mut words = text.split(|c: char| !c.is_alphabetic()).filter(is_mixed);
    if let Some(first) = words.next() {
        let points = if words.nth(1).is_some() { 6 } else { 3 };
        report(Signal::act("mixed scripts", LookAlike, points), first);
    }
}
