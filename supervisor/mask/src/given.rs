//! Finds the values that the server was given, as they are and encoded.

use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use memchr::memmem::Finder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Found;

/// A shorter value would be found in everything.
pub const MIN_LENGTH: usize = 6;
const MIN_BASE64_LENGTH: usize = 10;
/// A line this long of a value with several is a secret by itself.
const MIN_LINE_LENGTH: usize = 20;
const ANCHOR_LENGTHS: std::ops::RangeInclusive<usize> = 3..=16;

/// What Python's `quote`, with and without `safe`, and JavaScript's `encodeURIComponent` encode.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const IN_PATH: &AsciiSet = &RESERVED.remove(b'/');
const IN_COMPONENT: &AsciiSet =
    &RESERVED.remove(b'!').remove(b'*').remove(b'\'').remove(b'(').remove(b')');

pub struct Given {
    secrets: Vec<(String, String)>,
    search: OnceLock<Search>,
    /// Those that a later instance of the server was given.
    later: OnceLock<Box<Given>>,
}

struct Search {
    /// Each form, and the index of its secret.
    forms: Vec<(Finder<'static>, usize)>,
    /// A piece of every form that escaping leaves as it is. `None` if there are too many.
    anchors: Option<AhoCorasick>,
}

impl Given {
    pub fn new(mut secrets: Vec<(String, String)>) -> Self {
        secrets.retain(|(_, value)| value.len() >= MIN_LENGTH);
        Self { secrets, search: OnceLock::new(), later: OnceLock::new() }
    }

    pub fn add(&self, mut secrets: Vec<(String, String)>) {
        secrets.retain(|new| self.secrets().all(|known| known != new));
        if let Some(last) = self.parts().last().filter(|_| !secrets.is_empty()) {
            let _ = last.later.set(Box::new(Self::new(secrets)));
        }
    }

    fn parts(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |part| part.later.get().map(Box::as_ref))
    }

    pub fn secrets(&self) -> impl Iterator<Item = &(String, String)> {
        self.parts().flat_map(|part| &part.secrets)
    }

    fn search(&self) -> &Search {
        self.search.get_or_init(|| {
            let (mut all, mut pieces) = (Vec::new(), Vec::new());
            for (index, (_, value)) in self.secrets.iter().enumerate() {
                for form in forms(value) {
                    pieces.extend(anchors(&form));
                    all.push((Finder::new(&form).into_owned(), index));
                }
            }
            // An escape may stand for any character of a value.
            pieces.push("\\u00".into());
            pieces.sort_unstable();
            pieces.dedup();
            let anchors = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(pieces);
            Search { forms: all, anchors: anchors.ok() }
        })
    }

    pub fn might_be_in(&self, text: &[u8]) -> bool {
        let mut parts = self.parts().filter(|part| !part.secrets.is_empty());
        parts.any(|part| part.search().anchors.as_ref().is_none_or(|it| it.find(text).is_some()))
    }

    pub fn find<'a>(&'a self, text: &[u8], found: &mut Vec<Found<'a>>) {
        if !self.might_be_in(text) {
            return;
        }
        for part in self.parts() {
            for (form, index) in &part.search().forms {
                let (kind, length) = (part.secrets[*index].0.as_str(), form.needle().len());
                found.extend(form.find_iter(text).map(|at| Found { range: at..at + length, kind }));
            }
        }
    }

    /// Where a value starts that more text could complete.
    pub fn unfinished(&self, text: &[u8]) -> Option<usize> {
        let forms = self.parts().flat_map(|part| &part.search().forms);
        forms.filter_map(|(form, _)| unfinished(form.needle(), text)).min()
    }
}

/// Where `form` starts, if `text` ends in the middle of it.
pub fn unfinished(form: &[u8], text: &[u8]) -> Option<usize> {
    let earliest = text.len().saturating_sub(form.len() - 1);
    let mut starts = memchr::memchr_iter(form[0], &text[earliest..]).map(|at| earliest + at);
    starts.find(|start| form.starts_with(&text[*start..]))
}

/// The value as it is and as a URL may hold it. Any two values give theirs in the same order.
pub fn url_forms(value: &str) -> Vec<String> {
    let mut forms = vec![value.to_owned()];
    for set in [RESERVED, IN_PATH, IN_COMPONENT] {
        let encoded = utf8_percent_encode(value, set).to_string();
        forms.extend([encoded.replace("%20", "+"), encoded]);
    }
    forms
}

/// Two values of one length give theirs in the same order, and of the same lengths.
pub fn base64_forms(value: &str) -> Vec<String> {
    let mut forms = Vec::new();
    // In longer base64, a value starts at one of three places in a group. The characters that it
    // shares with its neighbours are left out.
    for offset in 0..3_usize {
        let shifted = [&[0; 2][..offset], value.as_bytes()].concat();
        let own = (offset * 4).div_ceil(3)..shifted.len() * 4 / 3;
        if own.len() >= MIN_BASE64_LENGTH {
            let engines = [STANDARD_NO_PAD, URL_SAFE_NO_PAD];
            forms.extend(engines.map(|engine| engine.encode(&shifted)[own.clone()].to_owned()));
        }
    }
    forms
}

fn forms(value: &str) -> Vec<String> {
    let mut forms = [url_forms(value), base64_forms(value)].concat();
    let is_secret = |line: &&str| line.len() >= MIN_LINE_LENGTH && !line.contains([' ', '"']);
    forms.extend(value.lines().map(str::trim).filter(is_secret).map(String::from));
    forms.sort_unstable();
    forms.dedup();
    forms
}

/// Text of which one piece is in any JSON that holds `form`, unless that escapes letters or the like.
fn anchors(form: &str) -> Vec<String> {
    let is_escaped = |c: char| !c.is_ascii_graphic() || "\"\\/<>&".contains(c);
    let longest = form.split(is_escaped).max_by_key(|piece| piece.len()).unwrap_or_default();
    if longest.len() < *ANCHOR_LENGTHS.start() {
        return vec![form.into(), "\\".into()];
    }
    // The end, since a token's start is often public.
    vec![longest[longest.len().saturating_sub(*ANCHOR_LENGTHS.end())..].into()]
}
