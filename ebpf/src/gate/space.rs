//! Shares a tree's memory out among its holders.

use std::ops::Range;

use super::layout::{MAX_HOLDERS, TREE_WORDS};

pub struct Space {
    /// The rules take the words below this.
    floor: usize,
    /// The words of each holder. It never ends with `None`.
    holders: Vec<Option<Range<usize>>>,
}

impl Space {
    pub fn new(floor: usize) -> Self {
        Self { floor, holders: Vec::new() }
    }

    /// The first gap that has `wanted` words, or else the largest.
    pub fn gap(&self, wanted: usize) -> Range<usize> {
        let mut used: Vec<_> = self.holders.iter().flatten().cloned().collect();
        used.sort_unstable_by_key(|words| words.start);
        let starts = [self.floor].into_iter().chain(used.iter().map(|words| words.end));
        let ends = used.iter().map(|words| words.start).chain([TREE_WORDS]);
        let gaps = starts.zip(ends).map(|(start, end)| start..end);
        gaps.min_by_key(|gap| wanted.saturating_sub(gap.len())).unwrap_or_default()
    }

    /// Returns the new holder's place in the table, if there is one.
    pub fn take(&mut self, words: Range<usize>) -> Option<usize> {
        let index = self.holders.iter().position(Option::is_none).unwrap_or(self.holders.len());
        if index == MAX_HOLDERS {
            return None;
        }
        self.holders.resize(self.holders.len().max(index + 1), None);
        self.holders[index] = Some(words);
        Some(index)
    }

    pub fn give_back(&mut self, index: usize) {
        self.holders[index] = None;
        while self.holders.pop_if(|words| words.is_none()).is_some() {}
    }

    /// How much of the table the gate must read.
    pub fn holders_used(&self) -> usize {
        self.holders.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reuses_what_was_given_back_and_nothing_else() {
        let mut space = Space::new(10);
        assert_eq!([space.take(10..20), space.take(20..50)], [Some(0), Some(1)]);
        space.give_back(0);
        assert_eq!(space.gap(10), 10..20);
        assert_eq!(space.gap(11), 50..TREE_WORDS);
        assert_eq!(space.gap(TREE_WORDS), 50..TREE_WORDS);
        assert_eq!(space.holders_used(), 2);
        space.give_back(1);
        assert_eq!(space.holders_used(), 0);
    }

    #[test]
    fn a_full_table_takes_no_holder() {
        let mut space = Space::new(0);
        assert!((0..MAX_HOLDERS).all(|at| space.take(at..at + 1) == Some(at)));
        assert_eq!(space.take(5000..5001), None);
    }
}
