//! Small edits to a config's text, in the style of what is around them. Each has an exact inverse.
//!
//! `None` means that the text is not laid out as the edit needs.

use std::ops::Range;

use crate::clients::config::tree::{Document, Member, Node, Syntax};

pub struct Splicer<'a> {
    text: &'a str,
    syntax: Syntax,
    splices: Vec<(Range<usize>, String)>,
}

impl<'a> Splicer<'a> {
    pub fn new(document: &'a Document) -> Self {
        Self { text: &document.text, syntax: document.syntax, splices: Vec::new() }
    }

    pub fn finish(mut self) -> Option<String> {
        self.splices.sort_by_key(|(range, _)| (range.start, range.end));
        // Entries that share a YAML anchor ask for the same edit.
        self.splices.dedup();
        let (mut edited, mut done) = (String::with_capacity(self.text.len()), 0);
        for (range, text) in &self.splices {
            edited.extend([self.text.get(done..range.start)?, text]);
            done = range.end;
        }
        Some(edited + self.text.get(done..)?)
    }

    pub fn replace(&mut self, range: Range<usize>, text: impl Into<String>) {
        self.splices.push((range, text.into()));
    }

    /// A word as a string of this syntax. JSON's escapes serve TOML and YAML too.
    pub fn spell(&self, word: &str, in_brackets: bool) -> String {
        const NO_STRINGS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
        let is_plain = is_simple(word)
            && (word.starts_with(|c: char| c.is_alphabetic() || c == '/')
                || (word.starts_with("--") && !word.starts_with("---")))
            && !NO_STRINGS.contains(&&*word.to_lowercase());
        match self.syntax == Syntax::Yaml && !in_brackets && is_plain {
            true => word.into(),
            false => serde_json::Value::from(word).to_string(),
        }
    }

    /// A string as the file spells it, if that means the same in its new place.
    pub fn respell(&self, node: &Node, in_brackets: bool) -> Option<String> {
        let spelling = self.text.get(node.span.clone())?;
        let can_move = self.syntax != Syntax::Yaml
            || (!spelling.contains('\n')
                && (!in_brackets || spelling.starts_with(['"', '\'']) || is_simple(spelling)));
        Some(if can_move { spelling.into() } else { self.spell(node.text()?, in_brackets) })
    }

    /// Puts spelled words before the item at `index`, or into an empty list.
    pub fn insert(&mut self, list: &Node, index: usize, words: &[String]) -> Option<()> {
        let Some(item) = list.items().get(index) else {
            let inside = list.span.start + self.text.get(list.span.clone())?.find('[')? + 1;
            self.replace(inside..inside, words.join(", "));
            return Some(());
        };
        let at = item.span.start;
        let (lead, newline) = (self.lead(at)?, self.newline(at)?);
        if !list.is_bracketed {
            let lines: String = words.iter().map(|it| format!("{lead}{it}{newline}")).collect();
            let start = at - lead.len();
            return (lead.trim() == "-").then(|| self.replace(start..start, lines));
        }
        let separator = self.separator(at)?;
        self.replace(
            at..at,
            words.join(&separator) + if words.is_empty() { "" } else { &separator },
        );
        Some(())
    }

    /// Removes items that another follows. Comments between them stay.
    pub fn remove(&mut self, list: &Node, indexes: Range<usize>) -> Option<()> {
        for pair in list.items().get(indexes.start..=indexes.end)?.windows(2) {
            let Range { start, end } = pair[0].span;
            let range = match list.is_bracketed {
                true => start..self.past_comma(end).unwrap_or(pair[1].span.start),
                false => {
                    start - self.lead(start)?.len()..self.line_end(end)? + self.newline(end)?.len()
                }
            };
            self.replace(range, "");
        }
        Some(())
    }

    /// Removes every item of a member's list.
    pub fn empty(&mut self, member: &Member) -> Option<()> {
        let list = &member.node;
        let (start, end) = (list.items().first()?.span.start, list.items().last()?.span.end);
        if !list.is_bracketed {
            self.replace(member.key_span.end..end, ": []");
        } else if self.text.get(..start)?.ends_with('[') {
            self.replace(start..self.past_comma(end).unwrap_or(end), "");
        } else {
            self.replace(list.span.clone(), "[]");
        }
        Some(())
    }

    /// Gives a map an `args` member beside its command.
    pub fn add_args(&mut self, table: &Node, command: &Member, list: &str) -> Option<()> {
        let (start, end) = (command.key_span.start, command.node.span.end);
        let key = if self.text.get(start..)?.starts_with('"') { "\"args\"" } else { "args" };
        let between = self.text.get(command.key_span.end..command.node.span.start)?;
        let usual = if self.syntax == Syntax::Toml { " = " } else { ": " };
        let is_usual = between.trim_matches(' ') == usual.trim();
        let member = format!("{key}{}{list}", if is_usual { between } else { usual });
        let line_end = self.line_end(end)?;
        if !table.is_bracketed {
            // TOML repeats a dotted key's start, and YAML aligns with the key after a dash.
            let lead = self.lead(start)?;
            let lead =
                if self.syntax == Syntax::Yaml { lead.replace('-', " ") } else { lead.into() };
            self.replace(line_end..line_end, format!("{}{lead}{member}", self.newline(end)?));
            return Some(());
        }
        let separator = self.separator(start)?;
        let rest = self.text.get(end..line_end)?.trim_start_matches([' ', '\t', ',']);
        // After the command, it would come between that and its comment.
        match rest.starts_with(['/', '#']) {
            true => self.replace(start..start, member + &separator),
            false => self.replace(end..end, separator + &member),
        }
        Some(())
    }

    pub fn remove_args(&mut self, table: &Node, command: &Member, args: &Member) -> Option<()> {
        let (start, end) = (args.key_span.start, args.node.span.end);
        let range = if table.is_bracketed {
            let joined = |before: &Member| {
                let gap = self.text.get(before.node.span.end..start)?;
                (gap.trim() == ",").then_some(before.node.span.end..end)
            };
            let before_next = || Some(start..self.past_comma(end)?);
            joined(command)
                .or_else(before_next)
                .or_else(|| table.members().iter().find_map(joined))?
        } else {
            let lead = self.lead(start).filter(|lead| !lead.trim_start().starts_with('-'))?;
            let above = self.text[..start - lead.len()].strip_suffix('\n')?;
            above.strip_suffix('\r').unwrap_or(above).len()..self.line_end(end)?
        };
        self.replace(range, "");
        Some(())
    }

    /// What goes between parts in brackets: a line each if the one at `at` starts its line.
    fn separator(&self, at: usize) -> Option<String> {
        let lead = self.lead(at)?;
        Some(match lead.trim_matches([' ', '\t']).is_empty() {
            true => format!(",{}{lead}", self.newline(at)?),
            false => ", ".into(),
        })
    }

    /// Past the comma at `at` and the white space around it.
    fn past_comma(&self, at: usize) -> Option<usize> {
        let rest = self.text.get(at..)?.trim_ascii_start().strip_prefix(',')?.trim_ascii_start();
        Some(self.text.len() - rest.len())
    }

    /// What precedes `at` on its line.
    fn lead(&self, at: usize) -> Option<&'a str> {
        self.text.get(..at)?.rsplit('\n').next()
    }

    /// Where the line's text ends, before its CR or LF.
    fn line_end(&self, at: usize) -> Option<usize> {
        let line = self.text.get(at..)?.split('\n').next()?;
        Some(at + line.strip_suffix('\r').unwrap_or(line).len())
    }

    /// The line's own ending, or the one above if it has none.
    fn newline(&self, at: usize) -> Option<&'static str> {
        let found = self.text.get(at..)?.find('\n').map(|after| at + after);
        let found = found.or_else(|| self.text.rfind('\n'));
        Some(if found.is_some_and(|at| self.text[..at].ends_with('\r')) { "\r\n" } else { "\n" })
    }
}

fn is_simple(word: &str) -> bool {
    word.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c))
}
