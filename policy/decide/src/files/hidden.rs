//! Denials of every access that go by a file's or a folder's name, wherever the user keeps it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::Denial;

/// A sample holds no secret, so no `*` matches a name with one of these endings.
const SAMPLES: [&str; 6] = [".example", ".sample", ".template", ".tmpl", ".dist", ".defaults"];

/// What lies in these is an installed package's, such as its certificates, and not the user's.
const PACKAGE_FOLDERS: [&str; 3] = ["node_modules", "site-packages", "dist-packages"];

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Hidden(Vec<(Pattern, Denial)>);

/// A name, or what stands before and after its one `*`.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
struct Pattern(String, Option<String>);

impl Hidden {
    pub fn add(&mut self, name: &str, denial: Denial) {
        let pattern = match name.split_once('*') {
            Some((start, end)) => Pattern(start.into(), Some(end.into())),
            None => Pattern(name.into(), None),
        };
        self.0.push((pattern, denial));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In any ASCII case, since some file systems ignore it.
    pub fn denial(&self, name: &OsStr) -> Option<&Denial> {
        let matching = self.0.iter().filter(|(pattern, _)| pattern.matches(name.as_bytes()));
        matching.map(|(_, denial)| denial).max()
    }
}

impl Pattern {
    fn matches(&self, name: &[u8]) -> bool {
        let Self(start, end) = self;
        let Some(end) = end else { return name.eq_ignore_ascii_case(start.as_bytes()) };
        let Some((head, rest)) = name.split_at_checked(start.len()) else { return false };
        let is_sample = |ending: &&str| ends_with(name, ending) && !end.ends_with(ending);
        head.eq_ignore_ascii_case(start.as_bytes())
            && ends_with(rest, end)
            && !SAMPLES.iter().any(is_sample)
    }
}

fn ends_with(name: &[u8], end: &str) -> bool {
    name[name.len().saturating_sub(end.len())..].eq_ignore_ascii_case(end.as_bytes())
}

pub(super) fn holds_packages(name: &OsStr) -> bool {
    PACKAGE_FOLDERS.iter().any(|folder| name == *folder)
}
