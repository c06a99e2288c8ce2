//! What is wrong with a policy, where, and what to do about it.

use std::fmt;

/// How many characters of a long line are kept on each side of an error.
const EXCERPT_REACH: usize = 100;
const MAX_QUOTED: usize = 80;

/// A mistake and its remedy. Both may quote the input, so escape them for a terminal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}: {help}")]
pub struct Problem {
    pub message: String,
    pub help: String,
}

impl Problem {
    pub(crate) fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), help: help.into() }
    }

    /// `word` is none of `known`.
    pub(crate) fn unknown(what: &str, word: &str, known: &[&str]) -> Self {
        let help = match nearest(word, known.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("use one of `{}`", known.join("`, `")),
        };
        Self::new(format!("unknown {what} {}", quoted(word)), help)
    }
}

/// A problem at a place in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub file: String,
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    /// The line's text before the column, and from the column on.
    pub excerpt: (String, String),
    pub problem: Problem,
}

impl Diagnostic {
    pub(crate) fn new(file: &str, text: &str, offset: usize, problem: Problem) -> Self {
        // An error at the very end belongs to the last line that holds anything.
        let text = text.trim_end_matches(['\r', '\n']);
        let (before, after) = text.split_at(text.floor_char_boundary(offset));
        let left = before.rsplit('\n').next().unwrap_or_default().trim_end_matches('\r');
        let right = after.lines().next().unwrap_or_default();
        let width = left.chars().count();
        Self {
            file: file.to_owned(),
            line: before.matches('\n').count() + 1,
            column: width + 1,
            excerpt: (
                left.chars().skip(width.saturating_sub(EXCERPT_REACH)).collect(),
                right.chars().take(EXCERPT_REACH).collect(),
            ),
            problem,
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}: {}", self.file, self.line, self.column, self.problem.message)
    }
}

/// The candidate that `word` is most likely a slip for, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > MAX_QUOTED {
        return None;
    }
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, candidate)| {
            distance <= (candidate.len() + 1) / 3
                || word.starts_with(candidate)
                || (word.len() > 2 && candidate.contains(&word))
        })
        .min()
        .map(|(_, candidate)| candidate)
}

/// The user's text for a message, cut if it is long.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED) {
        Some((end, _)) => format!("`{}…`", &text[..end]),
        None => format!("`{text}`"),
    }
}
