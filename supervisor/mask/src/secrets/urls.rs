//! Secrets in a URL with no name to announce them: a webhook's path, a link's signature.

use std::ops::Range;

use super::{looks_random, run_length};

/// The shortest part of a webhook's URL that counts as its secret, without a digit and with one.
const MIN_HOOK_WORD: usize = 16;
const MIN_HOOK_CODE: usize = 6;
/// A shorter mix of digits and both cases may be a name.
const MIN_MIXED: usize = 12;
/// Of a SHA-1 and a SHA-256, which name commits and images.
const DIGEST_LENGTHS: [usize; 2] = [40, 64];

/// Finds them in the URL, if any, whose scheme or webhook host is the word at `word`.
pub(super) fn find(text: &str, word: Range<usize>, found: &mut Vec<Range<usize>>) {
    let (first, rest) = (&text[word.clone()], &text[word.end..]);
    let is_web = || ["http", "https", "ws", "wss"].iter().any(|it| first.eq_ignore_ascii_case(it));
    let mut at = match rest.as_bytes() {
        [b':', b'/', b'/', ..] if is_web() => word.end + 3,
        [b'/', ..] if first.starts_with("hooks.") => word.start,
        _ => return,
    };
    let url = &text[at..at + run_length(&text[at..], |byte| !b" \t\r\n\"'`<>)\\".contains(&byte))];
    let mut is_hook = false;
    for (index, part) in url.split(['/', '?', '&', '=', '#']).enumerate() {
        if index > 0 && (is_random(part) || is_hook && is_code(part)) {
            found.push(at..at + part.len());
        }
        is_hook |= part.to_ascii_lowercase().contains("hook");
        at += part.len() + 1;
    }
}

fn is_code(part: &str) -> bool {
    let has_digit = part.bytes().any(|byte| byte.is_ascii_digit());
    part.len() >= if has_digit { MIN_HOOK_CODE } else { MIN_HOOK_WORD }
}

fn is_random(part: &str) -> bool {
    part.split(|it: char| !it.is_ascii_alphanumeric()).any(|run| {
        let is_digest =
            DIGEST_LENGTHS.contains(&run.len()) && run.bytes().all(|it| it.is_ascii_hexdigit());
        let classes = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase];
        let is_mixed = classes.iter().all(|class| run.as_bytes().iter().any(class));
        !is_digest && looks_random(run) || is_mixed && run.len() >= MIN_MIXED
    })
}
