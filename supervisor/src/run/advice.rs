//! Explains denials, in the text that is added to a call's result.

use std::fmt::Write;
use std::path::Path;
use std::rc::Rc;

use mcpbox_base::text::printable;
use mcpbox_decide::Denial;
use mcpbox_records::record::{Attribution, Operation};

use crate::grants::RESOLVE_LIMIT;

/// How many denials a result spells out, and how many characters of each path.
const SHOWN: usize = 5;
const SHOWN_LENGTH: usize = 300;

/// What was blocked during one call.
#[derive(Default)]
pub struct Blocked {
    count: u64,
    lines: Vec<Rc<str>>,
    more: bool,
    records_lost: bool,
}

impl Blocked {
    pub fn add(&mut self, line: &Rc<str>) {
        self.count += 1;
        if self.more || self.lines.contains(line) {
            return;
        }
        self.more = self.lines.len() == SHOWN;
        self.lines.extend((!self.more).then(|| line.clone()));
    }

    pub fn note_loss(&mut self) {
        self.records_lost = true;
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn text(&self) -> Option<String> {
        let plural = match self.count {
            0 => return None,
            1 => "",
            _ => "s",
        };
        let mut text = format!("mcpbox blocked {} operation{plural} during this call:", self.count);
        for line in &self.lines {
            let _ = write!(text, "\n- {line}");
        }
        if self.more {
            text.push_str("\n- and others: see `mcpbox log --verdict blocked`");
        }
        if self.records_lost {
            text.push_str("\nSome records were lost, so this list may be incomplete.");
        }
        Some(text)
    }
}

/// The server chose the name, so it is quoted, escaped and cut.
pub fn shown(name: &str) -> String {
    let cut: String = name.chars().take(SHOWN_LENGTH).collect();
    let ellipsis = if cut.len() < name.len() { "..." } else { "" };
    format!("{}{ellipsis}", printable(&mcpbox_mcp::json::quote(&cut)))
}

pub fn too_wide(root: &Path) -> String {
    format!(
        "the client's root {} grants nothing, because it is the home folder or holds it. Open a \
         project's folder, or pass --read or --write",
        shown(&root.to_string_lossy())
    )
}

pub fn unresolved(whose: &str) -> String {
    format!(
        "the file system did not answer within {} s, so the paths of {whose} grant nothing",
        RESOLVE_LIMIT.as_secs()
    )
}

pub fn what(operation: &Operation) -> String {
    let to = operation.to.as_ref().map(|to| format!(" to {}", shown(to))).unwrap_or_default();
    format!("{} {}{to}", operation.op, shown(&operation.subject()))
}

pub fn describe(operation: &Operation, denial: Option<&Denial>, reason: Option<&str>) -> String {
    let reason =
        reason.or(denial.map(Denial::reason)).unwrap_or("this engine cannot hold that grant");
    let mut line = format!(
        "{}: {reason} (rule {})",
        what(operation),
        operation.rule.as_deref().unwrap_or_default()
    );
    if operation.attribution == Some(Attribution::Ambiguous) {
        line.push_str(", perhaps for another call that ran at the same time");
    }
    let is_ordinary = denial.is_none_or(|denial| denial.lift().is_none());
    let fix = operation.fix.as_ref().filter(|fix| fix.len() <= 2 * SHOWN_LENGTH && is_ordinary);
    if let Some(id) = &operation.denial {
        let _ = write!(line, ". If it is needed, ask the user to run `mcpbox allow {id}`");
    } else if let Some(fix) = fix {
        let _ =
            write!(line, ". The user can allow it by adding this to the server's policy:\n{fix}");
    } else if denial == Some(&Denial::NoGrant) && operation.has_raw_bytes() {
        line.push_str(". The name is not UTF-8, so the user can only grant a folder above it");
    }
    line
}
