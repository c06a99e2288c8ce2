//! Shows a changed definition beside its pin, with nothing left to hide behind.

use std::io;

use anyhow::Result;
use mcpbox_base::text::is_invisible;
use mcpbox_inspect::pins::Tool;
use mcpbox_inspect::pins::diff::{Difference, compare};
use serde_json::Value;

use crate::cli::terminal::{BAD, BOLD, DIM, GOOD, PLAIN, Span, Terminal, WARNING};

const MAX_ON_ONE_LINE: usize = 80;
const MAX_SPELLED_OUT: usize = 40;

pub fn show(title: Span, tool: &Tool, terminal: &mut Terminal) -> Result<()> {
    let Tool { pinned, pending: Some(pending), .. } = tool else { return Ok(()) };
    let (old, new) = (pinned.value()?, pending.value()?);
    let facts =
        format!("  {:.12} -> {:.12}, first seen {}", pinned.hash, pending.hash, pending.time);
    terminal.line("", &[title, (DIM, facts)])?;
    let mut outcome = Ok(());
    compare(&old, &new, &mut |difference| {
        if outcome.is_ok() {
            outcome = field(difference, terminal);
        }
    });
    Ok(outcome?)
}

fn field(Difference { field, old, new }: Difference, terminal: &mut Terminal) -> io::Result<()> {
    let remark = match (old, new) {
        (None, _) => " (added)",
        (_, None) => " (removed)",
        _ => "",
    };
    terminal.line("  ", &[(BOLD, visible(field)), (PLAIN, remark.into())])?;
    // Bare text reads best, but would make "1" look like 1.
    let bare = old.into_iter().chain(new).all(|it| it.as_str().is_some_and(|it| !it.is_empty()));
    let (old, new) = (old.map(|it| text(it, bare)), new.map(|it| text(it, bare)));
    let [old_lines, new_lines] =
        [&old, &new].map(|text| text.iter().flat_map(|it| it.split('\n')).collect::<Vec<_>>());
    let (before, removed, added, after) = split(&old_lines, &new_lines);
    let parts = [(DIM, ' ', before), (BAD, '-', removed), (GOOD, '+', added), (DIM, ' ', after)];
    for (style, sign, lines) in parts {
        for line in lines {
            terminal.line("    ", &[(style, format!("{sign} {}", visible(line)))])?;
        }
    }
    match old.zip(new).and_then(|(old, new)| spell_out(&old, &new)) {
        Some(exactly) => terminal.line("    ", &[(WARNING, exactly)]),
        None => Ok(()),
    }
}

fn text(value: &Value, bare: bool) -> String {
    match value {
        Value::String(text) if bare => text.clone(),
        _ => Some(value.to_string())
            .filter(|line| line.len() <= MAX_ON_ONE_LINE)
            .unwrap_or_else(|| format!("{value:#}")),
    }
}

/// The start that both share, what is each one's own, and the end that both share.
fn split<'a, T: PartialEq>(old: &'a [T], new: &'a [T]) -> (&'a [T], &'a [T], &'a [T], &'a [T]) {
    let start = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let (before, old, new) = (&old[..start], &old[start..], &new[start..]);
    let end = old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count();
    let (removed, after) = old.split_at(old.len() - end);
    (before, removed, &new[..new.len() - end], after)
}

/// A small change that the eye would miss: a look-alike letter, or white space alone.
fn spell_out(old: &str, new: &str) -> Option<String> {
    let (old, new): (Vec<_>, Vec<_>) = (old.chars().collect(), new.chars().collect());
    let (before, removed, added, _) = split(&old, &new);
    let changed = || removed.iter().chain(added);
    let is_subtle = changed().any(|it| !it.is_ascii()) || changed().all(|it| it.is_whitespace());
    let escaped =
        |text: &[char]| text.iter().flat_map(|it| it.escape_default()).collect::<String>();
    (is_subtle && removed.len().max(added.len()) <= MAX_SPELLED_OUT).then(|| {
        let at = before.len() + 1;
        format!("~ at character {at}: \"{}\" became \"{}\"", escaped(removed), escaped(added))
    })
}

/// Escapes what a terminal would draw as nothing, or as a plain space.
fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match is_invisible(character) || passes_for_space(character) {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

/// Blanks, and what a font may draw as one.
fn passes_for_space(character: char) -> bool {
    (character.is_whitespace() && character != ' ')
        || matches!(character, '\u{2800}' | '\u{e000}'..='\u{f8ff}' | '\u{f0000}'..)
}
