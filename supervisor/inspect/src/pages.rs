//! Follows one list from page to page, so that it cannot go on for ever.

use std::collections::HashSet;

use mcpbox_base::settings::Limits;

/// The pages so far of one reader's latest pass through a list.
#[derive(Default)]
pub struct Pass {
    pages: Vec<Seen>,
    from_start: bool,
}

struct Seen {
    next: Option<String>,
    names: HashSet<String>,
}

impl Pass {
    /// Begins the page that `cursor` asked for. A reader may go back, or start again.
    pub fn turn(
        &mut self,
        cursor: Option<&str>,
        next: Option<&str>,
        limits: &Limits,
    ) -> Result<(), String> {
        let before =
            self.pages.iter().position(|page| cursor.is_some() && page.next.as_deref() == cursor);
        self.pages.truncate(before.map_or(0, |before| before + 1));
        self.from_start = before.map_or(cursor.is_none(), |_| self.from_start);
        if next.is_some()
            && (next == cursor || self.pages.iter().any(|page| page.next.as_deref() == next))
        {
            return Err("its list repeats a cursor, and would never end".into());
        }
        if self.pages.len() + 1 + usize::from(next.is_some()) > limits.pages {
            return Err(format!("its list is longer than the limit of {} pages", limits.pages));
        }
        self.pages.push(Seen { next: next.map(Into::into), names: HashSet::new() });
        Ok(())
    }

    /// Gives false if this pass has had the name already.
    pub fn add(&mut self, name: &str) -> bool {
        !self.pages.iter().any(|page| page.names.contains(name))
            && self.pages.last_mut().is_some_and(|page| page.names.insert(name.into()))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.pages.iter().flat_map(|page| &page.names).map(String::as_str)
    }

    pub fn is_whole(&self) -> bool {
        self.from_start && self.pages.last().is_some_and(|page| page.next.is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_ends_at_a_repeated_cursor_or_the_page_limit() {
        let (limits, mut pass) = (Limits { pages: 3, ..Limits::default() }, Pass::default());
        assert_eq!(pass.turn(None, Some("a"), &limits), Ok(()));
        assert_eq!(pass.turn(Some("a"), Some("b"), &limits), Ok(()));
        assert!(pass.turn(Some("b"), Some("a"), &limits).unwrap_err().contains("repeats a cursor"));
        assert!(pass.turn(Some("b"), Some("c"), &limits).unwrap_err().contains("3 pages"));
        assert!(pass.turn(Some("b"), None, &limits).is_ok() && pass.is_whole());
    }

    #[test]
    fn a_page_that_is_asked_for_again_has_no_duplicates() {
        let (limits, mut pass) = (Limits::default(), Pass::default());
        pass.turn(None, Some("a"), &limits).unwrap();
        assert!(pass.add("one"));
        for _ in 0..2 {
            pass.turn(Some("a"), None, &limits).unwrap();
            assert!(pass.add("two") && !pass.add("two") && !pass.add("one"));
        }
        pass.turn(Some("unknown"), None, &limits).unwrap();
        assert!(!pass.is_whole());
    }
}
