//! Masks and cuts text for the log.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;

use crate::Masker;
use crate::secrets::{MASK, find_likely_secrets};

/// How far past a cut the search goes at least, to recognise a secret that the cut would halve.
const LOOKAHEAD: usize = 1024;

impl Masker {
    /// How much of a text must be seen to show `limit` bytes of it safely.
    pub fn window(&self, limit: usize) -> usize {
        // Percent-encoding can triple a value.
        limit + self.given.secrets().map(|(_, value)| 3 * value.len()).fold(LOOKAHEAD, usize::max)
    }

    /// Masks the server's own secrets alone: it must not hide a name by making it look like a token.
    pub fn name<'a>(&self, text: &'a str, limit: usize) -> Cow<'a, str> {
        let (seen, mut found) = (&text[..text.floor_char_boundary(self.window(limit))], Vec::new());
        self.given.find(seen.as_bytes(), &mut found);
        if found.is_empty() && text.len() <= limit {
            return Cow::Borrowed(text);
        }
        Cow::Owned(render(seen, found.into_iter().map(|it| it.range).collect(), limit, text.len()))
    }

    /// Also masks whatever looks like a secret.
    pub fn prose(&self, text: &str, limit: usize) -> String {
        self.start_of_prose(
            &text[..text.floor_char_boundary(self.window(limit))],
            limit,
            text.len(),
        )
    }

    /// As `prose`, given only the window of a text of `full_len` bytes.
    pub fn start_of_prose(&self, seen: &str, limit: usize, full_len: usize) -> String {
        let found = self.find(seen.as_bytes(), 0).into_iter().map(|it| it.range);
        let whole =
            |it: Range<usize>| seen.floor_char_boundary(it.start)..seen.ceil_char_boundary(it.end);
        let mut found = found.map(whole).collect();
        find_likely_secrets(seen, &mut found);
        render(seen, found, limit, full_len)
    }
}

fn render(text: &str, mut secrets: Vec<Range<usize>>, limit: usize, full_len: usize) -> String {
    let end = text.floor_char_boundary(limit);
    secrets.sort_unstable_by_key(|secret| secret.start);
    let mut shown = String::with_capacity(end);
    let mut at = 0;
    for secret in secrets.iter().filter(|secret| secret.start < end && !secret.is_empty()) {
        if secret.start >= at {
            shown.push_str(&text[at..secret.start]);
            shown.push_str(MASK);
        }
        at = at.max(secret.end);
    }
    shown.push_str(text.get(at..end).unwrap_or_default());
    if full_len > end.max(at) {
        let _ = write!(shown, "…[cut from {full_len} bytes]");
    }
    shown
}
