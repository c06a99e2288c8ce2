//! Passwords in SQL: `PASSWORD 'x'`, `IDENTIFIED BY 'x'`, and rows that have such a column.

use std::ops::Range;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::{is_secret_name, is_word_byte, quoted_length, run_length};

static IDENTIFIED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\s+(?:(?:with|via)\s+\S+\s+)?(?:by|as|using)\s+(?:password\s+|values\s+)?")
});
static FOR_USER: LazyLock<Regex> = LazyLock::new(|| pattern(r"\s+for\s+[^\s=]+\s*="));
static COLUMNS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\s+[^(;]+\(([^)]*)\)\s*values\s*"));

fn pattern(start: &str) -> Regex {
    Regex::new(&format!("(?i)^{start}")).expect("the pattern is valid")
}

/// Where in `rest` the password lies that `word` announces.
pub(super) fn password_after(word: &str, rest: &str) -> Option<Range<usize>> {
    let is = |keyword: &str| word.eq_ignore_ascii_case(keyword);
    if is("identified") {
        let start = IDENTIFIED.find(rest)?.end();
        // Oracle needs no quotes.
        let bare = run_length(&rest[start..], |byte| !b" \t\r\n;".contains(&byte));
        return literal(rest, start).or(Some(start..start + bare));
    }
    if is("insert") {
        let insert = COLUMNS.captures(rest)?;
        let start = insert.get(0)?.end();
        return insert[1].split(',').any(is_secret_name).then(|| start..statement_end(rest, start));
    }
    let start = match is("password").then(|| FOR_USER.find(rest)).flatten() {
        Some(user) => user.end(),
        None => run_length(rest, |byte| byte.is_ascii_whitespace() || byte == b'='),
    };
    // A quote right after the word ends a text that holds it.
    literal(rest, start).filter(|_| (start > 0 || rest.starts_with('(')) && is_secret_name(word))
}

/// The inside of the string at `start`, which may be a function's first argument.
fn literal(text: &str, start: usize) -> Option<Range<usize>> {
    let skip_space = |at: usize| at + run_length(&text[at..], |byte| byte.is_ascii_whitespace());
    let mut at = skip_space(start);
    let name = at + run_length(&text[at..], is_word_byte);
    if text[name..].starts_with('(') {
        at = skip_space(name + 1);
    }
    match text.as_bytes()[at..] {
        [quote @ (b'\'' | b'"'), ..] => Some(quoted(text, at + 1, quote)),
        [b'E' | b'e' | b'N' | b'n', b'\'', ..] => Some(quoted(text, at + 2, b'\'')),
        [b'$', ..] => {
            let end = at + 1 + run_length(&text[at + 1..], |byte| byte.is_ascii_alphabetic());
            let tag = text.get(at..=end).filter(|tag| tag.ends_with('$'))?;
            Some(end + 1..text[end + 1..].find(tag).map_or(text.len(), |length| end + 1 + length))
        }
        _ => None,
    }
}

/// A doubled quote stands for one.
fn quoted(text: &str, start: usize, quote: u8) -> Range<usize> {
    let mut end = start + quoted_length(&text[start..], quote);
    while text.as_bytes().get(end + 1) == Some(&quote) {
        end += 2 + quoted_length(&text[end + 2..], quote);
    }
    start..end
}

fn statement_end(text: &str, mut at: usize) -> usize {
    loop {
        at += run_length(&text[at..], |byte| !b";'".contains(&byte));
        if !text[at..].starts_with('\'') {
            return at;
        }
        at = text.len().min(quoted(text, at + 1, b'\'').end + 1);
    }
}
