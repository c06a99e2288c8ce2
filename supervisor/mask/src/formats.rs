//! Finds well-known tokens and keys. Each search stops where the next one could begin, so the
//! time is linear.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use super::{Found, run_length};
use crate::secrets::{Body, TOKEN_FORMATS};
use mcpbox_json::escapes::escape;

/// The ends of `aws_secret_access_key`, `SecretAccessKey` and their like.
const AWS_LABELS: &[&str] =
    &["t_access_key", "T_ACCESS_KEY", "tAccessKey", "aws_secret_key", "AWS_SECRET_KEY"];
const AWS_SECRET_LENGTH: usize = 40;
/// A run of base64 this long is a line of a key.
const KEY_LINE: usize = 20;
/// The most that lies between a key's lines, such as headers or line numbers.
const KEY_GAP: usize = 128;

#[derive(Clone, Copy)]
enum Anchor {
    Token(&'static str, Body),
    AwsLabel,
    PrivateKey,
    Url,
    /// An escape that may stand for a character of a secret.
    Escape,
}

fn anchors() -> impl Iterator<Item = (&'static str, Anchor)> {
    let tokens = TOKEN_FORMATS.iter().flat_map(|(name, prefixes, body)| {
        prefixes.iter().map(|prefix| (*prefix, Anchor::Token(name, *body)))
    });
    let labels = AWS_LABELS.iter().map(|label| (*label, Anchor::AwsLabel));
    tokens.chain(labels).chain([
        ("PRIVATE KEY", Anchor::PrivateKey),
        ("://", Anchor::Url),
        ("\\u00", Anchor::Escape),
    ])
}

/// Up to 64 patterns of three bytes or more are searched with vector instructions.
static SEARCH: LazyLock<(AhoCorasick, Vec<Anchor>)> = LazyLock::new(|| {
    let (patterns, anchors): (Vec<_>, _) = anchors().unzip();
    let mut builder = AhoCorasick::builder();
    builder.match_kind(MatchKind::LeftmostFirst).kind(Some(AhoCorasickKind::ContiguousNFA));
    (builder.build(patterns).expect("a few short patterns"), anchors)
});

pub fn might_be_in(text: &[u8]) -> bool {
    let mut any = false;
    search(text, |_| {
        any = true;
        false
    });
    any
}

pub fn find(text: &[u8], found: &mut Vec<Found<'_>>) {
    search(text, |secret| {
        found.extend(secret);
        true
    });
}

/// Reports each secret, and `None` for an escape that could hide one, while `report` gives true.
fn search(text: &[u8], mut report: impl FnMut(Option<Found<'static>>) -> bool) {
    let (searcher, anchors) = &*SEARCH;
    let (mut at, mut go_on) = (0, true);
    while go_on && let Some(hit) = searcher.find(&text[at..]) {
        let (start, end) = (at + hit.start(), at + hit.end());
        at = start + 1;
        let mut secret = |range: Range<usize>, kind| {
            at = range.end;
            go_on &= report(Some(Found { range, kind }));
        };
        match anchors[hit.pattern()] {
            Anchor::Token(kind, body) => {
                if let Some(length) = token_length(&text[..start], &text[end..], body) {
                    secret(start..end + length, kind);
                }
            }
            Anchor::AwsLabel => {
                if let Some(range) = aws_secret(text, end) {
                    secret(range, "aws-secret-key");
                }
            }
            Anchor::PrivateKey => key_lines(text, end, |range| secret(range, "private-key")),
            Anchor::Url => {
                if let Some(range) = url_password(text, end) {
                    secret(range, "url-password");
                }
            }
            Anchor::Escape => {
                let (character, _) = escape(&text[start..]);
                if character == ' ' || character.is_ascii_graphic() && !"<>&".contains(character) {
                    go_on = report(None);
                }
            }
        }
    }
}

/// In the URL whose authority begins at `start`.
fn url_password(text: &[u8], start: usize) -> Option<Range<usize>> {
    let rest = &text[start..];
    let authority = &rest[..run_length(rest, |byte| !b"/ \t\r\n\"".contains(&byte))];
    let user = &authority[..memchr::memrchr(b'@', authority)?];
    Some(start + memchr::memchr(b':', user)? + 1..start + user.len()).filter(|it| !it.is_empty())
}

fn is_dashed(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')
}

pub fn is_dotted(byte: u8) -> bool {
    is_dashed(byte) || byte == b'.'
}

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=')
}

/// Whether a word may start after `before`: it ends in no `is_part`, or in an escape of JSON, of
/// a URL or of a terminal.
fn is_boundary(before: &[u8], is_part: fn(u8) -> bool) -> bool {
    match before {
        [.., b'\\', _] | [.., b'%', _, _] | [.., b'\\', b'u', _, _, _, _] | [] => true,
        [rest @ .., b'm'] => {
            let mut colour = rest.iter().rev().take(24);
            colour.find(|byte| !matches!(byte, b'0'..=b'9' | b';')) == Some(&b'[')
        }
        [.., last] => !is_part(*last),
    }
}

fn token_length(before: &[u8], tail: &[u8], body: Body) -> Option<usize> {
    let is_plain: fn(u8) -> bool = |byte| byte.is_ascii_alphanumeric();
    let is_part = match body {
        Body::Plain(_) | Body::Capitals(_) => is_plain,
        Body::Dashed(_) | Body::Exactly(_) | Body::Jwt => is_dashed,
        Body::Dotted(_) => is_dotted,
    };
    if !is_boundary(before, is_part) {
        return None;
    }
    let mut length = run_length(tail, is_part);
    // A full stop ends the sentence.
    length -= tail[..length].iter().rev().take_while(|byte| **byte == b'.').count();
    let word = &tail[..length];
    let fits = match body {
        Body::Plain(least) => length >= least,
        Body::Dashed(least) | Body::Dotted(least) => length >= least && is_no_phrase(word),
        Body::Exactly(exact) => length == exact,
        Body::Capitals(exact) => length == exact && !word.iter().any(u8::is_ascii_lowercase),
        Body::Jwt => {
            let part = |at: usize| Some(run_length(tail[at..].strip_prefix(b".")?, is_dashed));
            let claims = part(length)?;
            let signature = part(length + 1 + claims)?;
            let fits = length >= 8 && claims + signature >= 16;
            length += claims + signature + 2;
            fits
        }
    };
    fits.then_some(length)
}

/// `sk-learn-notes-from-2024` is a phrase.
fn is_no_phrase(word: &[u8]) -> bool {
    word.split(|byte| !byte.is_ascii_alphanumeric()).any(|part| {
        let capitals = part.iter().skip(1).any(u8::is_ascii_uppercase);
        part.len() >= 16 || capitals && part.iter().any(u8::is_ascii_lowercase)
    })
}

/// The length of the base64 that `text` starts with, in which `/` may be escaped.
fn base64_length(text: &[u8]) -> usize {
    let mut length = 0;
    loop {
        length += run_length(&text[length..], is_base64);
        let backslashes = run_length(&text[length..], |byte| byte == b'\\');
        if backslashes == 0 || text.get(length + backslashes) != Some(&b'/') {
            return length;
        }
        length += backslashes;
    }
}

fn aws_secret(text: &[u8], label_end: usize) -> Option<Range<usize>> {
    let mut start = label_end;
    loop {
        start += run_length(&text[start..], |byte| b" \t\"':=>".contains(&byte));
        match text[start..] {
            [b'\\', b't', ..] => start += 2,
            [b'\\', ..] => start += 1,
            _ => break,
        }
    }
    // Bounded, since a label can itself be base64.
    let seen = &text[start..text.len().min(start + 8 * AWS_SECRET_LENGTH)];
    let value = &seen[..base64_length(seen)];
    let fits = value.iter().filter(|byte| **byte != b'\\').count() == AWS_SECRET_LENGTH;
    // Leave a leading `\/` whole.
    let escaped = text[..start].iter().rev().take_while(|byte| **byte == b'\\').count();
    (fits && start > label_end).then_some(start - escaped..start + value.len())
}

/// Reports the base64 after a private key's first line. Its last line need not be there.
fn key_lines(text: &[u8], label_end: usize, mut report: impl FnMut(Range<usize>)) {
    let Some(rest) = [&b"-----"[..], b" BLOCK-----"]
        .iter()
        .find_map(|dashes| text[label_end..].strip_prefix(*dashes))
    else {
        return;
    };
    let label = &text[label_end.saturating_sub(48)..label_end];
    let label = &label[label.iter().rposition(|byte| *byte == b'-').map_or(0, |at| at + 1)..];
    if !label.starts_with(b"BEGIN ") {
        return;
    }
    let mut at = text.len() - rest.len();
    let (mut block, mut last_line) = (None::<Range<usize>>, at);
    // Whether only white space has come since the block's end.
    let mut adjoins = true;
    while at < text.len() && at - last_line <= KEY_GAP && !text[at..].starts_with(b"-----") {
        let length = base64_length(&text[at..]);
        if length == 0 {
            let (blank, length) = blank_at(&text[at..]);
            adjoins &= blank;
            at += length;
            continue;
        }
        let (line, after) = (at..at + length, &text[at + length..]);
        at = line.end;
        let is_last = (adjoins || block.is_some()) && is_key_end(after);
        let ends_line = matches!(after, [] | [b'\r' | b'\n' | b'\\' | b'"', ..]);
        if length < KEY_LINE && !is_last && !(adjoins && ends_line && block.is_some()) {
            adjoins = false;
            continue;
        }
        if length >= KEY_LINE {
            last_line = at;
        }
        match &mut block {
            Some(block) if adjoins => block.end = line.end,
            _ => block.replace(line).into_iter().for_each(&mut report),
        }
        adjoins = true;
    }
    block.into_iter().for_each(report);
}

/// Whether a key's last line comes before any more base64.
fn is_key_end(text: &[u8]) -> bool {
    let mut at = 0;
    while at < text.len().min(KEY_GAP) && !is_base64(text[at]) && text[at] != b'-' {
        at += blank_at(&text[at..]).1;
    }
    text[at..].starts_with(b"-----END")
}

/// Whether `text` starts with white space, escaped or not, and the length of what it starts with.
fn blank_at(text: &[u8]) -> (bool, usize) {
    match run_length(text, |byte| byte == b'\\') {
        0 => (text[0].is_ascii_whitespace(), 1),
        backslashes => {
            let (character, length) = escape(&text[backslashes - 1..]);
            (character.is_ascii_whitespace(), backslashes - 1 + length)
        }
    }
}

/// The length of the public prefix that a token starts with.
pub fn prefix_length(secret: &str) -> usize {
    let mut prefixes = TOKEN_FORMATS.iter().flat_map(|(_, prefixes, _)| *prefixes);
    prefixes.find(|prefix| secret.starts_with(**prefix)).map_or(0, |prefix| prefix.len())
}

/// Where a token, or a labelled key, starts that more text could complete or lengthen.
pub fn unfinished(text: &[u8]) -> Option<usize> {
    let length =
        text.iter().rev().take_while(|byte| is_dotted(**byte) || is_base64(**byte)).count();
    let word = text.len() - length;
    SEARCH.0.find_iter(text).find_map(|hit| match SEARCH.1[hit.pattern()] {
        Anchor::Token(..) if hit.start() >= word => {
            is_boundary(&text[..hit.start()], |byte| byte.is_ascii_alphanumeric())
                .then_some(hit.start())
        }
        Anchor::AwsLabel if hit.end() + 8 >= word => Some(word.max(hit.end())),
        _ => None,
    })
}
