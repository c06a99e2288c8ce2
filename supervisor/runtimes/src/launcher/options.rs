//! Splits a launcher's own options from what follows them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

#[derive(Clone, Debug, Default)]
pub struct Options(pub Vec<(String, Option<String>)>);

impl Options {
    /// Takes options up to the first other word, and returns the words from there on.
    /// `with_value` lists, between spaces, the options that take the next word.
    pub fn read<'a>(&mut self, mut words: &'a [OsString], with_value: &str) -> &'a [OsString] {
        let takes_value = |name: &str| with_value.split_whitespace().any(|known| known == name);
        while let [word, rest @ ..] = words
            && word.as_bytes().starts_with(b"-")
        {
            words = rest;
            let word = word.to_string_lossy();
            let short = word.split_at_checked(2).filter(|(name, value)| {
                takes_value(name) && !value.is_empty() && !value.starts_with('=')
            });
            let (name, value) = match (short.or(word.split_once('=')), rest) {
                _ if word == "--" => break,
                (Some((name, value)), _) => (name, Some(value.to_owned())),
                (None, [value, rest @ ..]) if takes_value(&word) => {
                    words = rest;
                    (&*word, Some(value.to_string_lossy().into_owned()))
                }
                (None, _) => (&*word, None),
            };
            self.0.push((name.to_owned(), value));
        }
        words
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.0.iter().any(|(name, _)| names.contains(&name.as_str()))
    }

    pub fn values(&self, names: &[&str]) -> Vec<String> {
        let matching = self.0.iter().filter(|(name, _)| names.contains(&name.as_str()));
        matching.filter_map(|(_, value)| value.clone()).collect()
    }

    /// Removes these options and returns their values.
    pub fn take(&mut self, names: &[&str]) -> Vec<String> {
        let values = self.values(names);
        self.0.retain(|(name, _)| !names.contains(&name.as_str()));
        values
    }

    pub fn words(&self) -> Vec<OsString> {
        let word = |(name, value): &(String, Option<String>)| match value {
            Some(value) => format!("{name}={value}").into(),
            None => name.into(),
        };
        self.0.iter().map(word).collect()
    }
}
