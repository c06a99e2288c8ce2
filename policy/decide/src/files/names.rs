//! Denials of writing that go by a file's name, in any folder.
//!
//! A pattern is names with slashes between them, such as `.github/workflows/*.yml`. It matches in
//! any ASCII case, since some file systems do. A name may begin with `*`, and `**` stands for any
//! number of folders. Patterns become one automaton, which the eBPF gate runs too.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::Denial;

/// A set of states is one word.
const MAX_STATES: usize = 64;

#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Names {
    /// The part of a pattern that leads to each state. The first is empty, and always holds.
    states: Vec<String>,
    steps: Vec<Step>,
}

/// What one name of a path does, if the names before it led to the state `from`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Step {
    pub from: u8,
    pub to: u8,
    /// In lower case.
    pub name: String,
    /// Any name that ends in `name` matches.
    pub is_suffix: bool,
    pub reach: Reach,
    pub denial: Denial,
}

/// What a step denies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Reach {
    /// Writing this path and all beneath it.
    Tree,
    /// Moving or replacing this folder, which would carry files from or to a denied name.
    Folder,
    /// Putting a symlink or an existing folder here, for the same reason.
    Place,
}

impl Default for Names {
    fn default() -> Self {
        Self { states: vec![String::new()], steps: Vec::new() }
    }
}

impl Names {
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub(super) fn add(&mut self, pattern: &str, denial: &Denial) {
        let pattern = pattern.to_ascii_lowercase();
        // No call can name a file by way of its folder.
        let of_folder = denial.clone().max(Denial::RunsCode);
        let (mut from, mut prefix) = (0, String::new());
        let mut parts = pattern.split('/').peekable();
        while let Some(part) = parts.next() {
            let repeats = parts.next_if_eq(&"**").is_some();
            prefix = format!("{prefix}/{part}{}", if repeats { "/**" } else { "" });
            let leads_on = repeats || parts.peek().is_some();
            // With no state left for it, the whole folder is denied.
            let Some(to) = leads_on.then(|| self.state(&prefix)).flatten() else {
                return self.step(from, 0, part, Reach::Tree, denial);
            };
            self.step(from, to, part, Reach::Folder, &of_folder);
            if repeats {
                self.step(to, to, "*", Reach::Place, &of_folder);
            }
            from = to;
        }
    }

    /// The steps that `name` takes from a set of states.
    pub fn taken(&self, states: u64, name: &OsStr) -> impl Iterator<Item = &Step> {
        let open = self.steps.iter().filter(move |step| (states | 1) >> step.from & 1 == 1);
        open.filter(|step| step.matches(name.as_bytes()))
    }

    /// The firmest denial of writing `path`.
    pub fn denial(&self, path: &Path) -> Option<&Denial> {
        let (mut states, mut firmest) = (0, None);
        for name in path {
            for step in self.taken(std::mem::take(&mut states), name) {
                states |= 1 << step.to;
                firmest = firmest.max((step.reach == Reach::Tree).then_some(&step.denial));
            }
        }
        firmest
    }

    /// Whether a pattern has matched in part by the end of `path`.
    pub(super) fn leads_on(&self, path: &Path) -> bool {
        let next = |states, name| self.taken(states, name).fold(0, |all, step| all | 1 << step.to);
        path.iter().fold(0, next) > 1
    }

    fn state(&mut self, prefix: &str) -> Option<u8> {
        if !self.states.iter().any(|known| known == prefix) && self.states.len() < MAX_STATES {
            self.states.push(prefix.to_owned());
        }
        self.states.iter().position(|known| known == prefix)?.try_into().ok()
    }

    fn step(&mut self, from: u8, to: u8, part: &str, reach: Reach, denial: &Denial) {
        let suffix = part.strip_prefix('*');
        let (name, is_suffix) = (suffix.unwrap_or(part).to_owned(), suffix.is_some());
        let step = Step { from, to, name, is_suffix, reach, denial: denial.clone() };
        if !self.steps.contains(&step) {
            self.steps.push(step);
        }
    }
}

impl Step {
    fn matches(&self, name: &[u8]) -> bool {
        let stem = if self.is_suffix { name.len().saturating_sub(self.name.len()) } else { 0 };
        name[stem..].eq_ignore_ascii_case(self.name.as_bytes())
    }
}
