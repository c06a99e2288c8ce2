//! The text of one policy file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Diagnostic, Problem};

pub const MAX_FILE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Source {
    pub(crate) name: Arc<str>,
    /// Absent for a built-in policy.
    pub(crate) path: Option<PathBuf>,
    pub(crate) text: String,
}

impl Source {
    /// `path` is absolute.
    pub fn new(path: &Path, text: String) -> Self {
        Self { name: path.to_string_lossy().into(), path: Some(path.to_owned()), text }
    }

    /// The file's path, or the built-in policy's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn diagnostic(&self, offset: usize, problem: Problem) -> Diagnostic {
        Diagnostic::new(&self.name, &self.text, offset, problem)
    }
}

/// Whether `choice`, from `extends` or `--policy`, is a path rather than a name.
pub fn names_a_file(choice: &str) -> bool {
    choice.contains('/') || choice.ends_with(".toml")
}
