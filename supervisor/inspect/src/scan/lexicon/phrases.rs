//! Finds a lexicon's phrases. A server's start waits for this, so an entry is spelled out only
//! once a text has a word that begins as it does.

use std::collections::HashMap;
use std::sync::OnceLock;

use super::{Concept, Lists};
use crate::scan::fold;

/// The first bytes of a word. No entry's `*` may come sooner.
type Initials = [u8; 3];

pub struct Phrases(HashMap<Initials, Group>);

#[derive(Default)]
struct Group {
    entries: Vec<(Concept, &'static str)>,
    sorted: OnceLock<Vec<(String, Concept)>>,
}

impl Phrases {
    pub fn new(lists: &[Lists]) -> Self {
        let (mut groups, mut word) = (HashMap::<_, Group>::with_capacity(1024), String::new());
        for (concept, entry) in lists.iter().copied().flat_map(entries) {
            for first in entry.split_whitespace().next().unwrap_or_default().split('|') {
                word.clear();
                word.push(' ');
                fold::push_words(first, &mut word);
                groups.entry(initials(&word)).or_default().entries.push((concept, entry));
            }
        }
        Self(groups)
    }

    /// Tells the concept and the number of words of each phrase that `text` starts with.
    pub fn starting(&self, text: &str, mut found: impl FnMut(Concept, usize)) {
        let key = initials(text);
        let Some(group) = self.0.get(&key) else { return };
        let (mut left, mut text) =
            (&group.sorted.get_or_init(|| group.spell(key))[..], text.as_bytes());
        // A prefix sorts before the text, and is also a prefix of all that lies between them.
        while let [earlier @ .., (phrase, concept)] =
            &left[..left.partition_point(|(phrase, _)| phrase.as_bytes() <= text)]
        {
            let shared = phrase.bytes().zip(text).take_while(|(a, b)| a == *b).count();
            if shared == phrase.len() {
                found(*concept, phrase.split_whitespace().count());
            }
            (left, text) = (earlier, &text[..shared]);
        }
    }
}

impl Group {
    fn spell(&self, key: Initials) -> Vec<(String, Concept)> {
        let mut entries = self.entries.clone();
        entries.dedup();
        let spell = |(concept, entry)| expand(entry).into_iter().map(move |it| (it, concept));
        let mut phrases: Vec<_> = entries.into_iter().flat_map(spell).collect();
        phrases.retain(|(phrase, _)| initials(phrase) == key);
        phrases.sort_unstable();
        phrases
    }
}

/// Of the word after the leading space.
fn initials(folded: &str) -> Initials {
    let mut word = folded.bytes().skip(1).take_while(|&byte| byte != b' ').fuse();
    std::array::from_fn(|_| word.next().unwrap_or(b' '))
}

pub fn entries(lists: Lists) -> impl Iterator<Item = (Concept, &'static str)> {
    lists.iter().flat_map(|&(concept, list)| list.split(',').map(move |entry| (concept, entry)))
}

/// An entry's phrases, folded, with a space at each end that must be a word's end.
pub fn expand(entry: &str) -> Vec<String> {
    let mut phrases = vec![String::from(" ")];
    for place in entry.split_whitespace() {
        let extend = |start: &String, word: &str| {
            let mut phrase = start.clone();
            fold::push_words(word, &mut phrase);
            phrase.truncate(phrase.len() - usize::from(word.ends_with('*')));
            phrase
        };
        let longer = phrases.iter().flat_map(|start| place.split('|').map(|w| extend(start, w)));
        phrases = longer.collect();
    }
    phrases
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use aho_corasick::AhoCorasick;

    use super::super::{english, other_languages, stray};
    use super::*;

    #[test]
    fn every_phrase_gives_what_an_automaton_of_them_all_gives() {
        let lists = [
            english::LISTS,
            stray::LISTS,
            other_languages::LATIN_SCRIPT,
            other_languages::OTHER_SCRIPTS,
        ];
        let spell = |(concept, entry)| expand(entry).into_iter().map(move |it| (concept, it));
        let all: Vec<_> = lists.into_iter().flat_map(entries).flat_map(spell).collect();
        let automaton = AhoCorasick::new(all.iter().map(|(_, phrase)| phrase)).unwrap();
        let phrases = Phrases::new(&lists);
        for (_, phrase) in &all {
            let text = format!("{phrase}s and more ");
            let at_start = automaton.find_overlapping_iter(&text).filter(|it| it.start() == 0);
            let expected = at_start.map(|it| &all[it.pattern().as_usize()]);
            let expected: BTreeSet<_> =
                expected.map(|(concept, it)| (*concept, it.split_whitespace().count())).collect();
            let mut found = BTreeSet::new();
            phrases.starting(&text, |concept, words| _ = found.insert((concept, words)));
            assert!(!found.is_empty() && found == expected, "{text:?}: {found:?}");
        }
    }
}
