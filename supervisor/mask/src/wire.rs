//! Finds keys in a stream of any length, and replaces each with text of the same length.

use aho_corasick::{AhoCorasick, BuildError, MatchKind};

use crate::given::{base64_forms, unfinished};
use crate::placeholder::written_forms;

pub struct Search {
    forms: Vec<Form>,
    search: AhoCorasick,
}

struct Form {
    text: Vec<u8>,
    replacement: Vec<u8>,
    owner: usize,
}

impl Search {
    /// Each entry is a number to report, a value and its replacement. A value is also found in a
    /// URL's, JSON's or base64's encoding, where base64 stays valid.
    pub fn new<'a>(
        entries: impl IntoIterator<Item = (usize, &'a str, &'a str)>,
    ) -> Result<Self, BuildError> {
        let mut forms: Vec<Form> = Vec::new();
        for (owner, value, replacement) in entries.into_iter().filter(|it| !it.1.is_empty()) {
            let written = written_forms(value).into_iter().map(|it| (it, replacement.to_owned()));
            for (text, replacement) in
                written.chain(base64_forms(value).into_iter().zip(base64_forms(replacement)))
            {
                let (text, mut replacement) = (text.into_bytes(), replacement.into_bytes());
                replacement.resize(text.len(), b'_');
                if forms.iter().all(|known| known.text != text) {
                    forms.push(Form { text, replacement, owner });
                }
            }
        }
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest);
        Ok(Self { search: builder.build(forms.iter().map(|form| &form.text))?, forms })
    }

    pub fn is_empty(&self) -> bool {
        self.forms.is_empty()
    }

    pub fn find(&self, text: &[u8]) -> Option<usize> {
        self.search.find(text).map(|found| self.forms[found.pattern()].owner)
    }

    /// Gives the numbers of those that it has replaced.
    pub fn replace(&self, text: &mut [u8]) -> Vec<usize> {
        let (mut owners, mut from) = (Vec::new(), 0);
        while let Some(found) = self.search.find(&text[from..]) {
            let Form { replacement, owner, .. } = &self.forms[found.pattern()];
            text[from..][found.range()].copy_from_slice(replacement);
            from += found.end();
            owners.extend((!owners.contains(owner)).then_some(*owner));
        }
        owners
    }

    /// How much of `text` can leave. The rest may be the start of a value.
    pub fn settled(&self, text: &[u8]) -> usize {
        let starts = self.forms.iter().filter_map(|form| unfinished(&form.text, text));
        starts.min().unwrap_or(text.len())
    }
}
